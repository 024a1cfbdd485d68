"""Telling a sitemap from a page."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from w3lib.url import safe_url_string

from .._rules.parser import Rules
from .._rules.policy import is_robots_txt
from .._rules.records import to_utf8
from .._rules.robots_state import RobotsState
from .inflate import inflate

_HEAD = 16384
_FIRST_ELEMENT = re.compile(rb"<!--.*?(?:-->|\Z)|<(?:[\w.-]+:)?([A-Za-z][\w.-]*)", re.DOTALL)


def is_for_sitemap_spider(request: Request | None) -> bool:
    """Whether the callback is SitemapSpider's own, or replaces that."""
    return getattr(request and request.callback, "__name__", "") in vars(SitemapSpider)


def is_sitemap(response: Response, robots: RobotsState | None) -> bool:
    """Whether the spider, the body or the origin's robots.txt says that a response lists pages."""
    request = response.request
    if (
        is_for_sitemap_spider(request)
        or is_robots_txt(response.url)
        or _is_xml_sitemap(response.body)
    ):
        return True
    urls = {response.url, *(request.meta.get("redirect_urls", ()) if request else ())}
    return robots is not None and not urls.isdisjoint(_listed(robots))


def _is_xml_sitemap(body: bytes) -> bool:
    try:
        head = to_utf8(inflate(body, "", _HEAD)[:_HEAD])
    except ValueError:
        return False
    root = next(filter(None, (found[1] for found in _FIRST_ELEMENT.finditer(head))), None)
    return root in (b"urlset", b"sitemapindex")


def _listed(robots: RobotsState) -> list[str]:
    found = []
    if robots.copy:
        for sitemap in Rules.parse(robots.body, ()).sitemaps:
            with suppress(ValueError):
                found.append(safe_url_string(urljoin(robots.copy.url, sitemap)))
    return found
