"""The items and pages that wait for a request which skips the scheduler, as media requests do.

A context variable leads from `engine.download_async` to the item or the callback that made the
call. Once such a request has to wait, its page counts against its own origin (`holds`). If the
run cannot sit out the wait and its queue persists, the item is queued again (`page_again`). The
page is the last resort, since a callback may not do the same twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response
from scrapy.pipelines.media import MediaPipeline
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import ensure_awaitable

from ..._base.bounds import Bounds
from ..._base.log import Log
from ..._base.masking import masked
from ..._base.origins import origin_of
from ..._base.waiting import Wait
from ..._queues.buckets import Buckets, Group
from ..._queues.page_again import (
    ITEM,
    MEDIA_OF,
    SAFE_METHODS,
    YIELDED,
    item_again,
    page_again,
    pickled,
)
from ..._queues.requeue import HELD_BY, site_url_of
from .. import internals

_LEAST_SIZE = 1024  # what Scrapy counts for a small response
_ORIGINS_LOGGED = 100


class Page:
    """A response or a failure in the scraper."""

    #: None once the page has left the scraper.
    request: Request | None = None
    #: The response or the failure. None if the request only carries an item.
    source: object = None
    #: The request's meta and cb_kwargs, before the callback could change them.
    arguments: dict[str, Any] = {}
    #: Its origin and size, from its first wait to its end.
    held: tuple[str, int] | None = None
    #: The request that is queued when the page ends, and its group.
    again: Request | None = None
    group: Group | None = None
    #: A download of the callback's own was put off, so the callback may have more to yield.
    interrupted = False
    #: The `YIELDED` of a page that was queued again.
    earlier: tuple[bool, Sequence[bytes]] = False, ()
    #: The fingerprints of the callback's new requests that are `dont_filter` or not safe.
    yielded: list[bytes]


class Item:
    """An item in the pipelines."""

    #: Where it has been queued again.
    group: Group | None = None

    def __init__(self, page: Page, copy: bytes | None) -> None:
        self.page, self.copy = page, copy


class File:
    """A URL that a media pipeline downloads once, for all the items that ask meanwhile."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.items: list[Item] = []
        #: The origin that it waits for, and the wait.
        self.waiting: tuple[str, Wait] | None = None
        self.put_off = False


Owner = Page | Item | File
#: What the running code works for.
working_for: ContextVar[Owner | None] = ContextVar("working_for", default=None)


class Media:
    # Set by `attach`, before which there are no pages:
    _engine: ExecutionEngine
    _bounds: Bounds
    _has_pipeline: bool

    def __init__(self, buckets: Buckets, log: Log) -> None:
        self._buckets, self._log = buckets, log
        self._pages: dict[int, Page] = {}  # by the id of the response or failure
        self._files: dict[tuple[int, bytes], File] = {}
        self._logged: set[str] = set()

    def attach(self, engine: ExecutionEngine, bounds: Bounds) -> None:
        """Stand in front of the scraper and the media pipelines. No signal marks these moments."""
        self._engine, self._bounds = engine, bounds
        pipelines = getattr(engine.scraper.itemproc, "middlewares", ())
        self._has_pipeline = any(isinstance(each, MediaPipeline) for each in pipelines)
        internals.wrap(engine.scraper, "enqueue_scrape", self._scrape)
        internals.wrap(engine.scraper, "handle_spider_output_async", self._handle_output)
        internals.wrap(engine.scraper, "start_itemproc_async", self._process_item)
        internals.around_media_requests(engine, self._process_file)

    def waits(self, owner: Owner, origin: str, wait: Wait) -> None:
        """Note that a request for `owner` has to wait for `origin`."""
        if isinstance(owner, File):
            owner.waiting = origin, wait
            for item in owner.items:
                self._hold(item.page, origin, wait)
        else:
            self._hold(owner.page if isinstance(owner, Item) else owner, origin, wait)

    def put_off(self, owner: Owner, origin: str, wait: Wait) -> bool:
        """Queue what needs the request again. Return whether a later run would find any of it."""
        if isinstance(owner, Page):
            owner.interrupted, group = True, self._keep_page(owner, origin, wait)
        elif isinstance(owner, Item):
            group = self._keep_item(owner, "", origin, wait)
        else:
            groups = [self._keep_item(item, owner.url, origin, wait) for item in owner.items]
            if group := next(filter(None, groups), None):
                owner.waiting, owner.put_off = (origin, wait), True
        if group:
            group.files += 1
        return bool(group)

    def _scrape(
        self, scrape: Callable[..., Any], result: Any, request: Request, *args: Any, **kwargs: Any
    ) -> Any:
        page = self._pages[id(result)] = Page()
        page.request, page.yielded = request, []
        if request.meta.pop(ITEM, None) is None:
            page.source, page.earlier = result, request.meta.pop(YIELDED, page.earlier)
            if self._buckets.persistent:
                page.arguments = {"meta": dict(request.meta), "cb_kwargs": dict(request.cb_kwargs)}
        token = working_for.set(page)
        try:
            return scrape(result, request, *args, **kwargs).addBoth(self._scraped, page, id(result))
        finally:
            working_for.reset(token)

    def _scraped(self, outcome: Any, page: Page, key: int) -> Any:
        self._pages.pop(key, None)
        if page.again:
            complete, earlier = page.earlier
            page.again.meta[YIELDED] = complete or not page.interrupted, [*earlier, *page.yielded]
            self._engine.crawl(page.again)
        # Timers and connections keep the context in which they were made, and so the page.
        page.request = page.source = page.again = page.group = None
        page.arguments, page.yielded, page.earlier = {}, [], Page.earlier
        if page.held:
            self._buckets.holds.remove(*page.held)
            self._count_waiting(-page.held[1])
        return outcome

    def _handle_output(
        self,
        handle: Callable[..., Any],
        output: Any,
        request: Request,
        response: object,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self._buckets.persistent and (page := self._pages.get(id(response))):
            output = self._without_repeats(output, page)
        return handle(output, request, response, *args, **kwargs)

    async def _without_repeats(self, output: Any, page: Page) -> AsyncIterator[Any]:
        """Drop the requests that an earlier run of the callback has yielded."""
        complete, earlier = page.earlier[0], Counter(page.earlier[1])
        async for each in as_async_generator(output):
            if isinstance(each, Request) and (each.dont_filter or each.method not in SAFE_METHODS):
                fingerprint = self._engine.crawler.request_fingerprinter.fingerprint(each)
                earlier[fingerprint] -= 1
                # A form that is sent again may differ, as by a new token.
                if earlier[fingerprint] >= 0 or (complete and each.method not in SAFE_METHODS):
                    continue
                page.yielded.append(fingerprint)
                if any(page.earlier) and page.request and each.url == page.request.url:
                    each.meta[YIELDED] = page.earlier  # the callback retries its page
            yield each

    async def _process_item(
        self, process: Callable[..., Awaitable[None]], item: Any, *args: Any, **kwargs: Any
    ) -> None:
        # Without asyncio, the context does not reach from a response to its items.
        response = kwargs.get("response")
        page = self._pages.get(id(response)) or Page()
        if page.request and page.source is None:  # receivers of `item_scraped` expect a response
            kwargs["response"] = Response(str(site_url_of(page.request)), request=page.request)
        copied = self._has_pipeline and self._buckets.persistent
        owner = Item(page, pickled(item) if copied else None)
        try:
            with _working_for(owner):
                if response is not None:
                    return await process(item, *args, **kwargs)
                with internals.start_item_in_progress(self._engine):
                    return await process(item, *args, **kwargs)
        finally:
            owner.copy = owner.group = None

    async def _process_file(
        self, process: Callable[..., Any], request: Request, info: Any, *args: Any, **kwargs: Any
    ) -> Any:
        item, processing = working_for.get(), partial(process, request, info, *args, **kwargs)
        if not isinstance(item, Item):
            return await ensure_awaitable(processing())
        fingerprint = self._engine.crawler.request_fingerprinter.fingerprint(request)
        key = id(info), fingerprint
        file = self._files.get(key) or self._files.setdefault(key, File(request.url))
        file.items.append(item)
        if file.waiting and file.put_off:
            self._keep_item(item, file.url, *file.waiting)
        elif file.waiting:
            self._hold(item.page, *file.waiting)
        try:
            with _working_for(file):
                return await ensure_awaitable(processing())
        finally:
            if self._files.get(key) is file:
                del self._files[key]
                if file.put_off:  # or the pipeline would answer the next item with this failure
                    info.downloaded.pop(fingerprint, None)

    def _hold(self, page: Page, origin: str, wait: Wait) -> None:
        if page.held or page.request is None:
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

    def _count_waiting(self, change: int) -> None:
        most, size = self._bounds.waiting_pages_bytes, self._buckets.holds.size
        internals.widen_scraper(self._engine, min(size, most) - min(size - change, most))
        self._buckets.wake()

    def _keep_item(self, item: Item, url: str, origin: str, wait: Wait) -> Group | None:
        """Queue an item again, or else its page. `url` is that of the file that has to wait."""
        page, request = item.page, item.page.request
        # A signed URL may expire, and only a page that is fetched again has a new one.
        renew = request and request.method in SAFE_METHODS and masked(url) != url
        if (renew or item.copy is None) and (group := self._keep_page(page, origin, wait)):
            return group
        if item.copy and not item.group:
            again = item_again(item.copy, str(site_url_of(request)) if request else origin)
            item.group = self._set_aside(again, origin, wait)
            self._engine.crawl(again)
        return item.group

    def _keep_page(self, page: Page, origin: str, wait: Wait) -> Group | None:
        """Have a page queued again at its end, when all that its callback yields is known."""
        if not page.again and page.request and page.arguments:
            request = page.request.replace(**page.arguments)
            page.again = page_again(request, page.source, self._engine.spider)
            page.group = self._set_aside(page.again, origin, wait) if page.again else None
        return page.group

    def _set_aside(self, request: Request, origin: str, wait: Wait) -> Group:
        """Give a request the bucket of those that wait for the files of `origin`."""
        request.meta[HELD_BY] = f"{MEDIA_OF}{origin}"
        bucket = self._buckets.bucket_of(request)
        if wait.too_long:
            # Each waking repeats the items, and only our own waits can be lifted early.
            event = wait.event if wait.own else None
            postponed = wait._replace(key=request.meta[HELD_BY], event=event)
            self._buckets.put_to_sleep(bucket.group, postponed, postponed=True)
        self._buckets.changed(bucket)
        line = "items whose files have to wait are queued again, so they will repeat"
        self._log_once(origin, f"{origin}: {line}")
        return bucket.group

    def _log_once(self, topic: str, line: str) -> None:
        if topic not in self._logged and len(self._logged) < _ORIGINS_LOGGED:
            self._logged.add(topic)
            self._log.info(line)


@contextmanager
def _working_for(owner: Owner) -> Iterator[None]:
    token = working_for.set(owner)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector ends a coroutine in another context
            working_for.reset(token)
