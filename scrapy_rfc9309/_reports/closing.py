"""What became of the requests that were waiting when the crawl began to close."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from math import inf

from .._base.clock import Clock
from .._base.origins import origin_of
from .._events import Backlog, Events, Fetched, GaveUp, LeftQueued, LeftWaiting, Sent, Stopped
from .._requests import Kind, OutgoingRequest
from .ends import GIVEN_UP, UNREACHABLE
from .pauses import Pauses

#: With these finish reasons the crawl has all that it came for, so a pause has cost it nothing.
_ENOUGH = ("closespider_itemcount", "closespider_pagecount")
#: A robots.txt that has not answered for this long, or for half of the crawl, is unreachable.
_SILENCE = 30


class Closing:
    def __init__(self, clock: Clock, events: Events, pauses: Pauses) -> None:
        self._clock, self._events, self._pauses = clock, events, pauses
        self._started = clock.now()
        self._fetching: dict[str | None, float] = {}  # by origin, since when
        self._waiting: dict[str, tuple[Backlog, str | None]] = {}
        #: By origin, the waiting requests that were sent or given up while the crawl closed.
        self._ended: Counter[str] = Counter()

    def begin(self, waiting: list[Backlog], reason: str) -> None:
        is_paused, now = self._pauses.holding(), self._clock.now()
        # Ctrl-C can come at any moment, so the length of that crawl says nothing.
        silence = min(_SILENCE, inf if reason == "shutdown" else (now - self._started) / 2)
        for each in waiting:
            outcome = None
            if each.outage or now - self._fetching.get(each.origin, now) > silence:
                outcome = UNREACHABLE
            elif is_paused(each) and reason not in _ENOUGH:
                outcome = GIVEN_UP
            self._waiting[each.origin] = each, None if each.own else outcome

    def end(self, kept: bool) -> None:
        for each, outcome in self._waiting.values():
            if (left := each.requests - self._ended[each.origin]) > 0:
                self._events.emit(LeftWaiting(each._replace(requests=left), outcome, kept))

    def on_left_queued(self, event: LeftQueued) -> None:
        for each in event.backlogs:
            outcome = UNREACHABLE if each.outage else GIVEN_UP
            self._events.emit(LeftWaiting(each, None if each.own else outcome, kept=True))

    def on_sent(self, event: Sent) -> None:
        if event.request.kind is Kind.ROBOTS:
            self._fetching.setdefault(event.request.origin, event.at)
        elif self._waiting:
            self._has_ended(event.request)

    def on_fetched(self, event: Fetched) -> None:
        self._fetching.pop(event.origin, None)
        for url in event.redirects:
            with suppress(ValueError):
                self._fetching.pop(origin_of(url), None)

    def on_gave_up(self, event: GaveUp) -> None:
        self._has_ended(event.request)

    def on_stopped(self, event: Stopped) -> None:
        if not event.withheld:
            self._has_ended(event.request)

    def _has_ended(self, request: OutgoingRequest) -> None:
        if request.kind is Kind.PAGE and request.origin in self._waiting:
            self._ended[request.origin] += 1
