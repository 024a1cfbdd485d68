"""The admission as a state machine, on a simulated clock. The sites keep their own books."""

import heapq
import types
from dataclasses import dataclass, field
from itertools import count
from math import inf

import pytest
import scrapy
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from scrapy.crawler import Crawler
from scrapy.http import Headers
from scrapy.statscollectors import MemoryStatsCollector

from scrapy_rfc9309 import OriginPaused, RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309._admission import Phase
from scrapy_rfc9309._base.bounds import Bounds
from scrapy_rfc9309._base.clock import Clock
from scrapy_rfc9309._requests import Kind, OutgoingRequest
from scrapy_rfc9309._rules.status import FetchError, RobotsFile
from scrapy_rfc9309._scrapy.components.crawl import Crawl
from scrapy_rfc9309._settings import read_config

from .strategies import examples

pytestmark = pytest.mark.unit
SETTINGS = {"ROBOTSTXT_OBEY": True, "RFC9309_CACHE_TTL": 100, "RFC9309_MAX_PAUSE": 1000}
SETTINGS |= {"RFC9309_STORE": "memory://"}
SITES = st.integers(0, 1)


class SimulatedClock(Clock):
    def __init__(self):
        self.time, self._timers, self._serials = 2e9, [], count()

    def now(self):
        return self.time

    def call_at(self, moment, function):
        timer = [max(moment, self.time), next(self._serials), function]
        heapq.heappush(self._timers, timer)
        return types.SimpleNamespace(cancel=lambda: timer.__setitem__(2, lambda: None))

    def spawn(self, work):
        def step():
            try:
                work.send(None)(step)
            except StopIteration:
                return

        self.call_at(self.time, step)

    @types.coroutine
    def sleep(self, until, *events):
        def subscribe(step):
            def wake():
                if not woken:
                    woken.append(self.call_at(self.time, step))

            listeners.append(wake)
            for event in events:
                event.listeners[wake] = None
            if until < inf:
                self.call_at(until, wake)

        woken, listeners = [], []
        yield subscribe
        for event in events:
            del event.listeners[listeners[0]]

    def advance(self, seconds):
        end = self.time + seconds
        for _ in range(100_000):
            if not self._timers or self._timers[0][0] > end:
                self.time = end
                return
            self.time, _, function = heapq.heappop(self._timers)
            function()
        raise AssertionError("a busy loop")


@dataclass
class Books:
    origin: str
    crawl_delay: float
    closed: str = "a"
    down: bool = False
    served: str | None = None  # the path that the last robots.txt closed
    paused_until: float = -inf
    last_page_at: float = -inf
    offences: list = field(default_factory=list)


class AdmissionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        crawler = Crawler(type("Named", (scrapy.Spider,), {"name": "named"}), SETTINGS)
        crawler.stats = MemoryStatsCollector(crawler)
        self.clock = SimulatedClock()
        crawl = Crawl(crawler, read_config(crawler.settings), self.clock, Bounds())
        crawl.robots.fetch, crawl.robots._parse = self.fetch, self.parse
        self.admission, self.lifecycle = crawl.admission, crawl.lifecycle
        self.sites = [Books("http://free.test", 0), Books("http://slow.test", 2)]
        self.in_flight, self.begun, self.ended = [], 0, 0

    async def parse(self, body, request):
        return None

    async def fetch(self, page, *_):
        site = next(each for each in self.sites if each.origin == page.origin)
        await self.clock.sleep(self.clock.now() + 0.5)
        if site.down:
            return FetchError("answered 503", 503)
        site.served = site.closed
        body = f"User-agent: *\nDisallow: /{site.closed}\nCrawl-delay: {site.crawl_delay}"
        return RobotsFile(site.origin + "/robots.txt", 200, body.encode())

    async def pass_through(self, site, request, in_middlewares, dropped):
        attempt = self.admission.attempt(request)
        try:
            while attempt.unsent:
                wait = await attempt.reserve()
                if not wait:
                    await self.clock.sleep(self.clock.now() + in_middlewares)
                    if dropped:
                        break
                    wait, in_middlewares = await attempt.send(), 0
                if wait:
                    await attempt.sit_out(wait)
        except (OriginPaused, RobotsDisallowed, RobotsUnreachable):
            pass
        self.ended += 1
        if attempt.phase is Phase.SENT:
            self.arrive(site, request, attempt)
        else:
            attempt.finish()

    def arrive(self, site, request, attempt):
        now = self.clock.now()
        if site.served in (None, request.url[-1]):
            site.offences.append(f"forbidden: {request.url}")
        if now < site.paused_until:
            site.offences.append("during a pause")
        if request.kind is Kind.PAGE:
            if now < site.last_page_at + site.crawl_delay - 1e-3:
                site.offences.append("within the Crawl-delay")
            site.last_page_at = now
        self.in_flight.append((site, attempt))

    @rule(
        site=SITES,
        path=st.sampled_from("abc"),
        kind=st.sampled_from([Kind.PAGE, Kind.PAGE, Kind.SUBRESOURCE]),
        in_middlewares=st.sampled_from([0, 0, 0.1, 3]),
        dropped=st.sampled_from([False, False, True]),
    )
    def request(self, site, path, kind, in_middlewares, dropped):
        books = self.sites[site]
        url = f"{books.origin}/{path}"
        request = OutgoingRequest(url, url, books.origin, ("Bot",), scrapy.Request(url), kind)
        self.begun += 1
        self.clock.spawn(self.pass_through(books, request, in_middlewares, dropped))

    @precondition(lambda self: self.in_flight)
    @rule(
        which=st.integers(0, 3),
        answer=st.sampled_from(
            [(200, 0), (429, 0), (429, 5), (503, 30), (429, 5000), (500, 0), None]
        ),
    )
    def answer(self, which, answer):
        site, attempt = self.in_flight.pop(which % len(self.in_flight))
        if answer is None:
            return attempt.failed(timed_out=True)
        status, seconds = answer
        attempt.answered(status, Headers({"Retry-After": seconds} if seconds else {}))
        attempt.finish()
        site.paused_until = max(site.paused_until, self.clock.now() + seconds)

    @rule(site=SITES, closed=st.sampled_from("ab"), down=st.booleans())
    def change_robots_txt(self, site, closed, down):
        self.sites[site].closed, self.sites[site].down = closed, down

    @rule(seconds=st.sampled_from([0, 0.6, 1, 4, 101]))
    def let_time_pass(self, seconds):
        self.clock.advance(seconds)

    @invariant()
    def nothing_is_forbidden_or_early(self):
        assert [offence for site in self.sites for offence in site.offences] == []

    def teardown(self):
        """Every request ends, once the sites answer."""
        for _ in range(200):
            if self.ended == self.begun:
                break
            while self.in_flight:
                self.answer(0, (200, 0))
            self.clock.advance(60)
        self.nothing_is_forbidden_or_early()
        assert self.ended == self.begun


TestAdmission = AdmissionMachine.TestCase
TestAdmission.settings = settings(examples(120), stateful_step_count=60)
