"""Questions that a spider can put to its crawl."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response

from .._core.directives import read_directives
from .._core.origins import origin_of
from .._core.rules import Decision, Rules
from ..exceptions import RobotsUnreachable
from .asker import Asker
from .crawl import Crawl
from .extension import crawl_of

_NOT_HTTP = Decision(allowed=True, reason="only http and https URLs have a robots.txt")


async def robots_decision(
    spider: Spider, url: str, *, agent: str | Sequence[str] | None = None
) -> Decision:
    """Return the verdict of robots.txt and the overrides for `url`, without requesting it.

    This uses the crawl's copy of robots.txt, and waits for it as a request would.
    """
    decision, _ = await ask(crawl_of(spider.crawler), Request(url, meta={"robots_agent": agent}))
    return decision


async def robots_sitemaps(spider: Spider, url: str) -> list[str]:
    """Return the absolute Sitemap URLs of the origin of `url`, or raise RobotsUnreachable."""
    _, asker = await ask(crawl_of(spider.crawler), Request(urljoin(url, "/")))
    if asker is None:
        return []
    robots = asker.state.robots
    if not robots.known:
        cause = robots.failure.cause if robots.failure else "has not answered"
        raise RobotsUnreachable(url, asker.state.origin, f"robots.txt {cause}")
    found = []
    if robots.copy:
        for sitemap in Rules.parse(robots.copy.body, ()).sitemaps:
            with suppress(ValueError):
                found.append(urljoin(robots.copy.url, sitemap))
    return list(dict.fromkeys(found))


def robots_directives(spider: Spider, response: Response) -> dict[str, str | None]:
    """Return the X-Robots-Tag and robots meta directives that address the response's agent.

    Names are in lower case. A directive without a value, such as "noindex", maps to None.
    """
    agent = crawl_of(spider.crawler).identity.agent_of(response.request)
    headers = [value.decode("latin-1") for value in response.headers.getlist("X-Robots-Tag")]
    tags = response.xpath("//meta[@name][@content]") if isinstance(response, HtmlResponse) else []
    return read_directives(headers, [(t.attrib["name"], t.attrib["content"]) for t in tags], agent)


async def ask(crawl: Crawl, request: Request) -> tuple[Decision, Asker | None]:
    agent, origin = crawl.identity.agent_of(request), origin_of(request.url)
    if origin is None:
        return _NOT_HTTP, None
    asker = Asker(crawl.timing, request.url, crawl.origins[origin], request, agent)
    return await crawl.gate.decide(asker), asker
