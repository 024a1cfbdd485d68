"""Playwright's routes, for a browser without DevTools.

Routes know each request's page, but miss redirect hops, workers and more. The relay gates those.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from playwright.async_api import (
    BrowserContext,
    Page,
    Request,
    Response,
    Route,
    WebSocket,
    WebSocketRoute,
)
from scrapy.http import Headers

from .._base.origins import origin_of
from .expected import Expected, ExpectedRequests
from .guard import Guard, Role, is_http
from .internals import api_of
from .tabs import Tab, Visit
from .timeouts import bounded


def owners(guard: Guard, context: BrowserContext, request: Request) -> tuple[list[Visit], Role]:
    with suppress(api_of(request).Error):  # a service worker's request has no frame
        frame = request.frame
        if tab := guard.tabs.by_page.get(frame.page):
            if not request.is_navigation_request():
                return [tab.visit], Role.SUBRESOURCE
            with suppress(ValueError):
                tab.origins.add(origin_of(request.url))
            return [tab.visit], Role.SUBRESOURCE if frame.parent_frame else Role.NAVIGATION
    return guard.tabs.visits_in(context.pages), Role.SUBRESOURCE


def headers_from(fields: Iterable[Mapping[str, Any]]) -> Headers:
    headers = Headers()
    for each in fields:
        for line in each["value"].split("\n"):  # how Playwright and DevTools may repeat a header
            headers.appendlist(each["name"], line.encode(errors="replace"))
    return headers


def headers_in(joined: Mapping[str, str]) -> Headers:
    return headers_from({"name": name, "value": value} for name, value in joined.items())


class RouteGate:
    def __init__(self, guard: Guard, context: BrowserContext, expected: ExpectedRequests) -> None:
        self._guard, self._context, self._expected = guard, context, expected
        self._error = api_of(context).Error
        self._requests: WeakKeyDictionary[Request, Expected] = WeakKeyDictionary()

    async def install(self) -> None:
        self._context.on("request", self._on_request)
        self._context.on("response", self._on_response)
        self._context.on("requestfinished", self._on_end)
        self._context.on("requestfailed", self._on_end)
        await self._context.route("**", self._on_route)

    async def watch(self, page: Page, tab: Tab) -> None:
        """Add a page route before scrapy-playwright's, which never falls back to the context's."""
        await bounded(page.route("**", self._on_route), "Adding a route")

    def _on_request(self, request: Request) -> None:
        """This runs even if a route of the user's continues the request, and so skips ours."""
        if is_http(request.url) and request not in self._requests:
            expected = Expected(request.url, *owners(self._guard, self._context, request))
            if request.redirected_from is None:  # the relay has seen a redirect before we do
                self._requests[request] = self._expected.add(expected)

    async def _on_route(self, route: Route) -> None:
        request = route.request
        self._on_request(request)
        expected = self._requests.get(request)
        try:
            if expected and not expected.admitted:
                visits, role = expected.visits, expected.role
                expected.admitted = await self._guard.admit(request.url, visits, role)
        except Exception:
            self._on_end(request)
            with suppress(self._error):
                await block(route)
        else:
            if request.failure:  # the page has cancelled it meanwhile
                self._on_end(request)
            with suppress(self._error):
                await route.fallback()

    async def _on_response(self, response: Response) -> None:
        expected = self._requests.get(response.request)
        if expected and expected.admitted and not expected.relayed:
            headers = headers_in(response.headers)
            if "," in response.headers.get("x-robots-tag", ""):
                with suppress(self._error, TimeoutError):
                    headers = headers_from(await bounded(response.headers_array(), "Headers"))
            await self._guard.answered(expected.admitted, response.status, headers)

    def _on_end(self, request: Request) -> None:
        if expected := self._requests.get(request):
            self._expected.discard(expected)
            if expected.admitted and not expected.relayed:
                self._guard.ended(expected.admitted)


async def block(route: Route) -> None:
    if route.request.is_navigation_request():
        await route.fulfill(status=204)  # an error page would read as a 200
    else:
        await route.abort("blockedbyclient")


async def _admit_socket(guard: Guard, url: str, pages: list[Page]) -> None:
    """Playwright does not show the handshake's response, so the attempt ends as it leaves."""
    guard.ended(await guard.admit("http" + url[2:], guard.tabs.visits_in(pages)))


async def route_sockets(guard: Guard, context: BrowserContext) -> None:
    """Gate the WebSockets of pages and frames. Those of workers pass unseen."""

    async def on_socket(socket: WebSocketRoute) -> None:
        try:
            await _admit_socket(guard, socket.url, context.pages)
        except Exception:
            with suppress(api_of(context).Error):
                await socket.close(code=1008, reason="forbidden by robots.txt")
        else:
            socket.connect_to_server()

    await context.route_web_socket(lambda url: True, on_socket)


def observe_sockets(guard: Guard, context: BrowserContext) -> None:
    """Record the WebSockets of pages, and leave them as they are."""

    def on_page(page: Page) -> None:
        async def on_socket(socket: WebSocket) -> None:
            await _admit_socket(guard, socket.url, [page])

        page.on("websocket", on_socket)

    context.on("page", on_page)
