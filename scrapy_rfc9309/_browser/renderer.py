"""Passing a Scrapy request to scrapy-playwright's handler."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from playwright.async_api import BrowserContext, Page
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.statscollectors import StatsCollector
from scrapy.utils.misc import load_object

from .._admission import Phase
from .._base.internals import copy_proxy
from .._base.origins import host_and_port, origin_of
from .._base.waiting import TurnedBack
from ..exceptions import RobotsUnreachable
from . import rendering_schemes
from .crawl import Download
from .guard import Guard, on_loop
from .internals import GateError
from .pages import close_own_page, gate_page
from .proxies import Proxies, address
from .relay.bridge import Bridge
from .tabs import Tab, Visit

_INIT = "playwright_page_init_callback"
Watch = Callable[[Page, Tab], Awaitable[None]]


class Renderer:
    """A crawl has one renderer, though its http and https handlers each launch a browser."""

    def __init__(self, guard: Guard, settings: BaseSettings, stats: StatsCollector) -> None:
        self.guard, self._stats = guard, stats
        self._loop = asyncio.get_running_loop()  # Playwright's
        self._schemes = rendering_schemes(settings)
        self._launch_options = settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS")
        self._startup: dict[str, Any] = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._fetches_have_proxy = "proxy" in settings.getdict("RFC9309_FETCH_META")
        self._named: WeakValueDictionary[str, BrowserContext] = WeakValueDictionary()
        self._warned: set[str] = set()
        #: How to follow a new page, for each context that has been gated.
        self.watchers: dict[BrowserContext, Watch] = {}
        #: What the project asked for in each open context, before any relay.
        self.options: dict[BrowserContext, dict[str, Any]] = {}
        self.bridge = Bridge(self._loop, self.warn_once)

    def forget(self, context: BrowserContext) -> None:
        self.watchers.pop(context, None)
        self.options.pop(context, None)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.guard.log.warning(message)

    async def render(
        self, download: Download, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        attempt, request, meta = download.attempt, download.request, download.request.meta
        visit = self.guard.visit(request, download)
        assert attempt
        if request.url.partition(":")[0] not in self._schemes:
            # This handler may not use the browser at all, so the turn cannot be left to it.
            await download.last_check()
            visit.has_permit = True
        elif await attempt.reserve():
            raise TurnedBack
        else:
            attempt.release()  # the navigation takes its own turn, once the page is open
        own_callback, passed_in = meta.get(_INIT), meta.get("playwright_page")
        meta[_INIT] = partial(self._bind, visit, own_callback, passed_in)
        download.drop_page = partial(self._drop_page, visit)
        try:
            response = await handler(request)
        except Exception as error:
            if visit.error is None and not visit.goes_again:
                raise
            visit.error = visit.error or error  # as a page method fails on the page of a refusal
        finally:
            block, goes_again, visit.download = visit.block, visit.goes_again, None
            del meta[_INIT]
            if own_callback:
                meta[_INIT] = own_callback
        documents = visit.documents
        download.refusals += max(documents.refusals - 1, 0)  # the last is counted as any other
        if failure := visit.error:
            if await on_loop(self._loop, close_own_page(visit)) or visit.closed_early:
                self._count_closed()
            if block and (goes_again or isinstance(failure, TurnedBack)):
                download.follow(block.attempt)
                return documents.response_for(block, request)
            if isinstance(failure, TurnedBack) and visit.own_page:
                meta.pop("playwright_page", None)
            if isinstance(failure, RobotsUnreachable) and failure.__cause__:
                raise failure.__cause__  # The page has redirected to a dead link.
            raise failure
        if visit.page is None and attempt.phase is Phase.SENT:
            attempt.answered(response.status, response.headers)
        visit.split_robots_tags(response.headers)
        if answer := documents.answer():
            download.follow(answer.attempt)
            return documents.with_head_of(response, answer)
        return response

    def copy_proxy(self, source: Request, target: Request) -> None:
        """Send a fetch of robots.txt the way that the browser would go, or raise ValueError."""
        if not source.meta.get("playwright"):
            return copy_proxy(source, target)
        if self._fetches_have_proxy:
            return None
        origin = origin_of(target.url) or ""
        proxies = Proxies.of_page(self._options_of(source), self._launch_options)
        server = proxies.server_for(origin.partition(":")[0], *host_and_port(origin))
        if server is None:
            return copy_proxy(source, target)
        url, login = address(server), proxies.authorization(server)
        if server.scheme.startswith("socks"):
            url, login = self.bridge.proxy_for(server)
        elif server.scheme not in ("http", "https"):
            raise ValueError(f"Scrapy cannot use the browser's {server.scheme} proxy")
        target.meta["proxy"] = url
        if login:
            # With _auth_proxy, HttpProxyMiddleware keeps the login from any other proxy.
            target.headers[b"Proxy-Authorization"], target.meta["_auth_proxy"] = login, url

    def _options_of(self, request: Request) -> dict[str, Any]:
        """Return the options of the context that a request is, or will be, rendered in."""
        meta = request.meta
        name, page = meta.get("playwright_context", "default"), meta.get("playwright_page")
        for context in (getattr(page, "context", None), self._named.get(name)):
            if context in self.options:
                return self.options[context]
        return self._startup.get(name, meta.get("playwright_context_kwargs")) or {}

    async def _bind(
        self, visit: Visit, own_callback: Any, passed_in: Page | None, page: Page, request: Request
    ) -> None:
        """scrapy-playwright swallows the errors of this init callback, so `goto` raises them."""
        tabs = self.guard.tabs
        visit.page, visit.own_page = page, page is not passed_in
        if page in tabs.by_page:
            tabs.by_page[page].visit = visit
        else:
            page.on("close", self.guard.unanswered.end_page)
            gate_page(page, tabs.open(page, visit), self.guard.bounds.subresource_wait)
        if visit.own_page:
            name = request.meta["playwright_context"]
            self._named[name] = page.context
            self._startup.pop(name, None)  # once closed, a context is made from a request's options
        await self._watch(page, visit)
        if own_callback and not visit.error:
            await load_object(own_callback)(page, request)

    async def _watch(self, page: Page, visit: Visit) -> None:
        watch = self.watchers.get(page.context)
        try:
            if watch is None:
                raise GateError("The page is of a browser that was launched without the gate")
            await watch(page, self.guard.tabs.by_page[page])
        except Exception as error:
            # If the page is gone, scrapy-playwright notices and makes another.
            visit.error = None if page.is_closed() else error

    def _drop_page(self, visit: Visit, following: Request | None) -> None:
        """Close the page of a refusal that no callback gets, and keep it from the next request."""
        page = visit.page
        if page is None or not visit.own_page:
            return
        if not page.is_closed():
            self._count_closed()
            asyncio.run_coroutine_threadsafe(close_own_page(visit), self._loop)
        if following and following.meta.get("playwright_page") is page:
            del following.meta["playwright_page"]

    def _count_closed(self) -> None:
        self._stats.inc_value("playwright/page_count/closed")
