"""The one place where the project's requests wait: in the downloader, outside CONCURRENT_REQUESTS.

A wait that is too long for the run is *postponed* if a persistent queue can keep the request. A
postponed request does not keep the spider open, and goes back to the queue when that closes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable
from math import inf
from typing import NamedTuple

from scrapy import Request

from ..._base.bounds import Bounds
from ..._base.clock import Clock
from ..._base.log import Log
from ..._base.waiting import Reason, Wait
from ..._events import Backlog
from ..._queues.buckets import Bucket, Buckets, Place
from ..._reports.phrases import moment
from .concurrency import Concurrency

_SLOW_FETCH = 1.0  # seconds after which a robots.txt that is on its way counts as a wait
_MOST_ANNOUNCED = 100


class Waiter(NamedTuple):
    request: Request
    #: None if the request skipped the scheduler, as media requests do.
    place: Place | None
    origin: str
    wait: Wait
    postponed: bool
    #: When the request came to the downloader.
    since: float
    #: Returns the requests a second that its limits allow, or 0.
    rate: Callable[[], float] = float


class Waiting:
    #: How many requests wait that came from the scheduler, and how many that skipped it.
    scheduled = unscheduled = 0
    postponed = 0
    _has_warned = False

    def __init__(
        self, buckets: Buckets, concurrency: Concurrency, bounds: Bounds, clock: Clock, log: Log
    ) -> None:
        self._buckets, self._concurrency, self._bounds = buckets, concurrency, bounds
        self._now, self._log = clock.now, log
        self._waiters: dict[int, Waiter] = {}
        self._announced: dict[str, float] = {}  # by origin, until when

    async def spend(self, waiter: Waiter, sleep: Awaitable[None]) -> None:
        """Await `sleep`. The request stays out of CONCURRENT_REQUESTS until it is resumed."""
        request, place, concurrency = waiter.request, waiter.place, self._concurrency
        # A page keeps its place in CONCURRENT_REQUESTS for the fetch of its robots.txt.
        if waiter.wait.reason is not Reason.FETCH:
            concurrency.suspend(request)
        if place:
            place.expect_waits(True)
            place.set_waiting(True)
        set_aside = waiter.postponed and concurrency.set_aside(request)
        self._waiters[id(waiter)] = waiter
        self._count(waiter, 1)
        try:
            await sleep
        finally:
            del self._waiters[id(waiter)]
            self._count(waiter, -1)
            if set_aside:
                concurrency.bring_back(request)

    def announce(self, origin: str, wait: Wait) -> None:
        """Say that the crawl will stay open for a long wait, once for each origin at a time."""
        until = self._announced.get(origin, inf if len(self._announced) >= _MOST_ANNOUNCED else 0)
        if until < self._now():
            self._announced[origin] = wait.until
            self._log.info(f"{origin}: {wait.cause}; waiting until {moment(wait.until + 1)}")

    def is_at_bound(self) -> bool:
        if self.scheduled >= self._bounds.waiting:
            return True
        in_this_run = self.scheduled - self.postponed
        return not self._buckets.queues and in_this_run >= self._bounds.without_buckets

    def is_full(self) -> bool:
        """Whether neither the scheduler nor a lazy `start()` is to be asked for more requests."""
        buckets, bounds = self._buckets, self._bounds
        if self.scheduled and self.is_at_bound():
            self._warn_once()
            return True
        if not buckets.hold_everything:
            return False
        queued = 0
        for queues in buckets.queues:
            if queues.has_ready():
                return False
            queued += queues.length
        # The requests that are queued behind busy slots would have filled Scrapy's own downloader.
        total = self._concurrency.total
        return queued >= (bounds.backlog if self._concurrency.suspended or total <= 0 else total)

    def backlogs(self, only_postponed: bool = False) -> list[Backlog]:
        """Return for each origin how many requests wait, with those queued behind them."""
        now, by_limit = self._now(), defaultdict(list)
        for each in self._waiters.values():
            is_quick = each.wait.reason is Reason.FETCH and now < each.since + _SLOW_FETCH
            if each.postponed or not (only_postponed or is_quick):
                by_limit[each.origin, each.wait.key].append(each)
        found: dict[str, Backlog] = {}
        counted: set[Bucket] = set()
        for (origin, _), waiters in by_limit.items():
            buckets = {each.place.bucket for each in waiters if each.place} - counted
            counted |= buckets
            backlog = _backlog(waiters, sum(map(self._buckets.queued, buckets)), now)
            if other := found.get(origin):  # the one that takes longer speaks for both
                longer = max(backlog, other, key=lambda each: each.done_at)
                backlog = longer._replace(requests=backlog.requests + other.requests)
            found[origin] = backlog
        return list(found.values())

    def _count(self, waiter: Waiter, change: int) -> None:
        if waiter.place is None:
            self.unscheduled += change
        else:
            self.scheduled += change
            if waiter.postponed:
                self.postponed += change
                waiter.place.count_postponed(change)
        if change > 0 and (waiter.postponed or waiter.place is None):
            self._buckets.wake()  # the spider may be idle now, or the scraper have more room

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            line = f"{self.scheduled:,} requests wait in memory, so the whole crawl waits for them."
            if not self._buckets.queues:
                line += " The default SCHEDULER and SCHEDULER_PRIORITY_QUEUE keep them queued."
            self._log.warning(line)


def _backlog(waiters: list[Waiter], queued: int, now: float) -> Backlog:
    """Sum up the requests that wait for one limit, and the `queued` ones behind them."""
    first = min(waiters, key=lambda each: each.wait.until)
    wait, rate, requests = first.wait, first.rate(), len(waiters) + queued
    outage = wait.reason is Reason.OUTAGE
    ends = [each.wait.until for each in waiters if each.wait.known_end]
    if rate:
        ends.append(min(ends, default=now) + (requests - 1) / rate)
    done_at = inf if outage else max(ends, default=inf)
    return Backlog(first.origin, requests, wait.cause, wait.until, outage, rate, wait.own, done_at)
