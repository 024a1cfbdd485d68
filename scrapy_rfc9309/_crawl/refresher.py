"""Keeping robots.txt current: one fetch of an origin at a time, in the crawl and in its fleet."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import build_from_crawler
from scrapy.utils.python import to_unicode

from .._core.rules import Rules
from .._core.state import Origins, OriginState
from .._core.status import FetchError, RobotsFile
from .._settings import Config
from .._stores.client import StoreClient
from .._stores.schema import StoredFile
from .asker import Asker
from .fetcher import Fetcher
from .reporter import Reporter
from .timing import Bell, OutOfPatience, now

_LEASE_POLL = 0.1
_SAME_MOMENT = 0.05  # ages read from a store differ by its latency


class ParsedRobots(RobotParser):
    """Our reading of a file, in the shape that receivers of `robots_parsed` expect."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._latest: tuple[str | bytes, Rules] | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler, robotstxt_body: bytes) -> ParsedRobots:
        return cls(robotstxt_body)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return self._rules(user_agent).decide(to_unicode(url)).allowed

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return self._rules(user_agent).crawl_delay

    def _rules(self, user_agent: str | bytes) -> Rules:
        if self._latest is None or self._latest[0] != user_agent:
            self._latest = user_agent, Rules.parse(self._body, to_unicode(user_agent))
        return self._latest[1]


class Refresher:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        origins: Origins,
        sharing: StoreClient,
        reporter: Reporter,
    ) -> None:
        self._crawler, self._config, self._origins = crawler, config, origins
        self._sharing, self._reporter = sharing, reporter
        self.fetcher = Fetcher(crawler, config, reporter)
        self.fetch: Callable[[Asker], Awaitable[RobotsFile | FetchError]] = self.fetcher.fetch
        self.running: dict[str, Bell] = {}
        self._started_at = now()
        if config.parser:
            build_from_crawler(config.parser, crawler, b"")  # a missing library shows at start

    def refresh(self, asker: Asker) -> Bell:
        """Start a fetch unless one is under way. The bell rings when the state is updated."""
        state = asker.state
        bell = self.running.get(state.origin)
        if bell is None:
            bell = self.running[state.origin] = Bell()
            deferred_from_coro(
                self._run(Asker(asker.timing, asker.url, state, asker.request), bell)
            )
        return bell

    async def _run(self, asker: Asker, bell: Bell) -> None:
        state = asker.state
        try:
            await self._obtain(asker)
        except Exception as error:
            # The fault is ours or the parser's. Either way the gate must not open.
            interrupted = isinstance(error, OutOfPatience)
            cause = f"was not fetched: {error}" if interrupted else f"could not be read: {error!r}"
            self._fail(state, FetchError(cause, permanent=True), now(), quietly=interrupted)
        finally:
            del self.running[state.origin]
            bell.ring()

    async def _obtain(self, asker: Asker) -> None:
        while True:
            found = await self._sharing.look_up(asker.state.origin)
            try:
                if await self._take_from_store(asker, found):
                    return
                if found.leased:
                    return await self._fetch_and_share(asker)
            finally:
                self._sharing.release(asker.state.origin)
            await asker.wait(now() + _LEASE_POLL)

    async def _fetch_and_share(self, asker: Asker) -> None:
        state, outcome = asker.state, await self.fetch(asker)
        if isinstance(outcome, RobotsFile):
            self._sharing.save_file(state.origin, outcome)
            await self._succeed(asker, outcome, now())
        elif asker.timing.closing:  # the failure may be our own doing
            self._fail(state, outcome, now(), quietly=True)
        else:
            self._fail(state, outcome, now())
            seconds = state.robots.due_at - now()
            self._sharing.save_error(state.origin, outcome, seconds)

    async def _take_from_store(self, asker: Asker, found: StoredFile) -> bool:
        """Adopt what another worker or an earlier run found. Return whether it is still current."""
        if not self._sharing.connected:
            return False
        state, robots = asker.state, asker.state.robots
        moment = now()
        if found.file and (fetched_at := moment - found.file[1]) > robots.fetched_at + _SAME_MOMENT:
            copy = found.file[0]
            self._reporter.fetched(state.origin, copy, [], age=found.file[1])
            await self._succeed(asker, copy, fetched_at)
        if found.error and robots.due_at <= moment:
            failure, failed_at = found.error[0], moment - found.error[1]
            # An outage from before this run says nothing about now.
            if failed_at > max(self._started_at, robots.fetched_at):
                self._reporter.fetched(state.origin, failure, [], age=found.error[1])
                self._fail(state, failure, failed_at)
                return True
        return robots.due_at > moment

    async def _succeed(self, asker: Asker, copy: RobotsFile, fetched_at: float) -> None:
        state, parser_class = asker.state, self._config.parser
        parser = (
            build_from_crawler(parser_class, self._crawler, copy.body) if parser_class else None
        )
        if signal := getattr(signals, "robots_parsed", None):  # older Scrapy lacks it
            await self._crawler.signals.send_catch_log_async(
                signal, robotparser=parser or ParsedRobots(copy.body), request=asker.request
            )
        recovered = state.robots.failure is not None
        state.robots.succeed(copy, fetched_at, self._config.cache_ttl)
        state.parser, state.policies = parser, {}
        self._origins.weigh(state)
        if recovered:
            self._reporter.recovered(state)

    def _fail(
        self, state: OriginState, failure: FetchError, at: float, quietly: bool = False
    ) -> None:
        state.robots.fail(failure, at, self._config.unreachable_ttl)
        if state.robots.copy is None:
            state.policies = {}
        if not quietly:
            self._reporter.outage(state)
