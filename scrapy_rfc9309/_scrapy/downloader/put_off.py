"""What becomes of the item or page that needs a download which this run cannot wait for.

A request that skips the scheduler, as a media request does, cannot go back there. So at a stop, or
in a wait that is too long for a run with a persistent queue, it is *put off*: it fails, and its
item is withheld from the feed. A persistent queue keeps the item as it was before the pipelines, or
the page whose callback failed for want of the download.
"""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import Response
from scrapy.pipelines.media import MediaPipeline
from twisted.python.failure import Failure

from ..._admission import Attempt
from ..._base import internals
from ..._base.clock import Clock
from ..._base.log import Log
from ..._base.waiting import Wait
from ..._events import Events, GaveUp
from ..._queues.items import ITEM, MEDIA_OF, pickled, request_for_item
from ..._queues.requeue import HELD_BY, past_filters, site_url_of
from ..._requests import OutgoingRequest
from ...exceptions import OriginPaused

_MARK = "_rfc9309_put_off"  # the attribute of an error that holds its `_Download`


class FileHasToWait(DropItem):
    """The item is withheld. Scrapy's stats count such items under this name."""


class _Download(NamedTuple):
    request: OutgoingRequest
    error: OriginPaused
    wait: Wait


class PutOff:
    _engine: ExecutionEngine  # set by `attach`
    _pipelines: Iterable[MediaPipeline] = ()
    #: Whether queued requests outlive the run.
    persistent = False

    def __init__(
        self, clock: Clock, events: Events, log: Log, lost: Callable[[BaseException], None]
    ) -> None:
        self._now, self._events, self._log, self._lost = clock.now, events, log, lost
        self._not_kept: dict[BaseException, _Download] = {}
        self._failed_items: dict[int, list[_Download]] = {}  # by the id of the item
        self._waits: dict[str, Wait] = {}  # by origin
        #: By origin, how many downloads wait in the queue as part of an item or page.
        self.queued: Counter[str] = Counter()
        self._items: Counter[bool] = Counter()  # by whether the queue has kept them

    def attach(self, engine: ExecutionEngine, persistent: bool) -> None:
        self._engine, self.persistent = engine, persistent
        pipelines = internals.pipelines_of(engine)
        self._pipelines = [each for each in pipelines if isinstance(each, MediaPipeline)]
        for pipeline in self._pipelines:
            internals.wrap(pipeline, "item_completed", self._withhold)
        if pipelines:
            internals.wrap(engine.scraper, "start_itemproc_async", self._process_item)
            engine.signals.connect(self._item_dropped, signals.item_dropped)
            engine.signals.connect(self._item_error, signals.item_error)
        engine.signals.connect(self._spider_error, signals.spider_error)

    def error(self, attempt: Attempt, wait: Wait) -> OriginPaused:
        """Return the error for a download. It counts as given up unless what needs it is kept."""
        attempt.finish()
        request = attempt.request
        why = "this run cannot wait that long" if wait.too_long else "the crawl is closing"
        error = OriginPaused(request.site_url, request.origin, f"{wait.cause}, and {why}")
        download = self._not_kept[error] = _Download(request, error, wait)
        setattr(error, _MARK, download)
        return error

    def is_pending(self, error: BaseException) -> bool:
        return error in self._not_kept

    def wait_of(self, held_by: str) -> tuple[str, Wait] | None:
        """Return the origin and the wait for which this run has queued an item or page again."""
        origin = held_by.removeprefix(MEDIA_OF)
        if (wait := self._waits.get(origin)) is None:
            return None
        if wait.until > self._now() and not (wait.event and wait.event.is_set):
            return origin, wait
        del self._waits[origin], self.queued[origin]
        for pipeline in self._pipelines:
            internals.forget_failed_files(pipeline, _put_off_in)
        return None

    def hand_over(self, request: Request) -> IgnoreRequest:
        """Return the error that brings a queued item to the pipelines, through an errback.

        A failure is not counted as a page, and its errback's output passes no spider middleware.
        """
        request.errback = lambda failure: [pickle.loads(request.meta[ITEM])]
        return IgnoreRequest("the request only carries an item")

    def sum_up(self) -> None:
        for each in self._not_kept.values():
            self._events.emit(GaveUp(each.request, each.error))
            self._lost(each.error)
        if kept := self._items[True]:
            self._log.info(f"Items that stay queued because a file had to wait: {kept:,}")
        if dropped := self._items[False]:
            way_out = "They could not be pickled" if self.persistent else "A JOBDIR would keep them"
            self._log.warning(f"Items dropped because a file had to wait: {dropped:,}. {way_out}.")

    def _withhold(self, completed: Callable[..., Any], results: Any, *args: Any, **kw: Any) -> Any:
        """Stands in front of a media pipeline's `item_completed`."""
        found = [each for ok, result in results if not ok and (each := _put_off_in(result))]
        if not found:
            return completed(results, *args, **kw)
        withheld = FileHasToWait(f"a file has to wait: {found[0].error}", log_level="DEBUG")
        withheld.downloads = found  # type: ignore[attr-defined]
        raise withheld

    def _item_dropped(self, item: Any, exception: DropItem) -> None:
        if found := getattr(exception, "downloads", None):
            self._failed_items[id(item)] = found

    def _item_error(self, item: Any, failure: Failure) -> None:
        """A pipeline of the project's own may await `engine.download_async`."""
        if found := _put_off_in(failure):
            self._failed_items[id(item)] = [found]

    async def _process_item(
        self, process: Callable[..., Awaitable[None]], item: Any, *, response: Any
    ) -> None:
        page = getattr(response, "request", None)
        if page and ITEM in page.meta:  # receivers of `item_scraped` expect a response
            response = Response(str(site_url_of(page)), request=page)
        copy = pickled(item) if self.persistent else None
        with internals.start_item_in_progress(self._engine, response is None):
            await process(item, response=response)
            if downloads := self._failed_items.pop(id(item), None):
                self._items[copy is not None] += 1
                if copy is not None:
                    origin = self._keep(downloads)
                    url = str(site_url_of(page)) if page else origin
                    self._engine.crawl(request_for_item(copy, url, origin))

    def _spider_error(self, failure: Failure, response: Any) -> None:
        """A callback that has awaited `engine.download_async` runs again, if that is safe."""
        page, found = getattr(response, "request", None), _put_off_in(failure)
        if not (self.persistent and found and page and page.method in ("GET", "HEAD")):
            return
        page = past_filters(page)
        for spent in ("playwright_page", "robots_delay"):
            page.meta.pop(spent, None)
        if pickled(page, self._engine.spider):
            page.meta[HELD_BY] = MEDIA_OF + self._keep([found])
            self._engine.crawl(page)
            self._log.info(f"{page.url} is queued again, as its callback needs {found.error.url}")

    def _keep(self, downloads: list[_Download]) -> str:
        """Note that the queue keeps what needs these downloads. Return the origin to wait for."""
        for each in downloads:
            if self._not_kept.pop(each.error, None):
                self.queued[each.request.origin] += 1
        last = max(downloads, key=lambda each: each.wait.until)
        # Each waking runs the pipelines again, and only our own waits can be lifted early.
        self._waits[last.request.origin] = last.wait._replace(
            event=last.wait.event if last.wait.own else None
        )
        return last.request.origin


def _put_off_in(result: object) -> _Download | None:
    """A media pipeline raises an error of its own while it handles that of the download."""
    error = result.value if isinstance(result, Failure) else None
    while error is not None and not hasattr(error, _MARK):
        error = error.__context__
    return getattr(error, _MARK, None)
