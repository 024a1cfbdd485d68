"""scrapy-splash, against a loopback stand-in for Splash."""

import pytest
from scrapy import Request

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from .. import services
from ..services import beside_stock, queries
from ..support import PRIVATE, Probe, assert_quiet, crawl, pages, redirect, refusal, served

scrapy_splash = pytest.importorskip(
    "scrapy_splash",
    reason="scrapy-splash runs only on the oldest Scrapy (make test-oldest)",
    exc_type=ImportError,
)
SplashRequest = scrapy_splash.SplashRequest

SCRIPT = {"endpoint": "execute", "args": {"lua_source": "..."}}


class SplashMiddleware(scrapy_splash.SplashMiddleware):
    """Its default slot policy calls a method that Scrapy 2.14 has removed."""

    def _get_slot_key(self, request):
        return self.crawler.engine.downloader.get_slot_key(request)


class OldSpider(Probe):
    """SplashDeduplicateArgsMiddleware works only with `start_requests`."""

    def start_requests(self):
        return map(self.request, self.requests)


class RenderEverything:
    def process_request(self, request):
        request.meta.setdefault("splash", {"endpoint": "render.html"})


@pytest.fixture
def service(site):
    return site(Reply(404), {"*": services.splash})


@pytest.fixture
def splash(service):
    return {
        "DOWNLOADER_MIDDLEWARES": {
            "scrapy_splash.SplashCookiesMiddleware": 723,
            SplashMiddleware: 725,
            "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware": 810,
        },
        "REQUEST_FINGERPRINTER_CLASS": "scrapy_splash.SplashRequestFingerprinter",
        "SPIDER_MIDDLEWARES": {"scrapy_splash.SplashDeduplicateArgsMiddleware": 100},
        "SPLASH_URL": service.url(),
        "spider": OldSpider,
    }


@pytest.mark.parametrize(
    "options",
    [{}, SCRIPT, {"slot_policy": "single_slot"}, {"slot_policy": "scrapy_default"}],
    ids=["render.html", "execute", "single_slot", "scrapy_default"],
)
def test_pages_are_gated_and_paced(site, service, splash, options):
    shop = site(PRIVATE + "Crawl-delay: 0.2")
    urls = [shop.url(path) for path in ("/private", "/a#top", "/café", '/b c?q="d"+e', "/日本")]
    outcome = beside_stock(
        lambda: [SplashRequest(url, **options) for url in urls], shop, service, **splash
    )
    assert outcome.error_types() == [RobotsDisallowed] and min(shop.gaps) > 0.15
    assert sorted(query["url"] for query in queries(service)) == sorted(urls[1:])
    assert len(shop.robots_hits) == 1 and not service.robots_hits


def test_a_429_that_the_script_passes_on_pauses_the_site_and_no_other(site, splash):
    shop, other = site("", {"*": [refusal(1), "ok"]}), site()
    requests = [SplashRequest(url, **SCRIPT) for url in [*pages(shop, 3), other.url()]]
    outcome = crawl(requests, CONCURRENT_REQUESTS=1, RETRY_TIMES=0, **splash)
    assert len(outcome.fetched) == 4 and other.pages[0].time < shop.pages[1].time
    assert_quiet(shop, 1)


def test_a_forbidden_page_that_splash_was_redirected_to_is_withheld(site, splash):
    shop = site(PRIVATE, {"/a": redirect("/private"), "/b": redirect("/public")})
    outcome = crawl([SplashRequest(shop.url(path), **SCRIPT) for path in ("/a", "/b")], **splash)
    assert outcome.fetched == [shop.url("/public")]
    assert outcome.error_types() == [RobotsDisallowed]


def test_a_project_that_renders_everything_obeys_the_rendered_file(site, splash):
    shop = site(PRIVATE + "Crawl-delay: 0.2")
    splash["DOWNLOADER_MIDDLEWARES"][RenderEverything] = 500
    outcome = crawl([Request(url) for url in [shop.url("/private"), *pages(shop, 3)]], **splash)
    assert len(outcome.fetched) == len(served(shop)) == 3 and min(shop.gaps) > 0.15


def test_the_password_for_splash_does_not_reach_the_site(site, service, splash):
    shop = site(PRIVATE)
    old_way = {"http_user": "joe", "http_pass": "secret", "http_auth_domain": None}
    for options in ({"attributes": old_way}, {"SPLASH_USER": "joe", "SPLASH_PASS": "secret"}):
        crawl([SplashRequest(shop.url(path)) for path in ("/", "/private")], **splash | options)
    assert served(shop) == ["/", "/"]
    assert all("authorization" in hit.headers for hit in service.hits)
    assert not any("authorization" in hit.headers for hit in shop.hits)


def test_a_page_that_only_the_arguments_name_is_gated_by_robots_target_url(site, splash):
    shop = site(PRIVATE)
    requests = [
        SplashRequest(args={"url": url}, meta={"robots_target_url": url})
        for url in (shop.url(), shop.url("/private"))
    ]
    assert crawl(requests, **splash).fetched == [shop.url()] and served(shop) == ["/"]
