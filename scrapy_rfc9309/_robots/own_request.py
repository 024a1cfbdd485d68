"""A spider's own request for a robots.txt that is failing."""

from __future__ import annotations

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from .._rules.status import FetchError
from .sitemaps import is_for_sitemap_spider


def takes_status(crawler: Crawler, request: Request, status: int) -> bool:
    """Whether HttpErrorMiddleware would pass the status to a callback that has a use for it."""
    meta, settings = request.meta, crawler.settings
    if is_for_sitemap_spider(request):
        return False
    if meta.get("handle_httpstatus_all"):
        return True
    if "handle_httpstatus_list" in meta:
        return status in meta["handle_httpstatus_list"]
    allowed = settings.getlist("HTTPERROR_ALLOWED_CODES")
    allowed = getattr(crawler.spider, "handle_httpstatus_list", allowed)
    return settings.getbool("HTTPERROR_ALLOW_ALL") or status in allowed


def failed_response(request: Request, failure: FetchError) -> Response | None:
    """Return what the site answered to the gate's fetch, if that can stand for the request's."""
    page = failure.response
    if not (page and failure.status) or request.method != "GET" or request.meta.get("playwright"):
        return None
    url, headers = request.url, Headers(page.headers)
    kind = responsetypes.from_args(headers, url, body=page.body)
    return kind(url, status=failure.status, headers=headers, body=page.body, flags=["cached"])
