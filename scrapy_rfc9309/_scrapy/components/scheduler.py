"""The SCHEDULER, which extends the project's own."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from ..._queues.requeue import start_delay
from ..downloader.media import working_for
from .crawl import Crawl
from .extension import crawl_of
from .settings import extend, fallback

if TYPE_CHECKING:
    from scrapy.core.scheduler import Scheduler as _Base
else:
    _Base = object


class Scheduler(BaseScheduler):
    """Builds the project's own SCHEDULER, extended so that a waiting origin holds up no other."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        scheduler = build_from_crawler(extend(own_scheduler(crawler), _Waiting), crawler)
        if not isinstance(scheduler, _Waiting):  # its `from_crawler` chooses the class
            scheduler.__class__ = extend(type(scheduler), _Waiting)
        scheduler._rfc9309 = crawl = crawl_of(crawler)
        crawl.scheduler = scheduler
        if crawl.engine:
            crawl.downloads.media.attach(crawl.engine, crawl.bounds)
        return scheduler


def own_scheduler(crawler: Crawler) -> type:
    own: type = fallback(crawler.settings, "SCHEDULER", "scrapy.core.scheduler.Scheduler")
    if not issubclass(own, BaseScheduler):
        raise TypeError(
            f"The provided scheduler class ({own}) does not fully implement the scheduler interface"
        )
    return own


class _Waiting(_Base):
    _rfc9309: Crawl
    _rfc9309_asking = False

    def enqueue_request(self, request: Request, *args: Any, **kwargs: Any) -> bool:
        if "robots_delay" in request.meta:
            start_delay(request, self._rfc9309.lifecycle.clock.now())
        return super().enqueue_request(request, *args, **kwargs)

    def next_request(self, *args: Any, **kwargs: Any) -> Request | None:
        # The engine's turn runs in a copy of the context of whichever page asked for the turn.
        if working_for.get():
            working_for.set(None)
        overflow = self._rfc9309.overflow
        take = partial(super().next_request, *args, **kwargs)
        if overflow is None or self._rfc9309_asking:  # one that skips requests calls itself
            return take()
        self._rfc9309_asking = True
        try:
            request = self._rfc9309.buckets.dequeued = overflow.next_request(take)
        finally:
            self._rfc9309_asking = False
        return request

    def has_pending_requests(self, *args: Any, **kwargs: Any) -> bool:
        overflow = self._rfc9309.overflow
        return bool(overflow and overflow.has_pending_requests()) or super().has_pending_requests(
            *args, **kwargs
        )

    def close(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._rfc9309.overflow:
                self._rfc9309.overflow.give_back()
        finally:
            closed = super().close(*args, **kwargs) if hasattr(super(), "close") else None
        return closed
