"""The private names of Scrapy and Twisted that we cannot do without.

`check_scrapy` looks for each at start, so that an upgrade which moves one stops the crawl.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any

import scrapy
from scrapy import Request, exceptions, pqueues
from scrapy.commands import ScrapyCommand
from scrapy.core.downloader import Downloader, Slot
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.pipelines.media import MediaPipeline
from twisted.python.failure import Failure
from twisted.web import http
from twisted.web.client import HTTPConnectionPool, ResponseFailed

#: For each module, the names that its own code must define or use. Many are attributes of
#: instances or keys of meta, and many are methods that we wrap, so `hasattr` would prove little.
PRIVATE_NAMES = {
    "scrapy.core.downloader": (
        "_enqueue_request _get_slot active concurrency delay download_request_async fetch "
        "get_slot_key handlers lastseen middleware needs_backout slots total_concurrency"
    ),
    "scrapy.core.downloader.handlers": "_handlers download_request_async",
    "scrapy.core.downloader.handlers.http11": "_pool",
    "scrapy.core.downloader.middleware": "methods",
    "scrapy.core.engine": (
        "_slot add_request close_spider_async closing nextcall paused remove_request "
        "schedule scheduler scraper"
    ),
    "scrapy.core.scheduler": "dqs",
    "scrapy.core.scraper": (
        "active active_size close_spider_async itemproc max_active_size needs_backout slot "
        "start_itemproc_async"
    ),
    "scrapy.downloadermiddlewares.httpcache": "_dont_cache cached_response policy storage",
    "scrapy.downloadermiddlewares.httpproxy": "_auth_proxy _scheme_proxy",
    "scrapy.downloadermiddlewares.retry": "max_retry_times retry_http_codes",
    "scrapy.middleware": "middlewares",
    "scrapy.pipelines.media": "downloaded spiderinfo",
    "scrapy.pqueues": "_path_safe",
    "twisted.web.client": "_putConnection _timeouts",
    "twisted.web.http": "_DataLoss",
}
_TIMEOUTS = attrgetter("_timeouts")  # a pool has one for each idle connection
_INTERACTIVE = {f"scrapy.commands.{name}" for name in ("fetch", "parse", "shell")}


@cache
def check_scrapy() -> None:
    for module, names in PRIVATE_NAMES.items():
        loader: Any = getattr(find_spec(module), "loader", None)
        found = set(_names_in(loader.get_code(module))) if loader else set()
        if missing := [name for name in names.split() if name not in found]:
            raise RuntimeError(
                f"scrapy_rfc9309 needs {' and '.join(missing)} in {module}, which is gone in this "
                f"release (Scrapy is {scrapy.__version__}). Upgrade scrapy-rfc9309, or go back to "
                "the earlier release."
            )


def _names_in(code: CodeType) -> Iterator[object]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else (constant,)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def engine_being_built() -> ExecutionEngine | None:
    """Find the engine that is building a downloader. `crawler.engine` is set later, or never."""
    owners = (frame.f_locals.get("self") for frame in _frames())
    return next((each for each in owners if isinstance(each, ExecutionEngine)), None)


def crawler_of_calling_handler() -> Crawler:
    """scrapy-playwright's handler builds its browser provider without passing it the crawler."""
    for frame in _frames():
        crawler = getattr(frame.f_locals.get("self"), "_crawler", None)
        if isinstance(crawler, Crawler):
            return crawler
    raise RuntimeError("The browser provider of scrapy_rfc9309 needs scrapy-playwright's handler")


def command_run_by_hand() -> ScrapyCommand | None:
    """Return `scrapy shell`, `fetch` or `parse`, if it runs. It leaves no trace but the stack."""
    for frame in _frames():
        if frame.f_globals.get("__name__") in _INTERACTIVE:
            return frame.f_locals.get("self")
    return None


def wake(engine: ExecutionEngine | None) -> None:
    """Have the engine ask its scheduler now, rather than at its next five-second heartbeat."""
    if engine and engine._slot and not engine._slot.closing:
        engine._slot.nextcall.schedule()


def slot_of(downloader: Downloader, request: Request) -> tuple[str, Slot]:
    """Return the key and the download slot of a request, making the slot if it is new."""
    return downloader._get_slot(request)


def choose_slot(request: Request, key: str) -> None:
    request.meta[Downloader.DOWNLOAD_SLOT] = key


async def send_past_middlewares(downloader: Downloader, request: Request) -> Any:
    return await downloader._enqueue_request(request)


def after_responses_of(
    downloader: Downloader, chosen: Callable[[object], bool], step: Callable[..., Any]
) -> None:
    """Run `step` as a `process_response`, right after that of each chosen middleware."""
    methods = downloader.middleware.methods["process_response"]
    for index, method in reversed(list(enumerate(methods))):
        if chosen(getattr(method, "__self__", method)):
            methods.insert(index + 1, step)


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Replace a method with `around`, which gets the method and then the arguments."""
    setattr(owner, name, partial(around, getattr(owner, name)))


def scheduler_of(engine: ExecutionEngine) -> Any:
    assert engine._slot
    return engine._slot.scheduler  # `engine.scheduler` from Scrapy 2.19 on


def disk_queue_of(scheduler: object) -> Any:
    return getattr(scheduler, "dqs", None)


def pipelines_of(engine: ExecutionEngine) -> Sequence[object]:
    return getattr(engine.scraper.itemproc, "middlewares", ())


def forget_failed_files(pipeline: MediaPipeline, chosen: Callable[[object], object]) -> None:
    """A media pipeline answers each later item with a file's first result, even a failure."""
    results = pipeline.spiderinfo.downloaded
    for fingerprint in [key for key, result in results.items() if chosen(result)]:
        del results[fingerprint]


@contextmanager
def start_item_in_progress(engine: ExecutionEngine, is_start_item: bool) -> Iterator[None]:
    """Have a close wait for a start item as for a response, so that its downloads end in order."""
    slot, scraping = engine._slot, engine.scraper.slot
    if not (is_start_item and slot and scraping and not slot.closing):
        yield
        return
    slot.add_request(stand_in := Request("data:,"))
    scraping.active.add(stand_in)  # Scrapy 2.14 would take the spider for idle
    try:
        yield
    finally:
        scraping.active.remove(stand_in)
        slot.remove_request(stand_in)
        wake(engine)


def connection_pools(downloader: Downloader) -> list[HTTPConnectionPool]:
    """Return the pools of the download handlers that use Twisted's client."""
    handlers = getattr(downloader.handlers, "_handlers", {}).values()
    pools = [getattr(handler, "_pool", None) for handler in handlers]
    return [each for each in pools if type(each) is HTTPConnectionPool]


def idle_connections(*pools: HTTPConnectionPool) -> int:
    return sum(map(len, map(_TIMEOUTS, pools)))


def close_longest_idle(pool: HTTPConnectionPool) -> None:
    """Do now what the connection's timeout would have done."""
    timeout = next(iter(pool._timeouts.values()))
    close = partial(timeout.func, *timeout.args)
    timeout.cancel()
    close()


def queue_directory(key: str) -> str:
    """Name a queue's directory in a JOBDIR as Scrapy does."""
    return pqueues._path_safe(key)


def keep_out_of_cache(request: Request) -> None:
    """Have HttpCacheMiddleware pass over this one response. It removes the mark itself."""
    request.meta["_dont_cache"] = True
    request.meta.pop("cached_response", None)


def copy_proxy(source: Request, target: Request) -> None:
    # A proxy from the environment depends on the scheme, and is set again for each request.
    if "proxy" in source.meta and "_scheme_proxy" not in source.meta:
        target.meta.update(
            {k: source.meta[k] for k in ("proxy", "_auth_proxy") if k in source.meta}
        )
        if credentials := source.headers.get(b"Proxy-Authorization"):
            target.headers[b"Proxy-Authorization"] = credentials


def data_loss_error() -> Exception:
    """Return what Scrapy's handlers raise for a body that is cut short."""
    message = "The body was cut short. Set DOWNLOAD_FAIL_ON_DATALOSS = False to accept it."
    if error_class := getattr(exceptions, "ResponseDataLossError", None):
        return error_class(message)  # type: ignore[no-any-return]
    return ResponseFailed([Failure(http._DataLoss(message))])  # type: ignore[no-untyped-call]
