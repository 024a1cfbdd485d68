"""The add-on extends a project's own downloader and scheduler, and stays out of their way."""

import pickle
import sys
from pathlib import Path

import pytest
import pytest_twisted
import scrapy
from scrapy.core.downloader import Downloader
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309 import Addon, RobotsDisallowed
from scrapy_rfc9309.components import RobotsMiddleware
from scrapy_rfc9309.testing import Reply

from ..support import (
    PRIVATE,
    SETTINGS,
    Probe,
    assert_quiet,
    crawl,
    finish,
    most_at_once,
    once,
    pages,
    refusal,
    served,
    start,
)


class Skipping(Scheduler):
    def next_request(self):
        request = super().next_request()
        return self.next_request() if request and request.url.endswith(tuple("02468")) else request


class SkippingInALoop(Scheduler):
    def next_request(self):
        while (request := super().next_request()) and request.url.endswith(tuple("02468")):
            pass
        return request


class ChoosesItsClass(Scheduler):
    @classmethod
    def from_crawler(cls, crawler):
        return Skipping.from_crawler(crawler)


@pytest.mark.parametrize("queue", ["DownloaderAwarePriorityQueue", "ScrapyPriorityQueue"])
@pytest.mark.parametrize("scheduler", [Skipping, SkippingInALoop, ChoosesItsClass])
def test_a_scheduler_may_skip_requests(site, scheduler, queue):
    shop = site("", {"*": ["ok", refusal(0.2), "ok"]})
    crawl(pages(shop, 20), SCHEDULER=scheduler, SCHEDULER_PRIORITY_QUEUE=f"scrapy.pqueues.{queue}")
    assert sorted(served(shop)) == sorted(f"/page/{number}" for number in range(1, 20, 2))


class Copying(Downloader):
    def fetch(self, request):
        return super().fetch(request.replace(headers={"X-Own": "1"}))


class NeedsTheSpider(Downloader):
    def fetch(self, request, spider):
        request.headers["X-Own"] = "1" if spider is self.crawler.spider else "0"
        return super().fetch(request)


@pytest.mark.parametrize("downloader", [Copying, NeedsTheSpider])
def test_the_projects_downloader_is_extended_and_gated(site, downloader):
    shop = site(PRIVATE + "Crawl-delay: 0.3")
    outcome = crawl([*pages(shop, 3), shop.url("/private")], DOWNLOADER=downloader)
    assert isinstance(outcome.crawler.engine.downloader, downloader)
    assert [hit.headers["x-own"] for hit in shop.pages] == ["1"] * 3 and min(shop.gaps) > 0.15
    assert outcome.error_types() == [RobotsDisallowed]


def test_a_scheduler_without_the_interface_is_refused_as_in_scrapy():
    with pytest.raises(TypeError, match="does not fully implement"):
        crawl(SCHEDULER=dict)


def test_the_settings_pickle_and_make_another_crawl(site):
    shop = site(PRIVATE)
    settings = crawl(SCHEDULER=Skipping).crawler.settings
    again = pickle.loads(pickle.dumps(settings))
    changed = {name: again[name] for name in again if again.getpriority(name) or "RFC" in name}
    crawl([*pages(shop, 4), shop.url("/private1")], **changed)
    assert shop.paths == {"/page/1", "/page/3"}


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1)])
def test_a_slots_concurrency_can_change_during_the_crawl(site, before, after):
    shop = site("", {"*": Reply(delay=0.15 * after)})

    class Tuning(Probe):
        def parse(self, response):
            self.crawler.engine.downloader.slots["127.0.0.1"].concurrency = after

    crawl(pages(shop, 16), spider=Tuning, CONCURRENT_REQUESTS_PER_DOMAIN=before)
    del shop.hits[:10]
    assert most_at_once(shop) == after


def test_a_middleware_that_picks_slots_gets_each_ones_concurrency(site):
    shop = site("", {"*": Reply(delay=0.2)})

    class PerProxy:
        def process_request(self, request):
            request.meta["download_slot"] = f"proxy {int(request.url[-1], 36) % 3}"

    crawl(pages(shop, 12), DOWNLOADER_MIDDLEWARES={PerProxy: 610}, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert most_at_once(shop) == 3


def test_an_engine_that_was_built_by_hand_is_gated(site):
    shop = site(PRIVATE, {"*": [refusal(0.5), "ok"]})
    crawler = Crawler(Probe, SETTINGS | {"CLOSESPIDER_TIMEOUT": 0})
    crawler._apply_settings()
    crawler.spider = crawler._create_spider()

    async def run():
        engine = ExecutionEngine(crawler, lambda spider: None)
        await engine.open_spider_async(close_if_idle=False)
        try:
            assert (await engine.download_async(scrapy.Request(shop.url()))).status == 200
            with pytest.raises(RobotsDisallowed):
                await engine.download_async(scrapy.Request(shop.url("/private")))
        finally:
            await engine.close_spider_async()

    pytest_twisted.blockon(deferred_from_coro(run()))
    assert shop.paths == {"/"}
    assert_quiet(shop, 0.5)


def test_scrapys_own_downloader_built_by_hand_is_gated(site):
    shop, crawler = site(PRIVATE), Crawler(Probe, SETTINGS | {"CLOSESPIDER_TIMEOUT": 0})
    crawler._apply_settings()
    crawler.spider = crawler._create_spider()
    downloader = Downloader(crawler)
    crawler.signals.send_catch_log(scrapy.signals.spider_opened, spider=crawler.spider)
    assert pytest_twisted.blockon(downloader.fetch(scrapy.Request(shop.url()))).status == 200
    with pytest.raises(RobotsDisallowed):
        pytest_twisted.blockon(downloader.fetch(scrapy.Request(shop.url("/private"))))
    downloader.close()
    closing = crawler.signals.send_catch_log_async(
        scrapy.signals.spider_closed, spider=crawler.spider, reason=""
    )
    pytest_twisted.blockon(deferred_from_coro(closing))
    assert shop.paths == {"/"}


def test_the_add_on_imports_none_of_the_projects_classes(monkeypatch):
    """Importing one before Scrapy does could install the wrong reactor."""
    Path("early.py").write_text("class Own: pass")
    monkeypatch.syspath_prepend(".")
    kinds = ("EXTENSIONS", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES")
    listed = {kind: {"early.Own": 1} for kind in kinds}
    named = ("SCHEDULER", "SCHEDULER_PRIORITY_QUEUE", "DOWNLOADER", "ROBOTSTXT_PARSER")
    Addon().update_settings(Settings(listed | dict.fromkeys(named, "early.Own")))
    assert "early" not in sys.modules


def test_a_subclass_of_ours_takes_its_place(site):
    class Own(RobotsMiddleware):
        pass

    shop = site(PRIVATE)
    outcome = crawl([shop.url(), shop.url("/private")], DOWNLOADER_MIDDLEWARES={Own: 560})
    middlewares = outcome.crawler.engine.downloader.middleware.middlewares
    assert [type(each) for each in middlewares if isinstance(each, RobotsMiddleware)] == [Own]
    assert shop.paths == {"/"}


def test_a_paused_engine_sends_nothing_that_was_waiting(site):
    shop = site("User-agent: *\nCrawl-delay: 0.1")
    requests = [scrapy.Request(url, meta={"download_slot": url}) for url in pages(shop, 25)]
    crawler, done = start(requests)
    sent = []

    def pause():
        crawler.engine.pause()
        sent.append(len(shop.pages))
        scrapy.utils.asyncio.call_later(1, unpause)

    def unpause():
        sent.append(len(shop.pages))
        crawler.engine.unpause()
        crawler.engine.crawl(scrapy.Request("data:,"))  # or it waits for its heartbeat

    once(lambda: len(shop.pages) > 2, pause)
    finish(crawler, done)
    assert sent[1] - sent[0] <= 1 and len(served(shop)) == 25
