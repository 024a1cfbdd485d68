"""Each item reaches the feed once and whole, and a waiting media host holds up no other site."""

import json
import logging
import signal
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import scrapy
from scrapy.pipelines import media
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309.testing import Reply

from ..stores.test_fleet import on_scrapy_redis
from ..support import (
    Probe,
    SkippingClock,
    crawl,
    delay,
    finish,
    given,
    once,
    pages,
    refusal,
    scrapy_command,
    served,
    start,
    until,
)

pytestmark = pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's
FILES = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
FILES["FEEDS"] = {"items.jsonl": {"format": "jsonlines", "fields": ["files"]}}
JOB = FILES | {"JOBDIR": "job"}


@pytest.fixture(autouse=True)
def _no_tracebacks_of_ignored_files(caplog):
    """Until Scrapy filtered such files quietly, it logged a traceback for each."""
    if not hasattr(media, "_MediaRequestFiltered"):
        caplog.set_level(logging.CRITICAL, "scrapy.pipelines.media")
        caplog.set_level(logging.INFO)


class Shop(Probe):
    """A page's body lists its files."""

    def parse(self, response):
        super().parse(response)
        yield {"file_urls": response.text.split()}


class Unpicklable(Probe):
    def parse(self, response):
        super().parse(response)
        yield {"file_urls": response.text.split(), "own": lambda: None}


def shop_of(site, cdn, padding=0):
    return site("", {"*": lambda hit: cdn.url(f"{hit.path}.pdf") + " " * padding})


def stored():
    return len(list(Path("files").glob("full/*")))


def feed():
    """Return how many files each item in the feed has."""
    lines = Path("items.jsonl").read_text().splitlines()
    return [len(json.loads(line)["files"]) for line in lines]


def a_day_later():
    clock = SkippingClock()
    clock.skipped = 86400
    return given(clock)


def crawl_until(holds, *args, **options):
    crawler, done = start(*args, **options)
    once(holds, lambda: deferred_from_coro(crawler.engine.close_spider_async(reason="shutdown")))
    return finish(crawler, done)


def assert_nothing_given_up(caplog):
    assert "giving up" not in caplog.text and "The crawl lost" not in caplog.text


@pytest.mark.parametrize("queue", ["jobdir", "scrapy-redis"])
@pytest.mark.parametrize("reason", ["origin_paused", "robots_unreachable"])
def test_files_arrive_after_a_wait_too_long_for_one_run(site, request, caplog, queue, reason):
    outage = reason == "robots_unreachable"
    cdn = site(Reply(503)) if outage else site("", {"*": refusal(7200)})
    shop, settings = shop_of(site, cdn), FILES | {"RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
    if queue == "jobdir":
        settings["JOBDIR"] = "job"
    else:
        settings |= on_scrapy_redis(request.getfixturevalue("redis_server").url)
        settings["RFC9309_STORE"] = "memory://"
    first = crawl(pages(shop, 6), spider=Shop, **settings)
    assert first.stats["finish_reason"] == reason and len(shop.pages) == 6
    assert "stay queued because a file had to wait: 6" in caplog.text and not feed()
    cdn.routes |= {"/robots.txt": "", "*": "ok"}
    second = crawl(spider=Shop, **settings | {"RFC9309_STORE": "memory://"}, **a_day_later())
    assert second.stats["finish_reason"] == "finished" and stored() == 6
    assert len(shop.pages) == 6 and feed() == [1] * 6
    assert_nothing_given_up(caplog)


@pytest.mark.parametrize(
    "reactor", ["asyncioreactor.AsyncioSelectorReactor", "selectreactor.SelectReactor"]
)
def test_ctrl_c_is_prompt_and_loses_no_file(site, worker, reactor):
    cdn, shop = site("", {"*": [refusal(4), "ok"]}), site()
    job = JOB | {"files": pages(cdn, 3), "TWISTED_REACTOR": f"twisted.internet.{reactor}"}
    first = worker([shop.url()], **job)
    until(lambda: "pausing" in first.log)
    first.process.send_signal(signal.SIGINT)
    first.wait(tracebacks=scrapy.version_info < (2, 15))  # it logs one for any file that fails
    assert stored() < 3 and "giving up" not in first.log
    worker([], **job).wait()
    assert stored() == 3 and len(served(cdn)) == 3 and feed() == [3]


@pytest.mark.parametrize("answer", [refusal(30), Reply(503)], ids=["429", "503"])
def test_a_stop_between_two_tries_at_robots_txt_loses_no_page_or_file(site, caplog, answer):
    cdn, other = site(answer), site(answer)
    shop, job = shop_of(site, cdn), JOB | {"RETRY_TIMES": 50, "RFC9309_STORE": "memory://"}

    def both_wait():
        hits = cdn.hits[:1] + other.hits[:1]
        return len(hits) == 2 and all(0 < hit.answered < time.monotonic() - 0.2 for hit in hits)

    first = crawl_until(both_wait, pages(shop, 3) + pages(other, 3), spider=Shop, **job)
    assert not first.errors
    cdn.routes["/robots.txt"] = ""
    other.routes |= {"/robots.txt": "", "*": ""}
    crawl(spider=Shop, **job, **a_day_later())
    assert stored() == 3 and len(served(other)) == 3
    assert_nothing_given_up(caplog)


@pytest.mark.parametrize("seconds", [600, 7200])
def test_the_report_gives_up_no_file_whose_item_is_kept(site, caplog, seconds):
    cdn = site("", {"*": refusal(seconds)})
    shop = site("", {"*": " ".join(pages(cdn, 3))})
    settings = JOB | {"RFC9309_AUDIT_LOG": "audit.jsonl"}
    if seconds == 600:
        waiting = lambda: "3 requests waiting" in caplog.text  # noqa: E731
        crawl_until(waiting, [shop.url()], spider=Shop, LOGSTATS_INTERVAL=0.1, **settings)
    else:
        crawl([shop.url()], spider=Shop, **settings)
    report = scrapy_command(".", "robots", "report", "audit.jsonl").stdout
    assert "still queued" in report
    assert not any(word in report for word in ("given up", "failed", "blocked")), report
    assert_nothing_given_up(caplog)


def test_an_item_comes_back_in_the_same_run_once_the_pause_ends(site):
    cdn, slow = site("", {"*": [refusal(1), "ok"]}), site(delay(0.4), {"*": ""})
    shop = shop_of(site, cdn)
    outcome = crawl([shop.url("/a"), *pages(slow, 7)], spider=Shop, RFC9309_MAX_PAUSE=0.5, **JOB)
    assert outcome.stats["finish_reason"] == "finished"
    assert stored() == 1 and len(shop.pages) == 1 and sorted(feed()) == [0] * 7 + [1]


def test_a_callback_that_skips_what_it_has_seen_loses_no_file_and_posts_once(site):
    cdn = site(delay(600))
    shop = shop_of(site, cdn)

    class Remembering(Probe):
        def parse(self, response):
            yield scrapy.Request(shop.url("/mark"), self.marked, "POST", dont_filter=True)
            if response.url not in (seen := self.state.setdefault("seen", set())):
                seen.add(response.url)
                yield {"file_urls": [response.text]}

        def marked(self, response):
            pass

    crawl_until(
        lambda: len(served(shop)) == 6 and stored(), pages(shop, 3), spider=Remembering, **JOB
    )
    assert stored() == 1
    cdn.routes["/robots.txt"] = ""
    crawl(spider=Remembering, RFC9309_STORE="memory://", **JOB, **a_day_later())
    assert stored() == 3 and len(shop.pages) == 6


class Renaming:
    def process_item(self, item):
        item["name"] += "!"
        return item


class DropsEverything(BaseSpiderMiddleware):
    def get_processed_item(self, item, response):
        return None


def test_the_item_that_waited_comes_back_as_it_was_and_is_no_page(site):
    cdn, shop, scraped = site("", {"*": [refusal(7200), "ok"]}), site(), []

    class Two(Probe):
        allowed_domains = [urlsplit(each.url()).hostname for each in (cdn, shop)]

        def parse(self, response):
            yield {"name": "plain"}
            yield {"name": "waits", "file_urls": [cdn.url("/a.pdf")]}

    def note(item, response):
        scraped.append((item["name"], len(item["files"]), response.url))

    job = JOB | {"spider": Two, "ITEM_PIPELINES": {Renaming: 0, **FILES["ITEM_PIPELINES"]}}
    crawl([shop.url()], **job)
    job |= {"SPIDER_MIDDLEWARES": {DropsEverything: 1}, "RFC9309_STORE": "memory://"}
    job["prepare"] = lambda crawler: crawler.signals.connect(note, scrapy.signals.item_scraped)
    stats = crawl(**job, **a_day_later()).stats
    assert scraped == [("waits!", 1, shop.url())]
    assert stats["response_received_count"] == stats["downloader/response_count"]


def test_no_page_is_fetched_again_even_for_a_signed_file(site):
    cdn = site("", {"*": [refusal(7200), "ok"]})
    shop = site("", {"*": cdn.url("/a.pdf?Signature=1")})
    crawl([shop.url()], spider=Shop, **JOB)
    crawl(spider=Shop, RFC9309_STORE="memory://", **JOB, **a_day_later())
    assert feed() == [1] and len(shop.pages) == 1


def test_without_a_persistent_queue_a_stop_drops_and_counts_the_items_that_wait(site, caplog):
    shop = shop_of(site, site(delay(600)))
    crawl_until(lambda: len(served(shop)) == 4 and stored(), pages(shop, 4), spider=Shop, **FILES)
    assert feed() == [1] and "Items dropped because a file had to wait: 3." in caplog.text


def test_without_a_persistent_queue_an_item_whose_file_is_given_up_goes_on_as_in_scrapy(
    site, caplog
):
    crawl([shop_of(site, site("", {"*": refusal(7200)})).url()], spider=Shop, **FILES)
    assert feed() == [0] and "The crawl lost 1 request" in caplog.text


def test_an_item_that_the_projects_own_pipeline_downloads_for_is_kept(site, caplog):
    caplog.set_level(logging.CRITICAL, "scrapy.core.scraper")  # it logs the pipeline's error
    shop = shop_of(site, site("", {"*": [refusal(7200), "ok"]}))

    class Own:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        async def process_item(self, item):
            response = await self.crawler.engine.download_async(scrapy.Request(*item["file_urls"]))
            return {"files": [response.text]}

    job = JOB | {"spider": Shop, "ITEM_PIPELINES": {Own: 1}}
    crawl([shop.url()], **job)
    crawl(RFC9309_STORE="memory://", **job, **a_day_later())
    assert feed() == [1] and len(shop.pages) == 1


def test_every_item_that_shares_a_file_gets_it_in_the_end(site):
    cdn = site(delay(600))
    shop = site("", {"*": f"{cdn.url('/a.pdf')} {cdn.url('/b.pdf')}"})
    waiting = lambda: len(served(shop)) == 4 and stored()  # noqa: E731
    crawl_until(waiting, pages(shop, 4), spider=Shop, **JOB)
    crawl(spider=Shop, RFC9309_STORE="memory://", **JOB, **a_day_later())
    assert feed() == [2] * 4


@pytest.mark.parametrize("seconds", [600, 7200])
def test_a_start_item_gets_its_file(site, caplog, seconds):
    cdn = site("", {"*": [refusal(seconds), "ok"]})

    class Listing(Probe):
        async def start(self):
            for url in self.requests:
                yield {"file_urls": [url]}

    if seconds == 600:
        crawl_until(lambda: "pausing" in caplog.text, [cdn.url("/a.pdf")], spider=Listing, **JOB)
    else:
        first = crawl([cdn.url("/a.pdf")], spider=Listing, **JOB)
        assert first.stats["finish_reason"] == "origin_paused"
    crawl(spider=Listing, RFC9309_STORE="memory://", **JOB, **a_day_later())
    assert stored() == 1
    assert_nothing_given_up(caplog)


@pytest.mark.parametrize("caught", [False, True])
def test_a_callback_that_fails_for_want_of_its_download_runs_again(site, caplog, caught):
    caplog.set_level(logging.CRITICAL, "scrapy.core.scraper")  # it logs the callback's error
    caplog.set_level(logging.INFO)
    api, shop = site("", {"*": [refusal(7200), "ok"]}), site()

    class Inline(Probe):
        async def parse(self, response):
            with suppress(*[OriginPaused] if caught else []):
                super().parse(await self.crawler.engine.download_async(scrapy.Request(api.url())))

    assert not crawl([shop.url()], spider=Inline, JOBDIR="job").fetched
    assert ("The crawl lost 1 request" in caplog.text) == caught
    later = crawl(spider=Inline, JOBDIR="job", RFC9309_STORE="memory://", **a_day_later())
    assert later.fetched == ([] if caught else [api.url()])


def test_an_item_that_no_queue_can_store_is_dropped_and_counted(site, caplog):
    shop = shop_of(site, site("", {"*": refusal(7200)}))
    crawl([shop.url()], spider=Unpicklable, **JOB)
    assert "The crawl lost 1 request" in caplog.text and len(shop.pages) == 1
    assert "had to wait: 1. They could not be pickled" in caplog.text and not feed()


@pytest.mark.parametrize("files", ["one each", "one for all"])
def test_a_waiting_media_host_holds_back_only_the_pages_that_need_it(site, files):
    cdn, other = (
        site("", {"*": [refusal(8), "ok"]}),
        site("", {"*": Reply(body="", delay=0.1)}, host="127.0.0.2"),
    )
    shop = shop_of(site, cdn, 10_000)
    if files == "one for all":
        shop.routes["*"] = cdn.url("/logo.png") + " " * 10_000
    urls = pages(shop, 30) + pages(other, 20)
    limits = {"SCRAPER_SLOT_MAX_ACTIVE_SIZE": 30_000, "CONCURRENT_REQUESTS_PER_DOMAIN": 4}
    assert len(crawl(urls, spider=Shop, **limits, **FILES).fetched) == 50
    pause_ends = cdn.pages[0].answered + 8
    assert other.pages[-1].time < pause_ends
    assert sum(hit.time < pause_ends for hit in shop.pages) < 16
    assert stored() == (30 if files == "one each" else 1)


def test_pages_that_wait_for_media_are_bounded_over_all_origins(site, caplog):
    cdn = site("", {"*": [refusal(1.5), "ok"]})
    shops = [shop_of(site, cdn, 10_000) for _ in range(20)]
    limits = {"SCRAPER_SLOT_MAX_ACTIVE_SIZE": 10_000, "CONCURRENT_REQUESTS": 2}
    urls = [shop.url(f"/{number}") for number, shop in enumerate(shops)]
    crawl(urls, spider=Shop, **limits, **FILES, **given(waiting_pages_bytes=30_000))
    assert sum(shop.pages[0].time < cdn.pages[0].answered + 1.5 for shop in shops) < 8
    assert stored() == 20 and "the whole crawl waits" in caplog.text
