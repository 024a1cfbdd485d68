"""Which queued requests can go now.

Requests that wait together share a lane: the same origin, download slot and agent. A lane hands
out requests up to its slot's concurrency, and one at a time once they start having to wait. So
the rest of a waiting origin's requests stay in the scheduler, and cost nobody anything.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.utils.asyncio import CallLaterResult

from .._core.agents import agent_in
from .._core.origins import origin_of
from .._core.state import OriginState
from .identity import Identity
from .internals import wake
from .timing import call_at

#: Starts each lane's key, which tells it in a JOBDIR from a key of Scrapy's.
KEY_PREFIX = "rfc9309 "


class Queue(Protocol):
    def push(self, request: Request) -> None: ...

    def pop(self) -> Request | None: ...

    def __len__(self) -> int: ...


class SchedulerQueue(Queue, Protocol):
    def can_pop(self) -> bool: ...


_Q = TypeVar("_Q", bound=Queue)


class Hold(NamedTuple):
    """A known wait, for which a lane hands out nothing."""

    origin: str
    until: float
    why: str
    timer: CallLaterResult


class Lane:
    __slots__ = ("held", "homes", "key", "limit", "narrow", "out", "state", "unsent")

    def __init__(self, key: str) -> None:
        self.key = key
        self.limit = inf
        self.out = 0  # requests in the downloader
        self.unsent = 0  # those of them that have not left yet
        self.narrow = False
        self.held: Hold | None = None
        self.state: OriginState | None = None  # keeps robots.txt while requests are queued
        self.homes: list[LaneQueues[Any]] = []

    @property
    def ready(self) -> bool:
        return self.out < self.limit and not (self.narrow and self.unsent) and not self.held


class Traffic:
    """The lanes of one crawl."""

    def __init__(self, engine: ExecutionEngine, identity: Identity) -> None:
        self._engine, self._identity = engine, identity
        self._lanes: dict[str, Lane] = {}
        self.held: set[Lane] = set()
        #: Ours, in which lanes decide the order. Under the user's own they only hold requests back.
        self.queues: list[SchedulerQueue] = []
        settings = engine.crawler.settings
        self._slots = settings.getdict("DOWNLOAD_SLOTS")
        self._concurrency = settings.getint("CONCURRENT_REQUESTS_PER_IP") or settings.getint(
            "CONCURRENT_REQUESTS_PER_DOMAIN"
        )

    def slot_of(self, request: Request) -> tuple[str, int]:
        """Return a request's download slot, and that slot's concurrency."""
        slot = self._engine.downloader.get_slot_key(request)
        own = self._slots.get(slot)
        return slot, max(own.get("concurrency", self._concurrency) if own else self._concurrency, 1)

    def lane_of(self, request: Request) -> Lane:
        try:
            origin = origin_of(request.url)
        except ValueError:
            origin = None
        meta = request.meta
        key = f"{KEY_PREFIX}{origin} {self._engine.downloader.get_slot_key(request)}"
        if meta.get("dont_obey_robotstxt"):
            key += " bypass"
        if agent := meta.get("robots_agent") or self._unusual_agent(request):
            key += f" {agent}"
        # It names a directory. Lanes that this merges only wait together.
        return self.lane(key if len(key) <= 200 else f"{key[:100]}{key[-100:]}")

    def lane(self, key: str) -> Lane:
        return self._lanes.get(key) or self._lanes.setdefault(key, Lane(key))

    def depart(self, request: Request) -> Lane:
        lane = self.lane_of(request)
        if self.queues and lane.limit == inf:
            lane.limit = self.slot_of(request)[1]
        lane.out += 1
        lane.unsent += 1
        self.changed(lane)
        return lane

    def hold(self, lane: Lane, origin: str, until: float, why: str) -> None:
        if lane.held:
            lane.held.timer.cancel()
        lane.held = Hold(origin, until, why, call_at(until, partial(self._release, lane)))
        self.held.add(lane)
        self.changed(lane)

    def changed(self, lane: Lane) -> None:
        for home in lane.homes:
            if home.refile(lane):
                wake(self._engine)
        if not lane.homes and not lane.out:
            self._lanes.pop(lane.key, None)
            if lane.held:
                lane.held.timer.cancel()
                self._release(lane)

    def close(self) -> None:
        for lane in self.held:
            assert lane.held
            lane.held.timer.cancel()

    def _release(self, lane: Lane) -> None:
        lane.held = None
        self.held.discard(lane)
        self.changed(lane)

    def _unusual_agent(self, request: Request) -> object:
        if not request.headers or b"User-Agent" not in request.headers:
            return None
        agent = agent_in(self._identity.user_agent(request))
        return agent != agent_in(self._identity.user_agent()) and agent


class LaneQueues(Generic[_Q]):
    """A queue for each lane. It pops from the ready lane with the fewest requests out."""

    def __init__(
        self,
        traffic: Traffic,
        open_queue: Callable[[str], _Q],
        close_queue: Callable[[str, _Q], object] = lambda key, queue: None,
    ) -> None:
        self._traffic, self._open, self._close = traffic, open_queue, close_queue
        self.queues: dict[Lane, _Q] = {}
        self._ready: dict[int, OrderedDict[Lane, None]] = {}  # by the number out
        self._filed: dict[Lane, int] = {}

    def add(self, lane: Lane, queue: _Q) -> None:
        self.queues[lane] = queue
        lane.homes.append(self)
        self.refile(lane)

    def push(self, request: Request) -> None:
        lane = self._traffic.lane_of(request)
        if lane not in self.queues:
            self.add(lane, self._open(lane.key))
        try:
            self.queues[lane].push(request)
        except ValueError:  # it cannot be serialised
            if not self.queues[lane]:
                self.remove(lane)
                self._traffic.changed(lane)
            raise

    def next_lane(self) -> Lane | None:
        return next(iter(self._ready[min(self._ready)])) if self._ready else None

    def pop(self) -> Request | None:
        while lane := self.next_lane():
            queue = self.queues[lane]
            request = queue.pop()
            if not queue:
                self.remove(lane)
            if request is not None:
                return request
            self._traffic.changed(lane)
        return None

    def remove(self, lane: Lane) -> None:
        self._close(lane.key, self.queues.pop(lane))
        lane.homes.remove(self)
        self.refile(lane)

    def refile(self, lane: Lane) -> bool:
        """File a lane by its present state. Return whether it has just become ready."""
        before = self._filed.get(lane)
        after = lane.out if lane.ready and lane in self.queues else None
        if before == after:
            return False
        if before is not None:
            del self._filed[lane], self._ready[before][lane]
            if not self._ready[before]:
                del self._ready[before]
        if after is not None:
            self._filed[lane] = after
            if after not in self._ready:
                self._ready[after] = OrderedDict()
            self._ready[after][lane] = None
        return before is None
