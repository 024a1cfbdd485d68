"""Putting a browser's requests to the crawl's admission."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple, TypeVar

from scrapy import Request
from scrapy.http import Headers

from .._admission import Admission, Handling, Permit
from .._base import requests
from .._base.bounds import Bounds
from .._base.lifecycle import Lifecycle
from .._base.log import Log
from .._base.origins import origin_of
from .._base.requests import OutgoingRequest, checked_origin
from .._base.waiting import NotYet, Reason, Refused, Requeue, Wait, Waiter
from .crawl import Download, Identity
from .tabs import Tabs, Visit

_T = TypeVar("_T")
_LONG_WAIT = 3.0


class Kind(Enum):
    NAVIGATION = auto()  # of the main frame of a request's page
    POPUP = auto()
    SUBRESOURCE = auto()
    CALL = auto()  # by the spider, through page.request


class Admitted(NamedTuple):
    permit: Permit
    visit: Visit
    navigation: bool
    #: Set for the main navigation of a Scrapy request that has no response yet.
    download: Download | None
    #: The header to send, or "" to leave the browser's.
    user_agent: str


class _PageWaiter(Waiter):
    def __init__(self, lifecycle: Lifecycle, visit: Visit, navigation: bool) -> None:
        super().__init__(lifecycle)
        self._visit, self._navigation = visit, navigation
        self._download = visit.download if navigation else None
        self.waits_out_outages = self._download is not None

    async def wait(self, wait: Wait) -> None:
        if download := self._download:
            if download.scheduled and self.lifecycle.closing:
                raise Requeue
            # A long wait is spent without a page. But starting over would not shorten a delay
            # between two hops, so that is spent with the page open.
            long = wait.event is None and self.lifecycle.clock.now() + _LONG_WAIT < wait.until < inf
            if long and (download.unsent or wait.reason in (Reason.PAUSE, Reason.OUTAGE)):
                raise NotYet(wait.until)
        self._visit.count_waiting(self._navigation, 1)
        try:
            await super().wait(wait)
        finally:
            self._visit.count_waiting(self._navigation, -1)

    def postpone(self, wait: Wait) -> None:
        if self._download and self._download.unsent:  # the downloader may keep it for a later run
            raise NotYet


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """On Windows, Playwright has a thread and a loop of its own."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Guard:
    """Called on Playwright's loop. It touches the crawl only on the crawl's."""

    def __init__(
        self,
        admission: Admission,
        identity: Identity,
        log: Log,
        loop: asyncio.AbstractEventLoop,
        bounds: Bounds,
        relay: bool,
    ) -> None:
        self.admission, self.identity, self.log = admission, identity, log
        self._loop, self.bounds = loop, bounds
        self.now = admission.lifecycle.clock.now
        self.observing, self.relay = not admission.enforcing, relay
        request = Request("data:,", meta={"playwright": True})
        self.tabs = Tabs(self.visit(request))

    def visit(self, request: Request, download: Download | None = None) -> Visit:
        identity, bypass = self.identity, bool(request.meta.get("dont_obey_robotstxt"))
        agent, user_agent = identity.agent_of(request), identity.user_agent(request)
        return Visit(request, agent, user_agent, bypass, download, identity.purposes_of(request))

    async def admit(
        self, url: str, visits: list[Visit], kind: Kind = Kind.SUBRESOURCE, not_before: float = 0
    ) -> Admitted:
        """Return when an http(s) request may leave, or raise why it may not."""
        try:
            return await on_loop(self._loop, self._admit(url, visits, kind, not_before))
        except Exception as error:
            if kind is Kind.NAVIGATION:
                visits[0].navigation_stopped(error)
            raise

    async def answered(self, admitted: Admitted, status: int, headers: Headers) -> Handling:
        """The outcome's `wait` is what the target of a redirect must wait."""
        if admitted.navigation:
            admitted.visit.navigation_answered(status, headers)
        return await on_loop(self._loop, self._answered(admitted, status, headers))

    def failed(self, admitted: Admitted, timed_out: bool) -> None:
        """The request was sent, and no response came."""
        self._loop.call_soon_threadsafe(self.admission.failed, admitted.permit, timed_out)

    async def _admit(
        self, url: str, visits: list[Visit], kind: Kind, not_before: float
    ) -> Admitted:
        admission, navigation = self.admission, kind is Kind.NAVIGATION
        for visit in visits:
            download = visit.download if navigation else None
            waiter = _PageWaiter(admission.lifecycle, visit, navigation)
            if kind is Kind.SUBRESOURCE:
                waiter.deadline = self.now() + self.bounds.subresource_wait
            outgoing = self._describe(url, visit, kind, not_before)
            verdict = await admission.decide(outgoing, waiter)
            if verdict.error:
                break
        user_agent = "" if self.observing else visit.user_agent
        first = download is not None and (download.unsent or visit.has_permit)
        if download and first and _same(url, download.request.url) and not verdict.error:
            download.record()
            if visit.has_permit and download.permit:
                visit.has_permit = False
                return Admitted(download.permit, visit, navigation, download, user_agent)
        elif not (first and self.observing):
            admission.enforce(verdict)
        permit = await admission.admit(verdict, waiter)
        if download:
            download.sent(permit)
        return Admitted(permit, visit, navigation, download, user_agent)

    def _describe(self, url: str, visit: Visit, kind: Kind, not_before: float) -> OutgoingRequest:
        origin, page = checked_origin(url), kind in (Kind.NAVIGATION, Kind.POPUP)
        assert origin
        return OutgoingRequest(
            url,
            url,
            origin,
            visit.agent,
            visit.request,
            requests.Kind.PAGE if page else requests.Kind.SUBRESOURCE,
            "browser",
            visit.bypass,
            visit.purposes,
            visit.download.refusals if visit.download and kind is Kind.NAVIGATION else 0,
            not_before,
        )

    async def _answered(self, admitted: Admitted, status: int, headers: Headers) -> Handling:
        outcome = self.admission.observe(admitted.permit, status, headers)
        if (download := admitted.download) and download is admitted.visit.download:
            download.answered(status, outcome)
            if outcome.retry and download.goes_again:
                admitted.visit.error = Refused()
        return outcome


def is_http(url: str) -> bool:
    return url[:6].lower().startswith(("http:", "https:"))


def _same(one: str, other: str) -> bool:
    paths = {"/".join(url.partition("#")[0].split("/")[3:]) for url in (one, other)}
    return len(paths) == 1 and origin_of(one) == origin_of(other)
