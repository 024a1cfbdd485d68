"""Which Scrapy request a browser's request belongs to."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from playwright.async_api import Page
from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from .._base.origins import origin_of
from .._base.waiting import TurnedBack
from .._rules.agents import Agent
from .crawl import Download
from .documents import Document, Documents

if TYPE_CHECKING:
    from .downloads import Downloads

_CLOSED_TABS_KEPT = 64  # for the beacons, popups and workers that outlive them


@dataclass(eq=False)
class Visit:
    """A page's use by one Scrapy request, whose agent and User-Agent it takes."""

    request: Request
    agent: Agent
    user_agent: str
    bypass: bool = False
    #: Set until the request has its response. After that the page is the callback's.
    download: Download | None = None
    purposes: tuple[str, ...] = ()
    has_permit: bool = False  # for the first hop, taken before the browser got the request
    #: Why a navigation of the main frame did not go.
    error: Exception | None = None
    #: How many navigations, and how many other requests, wait for the gate or the throttle.
    waiting_navigations: int = 0
    waiting_others: int = 0
    page: Page | None = None
    own_page: bool = True  # made for this request, not passed in by the spider
    closed_early: bool = False
    #: Whether `goto` has its document. Later navigations are started by the page.
    committed: bool = False
    #: The URL of `goto`, until its request comes. An answer before that is an older navigation's.
    going_to: str | None = None
    #: Why a navigation that the page started did not go.
    stopped: Exception | None = None
    #: X-Robots-Tag lines of the main frame's responses, which Playwright joins into one.
    robots_tags: list[list[bytes]] = field(default_factory=list)
    documents: Documents = field(default_factory=Documents)

    def count_waiting(self, navigation: bool, change: int) -> None:
        if navigation:
            self.waiting_navigations += change
        else:
            self.waiting_others += change

    @property
    def block(self) -> Document | None:
        """The refusal or challenge that the page is at, while its request has no response."""
        return self.documents.block if self.download else None

    @property
    def goes_again(self) -> bool:
        """Whether the page is at a refusal, after which its request is sent again."""
        block = self.block
        return bool(block and block.refused and self.download and self.download.goes_again)

    def navigation_stopped(self, error: Exception) -> None:
        self.documents.navigating = False
        no_reload = isinstance(error, TurnedBack) and self.block
        if self.committed and (isinstance(error, IgnoreRequest) or no_reload):
            self.stopped = error  # the page started it, and stays as it is
        else:
            self.error = error

    def navigation_answered(self, status: int, headers: Headers) -> None:
        self.committed = self.committed or not (300 <= status < 400 and b"Location" in headers)
        if len(lines := headers.getlist("X-Robots-Tag")) > 1 and self.download:
            self.robots_tags.append(lines)

    def split_robots_tags(self, headers: Headers) -> None:
        """Split X-Robots-Tag into its lines again, since an agent's name holds for one line."""
        joined = _without_separators(headers.getlist("X-Robots-Tag"))
        for lines in self.robots_tags:
            if _without_separators(lines) == joined:
                return headers.setlist("X-Robots-Tag", lines)


@dataclass(eq=False)
class Tab:
    visit: Visit
    main_frame: str | None = None
    closed: bool = False
    #: Another way to close the page, for when Playwright's gets no answer.
    force_close: Callable[[], Awaitable[object]] | None = None
    downloads: Downloads | None = None
    #: Downloads of links that have come to the gate, and that Playwright has yet to report.
    downloads_due: int = 0
    #: Our replacements for listeners of scrapy-playwright's.
    listeners: dict[object, object] = field(default_factory=dict)
    frames: list[str] = field(default_factory=list)
    origins: set[str | None] = field(default_factory=set)  # of the documents that it has shown


class Tabs:
    def __init__(self, no_page: Visit) -> None:
        self._no_page = no_page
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
        return distinct([*self._closed, *live]) or [self._no_page]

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


def _without_separators(lines: list[bytes]) -> bytes:
    return b"".join(lines).translate(None, b", \t\n")


def distinct(tabs: Iterable[Tab]) -> list[Visit]:
    """One visit for each identity, with those that bypass robots.txt first."""
    visits = {(t.visit.agent, t.visit.bypass, t.visit.purposes): t.visit for t in tabs}
    return sorted(visits.values(), key=lambda visit: not visit.bypass)
