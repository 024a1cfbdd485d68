"""The gate for Chromium: DevTools pauses each request, after the user's routes have run."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from playwright.async_api import Browser, CDPSession, Page, Request, Response
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from .._base.origins import origin_of
from .._requests import REDIRECTS
from .downloads import Downloads, Event, is_download, is_response
from .guard import Admitted, Guard, Role, is_http
from .internals import api_of
from .routes import headers_from, headers_in
from .tabs import Tab, Visit
from .timeouts import bounded

_SENT_REQUESTS_KEPT = 4096  # a request that its page cancels never reports back
#: Pausing a response costs as much as pausing a request, so an asset's is read from events.
_ASSETS = frozenset({"Image", "Stylesheet", "Script", "Font", "Media"})


@dataclass(eq=False)
class _Sent:
    id: str
    network_id: str
    admitted: Admitted
    answered: bool = False
    #: Set once the throttle has seen the response.
    next_hop_at: float | None = None


class _PageSession:
    """One page's DevTools session, and its assets that have no response yet."""

    def __init__(self, session: CDPSession) -> None:
        self.session = session
        self.origin: str | None = None  # of the main frame
        self.by_url: dict[str, list[_Sent]] = {}
        self.by_network_id: dict[str, _Sent] = {}
        self._network: asyncio.Future[Any] | None = None

    def take(self, url: str) -> _Sent | None:
        """Playwright's events name a request only by its URL."""
        waiting = self.by_url.pop(url, None)
        if waiting and len(waiting) > 1:
            self.by_url[url] = waiting[1:]
        return waiting[0] if waiting else None

    def on_failure(self, request: Request) -> None:
        self.take(request.url)

    async def enable_network(self) -> None:
        """Chromium hides another origin's error page from an asset's usual events (ORB).

        The Network domain still has its headers, but is too slow to have on for every page.
        """
        if self._network is None:
            buffers = {"maxTotalBufferSize": 0, "maxResourceBufferSize": 0}
            self._network = asyncio.ensure_future(
                _send_without_waiting(self.session, "Network.enable", buffers)
            )
        await self._network


class DevToolsGate:
    _session: CDPSession
    downloads: Downloads

    def __init__(self, guard: Guard, browser: Browser) -> None:
        self._guard, self._tabs, self._browser = guard, guard.tabs, browser
        self._error = api_of(browser).Error
        self._targets: dict[str, Event] = {}
        self._pages: dict[str, _PageSession] = {}  # by main frame
        self._sent: OrderedDict[str, _Sent] = OrderedDict()

    async def install(self) -> str:
        """Start pausing the browser's requests, and return its command line."""
        session = self._session = await self._browser.new_browser_cdp_session()
        self.downloads = Downloads(self._guard, self._browser, session, self._hold)
        session.on("Fetch.requestPaused", self._paused)
        session.on("Target.targetCreated", self._created)
        session.on("Target.targetDestroyed", self._destroyed)
        self._browser.on("disconnected", self._end_all)
        await session.send("Target.setDiscoverTargets", {"discover": True})
        await session.send("Fetch.enable", {"patterns": [{"urlPattern": "*"}]})
        with suppress(self._error):
            return str((await session.send("SystemInfo.getInfo"))["commandLine"])
        return ""

    def on_failure(self, request: Request) -> None:
        """A request that its page cancels is not paused again. Only Playwright reports it."""
        page = None
        with suppress(self._error):  # a service worker's request has no frame
            page = request.frame.page
        self._guard.unanswered.end_one(request.url, page)

    async def watch(self, page: Page, tab: Tab) -> None:
        """Learn the ids by which requests will name the page's frames."""
        if not tab.main_frame:
            await bounded(self._watch(page, tab), "Attaching DevTools to a page")

    async def _watch(self, page: Page, tab: Tab) -> None:
        session = await page.context.new_cdp_session(page)
        watched = _PageSession(session)
        session.on("Page.frameAttached", lambda event: self._tabs.add_frame(event["frameId"], tab))
        session.on("Network.responseReceivedExtraInfo", partial(self._on_raw_response, watched))
        page.on("response", partial(self._on_asset, watched))
        page.on("requestfailed", watched.on_failure)
        replies = await asyncio.gather(
            session.send("Target.getTargetInfo"), session.send("Page.enable")
        )
        target = tab.main_frame = replies[0]["targetInfo"]["targetId"]
        tab.force_close = partial(self._session.send, "Target.closeTarget", {"targetId": target})
        self.downloads.watch(page, tab)
        self._tabs.add_frame(target, tab)
        self._pages[target] = watched

    def _created(self, event: Event) -> None:
        target = event["targetInfo"]
        self._targets[target["targetId"]] = target
        parent = target.get("parentId") or target.get("parentFrameId") or target.get("openerId")
        self._tabs.add_frame(target["targetId"], self._tabs.by_frame.get(parent))

    def _destroyed(self, event: Event) -> None:
        self._targets.pop(event["targetId"], None)
        self._pages.pop(event["targetId"], None)

    def _paused(self, event: Event) -> Awaitable[Any]:
        return (self.downloads.paused if is_download(event) else self._hold)(self._session, event)

    async def _hold(self, session: CDPSession, event: Event) -> bool:
        """Return whether the request goes on."""
        go, changes = True, {}
        try:
            if is_response(event):
                await self._on_response(event)
            elif is_http(event["request"]["url"]):
                changes = await self._on_request(event)
        except Exception as error:
            if not isinstance(error, IgnoreRequest) and not self._is_navigation(event):
                self._guard.log.error(f"A browser's request was stopped by {error!r}")
            go = False
        if go:
            return await self._answer(session, event, "continueRequest", **changes)
        if event["resourceType"] == "Document":
            # Failing it would put an error page in the frame, which reads as a 200.
            await self._answer(session, event, "fulfillRequest", responseCode=204, body="")
        else:
            await self._answer(session, event, "failRequest", errorReason="BlockedByClient")
        return False

    async def _on_request(self, event: Event) -> dict[str, Any]:
        url, headers = event["request"]["url"], event["request"]["headers"]
        frame, resource = event.get("frameId", ""), event["resourceType"]
        tab, target = self._tabs.by_frame.get(frame), self._targets.get(frame, {})
        watched = self._pages.get(frame)
        visits = [tab.visit] if tab else self._possible_visits(target, headers)
        role = Role.NAVIGATION if self._is_navigation(event) else Role.SUBRESOURCE
        if resource == "Document":
            if tab:
                tab.origins.add(origin_of(url))
                if not is_download(event):
                    await self.downloads.started(tab)
            if role is Role.SUBRESOURCE and target.get("type") == "page":
                role = Role.POPUP
        by_event = watched if resource in _ASSETS else None
        if by_event and not url.startswith(f"{by_event.origin}/"):
            await by_event.enable_network()
        not_before = await self._next_hop_at(event.get("redirectedRequestId", ""))
        admitted = await self._guard.admit(url, visits, role, not_before)
        sent = _Sent(event["requestId"], event.get("networkId", ""), admitted)
        self._sent[sent.id] = sent
        if len(self._sent) > _SENT_REQUESTS_KEPT:
            self._guard.ended(self._sent.popitem(last=False)[1].admitted)
        if by_event:
            by_event.by_url.setdefault(url, []).append(sent)
            by_event.by_network_id[sent.network_id] = sent
        return {"interceptResponse": not by_event, **_user_agent(headers, admitted.user_agent)}

    async def _next_hop_at(self, redirected: str) -> float:
        if (sent := self._sent.get(redirected)) is None:
            return 0
        deadline = self._guard.now() + 1  # the redirect's event may still be on its way
        while sent.next_hop_at is None and self._guard.now() < deadline:
            await asyncio.sleep(0.01)
        self._sent.pop(redirected, None)
        return sent.next_hop_at or 0

    async def _on_response(self, event: Event) -> None:
        sent, status = self._sent.get(event["requestId"]), event.get("responseStatusCode")
        if sent is None:
            return
        if status is None:
            del self._sent[sent.id]
            self._guard.failed(sent.admitted, event["responseErrorReason"] == "TimedOut")
            return
        await self._report(sent, status, headers_from(event.get("responseHeaders", ())))
        new_document = status not in REDIRECTS and self._is_navigation(event)
        if new_document and (watched := self._pages.get(event["frameId"])):
            watched.origin = "/".join(event["request"]["url"].split("/")[:3])

    def _end_all(self, _: Browser) -> None:
        while self._sent:
            self._guard.ended(self._sent.popitem()[1].admitted)

    def _on_asset(self, watched: _PageSession, response: Response) -> Awaitable[None] | None:
        if (sent := watched.take(response.url)) is None:
            return None
        if watched.by_network_id.get(sent.network_id) is sent:
            del watched.by_network_id[sent.network_id]
        return self._report(sent, response.status, headers_in(response.headers))

    async def _on_raw_response(self, watched: _PageSession, event: Event) -> None:
        # The hops of a redirect share one id, and this event may come after the next has left.
        if event["statusCode"] in REDIRECTS:
            return
        if sent := watched.by_network_id.pop(event["requestId"], None):
            await self._report(sent, event["statusCode"], headers_in(event["headers"]))

    async def _report(self, sent: _Sent, status: int, headers: Headers) -> None:
        if sent.answered:
            return
        sent.answered = True
        if status not in REDIRECTS:
            self._sent.pop(sent.id, None)
        outcome = await self._guard.answered(sent.admitted, status, headers)
        sent.next_hop_at = self._guard.now() + outcome.wait

    def _is_navigation(self, event: Event) -> bool:
        tab = self._tabs.by_frame.get(event.get("frameId", ""))
        return bool(
            tab and event["resourceType"] == "Document" and event["frameId"] == tab.main_frame
        )

    def _possible_visits(self, target: Event, headers: dict[str, str]) -> list[Visit]:
        """Shared and service workers, and frames inside another site's, name no page."""
        referer = headers.get("Referer") or headers.get("referer")
        return self._tabs.visits_showing(
            target.get("url") if is_http(target.get("url", "")) else referer
        )

    async def _answer(
        self, session: CDPSession, event: Event, command: str, **arguments: Any
    ) -> bool:
        """Return whether the browser took the command. It has no time limit, as no caller waits."""
        try:
            await session.send(f"Fetch.{command}", {"requestId": event["requestId"], **arguments})
        except self._error:  # the page has cancelled the request, or has closed
            if sent := self._sent.pop(event["requestId"], None):
                self._guard.ended(sent.admitted)
            return False
        return True


async def _send_without_waiting(
    session: CDPSession, command: str, arguments: dict[str, Any]
) -> None:
    """Send a command and barely wait: a busy page delays the reply, but not the effect."""
    with suppress(api_of(session).Error, TimeoutError):
        await bounded(session.send(command, arguments), command, 0.2)


def _user_agent(headers: dict[str, str], user_agent: str) -> dict[str, Any]:
    """Return the argument that makes a request carry this User-Agent, if it needs one."""
    if not user_agent or user_agent in (headers.get("User-Agent"), headers.get("user-agent")):
        return {}
    wanted = {name: value for name, value in headers.items() if name.lower() != "user-agent"}
    wanted["User-Agent"] = user_agent
    return {"headers": [{"name": name, "value": value} for name, value in wanted.items()]}
