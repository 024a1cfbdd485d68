"""A project's own middlewares, when a site refuses a request."""

import pytest
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.exceptions import IgnoreRequest

from scrapy_rfc9309.testing import Reply

from ..support import crawl

BRIEFLY = Reply(429, "", {"Retry-After": "0.05"})
STOCK_RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


class Fallback:
    def process_response(self, request, response):
        if response.status == 429:
            return request.replace(url=request.url + "-mirror")
        return response


@pytest.mark.parametrize(
    ("middlewares", "settings", "tries"),
    [
        ({Fallback: 555}, {}, 1),
        ({Fallback: 543, STOCK_RETRY: None}, {}, 1),
        ({Fallback: 543}, {"RETRY_ENABLED": False}, 1),
        ({Fallback: 543}, {"RETRY_HTTP_CODES": [500]}, 1),
        ({Fallback: 543}, {}, 3),
    ],
)
def test_a_middleware_sees_a_refusal_after_as_many_tries_as_in_stock(
    site, middlewares, settings, tries
):
    shop = site("", {"/a": BRIEFLY, "/a-mirror": [Reply(500), "ok"]})
    retrying = STOCK_RETRY not in middlewares and settings.get("RETRY_ENABLED", True)
    crawl([shop.url("/a")], DOWNLOADER_MIDDLEWARES=middlewares, **settings)
    assert [hit.path for hit in shop.hits[1:]] == ["/a"] * tries + ["/a-mirror"] * (1 + retrying)


def test_a_subclass_of_retry_middleware_can_change_the_key(site):
    class Rotating(RetryMiddleware):
        def process_response(self, request, response):
            if response.status == 429:
                request.headers["X-Key"] = "second"
            return super().process_response(request, response)

    shop = site("", {"/a": [BRIEFLY] * 5 + ["ok"]})
    outcome = crawl([shop.url("/a")], DOWNLOADER_MIDDLEWARES={Rotating: 550, STOCK_RETRY: None})
    assert outcome.fetched == [shop.url("/a")]
    assert [hit.headers.get("x-key") for hit in shop.hits[1:]] == [None] + ["second"] * 5


def test_a_refusal_that_a_middleware_lets_pass_goes_again_and_keeps_its_retries(site):
    class Template:
        def process_response(self, request, response):
            return response

    shop = site("", {"/a": [BRIEFLY] * 4 + [Reply(500), Reply(500), "ok"]})
    outcome = crawl([shop.url("/a")], DOWNLOADER_MIDDLEWARES={Template: 543})
    assert outcome.fetched == [shop.url("/a")] and "retry/max_reached" not in outcome.stats


@pytest.mark.parametrize(
    "is_retry", [lambda request: request.dont_filter, lambda r: r.meta.get("retry_times")]
)
def test_a_middleware_can_tell_the_repeat_from_a_duplicate(site, is_retry):
    seen = set()

    class Once:
        def process_request(self, request):
            if request.url in seen and not is_retry(request):
                raise IgnoreRequest
            seen.add(request.url)

    shop = site("", {"/a": [BRIEFLY, BRIEFLY, "ok"]})
    assert crawl([shop.url("/a")], DOWNLOADER_MIDDLEWARES={Once: 543}).fetched == [shop.url("/a")]
