"""Getting past waiting origins under a scheduler that knows nothing of buckets."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import Any

from scrapy import Request

from .._base.bounds import Bounds
from .bucket_queues import BucketQueues
from .buckets import Buckets
from .requeue import past_filters

_BATCH = 100  # requests to move aside before the event loop gets a turn
_PENDING = attrgetter("pending")
Take = Callable[[], Request | None]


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


class OverflowQueues:
    """Moves requests of waiting buckets aside, into memory. When that is full, the crawl waits.

    It stays empty if the scheduler uses `ReadyQueue`.
    """

    def __init__(self, buckets: Buckets, bounds: Bounds, scheduler: Any) -> None:
        self._buckets, self._bounds, self._scheduler = buckets, bounds, scheduler
        buckets.persistent = self._is_persistent()
        self._aside: BucketQueues[Any] = BucketQueues(
            buckets, self._open, self._discard, buckets.persistent
        )

    def next_request(self, take: Take) -> Request | None:
        if self._buckets.ready_queues:
            return take()
        if (request := self._aside.pop()) is not None:
            return request
        for _ in range(_BATCH):
            if not self._has_room() or (request := take()) is None:
                return None
            bucket = self._buckets.bucket_of(request)
            if self._buckets.is_ready(bucket.group, self._buckets.persistent):
                self._buckets.note_popped(request, bucket)
                return request
            self._aside.push(request)
        self._buckets.wake()
        return None

    def has_pending_requests(self) -> bool:
        return not all(map(self._aside.is_postponed, self._aside.queues))

    def is_stuck(self) -> bool:
        """Whether requests are queued, and none of them can be handed out now."""
        if queues := self._buckets.ready_queues:
            return not any(map(BucketQueues.next_bucket, queues)) and self._queued() > 0
        return not self._has_room() and not self._aside.next_bucket()

    def is_full(self) -> bool:
        """Whether so many are stuck that it is better not to ask the spider for more."""
        if self._buckets.ready_queues and self._queued() < self._bounds.backlog:
            return False
        return self.is_stuck()

    def give_back(self) -> None:
        """Return everything to the scheduler, which is about to close."""
        for queue in self._aside.queues.values():
            while (request := queue.pop()) is not None:
                self._scheduler.enqueue_request(past_filters(request))

    def _queued(self) -> int:
        return sum(map(_PENDING, self._buckets.ready_queues))

    def _is_persistent(self) -> bool:
        return getattr(self._scheduler, "dqs", None) is not None

    def _has_room(self) -> bool:
        return self._aside.pending < self._bounds.overflow

    def _open(self, key: str) -> Any:
        return _MemoryQueue()

    def _discard(self, key: str, queue: Any) -> None:
        """An empty queue in memory leaves nothing behind."""
