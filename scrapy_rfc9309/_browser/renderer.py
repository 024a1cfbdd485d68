"""Passing a Scrapy request to scrapy-playwright's handler."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from playwright.async_api import BrowserContext, Page
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.statscollectors import StatsCollector
from scrapy.utils.misc import load_object

from .._core.origins import host_and_port, origin_of
from .._runtime.internals import copy_proxy
from .._runtime.waiting import NotYet, Refused, Requeue
from . import rendering_schemes
from .crawl import Download
from .guard import Guard, on_loop
from .internals import GateError
from .pages import adopt, close_own_page
from .proxies import Proxies, address
from .tabs import Tab, Visit

_INIT = "playwright_page_init_callback"
Watch = Callable[[Page, Tab], Awaitable[None]]


class Renderer:
    """One for a crawl, though its http and https handlers each launch a browser."""

    def __init__(self, guard: Guard, settings: BaseSettings, stats: StatsCollector) -> None:
        self.guard, self._stats = guard, stats
        self._loop = asyncio.get_running_loop()  # Playwright's
        self._schemes = rendering_schemes(settings)
        self._launch_options = settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS")
        self._contexts: dict[str, Any] = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._warned: set[str] = set()
        #: How to follow a new page, for each context that has been gated.
        self.watchers: dict[BrowserContext, Watch] = {}

    def forget(self, context: BrowserContext) -> None:
        self.watchers.pop(context, None)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.guard.log.warning(message)

    async def render(
        self, download: Download, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        admission, request, meta = self.guard.admission, download.request, download.request.meta
        visit = self.guard.visit(request, download)
        assert download.verdict
        if request.url.partition(":")[0] not in self._schemes:
            # This handler may not use the browser at all, so the turn cannot be left to it.
            await download.confirm()
            visit.has_permit = True
        elif admission.next_wait(download.verdict):
            raise NotYet
        else:
            download.release()  # the navigation takes its own turn, once the page is open
        theirs, passed_in = meta.get(_INIT), meta.get("playwright_page")
        meta[_INIT] = partial(self._bind, visit, theirs, passed_in)
        try:
            response = await handler(request)
        except Exception:
            if visit.error is None:
                raise
        finally:
            visit.download = None
            del meta[_INIT]
            if theirs:
                meta[_INIT] = theirs
        if visit.error:
            raise await self._failure(visit, visit.error)
        if visit.page is None and download.permit:
            status, headers = response.status, response.headers
            download.answered(status, admission.observe(download.permit, status, headers))
        visit.split_robots_tags(response.headers)
        return response

    def copy_proxy(self, source: Request, target: Request) -> None:
        """Send a fetch of robots.txt the way that the browser would go."""
        if not source.meta.get("playwright"):
            return copy_proxy(source, target)
        options = self._contexts.get(source.meta.get("playwright_context", "default"))
        options = options or source.meta.get("playwright_context_kwargs") or {}
        if options.get("proxy"):
            proxies = Proxies.of_context(options["proxy"])
        else:
            proxies = Proxies.of_launch(
                options if "user_data_dir" in options else self._launch_options
            )
        origin = origin_of(target.url) or ""
        server = proxies.server_for(origin.partition(":")[0], *host_and_port(origin))
        if server is None:
            copy_proxy(source, target)
        elif server.scheme.startswith("socks"):
            self.warn_once(
                "Scrapy cannot use the browser's SOCKS proxy: robots.txt goes without it"
            )
        else:
            target.meta["proxy"] = address(server)
            if credentials := proxies.authorization(server):
                target.headers[b"Proxy-Authorization"] = credentials

    async def _bind(
        self, visit: Visit, theirs: Any, passed_in: Page | None, page: Page, request: Request
    ) -> None:
        """Runs as the init callback. Errors there are swallowed, so `goto` raises ours."""
        tabs = self.guard.tabs
        visit.page, visit.own_page = page, page is not passed_in
        if page in tabs.by_page:
            tabs.by_page[page].visit = visit
        else:
            adopt(page, tabs.open(page, visit), self.guard.limits.subresource_wait)
        if options := request.meta.get("playwright_context_kwargs"):
            self._contexts.setdefault(request.meta["playwright_context"], options)
        await self._watch(page, visit)
        if theirs and not visit.error:
            await load_object(theirs)(page, request)

    async def _watch(self, page: Page, visit: Visit) -> None:
        watch = self.watchers.get(page.context)
        try:
            if watch is None:
                raise GateError("The page is of a browser that was launched without the gate")
            await watch(page, self.guard.tabs.by_page[page])
        except Exception as error:
            # If the page is gone, scrapy-playwright notices and makes another.
            visit.error = None if page.is_closed() else error

    async def _failure(self, visit: Visit, error: Exception) -> Exception:
        if await on_loop(self._loop, close_own_page(visit)) or visit.closed_early:
            self._stats.inc_value("playwright/page_count/closed")
        if isinstance(error, (NotYet, Refused, Requeue)) and visit.own_page:
            visit.request.meta.pop("playwright_page", None)
        return error
