"""Each way for Chromium to send a request: the allowed URL arrives, and the other does not."""

# ruff: noqa: E501

import asyncio
from contextlib import suppress

import pytest
import scrapy
from playwright.async_api import Error
from scrapy_playwright.page import PageMethod

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..browsing import BOTH_HANDLERS, RENDERED, Driver, eventually, launch_options, render, script
from ..support import PRIVATE, USER_AGENT, need, redirect

pytest_plugins = ["tests.browser_fixtures"]

SOCKET = "new WebSocket(location.origin.replace('http', 'ws') + 'URL')"
#: Markup for a page. URL is the target, OTHER another site, and /js/NAME a script below.
WAYS = {
    "image": "<img src=URL>",
    "stylesheet": "<link rel=stylesheet href=URL>",
    "prefetch": "<link rel=prefetch href=URL>",
    "fetch": "<script>fetch('URL')</script>",
    # An EventSource that reconnected could do so as the page is left, which is a way of its own.
    "event-source": "<script>new EventSource('URL').onerror = event => event.target.close()</script>",
    "redirect-hop": "<img src=/hopURL>",
    "frame": "<iframe src=URL></iframe>",
    "other-sites-frame": "<iframe src=OTHERURL></iframe>",
    "frame-in-other-sites-frame": "<iframe src=OTHER/framingURL></iframe>",
    "popup": "<script>open('URL', '_blank', 'noopener')</script>",
    "beacon": "<script>navigator.sendBeacon('URL')</script>",
    "beacon-on-leaving": "<script>addEventListener('pagehide', () => navigator.sendBeacon('URL'))</script>",
    "dedicated-worker": "<script>new Worker('/js/fetchURL')</script>",
    "shared-worker": "<script>new SharedWorker('/js/fetchURL')</script>",
    "service-worker": "<script>navigator.serviceWorker.register('/js/fetchURL', {scope: '/js/fetchURL/'})</script>",
    "socket": f"<script>{SOCKET}</script>",
    "dedicated-worker-socket": "<script>new Worker('/js/socketURL')</script>",
    "shared-worker-socket": "<script>new SharedWorker('/js/socketURL')</script>",
    "service-worker-socket": "<script>navigator.serviceWorker.register('/js/socketURL', {scope: '/js/socketURL/'})</script>",
}
WORKERS_SOCKETS = {name for name in WAYS if name.endswith("worker-socket")}
PAST_ROUTES = WORKERS_SOCKETS | {"shared-worker", "service-worker", "redirect-hop"}
PAST_ROUTES |= {"beacon-on-leaving", "by_download", "by_rewriting_route"}
SCRIPTS = {"fetch": "fetch('URL')", "socket": SOCKET}


async def by_goto(page, url):
    await page.goto(url)


async def by_script(page, url):
    await page.evaluate("url => { location = url }", url)
    await asyncio.sleep(0.5)
    if "/public/" in url:  # a `goto` that overlaps this navigation may never end
        await page.wait_for_url(url)


async def by_download(page, url):
    link = "url => Object.assign(document.createElement('a'), {href: url, download: 'f'}).click()"
    await page.evaluate(link, url)
    await asyncio.sleep(0.5)


async def by_page_request(page, url):
    await page.request.post(url.replace("/p", "/hop/p", 1), data="x")


async def by_context_request(page, url):
    await page.context.request.get(url)


async def by_route_fetch(page, url):
    async def fetch(route):
        await route.fulfill(response=await route.fetch())

    await page.route("**/hop/**", fetch)
    await page.evaluate("url => fetch(url).catch(() => {})", url.replace("/p", "/hop/p", 1))


async def by_rewriting_route(page, url):
    await page.route("**/harmless", lambda route: route.continue_(url=url))
    await page.evaluate("fetch('/harmless').catch(() => {})")


CALLS = [
    by_download,
    by_page_request,
    by_context_request,
    by_route_fetch,
    by_rewriting_route,
    by_script,
    by_goto,
]
NAMES = [*WAYS, *(call.__name__ for call in CALLS)]


def build(site, tls):
    shop, other = site(PRIVATE, tls=tls), site(PRIVATE, tls=tls, host="127.0.0.2")
    markup = ""
    for name in NAMES:
        for url in (f"/private/{name}", f"/public/{name}"):
            markup += WAYS.get(name, "").replace("URL", url).replace("OTHER", other.url(""))
            shop.routes[f"/hop{url}"] = redirect(url)
            other.routes[f"/framing{url}"] = f"<iframe src={url}></iframe>"
            for kind, source in SCRIPTS.items():
                shop.routes[f"/js/{kind}{url}"] = script(source.replace("URL", url))
    shop.routes["/"] = markup
    return shop, other


def try_every_way(site, tls=False, missing=frozenset(), **settings):
    """Return the ways whose forbidden URL arrived, and the User-Agents that were sent."""
    shop, other = build(site, tls)
    wanted = {f"/public/{name}" for name in NAMES if name not in missing}

    async def drive(page):
        await eventually(
            lambda: len((shop.paths | other.paths) & wanted) >= len(WAYS.keys() - missing) - 1
        )
        for call in CALLS:
            for verdict in ("private", "public"):
                with suppress(RobotsDisallowed):
                    await call(page, shop.url(f"/{verdict}/{call.__name__}"))
        await eventually(lambda: wanted <= shop.paths | other.paths, 5)

    outcome = render(
        [shop.url()],
        drive,
        meta={"playwright_context_kwargs": {"ignore_https_errors": True}},
        DOWNLOAD_HANDLERS=BOTH_HANDLERS,
        CLOSESPIDER_TIMEOUT=90,  # dozens of frames, popups and workers start slowly under load
        PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT=80_000,
        **settings,
    )
    assert outcome.stats["finish_reason"] == "finished"
    seen = shop.paths | other.paths
    leaked = {name for name in NAMES if f"/private/{name}" in seen}
    assert wanted - seen == set()
    assert outcome.stats["rfc9309/browser/disallowed"] >= len(wanted) - len(leaked)
    return leaked, {hit.headers["user-agent"] for hit in shop.hits + other.hits}


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_every_way_is_gated(site, tls):
    launch = {"args": ["--ignore-certificate-errors"]}  # a context's option misses its workers
    launch["executable_path"] = need(
        "chromium"
    )  # with the pages of its address bar, as users run it
    assert try_every_way(site, tls, launch=launch) == (set(), {USER_AGENT})


def test_a_remote_chromium_lets_only_workers_sockets_past(site, remote_chromium):
    settings = {"PLAYWRIGHT_CDP_URL": remote_chromium, "PLAYWRIGHT_LAUNCH_OPTIONS": {}}
    leaked, _ = try_every_way(site, **settings)
    assert leaked <= WORKERS_SOCKETS


def test_routes_alone_let_past_only_what_the_warning_names(site, no_devtools):
    leaked, _ = try_every_way(site, **no_devtools)
    assert leaked <= PAST_ROUTES


def test_speculation_rules_send_nothing(site):
    rules = (
        '{"prefetch": [{"urls": ["/private/1", "/1"]}], "prerender": [{"urls": ["/private/2"]}]}'
    )
    shop = site(PRIVATE, {"/": f"<script type=speculationrules>{rules}</script>"})
    render([shop.url()], lambda page: asyncio.sleep(1.5))
    assert shop.paths == {"/"}


def test_a_beacon_sent_as_the_page_or_browser_closes(site):
    leaving = "addEventListener('pagehide', () => navigator.sendBeacon('/private'))"
    shop = site(PRIVATE, {"*": f"<script>{leaving}</script>"})

    class Leaver(Driver):
        async def parse(self, response):
            self.responses.append(response)  # and the page stays open

    profile = {"user_data_dir": "profile", **launch_options()}
    requests = [
        shop.url("/1"),
        scrapy.Request(shop.url("/2"), meta={"playwright": True}),
        scrapy.Request(
            shop.url("/3"),
            meta=RENDERED | {"playwright_context": "kept", "playwright_context_kwargs": profile},
        ),
    ]
    assert len(render(requests, spider=Leaver).fetched) == 3
    assert shop.paths == {"/1", "/2", "/3"}


def test_goto_in_a_page_method(site):
    shop = site(PRIVATE)
    methods = [PageMethod("goto", shop.url("/public")), PageMethod("goto", shop.url("/private"))]
    outcome = render([shop.url()], meta={"playwright_page_methods": methods})
    assert shop.paths == {"/", "/public"} and outcome.errors[shop.url()].url == shop.url("/private")


def test_a_request_that_turns_out_to_be_a_download(site):
    attachment = Reply(body="data", headers={"Content-Disposition": "attachment"})
    routes = {"/1": redirect("/public"), "/2": redirect("/private"), "*": attachment}
    shop = site(PRIVATE, routes)
    outcome = render([shop.url("/1"), shop.url("/2")])
    assert [response.body for response in outcome.responses] == [b"data"]
    assert "/private" not in shop.paths and outcome.error_types() == [RobotsDisallowed]


def test_page_request_keeps_playwrights_manners(site):
    other = site()
    routes = {
        "/see": redirect(other.url("/other"), 303),
        "/gone": Reply(404),
        "/loop": redirect("/loop"),
    }
    shop, results = site("User-agent: *\nDisallow: /*?secret", routes), []

    async def drive(page):
        secret = {"Authorization": "secret"}
        results.append((await page.request.post("/see", data={"a": 1}, headers=secret)).url)
        results.append((await page.request.get("/see", max_redirects=0)).status)
        for url, options in (
            ("/q", {"params": {"secret": 1}}),
            ("/gone", {"fail_on_status_code": True}),
            ("/loop", {"max_redirects": 2}),
        ):
            with pytest.raises((Error, RobotsDisallowed)) as error:
                await page.request.get(url, **options)
            results.append(error.type)

    render([shop.url()], drive, meta={"playwright_context_kwargs": {"base_url": shop.url()}})
    assert results == [other.url("/other"), 303, RobotsDisallowed, Error, Error]
    assert other.pages[0].method == "GET" and "authorization" not in other.pages[0].headers
