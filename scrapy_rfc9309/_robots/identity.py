"""Which agent a request speaks as, for which purposes, and which overrides its crawl has."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler

from .._base.log import Log
from .._rules.agents import Agent, agent_in, key_of, keys_of, read_agent
from .._rules.overrides import Override, overrides_at, read_overrides
from .._rules.usage import read_purposes
from .._settings import Config
from .._throttle.own.entries import Entry, read_limits

# Each agent has its own reading of each robots.txt. So that a middleware which rotates thousands
# of browsers' headers does not multiply those, all but the first few headers are just "Mozilla".
_MOST_EXACT_HEADERS = 4


class Identity:
    def __init__(self, crawler: Crawler, config: Config, log: Log) -> None:
        self.crawler, self._config, self._log = crawler, config, log
        self.overrides = config.overrides
        self.purposes = config.purposes
        self.limits: list[Entry] = []
        self._warned: set[Agent] = set()
        self._exact_headers: set[str] = set()
        headers = crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")
        self._default_header = Request("data:,", headers=headers).headers.get(b"User-Agent")
        self._setting = crawler.settings["USER_AGENT"]

    def read_spider(self) -> None:
        """Check the spider's attributes. Raise ValueError if one is bad."""
        spider = self.crawler.spider
        self.named_agent()
        theirs = getattr(spider, "robots_overrides", None)
        self.overrides = self._config.overrides + read_overrides(theirs, "robots_overrides")
        self.limits = read_limits(self._config.limits, "RFC9309_LIMITS")
        self.limits += read_limits(getattr(spider, "robots_limits", None), "robots_limits")
        if (purposes := getattr(spider, "robots_purpose", None)) is not None:
            self.purposes = read_purposes(purposes, "The spider's robots_purpose")

    def overrides_for(self, agent: Agent, origin: str) -> list[Override]:
        return overrides_at(self.overrides, agent, origin)

    def purposes_of(self, request: Request) -> tuple[str, ...]:
        chosen = request.meta.get("robots_purpose")
        return self.purposes if chosen is None else read_purposes(chosen, "meta robots_purpose")

    def user_agent(self, request: Request | None = None) -> str:
        """Return the header that Scrapy's own middlewares would send."""
        own = headers.get(b"User-Agent") if request and (headers := request.headers) else None
        if header := own or self._default_header:
            return header.decode("latin-1")
        return getattr(self.crawler.spider, "user_agent", self._setting) or ""

    def named_agent(self, request: Request | None = None) -> Agent | None:
        """Return the agent that the project names, or None if the User-Agent decides."""
        if request and (chosen := request.meta.get("robots_agent")) is not None:
            return read_agent(chosen, "meta robots_agent")
        if (chosen := getattr(self.crawler.spider, "robots_agent", None)) is not None:
            return read_agent(chosen, "The spider's robots_agent")
        return self._config.agent

    def agent_of(self, request: Request | None = None) -> Agent:
        agent = self.named_agent(request)
        if agent is not None:
            return agent
        header = self.user_agent(request)
        exact = self._exact_headers
        if header not in exact and len(exact) < _MOST_EXACT_HEADERS:
            exact.update((self.user_agent(), header))
        return agent_in(header, exact=header in exact)

    def check_user_agent(self, agent: Agent, request: Request) -> None:
        """Warn if a request that is about to leave does not show the agent that it obeys."""
        if agent and agent not in self._warned and self.named_agent(request):
            header = self.user_agent(request)
            if not any(key in key_of(header) for key in keys_of(agent)):
                self._warned.add(agent)
                self._log.warning(
                    f"The product token {agent[0]!r} is not in the User-Agent {header!r}, so "
                    "sites cannot tell which group of their robots.txt this crawler obeys "
                    "(RFC 9309 §2.2.1)"
                )
