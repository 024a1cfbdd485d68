"""Makes DevTools pause every download of a link (`<a download>`).

Chromium 156 gives all such downloads one request id, and a session that has seen one misses the
others until its last byte. So downloads start one at a time, each after a new session has opened.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from secrets import token_hex
from typing import Any
from urllib.parse import urljoin

from playwright.async_api import Browser, BrowserContext, CDPSession, ConsoleMessage, Page

from .._base.origins import origin_of
from .._requests import REDIRECTS
from .guard import Guard
from .internals import api_of
from .routes import headers_from
from .tabs import Tab
from .timeouts import bounded, ignore

Event = dict[str, Any]
_START_TIMEOUT = 3.0  # a page may cancel its download, or serve it from a service worker
_TICK = 0.02
_MARK = f"download {token_hex(8)}"
_SCRIPT = files(__package__).joinpath("downloads.js").read_text()


@dataclass
class _Download:
    session: CDPSession  # the first session to pause the download, which asks the gate
    others: set[CDPSession]  # the sessions that may pause it again
    hop: tuple[str, str] = ("", "")


def is_download(event: Event) -> bool:
    return event["resourceType"] == "Document" and "networkId" not in event


def is_response(event: Event) -> bool:
    return "responseStatusCode" in event or "responseErrorReason" in event


class Downloads:
    def __init__(
        self,
        guard: Guard,
        browser: Browser,
        first: CDPSession,
        gate: Callable[[CDPSession, Event], Awaitable[bool]],
    ) -> None:
        """`gate` answers a paused request, and returns whether it goes on."""
        self._guard, self._browser, self._first, self._gate = guard, browser, first, gate
        self._errors = (api_of(browser).Error, TimeoutError)
        self._added: list[CDPSession] = []
        self._unanswered: dict[str, _Download] = {}
        self._one_at_a_time, self._seen = asyncio.Lock(), asyncio.Event()
        self._delayed: list[Page | None] = []

    async def install(self, context: BrowserContext) -> None:
        context.on("console", self._on_console)
        await context.add_init_script(f"{_SCRIPT}({_MARK!r})")

    def watch(self, page: Page, tab: Tab) -> None:
        def on_download(_: object) -> None:
            tab.downloads_due = max(tab.downloads_due - 1, 0)

        tab.downloads = self
        page.on("download", on_download)

    async def reported(self, tab: Tab, seconds: float) -> None:
        """Before a page is closed, wait until Playwright has reported its delayed downloads."""
        if tab.downloads_due or tab.visit.page in self._delayed:
            try:
                await bounded(self._reported(tab), "Downloading", seconds)
            except TimeoutError:
                self._guard.log.warning(
                    f"The page of {tab.visit.request.url} was closed after {seconds:g} s, "
                    "and its downloads that still waited are lost"
                )

    async def _reported(self, tab: Tab) -> None:
        await self.started(tab)
        visit, silent = tab.visit, 0.0
        while tab.downloads_due and not tab.closed and silent < _START_TIMEOUT:
            await asyncio.sleep(_TICK)
            silent = 0 if visit.waiting_navigations or visit.waiting_others else silent + _TICK

    async def started(self, tab: Tab) -> None:
        """Wait for the downloads of a page that is about to leave, which would lose them."""
        visit = tab.visit
        if visit.page in self._delayed:
            visit.count_waiting(True, 1)
            try:
                async with self._one_at_a_time:
                    pass
            finally:
                visit.count_waiting(True, -1)

    def _on_console(self, message: ConsoleMessage) -> Awaitable[None] | None:
        if not message.text.startswith(_MARK):
            return None
        self._delayed.append(message.page)
        return self._start(message)

    async def _start(self, message: ConsoleMessage) -> None:
        async with self._one_at_a_time:
            self._seen.clear()
            starting = asyncio.ensure_future(message.args[1].evaluate("start => start()"))
            starting.add_done_callback(self._skip_if_gone)
            with suppress(TimeoutError):
                await bounded(self._seen.wait(), "Starting a download", _START_TIMEOUT)
            starting.remove_done_callback(self._skip_if_gone)
            ignore(starting)
            self._delayed.remove(message.page)

    def _skip_if_gone(self, starting: asyncio.Future[Any]) -> None:
        if starting.cancelled() or starting.exception():
            self._seen.set()

    async def paused(self, session: CDPSession, event: Event) -> None:
        if not is_download(event) or session not in (self._first, *self._added):
            return await self._let_pass(session, event)
        if is_response(event):
            ended = not await self._gate(session, event) or not _has_next_hop(event)
        else:
            hop = event["frameId"], event["request"]["url"]
            earlier = self._unanswered.pop(event.get("redirectedRequestId", ""), None)
            known = self._unanswered.values()
            if not earlier and any(each.hop == hop and session in each.others for each in known):
                return await self._let_pass(session, event)
            download = earlier or _Download(session, {self._first, *self._added} - {session})
            self._unanswered[event["requestId"]], download.hop = download, hop
            if not earlier:
                if tab := self._guard.tabs.by_frame.get(event["frameId"]):
                    tab.downloads_due += 1
                await self._add_session()
            ended = not await self._gate(session, event)
        if ended:
            self._unanswered.pop(event["requestId"], None)
            await self._drop_sessions()

    async def _let_pass(self, session: CDPSession, event: Event) -> None:
        with suppress(*self._errors):
            await session.send("Fetch.continueRequest", {"requestId": event["requestId"]})

    async def _add_session(self) -> None:
        with suppress(*self._errors):  # the browser is closing
            session = await bounded(self._browser.new_browser_cdp_session(), "Attaching")
            session.on("Fetch.requestPaused", partial(self.paused, session))
            patterns = [{"urlPattern": "*", "resourceType": "Document"}]
            self._added.append(session)
            await bounded(session.send("Fetch.enable", {"patterns": patterns}), "Attaching")
        self._seen.set()

    async def _drop_sessions(self) -> None:
        """Detach idle sessions, as each pauses every document again. Keep the newest one."""
        needed = {*self._added[-1:], *(each.session for each in self._unanswered.values())}
        idle = [each for each in self._added if each not in needed]
        self._added = [each for each in self._added if each in needed]
        for session in idle:
            with suppress(*self._errors):
                await bounded(session.detach(), "Detaching")


def _has_next_hop(event: Event) -> bool:
    """Chromium follows a download's redirect to another origin as an ordinary navigation."""
    url = event["request"]["url"]
    location = headers_from(event.get("responseHeaders", ())).get("Location")
    with suppress(ValueError):
        if location and event.get("responseStatusCode") in REDIRECTS:
            return origin_of(urljoin(url, location.decode())) == origin_of(url)
    return False
