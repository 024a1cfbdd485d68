"""The downloader middlewares: one asks the gate, the other repeats refused requests."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from .._core.policy import is_robots_txt
from .._core.status import Meaning, meaning_of
from .extension import crawl_of
from .flight import Flight, HandBack

if TYPE_CHECKING:
    from typing_extensions import Self


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawl = crawl_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


class RobotsMiddleware(_Middleware):
    """Lets a request pass only if robots.txt allows it (RFC 9309). `Addon` enables it."""

    async def process_request(self, request: Request) -> Request | Response | None:
        crawl = self._crawl
        flight = crawl.downloads.flights.get(request)
        if flight is None or flight.hop:
            return None
        try:
            await crawl.downloads.check(flight)
        except HandBack:
            return crawl.downloads.hand_back(flight)
        return _from_copy(flight) if is_robots_txt(request.url) else None


class RefusalMiddleware(_Middleware):
    async def process_response(self, request: Request, response: Response) -> Request | Response:
        downloads = self._crawl.downloads
        flight = downloads.flights.get(request)
        if flight is None or not flight.refused or request.meta.get("dont_retry"):
            return response
        if for_the_scheduler := downloads.count_refusal(flight):
            return for_the_scheduler
        flight.again = True
        return request


def _from_copy(flight: Flight) -> Response | None:
    """Answer a spider's own request for robots.txt with the file that the gate has fetched."""
    copy, request = flight.state.robots.copy, flight.request
    if copy is None or copy.truncated or meaning_of(copy.status) is Meaning.REDIRECT:
        return None
    if flight.policy is None or request.method != "GET" or request.meta.get("playwright"):
        return None
    return TextResponse(
        request.url,
        status=copy.status,
        headers={"Content-Type": "text/plain"},
        body=copy.body,
        flags=["cached"],
    )
