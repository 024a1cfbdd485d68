"""A download handler's own repeat works as in Scrapy, and its own queue sends nothing early."""

import pytest
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl, delay, pages, redirect, refusal

RESET = Reply(fault="reset")
AIOHTTP = "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"


def using(handler):
    if isinstance(handler, str):
        pytest.importorskip(handler.rpartition(".")[0])
    return {"DOWNLOAD_HANDLERS": {"http": handler}, "RETRY_ENABLED": False}


@pytest.mark.parametrize("handler", [HTTP11DownloadHandler, AIOHTTP])
@pytest.mark.parametrize("robots", ["", delay(0.7)])
def test_a_page_that_is_always_reset_is_sent_and_fails_as_in_stock(site, handler, robots):
    found = []
    for settings in ({"ADDONS": {}, "ROBOTSTXT_OBEY": True}, {}):
        shop = site(robots, {"*": RESET})
        outcome = crawl([shop.url()], **using(handler), **settings)
        found.append((len(shop.pages), outcome.error_types()))
    assert found[0] == found[1] and found[0][0] == 2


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
