"""Real crawls of sites that announce quotas, refuse untidily, fail, or share one limit."""

import json
import math
import time
from pathlib import Path

import pytest

from benchmarks.real_limiters import flask_limiter, nginx
from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309._rules.overrides import read_overrides
from scrapy_rfc9309._throttle.scope_names import scope_of
from scrapy_rfc9309.testing import Reply

from ..browsing import render
from ..support import (
    IN_FLIGHT,
    assert_quiet,
    crawl,
    most_at_once,
    need,
    pages,
    refusal,
    served,
)

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}
IN_ORDER = {
    "CONCURRENT_REQUESTS": 1,
    "RFC9309_SCOPE": "host",
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
}


def quota(size, seconds, delay=0, body="ok"):
    window = {"ends": 0, "left": 0}

    def answer(hit):
        if hit.time >= window["ends"]:
            window.update(ends=hit.time + seconds, left=size)
        window["left"] -= 1
        header = f'"a";r={max(window["left"], 0)};t={math.ceil(window["ends"] - hit.time)}'
        return Reply(200 if window["left"] >= 0 else 429, body, {"RateLimit": header}, delay)

    return answer


def test_flask_limiter_never_refuses_and_the_pauses_are_on_record(caplog):
    with flask_limiter("12 per second", headers_enabled=True) as api:
        outcome = crawl(api.urls(30), RFC9309_AUDIT_LOG="audit")
    assert len(outcome.fetched) == 30 and not api.refused
    assert "quota" in caplog.text and any("quota" in name for name in outcome.stats)
    records = map(json.loads, Path("audit").read_text().splitlines())
    assert any("quota" in each["cause"] for each in records if each["type"] == "pause")


def test_flask_limiters_retry_after_delays_no_redirect():
    with flask_limiter("1000 per day", headers_enabled=True) as api:
        assert crawl(api.urls(1, "moved")).fetched == api.urls(1)


def test_quota_headers_can_be_turned_off(site):
    shop = site("", {"*": Reply(headers={"RateLimit": '"a";r=0;t=86400'})})
    assert len(crawl(pages(shop, 3), RFC9309_QUOTA_HEADERS=False, **ONE_AT_A_TIME).fetched) == 3


def test_an_absurd_reset_is_bounded_by_max_pause(site):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "9" * 400}
    shop = site("", {"*": ["ok", Reply(429, headers=headers)]})
    outcome = crawl(pages(shop, 3), **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 1 and outcome.error_types() == [OriginPaused] * 2


def test_pages_that_state_no_quota_do_not_use_it(site):
    shop = site("", {"/api": Reply(headers={"RateLimit": '"a";r=2;t=600'})})
    assert len(crawl([shop.url("/api"), *pages(shop, 30)]).fetched) == 31


def test_a_request_that_gets_no_response_frees_its_share_of_the_quota(site):
    last = Reply(headers={"RateLimit": '"a";r=1;t=600'})
    shop = site("", {"/page/1": Reply(fault="reset"), "*": last})
    assert len(crawl(pages(shop, 4), **ONE_AT_A_TIME).fetched) == 3


def test_a_quota_in_the_http_cache_is_old_news(site):
    shop = site("", {"/": Reply(headers={"RateLimit": '"a";r=0;t=86400'})})
    settings = ONE_AT_A_TIME | {"HTTPCACHE_ENABLED": True, "RFC9309_STORE": "memory://"}
    crawl([shop.url()], **settings)
    outcome = crawl([shop.url(), *pages(shop, 2)], **settings)
    assert len(outcome.fetched) == 3


def test_a_rendered_pages_images_keep_to_the_quota(site):
    shop = site("", {"*": quota(5, 1, 0.05, "".join(f"<img src=/{n}>" for n in range(12)))})
    assert render([shop.url()]).fetched
    assert {f"/{n}" for n in range(12)} <= set(served(shop))
    assert len(served(shop)) == len(shop.pages)


def test_workers_share_a_quota(site, worker, shared_store):
    shop = site("", {"*": quota(30, 1, delay=0.05)})
    urls = pages(shop, 100)
    for each in [worker(urls[n::3], RFC9309_STORE=shared_store) for n in range(3)]:
        each.wait()
    # Each worker's first 8 requests leave before it knows the quota, so the others miss them.
    assert len(served(shop)) == 100
    assert {hit.status for hit in shop.pages[30 + 3 * 8 :]} == {200}


def test_a_worker_that_joins_late_keeps_to_what_remains(site, worker, shared_store):
    shop = site("", {"*": quota(5, 600, delay=0.05)})
    worker(pages(shop, 2), RFC9309_STORE=shared_store).wait()
    late = worker(pages(shop, 10), RFC9309_STORE=shared_store, RFC9309_MAX_PAUSE=60).wait()
    assert len(late["fetched"]) == 3 and len(shop.pages) == 5 + 1  # one checks the quota


@pytest.mark.parametrize(
    "reply",
    [
        Reply(429, "slow down", {"Retry-After": "1"}, fault="cut"),
        Reply(429, "slow down", {"Retry-After": "1", "Content-Encoding": "gzip"}),
        Reply(503, headers={"Retry-After": "1s"}),
        Reply(403, headers={"Retry-After": "1"}),
        Reply(403, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}),
        lambda: refusal(int(time.time()) + 2),
    ],
    ids=["cut", "undecodable", "unit", "403", "403 with nothing left", "Unix time"],
)
def test_an_untidy_refusal_is_a_refusal(site, reply):
    def answer(hit):
        return "ok" if len(shop.pages) > 1 else reply() if callable(reply) else reply

    shop = site("", {"*": answer})
    outcome = crawl(pages(shop, 2), RETRY_ENABLED=False, **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 2 and shop.gaps[0] >= 1


@pytest.mark.parametrize("status", [429, 503])
def test_max_refusals_of_zero_sends_nothing_twice(site, status):
    shop = site("", {"*": ["ok", Reply(status), "ok"]})
    outcome = crawl(pages(shop, 3), RETRY_ENABLED=False, RFC9309_MAX_REFUSALS=0, **ONE_AT_A_TIME)
    assert len(shop.pages) == 3 and len(outcome.errors) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_nginx_costs_no_page(status):
    # The rate is low, so that a crawl on a busy machine still exceeds it.
    with nginx(need("nginx"), rate=10, burst=3, status=status) as server:
        outcome = crawl(server.urls(60), RETRY_TIMES=1)
    # Stock Scrapy is refused 108 times. Here up to 13 are in flight when the first refusal comes.
    assert len(outcome.fetched) == 60 and 0 < server.refused < 36
    assert "retry/count" not in outcome.stats


@pytest.mark.parametrize("status", [403, 503])
def test_a_site_that_turns_everyone_away_reaches_the_errbacks(site, status):
    shop = site("", {"*": Reply(status)})
    outcome = crawl(pages(shop, 2), RETRY_TIMES=1)
    assert [error.response.status for error in outcome.errors.values()] == [status] * 2


@pytest.mark.parametrize("fault", [Reply(502), Reply(delay=60)], ids=["502", "time-out"])
def test_a_failing_server_is_spared_until_it_recovers(site, fault):
    shop = site("", {"*": lambda hit: fault if hit.time < shop.pages[0].time + 2 else "ok"})
    outcome = crawl(pages(shop, 60), DOWNLOAD_TIMEOUT=0.3 if fault.delay else 30)
    assert len(outcome.fetched) == 60
    assert sum(hit.time < shop.pages[0].time + 2 for hit in shop.pages) < 25


def test_urls_that_always_answer_429_pause_the_origin_only_at_first(site):
    shop = site("", {f"/page/{number}": Reply(429) for number in range(10, 200, 20)})
    outcome = crawl(pages(shop, 200), RFC9309_MAX_REFUSALS=1)
    assert len(outcome.fetched) == 190 and outcome.error_types() == [OriginPaused] * 10
    assert outcome.stats["rfc9309/pauses"] <= 2


@pytest.mark.parametrize(
    ("kind", "one", "other", "joined"),
    [
        ("origin", "http://a.example", "https://a.example", False),
        ("host", "http://a.example:81", "https://a.example", True),
        ("host", "http://a.example", "http://www.a.example", False),
        ("domain", "http://a.co.uk", "https://www.a.co.uk.:81", True),
        ("domain", "http://a.co.uk", "http://b.co.uk", False),
        ("domain", "http://a.github.io", "http://b.github.io", False),
        ("domain", "http://shop.test", "http://img.eu.shop.test", True),
        ("domain", "http://10.0.0.1", "http://10.1.0.1", False),
        ("domain", "http://[::1]", "http://[::1]:81", True),
        ("origin", "http://a.joined.example", "http://b.joined.example", True),
        ("domain", "http://a.joined.example", "http://joined.example", False),
    ],
)
def test_which_origins_share_a_scope(kind, one, other, joined):
    overrides = read_overrides([{"host": "*.joined.example", "scope": "joined"}], "overrides")
    names = {
        scope_of(origin, kind, [each for each in overrides if each.selects(("a",), origin)])
        for origin in (one, other)
    }
    assert (len(names) == 1) is joined


def test_a_scope_shares_a_pause_but_not_a_crawl_delay(site):
    slow = site("User-agent: *\nCrawl-delay: 0.7\n", {"*": ["ok", refusal(1), "ok"]})
    quick = site("", {"*": Reply(delay=0.05)})
    crawl(pages(slow, 2) + pages(quick, 30), RFC9309_SCOPE="host", CONCURRENT_REQUESTS_PER_DOMAIN=2)
    assert_quiet(slow, 1)
    after = [hit.time - slow.pages[1].answered for hit in quick.pages]
    assert len(after) == 30 and sum(each < 0 for each in after) > 3
    assert not [each for each in after if IN_FLIGHT < each < 1]


@pytest.mark.parametrize("store", ["memory://", "sqlite:///store.db"])
def test_origins_first_met_in_their_scopes_pause_hold_up_no_other(site, store):
    refusing, healthy = site("", {"*": [refusal(3), "ok"]}), site(host="127.0.0.2")
    others = [site() for _ in range(3)]
    urls = [each.url() for each in (refusing, *others, healthy)]
    outcome = crawl(urls, **IN_ORDER, RFC9309_STORE=store)
    assert sorted(outcome.fetched) == sorted(urls)
    assert healthy.pages[0].time < min(each.hits[0].time for each in others)
    assert all(each.hits[0].time >= refusing.pages[0].answered + 3 for each in others)
    assert outcome.stats["robotstxt/request_count"] == len(urls)


def test_robots_txt_that_a_pause_put_off_keeps_to_concurrent_requests(site):
    refusing = site("", {"*": [refusal(3), "ok"]})
    others = [site(Reply(delay=0.1)) for _ in range(5)]
    urls = [each.url() for each in (refusing, *others)]
    outcome = crawl(urls, **IN_ORDER)
    assert sorted(outcome.fetched) == sorted(urls)
    assert most_at_once(refusing, *others, hits="hits") == 1


def test_origins_with_and_without_a_delay_take_turns_on_a_stored_rate(site):
    refusing = site("", {"*": [refusal(1), "ok"]})
    delayed = site("User-agent: *\nCrawl-delay: 0.05")
    urls = pages(refusing, 3) + pages(delayed, 3)
    settings = {"RFC9309_STORE": "sqlite:///store.db", "CONCURRENT_REQUESTS_PER_DOMAIN": 2}
    assert sorted(crawl(urls, RFC9309_SCOPE="host", **settings).fetched) == sorted(urls)


def test_a_scope_shares_a_quota(site):
    shared = quota(10, 1)
    shops = [site("", {"*": shared}) for _ in range(3)]
    crawl([url for shop in shops for url in pages(shop, 8)], RFC9309_SCOPE="host")
    assert [len(shop.pages) for shop in shops] == [len(served(shop)) for shop in shops] == [8] * 3


def test_a_scope_shares_a_pause_across_workers(site, worker, shared_store):
    refusing, other = site("", {"*": refusal(86400)}), site()
    shared = {"RFC9309_STORE": shared_store, "RFC9309_SCOPE": "host"}
    worker([refusing.url()], **shared).wait()
    assert not worker([other.url()], **shared).wait()["fetched"] and not other.pages
