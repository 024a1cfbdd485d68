"""The downloader middlewares. Each passes one step to the request's `Download`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from ..downloader.download import Download
from .extension import crawl_of
from .settings import has_foreign_middlewares, yield_to_subclass

if TYPE_CHECKING:
    from typing_extensions import Self


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        yield_to_subclass(crawler.settings, "DOWNLOADER_MIDDLEWARES", type(self))
        self._crawl = crawl_of(crawler)

    def _download_of(self, request: Request) -> Download | None:
        return self._crawl.downloads.find(request) if self._crawl.has_downloader else None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


class RobotsMiddleware(_Middleware):
    """Lets a request pass only if robots.txt allows it (RFC 9309). `Addon` enables it."""

    async def process_request(self, request: Request) -> Request | Response | None:
        crawl = self._crawl
        if download := self._download_of(request):
            return await download.first_look()
        # The project's downloader has passed on a request of its own. The last check paces it.
        crawl.ensure_downloader()
        if outgoing := crawl.downloads.describer.describe(request, before_middlewares=True):
            attempt = crawl.admission.attempt(outgoing, recorded=True)
            await attempt.ask()
            attempt.enforce()
        return None


class RefusalMiddleware(_Middleware):
    """Keeps a 429 from RetryMiddleware, and a forbidden or reserved page from its callback."""

    async def process_response(self, request: Request, response: Response) -> Any:
        download = self._download_of(request)
        return await download.check(response) if download else response


class ResponseMiddleware(_Middleware):
    """Is the first to see a response that another middleware has fetched or taken from a cache."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not has_foreign_middlewares(settings) and not settings.getbool("HTTPCACHE_ENABLED"):
            raise NotConfigured
        super().__init__(crawler)

    def process_response(self, request: Request, response: Response) -> Response:
        if download := self._download_of(request):
            download.received(response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if download := self._download_of(request):
            download.raised(exception)
