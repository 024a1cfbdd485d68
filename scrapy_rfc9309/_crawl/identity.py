"""Which agent a request speaks as, and which overrides its crawl has."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler

from .._core.agents import Agent, agent_in, read_agent
from .._core.overrides import Override, read_overrides
from .._settings import Config
from .log import Log


class Identity:
    def __init__(self, crawler: Crawler, config: Config, log: Log) -> None:
        self._crawler, self._config, self._log = crawler, config, log
        self.overrides = config.overrides
        self._warned: set[Agent] = set()
        headers = crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")
        self._default_header = Request("data:,", headers=headers).headers.get(b"User-Agent")

    def read_spider(self) -> None:
        """Check the spider's attributes. Raise ValueError if one is bad."""
        self._spiders_agent()
        theirs = getattr(self._crawler.spider, "robots_overrides", None)
        self.overrides = self._config.overrides + read_overrides(theirs, "robots_overrides")

    def overrides_for(self, agent: Agent, origin: str) -> list[Override]:
        return [override for override in self.overrides if override.selects(agent, origin)]

    def user_agent(self, request: Request | None = None) -> str:
        """Return the header that Scrapy's own middlewares would send."""
        header = (request and request.headers.get(b"User-Agent")) or self._default_header
        if header:
            return header.decode("latin-1")
        return (
            getattr(self._crawler.spider, "user_agent", self._crawler.settings["USER_AGENT"]) or ""
        )

    def agent_of(self, request: Request | None = None) -> Agent:
        header = self.user_agent(request)
        chosen = request.meta.get("robots_agent") if request else None
        agent = read_agent(chosen, "meta robots_agent") if chosen is not None else None
        agent = agent or self._spiders_agent() or self._config.agent
        if agent is None:
            return agent_in(header)
        if agent not in self._warned and not any(each.lower() in header.lower() for each in agent):
            self._warned.add(agent)
            self._log.warning(
                f"The product token {agent[0]!r} is not in the User-Agent {header!r}, so sites "
                "cannot tell which group of their robots.txt this crawler obeys (RFC 9309 §2.2.1)"
            )
        return agent

    def _spiders_agent(self) -> Agent | None:
        chosen = getattr(self._crawler.spider, "robots_agent", None)
        return None if chosen is None else read_agent(chosen, "The spider's robots_agent")
