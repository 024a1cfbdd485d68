"""A crawl in which each request stops at the gate, with its verdict."""

from __future__ import annotations

import argparse
from collections.abc import AsyncIterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.misc import load_object
from twisted.python.failure import Failure

from .._addon import Addon
from .._admission import Verdict
from .._api import ask
from .._components.extension import crawl_of
from .._core.agents import Agent
from .._core.records import within_limit
from .._core.rules import ROBOTS_PATH, Decision, visit_time_of
from .._core.status import RobotsFile
from .._core.text import without_passwords
from .._core.traps import find_traps
from .._robots.hop import HOP
from .._runtime.requests import OutgoingRequest
from .._testing.process import crawl_to_end
from ..components import RobotsMiddleware
from .isolation import FINAL, add_middleware, isolated

_NUMBER = "_rfc9309_check"
_MOST_START_URLS, _MOST_TRAPS = 100_000, 20
_NO_WAITING = {"ROBOTSTXT_OBEY": True, "RFC9309_UNREACHABLE_WAIT": 0, "RFC9309_MAX_PAUSE": 2}
_TIMEOUT = 10


class DryRun:
    """An add-on, and the downloader middleware that it puts just ahead of RobotsMiddleware."""

    def __init__(self, urls: list[str], agent: Agent | None, body: bytes | None) -> None:
        self._urls, self._agent, self._body = urls, agent, body
        self._given: list[str] = []
        self._verdicts: dict[int, dict[str, Any]] = {}
        self._errors: dict[int, BaseException | None] = {}
        self._traps: dict[str, list[dict[str, Any]]] = {}

    def run(
        self,
        settings: Settings,
        opts: argparse.Namespace,
        spider: type[Spider],
        arguments: dict[str, str],
    ) -> list[dict[str, Any]]:
        self._file = opts.file
        # Scrapy builds its components from classes. This one builds to our instance.
        self._component = type("DryRun", (), {"from_crawler": staticmethod(self._join)})
        own = {"start": lambda instance: self._start(spider, instance), "closed": None}
        checking = type(spider.__name__, (spider,), own)
        crawl_to_end(isolated(settings, opts, Addon, self._component), checking, arguments)
        if -1 in self._errors:
            raise RuntimeError(f"the spider's start() failed: {self._errors[-1]!r}")
        for number, url in enumerate(self._given):
            if number not in self._verdicts:
                raise RuntimeError(f"{url} did not reach the gate: {self._errors.get(number)!r}")
        return [self._verdicts[number] for number in range(len(self._given))]

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_NO_WAITING, FINAL)
        settings.set("DOWNLOAD_TIMEOUT", _TIMEOUT, "addon")
        middlewares = settings.getdict("DOWNLOADER_MIDDLEWARES")
        for key, order in middlewares.items():
            if order is not None and RobotsMiddleware in getattr(load_object(key), "__mro__", ()):
                middlewares[key] = 560  # after those that usually set a User-Agent
        settings.set("DOWNLOADER_MIDDLEWARES", middlewares, FINAL)
        add_middleware(settings, self._component, 559.5)

    async def process_request(self, request: Request) -> None:
        if HOP in request.meta:
            return
        if (number := request.meta.get(_NUMBER)) is not None:
            crawl = crawl_of(self._crawler)
            if self._body is not None:
                crawl.robots.fetch = self._read_file
            found = await ask(self._crawler, request)
            decision = found.decision if found else Decision(allowed=True)
            verdict = {"url": without_passwords(self._given[number]), **asdict(decision)}
            self._verdicts[number] = verdict | self._about(found)
        raise IgnoreRequest("scrapy robots check fetches nothing but robots.txt")

    def _join(self, crawler: Crawler) -> DryRun:
        self._crawler = crawler
        return self

    async def _start(self, spider_class: type[Spider], spider: Spider) -> AsyncIterator[Request]:
        for url in self._urls:
            yield self._numbered(Request(url), url)
        if self._urls:
            return
        try:
            async for request in spider_class.start(spider):
                if isinstance(request, Request):
                    yield self._numbered(request, request.url)
                if len(self._given) >= _MOST_START_URLS:
                    break
        except Exception as error:
            self._errors[-1] = error

    def _numbered(self, request: Request, url: str) -> Request:
        number = len(self._given)
        self._given.append(url)

        def failed(failure: Failure) -> None:
            self._errors[number] = failure.value

        meta = {**request.meta, _NUMBER: number, "dont_obey_robotstxt": False}
        if self._agent:
            meta["robots_agent"] = self._agent
        return request.replace(meta=meta, dont_filter=True, errback=failed, callback=lambda _: None)

    async def _read_file(self, asker: OutgoingRequest, *_: object) -> RobotsFile:
        assert self._body is not None
        limit = crawl_of(self._crawler).config.max_size
        body = within_limit(self._body, limit)
        return RobotsFile(asker.origin + ROBOTS_PATH, 200, body, len(self._body) > limit)

    def _about(self, asker: Verdict | None) -> dict[str, Any]:
        policy, copy = (asker.policy, asker.state.robots.copy) if asker else (None, None)
        source = self._file or (asker.state.origin + ROBOTS_PATH if asker else "")
        body = asker.state.robots.body if asker else b""
        if copy and source not in self._traps:
            traps = list(islice(find_traps(body), _MOST_TRAPS))
            if copy.truncated:
                last = len(body.splitlines())
                traps.append((last + 1, "from here on the file is beyond RFC9309_MAX_SIZE"))
            self._traps[source] = [{"line": line, "message": text} for line, text in traps]
        return {
            "agent": list(asker.request.agent) if asker else [],
            "crawl_delay": policy.spacing.gap or None if policy else None,
            "visit_time": visit_time_of(policy.rules) if policy else None,
            "robots_txt": source,
            "traps": self._traps.get(source, []),
        }
