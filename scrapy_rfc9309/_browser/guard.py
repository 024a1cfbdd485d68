"""Asks the crawl's gate and throttle about each request that a browser wants to send."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple, TypeVar

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from .._admission import Admission, Attempt, Handling
from .._base.bounds import Bounds
from .._base.log import Log
from .._base.origins import origin_of
from .._base.waiting import Reason, TurnedBack, Wait
from .._requests import IDEMPOTENT, REDIRECTS, Kind, OutgoingRequest, checked_origin
from .._robots.identity import Identity
from .crawl import Download
from .documents import Document
from .tabs import Tabs, Visit
from .unanswered import Unanswered

_T = TypeVar("_T")
_LONG_WAIT = 3.0
_LONGEST_RELOAD_WAIT = 30.0  # for which the page of a refusal or a challenge is kept open


class Role(Enum):
    NAVIGATION = auto()  # of the main frame of a request's page
    POPUP = auto()
    SUBRESOURCE = auto()
    CALL = auto()  # by the spider, through page.request


class Admitted(NamedTuple):
    attempt: Attempt
    visit: Visit
    navigation: bool
    #: Set for the main navigation of a Scrapy request that has no response yet.
    download: Download | None
    #: The header to send, or "" to leave the browser's.
    user_agent: str


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """On Windows, Playwright has a thread and a loop of its own."""
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Guard:
    """Is called on Playwright's event loop, and does its work on the crawl's event loop."""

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
        self.unanswered = Unanswered(lambda attempt: loop.call_soon_threadsafe(attempt.finish))

    def visit(self, request: Request, download: Download | None = None) -> Visit:
        identity, bypass = self.identity, bool(request.meta.get("dont_obey_robotstxt"))
        agent, user_agent = identity.agent_of(request), identity.user_agent(request)
        return Visit(request, agent, user_agent, bypass, download, identity.purposes_of(request))

    async def admit(
        self, url: str, visits: list[Visit], role: Role = Role.SUBRESOURCE, not_before: float = 0
    ) -> Admitted:
        """Return when an http(s) request may leave, or raise why it may not.

        The caller then owes a call of `answered`, `failed` or `ended`.
        """
        navigation = role is Role.NAVIGATION
        if navigation:
            visit = visits[0]
            visit.documents.navigating = True
            if visit.going_to and _same(url, visit.going_to):
                visit.committed, visit.going_to = False, None
        try:
            admitted = await on_loop(self._loop, self._admit(url, visits, role, not_before))
        except Exception as error:
            if navigation:
                visits[0].navigation_stopped(error)
            raise
        self.unanswered.add(admitted.attempt, admitted.visit.page, expires=not admitted.download)
        return admitted

    async def answered(self, admitted: Admitted, status: int, headers: Headers) -> Handling:
        """Report a response. The result's `wait` is how long a redirect's target must wait."""
        self.unanswered.remove(admitted.attempt)
        if admitted.navigation:
            admitted.visit.navigation_answered(status, headers)
        return await on_loop(self._loop, self._answered(admitted, status, headers))

    def failed(self, admitted: Admitted, timed_out: bool) -> None:
        """The request was sent, and no response came."""
        self._loop.call_soon_threadsafe(admitted.attempt.failed, timed_out)
        self.ended(admitted)

    def ended(self, admitted: Admitted) -> None:
        """Release the request's limits. After `answered` this does nothing."""
        self.unanswered.end(admitted.attempt)

    async def _admit(
        self, url: str, visits: list[Visit], role: Role, not_before: float
    ) -> Admitted:
        navigation = role is Role.NAVIGATION
        deadline = self.now() + self.bounds.subresource_wait if role is Role.SUBRESOURCE else inf
        if navigation and (block := visits[0].block):
            if not visits[0].documents.may_reload:
                raise TurnedBack
            not_before = max(not_before, block.next_at)
        for visit in visits:  # a request that may be any page's must be allowed for all
            download = visit.download if navigation else None
            first = download.attempt if download and (download.unsent or visit.has_permit) else None
            outgoing = self._describe(url, visit, role, not_before)
            attempt = self.admission.attempt(outgoing, recorded=bool(first and first.recorded))
            while wait := attempt.decide():
                await self._wait(attempt, wait, visit, navigation, deadline)
            if attempt.verdict and attempt.verdict.error:
                break
        user_agent = "" if self.observing else visit.user_agent
        allowed = attempt.verdict and not attempt.verdict.error
        if first and visit.has_permit and allowed and _same(url, first.request.url):
            visit.has_permit = False
            return Admitted(first, visit, navigation, download, user_agent)
        try:
            while wait := await attempt.reserve() or await attempt.send():
                await self._wait(attempt, wait, visit, navigation, deadline)
        except BaseException:
            attempt.finish()
            raise
        download = visit.download if navigation else None  # it may have its response by now
        if download:
            download.follow(attempt)
        return Admitted(attempt, visit, navigation, download, user_agent)

    async def _wait(
        self, attempt: Attempt, wait: Wait, visit: Visit, navigation: bool, deadline: float
    ) -> None:
        download = visit.download if navigation else None
        if download and visit.block:
            self._stop_reload_if_late(wait)
        elif download and (download.unsent or download.request.method in IDEMPOTENT):
            self._turn_back_if_better(attempt, wait, download)
        # An asset waits out the project's own limits, and its page does not time out meanwhile.
        own_limit = wait.own and not wait.too_long
        visit.count_waiting(navigation or own_limit, 1)
        try:
            await attempt.sit_out(
                wait, inf if own_limit else deadline, outages=download is not None
            )
        finally:
            visit.count_waiting(navigation or own_limit, -1)
        if navigation and visit.page and visit.page.is_closed():
            raise IgnoreRequest("The page was closed while its navigation waited")
        if download and download.unsent and download.must_go_back(attempt):
            raise TurnedBack

    def _stop_reload_if_late(self, wait: Wait) -> None:
        """Stop a reload that would wait long. The refusal or challenge becomes the response."""
        late = wait.known_end and wait.until > self.now() + _LONGEST_RELOAD_WAIT
        if late or wait.too_long or self.admission.lifecycle.closing:
            raise TurnedBack

    def _turn_back_if_better(self, attempt: Attempt, wait: Wait, download: Download) -> None:
        """A long wait is spent without a page, where the downloader may keep it for a later run."""
        if download.scheduled and self.admission.lifecycle.closing:
            raise TurnedBack
        long = wait.too_long or (wait.known_end and wait.until > self.now() + _LONG_WAIT)
        if long and download.unsent and _same(attempt.request.url, download.request.url):
            raise TurnedBack
        # Starting over would not shorten a delay between two hops.
        if long and not wait.too_long and wait.reason in (Reason.PAUSE, Reason.OUTAGE):
            raise TurnedBack(wait.until)

    def _describe(self, url: str, visit: Visit, role: Role, not_before: float) -> OutgoingRequest:
        origin, page = checked_origin(url), role in (Role.NAVIGATION, Role.POPUP)
        assert origin
        download = visit.download if role is Role.NAVIGATION else None
        return OutgoingRequest(
            url,
            url,
            origin,
            visit.agent,
            visit.request,
            Kind.PAGE if page else Kind.SUBRESOURCE,
            "browser",
            visit.bypass,
            visit.purposes,
            download.refusals + visit.documents.refusals if download else 0,
            not_before,
        )

    async def _answered(self, admitted: Admitted, status: int, headers: Headers) -> Handling:
        handling, download = admitted.attempt.answered(status, headers), admitted.download
        if download is None or download is not admitted.visit.download or status in REDIRECTS:
            admitted.attempt.finish()
        elif not self.observing:
            challenge, next_at = download.is_challenge(headers), self.now() + handling.wait
            document = Document(admitted.attempt, status, headers, challenge, next_at)
            admitted.visit.documents.received.append(document)
        return handling


def is_http(url: str) -> bool:
    return url[:6].lower().startswith(("http:", "https:"))


def _same(one: str, other: str) -> bool:
    paths = {"/".join(url.partition("#")[0].split("/")[3:]) for url in (one, other)}
    return len(paths) == 1 and origin_of(one) == origin_of(other)
