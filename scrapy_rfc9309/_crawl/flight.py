"""One Scrapy request on its way through the downloader, and the room in which it waits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import inf

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.utils.asyncio import call_later

from .._core.state import OriginState
from .._core.text import duration
from .asker import Asker
from .fetcher import HOP, Hop
from .internals import wake
from .lanes import Lane, Traffic
from .lines import Place
from .log import Log
from .returns import REFUSALS
from .throttle import why_waiting
from .timing import Bell, Timing, now

_CROWDED = 2000  # waiting requests; beyond this, long waits are spent in the scheduler
_LONG_WAIT = 5.0
_STALLED_AFTER = 2.0
_MOST_STALLED = 128  # each holds a socket
_ORIGINS_SHOWN = 10
_HEAVY_STATE = 200_000  # bytes
_serials = count()


class HandBack(Exception):
    """The request goes back to the scheduler."""


class Flight(Asker):
    lane: Lane | None = None  # None if it skipped the scheduler, as media requests do
    place: Place | None = None  # in the line for its origin's next turn
    unsent = True
    waited = False
    refused = False  # by the latest response
    again = False
    due_at = inf  # when its present wait should end
    redirect_wait: float | None = None

    def __init__(self, room: WaitingRoom, request: Request, state: OriginState) -> None:
        super().__init__(room.timing, request.url, state, request)
        self._room = room
        self.order = (-request.priority, next(_serials))
        self.hop: Hop | None = request.meta.get(HOP)
        self.refusals: int = request.meta.pop(REFUSALS, 0)
        if self.hop:
            self.via = "robots"

    def join(self, lane: Lane) -> None:
        self.lane = lane
        lane.state = self.state if self.state.weight < _HEAVY_STATE else None

    def set_unsent(self, unsent: bool, narrow: bool) -> None:
        if self.lane:
            self.lane.unsent += unsent - self.unsent
            self.lane.narrow = narrow
            self._room.traffic.changed(self.lane)
        self.unsent = unsent

    async def wait(self, until: float = inf, bell: Bell | None = None) -> None:
        if self.lane and self.timing.closing:
            raise HandBack
        if self.lane and len(self._room.flights) > _CROWDED and now() + _LONG_WAIT < until < inf:
            self._room.traffic.hold(self.lane, self.state.origin, until, why_held(self))
            raise HandBack
        self.waited, self.due_at = True, until
        self.set_unsent(True, narrow=True)
        self._room.enter(self)
        try:
            await super().wait(until, bell)
        finally:
            self._room.leave(self)


def why_held(flight: Flight) -> str:
    robots = flight.state.robots
    if robots.failure and not robots.known and not flight.bypass:
        return f"robots.txt {robots.failure.cause}"
    if flight.state.pace.ready_at(flight.spacing) > now():
        return why_waiting(flight)
    return "waiting for robots.txt" if robots.due_at <= now() else "waiting for its turn"


class WaitingRoom:
    """A request in here does not count against CONCURRENT_REQUESTS, but keeps the spider open."""

    def __init__(self, engine: ExecutionEngine, timing: Timing, traffic: Traffic, log: Log) -> None:
        self._engine, self.timing, self.traffic, self._log = engine, timing, traffic, log
        self.flights: dict[Flight, bool] = {}  # and whether the downloader was counting each
        self._stalled = 0

    def enter(self, flight: Flight) -> None:
        active = self._engine.downloader.active
        self.flights[flight] = flight.request in active
        active.discard(flight.request)
        wake(self._engine)
        self._mind_the_scraper(flight)

    def leave(self, flight: Flight) -> None:
        if self.flights.pop(flight):
            self._engine.downloader.active.add(flight.request)

    @contextmanager
    def if_stalled(self, fetch: Flight) -> Iterator[None]:
        """Take in a fetch of robots.txt that hangs, so that silent origins stop no others."""

        def take_in() -> None:
            if self._stalled < _MOST_STALLED:
                self._stalled += 1
                self.enter(fetch)

        timer = call_later(_STALLED_AFTER, take_in)
        try:
            yield
        finally:
            timer.cancel()
            if fetch in self.flights:
                self._stalled -= 1
                self.leave(fetch)

    def keeps_spider_open(self) -> bool:
        """A fetch of robots.txt does not, because whoever needs it does."""
        return any(not flight.hop for flight in self.flights)

    def log_waits(self) -> None:
        waits: dict[str, tuple[float, str]] = {}
        counts: dict[str, int] = {}
        lanes: dict[Lane, str] = {}
        for lane in self.traffic.held:
            assert lane.held
            lanes[lane] = lane.held.origin
            waits[lane.held.origin] = lane.held.until, lane.held.why
        for flight in self.flights:
            origin = flight.state.origin
            if not flight.hop:
                counts[origin] = counts.get(origin, 0) + 1
            if origin not in waits or flight.due_at < inf:
                waits[origin] = flight.due_at, why_held(flight)
            if flight.lane:
                lanes[flight.lane] = origin
            self._mind_the_scraper(flight)
        for lane, origin in lanes.items():
            counts[origin] = counts.get(origin, 0) + sum(len(h.queues[lane]) for h in lane.homes)
        lines = []
        for origin in sorted(counts, key=lambda origin: -counts[origin])[:_ORIGINS_SHOWN]:
            until, why = waits[origin]
            left = f", {duration(max(until - now(), 0))} to go" if until < inf else ""
            lines.append(f"{origin}: {why}{left}; {counts[origin]} requests waiting")
        if lines:
            self._log.info(f"Origins that are waiting ({len(counts)}):", *lines)

    def _mind_the_scraper(self, flight: Flight) -> None:
        scraper, state = self._engine.scraper.slot, flight.state
        if flight.lane or flight.hop or "media" in state.told:
            return
        if scraper and scraper.needs_backout():
            state.told |= {"media"}
            self._log.warning(
                f"{state.origin}: items that wait for this origin's media fill "
                "SCRAPER_SLOT_MAX_ACTIVE_SIZE, which holds up the whole crawl. Raise that setting "
                "to let other origins go on."
            )
