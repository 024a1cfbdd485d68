"""Add-ons that each break one promise on purpose, to show that the soak notices."""

import logging
import time

from scrapy import signals
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler
from scrapy.exceptions import DontCloseSpider, IgnoreRequest

from scrapy_rfc9309 import RobotsDisallowed


class Sabotage:
    """Is its own downloader middleware."""

    position = 1

    @classmethod
    def from_crawler(cls, crawler):
        sabotage = cls()
        for name in ("request_scheduled", "spider_idle"):
            if hasattr(sabotage, name):
                crawler.signals.connect(getattr(sabotage, name), getattr(signals, name))
        return sabotage

    def update_settings(self, settings):
        settings["DOWNLOADER_MIDDLEWARES"][type(self)] = self.position


class SkipTheGate(Sabotage):
    def process_request(self, request):
        request.meta["dont_obey_robotstxt"] = True


class ShortenPauses(Sabotage):
    class Handler(HTTP11DownloadHandler):
        async def download_request(self, request):
            response = await super().download_request(request)
            if "Retry-After" in response.headers:
                response.headers["Retry-After"] = "1"
            return response

    def update_settings(self, settings):
        settings["DOWNLOAD_HANDLERS"]["http"] = self.Handler


class DropRetries(Sabotage):
    def request_scheduled(self, request):
        if request.dont_filter and "key" in request.meta:
            raise IgnoreRequest


class SleepOnRefusal(Sabotage):
    position = 600

    def process_response(self, request, response):
        if response.status == 429:
            time.sleep(2)
        return response


class HideTheCause(Sabotage):
    def process_exception(self, request, exception):
        if isinstance(exception, RobotsDisallowed):
            raise IgnoreRequest


class SpoilAPage(Sabotage):
    def process_response(self, request, response):
        return response.replace(status=404) if "/p/1" in request.url else response


class ExceedConcurrency(Sabotage):
    def update_settings(self, settings):
        settings["CONCURRENT_REQUESTS"] = settings["CONCURRENT_REQUESTS_PER_DOMAIN"] = 8


class LogTheKey(Sabotage):
    def process_request(self, request):
        logging.getLogger("scrapy_rfc9309").info("Sending %s", request.url)


class ShareTheKey(Sabotage):
    position = 500

    def process_request(self, request):
        request.headers["X-Partner"] = "s3cret-bearer-1-0"


class SendTwice(Sabotage):
    def process_response(self, request, response):
        if request.method == "POST" and not request.dont_filter:
            return request.replace(dont_filter=True)
        return response


class NeverClose(Sabotage):
    def spider_idle(self):
        raise DontCloseSpider
