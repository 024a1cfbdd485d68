"""scrapy-rotating-proxies, with live, dead and banned loopback proxies."""

from dataclasses import replace

import pytest
from scrapy import Request

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from .. import services
from ..services import beside_stock
from ..support import PRIVATE, assert_quiet, crawl, free_port, pages, redirect, refusal, served

pytest.importorskip("rotating_proxies")


def pool(*proxies, dead=0, **settings):
    urls = [each.url("") for each in proxies]
    return {
        "DOWNLOADER_MIDDLEWARES": {
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        },
        "ROTATING_PROXY_BACKOFF_BASE": 1e6,  # so that no dead one comes back during a test
        "ROTATING_PROXY_BACKOFF_CAP": 1e7,
        "ROTATING_PROXY_LIST": urls + [f"http://127.0.0.1:{free_port()}" for _ in range(dead)],
        **settings,
    }


@pytest.fixture
def proxy(site):
    return lambda route=services.proxy, **options: site("", {"*": route}, **options)


def test_pages_are_gated_and_paced_whichever_proxy_they_take(site, proxy):
    shop, live = site(PRIVATE + "Crawl-delay: 0.2"), [proxy(), proxy(host="127.0.0.2")]
    urls = [shop.url("/private"), *pages(shop, 4)]
    outcome = beside_stock(lambda: urls, shop, *live, **pool(*live, dead=3))
    assert len(outcome.fetched) == 4 and outcome.error_types() == [RobotsDisallowed]
    assert min(shop.gaps) > 0.15 and len(shop.robots_hits) == 1
    relayed = [hit.path for each in live for hit in each.hits]
    assert sorted(relayed) == sorted([shop.url("/robots.txt"), *urls[1:]])


def test_one_live_proxy_among_many_is_found(site, proxy):
    shop = site(PRIVATE)
    outcome = crawl([shop.url("/private")], **pool(proxy(), dead=12))
    assert outcome.error_types() == [RobotsDisallowed]


@pytest.mark.parametrize("ban", [Reply(403), Reply(404), Reply(body="")], ids=str)
def test_a_banned_proxy_does_not_hide_the_rules(site, proxy, ban):
    shops = [site(PRIVATE) for _ in range(4)]
    urls = [shop.url(path) for shop in shops for path in ("/", "/private")]
    crawl(urls, **pool(proxy(), *[proxy(ban) for _ in range(4)]))
    assert [served(shop) for shop in shops] == [["/"]] * 4


@pytest.mark.parametrize("robots", [Reply(404), ""], ids=["404", "empty"])
def test_a_site_without_rules_costs_no_more_proxies_than_in_scrapy(site, proxy, robots):
    shop = site(robots)
    outcome = beside_stock(lambda: pages(shop, 3), shop, **pool(*[proxy() for _ in range(8)]))
    tries = 1 + 5  # ROTATING_PROXY_PAGE_RETRY_TIMES
    assert len(shop.robots_hits) <= tries and outcome.stats["proxies/dead"] <= tries


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_broken_robots_txt_does_not_empty_the_pool(site, proxy, mode):
    shop, live = site(Reply(500)), [proxy() for _ in range(12)]
    settings = pool(*live, RFC9309_MODE=mode, RFC9309_UNREACHABLE_WAIT=0, ROBOTSTXT_OBEY=True)
    stock = crawl([shop.url()], ADDONS={}, RETRY_TIMES=1, **settings)
    ours = crawl([shop.url()], RETRY_TIMES=1, **settings)
    assert ours.stats["proxies/dead"] <= stock.stats["proxies/dead"] < len(live)


def test_answers_that_scrapy_never_asks_for_are_no_bans(site, proxy, tmp_path):
    def robots(hit):
        return Reply(304) if "if-none-match" in hit.headers else Reply(200, PRIVATE, {"ETag": "1"})

    shop = site(robots, {"/.well-known/tdmrep.json": Reply(404)})
    settings = pool(proxy(), proxy(), RFC9309_STORE=f"sqlite:///{tmp_path}/store.db")
    for _ in range(2):
        outcome = crawl([shop.url()], RFC9309_CACHE_TTL=0, RFC9309_PURPOSE="ai-train", **settings)
        assert outcome.fetched and "proxies/dead" not in outcome.stats
    assert {304, 404} < {hit.status for hit in shop.hits}


def test_a_429_pauses_the_site_for_every_proxy(site, proxy):
    shop = site(PRIVATE, {"*": [refusal(1), "ok"]})
    outcome = crawl(pages(shop, 3), **pool(proxy(), proxy(), proxy(), CONCURRENT_REQUESTS=1))
    assert len(outcome.fetched) == 3
    assert_quiet(shop, 1)


def test_a_429_for_robots_txt_is_not_retried_early_through_another_proxy(site, proxy):
    shop = site([refusal(1), PRIVATE])
    crawl([shop.url(), shop.url("/private")], **pool(proxy(), proxy()))
    assert served(shop) == ["/"]
    assert_quiet(shop, 1)


def test_each_proxy_has_its_own_download_slot(site, proxy):
    def slowly(hit):
        return replace(services.proxy(hit), delay=0.15)

    shop, live = site(PRIVATE), [proxy(slowly, host=f"127.0.0.{n}") for n in (2, 3, 4, 5)]
    crawl(pages(shop, 16), **pool(*live, CONCURRENT_REQUESTS_PER_DOMAIN=1))
    assert len(served(shop)) == 16 and min(min(each.gaps, default=1) for each in live) >= 0.15
    hits = [hit for each in live for hit in each.hits]
    assert any(one.time < other.time < one.answered for one in hits for other in hits)


def test_a_redirect_to_another_site_is_not_tied_to_its_proxy(site, proxy):
    other = site(PRIVATE)
    shop = site(PRIVATE, {"/a": redirect(other.url()), "/b": redirect(other.url("/private"))})
    urls = [shop.url("/a"), shop.url("/b")]
    assert beside_stock(lambda: urls, other, **pool(proxy(), dead=2)).fetched == [other.url()]


def test_a_request_with_its_own_proxy_keeps_robots_txt_out_of_the_pool(site, proxy):
    shop, own, pooled = site(PRIVATE), proxy(), proxy()
    crawl([Request(shop.url(), meta={"proxy": own.url("")})], **pool(pooled))
    assert len(own.hits) == 2 and not pooled.hits


def test_a_pool_that_has_run_out_fails_at_once(site):
    shop = site()
    settings = pool(dead=2, ROTATING_PROXY_CLOSE_SPIDER=True, CLOSESPIDER_TIMEOUT=5)
    outcome = crawl([shop.url()], **settings)
    assert outcome.stats["finish_reason"] != "closespider_timeout" and not shop.hits
    assert "no_proxies" in str(outcome.errors[shop.url()])
