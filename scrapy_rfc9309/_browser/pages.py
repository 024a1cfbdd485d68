"""A page whose `goto` says why it was refused, and whose time-out stands still while we hold it."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from functools import cache
from typing import Any

from playwright.async_api import Page
from playwright.async_api import TimeoutError as NavigationTimeout

from .._crawl.timing import now
from .api import PageRequests
from .internals import navigation_timeout
from .tabs import Tab, Visit

_TICK = 0.1
_TAB = "_rfc9309_tab"


def adopt(page: Page, tab: Tab) -> None:
    setattr(page, _TAB, tab)
    page.__class__ = _gated(type(page))  # type: ignore[arg-type]


async def close_refused(visit: Visit) -> bool:
    """Close the page made for a request that gets no response. Return whether it was open."""
    if visit.page is None or not visit.own_page or visit.page.is_closed():
        return False
    await visit.page.close()
    return True


@cache
def _gated(page_class: type[Page]) -> type[Page]:
    class GatedPage(page_class):  # type: ignore[valid-type,misc]
        @property
        def request(self) -> PageRequests:
            return PageRequests(self.context.request, getattr(self, _TAB))

        async def goto(self, url: str, *, timeout: Any = None, **options: Any) -> Any:
            visit: Visit = getattr(self, _TAB).visit
            if visit.flight is None:
                visit.error = None
            if isinstance(timeout, timedelta):
                timeout = timeout.total_seconds() * 1000
            limit = navigation_timeout(self) if timeout is None else timeout
            if visit.error is None:
                navigation = asyncio.ensure_future(super().goto(url, timeout=0, **options))
                await _watch(navigation, visit, limit, url)
                if visit.error is None:
                    return navigation.result()
            if visit.flight:
                # If it found the page open, scrapy-playwright would log a traceback.
                visit.closed_early = await close_refused(visit) or visit.closed_early
            raise visit.error

    GatedPage.__name__ = GatedPage.__qualname__ = page_class.__name__
    return GatedPage


async def _watch(navigation: asyncio.Future[Any], visit: Visit, limit: float, url: str) -> None:
    spent = 0.0
    try:
        while not navigation.done() and not (visit.error and visit.flight):
            if limit and spent * 1000 >= limit:
                raise NavigationTimeout(f"Page.goto: Timeout {limit:g}ms exceeded, going to {url}")
            start = now()
            await asyncio.wait([navigation], timeout=_TICK)
            spent += 0 if visit.holds else now() - start
    finally:
        navigation.add_done_callback(lambda done: done.cancelled() or done.exception())
        navigation.cancel()
