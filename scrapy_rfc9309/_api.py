"""What a spider can ask of its crawl."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from ._admission import Attempt, Verdict
from ._base.masking import masked
from ._robots.reservations import page_directives, response_preferences
from ._rules.parser import Decision, Rules
from ._rules.usage import Preference, combine
from ._scrapy.components.extension import crawl_of
from ._stores.orders import Order
from ._throttle.own.live_orders import read_site
from .exceptions import RobotsUnreachable

_NO_ROBOTS_TXT = Decision(allowed=True, reason="only http, https and ftp URLs have a robots.txt")


async def robots_decision(
    spider: Spider, url: str, *, agent: str | Sequence[str] | None = None
) -> Decision:
    """Return the verdict of robots.txt and the overrides for `url`, without requesting it.

    This uses the crawl's copy of robots.txt, and waits for it as a request would.
    """
    verdict = await ask(spider.crawler, Request(url, meta={"robots_agent": agent}))
    return verdict.decision if verdict else _NO_ROBOTS_TXT


async def robots_sitemaps(spider: Spider, url: str) -> list[str]:
    """Return the absolute Sitemap URLs of the origin of `url`, or raise RobotsUnreachable."""
    verdict = await ask(spider.crawler, Request(urljoin(url, "/"), meta={"robots_purpose": ()}))
    if verdict is None:
        return []
    robots, found = _known(verdict).state.robots, []
    if robots.copy:
        for sitemap in Rules.parse(robots.body, ()).sitemaps:
            with suppress(ValueError):
                found.append(urljoin(robots.copy.url, sitemap))
    return list(dict.fromkeys(found))


def robots_directives(spider: Spider, response: Response) -> dict[str, str | None]:
    """Return the X-Robots-Tag and robots meta directives that address the response's agent.

    Names are in lower case. A directive without a value, such as "noindex", maps to None.
    """
    return page_directives(response, crawl_of(spider.crawler).identity.agent_of(response.request))


async def robots_usage(spider: Spider, target: str | Response) -> dict[str, Preference]:
    """Return what the site says about each purpose, for a URL or a response. Nothing is enforced.

    A purpose of which the site says nothing is left out. Only a response has headers and meta
    tags to read. Raises RobotsUnreachable if there is no robots.txt to read yet.
    """
    crawl = crawl_of(spider.crawler)
    response = target if isinstance(target, Response) else None
    request = (response and response.request) or Request("data:,")
    meta = {**request.meta, "robots_purpose": (), "robots_target_url": None}
    url = response.url if response else str(target)
    if response and response.url == request.url:
        url = request.meta.get("robots_target_url") or url
    said = []
    if attempt := _attempt(spider.crawler, request.replace(url=url, meta=meta)):
        _known(await attempt.ask(asking=True))
        said = await attempt.preferences()
    if response:
        said += response_preferences(response, crawl.identity.agent_of(request))
    return combine(said)


async def robots_pause(spider: Spider, url: str, seconds: float, reason: str | None = None) -> None:
    """Pause the site of `url`, as `scrapy robots pause` does, in every crawl on the store.

    Its requests are kept. A longer pause that is in force stays.
    """
    try:
        origin, port = read_site(url)
    except ValueError as error:
        raise ValueError(f"url is {masked(repr(url))}; {error}") from None
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 <= seconds < inf:
        raise ValueError(f"seconds is {seconds!r}; expected a number, 0 or more")
    order = Order.new(origin, port, "pause", seconds, str(reason or ""))
    await crawl_of(spider.crawler).control.give(order)


async def robots_status(spider: Spider) -> dict[str, Any]:
    """Return what `scrapy robots status --format json` gives, as far as it is about this crawl."""
    return await crawl_of(spider.crawler).live.status()


async def ask(crawler: Crawler, request: Request) -> Verdict | None:
    """Return None for a scheme that has no robots.txt."""
    attempt = _attempt(crawler, request)
    return await attempt.ask(asking=True) if attempt else None


def _attempt(crawler: Crawler, request: Request) -> Attempt | None:
    crawl = crawl_of(crawler)
    outgoing = crawl.downloads.describer.describe(request, before_middlewares=True)
    return crawl.admission.attempt(outgoing) if outgoing else None


def _known(verdict: Verdict) -> Verdict:
    robots, request = verdict.state.robots, verdict.request
    if not robots.known:
        cause = f"robots.txt {robots.failure.cause}" if robots.failure else verdict.decision.reason
        raise RobotsUnreachable(request.site_url, request.origin, cause or "")
    return verdict
