"""What Playwright's routes can gate, for browsers where DevTools or the relay are out of reach."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from playwright.async_api import (
    BrowserContext,
    Error,
    Page,
    Request,
    Response,
    Route,
    WebSocketRoute,
)
from scrapy.http import Headers

from .guard import BrowserAsker, Guard, Kind, is_http
from .tabs import Tab, Visit


def owners(guard: Guard, context: BrowserContext, request: Request) -> tuple[list[Visit], Kind]:
    with suppress(Error):  # a service worker's request has no frame
        frame = request.frame
        if tab := guard.tabs.by_page.get(frame.page):
            main = request.is_navigation_request() and frame.parent_frame is None
            return [tab.visit], Kind.NAVIGATION if main else Kind.SUBRESOURCE
    return guard.tabs.visits_in(context.pages), Kind.SUBRESOURCE


class RouteGate:
    def __init__(self, guard: Guard, context: BrowserContext) -> None:
        self._guard, self._context = guard, context
        self._admitted: WeakKeyDictionary[Request, BrowserAsker] = WeakKeyDictionary()

    async def arm(self) -> None:
        self._context.on("response", self._on_response)
        await self._context.route("**", self._on_route)

    async def watch(self, page: Page, tab: Tab) -> None:
        """Go ahead of scrapy-playwright's route, which never falls back to the context's."""
        await page.route("**", self._on_route)

    async def _on_route(self, route: Route) -> None:
        request = route.request
        try:
            if is_http(request.url) and request not in self._admitted:
                visits, kind = owners(self._guard, self._context, request)
                self._admitted[request] = await self._guard.admit(request.url, visits, kind)
        except Exception:
            with suppress(Error):
                await refuse(route)
        else:
            with suppress(Error):
                await route.fallback()

    async def _on_response(self, response: Response) -> None:
        if asker := self._admitted.get(response.request):
            await self._guard.answered(asker, response.status, Headers(response.headers))


async def refuse(route: Route) -> None:
    if route.request.is_navigation_request():
        await route.fulfill(status=204)
    else:
        await route.abort("blockedbyclient")


async def route_sockets(guard: Guard, context: BrowserContext) -> None:
    """Gate the WebSockets of pages and frames. Those of workers pass unseen."""

    async def on_socket(socket: WebSocketRoute) -> None:
        try:
            await guard.admit("http" + socket.url[2:], guard.tabs.visits_in(context.pages))
        except Exception:
            with suppress(Error):
                await socket.close(code=1008, reason="refused by robots.txt")
        else:
            socket.connect_to_server()

    await context.route_web_socket(lambda url: True, on_socket)
