"""Putting a browser's requests to the crawl's gate and throttle."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from enum import Enum, auto
from math import inf
from typing import Any, TypeVar

from scrapy import Request
from scrapy.http import Headers

from .._core.origins import origin_of
from .._core.rules import Decision
from .._crawl.asker import Asker
from .._crawl.crawl import Crawl
from .._crawl.downloads import Refused, checked_origin
from .._crawl.flight import HandBack
from .._crawl.timing import Bell, now
from .tabs import Tabs, Visit

_T = TypeVar("_T")
_SUBRESOURCE_PATIENCE = 10.0
_LONG_WAIT = 3.0
_COUNTED = Decision(allowed=True)


class Kind(Enum):
    NAVIGATION = auto()  # of the main frame of a request's page
    POPUP = auto()
    SUBRESOURCE = auto()
    CALL = auto()  # by the spider, through page.request


class Postponed(Exception):
    """A navigation must wait for long, which it does without a page."""

    def __init__(self, until: float) -> None:
        self.until = until


class BrowserAsker(Asker):
    via = "browser"

    def __init__(self, crawl: Crawl, url: str, visit: Visit, kind: Kind) -> None:
        origin = checked_origin(url)
        assert origin
        super().__init__(crawl.timing, url, crawl.origins[origin], visit.request, visit.agent)
        self.visit, self.bypass, self.user_agent = visit, visit.bypass, visit.user_agent
        self.navigation = kind is Kind.NAVIGATION
        self.flight = visit.flight if self.navigation else None
        self.waits_out_outages = self.flight is not None
        if kind is Kind.SUBRESOURCE:
            self.deadline = now() + _SUBRESOURCE_PATIENCE

    async def wait(self, until: float = inf, bell: Bell | None = None) -> None:
        flight, state = self.flight, self.state
        if flight and flight.lane and self.timing.closing:
            raise HandBack
        # Starting over would not shorten a Crawl-delay between two hops, so the page sits it out.
        blocked = state.pace.paused_until > now() or (
            state.robots.failure and not state.robots.known
        )
        if flight and (flight.unsent or blocked) and now() + _LONG_WAIT < until < inf:
            raise Postponed(until)
        self.visit.holds += 1
        try:
            await super().wait(until, bell)
        finally:
            self.visit.holds -= 1


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """On Windows, Playwright has a thread and a loop of its own."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Guard:
    """Called on Playwright's loop. It touches the crawl only on the crawl's."""

    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl
        identity = crawl.identity
        request = Request("data:,", meta={"playwright": True})
        self.tabs = Tabs(Visit(request, identity.agent_of(), identity.user_agent()))

    async def admit(
        self, url: str, visits: list[Visit], kind: Kind = Kind.SUBRESOURCE, not_before: float = 0
    ) -> BrowserAsker:
        """Return when an http(s) request may leave, or raise why it may not."""
        try:
            return await on_loop(self.crawl.loop, self._admit(url, visits, kind, not_before))
        except Exception as error:
            if kind is Kind.NAVIGATION:
                visits[0].navigation_stopped(error)
            raise

    async def answered(self, asker: BrowserAsker, status: int, headers: Headers) -> None:
        if asker.navigation:
            asker.visit.navigation_answered(status, headers)
        await on_loop(self.crawl.loop, self._answered(asker, status, headers))

    async def _admit(
        self, url: str, visits: list[Visit], kind: Kind, not_before: float
    ) -> BrowserAsker:
        crawl = self.crawl
        for visit in visits:
            asker = BrowserAsker(crawl, url, visit, kind)
            flight = asker.flight
            if visit is not visits[-1] or (flight and flight.unsent and _same(url, flight.url)):
                asker.decision = _COUNTED
            await crawl.gate.check(asker)
        if not_before:
            await crawl.throttle.delay(asker, not_before)
        if kind in (Kind.SUBRESOURCE, Kind.CALL) or (flight and visit.paid):
            asker.spacing = None
        await crawl.throttle.take_turn(asker)
        if flight:
            visit.paid = False
            if flight.unsent:
                crawl.downloads.sent(flight)
        return asker

    async def _answered(self, asker: BrowserAsker, status: int, headers: Headers) -> None:
        flight = asker.flight
        if self.crawl.throttle.answered(asker, status, headers) and flight:
            flight.refused = True
            if not flight.request.meta.get("dont_retry"):
                asker.visit.error = Refused()


def is_http(url: str) -> bool:
    return url[:6].lower().startswith(("http:", "https:"))


def _same(one: str, other: str) -> bool:
    paths = {"/".join(url.partition("#")[0].split("/")[3:]) for url in (one, other)}
    return len(paths) == 1 and origin_of(one) == origin_of(other)
