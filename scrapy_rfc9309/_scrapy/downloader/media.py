"""The pages that wait for a request which skips the scheduler, as media requests do.

A context variable leads from `engine.download_async` to the page whose callback or item made the
call. Once such a request has to wait, its page counts against its own origin (`holds`). If the
run cannot sit out the wait and its queue persists, the page is queued again (`page_again`).
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable

from ..._base.bounds import Bounds
from ..._base.log import Log
from ..._base.origins import origin_of
from ..._base.waiting import Wait
from ..._queues.buckets import Buckets, Group
from ..._queues.page_again import MEDIA_OF, START_ITEM, can_be_stored, item_again, page_again
from ..._queues.requeue import HELD_BY, site_url_of
from .. import internals

_LEAST_SIZE = 1024  # what Scrapy counts for a small response
_ORIGINS_LOGGED = 100


class Page:
    """A response in the scraper, or an item of `Spider.start` in the pipelines."""

    #: None for a start item.
    request: Request | None = None
    #: The response, the failure or the start item. None if it cannot be made again.
    source: object = None
    #: The request's meta and cb_kwargs, before the callback could change them.
    arguments: dict[str, Any] = {}
    #: Its origin and size, from its first wait to its end.
    held: tuple[str, int] | None = None
    #: Where it has been queued again.
    group: Group | None = None
    ended = False


class File:
    """A URL that a media pipeline downloads once, for all the items that ask meanwhile."""

    def __init__(self) -> None:
        self.pages: list[Page] = []
        #: The origin that it waits for, and the wait.
        self.waiting: tuple[str, Wait] | None = None
        self.put_off = False


#: What the running code works for.
working_for: ContextVar[Page | File | None] = ContextVar("working_for", default=None)


class Media:
    # Set by `attach`, before which there are no pages:
    _engine: ExecutionEngine
    _bounds: Bounds

    def __init__(self, buckets: Buckets, log: Log) -> None:
        self._buckets, self._log = buckets, log
        self._pages: dict[int, Page] = {}  # by the id of the response or failure
        self._files: dict[tuple[int, bytes], File] = {}
        self._logged: set[str] = set()

    def attach(self, engine: ExecutionEngine, bounds: Bounds) -> None:
        """Stand in front of the scraper and the media pipelines. No signal marks these moments."""
        self._engine, self._bounds = engine, bounds
        internals.wrap(engine.scraper, "enqueue_scrape", self._scrape)
        internals.wrap(engine.scraper, "start_itemproc_async", self._process_item)
        internals.around_media_requests(engine, self._process_file)

    def waits(self, owner: Page | File, origin: str, wait: Wait) -> None:
        """Note that a request for `owner` has to wait for `origin`."""
        if isinstance(owner, File):
            owner.waiting = origin, wait
        for page in _pages_of(owner):
            self._hold(page, origin, wait)

    def put_off(self, owner: Page | File, origin: str, wait: Wait) -> bool:
        """Queue the pages of `owner` again. Return whether a later run would find any."""
        kept = [page for page in _pages_of(owner) if self._queue_again(page, origin, wait)]
        if kept and (group := kept[0].group):
            group.files += 1
        if kept and isinstance(owner, File):
            owner.waiting, owner.put_off = (origin, wait), True
        return bool(kept)

    def _scrape(
        self, scrape: Callable[..., Any], result: Any, request: Request, *args: Any, **kwargs: Any
    ) -> Any:
        page = self._pages[id(result)] = Page()
        if START_ITEM in request.meta:
            page.source = item = request.meta.pop(START_ITEM)
            request.callback = lambda response: [deepcopy(item)]
        else:
            page.request, page.source = request, result
            if self._buckets.persistent:
                page.arguments = {"meta": dict(request.meta), "cb_kwargs": dict(request.cb_kwargs)}
        token = working_for.set(page)
        try:
            return scrape(result, request, *args, **kwargs).addBoth(self._scraped, page, id(result))
        finally:
            working_for.reset(token)

    def _scraped(self, outcome: Any, page: Page, key: int) -> Any:
        self._pages.pop(key, None)
        self._end(page)
        return outcome

    async def _process_item(
        self, process: Callable[..., Awaitable[None]], item: Any, *args: Any, **kwargs: Any
    ) -> None:
        if (response := kwargs.get("response")) is not None:
            # Without asyncio, the context does not reach from a response to its items.
            with _working_for(self._pages.get(id(response))):
                return await process(item, *args, **kwargs)
        page = Page()
        if self._buckets.persistent:
            with suppress(Exception):
                page.source = deepcopy(item)  # before a pipeline changes the item
        try:
            with _working_for(page), internals.start_item_in_progress(self._engine):
                return await process(item, *args, **kwargs)
        finally:
            self._end(page)

    async def _process_file(
        self, process: Callable[..., Any], request: Request, info: Any, *args: Any, **kwargs: Any
    ) -> Any:
        page, processing = working_for.get(), partial(process, request, info, *args, **kwargs)
        if not isinstance(page, Page):
            return await ensure_awaitable(processing())
        fingerprint = self._engine.crawler.request_fingerprinter.fingerprint(request)
        key = id(info), fingerprint
        file = self._files.get(key) or self._files.setdefault(key, File())
        file.pages.append(page)
        if file.waiting:
            (self._queue_again if file.put_off else self._hold)(page, *file.waiting)
        try:
            with _working_for(file):
                return await ensure_awaitable(processing())
        finally:
            if self._files.get(key) is file:
                del self._files[key]
                if file.put_off:  # or the pipeline would answer the next item with this failure
                    info.downloaded.pop(fingerprint, None)

    def _hold(self, page: Page, origin: str, wait: Wait) -> None:
        if page.held or page.ended or page.request is None:
            return
        try:
            own = origin_of(str(site_url_of(page.request)))
        except ValueError:
            own = None
        body = page.source.body if isinstance(page.source, Response) else b""
        page.held = str(own), max(len(body), _LEAST_SIZE)
        cause = f"has pages that wait for files of {origin} ({wait.cause})"
        self._buckets.holds.add(*page.held, cause)
        self._count_waiting(page.held[1])
        if self._buckets.holds.size > self._bounds.waiting_pages_bytes:
            line = "so many origins have pages that wait for media that the whole crawl waits"
            self._log_once("full", f"{origin}: {line}")

    def _end(self, page: Page) -> None:
        # Timers and connections keep the context in which they were made, and so the page.
        page.ended, page.request, page.source, page.arguments = True, None, None, {}
        if page.held:
            self._buckets.holds.remove(*page.held)
            self._count_waiting(-page.held[1])

    def _count_waiting(self, change: int) -> None:
        most, size = self._bounds.waiting_pages_bytes, self._buckets.holds.size
        internals.widen_scraper(self._engine, min(size, most) - min(size - change, most))
        self._buckets.wake()

    def _queue_again(self, page: Page, origin: str, wait: Wait) -> bool:
        if page.group or page.source is None or not self._buckets.persistent:
            return bool(page.group) and not page.ended
        if page.request:
            request = page_again(page.request.replace(**page.arguments), page.source)
        else:
            request = item_again(page.source, origin)
        if request is None or not can_be_stored(request, self._engine.spider):
            return False
        request.meta[HELD_BY] = f"{MEDIA_OF}{origin}"
        bucket = self._buckets.bucket_of(request)
        if wait.too_long:
            # Each waking fetches the pages again, and only our own waits can be lifted early.
            event = wait.event if wait.own else None
            postponed = wait._replace(key=request.meta[HELD_BY], event=event)
            self._buckets.put_to_sleep(bucket.group, postponed, postponed=True)
        self._buckets.changed(bucket)
        self._engine.crawl(request)
        page.group = bucket.group
        line = "pages whose files have to wait are queued again, so their items will repeat"
        self._log_once(origin, f"{origin}: {line}")
        return True

    def _log_once(self, topic: str, line: str) -> None:
        if topic not in self._logged and len(self._logged) < _ORIGINS_LOGGED:
            self._logged.add(topic)
            self._log.info(line)


@contextmanager
def _working_for(owner: Page | File | None) -> Iterator[None]:
    token = working_for.set(owner)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector ends a coroutine in another context
            working_for.reset(token)


def _pages_of(owner: Page | File) -> list[Page]:
    return owner.pages if isinstance(owner, File) else [owner]
