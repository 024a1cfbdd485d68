"""Never early, nothing lost, and nobody else waits."""

import gc
import json
import signal
import threading
import time
from collections import deque
from email.utils import formatdate
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import scrapy
from scrapy.core.downloader import Downloader
from scrapy.core.scheduler import Scheduler
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309 import OriginPaused, signals
from scrapy_rfc9309.testing import Reply

from ..support import (
    Probe,
    assert_quiet,
    assert_spaced,
    crawl,
    delay,
    finish,
    given,
    most_at_once,
    once,
    pages,
    redirect,
    refusal,
    served,
    start,
    until,
)

SLOW = Reply(body="ok", delay=0.05)
FILES = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}


def close(crawler):
    deferred_from_coro(crawler.engine.close_spider_async(reason="stopped"))


@pytest.mark.parametrize("status", [429, 503])
def test_a_refusal_pauses_the_origin_and_costs_no_retry(site, status):
    shop = site("", {"*": [refusal(1, status), SLOW]})
    outcome = crawl(pages(shop, 12), CONCURRENT_REQUESTS_PER_DOMAIN=2, RETRY_TIMES=0)
    assert_quiet(shop, 1)
    assert sorted(outcome.fetched) == sorted(pages(shop, 12))
    assert outcome.stats[f"downloader/response_status_count/{status}"] == 1
    assert outcome.stats["rfc9309/allowed"] == 12


def test_a_pause_holds_requests_already_in_the_slot(site):
    shop = site("", {"*": [refusal(1.5, delay=0.2), SLOW]})
    outcome = crawl(pages(shop, 3), DOWNLOAD_DELAY=0.7)
    assert_quiet(shop, 1.5)
    assert len(outcome.fetched) == 3


def test_a_date_counts_from_the_servers_clock(site):
    then = int(time.time()) - 7200
    dates = {
        "Date": formatdate(then, usegmt=True),
        "Retry-After": formatdate(then + 2, usegmt=True),
    }
    shop = site("", {"*": [Reply(429, headers=dates), "ok"]})
    crawl([shop.url()])
    assert_quiet(shop, 2)


@pytest.mark.parametrize("value", ["-5", "soon", "nan"])
def test_a_nonsense_retry_after_backs_off(site, value):
    shop = site("", {"*": [refusal(value), "ok"]})
    assert crawl([shop.url()]).fetched
    assert_quiet(shop, 1)


def test_a_bare_503_is_left_to_retry_middleware_but_slows_the_origin(site):
    shop = site("", {"*": Reply(503)})
    outcome = crawl([shop.url()])
    assert outcome.stats["retry/count"] == 2 and min(shop.gaps) >= 0.25


def test_dont_retry_is_honoured_and_the_origin_still_pauses(site):
    shop = site("", {"*": [refusal(1), "ok"]})
    meta = {"dont_retry": True, "handle_httpstatus_all": True}
    outcome = crawl(pages(shop, 2), meta=meta, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert [response.status for response in outcome.responses] == [429, 200]
    assert_quiet(shop, 1)


def test_retry_after_on_a_redirect_delays_its_target(site):
    target = site()
    shop = site("", {"/": redirect(target.url(), **{"Retry-After": "1"})})
    outcome = crawl([shop.url()])
    assert target.pages[0].time - shop.pages[0].answered >= 1
    assert not [key for key in outcome.responses[0].meta if "rfc9309" in key]


def test_retry_after_on_robots_txt(site):
    shop = site([refusal(1), ""])
    assert crawl([shop.url()]).fetched
    assert_quiet(shop, 1)


@pytest.mark.parametrize(
    ("robots", "settings"),
    [
        (delay(0.3), {}),
        (delay(0.3), {"DOWNLOAD_DELAY": 0.2}),
        (delay(0.3), {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.01}),
        (delay(0.3), {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}),
        (delay(0.01) + "Request-rate: 10/3", {}),
    ],
)
def test_crawl_delay_and_request_rate_are_a_floor(site, robots, settings):
    shop = site(robots)
    assert len(crawl(pages(shop, 6), **settings).fetched) == 6
    assert_spaced(shop, 0.3)


@pytest.mark.parametrize(
    ("robots", "reply"),
    [
        ("", refusal(86400)),
        ("", refusal("9" * 400)),
        (delay("1e300"), "ok"),
        (delay("9" * 999), "ok"),
    ],
)
def test_a_wait_beyond_max_pause_fails_and_is_not_cut_short(site, caplog, robots, reply):
    shop = site(robots, {"*": reply})
    outcome = crawl(pages(shop, 10), CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert len(shop.pages) == 1
    assert outcome.error_types() == [OriginPaused] * (10 - len(outcome.fetched))
    assert caplog.text.count("giving up") == 1


def test_a_site_that_only_refuses_ends_the_crawl(site):
    shop = site("", {"*": refusal(0.3)})
    outcome = crawl(pages(shop, 40), RFC9309_MAX_PAUSE=1)
    assert outcome.error_types() == [OriginPaused] * 40
    assert outcome.stats["finish_reason"] == "origin_paused"


def test_a_page_that_is_always_refused_fails_alone(site):
    shop = site("", {"/page/0": refusal(0.1)})
    outcome = crawl(pages(shop, 5), RFC9309_MAX_REFUSALS=3, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert [hit.path for hit in shop.pages].count("/page/0") == 4 and len(outcome.fetched) == 4
    assert "RFC9309_MAX_REFUSALS" in outcome.errors[shop.url("/page/0")].cause


class ListScheduler:
    def __init__(self):
        self.queue, self.seen = deque(), set()

    def has_pending_requests(self):
        return bool(self.queue)

    def enqueue_request(self, request):
        if request.dont_filter or request.url not in self.seen:
            self.seen.add(request.url)
            self.queue.append(request)
        return True

    def next_request(self):
        return self.queue.popleft() if self.queue else None


class OwnScheduler(Scheduler):
    def next_request(self):
        request = super().next_request()
        return request and request.copy()


class OwnDownloader(Downloader):
    def fetch(self, request):
        request.headers["X-Own"] = "1"
        return super().fetch(request)


OWN_PARTS = [
    {},
    {"SCHEDULER": ListScheduler},
    {"SCHEDULER": OwnScheduler},
    {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"},
    {"DOWNLOADER": OwnDownloader},
]


@pytest.mark.parametrize("settings", OWN_PARTS)
def test_handing_back_leaves_the_filters_on(site, settings):
    outside = site()
    shop = site("", {"*": [refusal(0.1), refusal(0.1), redirect(outside.url())]}, host="127.0.0.2")
    crawl([shop.url()], attributes={"allowed_domains": ["127.0.0.2"]}, **settings)
    assert len(shop.pages) == 3 and not outside.hits


@pytest.mark.parametrize("settings", OWN_PARTS)
@pytest.mark.parametrize("robots", ["", Reply(503), delay(60)], ids=["pause", "outage", "delay"])
def test_a_waiting_origin_holds_up_no_other_on_its_host(site, robots, settings):
    waiting, healthy = site(robots, {"*": refusal(60) if robots == "" else "ok"}), site()
    crawler, done = start(pages(waiting, 200) + pages(healthy, 30), RETRY_TIMES=0, **settings)
    once(lambda: len(served(healthy)) == 30, lambda: close(crawler))
    outcome = finish(crawler, done)
    assert outcome.stats["finish_reason"] == "stopped" and not outcome.errors
    assert len(waiting.pages) <= 8


def test_a_robots_txt_that_hangs_holds_one_place_however_many_pages_wait_for_it(site):
    silent, healthy = site(Reply(delay=600)), site()
    crawler, done = start(pages(silent, 5) + pages(healthy, 5), CONCURRENT_REQUESTS=2)
    once(lambda: len(served(healthy)) == 5, lambda: close(crawler))
    assert finish(crawler, done).stats["finish_reason"] == "stopped"


def test_with_the_users_scheduler_few_requests_are_held_and_all_are_given_back(site):
    shop, schedulers, left = site("", {"*": refusal(60)}), [], []

    class Watched(ListScheduler):
        def open(self, spider):
            schedulers.append(self)

    def look_and_close():
        left.append(len(schedulers[0].queue))
        close(crawler)

    crawler, done = start(pages(shop, 1500), SCHEDULER=Watched)
    once(lambda: schedulers and len(schedulers[0].seen) == 1500, look_and_close)
    finish(crawler, done)
    assert left[0] > 400 and len(schedulers[0].queue) == 1500


SMALL_BACKLOG = given(backlog=20, without_buckets=20)


@pytest.mark.parametrize("settings", OWN_PARTS)
def test_a_lazy_start_keeps_pace_with_a_waiting_origin(site, settings):
    shop = site(delay(0.02))

    class Lazy(Probe):
        """The recipe from Scrapy's docs, over more URLs than would fit in memory."""

        async def start(self):
            for number in count():
                self.read = number
                if self.crawler.engine.needs_backout():
                    await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
                yield scrapy.Request(shop.url(f"/{number}"))

    outcome = crawl(spider=Lazy, CLOSESPIDER_PAGECOUNT=40, **settings, **SMALL_BACKLOG)
    assert len(shop.hits) >= 40 and outcome.spider.read < 100


def test_an_eager_start_holds_up_nobody_behind_a_full_backlog(site):
    waiting, healthy = site("", {"*": refusal(60)}), site()

    class Eager(Probe):
        async def start(self):
            for number in range(1000):
                url = healthy.url(f"/{number}") if number == 500 else waiting.url(f"/{number}")
                yield scrapy.Request(url)

        def parse(self, response):
            raise scrapy.exceptions.CloseSpider

    crawl(spider=Eager, **SMALL_BACKLOG)
    assert served(healthy) == ["/500"]


def test_start_feeds_no_closed_scheduler_behind_a_full_backlog(site):
    shop, late = site(delay(60)), []

    class Watched(Scheduler):
        closed = False

        def enqueue_request(self, request):
            if self.closed:
                late.append(request.url)
            return super().enqueue_request(request)

        def close(self, reason):
            self.closed = True
            return super().close(reason)

    class Closing(Probe):
        async def start(self):
            yield scrapy.Request(shop.url("/first"))
            yield scrapy.Request(shop.url("/held"))
            await self.crawler.signals.wait_for(scrapy.signals.item_scraped)
            for number, url in enumerate(pages(shop, 5000)):
                if number == 500:  # by now nothing is in flight to delay the close
                    call_later(0, close, self.crawler)
                yield scrapy.Request(url)

        def parse(self, response):
            yield {}

    outcome = crawl(spider=Closing, SCHEDULER=Watched, JOBDIR="job", **SMALL_BACKLOG)
    assert outcome.stats["finish_reason"] == "stopped" and not late


def test_a_pause_is_spent_in_the_scheduler_without_circling_through_it(site):
    shops = [site("", {"*": [refusal(1), SLOW]}) for _ in range(4)]
    outcome = crawl(
        [url for shop in shops for url in pages(shop, 4)],
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
    )
    assert len(outcome.fetched) == 16 and 20 <= outcome.stats["scheduler/enqueued"] < 34
    for shop in shops:
        assert_quiet(shop, 1)


def test_start_order_survives_a_pause(site):
    shop = site("", {"*": ["ok", refusal(0.5), "ok"]})
    crawl(pages(shop, 8), CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert served(shop) == [f"/page/{number}" for number in range(8)]


def test_priorities_hold_within_an_origin(site):
    shop = site(delay(0.2))

    class Ranked(Probe):
        def parse(self, response):
            for rank in (2, 5, 1, 4, 3) if response.url == shop.url() else ():
                yield scrapy.Request(shop.url(f"/{rank}"), priority=rank)

    crawl([shop.url()], spider=Ranked)
    assert served(shop) == ["/", "/5", "/4", "/3", "/2", "/1"]


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"CONCURRENT_REQUESTS_PER_DOMAIN": 3}, 3),
        ({"DOWNLOAD_SLOTS": {"127.0.0.1": {"concurrency": 2}}}, 2),
        ({"CONCURRENT_REQUESTS": 4}, 4),
    ],
)
def test_concurrency_limits_hold_across_a_hosts_origins(site, settings, limit):
    shops = [site(delay(0.01), {"*": Reply(delay=0.4)}) for _ in range(6)]
    crawl([url for shop in shops for url in pages(shop, 3)], **settings)
    assert most_at_once(*shops) == limit


def test_concurrent_requests_holds_when_thousands_of_waiters_wake_together(site):
    """One pause holds 2,000 ports of a host. Half of them still need their robots.txt."""
    used_up = Reply(429, headers={"Retry-After": "4", "RateLimit-Remaining": "0"})
    proxy = site("", {"*": ["", used_up, Reply(delay=0.03)]})

    class Crowd(Probe):
        async def start(self):
            yield self.request("http://shop.example/")
            while not self.crawler.stats.get_value("rfc9309/pauses"):
                await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
            for port in range(2000, 4000):
                request = self.request(f"http://shop.example:{port}/")
                request.meta.update(download_slot=str(port), dont_obey_robotstxt=port % 2)
                self.crawler.engine.crawl(request)

    limits = {"CONCURRENT_REQUESTS": 4, "RFC9309_SCOPE": "host", "CLOSESPIDER_PAGECOUNT": 200}
    crawl(spider=Crowd, meta={"proxy": proxy.url("")}, **limits)
    del proxy.hits[200:]  # the close aborts fetches, which the server goes on answering
    kinds = {hit.path.endswith("robots.txt") for hit in proxy.hits[2:]}
    assert kinds == {True, False} and most_at_once(proxy) == 4


@pytest.mark.parametrize("quota", [{}, {"RateLimit-Remaining": "0"}], ids=["pause", "quota"])
def test_pages_do_not_wait_for_all_the_fetches_that_a_pause_has_held(site, quota):
    used_up = Reply(429, headers={"Retry-After": "3", **quota})
    proxy = site("", {"*": ["", used_up, Reply(delay=0.03)]})
    held = [f"http://shop.example:{port}/" for port in range(2000, 2100)]
    others = [f"http://other.example/{number}" for number in range(3)]

    class Crowd(Probe):
        async def start(self):
            yield self.request("http://shop.example/")
            once(lambda: self.crawler.stats.get_value("rfc9309/pauses"), lambda: self.add(held))
            once(lambda: len(proxy.hits) > 8, lambda: self.add(others))

        def add(self, urls):
            for url in urls:
                request = self.request(url)
                request.meta["download_slot"] = url
                self.crawler.engine.crawl(request)

    limits = {"CONCURRENT_REQUESTS": 4, "RFC9309_SCOPE": "host"}
    outcome = crawl(spider=Crowd, meta={"proxy": proxy.url("")}, **limits)
    assert set(outcome.fetched) == {"http://shop.example/", *held, *others}
    asked = [hit.path for hit in proxy.hits]
    fetches = [index for index, url in enumerate(asked) if url.endswith("robots.txt")]
    early = set(asked[: fetches[90]])
    assert early >= set(others)
    if quota:  # without one, the refusal slows the host's pages, and not its robots.txt
        assert len(early.intersection(held)) > 10


def test_held_fetches_go_by_the_priority_of_their_pages(site):
    proxy = site("", {"*": ["", refusal(3), Reply(delay=0.2), ""]})

    class Crowd(Probe):
        async def start(self):
            yield self.request("http://shop.example/")
            once(lambda: self.crawler.stats.get_value("rfc9309/pauses"), self.add)

        def add(self, priority=0):
            # One at a time, so that the scheduler does not sort them.
            request = self.request(f"http://shop.example:{2000 + priority}/")
            self.crawler.engine.crawl(request.replace(priority=priority))
            if priority < 9:
                call_later(0.03, self.add, priority + 1)

    limits = {
        "CONCURRENT_REQUESTS": 1,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 20,
        "RFC9309_SCOPE": "host",
    }
    assert len(crawl(spider=Crowd, meta={"proxy": proxy.url("")}, **limits).fetched) == 11
    ports = [urlsplit(hit.path).port for hit in proxy.hits if hit.path.endswith("robots.txt")]
    held = ports[2:]  # the first to wake may find the connection free
    assert len(held) == 9 and held == sorted(held, reverse=True)


class MediaSpider(Probe):
    def parse(self, response):
        yield {"file_urls": self.files}


def test_media_downloads_wait_too(site):
    bucket = site(Reply(403), {"*": [refusal(1), SLOW]})
    attributes = {"files": pages(bucket, 8)}
    crawl(
        [site().url()],
        spider=MediaSpider,
        attributes=attributes,
        CONCURRENT_REQUESTS_PER_DOMAIN=2,
        **FILES,
    )
    assert_quiet(bucket, 1)
    assert len(list(Path("files/full").iterdir())) == 8


def test_the_spider_is_not_idle_while_a_request_waits(site):
    shop, idle = site("", {"*": [refusal(0.5), "ok"]}), []

    def on_idle():
        idle.append(len(served(shop)))

    crawl(
        [shop.url()],
        prepare=lambda crawler: crawler.signals.connect(on_idle, scrapy.signals.spider_idle),
    )
    assert set(idle) == {1}


def test_a_wait_is_logged_and_signalled(site, caplog):
    shop, heard = site("", {"*": [refusal(1.5), "ok"]}), []

    def paused(origin, seconds, cause):
        heard.append((origin, round(seconds, 1), cause))

    def resumed(origin):
        heard.append(origin)

    def listen(crawler):
        crawler.signals.connect(paused, signals.origin_paused)
        crawler.signals.connect(resumed, signals.origin_resumed)

    outcome = crawl(
        pages(shop, 5), prepare=listen, LOGSTATS_INTERVAL=0.3, CONCURRENT_REQUESTS_PER_DOMAIN=1
    )
    origin, cause = shop.url(""), "answered 429 with Retry-After"
    assert heard == [(origin, 1.5, cause), origin] and outcome.stats["rfc9309/pauses"] == 1
    assert f"\n  {origin}: {cause}; 5 requests waiting" in caplog.text


def test_an_evicted_origin_keeps_its_pause(site):
    shop, others = site("", {"*": [refusal(2), "ok"]}), [site() for _ in range(3)]
    chain = iter([*(other.url() for other in others), shop.url("/later")])

    class Wanderer(Probe):
        def parse(self, response):
            gc.collect()
            if url := next(chain, None):
                yield scrapy.Request(url)

    meta = {"dont_retry": True, "handle_httpstatus_all": True}
    crawl([shop.url()], spider=Wanderer, meta=meta, **given(idle_origin_bytes=0, idle_scopes=0))
    assert len(shop.robots_hits) == 2, "the origin was not evicted"
    assert_quiet(shop, 2)


@pytest.mark.parametrize(
    "robots", ["", Reply(500), Reply(delay=600)], ids=["pause", "outage", "stall"]
)
def test_closespider_ends_a_waiting_crawl(site, robots):
    outcome = crawl(pages(site(robots, {"*": refusal(600)}), 20), CLOSESPIDER_TIMEOUT=1)
    assert outcome.stats["finish_reason"] == "closespider_timeout" and not outcome.errors
    assert outcome.stats["elapsed_time_seconds"] < 30  # not the 600 s, nor the 180 s time-out


def test_ctrl_c_ends_a_crawl_whose_media_wait(site, worker):
    bucket = site("", {"*": refusal(600)})
    crawling = worker([site().url()], files=pages(bucket, 20), **FILES)
    until(lambda: "pausing" in crawling.log)
    crawling.process.send_signal(signal.SIGINT)
    crawling.process.wait(30)
    assert len(bucket.pages) <= 8 and "the crawl is closing" in crawling.log


def test_a_resumed_job_loses_nothing_and_sits_out_the_pause(site, worker):
    shop = site("", {"*": [refusal(6), SLOW]})
    first = worker(
        pages(shop, 20), JOBDIR="job", CONCURRENT_REQUESTS_PER_DOMAIN=2, CLOSESPIDER_TIMEOUT=2
    )
    fetched = first.wait()["fetched"] + worker([], JOBDIR="job").wait()["fetched"]
    assert sorted(fetched) == sorted(pages(shop, 20)) and len(shop.robots_hits) == 1
    assert_quiet(shop, 6)


STOCK = {"ADDONS": {}}
OLD_STOCK = STOCK | {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}


@pytest.mark.parametrize(("first", "second"), [(STOCK, {}), ({}, STOCK), (OLD_STOCK, {})])
def test_a_jobdir_moves_between_stock_scrapy_and_the_add_on(site, first, second):
    released = threading.Event()
    shops = [site("", {"*": lambda hit: released.wait(20) and "ok"}) for _ in range(2)]
    urls = [url for shop in shops for url in pages(shop, 10)]
    crawler, done = start(urls, JOBDIR="job", CONCURRENT_REQUESTS=1, **first)
    queued = lambda: crawler.stats.get_value("scheduler/enqueued") == 20  # noqa: E731
    once(queued, lambda: (close(crawler), released.set()))
    before = finish(crawler, done).fetched
    assert len(before) < 5 and json.loads(Path("job/requests.queue/active.json").read_text())
    after = crawl([], JOBDIR="job", CONCURRENT_REQUESTS=1, **second).fetched
    assert sorted(before + after) == sorted(urls)
    assert all(served(shop) == [f"/page/{number}" for number in range(10)] for shop in shops)
