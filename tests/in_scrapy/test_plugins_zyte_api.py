"""scrapy-zyte-api, against a loopback stand-in for Zyte API."""

import pytest
from scrapy import Request

from scrapy_rfc9309 import RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from .. import services
from ..services import beside_stock, problem, queries
from ..support import PRIVATE, assert_quiet, crawl, pages, redirect, refusal, served

pytest.importorskip("scrapy_zyte_api")

from tenacity import AsyncRetrying, stop_after_attempt

NO_RETRIES = AsyncRetrying(stop=stop_after_attempt(1), reraise=True)
BROWSER = {"browserHtml": True, "screenshot": True, "actions": [{"action": "scrollBottom"}]}
SESSIONS = {"ZYTE_API_SESSION_ENABLED": True, "ZYTE_API_SESSION_POOL_SIZE": 2}
MANUAL = {"ZYTE_API_TRANSPARENT_MODE": False}
SET_UPS = {
    "transparent": ({}, {}),
    "their add-on first": (
        {"ADDONS": {"scrapy_zyte_api.Addon": 1, "scrapy_rfc9309.Addon": 100}},
        {},
    ),
    "browser by default": ({"ZYTE_API_AUTOMAP_PARAMS": BROWSER}, {}),
    "browser by meta": (MANUAL, {"zyte_api_automap": BROWSER}),
    "manual": (MANUAL, {"zyte_api": BROWSER}),
    "manual with defaults": ({"ZYTE_API_DEFAULT_PARAMS": BROWSER}, {"zyte_api": {}}),
    "sessions": (SESSIONS, {}),
}
each_set_up = pytest.mark.parametrize(("settings", "meta"), SET_UPS.values(), ids=SET_UPS)


@pytest.fixture
def api(site):
    return site(Reply(404), {"/extract": services.zyte_api})


@pytest.fixture
def zyte(api):
    return {
        "ADDONS": {"scrapy_rfc9309.Addon": 100, "scrapy_zyte_api.Addon": 500},
        "ROBOTSTXT_USER_AGENT": "ExampleBot",
        "USER_AGENT": None,
        "ZYTE_API_KEY": "dummy",
        "ZYTE_API_RETRY_POLICY": f"{__name__}.NO_RETRIES",
        "ZYTE_API_SESSION_DELAY": 0,
        "ZYTE_API_SESSION_QUEUE_WAIT_TIME": 0.05,
        "ZYTE_API_SESSION_RETRY_POLICY": f"{__name__}.NO_RETRIES",
        "ZYTE_API_URL": api.url(),
    }


def for_robots_txt(api):
    return [query for query in queries(api) if query["url"].endswith("/robots.txt")]


@each_set_up
def test_pages_are_gated_and_paced(site, api, zyte, settings, meta, caplog):
    shop = site(PRIVATE + "Crawl-delay: 0.2")
    urls = [shop.url("/private"), *pages(shop, 3)]
    stock = crawl(urls[1:], meta=meta, **zyte | settings | {"ADDONS": {"scrapy_zyte_api.Addon": 1}})
    warnings = {r.getMessage() for r in caplog.records if r.name.startswith("scrapy_zyte_api")}
    shop.hits.clear(), api.hits.clear()
    outcome = crawl(urls, meta=meta, **zyte | settings)
    assert sorted(outcome.fetched) == sorted(stock.fetched) == urls[1:]
    assert outcome.error_types() == [RobotsDisallowed]
    assert urls[0] not in [query["url"] for query in queries(api)] and not api.robots_hits
    assert min(shop.gaps) > 0.15 and max(shop.gaps) < 2
    plain = {"url": shop.url("/robots.txt"), "httpResponseBody": True, "httpResponseHeaders": True}
    assert for_robots_txt(api) == [plain]
    assert warnings >= {
        r.getMessage() for r in caplog.records if r.name.startswith("scrapy_zyte_api")
    }


@pytest.mark.parametrize("settings", [{}, SESSIONS], ids=["transparent", "sessions"])
def test_the_sites_429_pauses_it(site, zyte, settings):
    shop = site("", {"/page/1": [refusal(1), "ok"]})
    settings = settings | {"ZYTE_API_SESSION_PARAMS": {"url": shop.url(), "browserHtml": True}}
    outcome = crawl(pages(shop, 4), CONCURRENT_REQUESTS=1, **zyte | settings)
    assert len(outcome.fetched) == 4
    refused = next(hit for hit in shop.hits if hit.status == 429)
    assert shop.hits[shop.hits.index(refused) + 1].time - refused.answered >= 1


def test_a_429_without_headers_from_the_browser_is_retried(site, zyte):
    shop = site("", {"*": [refusal(0), "ok"]})
    outcome = crawl([shop.url()], ZYTE_API_AUTOMAP_PARAMS=BROWSER, RETRY_TIMES=0, **zyte)
    assert outcome.fetched == [shop.url()]
    assert_quiet(shop, 0.3)


def test_a_forbidden_page_that_the_service_was_redirected_to_is_withheld(site, zyte):
    shop = site(PRIVATE, {"/a": redirect("/private"), "/b": redirect("/public")})
    outcome = crawl([shop.url("/a"), shop.url("/b")], **zyte)
    assert outcome.fetched == [shop.url("/public")]
    assert outcome.error_types() == [RobotsDisallowed]


@pytest.mark.parametrize(
    ("settings", "meta"),
    [
        ({"ZYTE_API_AUTOMAP_PARAMS": {"geolocation": "IE", **BROWSER}}, {}),
        ({"ZYTE_API_DEFAULT_PARAMS": {"geolocation": "IE"}}, {"zyte_api": BROWSER}),
        (
            {"ZYTE_API_AUTOMAP_PARAMS": {"geolocation": "US"}},
            {"zyte_api_automap": {"geolocation": "IE"}},
        ),
        ({"RFC9309_FETCH_META": {"zyte_api": {"httpResponseBody": True, "geolocation": "IE"}}}, {}),
    ],
)
def test_robots_txt_is_fetched_from_the_pages_country(site, api, zyte, settings, meta):
    shop = site(PRIVATE)
    crawl([shop.url(), shop.url("/private")], meta=meta, **zyte | settings)
    assert served(shop) == ["/"] and [q["geolocation"] for q in for_robots_txt(api)] == ["IE"]


def test_robots_txt_gets_the_pages_login(site, zyte):
    def robots(hit):
        return PRIVATE if hit.headers.get("x-key") == "k" else Reply(401)

    manual = {
        "httpResponseBody": True,
        "customHttpRequestHeaders": [{"name": "X-Key", "value": "k"}],
    }
    for options in ({"headers": {"X-Key": "k"}}, {"meta": {"zyte_api": manual}}):
        shop = site(robots)
        crawl([Request(shop.url(path), **options) for path in ("/", "/private")], **zyte)
        assert served(shop) == ["/"]


def test_a_page_that_avoids_the_service_has_its_robots_txt_avoid_it(site, api, zyte):
    shop = site(PRIVATE)
    crawl([shop.url(), shop.url("/private")], meta={"zyte_api_automap": False}, **zyte)
    assert served(shop) == ["/"] and not api.hits


def test_a_budget_of_requests_buys_as_many_pages(site, api, zyte, tmp_path):
    shop = site()
    del zyte["ROBOTSTXT_USER_AGENT"], zyte["USER_AGENT"]
    settings = zyte | {"RFC9309_STORE": f"sqlite:///{tmp_path}/store.db", "CONCURRENT_REQUESTS": 1}
    beside_stock(lambda: pages(shop, 3), ZYTE_API_MAX_REQUESTS=4, **settings)
    assert len(crawl(pages(shop, 3), ZYTE_API_MAX_REQUESTS=3, **settings).fetched) == 3


@pytest.mark.parametrize(
    ("status", "kind"),
    [(451, "/download/domain-forbidden"), (400, "/request/invalid"), (401, "/auth/not-valid")],
)
def test_what_the_service_rejects_fails_at_once_with_its_reason(site, api, zyte, status, kind):
    shop, api.routes["/extract"] = site(), problem(status, kind)
    outcome = crawl([shop.url()], RETRY_TIMES=0, CLOSESPIDER_TIMEOUT=5, **zyte)
    assert outcome.error_types() == [RobotsUnreachable] and len(api.hits) == 1
    assert f"Zyte API answered {status} ({kind})" in str(outcome.errors[shop.url()])


def test_a_file_that_the_plugin_drops_for_its_size_fails_at_once(site, zyte):
    shop = site("#" * 2000)
    outcome = crawl([shop.url()], DOWNLOAD_MAXSIZE=1000, RETRY_TIMES=0, **zyte)
    assert "DOWNLOAD_MAXSIZE" in str(outcome.errors[shop.url()]) and len(shop.hits) == 1


def test_a_ban_on_robots_txt_is_tried_again(site, api, zyte):
    shop, bans = site(PRIVATE), [problem(520, "/download/temporary-error")]
    api.routes["/extract"] = lambda hit: bans.pop() if bans else services.zyte_api(hit)
    crawl([shop.url(), shop.url("/private")], **zyte)
    assert served(shop) == ["/"]
