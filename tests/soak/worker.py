"""One process of a drawn project: its spider, its middlewares and a journal of what they saw."""

import _socket
import asyncio
import http.client
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import scrapy
import scrapy_redis.spiders
from scrapy import signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy.settings import Settings
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.asyncio import create_looping_call, is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThread

from scrapy_rfc9309._testing.process import crawl_to_end


class Spider(scrapy.Spider):
    name = "soak"

    async def start(self):
        for key in self.job["start"]:
            yield self.request(key)

    def request(self, key):
        url, meta, _ = self.job["pages"][key]
        return scrapy.Request(url, self.parse, errback=self.failed, meta={"key": key, **meta})

    def parse(self, response):
        key = response.meta["key"]
        self.note("page", key=key, text=response.css("p::text").get())
        yield from map(self.request, self.job["pages"][key][2])

    def failed(self, failure):
        self.note_error(failure.request, failure.value)

    def note_error(self, request, error):
        self.note(
            "error",
            key=request.meta["key"],
            error=type(error).__name__,
            cause=getattr(error, "cause", None),
            text=str(error),
        )

    def note(self, kind, **fields):
        with open(f"{self.job['name']}.journal", "a") as journal:
            print(json.dumps({"kind": kind, **fields}), file=journal)

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.opened, signals.spider_opened)
        crawler.signals.connect(spider.sign, signals.request_reached_downloader)
        return spider

    def sign(self, request):
        """A queued request keeps the User-Agent, with its comment, of whoever tried it first."""
        product = request.headers["User-Agent"].decode().partition(" ")[0]
        request.headers["User-Agent"] = f"{product} {self.settings['USER_AGENT'].partition(' ')[2]}"

    def opened(self):
        self.watch = create_looping_call(self.stop_if_asked)
        self.watch.start(0.05, now=False)

    def stop_if_asked(self):
        """The process presses Ctrl-C itself, so that the signal comes while the spider is open."""
        request = Path(f"{self.job['name']}.stop")
        if request.exists():
            request.unlink()
            signal.raise_signal(signal.SIGINT)

    def closed(self, reason):
        self.watch.stop()
        self.note("closed", reason=reason)


class InlineSpider(Spider):
    """Its links skip the scheduler, as a media pipeline's requests do."""

    async def parse(self, response):
        for request in super().parse(response):
            try:
                linked = await self.crawler.engine.download_async(request)
                if linked.status != 200:
                    raise HttpError(linked)
            except Exception as error:
                self.note_error(request, error)
            else:
                linked.request = request
                await self.parse(linked)


class RedisSpider(Spider, scrapy_redis.spiders.RedisSpider):
    async def start(self):
        """It reads Redis when idle. A batch that was half read here would be lost at a stop."""
        return
        yield

    def make_request_from_data(self, data):
        return self.request(tuple(json.loads(data)))


SPIDERS = {"plain": Spider, "inline": InlineSpider, "redis": RedisSpider}


class Middleware:
    def __init__(self, crawler):
        self.settings = crawler.settings

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)


class Fetch(Middleware):
    """Fetches everything itself and blocks meanwhile, as a Selenium middleware does."""

    def process_request(self, request):
        proxy = request.meta.get("proxy")
        server = urlsplit(proxy or request.url)
        timeout = request.meta.get("download_timeout", self.settings["DOWNLOAD_TIMEOUT"])
        client = http.client.HTTPConnection(server.netloc, timeout=timeout)
        try:
            headers = {"User-Agent": self.settings["USER_AGENT"]}
            client.request("GET", request.url if proxy else server.path, headers=headers)
            reply = client.getresponse()
            body = reply.read() if reply.status == 200 else b""
            return HtmlResponse(request.url, reply.status, reply.getheaders(), body)
        except http.client.HTTPException as error:
            raise OSError(repr(error)) from None
        finally:
            client.close()


class FetchSome(Fetch):
    """Fetches the marked pages, in threads."""

    threads = ThreadPoolExecutor(32)

    async def process_request(self, request):
        if not request.meta.get("marked"):
            return None
        if is_asyncio_available():
            return await asyncio.wrap_future(self.threads.submit(super().process_request, request))
        return await maybe_deferred_to_future(deferToThread(super().process_request, request))


class Rewrite(Middleware):
    def process_request(self, request):
        if "/old/" in request.url:
            return request.replace(url=request.url.replace("/old/", "/"))


class Api(Middleware):
    """Swaps each request for one to a scraping API."""

    def process_request(self, request):
        api = self.settings["SOAK_API"]
        if not request.url.startswith(api):
            url = f"{api}/?{urlencode({'url': request.url})}"
            return request.replace(url=url)

    def process_response(self, request, response):
        url = parse_qs(urlsplit(request.url).query).get("url")
        return response.replace(url=url[0]) if url else response


class Agent(Middleware):
    def process_request(self, request):
        request.headers["User-Agent"] = self.settings["USER_AGENT"].replace("Other", "Example")


class Proxy(Middleware):
    def process_request(self, request):
        if not request.meta.get("playwright"):
            request.meta["proxy"] = self.settings["SOAK_PROXY"]


class StillQueued(IgnoreRequest):
    pass


class Drain:
    """Sends what a persistent queue still holds to the errback."""

    def process_request(self, request):
        raise StillQueued


def resolve_to_loopback(direct):
    """Only the sites' names resolve, and behind a proxy not even they do."""
    getaddrinfo = _socket.getaddrinfo

    def address(host):
        if host == "127.0.0.1" or (direct and str(host).endswith(".test")):
            return "127.0.0.1"
        raise socket.gaierror(socket.EAI_NONAME, f"{host} is not on loopback")

    socket.gethostbyname = address
    _socket.getaddrinfo = lambda host, *more: getaddrinfo(address(host), *more)


def work(job):
    os.chdir(job["folder"])
    with open(f"{job['name']}.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    resolve_to_loopback(direct=not job["proxy"])
    crawl_to_end(Settings(job["settings"]), SPIDERS[job["spider"]], {"job": job})
