"""Which Scrapy request a browser's request belongs to."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from playwright.async_api import Page
from scrapy import Request

from .._core.agents import Agent
from .._core.origins import origin_of
from .._crawl.flight import Flight

_CLOSED_TABS_KEPT = 64  # for the beacons, popups and workers that outlive them


@dataclass(eq=False)
class Visit:
    """A page's time under one Scrapy request, which lends it an agent and a User-Agent."""

    request: Request
    agent: Agent
    user_agent: str
    bypass: bool = False
    #: Set until the request has its response. After that the page is the callback's.
    flight: Flight | None = None
    paid: bool = False  # the first hop's turn was taken before the browser got the request
    #: Why a navigation of the main frame did not go or was refused.
    error: Exception | None = None
    holds: int = 0  # its requests that are waiting for us
    page: Page | None = None
    own_page: bool = True  # made for this request, not passed in by the spider
    closed_early: bool = False


@dataclass(eq=False)
class Tab:
    visit: Visit
    main_frame: str | None = None
    closed: bool = False
    frames: list[str] = field(default_factory=list)
    origins: set[str | None] = field(default_factory=set)  # of the documents that it has shown


class Tabs:
    def __init__(self, nobody: Visit) -> None:
        self._nobody = nobody
        self.by_page: dict[Page, Tab] = {}
        self.by_frame: dict[str, Tab] = {}
        self._closed: deque[Tab] = deque()

    def open(self, page: Page, visit: Visit) -> Tab:
        tab = self.by_page[page] = Tab(visit)
        page.on("close", self._close)
        return tab

    def add_frame(self, frame: str, tab: Tab | None) -> None:
        if tab and frame not in self.by_frame:
            self.by_frame[frame] = tab
            tab.frames.append(frame)

    def visits_showing(self, url: str | None) -> list[Visit]:
        """Return every visit that a request may come from, given the page or worker that sent it.

        The request must be allowed for all of them.
        """
        origin = None
        with suppress(ValueError):
            origin = origin_of(url or "")
        live = list(self.by_page.values())
        for tabs in (live, self._closed):
            if origin and (found := [tab for tab in tabs if origin in tab.origins]):
                return distinct(found)
        return distinct([*self._closed, *live]) or [self._nobody]

    def visits_in(self, pages: Iterable[Page]) -> list[Visit]:
        tabs = [self.by_page[page] for page in pages if page in self.by_page]
        return distinct(tabs) or self.visits_showing(None)

    def _close(self, page: Page) -> None:
        tab = self.by_page.pop(page)
        tab.closed = True
        self._closed.append(tab)
        if len(self._closed) > _CLOSED_TABS_KEPT:
            for frame in self._closed.popleft().frames:
                del self.by_frame[frame]


def distinct(tabs: Iterable[Tab]) -> list[Visit]:
    """One visit for each identity, with those that bypass robots.txt first."""
    visits = {(tab.visit.agent, tab.visit.bypass): tab.visit for tab in tabs}
    return sorted(visits.values(), key=lambda visit: not visit.bypass)
