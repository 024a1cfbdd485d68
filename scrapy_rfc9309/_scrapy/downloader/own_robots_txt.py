"""Answering a spider's own request for robots.txt with the file that the gate has fetched."""

from __future__ import annotations

from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response, TextResponse

from ..._admission import Verdict
from ..._rules.status import Meaning, meaning_of


def copy_of_robots_txt(request: Request, verdict: Verdict) -> Response | None:
    if verdict.response:
        return verdict.response
    if not verdict.policy or request.method != "GET" or request.meta.get("playwright"):
        return None
    robots = verdict.state.robots
    copy = robots.copy
    if copy is None or copy.truncated or meaning_of(copy.status) is Meaning.REDIRECT:
        return None
    # A relative Sitemap counts from where the file was found, and SitemapSpider wants the name.
    url, headers = urljoin(copy.url, "robots.txt"), {"Content-Type": "text/plain"}
    return TextResponse(url, copy.status, headers, robots.body, flags=["cached"])
