"""Everything that one crawl holds, from its start to its close."""

from __future__ import annotations

import asyncio
import json
from dataclasses import replace
from typing import Protocol

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import create_looping_call, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro

from .._audit.writer import AuditLog, audit_path
from .._core.state import Origins
from .._settings import read_config
from .._stores.client import StoreClient
from . import internals
from .downloads import Downloads
from .flight import Flight, WaitingRoom
from .gate import Gate
from .identity import Identity
from .lanes import Traffic
from .log import Log
from .redis_sidings import RedisSidings, is_scrapy_redis
from .refresher import Refresher
from .reporter import Reporter
from .sidings import Sidings
from .starts import pace_start
from .throttle import Throttle
from .timing import Timing, now


class Renderer(Protocol):
    async def render(self, flight: Flight) -> Response: ...

    def copy_proxy(self, source: Request, target: Request) -> None: ...


class Crawl:
    renderer: Renderer | None = None  # once scrapy-playwright has started
    loop: asyncio.AbstractEventLoop  # unless the reactor is not asyncio's

    def __init__(self, crawler: Crawler) -> None:
        by_hand = internals.run_by_hand()
        config = read_config(crawler.settings)
        self.crawler, self.log, self.timing = crawler, Log(crawler), Timing()
        self.config = config = replace(config, unreachable_wait=0) if by_hand else config
        self.identity = Identity(crawler, config, self.log)
        self.identity.read_spider()
        self.origins = Origins()
        self.reporter = reporter = Reporter(crawler, config, self.log, by_hand)
        self.sharing = sharing = StoreClient(config.store, now, self.log)
        self.throttle = Throttle(config, self.origins, sharing, reporter)
        self.refresher = Refresher(crawler, config, self.origins, sharing, reporter)
        self.gate = Gate(config, self.identity, self.refresher, reporter)
        self._ticker = create_looping_call(lambda: self.room.log_waits())
        self._open_audit_log()
        internals.on_engine(crawler, self._attach)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def use_renderer(self, renderer: Renderer) -> None:
        self.renderer, self.refresher.fetcher.copy_proxy = renderer, renderer.copy_proxy

    def note_stranded(self, flight: Flight) -> None:
        """A request was still waiting when the crawl was stopped."""
        robots, pace = flight.state.robots, flight.state.pace
        if robots.failure and not robots.known:
            self.reporter.tally.strand(flight.state.origin, "unreachable")
        elif pace.paused_until > now():
            self.reporter.tally.strand(flight.state.origin, "given up")

    def stop(self, reason: str, error: Exception) -> None:
        self.log.error(f"Stopping the crawl: {error}")
        self.timing.begin_closing()
        if self._engine.spider:
            deferred_from_coro(self._engine.close_spider_async(reason=reason))

    def _open_audit_log(self) -> None:
        if self.config.audit_log:
            spider = self.crawler.spider or self.crawler.spidercls
            self.reporter.on_audit_error = lambda error: self.stop("audit_log_failed", error)
            self.reporter.audit = AuditLog(
                audit_path(self.config.audit_log, spider, now()),
                now(),
                spider=spider.name,
                obey=self.config.obey,
                user_agent=self.identity.user_agent(),
                overrides={override.name: override.entry for override in self.identity.overrides},
            )

    def _attach(self, engine: ExecutionEngine) -> None:
        self._engine = engine
        self.traffic = Traffic(engine, self.identity)
        self.room = WaitingRoom(engine, self.timing, self.traffic, self.log)
        self.downloads = Downloads(self, engine)
        is_idle, close = engine.spider_is_idle, engine.close_spider_async

        async def close_spider_async(*, reason: str = "cancelled") -> None:
            self.timing.begin_closing()
            lockout = self.reporter.tally.lockout() if reason == "finished" else None
            await close(reason=lockout or reason)

        internals.wrap(
            engine, "spider_is_idle", lambda: is_idle() and not self.room.keeps_spider_open()
        )
        internals.wrap(engine, "close_spider_async", close_spider_async)

    def _opened(self) -> None:
        if is_asyncio_available():
            self.loop = asyncio.get_event_loop()
        try:
            self.identity.read_spider()  # `scrapy shell` makes its spider only now
            scheduler = internals.scheduler_of(self._engine)
            kind = RedisSidings if is_scrapy_redis(scheduler) else Sidings
            sidings = kind(self._engine, self.traffic, scheduler)
            sidings.attach(self.downloads.depart)
            pace_start(self._engine, sidings, self.timing)
        except Exception as error:  # Scrapy would log it and crawl on
            self.reporter.fault = error
            self.stop("rfc9309_failed", error)
            return
        self.sharing.start()
        if interval := self.crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._ticker.start(interval, now=False)
        if not self.config.obey:
            self.log.warning(
                "ROBOTSTXT_OBEY is False: robots.txt is ignored; the throttle stays on"
            )
        for override in self.identity.overrides:
            entry = json.dumps(override.entry, ensure_ascii=False, default=dict)
            self.log.info(f"Override in force, {override.name}: {entry}")

    async def _closed(self, reason: str) -> None:
        self.timing.end()
        self.traffic.close()
        if self._ticker.running:
            self._ticker.stop()
        for fetched in list(self.refresher.running.values()):
            while not fetched.rung:
                await self.timing.wait(bell=fetched)
        lockout = self.reporter.tally.lockout()
        if lockout:
            self.log.error(f"The crawl was shut out and got no page ({lockout})")
        try:
            self.reporter.close(reason, lockout)
        finally:
            await self.sharing.close()
