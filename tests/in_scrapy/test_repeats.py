"""Nothing leaves early from below the last check: no library's repeat, and no library's queue."""

import pytest
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, Probe, assert_spaced, crawl, delay, pages, redirect, refusal

RESET = Reply(fault="reset")
AIOHTTP = "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"


class LateFallback:
    """As scrapy-zyte-api's handler, which builds Scrapy's for the first request that needs it."""

    lazy = True

    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.crawler, self.fallbacks = crawler, {}
        return self

    async def download_request(self, request):
        if not self.fallbacks:
            self.fallbacks["http"] = HTTP11DownloadHandler(self.crawler)
        return await self.fallbacks["http"].download_request(request)

    async def close(self):
        await self.fallbacks["http"].close()


def using(handler):
    if isinstance(handler, str):
        pytest.importorskip(handler.rpartition(".")[0])
    return {"DOWNLOAD_HANDLERS": {"http": handler}, "RETRY_ENABLED": False}


@pytest.mark.parametrize(
    "handler",
    [
        HTTP11DownloadHandler,
        AIOHTTP,
        LateFallback,
        "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler",
    ],
)
def test_a_repeat_owes_crawl_delay_and_costs_no_retry(site, handler):
    shop = site(delay(0.3), {"*": ["ok", RESET, "ok"]})
    outcome = crawl(pages(shop, 2), **using(handler))
    assert sorted(outcome.fetched) == pages(shop, 2) and len(shop.pages) == 3
    assert_spaced(shop, 0.3)


@pytest.mark.parametrize("handler", [HTTP11DownloadHandler, AIOHTTP])
@pytest.mark.parametrize("robots", ["", delay(0.7)])
def test_a_page_that_is_always_reset_is_sent_and_fails_as_in_stock(site, handler, robots):
    found = []
    for settings in ({"ADDONS": {}, "ROBOTSTXT_OBEY": True}, {}):
        shop = site(robots, {"*": RESET})
        outcome = crawl([shop.url()], **using(handler), **settings)
        found.append((len(shop.pages), outcome.error_types()))
    assert found[0] == found[1] and found[0][0] == 2


def test_a_repeat_takes_a_new_connection_and_not_another_kept_one(site):
    shop = site("", {"*": Reply(delay=0.2), "/last": RESET})

    def then_last(self, response):
        self.responses.append(response)
        if len(self.responses) == 4:
            yield self.request(shop.url("/last"))

    spider = type("ThenLast", (Probe,), {"parse": then_last})
    crawl(pages(shop, 4), spider=spider, CONCURRENT_REQUESTS_PER_DOMAIN=4, RETRY_ENABLED=False)
    assert [hit.path for hit in shop.pages].count("/last") == 2


@pytest.mark.parametrize("handler", [HTTP11DownloadHandler, AIOHTTP])
def test_a_repeat_waits_for_a_pause(site, handler):
    late_reset = Reply(fault="reset", delay=0.5)
    routes = {"/page/0": [late_reset, "ok"], "/page/1": [refusal(1.2, delay=0.1), "ok"]}
    shop = site("", routes)
    # Each page gets a kept-alive connection, since only those are repeated by Twisted.
    shop.routes["/warm"] = Reply(delay=0.2)

    def then_pages(self, response):
        self.responses.append(response)
        if len(self.responses) == 2:
            yield from map(self.request, pages(shop, 2))

    spider = type("ThenPages", (Probe,), {"parse": then_pages})
    settings = using(handler) | {"CONCURRENT_REQUESTS_PER_DOMAIN": 2, "RETRY_ENABLED": True}
    outcome = crawl([shop.url("/warm?1"), shop.url("/warm?2")], spider=spider, **settings)
    refused, (_, repeat) = (
        next(hit for hit in shop.pages if hit.status == 429),
        [hit for hit in shop.pages if hit.path == "/page/0"],
    )
    assert repeat.time - refused.answered >= 1.2
    assert len(outcome.fetched) == 4 and "retry/count" not in outcome.stats


@pytest.mark.parametrize("handler", [HTTP11DownloadHandler, AIOHTTP])
def test_a_hop_of_robots_txt_is_repeated(site, handler):
    shop = site(redirect("/moved"), {"/moved": [RESET, PRIVATE]})
    outcome = crawl([shop.url("/private"), shop.url("/open")], **using(handler))
    assert [hit.path for hit in shop.hits] == ["/robots.txt", "/moved", "/moved", "/open"]
    assert outcome.error_types() == [RobotsDisallowed]


def test_aiohttps_queue_for_a_host_sends_nothing_during_a_pause(site):
    shop = site("", {"*": [refusal(1, delay=0.2), "ok"]})
    settings = using(AIOHTTP) | {"RETRY_ENABLED": True, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    slots = {"127.0.0.1": {"concurrency": 8}}
    assert len(crawl(pages(shop, 4), DOWNLOAD_SLOTS=slots, **settings).fetched) == 4
    assert shop.pages[1].time - shop.pages[0].answered >= 1
