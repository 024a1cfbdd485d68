"""A rendered refusal or challenge runs in the browser, and then reaches the middlewares."""

import pytest
import scrapy
from scrapy_playwright.page import PageMethod

from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309.testing import Reply

from ..browsing import render
from ..support import refusal

CHALLENGE = {"Cf-Mitigated": "challenge"}
REAL = "<p id=real>real"
ONE_PAGE = {"PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 1}


def waiting_for_real(timeout):
    return {"playwright_page_methods": [PageMethod("wait_for_selector", "#real", timeout=timeout)]}


@pytest.mark.parametrize("body", ["", "<p>spent"])
@pytest.mark.parametrize("keeps_meta", [True, False])
def test_a_middleware_gets_the_refusal_and_no_page_is_left_open(site, body, keeps_meta):
    shop, seen = site("", {"/a?key=1": refusal(0.2, body=body), "*": REAL}), []

    class Rotator:
        def process_response(self, request, response):
            if response.status != 429:
                return response
            seen.append((response.headers["Retry-After"], "spent" in response.text))
            meta = request.meta if keeps_meta else {"playwright": True}
            return scrapy.Request(shop.url("/a?key=2"), meta=meta)

    outcome = render([shop.url("/a?key=1")], DOWNLOADER_MIDDLEWARES={Rotator: 555}, **ONE_PAGE)
    assert seen == [(b"0.2", bool(body))] and outcome.fetched == [shop.url("/a?key=2")]
    assert shop.gaps[0] >= 0.2


def test_the_page_of_a_request_that_is_given_up_is_closed(site):
    closed, shop = site("", {"/": refusal(0.1, body="<p>no")}), site("", {"/": Reply(delay=0.5)})
    urls = [closed.url(), shop.url("/1"), shop.url("/2")]
    outcome = render(urls, RFC9309_MAX_REFUSALS=1, CONCURRENT_REQUESTS=1, **ONE_PAGE)
    assert outcome.error_types() == [OriginPaused] and len(outcome.fetched) == 2
    assert len(closed.pages) == 2


def test_a_refusal_on_which_a_page_method_fails_goes_again(site):
    shop = site("", {"/": [refusal(0.2, body="<p>no"), REAL]})
    outcome = render([shop.url()], meta=waiting_for_real(1500), **ONE_PAGE)
    assert [response.status for response in outcome.responses] == [200]


@pytest.mark.parametrize(
    ("status", "headers", "when"),
    [
        (429, {"Retry-After": "1"}, "go()"),
        (503, {"Retry-After": "4"}, "onload = go"),
        (429, {"Retry-After": "1"}, "setTimeout(go, 300)"),
        (403, CHALLENGE, "go()"),
        (202, {"X-Amzn-Waf-Action": "challenge"}, "setTimeout(go, 300)"),
    ],
)
def test_an_interstitial_gets_in_and_is_not_early(site, status, headers, when):
    """Only its own page knows the token, so a new request would not get in."""
    body = f"<script>const go = () => location.search = 'token'; {when}</script>"
    shop = site("", {"/": Reply(status, body, headers), "/?token": REAL})
    (response,) = render([shop.url()], meta=waiting_for_real(20000)).responses
    assert (response.status, response.css("#real::text").get()) == (200, "real")
    assert not any(name in response.headers for name in headers)
    assert [hit.path for hit in shop.pages] == ["/", "/?token"]
    assert shop.gaps[0] >= float(headers.get("Retry-After", 0))


def test_a_refusal_that_reloads_itself_for_ever_is_given_up(site):
    shop = site("", {"/": refusal(0.2, body="<script>location.reload()</script>")})
    outcome = render([shop.url()], RFC9309_MAX_REFUSALS=2)
    assert outcome.error_types() == [OriginPaused]
    assert len(shop.pages) == 3 and min(shop.gaps) >= 0.2


def test_a_reload_does_not_keep_its_page_through_a_long_pause(site):
    shop = site("", {"/": refusal(86400, body="<script>location.reload()</script>")})
    assert render([shop.url()]).error_types() == [OriginPaused] and len(shop.pages) == 1


def test_a_page_that_moves_on_to_a_refusal_is_not_delivered_as_that(site):
    routes = {
        "/": "<script>location = '/next'</script>",
        "/next": [refusal(0.2, body="<p>no"), REAL],
    }
    (response,) = render([site("", routes).url()]).responses
    assert response.css("#real")


def test_a_refusal_that_leads_elsewhere_goes_again(site):
    shop = site("", {"/": [refusal(0.2, body="<script>location = '/sorry'</script>"), REAL]})
    (response,) = render([shop.url()], RETRY_TIMES=0).responses
    assert response.css("#real") and "/sorry" in shop.paths
