"""One process of a drawn project: its spider, its middlewares and a journal of what they saw."""

import _socket
import asyncio
import http.client
import json
import os
import pickle
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import scrapy
import scrapy_redis.spiders
from scrapy import cmdline, signals
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy.pipelines.files import FilesPipeline
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.asyncio import create_looping_call, is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThread
from w3lib.url import add_or_replace_parameter

import scrapy_rfc9309


class Spider(scrapy.Spider):
    name = "soak"

    async def start(self):
        for key in self.job["start"]:
            if self.job["open_files"] and self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield self.request(key)

    def request(self, key):
        self.note("asked", key=key)
        errback = self.failed if self.job["errbacks"] else None
        return scrapy.Request(callback=self.parse, errback=errback, **self.job["requests"][key])

    def parse(self, response):
        key = response.meta["key"]
        if response.status == 202:
            self.note_error(key, HttpError(response, "a challenge"))
            return
        self.note("page", key=key, text=response.css("p::text").get())
        page = self.job["pages"][key]
        yield from map(self.request, page.links)
        if page.files:
            yield {"keys": page.files}

    def failed(self, failure):
        self.note_error(failure.request.meta["key"], failure.value)

    def note_error(self, key, error):
        cause = getattr(error, "cause", None)
        self.note("error", key=key, error=type(error).__name__, cause=cause, text=str(error))

    def note(self, kind, **fields):
        print(json.dumps({"kind": kind, "time": time.monotonic(), **fields}), file=self.journal)

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.opened, signals.spider_opened)
        crawler.signals.connect(spider.sign, signals.request_reached_downloader)
        return spider

    def sign(self, request):
        """A queued request keeps the User-Agent, with its comment, of whoever tried it first."""
        product = request.headers["User-Agent"].decode().partition("(")[0]
        request.headers["User-Agent"] = f"{product}({self.settings['USER_AGENT'].partition('(')[2]}"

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
        stats = {k: v for k, v in self.crawler.stats.get_stats().items() if "rfc9309" in k}
        self.note(
            "closed", reason=reason, stats=str(stats), limits="RFC9309_LIMITS" in self.settings
        )


def is_put_off(error):
    return error.endswith(("the crawl is closing)", "this run cannot wait that long)"))


class InlineSpider(Spider):
    """Its links skip the scheduler, as a media pipeline's requests do."""

    async def parse(self, response):
        for request in super().parse(response):
            try:
                linked = await self.crawler.engine.download_async(request)
                if linked.status != 200:
                    raise HttpError(linked)
            except Exception as error:
                self.note_error(request.meta["key"], error)
                if is_put_off(str(error)):
                    raise  # so that a persistent queue keeps the page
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


class Files(FilesPipeline):
    def get_media_requests(self, item, info):
        return [info.spider.request(key).replace(errback=None) for key in item["keys"]]

    def media_failed(self, failure, request, info):
        info.spider.note_error(request.meta["key"], failure.value)
        return super().media_failed(failure, request, info)

    def item_completed(self, results, item, info):
        for key, (stored, file) in zip(item["keys"], results, strict=True):
            if stored:
                text = scrapy.Selector(text=Path("files", file["path"]).read_text()).css("p::text")
                info.spider.note("page", key=key, text=text.get())
        return item


class Middleware:
    def __init__(self, crawler):
        self.crawler, self.settings = crawler, crawler.settings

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
            client.request(request.method, request.url if proxy else server.path, headers=headers)
            reply = client.getresponse()
            body = reply.read() if reply.status < 300 else b""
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
        if "/was/" in request.url:
            return request.replace(url=request.url.replace("/was/", "/"))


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


class Sign(Middleware):
    def process_request(self, request):
        request.headers["X-Made-At"] = str(time.monotonic())


class Translate(Middleware):
    """Knows what the site means by "Access denied"."""

    def process_response(self, request, response):
        if b"Access denied" in response.body:
            return response.replace(status=429, headers={"Retry-After": "1"})
        return response


MIDDLEWARES = {
    "fetch": Fetch,
    "fetch-some": FetchSome,
    "rewrite": Rewrite,
    "api": Api,
    "agent": Agent,
    "sign": Sign,
    "translate": Translate,
}


class Keys(Middleware):
    def process_request(self, request):
        if "addedheader" in self.settings["SOAK_SECRETS"]:
            request.headers["X-Partner"] = "s3cret-addedheader"
        if "addedquery" in self.settings["SOAK_SECRETS"] and "api_key=" not in request.url:
            url = add_or_replace_parameter(request.url, "api_key", "s3cret-addedquery")
            return request.replace(url=url)


class Proxy(Middleware):
    def process_request(self, request):
        wanted = self.settings["SOAK_PROXY_ALL"] or request.meta.get("use_proxy")
        if wanted and not request.meta.get("playwright"):
            request.meta["proxy"] = self.settings["SOAK_PROXY"]


class Drain(Middleware):
    """Notes what a persistent queue still holds."""

    def process_request(self, request):
        item = request.meta.get("_rfc9309_item")  # stands for its files
        for key in pickle.loads(item)["keys"] if item else [request.meta["key"]]:
            self.crawler.spider.note("queued", key=key)
        raise IgnoreRequest


def _resolve_to_loopback():
    """Only the sites' names resolve."""
    getaddrinfo = _socket.getaddrinfo

    def address(host):
        name = host.decode() if isinstance(host, bytes) else host
        if name == "127.0.0.1" or name.rstrip(".").endswith(".test"):
            return "127.0.0.1"
        raise socket.gaierror(socket.EAI_NONAME, f"{host} is not on loopback")

    socket.gethostbyname = address
    _socket.getaddrinfo = lambda host, *more: getaddrinfo(address(host), *more)


def _move_in(folder, output):
    os.chdir(folder)
    with open(output, "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    _resolve_to_loopback()


def work(job):
    _move_in(job["folder"], f"{job['name']}.log")
    settings = job["settings"]
    if not hasattr(scrapy_rfc9309, "robots_pause"):  # a release from before own limits
        settings.pop("RFC9309_LIMITS", None)
    if job["open_files"]:
        resource.setrlimit(resource.RLIMIT_NOFILE, (job["open_files"],) * 2)
    process = (CrawlerProcess if "TWISTED_REACTOR" in settings else AsyncCrawlerProcess)(settings)
    with open(f"{job['name']}.journal", "w", buffering=1) as journal:
        process.crawl(SPIDERS[job["spider"]], job=job, journal=journal)
        process.start()


def report(folder):
    _move_in(folder, "report.txt")
    cmdline.execute(["scrapy", "robots", "report", "audit.jsonl"])
