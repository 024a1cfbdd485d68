"""Following the project's scheduler, whichever it is, through its public methods."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy import Request

from ..._base import internals
from ..._base.bounds import Bounds
from ..._queues.requeue import start_delay
from ..._queues.scrapy_redis import RedisLanes, is_scrapy_redis
from ..downloader.downloads import Downloads


class SchedulerHooks:
    _lanes: RedisLanes | None = None

    def __init__(self, scheduler: Any, downloads: Downloads, bounds: Bounds) -> None:
        """The scheduler must be open."""
        self._scheduler, self._downloads, self._bounds = scheduler, downloads, bounds
        #: Whether queued requests outlive the run: in a JOBDIR, or with SCHEDULER_PERSIST.
        self.persistent = internals.disk_queue_of(scheduler) is not None or bool(
            getattr(scheduler, "persist", False)
        )
        if is_scrapy_redis(scheduler):
            active, counted = downloads.downloader.active, downloads.concurrency.counted
            self._lanes = RedisLanes(downloads.buckets, bounds, scheduler, active, counted)
            internals.wrap(scheduler, "close", self._lanes.close)
        internals.wrap(scheduler, "enqueue_request", self._enqueue_request)
        internals.wrap(scheduler, "next_request", self._next_request)
        internals.wrap(scheduler, "has_pending_requests", self._has_pending_requests)

    def kept(self) -> int | None:
        """Return how many requests a later run will find, or None if the queue does not last."""
        with suppress(Exception):  # Redis may be down, and a scheduler need have no length
            if (on_disk := internals.disk_queue_of(self._scheduler)) is not None:
                return len(on_disk)
            if self.persistent:
                return len(self._scheduler)
        return None

    def _enqueue_request(self, enqueue: Callable[..., bool], request: Request, *args: Any) -> bool:
        if "robots_delay" in request.meta:
            start_delay(request, self._downloads.now())
        return enqueue(request, *args)

    def _next_request(self, take: Callable[..., Request | None], *args: Any) -> Request | None:
        downloads = self._downloads
        downloads.buckets.popped = None
        request = self._lanes.next_request(partial(take, *args)) if self._lanes else take(*args)
        downloads.dequeued = request
        return request

    def _has_pending_requests(self, has_pending: Callable[[], bool]) -> bool:
        if self._downloads.waiting.postponed >= self._bounds.waiting:
            return False  # nothing more would be handed out in this run
        return bool(self._lanes and self._lanes.has_pending_requests()) or has_pending()
