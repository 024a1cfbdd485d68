"""Real Firefox behind the relay. `make test-firefox` runs this file, and `make test` does not."""

import asyncio
import gzip
from functools import partial

import pytest
from playwright.async_api import Error
from scrapy_playwright.page import PageMethod

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from . import browsing
from .browser.test_browser_ways import PAST_ROUTES, try_every_way
from .browsing import eventually, in_context
from .proxy import LOGIN, Proxy, SocksProxy
from .support import PRIVATE, USER_AGENT, assert_quiet, free_port, pages, redirect, refusal

pytest_plugins = ["tests.browser_fixtures"]

# Over BiDi, Firefox may fail to open two pages at once.
FIREFOX = {"PLAYWRIGHT_BROWSER_TYPE": "firefox", "CONCURRENT_REQUESTS": 1}
LAX = {"ignore_https_errors": True}
render = partial(browsing.render, **FIREFOX)


@pytest.fixture(autouse=True)
def _only_loopback(_own_folder_and_log, monkeypatch):
    """Whatever Firefox sends on its own account goes to a closed port, through the relay too."""
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.1,127.0.0.2,localhost")


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_every_way_is_gated(site, caplog, tls):
    missing = {"prefetch"}  # Firefox prefetches only while nothing else loads
    assert try_every_way(site, tls, missing, **FIREFOX) == (set(), {USER_AGENT})
    assert "NOT checked" not in caplog.text


def test_without_the_relay_routes_let_past_only_what_the_warning_names(site, caplog):
    leaked, _ = try_every_way(site, False, {"prefetch"}, RFC9309_BROWSER_RELAY=False, **FIREFOX)
    assert "redirect-hop" in leaked and leaked <= PAST_ROUTES
    assert caplog.text.count("RFC9309_BROWSER_RELAY is off") == 1


def test_in_observe_mode_firefox_makes_its_own_tls_connections(site, trusted_sites):
    """Only Python trusts this certificate, so the page fails as it does without the add-on."""
    shop, plain = site(tls=True), site(PRIVATE)
    outcome = render([shop.url(), plain.url("/private")], RFC9309_MODE="observe")
    assert outcome.fetched == [plain.url("/private")] and not shop.pages


def test_prefetching_is_gated(site):
    shop = site(PRIVATE, {"/": "<link rel=prefetch href=/private><link rel=prefetch href=/public>"})
    render([shop.url()], lambda page: eventually(lambda: "/public" in shop.paths))
    assert shop.paths == {"/", "/public"}


def test_a_forbidden_hop_reaches_the_errback_and_each_request_counts_once(site):
    shop = site(PRIVATE, {"/away": redirect("/a b"), "/a%20b": redirect("private#top")})
    shop.routes["/"] = "<img src=/private/1><img src=/away>"
    outcome = render([shop.url("/away"), shop.url()])
    assert outcome.fetched == [shop.url()] and outcome.error_types() == [RobotsDisallowed]
    assert not [path for path in shop.paths if "private" in path]
    assert outcome.stats["rfc9309/browser/disallowed"] == 3


def test_a_forbidden_hop_is_a_network_error_for_the_page(site):
    shop, results = site(PRIVATE, {"/": "<p>", "/away": redirect("/private")}), []

    async def drive(page):
        results.append(await page.evaluate("fetch('/away').then(r => r.status, e => e.name)"))
        with pytest.raises(RobotsDisallowed):
            await page.goto(shop.url("/away"))
        results.append((await page.goto(shop.url("/next"))).status)

    render([shop.url()], drive)
    assert results == ["TypeError", 200]


def test_refused_pages_go_again_after_the_pause(site):
    shops = [
        site("", {"/": redirect("/1"), "/1": [refusal(1, body="<p>no"), "<p>yes"]}) for _ in "abcd"
    ]
    outcome = render([shop.url() for shop in shops])
    assert [response.css("p::text").get() for response in outcome.responses] == ["yes"] * 4
    for shop in shops:
        assert_quiet(shop, 1)


def test_a_route_that_continues_everything_keeps_crawl_delay_and_errbacks(site):
    rules = PRIVATE + "Crawl-delay: 1\n"
    shop = site(rules, {"/away": redirect("/private"), "*": "<img src=/private>"})

    async def init(page, request):
        await page.route("**", lambda route: route.continue_())

    meta = {"playwright_page_init_callback": init}
    outcome = render([*pages(shop, 2), shop.url("/away")], meta=meta)
    assert len(outcome.fetched) == 2 and outcome.error_types() == [RobotsDisallowed]
    assert "/private" not in shop.paths and min(shop.gaps) > 0.8


def test_each_context_has_its_own_certificate_check(site):
    shop, results = site(tls=True), []

    async def drive(page):
        for lax in (False, True):
            try:
                await page.request.get(shop.url(f"/call/{lax}"), ignore_https_errors=lax)
            except Error as error:
                results.append(error.message)

    requests = [
        in_context(shop.url("/lax"), "lax", **LAX),
        in_context(shop.url("/strict"), "strict"),
    ]
    outcome = render(requests)
    assert outcome.fetched == [shop.url("/lax")]
    assert "certificate verify failed" in str(outcome.errors[shop.url("/strict")])
    render([site("", {"/": f"<img src={shop.url('/image')}>"}).url()], drive)
    assert shop.paths == {"/lax", "/call/True"}
    assert len(results) == 1 and "certificate verify failed" in results[0]


def test_a_good_certificate_passes_for_its_own_host_only(site, trusted_sites):
    good, other = site(tls=True), site(tls=True, host="127.0.0.2")
    outcome = render([good.url(), other.url()])
    assert outcome.fetched == [good.url()] and not other.pages


def test_messages_pass_unchanged(site):
    text, results = "<p>" + "word " * 300_000, []
    headers = {
        "Content-Type": "text/html",
        "Content-Encoding": "gzip",
        "Set-Cookie": ["a=1", "b=2"],
        "Not a name": "skipped",
        "X-Robots-Tag": ["otherbot: noarchive, noindex", "nofollow"],
    }
    routes = {"/": Reply(body=gzip.compress(text.encode()), headers=headers), "/big": text}
    shop = site("", routes | {"/cut": Reply(body="half", fault="cut")})
    send = """([url, options]) => fetch(url, options).then(r => r.text())
        .then(text => text.length, error => 'failed')"""

    async def drive(page):
        for url, options in (
            ("/big", {"method": "POST", "body": text}),
            ("/big", {"method": "HEAD"}),
            ("/cut", {}),
        ):
            results.append(await page.evaluate(send, [url, options]))

    url = shop.url().replace("127.0.0.1", "localhost")
    # Scrapy's cookie middleware would download the public suffix list.
    (response,) = render([url], drive, COOKIES_ENABLED=False).responses
    assert text in response.text and results == [len(text), 0, "failed"]
    assert response.headers.getlist("X-Robots-Tag") == [
        b"otherbot: noarchive, noindex",
        b"nofollow",
    ]
    assert (shop.pages[1].body, shop.pages[1].headers["cookie"]) == (text.encode(), "a=1; b=2")
    assert len(shop.robots_hits) == 1  # so the relay saw the name, and not its address


@pytest.mark.parametrize(
    ("where", "kind", "tls"),
    [("launch", Proxy, False), ("context", Proxy, True), ("context", SocksProxy, True)],
)
def test_the_users_proxy_carries_everything(site, where, kind, tls):
    markup = "<img src=/away><script>new WebSocket('/socket')</script>"
    shop = site(PRIVATE, {"/": markup, "/away": redirect("/private")}, tls=tls)
    with kind() as proxy:
        option = {"proxy": {"server": proxy.url, **(LOGIN if kind is Proxy else {})}}
        context = option if where == "context" else {}
        render(
            [in_context(shop.url(), "own", **context | LAX)],
            lambda page: eventually(lambda: "/socket" in shop.paths),
            launch=option if where == "launch" else {},
        )
    assert shop.paths == {"/", "/away", "/socket"} and len(proxy.targets) >= 2
    assert not [hit for hit in shop.hits if "proxy-authorization" in hit.headers]
    assert tls or all("via" in hit.headers for hit in shop.hits if hit.path != "/socket")


def test_a_forbidden_step_of_a_loaded_page_fails_alone(site):
    shop = site(PRIVATE, {"/": "<a download href=/private>x</a>", "/away": redirect("/private")})
    methods = [
        PageMethod("evaluate", "document.links[0].click(); location = '/away'"),
        PageMethod(lambda page: asyncio.sleep(1)),
    ]
    outcome = render([shop.url()], meta={"playwright_page_methods": methods})
    assert outcome.responses[0].css("a") and "/private" not in shop.paths
