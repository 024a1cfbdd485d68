"""A request's way through the downloader, by three wrappers from the outside in.

`_fly`, around the middlewares, keeps the request's `Flight` and repeats a refused request.
`_approach`, after the middlewares, waits for the origin's turn and for room in its slot.
`_send`, between the slot's queue and the download handler, is the last check.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response

from .._core.origins import origin_of
from .._core.pace import is_refusal
from .._core.policy import is_robots_txt
from ..exceptions import RobotsUnreachable
from .asker import Asker
from .flight import Flight, HandBack, why_held
from .internals import keep_out_of_cache, wrap
from .lanes import Lane
from .lines import Lines, Place
from .reporter import Halted
from .returns import NOT_BEFORE, REFUSALS, past_filters
from .throttle import REDIRECTS, retry_after_in, why_waiting
from .timing import OutOfPatience, now

if TYPE_CHECKING:
    from .crawl import Crawl

Download = Callable[[Request], Awaitable[Response]]
_HEAD_START = 0.05  # a held lane opens this early, so that its next request is there in time


class NotYet(Exception):
    """The last check turned the request back. It has not been sent."""


class Refused(Exception):
    """A rendered request was refused, and its page closed without making a response."""


class Downloads:
    def __init__(self, crawl: Crawl, engine: ExecutionEngine) -> None:
        self._crawl, self._throttle, self._traffic = crawl, crawl.throttle, crawl.traffic
        self.flights: dict[Request, Flight] = {}
        self._departed: dict[Request, Lane] = {}
        self._turns, self._slots = Lines(), Lines()
        settings, downloader = engine.crawler.settings, engine.downloader
        self._concurrency = settings.getint("CONCURRENT_REQUESTS")
        self._cached = settings.getbool("HTTPCACHE_ENABLED")
        self._retry_priority = settings.getint("RETRY_PRIORITY_ADJUST")
        self._fetch: Callable[..., Any] = downloader.fetch
        self._middlewares: Callable[..., Any] = downloader.middleware.download_async
        self.handler: Download = downloader.handlers.download_request_async
        wrap(downloader, "fetch", self._fetch_and_arrive)
        wrap(downloader.middleware, "download_async", self._fly)
        wrap(downloader.handlers, "download_request_async", self._send)

    def depart(self, request: Request) -> None:
        """Note a request that the scheduler has handed out."""
        self._departed[request] = self._traffic.depart(request)

    async def check(self, flight: Flight) -> None:
        """Ask the gate, for the request as the middlewares so far have left it."""
        flight.agent = self._crawl.identity.agent_of(flight.request)
        flight.bypass = bool(flight.request.meta.get("dont_obey_robotstxt"))
        if flight.request.meta.get("playwright") and self._crawl.renderer:
            flight.via = "browser"
        await self._crawl.gate.check(flight)

    def hand_back(self, flight: Flight) -> Request:
        request = past_filters(flight.request)
        if flight.refusals:
            request.meta[REFUSALS] = flight.refusals
        if self._crawl.timing.closing:
            self._crawl.note_stranded(flight)
        return request

    def count_refusal(self, flight: Flight) -> Request | None:
        """Return a refused request for the scheduler, or None if it goes again from here."""
        flight.refusals += 1
        if flight.refusals > self._crawl.config.max_refusals:
            cause = (
                f"the origin {flight.state.pace.cause}, {flight.refusals} times for this request"
            )
            raise self._throttle.give_up(flight, f"{cause} (RFC9309_MAX_REFUSALS)")
        self._crawl.reporter.count("rfc9309/retries")
        # Once is bad luck, and the request keeps its place. After that the page itself may be
        # the trouble, so it lets the others go first, as any retry does.
        if flight.refusals == 1 or not flight.lane:
            return None
        request = self.hand_back(flight)
        request.priority += self._retry_priority
        return request

    def sent(self, flight: Flight) -> None:
        """Let the request behind this one come forward."""
        if flight.place:
            self._turns.leave(flight.place)
        free = self._throttle.is_free(flight)
        # Pages in the HTTP cache owe no delay, and only the middlewares can tell which they are.
        if flight.lane and not free and not self._cached:
            pace, moment = flight.state.pace, now()
            until = pace.ready_at(flight.spacing) - _HEAD_START
            max_pause = self._crawl.config.max_pause
            if until > moment and not pace.too_long(moment, flight.spacing, max_pause):
                self._traffic.hold(flight.lane, flight.state.origin, until, why_waiting(flight))
        flight.set_unsent(False, narrow=not free)

    def _fetch_and_arrive(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        lane = self._departed.get(request)
        if lane is None:
            return self._fetch(request, *args, **kwargs)

        def arrive(result: Any) -> Any:
            if self._departed.pop(request, None):  # it never became a flight
                lane.unsent -= 1
            lane.out -= 1
            self._traffic.changed(lane)
            return result

        return self._fetch(request, *args, **kwargs).addBoth(arrive)

    async def _fly(self, download: Download, request: Request) -> Response | Request:
        origin = checked_origin(request.url)
        if origin is None:
            return await self._middlewares(download, request)  # type: ignore[no-any-return]
        if request in self.flights:  # the same object, downloaded twice at once
            request = request.copy()
        flight = self.flights[request] = Flight(
            self._crawl.room, request, self._crawl.origins[origin]
        )
        if lane := self._departed.pop(request, None):
            flight.join(lane)
        try:
            while True:
                flight.again = flight.refused = False
                result = await self._middlewares(partial(self._approach, flight, download), request)
                if not flight.again:
                    return self._land(flight, result)
        finally:
            del self.flights[request]
            if flight.unsent:
                flight.set_unsent(False, narrow=flight.waited)

    def _land(self, flight: Flight, result: Response | Request) -> Response | Request:
        if isinstance(result, Request):
            if flight.redirect_wait:
                result.meta[NOT_BEFORE] = time.time() + flight.redirect_wait
        elif not (flight.hop or flight.refused or is_robots_txt(flight.url)):
            self._crawl.reporter.served(flight.state)
        return result

    async def _approach(
        self, flight: Flight, download: Download, request: Request
    ) -> Response | Request:
        try:
            if flight.decision is None and not flight.hop:  # RobotsMiddleware was bypassed
                await self.check(flight)
            while True:
                if NOT_BEFORE in request.meta:
                    wait = request.meta[NOT_BEFORE] - time.time()
                    await self._throttle.delay(flight, now() + wait)
                    del request.meta[NOT_BEFORE]
                try:
                    return await self._attempt(flight, download)
                except NotYet:
                    continue
                except Refused:
                    flight.refused = False
                    if again := self.count_refusal(flight):
                        return again
        except HandBack:
            return self.hand_back(flight)
        except Halted:
            if flight.lane:
                return self.hand_back(flight)
            raise

    async def _attempt(self, flight: Flight, download: Download) -> Response:
        slots: list[Place] = []
        try:
            await self._throttle.sync(flight.state)
            if not self._throttle.is_free(flight):
                await self._wait_for_turn(flight)
            if not flight.hop:
                # Scrapy's slots overshoot at a burst, and requests that waited re-enter at will.
                await self._enter(slots, flight, *self._traffic.slot_of(flight.request))
                if flight.lane and self._concurrency:
                    await self._enter(slots, flight, None, self._concurrency)
            return await download(flight.request)
        finally:
            for place in slots:
                self._slots.leave(place)
            if flight.place:
                self._turns.leave(flight.place)

    async def _wait_for_turn(self, flight: Flight) -> None:
        """Only the first in line watches the clock, so many waiters cost no more than one."""
        if flight.spacing:
            key = flight.state.origin, flight.spacing
            place = flight.place = self._turns.join(key, 1, flight.order)
            try:
                while not place.rung:
                    await flight.wait(bell=place)
            except OutOfPatience as why:
                raise self._throttle.give_up(flight, f"{why_held(flight)}, and {why}") from None
        await self._throttle.wait(flight)
        if flight.waited and not flight.hop:  # robots.txt may have expired meanwhile
            await self._crawl.gate.check(flight)

    async def _enter(self, held: list[Place], flight: Flight, slot: object, capacity: int) -> None:
        place = self._slots.join(slot, capacity, flight.order)
        held.append(place)
        while not place.rung:
            await flight.timing.wait(inf, place)

    async def _send(self, request: Request) -> Response:
        flight = self.flights.get(request)
        if flight is None:
            return await self._send_stray(request)
        self._crawl.gate.recheck(flight)
        if flight.hop:
            return await self._send_hop(flight)
        if request.meta.get("playwright") and self._crawl.renderer:
            response = await self._crawl.renderer.render(flight)
        else:
            await self.claim(flight)
            response = await self.handler(request)
            flight.refused = self._throttle.answered(flight, response.status, response.headers)
            if response.status in REDIRECTS:
                flight.redirect_wait = retry_after_in(response.headers)
        if flight.refused and self._cached and not request.meta.get("dont_cache"):
            keep_out_of_cache(request)
        return response

    async def claim(self, flight: Flight) -> None:
        if not await self._throttle.claim(flight):
            raise NotYet
        self.sent(flight)

    async def _send_hop(self, flight: Flight) -> Response:
        assert flight.hop
        await self.claim(flight)
        flight.hop.before_sending(flight.request)
        with self._crawl.room.if_stalled(flight):
            response = await flight.timing.abortable(self.handler(flight.request))
        flight.hop.on_arrival(response)
        wait = retry_after_in(response.headers)
        if wait and is_refusal(response.status, wait):
            cause = f"answered {response.status} with Retry-After for robots.txt"
            self._throttle.pause(flight.state, wait, cause)
        return response

    async def _send_stray(self, request: Request) -> Response:
        """Gate a request that reached the handlers without passing the middlewares."""
        origin = checked_origin(request.url)
        if origin is None:
            return await self.handler(request)
        crawl = self._crawl
        agent = crawl.identity.agent_of(request)
        asker = Asker(crawl.timing, request.url, crawl.origins[origin], request, agent)
        await crawl.gate.check(asker)
        await self._throttle.take_turn(asker)
        response = await self.handler(request)
        self._throttle.answered(asker, response.status, response.headers)
        return response


def checked_origin(url: str) -> str | None:
    try:
        return origin_of(url)
    except ValueError as error:
        raise RobotsUnreachable(url, "", f"the URL has no usable origin: {error}") from None
