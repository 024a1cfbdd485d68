"""Running one crawl to its end, on whichever reactor the settings name."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.settings import Settings

_ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


def crawl_to_end(
    settings: Settings,
    spider: type[Spider] | str,
    arguments: dict[str, Any] | None = None,
    prepare: Callable[[Crawler], object] = lambda crawler: None,
) -> Crawler:
    """Works once in a process. Raises what kept the crawl from starting."""
    on_asyncio = settings["TWISTED_REACTOR"] == _ASYNCIO_REACTOR
    on_asyncio = on_asyncio and not settings.getbool("FORCE_CRAWLER_PROCESS")
    reactorless = not settings.getbool("TWISTED_REACTOR_ENABLED", True)
    process = (AsyncCrawlerProcess if on_asyncio or reactorless else CrawlerProcess)(settings)
    crawler = process.create_crawler(spider)
    prepare(crawler)
    outcome: Any = process.crawl(crawler, **(arguments or {}))
    errors: list[BaseException | None] = []
    if not isinstance(outcome, asyncio.Future):
        outcome.addErrback(lambda failure: errors.append(failure.value))
    process.start()
    if isinstance(outcome, asyncio.Future) and outcome.done() and not outcome.cancelled():
        errors.append(outcome.exception())
    if errors and errors[0]:
        raise errors[0]
    return crawler
