"""Runs crawls to their end, on the reactor that the settings name. A process can do so once."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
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
    """Raise what kept the crawl from starting."""
    (outcome,) = crawl_together(settings, [(spider, arguments or {})], prepare)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def crawl_together(
    settings: Settings,
    jobs: Sequence[tuple[type[Spider] | str, dict[str, Any]]],
    prepare: Callable[[Crawler], object] = lambda crawler: None,
) -> list[Crawler | BaseException]:
    """Return, for each spider with its arguments, the crawler or what kept it from starting."""
    on_asyncio = settings["TWISTED_REACTOR"] == _ASYNCIO_REACTOR
    on_asyncio = on_asyncio and not settings.getbool("FORCE_CRAWLER_PROCESS")
    reactorless = not settings.getbool("TWISTED_REACTOR_ENABLED", True)
    process = (AsyncCrawlerProcess if on_asyncio or reactorless else CrawlerProcess)(settings)
    outcomes: dict[int, Crawler | BaseException] = {}
    tasks: dict[int, asyncio.Future[None]] = {}
    for number, (spider, arguments) in enumerate(jobs):
        crawler = outcomes[number] = process.create_crawler(spider)
        prepare(crawler)
        crawl: Any = process.crawl(crawler, **arguments)
        if isinstance(crawl, asyncio.Future):
            tasks[number] = crawl
        else:
            crawl.addErrback(lambda failure, n=number: outcomes.update({n: failure.value}))
    process.start()
    for number, task in tasks.items():
        if task.done() and not task.cancelled() and (error := task.exception()):
            outcomes[number] = error
    return list(outcomes.values())
