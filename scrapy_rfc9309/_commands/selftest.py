"""`scrapy robots selftest`: the project's settings against outages, redirects and refusals."""

from __future__ import annotations

import argparse
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings

from .._browser import rendering_schemes
from .._settings import read_config
from .._testing.confinement import FINAL, keep_handlers_local
from .._testing.process import crawl_to_end
from .._testing.site import Site
from ..components import ThrottleExtension
from ..exceptions import OriginPaused, RobotsDisallowed
from .isolation import Isolation, add_middleware, isolated
from .scenarios import PAUSE, TIMEOUT, Scenario, scenarios

_REMOTE = ("PLAYWRIGHT_CDP_URL", "PLAYWRIGHT_CONNECT_URL")
_QUICK = {
    "CLOSESPIDER_TIMEOUT": 18,
    "CONCURRENT_REQUESTS": 64,
    "COOKIES_ENABLED": False,  # for a cookie, Scrapy may download the Public Suffix List
    "DOWNLOAD_TIMEOUT": TIMEOUT,
    "HTTPPROXY_ENABLED": False,
    "PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT": 8000,
    "RFC9309_PURPOSE": [],  # the sites would take tdmrep.json for a page
    "RFC9309_UNREACHABLE_WAIT": 0,
}


class _Confinement:
    """An add-on and a last middleware that keep the crawl short, and on the built-in sites."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> _Confinement:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_QUICK | {"RETRY_TIMES": min(settings.getint("RETRY_TIMES"), 1)}, FINAL)
        add_middleware(settings, type(self), 10**9)
        keep_handlers_local(settings)

    def process_request(self, request: Request) -> None:
        spider = self._crawler.spider
        assert isinstance(spider, _SelfTest)
        request.meta.pop("proxy", None)
        request.meta.pop("playwright_context_kwargs", None)
        if not any(request.url.startswith(site.url()) for site in spider.sites):
            raise IgnoreRequest("selftest contacts only its own sites")


class _SelfTest(Spider):
    name = "robots_selftest"
    cases: list[Scenario]
    sites: list[Site]
    #: The URLs that the project's own settings stop.
    excused: set[str]

    async def start(self) -> AsyncIterator[Request]:
        for case in self.cases:
            if case.about_robots_txt and not _is_obeying(self.settings):
                continue
            for path in case.requested:
                # The sites share a host, but must not share its concurrency.
                meta = {"download_slot": case.name, **case.meta}
                yield Request(case.site.url(path), errback=self.failed, meta=meta)

    def parse(self, response: Any) -> None:
        """Each site notes what it receives, so there is nothing to do."""

    def failed(self, failure: Any) -> None:
        error = failure.value
        if isinstance(error, RobotsDisallowed) and getattr(error.decision, "override", None):
            self.excused.add(error.url)
        elif isinstance(error, OriginPaused):
            config = read_config(self.settings)
            if not config.max_refusals or config.max_pause <= PAUSE:
                self.excused.add(error.url)


def _is_obeying(settings: BaseSettings) -> bool:
    # Scrapy's own default of False is no choice of the project's.
    chosen = settings.getpriority("ROBOTSTXT_OBEY") != SETTINGS_PRIORITIES["default"]
    return settings.getbool("ROBOTSTXT_OBEY") or not chosen


def run(opts: argparse.Namespace, settings: Settings) -> int:
    browser, remote = "http" in rendering_schemes(settings), any(map(settings.get, _REMOTE))
    sites: list[Site] = []
    excused: set[str] = set()
    with ExitStack() as open_sites:

        def start(*script: Any) -> Site:
            sites.append(open_sites.enter_context(Site(*script)))
            return sites[-1]

        cases = scenarios(start, browser and not remote)
        confined = isolated(settings, opts, Isolation, _Confinement)
        arguments = {"cases": cases, "sites": sites, "excused": excused}
        crawler = crawl_to_end(confined, _SelfTest, arguments)
    obeying = _is_obeying(crawler.settings)
    tested = [case for case in cases if obeying or not case.about_robots_txt]
    faults = {case.name: case.fault(excused, obeying) for case in tested}
    print(f"{'Case':<26} {'Expected':<20} Result")
    for case in cases:
        result = "skipped: ROBOTSTXT_OBEY is False"
        if case.name in faults:
            result = f"FAILED: {faults[case.name]}" if faults[case.name] else "ok"
        print(f"{case.name:<26} {case.expected:<20} {result}")
    if not browser or remote:
        why = "a remote browser cannot reach these sites" if browser else "none is set for http"
        print(f"{'browser':<26} {'':<20} skipped: {why}")
    failed = sum(map(bool, faults.values()))
    print(f"\n{len(tested) - failed} passed, {failed} failed")
    if not obeying:
        print("ROBOTSTXT_OBEY is False, so robots.txt is ignored and only the throttle was tested.")
    if settings["RFC9309_MODE"] == "observe":
        print("RFC9309_MODE is 'observe', so crawls enforce nothing. This tested 'enforce'.")
    if crawler.get_extension(ThrottleExtension) is None:
        print('The add-on is not enabled. Set ADDONS = {"scrapy_rfc9309.Addon": 100}.')
    elif failed:
        print("Add -L DEBUG to see the crawl.")
    return int(bool(failed))
