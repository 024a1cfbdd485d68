"""Getting past waiting origins under a scheduler that knows nothing of lanes."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine

from .internals import wake, wrap
from .lanes import LaneQueues, Traffic
from .returns import past_filters, restore

_HELD_IN_MEMORY = 1000
_BACKLOG = 10_000  # waiting requests in our own queue, before a lazy start() is held
_BATCH = 100  # requests to move aside before the event loop gets a turn


class _MemoryQueue:
    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Request]] = []
        self._order = count()

    def push(self, request: Request) -> None:
        heappush(self._heap, (-request.priority, next(self._order), request))

    def pop(self) -> Request | None:
        return heappop(self._heap)[2] if self._heap else None

    def __len__(self) -> int:
        return len(self._heap)


class Sidings:
    """Moves requests of waiting lanes aside, into memory. When that is full, the crawl waits."""

    def __init__(self, engine: ExecutionEngine, traffic: Traffic, scheduler: Any) -> None:
        self._engine, self._traffic, self._scheduler = engine, traffic, scheduler
        self._lanes: LaneQueues[Any] = LaneQueues(traffic, self._open, self._discard)
        self._held = 0

    def attach(self, on_request: Callable[[Request], None]) -> None:
        scheduler = self._scheduler
        take, has_pending = scheduler.next_request, scheduler.has_pending_requests
        close = getattr(scheduler, "close", lambda reason: None)

        def next_request() -> Request | None:
            request = self._next(take)
            if request is not None:
                restore(request)
                on_request(request)
            return request

        def give_back_and_close(reason: str) -> Any:
            try:
                self._give_back()
            finally:
                closed = close(reason)
            return closed

        wrap(scheduler, "next_request", next_request)
        wrap(scheduler, "has_pending_requests", lambda: bool(self._lanes.queues) or has_pending())
        wrap(scheduler, "close", give_back_and_close)

    def is_stuck(self) -> bool:
        """Whether requests are queued, and none of them can be handed out now."""
        if queues := self._traffic.queues:
            return not any(queue.can_pop() for queue in queues) and any(queues)
        return not self._has_room() and not self._lanes.next_lane()

    def is_full(self) -> bool:
        """Whether so many are stuck that it is better not to ask the spider for more."""
        queues = self._traffic.queues
        return (not queues or sum(map(len, queues)) >= _BACKLOG) and self.is_stuck()

    def _next(self, take: Callable[[], Request | None]) -> Request | None:
        if self._traffic.queues:
            return take()
        if (request := self._lanes.pop()) is not None:
            self._held -= 1
            return request
        for _ in range(_BATCH):
            request = take() if self._has_room() else None
            if request is None or self._traffic.lane_of(request).ready:
                return request
            self._lanes.push(request)
            self._held += 1
        wake(self._engine)
        return None

    def _has_room(self) -> bool:
        return self._held < _HELD_IN_MEMORY

    def _open(self, key: str) -> Any:
        return _MemoryQueue()

    def _discard(self, key: str, queue: Any) -> None:
        """An empty queue in memory leaves nothing behind."""

    def _give_back(self) -> None:
        for queue in self._lanes.queues.values():
            while (request := queue.pop()) is not None:
                self._scheduler.enqueue_request(past_filters(request))
