"""A page whose `goto` says why it was stopped, and does not time out while the gate holds it."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import cache
from time import monotonic
from typing import Any

from playwright.async_api import Download, Frame, Page, Response

from .api import PageRequests
from .internals import api_of, navigation_timeout
from .tabs import Tab, Visit
from .timeouts import abandon, bounded, ignore

_TICK = 0.1
_RELOAD_TIMEOUT, _READ_ATTEMPTS = 3.0, 3
_CLOSE_TIMEOUT, _CLOSE_ATTEMPTS = 3, 10
_TAB = "_rfc9309_tab"


def gate_page(page: Page, tab: Tab, subresource_wait: float) -> None:
    setattr(page, _TAB, tab)

    def on_navigated(frame: Frame) -> None:
        if frame.parent_frame is None:
            tab.visit.documents.on_shown()

    page.on("framenavigated", on_navigated)
    # A page that keeps asking a paused origin must still time out.
    page.__class__ = _gated(type(page), grace=3 * subresource_wait)  # type: ignore[arg-type]


async def close_own_page(visit: Visit) -> bool:
    """Close the page made for a request that gets no response. Return whether it was open."""
    if visit.page is None or not visit.own_page or visit.page.is_closed():
        return False
    with suppress(api_of(visit.page).Error):
        await visit.page.close()
    return True


@cache
def _gated(page_class: type[Page], grace: float) -> type[Page]:
    class GatedPage(page_class):  # type: ignore[valid-type,misc]
        @property
        def request(self) -> PageRequests:
            return PageRequests(self.context.request, getattr(self, _TAB))

        async def goto(self, url: str, *args: Any, timeout: Any = None, **options: Any) -> Any:
            tab: Tab = getattr(self, _TAB)
            if tab.downloads:
                await tab.downloads.started(tab)
            visit = tab.visit
            if visit.download is None:
                visit.error = None
            if isinstance(timeout, timedelta):
                timeout = timeout.total_seconds() * 1000
            limit = navigation_timeout(self) if timeout is None else timeout
            if visit.error is None:
                visit.committed, visit.stopped, visit.going_to = False, None, url
                navigation = asyncio.ensure_future(super().goto(url, *args, timeout=0, **options))
                try:
                    await _wait(self, navigation, visit, limit, grace, url)
                    await _await_reload(self, visit)
                    # Chromium fails a refusal that has no body.
                    if visit.goes_again and not visit.error:
                        visit.error = _error_of(navigation)
                finally:
                    visit.committed, visit.going_to = True, None
                    if visit.error:
                        # It fails by itself, at the latest when the page closes. If that crosses
                        # a cancellation, Playwright 1.53 leaves the error for asyncio to log.
                        ignore(navigation)
                    else:
                        abandon(navigation)
                if visit.error is None:
                    return navigation.result()
            if visit.block and visit.stopped:
                with suppress(api_of(self).Error, TimeoutError):
                    visit.documents.last_text = await bounded(super().content(), "Reading", 1)
            if visit.download:
                # If it found the page open, scrapy-playwright would log a traceback.
                visit.closed_early = await close_own_page(visit) or visit.closed_early
            raise visit.error

        async def content(self, *args: Any, **options: Any) -> Any:
            visit: Visit = getattr(self, _TAB).visit
            documents = visit.documents
            for _ in range(_READ_ATTEMPTS):
                await _await_reload(self, visit)
                shown = documents.shown
                text = await super().content(*args, **options)
                if shown == documents.shown or not documents.has_blocks:
                    break
            if visit.download:
                documents.read = shown
            return text

        def on(self, event: str, f: Any, *args: Any, **kwargs: Any) -> Any:
            if getattr(f, "__module__", "") == "scrapy_playwright.handler":
                tab = getattr(self, _TAB)
                if event == "download":
                    f = tab.listeners.setdefault(f, _unless_stopped(f, tab))
                elif event == "response":
                    f = tab.listeners.setdefault(f, _quiet_if_stopped(f, self, tab))
            return super().on(event, f, *args, **kwargs)

        def remove_listener(self, event: str, f: Any, *args: Any, **kwargs: Any) -> Any:
            f = getattr(self, _TAB).listeners.pop(f, f)
            return super().remove_listener(event, f, *args, **kwargs)

        async def close(self, *args: Any, **options: Any) -> None:
            tab: Tab = getattr(self, _TAB)
            try:
                if tab.downloads:
                    await tab.downloads.reported(tab, grace)
            finally:
                await wait_closed(asyncio.ensure_future(super().close(*args, **options)), tab)

    GatedPage.__name__ = GatedPage.__qualname__ = page_class.__name__
    return GatedPage


def _unless_stopped(listener: Any, tab: Tab) -> Any:
    """scrapy-playwright fails a request if any download fails while its page loads."""

    async def on_download(download: Download) -> None:
        if not tab.visit.stopped:
            await listener(download)

    return on_download


def _quiet_if_stopped(listener: Any, page: Page, tab: Tab) -> Any:
    """scrapy-playwright may still be reading a refusal's headers when we close its page."""

    async def on_response(response: Response) -> None:
        try:
            await listener(response)
        except api_of(page).Error:
            if tab.visit.error is None:
                raise

    return on_response


async def wait_closed(
    closing: asyncio.Future[None], tab: Tab, each: float = _CLOSE_TIMEOUT
) -> None:
    """Chromium forgets to close a page that is taking in a new document, so ask again."""
    try:
        for _ in range(_CLOSE_ATTEMPTS):
            await asyncio.wait([closing], timeout=each)
            if closing.done():
                return closing.result()
            if tab.force_close:
                with suppress(Exception):  # it may have closed meanwhile
                    await bounded(tab.force_close(), "Closing", each)
    finally:
        abandon(closing)


async def _wait(
    page: Page, navigation: asyncio.Future[Any], visit: Visit, limit: float, grace: float, url: str
) -> None:
    """Wait for `limit` ms. Up to `grace` seconds in which the gate holds assets do not count."""
    spent = 0.0
    while not navigation.done() and not visit.error:
        if limit and spent * 1000 >= limit:
            message = f"Page.goto: Timeout {limit:g}ms exceeded, going to {url}"
            raise api_of(page).TimeoutError(message)
        start = monotonic()
        await asyncio.wait([navigation], timeout=_TICK)
        if visit.stopped and not navigation.done() and await _never_loads(page):
            visit.error = visit.stopped
        if visit.waiting_navigations:
            continue
        if visit.waiting_others and grace > 0:
            grace -= monotonic() - start
        else:
            spent += monotonic() - start
    if not visit.download:  # the page stays open, and its next `goto` must not overlap this one
        await asyncio.wait([navigation], timeout=1)


async def _await_reload(page: Page, visit: Visit) -> None:
    """Let a navigation that a refusal or a challenge has begun arrive.

    Chromium may never close a page that is closed while it takes in a new document.
    """
    documents, spent = visit.documents, 0.0
    if not (visit.download and documents.has_blocks):
        return
    while documents.navigating and spent < _RELOAD_TIMEOUT:
        if visit.error or page.is_closed():
            return
        await asyncio.sleep(_TICK / 5)
        spent += 0 if visit.waiting_navigations else _TICK / 5
    if len(documents.received) > 1 and not (visit.block or visit.error):
        with suppress(api_of(page).Error):
            await page.wait_for_load_state()


def _error_of(navigation: asyncio.Future[Any]) -> Exception | None:
    error = navigation.exception()
    return error if isinstance(error, Exception) else None


async def _never_loads(page: Page) -> bool:
    """A page that sets `location` before it has loaded stops there, like a redirect."""
    api = api_of(page)
    with suppress(api.Error, TimeoutError):
        if await bounded(page.evaluate("document.readyState"), "Evaluating", 1) == "complete":
            try:
                await page.wait_for_load_state(timeout=1000)
            except api.TimeoutError:
                return True
    return False
