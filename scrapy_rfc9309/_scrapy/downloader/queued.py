"""Where one of the project's requests waits, and how it goes back to the scheduler.

1. In the scheduler, with its bucket asleep, if the wait has a known end and the request has not
   passed the middlewares. A limit that only they have brought on sends it there too.
2. In place, outside CONCURRENT_REQUESTS, otherwise.

A request that skipped the scheduler cannot go back there, so its item or page goes instead.
"""

from __future__ import annotations

from datetime import datetime, timezone
from math import inf
from typing import TYPE_CHECKING

from scrapy import Request

from ..._admission import Attempt
from ..._base.lifecycle import Halted
from ..._base.waiting import Reason, TurnedBack, Wait
from ..._queues.buckets import SHORT_WAIT, Bucket
from ..._queues.page_again import MEDIA_OF
from ..._queues.requeue import HELD_BY, NOT_BEFORE, PASSES, REFUSALS, past_filters, start_delay
from ...exceptions import OriginPaused
from .download import Download
from .media import working_for
from .signing import MOST_PASSES, MOST_PASSES_UNDER_A_DELAY, STALE_AFTER, Signing

if TYPE_CHECKING:
    from .downloads import Downloads

_SLOW_FETCH = 1.0
_MARKS = frozenset({"robots_delay", REFUSALS, PASSES, NOT_BEFORE, HELD_BY})


class QueuedDownload(Download):
    #: How often the site has refused the request.
    refusals = 0
    #: The request is on its way back to the scheduler, or round `download_async` again.
    requeued = False
    #: It has been signed again, and goes round the middlewares without the scheduler.
    goes_round = False
    _signing: Signing | None = None
    _fetch: Wait | None = None  # what it waits for, if that is robots.txt
    _passes = 0
    _held_by = ""
    _passed_at = 0.0  # when the middlewares let it go
    _waited = False  # in place, since the first look or the middlewares
    _in_queue = False  # behind other requests for a limit, where it keeps its place
    _unmarked: tuple[bool, int] | None = None

    def __init__(self, downloads: Downloads, request: Request, bucket: Bucket | None) -> None:
        super().__init__(downloads, request)
        if downloads.foreign and self._admission.enforcing:
            self._signing = Signing(request, self._since, downloads.default_headers)
            self.request = request = self._signing.request
        #: None if the request skipped the scheduler, as media requests do.
        self.bucket = bucket
        self.scheduled = self._counts_as_unsent = bucket is not None
        self._owner = None if self.scheduled else working_for.get()
        # A request that leaves a postponed group came from a memory queue, so it cannot be kept.
        self._can_be_kept = not (bucket and bucket.group.sleep and bucket.group.sleep.postponed)
        if not _MARKS.isdisjoint(meta := request.meta):
            if "robots_delay" in meta:
                start_delay(request, self._since)
            self.refusals, self._passes = meta.pop(REFUSALS, 0), meta.pop(PASSES, 0)
            self.not_before, self._held_by = meta.pop(NOT_BEFORE, 0), meta.pop(HELD_BY, "")
            if self._held_by.startswith(MEDIA_OF):  # that bucket sleeps only for the media
                self._held_by = ""
        if self._signing and (self.refusals or self._passes or self._signing.renewing):
            self._mark_as_retry()

    def requeue(self, delay: float = 0, instead: Request | None = None) -> Request:
        """Return the request as it goes back to the scheduler, or round `download_async` again."""
        signing, now = self._signing, self._all.now()
        self._unmark(instead)
        request = past_filters(instead or (signing and signing.old) or self.request)
        if signing:
            signing.mark(request)
        not_before = max(self.not_before, now + delay)
        passes = self._passes + bool(self._passed_at) if self.unsent else 0
        marks = {REFUSALS: self.refusals, PASSES: passes, HELD_BY: self._held_by}
        marks[NOT_BEFORE] = not_before if not_before > now else 0
        for key in marks:
            request.meta.pop(key, None)
        request.meta.update({key: value for key, value in marks.items() if value})
        self.requeued = True
        return request

    @property
    def unsent(self) -> bool:
        return self.attempt is None or self.attempt.unsent

    @property
    def slow_fetch(self) -> Wait | None:
        """The wait for a robots.txt that is taking longer than they usually do."""
        return self._fetch if self._all.now() > self._since + _SLOW_FETCH else None

    async def _decide(self) -> Request | None:
        """Wait for the verdict alone."""
        attempt = self.attempt
        assert attempt
        while wait := attempt.decide():
            if requeued := await self._wait(attempt, wait):
                return requeued
        return None

    async def _reserve(self) -> Request | None:
        attempt, concurrency = self.attempt, self._all.concurrency
        assert attempt
        while True:
            if wait := await attempt.reserve():
                if requeued := await self._wait(attempt, wait):
                    return requeued
            elif self._waited and self.must_go_back(attempt):
                self._passes += bool(self._signed_at() and not self._passed_at)
                return self.requeue()
            elif concurrency.try_resume(self.request, force=not self.scheduled):
                break
            else:
                attempt.release()
                await concurrency.resume(self.request)
        self._reserved_at = self._all.now()
        if self.bucket and attempt.verdict:
            self.bucket.group.state = attempt.verdict.state
            if self.bucket.group.one_at_a_time and attempt.is_free():
                self._let_others_go()
        return None

    async def _resume(self) -> Request | None:
        """Count against CONCURRENT_REQUESTS again, without reserving any limit."""
        if not self._all.concurrency.try_resume(self.request, force=not self.scheduled):
            await self._all.concurrency.resume(self.request)
        return self.requeue() if self._waited and self._is_stopped() else None

    async def _wait(self, attempt: Attempt, wait: Wait) -> Request | None:
        """Spend a wait in place, or return the request if it is to wait in the scheduler."""
        if self.bucket:
            if self._admission.lifecycle.closing:
                return self.requeue()
            if requeued := self._wait_in_scheduler(wait):
                return requeued
            self.bucket.group.one_at_a_time = True
        elif self._owner:
            if wait.too_long or self._admission.lifecycle.closing:
                self._leave_to_its_owner(attempt, wait)
            self._all.media.waits(self._owner, attempt.request.origin, wait)
        self._waited = True
        self._in_queue |= wait.until == inf and attempt.verdict is not None
        # The page holds the concurrency slot for its robots.txt fetch.
        if wait.reason is Reason.FETCH:
            self._fetch = wait
        else:
            self._all.concurrency.suspend(self.request, wait)
        await attempt.sit_out(wait)
        self._fetch = None
        return None

    def _leave_to_its_owner(self, attempt: Attempt, wait: Wait) -> None:
        """Raise OriginPaused if the item or page that made the request could be queued again."""
        url, origin = attempt.request.site_url, attempt.request.origin
        if self._owner and self._all.media.put_off(self._owner, origin, wait):
            self.requeued = True
            why = wait.cause if wait.too_long else "the crawl is closing"
            raise OriginPaused(url, origin, f"{why}; what needs the URL is queued again")

    def _wait_in_scheduler(self, wait: Wait) -> Request | None:
        buckets = self._all.buckets
        # The middleware that set a used-up key may have turned to another since.
        keyed = self._all.foreign and self._passed_at and wait.key not in ("", "delay")
        if keyed and wait.too_long and not (wait.own or self._passes):
            return self.requeue()
        postponed = wait.too_long and buckets.persistent and self._can_be_kept
        if not postponed:
            if wait.too_long and (buckets.persistent or not wait.own):
                return None
            if not wait.known_end or wait.until < self._all.now() + SHORT_WAIT:
                return None
            # A limit that the request's bucket is not for must not hold that bucket back.
            known = ("", "delay", self._held_by)
            in_bucket = self.bucket and wait.key in self.bucket.key
            late_limit = wait.key not in known and not in_bucket and self._passes < MOST_PASSES
            if (self._passed_at or (self._in_queue and not wait.too_long)) and not late_limit:
                return None
        if wait.key and wait.key != "delay":
            self._held_by = wait.key
        request = self.requeue()
        bucket = buckets.bucket_of(request)
        if wait.too_long and not postponed and not bucket.group.sleep:
            until = datetime.fromtimestamp(wait.until + 1, timezone.utc)
            line = f"{wait.cause}; waiting until {until:%Y-%m-%d %H:%M:%S} UTC"
            self._all.log.info(f"{bucket.group.origin}: {line}")
        buckets.put_to_sleep(bucket.group, wait, postponed)
        buckets.changed(bucket)
        return request

    def must_go_back(self, attempt: Attempt) -> bool:
        """Whether a request that has waited in place is to pass the middlewares again."""
        if self._is_stopped():
            return True
        if not 0 < self._signed_at() < self._all.now() - STALE_AFTER:
            return False
        delayed = attempt.verdict and attempt.verdict.spacing and attempt.verdict.spacing.gap
        return self._passes < (MOST_PASSES_UNDER_A_DELAY if delayed else MOST_PASSES)

    def _signed_at(self) -> float:
        """Return 0 if no middleware can have signed the request yet."""
        return (self._signing.signed_at or self._passed_at) if self._signing else 0

    def _is_stopped(self) -> bool:
        engine = self._all.engine
        return self.scheduled and bool(
            self._admission.lifecycle.closing or (engine and engine.paused)
        )

    def _passed_middlewares(self) -> Request | None:
        """Return a request if this one is not to be sent."""
        signing, now = self._signing, self._all.now()
        if signing and signing.note(self.request, now):
            signing.keep_unrenewed_headers()
        elif signing and signing.old:
            self.goes_round = True
            return self.requeue(instead=signing.keep_old())
        self._passed_at, self._waited, self._in_queue = now, False, False
        if signing:
            self._unmark()
        return None

    def _swapped(self, other: Request) -> Request:
        """A middleware has returned `other` in place of the unsent request."""
        if (signing := self._signing) and signing.note(other, self._all.now()):
            if signing.renewing:  # in the scheduler, the new signature would grow old too
                self.goes_round = True
                return self.requeue(instead=other)
            signing.mark(other)
        return other

    async def _wait_for_slot(self, key: str) -> None:
        # Buckets that share a slot would otherwise fill CONCURRENT_REQUESTS between them.
        concurrency = self._all.concurrency
        if self.bucket and self.bucket.slot == key:
            concurrency.suspend(self.request, None)
        await super()._wait_for_slot(key)
        concurrency.try_resume(self.request, force=True)

    def _entering_slot(self, key: str) -> None:
        if self.bucket and self.bucket.slot not in (key, None):
            self.bucket.slot = None
            self._all.buckets.read_limit(self.bucket)

    def _turned_back(self, error: TurnedBack | Halted) -> Request | None:
        if self.scheduled and (isinstance(error, Halted) or self._admission.lifecycle.closing):
            return self.requeue()
        if self.attempt and isinstance(error, Halted):
            self._leave_to_its_owner(self.attempt, Wait(Reason.BUSY, str(error)))
        self._waited = True  # if only in the browser, or for a connection
        return super()._turned_back(error)

    def _has_left(self, attempt: Attempt) -> None:
        if self.bucket and self._counts_as_unsent:
            group, self._counts_as_unsent = self.bucket.group, False
            group.unsent -= 1
            limited = not attempt.is_free()
            if limited or group.one_at_a_time or group.forecast:
                self._expect_waits(attempt, limited)
                self._all.buckets.changed(self.bucket)
            group.rate = attempt.rate() if limited else 0

    def _expect_waits(self, attempt: Attempt, expected: bool = True) -> None:
        if self.bucket:
            group = self.bucket.group
            # Pages in the HTTP cache owe no wait, so with a cache the next one must be seen.
            foreseen = expected and not self._all.http_cache.middleware
            group.one_at_a_time, group.forecast = expected, attempt.forecast() if foreseen else None

    def _let_others_go(self) -> None:
        if self.bucket and self.bucket.group.one_at_a_time:
            self.bucket.group.one_at_a_time = False
            self._all.buckets.changed(self.bucket)

    def _mark_as_retry(self) -> None:
        """Middlewares tell a retry from a duplicate by the marks that RetryMiddleware sets."""
        request = self.request
        retries = request.meta.get("retry_times", 0)
        self._unmarked = request.dont_filter, retries
        request.dont_filter, request.meta["retry_times"] = True, max(retries, self.refusals, 1)

    def _unmark(self, copy: Request | None = None) -> None:
        """Left on, the marks would use up RETRY_TIMES and exempt redirects from the filters."""
        if self._unmarked:
            (dont_filter, retries), self._unmarked = self._unmarked, None
            request = copy or self.request
            request.dont_filter, request.meta["retry_times"] = dont_filter, retries
            if not retries:
                del request.meta["retry_times"]

    def _end(self) -> None:
        super()._end()
        if self.bucket:
            self._all.buckets.leave(self.bucket, self._counts_as_unsent)
