"""Holding each of Chromium's requests at the browser, after any route of the user's has run."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from typing import Any

from playwright.async_api import Browser, CDPSession, Error, Page
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from .._core.origins import origin_of
from .._crawl.throttle import REDIRECTS, retry_after_in
from .._crawl.timing import now
from .guard import BrowserAsker, Guard, Kind, is_http
from .tabs import Tab, Visit

_OPEN_REQUESTS_KEPT = 4096  # a request that its page cancels never reports back
_Event = dict[str, Any]


class DevToolsGate:
    _session: CDPSession

    def __init__(self, guard: Guard) -> None:
        self._guard, self._tabs = guard, guard.tabs
        self._targets: dict[str, _Event] = {}
        self._open: OrderedDict[str, BrowserAsker] = OrderedDict()
        self._redirects: dict[str, float] = {}  # when the hop after each may go

    async def arm(self, browser: Browser) -> str:
        """Return the browser's command line."""
        session = self._session = await browser.new_browser_cdp_session()
        session.on("Fetch.requestPaused", self._paused)
        session.on("Target.targetCreated", self._created)
        session.on("Target.targetDestroyed", self._destroyed)
        await session.send("Target.setDiscoverTargets", {"discover": True})
        stages = [{"urlPattern": "*", "requestStage": stage} for stage in ("Request", "Response")]
        await session.send("Fetch.enable", {"patterns": stages})
        with suppress(Error):
            return str((await session.send("SystemInfo.getInfo"))["commandLine"])
        return ""

    async def watch(self, page: Page, tab: Tab) -> None:
        """Learn the ids by which requests will name the page's frames."""
        if tab.main_frame:
            return
        session = await page.context.new_cdp_session(page)
        session.on("Page.frameAttached", lambda event: self._tabs.add_frame(event["frameId"], tab))
        tab.main_frame = (await session.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
        self._tabs.add_frame(tab.main_frame, tab)
        await session.send("Page.enable")

    def _created(self, event: _Event) -> None:
        target = event["targetInfo"]
        self._targets[target["targetId"]] = target
        parent = target.get("parentId") or target.get("parentFrameId") or target.get("openerId")
        self._tabs.add_frame(target["targetId"], self._tabs.by_frame.get(parent))

    def _destroyed(self, event: _Event) -> None:
        self._targets.pop(event["targetId"], None)

    async def _paused(self, event: _Event) -> None:
        if "responseStatusCode" in event or "responseErrorReason" in event:
            try:
                await self._on_response(event)
            finally:
                await self._answer(event, "continueRequest")
            return
        try:
            changes = await self._on_request(event) if is_http(event["request"]["url"]) else {}
        except Exception as error:
            if not isinstance(error, IgnoreRequest) and not self._is_navigation(event):
                self._guard.crawl.log.error(f"A browser's request was stopped by {error!r}")
            if event["resourceType"] == "Document":
                # Failing it would put an error page in the frame, which reads as a 200.
                await self._answer(event, "fulfillRequest", responseCode=204)
            else:
                await self._answer(event, "failRequest", errorReason="BlockedByClient")
        else:
            await self._answer(event, "continueRequest", **changes)

    async def _on_request(self, event: _Event) -> dict[str, Any]:
        url, headers = event["request"]["url"], event["request"]["headers"]
        frame = event.get("frameId", "")
        tab, target = self._tabs.by_frame.get(frame), self._targets.get(frame, {})
        visits = [tab.visit] if tab else self._guess(target, headers)
        kind = Kind.NAVIGATION if self._is_navigation(event) else Kind.SUBRESOURCE
        if event["resourceType"] == "Document":
            if tab:
                tab.origins.add(origin_of(url))
            if kind is Kind.SUBRESOURCE and target.get("type") == "page":
                kind = Kind.POPUP
        not_before = self._redirects.pop(event.get("redirectedRequestId", ""), 0)
        asker = await self._guard.admit(url, visits, kind, not_before)
        self._open[event["requestId"]] = asker
        if len(self._open) > _OPEN_REQUESTS_KEPT:
            self._open.popitem(last=False)
        names = [name for name in headers if name.lower() != "user-agent"]
        if not asker.user_agent or asker.user_agent in (
            headers.get("User-Agent"),
            headers.get("user-agent"),
        ):
            return {}
        wanted = {name: headers[name] for name in names} | {"User-Agent": asker.user_agent}
        return {"headers": [{"name": name, "value": value} for name, value in wanted.items()]}

    async def _on_response(self, event: _Event) -> None:
        asker, status = self._open.pop(event["requestId"], None), event.get("responseStatusCode")
        if asker is None or status is None:
            return
        headers = Headers()
        for each in event.get("responseHeaders", ()) if status >= 300 else ():
            headers.appendlist(each["name"], each["value"].encode(errors="replace"))
        if status in REDIRECTS and (wait := retry_after_in(headers)):
            self._redirects[event["requestId"]] = now() + wait
        await self._guard.answered(asker, status, headers)

    def _is_navigation(self, event: _Event) -> bool:
        tab = self._tabs.by_frame.get(event.get("frameId", ""))
        return bool(
            tab and event["resourceType"] == "Document" and event["frameId"] == tab.main_frame
        )

    def _guess(self, target: _Event, headers: dict[str, str]) -> list[Visit]:
        """Shared and service workers, and frames inside another site's, name no page."""
        referer = headers.get("Referer") or headers.get("referer")
        return self._tabs.visits_showing(
            target.get("url") if is_http(target.get("url", "")) else referer
        )

    async def _answer(self, event: _Event, command: str, **arguments: Any) -> None:
        with suppress(Error):  # its page or browser has closed
            await self._session.send(
                f"Fetch.{command}", {"requestId": event["requestId"], **arguments}
            )
