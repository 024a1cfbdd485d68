"""How one of the project's requests spends a wait.

It waits in the downloader, while its bucket holds the others back. It goes back to the scheduler
only if the crawl stops, or if the limit that holds it is not its bucket's.
"""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from scrapy import Request

from ..._admission import Attempt
from ..._base.waiting import Reason, Wait
from ..._queues.buckets import Place
from .download import GoesBack
from .rounds import MOST_ROUNDS, MOST_ROUNDS_UNDER_A_DELAY, STALE_AFTER, Round
from .waiting import Waiter

if TYPE_CHECKING:
    from .downloads import Downloads

_SHORT_WAIT = 0.1  # seconds that are not worth a trip through the scheduler


class PageWaits:
    #: It has waited since the first look, or since the middlewares.
    waited = False

    def __init__(
        self, downloads: Downloads, request: Request, place: Place | None, round: Round, now: float
    ) -> None:
        self._all, self._lifecycle = downloads, downloads.admission.lifecycle
        self._request, self._place, self._round, self._since = request, place, round, now

    async def reserve(self, attempt: Attempt) -> None:
        """Wait until the attempt has all its limits, and room in CONCURRENT_REQUESTS."""
        concurrency, place = self._all.concurrency, self._place
        while True:
            if wait := await attempt.reserve():
                await self.sit_out(attempt, wait)
            elif self.waited and self.must_go_back(attempt):
                raise GoesBack(round_again=not self.is_stopped())
            elif concurrency.try_resume(self._request, force=place is None):
                break
            else:
                attempt.release()
                await concurrency.resume(self._request)
        if place and attempt.verdict:
            place.bucket.state = attempt.verdict.state
            place.set_waiting(False)
            if place.bucket.one_at_a_time and attempt.is_free():
                place.expect_waits(False)

    async def resume(self) -> None:
        """Count against CONCURRENT_REQUESTS again, without reserving any limit."""
        if not self._all.concurrency.try_resume(self._request, force=self._place is None):
            await self._all.concurrency.resume(self._request)
        if self.waited and self.is_stopped():
            raise GoesBack
        if self._place:
            self._place.set_waiting(False)

    async def sit_out(self, attempt: Attempt, wait: Wait) -> None:
        downloads, request, place, round = self._all, self._request, self._place, self._round
        # The middlewares may have leased it a key, which other origins need during the pause.
        is_pause = wait.reason is Reason.PAUSE and not (wait.key or wait.too_long)
        if is_pause and round.passed_middlewares and round.count < MOST_ROUNDS:
            raise GoesBack(round_again=not self.is_stopped())
        if place is None:
            if attempt.is_late(wait) or (wait.too_long and downloads.put_off.persistent):
                raise downloads.put_off.error(attempt, wait)
        elif self._lifecycle.closing:
            raise GoesBack
        elif self._is_for_another_bucket(place, wait):
            round.held_by = wait.key
            raise GoesBack
        origin, self.waited = attempt.request.origin, True
        postponed = wait.too_long and downloads.can_keep(request, place)
        if wait.too_long and wait.own and not postponed:
            downloads.waiting.announce(origin, wait)
        waiter = Waiter(request, place, origin, wait, postponed, self._since, attempt.rate)
        accepted = wait._replace(too_long=False) if postponed else wait
        await downloads.waiting.spend(waiter, attempt.sit_out(accepted))
        if place and self._lifecycle.closing:  # asking the gate again could begin a fetch
            raise GoesBack

    async def wait_for_the_scraper(self) -> None:
        """Wait while the request's item or page could only wait for media once more."""
        downloads, request, place = self._all, self._request, self._place
        while place and (found := downloads.scraper_wait(request, self._round.held_by)):
            if self._lifecycle.closing:
                raise GoesBack
            (origin, wait), self.waited = found, True
            postponed = wait.too_long and downloads.can_keep(request, place)
            waiter = Waiter(request, place, origin, wait, postponed, -inf)
            await downloads.waiting.spend(waiter, self._lifecycle.sleep(wait.until, wait.event))

    async def wait_for_slot(self, key: str) -> None:
        # Requests that have waited and go on together would otherwise fill CONCURRENT_REQUESTS.
        concurrency, request = self._all.concurrency, self._request
        uncounted = self._place is not None and self._place.bucket.slot.key == key
        if uncounted:
            concurrency.suspend(request)
        await concurrency.wait_for_slot(key, request)
        concurrency.try_resume(request, force=True)
        if uncounted and self.is_stopped():
            raise GoesBack

    def must_go_back(self, attempt: Attempt) -> bool:
        """Whether a request that has waited is stopped, or is to pass the middlewares again."""
        delayed = attempt.verdict and attempt.verdict.spacing and attempt.verdict.spacing.gap
        most = MOST_ROUNDS_UNDER_A_DELAY if delayed else MOST_ROUNDS
        stale = 0 < self._round.signed_at < self._all.now() - STALE_AFTER
        return self.is_stopped() or (stale and self._round.count < most)

    def is_stopped(self) -> bool:
        engine = self._all.engine
        stopped = self._lifecycle.closing or (engine and engine.paused)
        return self._place is not None and bool(stopped)

    def _is_for_another_bucket(self, place: Place, wait: Wait) -> bool:
        """Whether the wait is for a limit that must not hold up the rest of the bucket."""
        key, round = wait.key, self._round
        if (
            key in ("", round.held_by)
            or f" {key}" in place.bucket.key
            or round.count >= MOST_ROUNDS
        ):
            return False
        if not place.bucket.key:  # a middleware whose key is used up may have turned to another
            return round.passed_middlewares and wait.too_long and not wait.own
        until = wait.until if wait.known_end else wait.first_at
        return wait.too_long or until > self._all.now() + _SHORT_WAIT
