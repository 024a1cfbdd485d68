"""A real crawl slows down for as long as its site needs, and no longer."""

import json
import logging
from pathlib import Path

import pytest
import scrapy
from scrapy.spidermiddlewares.httperror import HttpError

from benchmarks.limiters import steady, token_bucket
from scrapy_rfc9309 import robots_status
from scrapy_rfc9309.testing import Reply

from ..support import Probe, crawl, finish, once, pages, refusal, served, start

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}


def rates_in(audit_log):
    """The rate under which each request left, or None."""
    records = map(json.loads, Path(audit_log).read_text().splitlines())
    return [record.get("rate") for record in records if record["type"] == "send"]


def test_a_learned_rate_ends_with_its_run(site, shared_store):
    shop = site("", {"*": [refusal(0.2), "ok"]})
    for log in ("first.jsonl", "second.jsonl"):
        crawl(pages(shop, 4), RFC9309_STORE=shared_store, RFC9309_AUDIT_LOG=log, **ONE_AT_A_TIME)
    assert rates_in("first.jsonl")[-1] and set(rates_in("second.jsonl")) == {None}


def test_a_crawl_that_joins_a_running_one_takes_its_rate(site, shared_store):
    shop = site("", {"*": [refusal(0.2), "ok"]})
    settings = {"RFC9309_STORE": shared_store, **ONE_AT_A_TIME}
    first, later = start(pages(shop, 16), **settings), []

    def join():
        later.append(start([shop.url("/later")], RFC9309_AUDIT_LOG="later.jsonl", **settings))

    once(lambda: len(served(shop)) >= 2, join)
    finish(*first)
    assert finish(*later[0]).fetched and rates_in("later.jsonl")[-1]


def test_status_shows_the_rate_in_force(site):
    class Asking(Probe):
        async def parse(self, response):
            self.rates = (await robots_status(self))["rates"]

    shop = site("", {"*": [refusal(0.2), "ok"]})
    (rate,) = crawl(pages(shop, 3), spider=Asking, **ONE_AT_A_TIME).spider.rates
    assert rate["scope"] == shop.url("") and 1 < rate["per_second"] < 10


@pytest.mark.parametrize("cached", [False, True])
def test_a_broken_page_waits_alone_and_ends_as_in_scrapy(site, cached):
    shop = site("", {"/page/1": refusal(1, 502)})
    outcome = crawl(pages(shop, 6), HTTPCACHE_ENABLED=cached, **ONE_AT_A_TIME)
    first, second, third = (hit for hit in shop.pages if hit.path == "/page/1")
    assert second.time - first.answered >= 1 and third.time - second.answered >= 1
    assert outcome.error_types() == [HttpError] and len(outcome.fetched) == 5
    assert "rfc9309/pauses" not in outcome.stats


@pytest.mark.parametrize(("status", "warnings"), [(401, 0), (403, 1)])
def test_a_run_of_403s_slows_the_site_and_warns_but_401s_do_not(site, caplog, status, warnings):
    shop = site("", {"*": ["ok", *[Reply(status)] * 7, "ok"]})
    crawl(pages(shop, 10), RFC9309_AUDIT_LOG="audit.jsonl", **ONE_AT_A_TIME)
    lines = [each for each in caplog.records if "A limiter that answers 403" in each.getMessage()]
    assert [each.levelno for each in lines] == [logging.WARNING] * warnings
    assert any(rates_in("audit.jsonl")) == bool(warnings)


def through(proxy, urls):
    return [scrapy.Request(url, meta={"proxy": proxy.url("")}) for url in urls]


def test_the_fetches_of_robots_txt_keep_to_their_scopes_rate(site):
    admits = token_bucket(steady(20))
    proxy = site("", {"*": lambda hit: "" if admits(hit.time) else Reply(429)})
    urls = [f"http://host{number}.shop.example/" for number in range(40)]
    assert len(crawl(through(proxy, urls), RFC9309_SCOPE="domain").fetched) == 40
    # The first burst is refused whatever we do.
    assert sum(hit.status == 429 for hit in proxy.hits) <= 16 + 8
