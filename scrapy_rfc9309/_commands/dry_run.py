"""A crawl in which each request stops at the gate, with its verdict."""

from __future__ import annotations

import argparse
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urljoin

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings, Settings
from scrapy.spiders import SitemapSpider
from scrapy.utils.misc import load_object
from twisted.python.failure import Failure

from .._addon import Addon
from .._admission import Verdict
from .._api import ask
from .._base.masking import masked, secret_values, stand_ins
from .._base.origins import origin_of
from .._base.text import duration
from .._requests import OutgoingRequest
from .._robots.fetch import read_response
from .._robots.hop import HOP
from .._robots.state import OriginState
from .._rules.agents import Agent, CheckedAgent
from .._rules.overrides import read_overrides
from .._rules.parser import ROBOTS_PATH, Decision, Rules, visit_time_of
from .._rules.policy import is_robots_txt
from .._rules.records import as_text, to_utf8
from .._rules.status import FetchError, RobotsFile
from .._rules.traps import find_traps, merged_group_cause
from .._rules.usage import RobotsUsage
from .._scrapy.components.extension import crawl_of
from .._stores.orders import Order
from .._testing.process import crawl_together
from ..components import RobotsMiddleware
from ..exceptions import UsageReserved
from .findings import CheckedFile, Finding
from .isolation import FINAL, add_middleware, isolated

#: A meta key: URLs to judge in place of the request's own. Only those forbidden are kept.
SAME_ORIGIN = "_rfc9309_check_urls"
_NUMBER = "_rfc9309_check"
_MOST_START_URLS, _MOST_TRAPS = 100_000, 20
_NOT_HTTP = Decision(allowed=True, reason="its scheme has no robots.txt")
_FORCED = {
    "ROBOTSTXT_OBEY": True,
    "RFC9309_MAX_PAUSE": 2,
    "RFC9309_MODE": "enforce",
    "RFC9309_UNREACHABLE_WAIT": 0,
}
_TIMEOUT = 10
_ORDER = 560  # after the middlewares that usually set a User-Agent
_URLS_AT_A_TIME = 500


class Options(NamedTuple):
    agent: Agent | None
    purposes: tuple[str, ...] | None
    #: The name and content of a robots.txt that stands for every origin's.
    file: tuple[str, Response] | None
    arguments: dict[str, str]
    #: The operators' pauses that stand. They hold for robots.txt too.
    pauses: list[Order]


class DryRun:
    """One spider's check. Set `requests` and `settings`, call `run_all`, and read the rest."""

    def __init__(self, spider: type[Spider] | None, options: Options, name: str = "") -> None:
        self._spider, self._options = spider, options
        self.name = spider.name if spider else name or None
        #: None stands for the spider's start requests.
        self.requests: Sequence[Request | str] | None = None
        #: For a listed URL with a comma or the like, the shorter URLs that may have been meant.
        self.cuts: dict[str, list[str]] = {}
        #: Pairs of such a URL and a shorter one, whose verdicts differ.
        self.ambiguous: list[tuple[str, str]] = []
        self.settings: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self.files: dict[str, CheckedFile] = {}  # by origin
        #: Masked URLs whose verdict depends on the real value.
        self.undecided: list[str] = []
        self.error: str | None = None
        self._urls: list[str] = []
        self._found: dict[int, list[Finding]] = {}
        # A SitemapSpider's requests for robots.txt. The sitemaps listed there are checked too.
        self._sitemap_lists: set[int] = set()
        self._failures: dict[int, BaseException | None] = {}

    def job(self) -> tuple[type[Spider], dict[str, Any]]:
        own: dict[str, Any] = {
            "rfc9309_dry_run": self,
            "start": lambda spider: self._start(spider),
            "closed": None,
            "setup_redis": lambda *_: None,  # scrapy-redis would take start URLs off their queue
        }
        if self._options.agent == ():  # only the setting can say that no group is ours but "*"
            own["robots_agent"], self.settings["ROBOTSTXT_USER_AGENT"] = None, "*"
        if self._spider is None:
            return type("Check", (Spider,), own | {"name": "robots_check"}), {}
        return type(self._spider.__name__, (self._spider,), own), self._options.arguments

    def finish(self, error: BaseException | None) -> None:
        if error:
            self.error = str(error) or repr(error)
        for number, url in enumerate(self._urls):
            if number not in self._found and not self.error:
                self.error = f"{url} did not reach the gate: {self._failures.get(number)!r}"
            self.findings += self._found.get(number, ())

    async def judge(self, crawler: Crawler, request: Request, number: int) -> None:
        crawl = crawl_of(crawler)
        if self._options.file:
            crawl.robots.fetch = partial(_read_file, self._options.file[1], crawl.config.max_size)
        verdict = await ask(crawler, request)
        found = [self._finding(self._urls[number], verdict)]
        await self._compare_cuts(crawler, request, self._urls[number], found[0].decision)
        if SAME_ORIGIN in request.meta:
            found, named = [], _named_values(crawler, verdict)
            for count, url in enumerate(request.meta.pop(SAME_ORIGIN), 1):
                if count % _URLS_AT_A_TIME == 0:  # or other origins' fetches would time out
                    await crawl.lifecycle.clock.sleep(0)
                verdicts = [
                    await ask(crawler, request.replace(url=each)) for each in stand_ins(url, named)
                ]
                refusals = [each for each in verdicts if each and each.error]
                if len(refusals) == len(verdicts):
                    found.append(self._finding(url, refusals[0]))
                elif refusals:
                    self.undecided.append(url)
        elif verdict and number in self._sitemap_lists:
            assert crawler.engine
            for url in _sitemaps(verdict.state):
                crawler.engine.crawl(self._numbered(Request(url), url))
        self._found[number] = found

    def check_pauses(self, url: str) -> None:
        """Stop a request for robots.txt or tdmrep.json, if an operator has paused its site."""
        origin = origin_of(url)
        for order in self._options.pauses:
            if origin and order.covers(origin):
                # The file is then unreachable. After an IgnoreRequest it would count as absent.
                raise CloseSpider(
                    f"the project has paused the site for {duration(order.seconds)}; "
                    f"`scrapy robots resume {order.site}` lifts that"
                )

    async def _compare_cuts(
        self, crawler: Crawler, request: Request, url: str, decision: Decision
    ) -> None:
        for cut in self.cuts.get(url, ()):
            # A rule that spells the separator out shows that the site's URLs have it.
            if url[len(cut)] not in (decision.rule or "").partition(" ")[2]:
                other = await ask(crawler, request.replace(url=cut))
                if other and other.decision.allowed != decision.allowed:
                    self.ambiguous.append((url, cut))

    async def _start(self, spider: Spider) -> AsyncIterator[Request]:
        spider.crawler.signals.disconnect_all(signals.spider_idle)  # one could keep it open
        for each in self.requests or ():
            request = Request(each) if isinstance(each, str) else each
            yield self._numbered(request, each if isinstance(each, str) else each.url)
        if (
            self.requests is not None
            or self._spider is None
            or hasattr(self._spider, "setup_redis")
        ):
            return
        try:
            async for request in self._spider.start(spider):
                if isinstance(request, Request):
                    if isinstance(spider, SitemapSpider) and is_robots_txt(request.url):
                        self._sitemap_lists.add(len(self._urls))
                    yield self._numbered(request, request.url)
                if len(self._urls) >= _MOST_START_URLS:
                    break
        except Exception as error:
            self.error = f"the spider's start() failed: {error!r}"

    def _numbered(self, request: Request, url: str) -> Request:
        number = len(self._urls)
        self._urls.append(url)

        def failed(failure: Failure) -> None:
            self._failures[number] = failure.value

        meta = {**request.meta, _NUMBER: number, "dont_obey_robotstxt": False}
        if self._options.agent is not None:
            meta["robots_agent"] = CheckedAgent(self._options.agent) or None
        if self._options.purposes is not None:
            meta["robots_purpose"] = self._options.purposes
        return request.replace(meta=meta, dont_filter=True, errback=failed, callback=lambda _: None)

    def _finding(self, url: str, verdict: Verdict | None) -> Finding:
        finding = Finding(masked(url), verdict.decision if verdict else _NOT_HTTP, self.name)
        if verdict is None:
            return finding
        state, policy = verdict.state, verdict.policy
        if state.origin not in self.files:
            source = self._options.file[0] if self._options.file else state.origin + ROBOTS_PATH
            self.files[state.origin] = _checked_file(source, state)
        finding.file, finding.agent = self.files[state.origin], verdict.request.agent
        if policy:
            finding.crawl_delay = policy.spacing.gap or None
            finding.visit_time = visit_time_of(policy.rules)
        if isinstance(verdict.error, UsageReserved):
            finding.purpose, finding.source = verdict.error.purpose, verdict.error.source
        elif verdict.error and finding.file.traps and finding.agent not in finding.file.causes:
            cause = merged_group_cause(state.robots.body, finding.agent, verdict.request.site_url)
            finding.file.causes[finding.agent] = cause
        return finding


def _named_values(crawler: Crawler, verdict: Verdict | None) -> dict[str, dict[str, list[str]]]:
    """Return the values that robots.txt and the overrides give to parameters that are masked."""
    texts = [as_text(to_utf8(verdict.state.robots.body))] if verdict else []
    overrides = read_overrides(crawler.settings["RFC9309_OVERRIDES"], "RFC9309_OVERRIDES")
    texts += (repr(each.entry) for each in overrides)
    texts.append(repr(getattr(crawler.spider, "robots_overrides", "")))
    return secret_values("\n".join(texts))


async def _read_file(
    file: Response, limit: int, request: OutgoingRequest, path: str, *_: object
) -> RobotsFile | FetchError:
    if path != ROBOTS_PATH:
        return RobotsFile(request.origin + path, 404, b"")
    return read_response(request.origin + path, file, "", limit)


def _checked_file(source: str, state: OriginState) -> CheckedFile:
    copy, failure, body = state.robots.copy, state.robots.failure, state.robots.body
    if copy is None:
        return CheckedFile(source, failure.status if failure else None)
    traps = list(islice(find_traps(body), _MOST_TRAPS))
    if copy.truncated:
        traps.append(
            (len(body.splitlines()) + 1, "from here on the file is beyond RFC9309_MAX_SIZE")
        )
    return CheckedFile(source, copy.status, body, traps, RobotsUsage.parse(body, ()).licenses)


def _sitemaps(state: OriginState) -> list[str]:
    """Return the listed sitemaps, or else the home page."""
    found: dict[str, None] = {}
    for listed in Rules.parse(state.robots.body, ()).sitemaps:
        with suppress(ValueError):
            url = urljoin(state.robots.copy.url if state.robots.copy else "", listed)
            if origin_of(Request(url).url) and not is_robots_txt(url):
                found[url] = None
    return list(found) or [f"{state.origin}/"]


class _StopAtTheGate:
    """An add-on, and the downloader middleware that it puts just ahead of RobotsMiddleware."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._dry_run: DryRun = vars(crawler.spidercls)["rfc9309_dry_run"]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> _StopAtTheGate:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_FORCED | self._dry_run.settings, FINAL)
        settings.set("DOWNLOAD_TIMEOUT", _TIMEOUT, "addon")
        middlewares = settings.getdict("DOWNLOADER_MIDDLEWARES")
        for key, order in middlewares.items():
            if order is not None and RobotsMiddleware in getattr(load_object(key), "__mro__", ()):
                middlewares[key] = _ORDER
        settings.set("DOWNLOADER_MIDDLEWARES", middlewares, FINAL)
        add_middleware(settings, type(self), _ORDER - 0.5)

    async def process_request(self, request: Request) -> None:
        if HOP in request.meta:
            return self._dry_run.check_pauses(request.meta[HOP].url)
        if (number := request.meta.get(_NUMBER)) is not None:
            await self._dry_run.judge(self._crawler, request, number)
        raise IgnoreRequest("scrapy robots check fetches nothing but robots.txt")


def run_all(dry_runs: list[DryRun], settings: Settings, opts: argparse.Namespace) -> None:
    jobs = [dry_run.job() for dry_run in dry_runs]
    outcomes = crawl_together(isolated(settings, opts, Addon, _StopAtTheGate), jobs)
    for dry_run, outcome in zip(dry_runs, outcomes, strict=True):
        dry_run.finish(outcome if isinstance(outcome, BaseException) else None)
