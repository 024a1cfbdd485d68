"""The recipes of docs/recipes.md do what they promise, and none of the harm that they warn of."""

import re
import runpy
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from scrapy import signals

from scrapy_rfc9309 import OriginPaused, RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from .support import PRIVATE, ROOT, assert_quiet, crawl, delay, free_port, pages, refusal, served

OWN_WAY, ANSWERS_403 = 'A site that says "wait" in its own way', "A limiter that answers 403"
TOO_FAST = {
    OWN_WAY: Reply(200, "<html><title>You are browsing too fast</title></html>"),
    # The default page of HAProxy 2.6.
    ANSWERS_403: Reply(
        403,
        "<html><body><h1>403 Forbidden</h1>\nRequest forbidden by administrative rules.\n"
        "</body></html>\n",
    ),
}
DENIED = Reply(403, "<Error><Code>AccessDenied</Code><Message>Access denied.</Message></Error>")
both_middlewares = pytest.mark.parametrize("heading", TOO_FAST, ids=["own way", "403"])


def recipe(heading, page="recipes.md"):
    """Run the recipe's code, with loopback as its host and a second as its pause."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1]
    source = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    source = source.replace('"example.com"', '"127.0.0.1"').replace('"120"', '"1"')
    Path("recipe.py").write_text(source)  # Scrapy reads the source of a callback
    return runpy.run_path(str(Path("recipe.py").resolve()))


def middleware_of(heading):
    return recipe(heading)["ShopSpider"].custom_settings


@both_middlewares
def test_the_sites_own_sign_pauses_it_and_costs_no_page(site, heading):
    shop = site(routes={"/": [TOO_FAST[heading], "the page"]})
    outcome = crawl([shop.url()], **middleware_of(heading))
    assert [response.body for response in outcome.responses] == [b"the page"]
    assert shop.gaps[0] >= 1


@both_middlewares
def test_the_sign_in_place_of_robots_txt_does_not_open_the_site(site, heading):
    shop = site([TOO_FAST[heading], PRIVATE])
    crawl([shop.url(), shop.url("/private")], **middleware_of(heading))
    assert shop.paths == {"/"}


@both_middlewares
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["the named host", "another"])
def test_a_buckets_403_for_robots_txt_costs_no_page(site, heading, host):
    bucket = site(DENIED, host=host)
    outcome = crawl(pages(bucket, 5), **middleware_of(heading))
    assert len(outcome.fetched) == 5 and len(bucket.robots_hits) == 1


@both_middlewares
def test_a_members_only_page_pauses_nothing(site, heading):
    shop = site(routes={"/members": DENIED})
    outcome = crawl([shop.url("/members"), *pages(shop, 5)], **middleware_of(heading))
    assert len(outcome.fetched) == 5 and len(shop.pages) == 6
    assert "rfc9309/pauses" not in outcome.stats


@both_middlewares
def test_another_host_may_quote_the_sign(site, heading):
    other = site(routes={"/": TOO_FAST[heading]}, host="localhost")
    outcome = crawl([other.url()], **middleware_of(heading))
    assert len(other.pages) == 1 and "rfc9309/pauses" not in outcome.stats


def test_a_broad_crawl_gives_up_the_slow_sites_and_waits_for_the_others(site):
    settings = {name: value for name, value in recipe("A broad crawl").items() if name.isupper()}
    healthy, slow = site(), site(delay(3600))
    busy, closed = site(routes={"/": [refusal(1), "ok"]}), site(routes={"/": refusal(1800)})
    down = site(refusal(1800, 503))
    urls = [*pages(healthy, 5), *pages(slow, 3), busy.url(), closed.url(), down.url()]
    outcome = crawl(urls, **settings)
    assert [len(served(each)) for each in (healthy, slow, busy)] == [5, 1, 1]
    assert_quiet(busy, 1)
    assert len(closed.pages) == 1 and not down.pages
    assert isinstance(outcome.errors.pop(down.url()), RobotsUnreachable)
    assert outcome.error_types() == [OriginPaused] * 3


def test_a_link_checker_does_not_wait_for_a_host_that_drops_connections(site):
    dropping = site(Reply(fault="reset"), {"*": Reply(fault="reset")}).url()
    dead = f"http://127.0.0.1:{free_port()}/"
    links = "".join(f'<a href="{url}"></a>' for url in ("/a", "/gone", "/private", dropping, dead))
    shop, results = site(PRIVATE, {"/": links, "/gone": Reply(404)}), {}

    def note(item):
        results[item["url"]] = item["result"]

    crawl(
        spider=recipe("A link checker")["LinkSpider"],
        attributes={"start_urls": [shop.url()]},
        prepare=lambda crawler: crawler.signals.connect(note, signals.item_scraped),
    )
    in_stock = crawl([dropping, dead], ADDONS={}).errors
    assert results == {
        shop.url("/a"): "ok",
        shop.url("/gone"): "HttpError",
        shop.url("/private"): "not checked",
        dropping: type(in_stock[dropping]).__name__,
        dead: type(in_stock[dead]).__name__,
    }


def test_a_middleware_that_signs_urls_sends_no_old_signature_after_a_pause(site):
    names, ages = recipe("A middleware that signs requests", "middlewares.md"), []
    names["SignUrls"].max_age = 1

    def answer(hit):
        ages.append(time.time() - float(parse_qs(urlsplit(hit.path).query)["time"][0]))
        return refusal(4) if len(ages) == 1 else "ok"

    api = site(routes={"*": answer})
    outcome = crawl(pages(api, 5), **names["ApiSpider"].custom_settings)
    assert len(outcome.fetched) == 5 and max(ages) < 4
