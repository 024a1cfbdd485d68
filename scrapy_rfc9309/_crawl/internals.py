"""Every private name of Scrapy that we rely on, and every method that we wrap.

They are checked at start, so that an upgrade which moves one stops the crawl.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import Any

import scrapy
from scrapy import Request, pqueues
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler

_ENGINE_NEEDS = (
    "_process_start_next",
    "_slot",
    "_start",
    "close_spider_async",
    "needs_backout",
    "spider_is_idle",
    "downloader.active",
    "downloader.fetch",
    "downloader.get_slot_key",
    "downloader.middleware.download_async",
    "downloader.handlers.download_request_async",
)
_INTERACTIVE = {f"scrapy.commands.{name}" for name in ("fetch", "parse", "shell")}


def require(owner: object, *paths: str) -> None:
    for path in paths:
        try:
            attrgetter(path)(owner)
        except AttributeError:
            raise RuntimeError(
                f"scrapy_rfc9309.Addon needs {path} on {owner!r}, and with Scrapy "
                f"{scrapy.__version__} it is missing. Upgrade scrapy-rfc9309; a DOWNLOADER of "
                "your own must extend Scrapy's."
            ) from None


def on_engine(crawler: Crawler, attach: Callable[[ExecutionEngine], None]) -> None:
    """Call `attach` before the engine can download. Its errors, unlike a signal's, are fatal."""
    require(crawler, "_create_engine")
    require(pqueues, "_path_safe")
    create = crawler._create_engine

    def create_and_attach() -> ExecutionEngine:
        engine = create()
        require(engine, *_ENGINE_NEEDS)
        attach(engine)
        return engine

    wrap(crawler, "_create_engine", create_and_attach)


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a method on one instance, so that the user's subclasses keep working."""
    setattr(owner, name, replacement)


def scheduler_of(engine: ExecutionEngine) -> Any:
    require(engine, "_slot.scheduler", "_slot.nextcall.schedule")
    assert engine._slot
    return engine._slot.scheduler


def wake(engine: ExecutionEngine) -> None:
    """Have the engine ask its scheduler now, rather than at its next five-second heartbeat."""
    if engine._slot and not engine._slot.closing:
        engine._slot.nextcall.schedule()


def wrap_start_reader(
    engine: ExecutionEngine, replacement: Callable[[], Awaitable[None]]
) -> Callable[[], Awaitable[None]]:
    """Replace, and return, the step that takes one request or item from `Spider.start()`."""
    original = engine._process_start_next
    wrap(engine, "_process_start_next", replacement)
    return original


def start_goes_on(engine: ExecutionEngine) -> bool:
    return bool(engine._start and engine.spider and engine.running)


def end_start(engine: ExecutionEngine) -> None:
    """Leave the rest of `Spider.start()` unread. A resumed job reads it again."""
    engine._start = None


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


def run_by_hand() -> bool:
    """Whether `scrapy shell`, `fetch` or `parse` is running. They leave no trace but the stack."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") not in _INTERACTIVE:
        frame = frame.f_back
    return frame is not None
