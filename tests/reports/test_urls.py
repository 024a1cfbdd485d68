"""`report --format urls` lists what to crawl again."""

import pytest
import scrapy
from scrapy.selector import Selector

from scrapy_rfc9309.testing import Reply

from ..logs import SHOP, Log, as_json, report
from ..support import PRIVATE, crawl, redirect

OTHER = "https://other.example"


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ("", "/403 /429 /500 /None /given-up /unreachable /other"),
        ("--fail-on blocked:5%,disallowed", "/403 /429 /other"),
        ("--fail-on lost,given-up", "/None /given-up"),
        (f"--origin {OTHER}", "/other"),
    ],
)
def test_the_list_has_the_failed_requests_that_were_asked_for(options, paths):
    log = Log(methods=True)
    for status in (200, 302, 400, 403, 404, 429, 500, None):
        log.get(f"/{status}", status)
    log.write("give_up", "/given-up").decide("/unreachable", "unreachable")
    log.decide("/cart", "disallowed").get("/retried", 500).get("/retried")
    log.get("/logo", 500, subresource=True).get(f"{OTHER}/other", 403).close()
    done = report("--format", "urls", *options.split())
    listed = [url.removeprefix(SHOP).removeprefix(OTHER) for url in done.stdout.splitlines()]
    assert listed == paths.split() and not done.stderr


def test_what_cannot_be_sent_again_from_its_url_is_named_apart(site):
    shop = site(PRIVATE, {"/": "ok", "/moved": redirect("/target"), "*": Reply(403)})
    post = scrapy.Request(shop.url("/search"), method="POST", body="q")
    urls = map(shop.url, ["/", "/private", "/moved", "/api?key=hunter2"])
    crawl([*urls, post], attributes={"failed": lambda _: None}, RFC9309_AUDIT_LOG="audit.jsonl")
    done = report("--format", "urls")
    assert done.stdout.split() == [shop.url("/target")] and len(done.stderr.splitlines()) == 2
    assert f"POST {post.url}" in done.stderr and "/api?key=MASKED-" in done.stderr


def test_the_list_says_what_the_log_has_no_url_for():
    Log().write("waiting", origin=SHOP, requests=7, outcome="given-up").close()
    done = report("--format", "urls")
    assert not done.stdout and "7 requests" in done.stderr and "may not have been" in done.stderr


def test_the_json_and_the_page_show_the_first_few():
    log = Log()
    for number in range(8):
        log.get(f"/{number}", 403)
    log.close()
    first = [f"{SHOP}/{number}" for number in range(5)]
    assert [each["url"] for each in as_json()["origins"][0]["failed_urls"]] == first
    shown = Selector(text=report("--format", "html").stdout).css("dd div::text").getall()
    assert shown == [*(f"{url} (blocked by the site)" for url in first), "and 3 more"]
