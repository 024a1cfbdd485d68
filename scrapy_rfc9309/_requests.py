"""The description of a request that the admission works from."""

from __future__ import annotations

import time
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Headers

from ._base.origins import origin_of
from ._base.retry_after import retry_after
from ._rules.agents import Agent
from .exceptions import RobotsUnreachable

REDIRECTS = frozenset({301, 302, 303, 307, 308})
IDEMPOTENT = frozenset({"DELETE", "GET", "HEAD", "OPTIONS", "PUT", "TRACE"})  # RFC 9110 §9.2.2


class Kind(Enum):
    PAGE = auto()
    #: What a rendered page loads. It honours pauses, and owes no Crawl-delay.
    SUBRESOURCE = auto()
    #: Our fetch of robots.txt. It needs no verdict, and owes no Crawl-delay.
    ROBOTS = auto()
    #: Our fetch of tdmrep.json. It is gated and paced as a page, but not counted as one.
    TDMREP = auto()


class OutgoingRequest(NamedTuple):
    url: str
    #: What is judged. It differs from `url` if a scraping API fetches the page for us.
    site_url: str
    origin: str  # of `site_url`
    agent: Agent
    #: Lends its proxy, login and User-Agent to a fetch of robots.txt.
    source: Request
    kind: Kind = Kind.PAGE
    via: str = "http"
    bypass: bool = False  # dont_obey_robotstxt
    purposes: tuple[str, ...] = ()
    #: How often the site has refused this request before.
    refusals: int = 0
    #: A delay of this request alone, such as the Retry-After of the redirect that led to it.
    not_before: float = 0
    #: `site_url` as the download handler will spell it, if that differs.
    respelt: str | None = None
    #: The HTTP cache will answer, so nothing is sent.
    cached: bool = False
    #: The project's downloader middlewares have yet to see it, and may drop it.
    before_middlewares: bool = False
    #: They have seen it, and let it go.
    passed_middlewares: bool = False
    #: A middleware may yet give it a key, so limits that go by keys must wait for the last check.
    credential_not_yet_known: bool = False
    #: `not_before` comes from `robots_delay`, and not from the site.
    own_delay: bool = False
    #: The Scrapy request that is sent, if that is not `source`.
    carrier: Request | None = None


def checked_origin(url: str) -> str | None:
    """Return None for a scheme that has no robots.txt."""
    try:
        return origin_of(url)
    except ValueError as error:
        raise RobotsUnreachable(url, "", f"the URL has no usable origin: {error}") from None


def header(headers: Headers, name: str) -> str | None:
    values = headers.getlist(name)
    return b", ".join(values).decode("latin-1") if values else None


def retry_after_in(headers: Headers) -> float | None:
    values = [value.decode("latin-1") for value in headers.getlist("Retry-After")]
    if not values:
        return None
    date = headers.get("Date")
    return retry_after(values, date.decode("latin-1") if date else None, time.time())
