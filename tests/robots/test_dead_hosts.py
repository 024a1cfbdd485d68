"""A host that restarts or does not exist, an outage, and faults of our own machine."""

import errno
import gzip
import logging
import os
import sqlite3
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from scrapy import signals
from scrapy.spiders import SitemapSpider
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309 import RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from ..browsing import render
from ..support import PRIVATE, crawl, finish, free_port, once, pages, redirect, start
from .test_gate import NO_WAIT

STOCK = {"ADDONS": {}, "ROBOTSTXT_OBEY": True}
STORE = {"RFC9309_STORE": "sqlite:///store.sqlite"}
HANDLERS = {
    "twisted": ("twisted", "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"),
    "aiohttp": ("aiohttp", "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"),
    "httpx": ("httpx", "scrapy.core.downloader.handlers._httpx.HttpxDownloadHandler"),
    "curl": ("curl_cffi", "scrapy_impersonate.ImpersonateDownloadHandler"),
}


@pytest.fixture(params=HANDLERS)
def handler(request):
    library, path = HANDLERS[request.param]
    if not (find_spec(library) and find_spec(path.rpartition(".")[0])):
        pytest.skip(f"{path} is not installed")
    meta = {"impersonate": "chrome"} if request.param == "curl" else {}
    return {"DOWNLOAD_HANDLERS": {"http": path, "https": path}, "meta": meta}


@pytest.fixture
def no_stock_log(monkeypatch):
    stock_log = logging.getLogger("scrapy.downloadermiddlewares.robotstxt")
    monkeypatch.setattr(stock_log, "disabled", True)  # it logs a traceback


class Rules(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(PRIVATE.encode())

    def log_message(self, *_):
        pass


class Host:
    """Refuses connections until it is opened, and counts the tries at it."""

    def __init__(self, stack):
        self.port, self.tries, self.opens_after, self._stack = free_port(), 0, None, stack

    def url(self, path):
        return f"http://127.0.0.1:{self.port}{path}"

    def watch(self, crawler):
        crawler.signals.connect(self.count, signals.request_left_downloader)

    def count(self):
        self.tries += 1
        if self.tries == self.opens_after:
            server = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", self.port), Rules))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            self._stack.callback(server.shutdown)


@pytest.fixture
def host():
    with ExitStack() as stack:
        yield lambda: Host(stack)


def test_a_dead_link_fails_as_in_scrapy_under_every_handler(host, handler, no_stock_log):
    typo = host()
    (theirs,) = crawl([typo.url("/")], RETRY_TIMES=0, **STOCK, **handler).error_types()
    outcome = crawl(pages(typo, 20), prepare=typo.watch, RETRY_TIMES=0, **handler)
    assert outcome.error_types() == [theirs] * 20 and 1 < typo.tries <= 21


def test_a_dead_link_counts_once_and_is_summed_up(host, caplog):
    typo = host()
    outcome = crawl(pages(typo, 3), RETRY_TIMES=1, RFC9309_AUDIT_LOG="audit.jsonl")
    assert outcome.stats["rfc9309/unreachable"] == outcome.stats["retry/max_reached"] == 3
    assert outcome.stats["finish_reason"] == "robots_unreachable"
    assert Path("audit.jsonl").read_text().count('"verdict":"unreachable"') == 3
    warnings = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    first, last = [each for each in warnings if "connection was refused" in each]
    assert first.startswith(typo.url(": robots.txt")) and "gave up 3 requests" in last


def test_dead_links_that_are_most_of_a_crawl_give_its_finish_reason(host, site):
    outcome = crawl([site().url(), *pages(host(), 2)], RETRY_TIMES=0)
    assert outcome.stats["finish_reason"] == "robots_unreachable"


@pytest.mark.parametrize("reply", [Reply(delay=5), Reply(fault="reset")])
def test_a_silent_host_fails_as_in_scrapy_once_the_wait_is_over(site, reply, no_stock_log):
    shop, brief = site(reply, {"*": reply}), {"DOWNLOAD_TIMEOUT": 0.2, "RETRY_TIMES": 0}
    theirs = crawl([shop.url()], **STOCK, **brief).error_types()
    shop.hits = []
    outcome = crawl([shop.url()], RFC9309_UNREACHABLE_WAIT=0.3, **brief)
    assert outcome.error_types() == theirs and not shop.pages


def test_a_time_out_that_another_worker_met_is_no_ignored_request(site):
    shop, brief = site(Reply(delay=5)), {"DOWNLOAD_TIMEOUT": 1, **NO_WAIT, **STORE}
    crawls = [start([shop.url()], **brief) for _ in range(2)]
    first, second = (finish(*each).error_types() for each in crawls)
    assert first == second and "Timeout" in first[0].__name__ and len(shop.robots_hits) == 1


def test_a_site_that_redirects_robots_txt_to_a_dead_host_has_answered(host, site):
    shop = site(redirect(host().url("/robots.txt")))
    assert crawl([shop.url()], RETRY_TIMES=0).error_types() == [RobotsUnreachable]


def test_a_restart_is_outlasted_under_every_handler(host, handler):
    shop = host()
    shop.opens_after = 4
    urls = [*pages(shop, 30), shop.url("/private")]
    outcome = crawl(urls, prepare=shop.watch, RETRY_TIMES=1, **handler)
    assert sorted(outcome.fetched) == sorted(pages(shop, 30))


@pytest.mark.parametrize(("refusals", "job"), [(5, {}), (6, {}), (None, {"JOBDIR": "job"})])
def test_a_dead_host_costs_no_more_than_it_costs_scrapy(host, refusals, job, no_stock_log):
    results = []
    for settings in (STOCK, job):
        shop = host()
        shop.opens_after = refusals
        slow = {"DOWNLOAD_DELAY": 0.01, "CONCURRENT_REQUESTS": 1, "RETRY_TIMES": 1}
        outcome = crawl(pages(shop, 3), prepare=shop.watch, **slow, **settings)
        assert len(outcome.fetched) + len(outcome.errors) == 3
        results.append((len(outcome.fetched), shop.tries))
    (stock_pages, stock_tries), (our_pages, our_tries) = results
    # Once the host is back, we fetch the robots.txt that Scrapy goes without.
    assert our_pages >= stock_pages and our_tries <= stock_tries + bool(refusals)


def test_a_job_that_is_stopped_while_the_host_is_dead_keeps_its_pages(host):
    shop = host()

    def stop_soon(crawler):
        shop.watch(crawler)
        once(lambda: shop.tries > 4, lambda: deferred_from_coro(crawler.stop_async()))

    first = crawl(pages(shop, 20), prepare=stop_soon, JOBDIR="job", DOWNLOAD_DELAY=0.05)
    assert not first.errors
    shop.opens_after = shop.tries + 1
    shop.count()
    assert sorted(crawl(JOBDIR="job").fetched) == sorted(pages(shop, 20))


def stored_keys():
    with closing(sqlite3.connect("store.sqlite")) as db:
        return {key.partition(":")[0] for (key,) in db.execute("SELECT key FROM entries")}


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENOBUFS, errno.ENETUNREACH])
def test_a_fault_of_our_machine_is_waited_out_and_not_shared(site, code):
    shop, faults = site(), [OSError(code, os.strerror(code))]

    class Failing:
        def process_request(self, request):
            if faults:
                raise faults.pop()

    settings = {"DOWNLOADER_MIDDLEWARES": {Failing: 900}, "RFC9309_UNREACHABLE_TTL": 30}
    assert crawl([shop.url()], RETRY_TIMES=0, **settings, **STORE).fetched
    assert stored_keys().isdisjoint({"outage"})


def sitemap_crawl(shop, **settings):
    class Mapped(SitemapSpider):
        name, sitemap_urls = "mapped", [shop.url("/robots.txt")]

        def parse(self, response):
            pass

    shop.routes["/map.xml"] = f"<urlset><url><loc>{shop.url('/page')}</loc></url></urlset>"
    return crawl(spider=Mapped, RETRY_TIMES=0, RFC9309_UNREACHABLE_TTL=0.3, **settings)


@pytest.mark.parametrize("job", [{}, {"JOBDIR": "job"}], ids=["memory", "jobdir"])
def test_a_sitemap_spider_waits_out_an_outage(site, job):
    shop = site()
    shop.routes["/robots.txt"] = [Reply(503), Reply(500), f"Sitemap: {shop.url('/map.xml')}"]
    sitemap_crawl(shop, **job)
    assert shop.paths == {"/map.xml", "/page"}


def test_a_sitemap_spider_says_that_an_outage_never_ended(site):
    outcome = sitemap_crawl(site(Reply(500)), RFC9309_UNREACHABLE_WAIT=0.5)
    assert outcome.stats["finish_reason"] == "robots_unreachable"


def test_a_sitemap_spiders_job_keeps_its_start_through_an_outage(site):
    shop = site(Reply(500))
    outcome = sitemap_crawl(shop, RFC9309_UNREACHABLE_WAIT=0.5, JOBDIR="job")
    assert outcome.stats["finish_reason"] != "finished" and not shop.pages
    shop.routes["/robots.txt"] = f"Sitemap: {shop.url('/map.xml')}"
    sitemap_crawl(shop, JOBDIR="job")
    assert shop.paths == {"/map.xml", "/page"}


def test_a_sitemap_spider_waits_even_if_it_takes_every_status(site):
    shop = site()
    shop.routes["/robots.txt"] = [Reply(500), f"Sitemap: {shop.url('/map.xml')}"]
    sitemap_crawl(shop, HTTPERROR_ALLOW_ALL=True)
    assert shop.paths == {"/map.xml", "/page"}


@pytest.mark.parametrize(
    "options",
    [
        {"meta": {"handle_httpstatus_all": True}},
        {"meta": {"handle_httpstatus_list": [429, 500, 503]}},
        {"attributes": {"handle_httpstatus_list": [429, 500, 503]}},
        {"HTTPERROR_ALLOW_ALL": True},
    ],
)
def test_a_spider_that_handles_the_status_gets_a_failing_robots_txt(site, options):
    later = {"Retry-After": "60", "Content-Type": "text/plain"}
    packed = Reply(500, gzip.compress(b"<html>oops"), {"Content-Encoding": "gzip"})
    shops = [site(packed), site(Reply(503, "busy", later)), site(Reply(429, "slow", later))]
    outcome = crawl([shop.url("/robots.txt") for shop in shops], RETRY_TIMES=1, **options)
    got = sorted((each.status, each.body) for each in outcome.responses)
    assert got == [(429, b"slow"), (500, b"<html>oops"), (503, b"busy")]
    assert [len(shop.hits) for shop in shops] == [2, 1, 1]


def test_a_spider_that_handles_another_status_waits_for_robots_txt(site):
    shop = site([Reply(500), PRIVATE])
    settings = {"RETRY_TIMES": 0, "RFC9309_UNREACHABLE_TTL": 0.1, "HTTPERROR_ALLOWED_CODES": [404]}
    assert crawl([shop.url("/robots.txt")], **settings).responses[0].text == PRIVATE


def test_a_rendered_page_that_is_or_leads_to_a_dead_link_is_no_ignored_request(site, host):
    dead = host().url("/")
    urls = [dead, site("", {"/": redirect(dead)}).url()]
    outcome = render(urls, RETRY_TIMES=0)
    assert all("ConnectionRefused" in type(outcome.errors[url]).__name__ for url in urls)


def test_a_crawl_does_not_take_its_own_stored_failure_for_another(site):
    shop = site([Reply(503), ""])
    outcome = crawl([shop.url()], RETRY_TIMES=0, RFC9309_STORE="sqlite:///store.db")
    assert outcome.fetched and outcome.stats["rfc9309/outages"] == 1
    assert "rfc9309/from_store" not in outcome.stats
