"""Scrapy's own interface to a robots.txt: ROBOTSTXT_PARSER and the `robots_parsed` signal."""

from __future__ import annotations

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import to_unicode

from .._rules.parser import Rules
from .._rules.policy import ForeignParser
from .._settings import Config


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


class Parsers:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler, self._config = crawler, config

    def build(self, body: bytes) -> ForeignParser | None:
        """Return the project's own parser, if it has one."""
        path = self._config.parser
        return build_from_crawler(load_object(path), self._crawler, body) if path else None

    async def parse(self, body: bytes, request: Request) -> ForeignParser | None:
        parser, signal = self.build(body), getattr(signals, "robots_parsed", None)
        if signal and self._config.enforcing:  # older Scrapy lacks it
            await self._crawler.signals.send_catch_log_async(
                signal, robotparser=parser or ParsedRobots(body), request=request
            )
        return parser
