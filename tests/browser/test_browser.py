"""Rendered requests: refusals, pauses, identity, and the user's own set-up."""

import asyncio
import contextlib

import pytest
import scrapy
from playwright.async_api import Browser, Error
from playwright.async_api import TimeoutError as NavigationTimeout
from scrapy_playwright.page import PageMethod
from scrapy_playwright.provider import PlaywrightBrowserProvider

from scrapy_rfc9309 import OriginPaused, RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309._browser.proxies import Proxies
from scrapy_rfc9309.testing import Reply

from ..browsing import HANDLER, RENDERED, Driver, eventually, launch_options, render, script
from ..proxy import LOGIN, Proxy
from ..support import (
    PRIVATE,
    assert_quiet,
    assert_spaced,
    delay,
    free_port,
    given,
    pages,
    redirect,
    refusal,
    served,
)

pytest_plugins = ["tests.browser_fixtures"]

SOCKETS = "for (const p of ['/private', '/public']) new WebSocket(location.origin.replace('http', 'ws') + p + '/socket')"  # noqa: E501
ASSETS = "<img src=/private><img src=/public>"


def rendered(url, headers=None, **meta):
    return scrapy.Request(url, headers=headers, meta=RENDERED | meta)


def test_a_refused_navigation_names_its_hop_and_leaks_no_page(site):
    closed, down, paused = site(PRIVATE), site(Reply(500)), site("", {"*": refusal(86400)})
    targets = [closed.url("/private"), down.url(), paused.url()]
    shop = site("", {f"/{number}": redirect(url) for number, url in enumerate(targets)})
    urls = [shop.url(f"/{number}") for number in range(4)]
    settings = {"RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0, "CONCURRENT_REQUESTS": 1}
    outcome = render(urls, PLAYWRIGHT_MAX_PAGES_PER_CONTEXT=1, **settings)
    errors = [outcome.errors[url] for url in urls[:3]]
    assert list(map(type, errors)) == [RobotsDisallowed, RobotsUnreachable, OriginPaused]
    assert [error.url for error in errors] == targets and outcome.fetched == urls[3:]
    assert not closed.pages and not down.pages and len(paused.pages) == 1


def test_a_pause_longer_than_the_time_out_costs_no_page_and_holds_plain_requests(site):
    shop = site("", {"/": [refusal(4), "<p id=real>"]})

    class ThenPlain(Driver):
        async def start(self):
            yield self.request(shop.url())
            await eventually(lambda: self.crawler.stats.get_value("rfc9309/pauses"))
            yield scrapy.Request(shop.url("/plain"))

    meta = {"playwright_page_methods": [PageMethod("wait_for_selector", "#real", state="attached")]}
    outcome = render([], spider=ThenPlain, meta=meta, PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT=3000)
    assert sorted(outcome.fetched) == [shop.url(), shop.url("/plain")]
    assert_quiet(shop, 4)


def test_scrapys_pause_holds_the_browser_without_timing_it_out(site):
    assets, target = (
        site("", {"/plain": [refusal(5), "ok"]}),
        site("", {"/plain": [refusal(6), "ok"]}),
    )
    shop = site("", {"/": f"<img src={assets.url('/logo')}>", "/away": redirect(target.url())})

    class AfterPlain(Driver):
        async def start(self):
            yield scrapy.Request(assets.url("/plain"))
            yield scrapy.Request(target.url("/plain"))
            await eventually(lambda: self.crawler.stats.get_value("rfc9309/pauses") == 2)
            yield self.request(shop.url())
            yield self.request(shop.url("/away"))

    outcome = render([], spider=AfterPlain, PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT=3000)
    assert len(outcome.fetched) == 4 and "/logo" in assets.paths
    assert_quiet(assets, 5)
    assert_quiet(target, 6)


def test_a_slow_page_still_times_out(site):
    outcome = render(
        [site("", {"/": Reply(delay=60)}).url()], PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT=500
    )
    assert outcome.error_types() == [NavigationTimeout]


def test_navigations_owe_crawl_delay(site):
    shop = site(delay(1), {"/hop": redirect("/page/9"), "*": "<img src=/1><img src=/2>"})
    shop.routes |= {"/1": "", "/2": ""}
    assert len(render([*pages(shop, 2), shop.url("/hop")]).fetched) == 3
    shop.hits[:] = [hit for hit in shop.pages if hit.path not in ("/1", "/2")]
    assert_spaced(shop, 1)


def test_subresources_do_not_owe_crawl_delay(site):
    shop = site(delay(60), {"/": "<img src=/1><img src=/2>"})
    assert render([shop.url()]).fetched and shop.paths == {"/", "/1", "/2"}


def test_retry_after_on_a_redirect_in_the_browser(site):
    shop = site("", {"/": redirect("/next", **{"Retry-After": "4"})})
    assert render([shop.url()]).fetched == [shop.url("/next")]
    assert len(shop.pages) == 2 and shop.gaps[0] >= 4


def test_a_third_party_that_is_down_or_silent_costs_only_its_assets(site):
    down, silent = site(Reply(500)), site(Reply(delay=600))
    shop = site("", {"/": f"<img src={down.url()}><img src={silent.url()}>"})
    outcome = render(
        [shop.url()], RETRY_TIMES=0, CONCURRENT_REQUESTS=1, **given(subresource_wait=2)
    )
    assert outcome.fetched and not down.pages and not silent.pages
    assert outcome.stats["rfc9309/browser/unreachable"] == 2


def test_each_page_has_its_requests_agent_bypass_and_overrides(site):
    rules = PRIVATE + "User-agent: NewsBot\nDisallow: /public\n"
    other = site(rules, host="127.0.0.2")
    shop, names = site(rules), ("plain", "news", "bypass", "partner")
    for name in names:
        markup = f"<iframe src={other.url('/frame/' + name)}></iframe>"
        markup += f"<script>open('/private/{name}/popup')</script>"
        shop.routes[f"/{name}"] = markup + f"<img src=/private/{name}><img src=/public/{name}>"
        other.routes[f"/frame/{name}"] = f"<img src=/private/{name}>"

    async def drive(page):
        await eventually(lambda: {f"/{name}" for name in names} <= shop.paths)
        with contextlib.suppress(RobotsDisallowed):
            await page.request.get(shop.url(f"/private/{page.url.rpartition('/')[2]}/call"))
        await asyncio.sleep(1)

    requests = [
        rendered(shop.url("/plain")),
        rendered(shop.url("/news"), {"User-Agent": "NewsBot/1"}),
        rendered(shop.url("/bypass"), dont_obey_robotstxt=True),
        rendered(shop.url("/partner"), robots_agent="Partner"),
    ]
    render(
        requests, drive, RFC9309_OVERRIDES=[{"agent": "Partner", "allow": ["/"], "reason": "ours"}]
    )
    privileged = {f"/private/{name}" for name in names[1:]}
    assert {path for path in other.paths if "private" in path} == privileged
    assert {path for path in shop.paths if "private" in path} == {
        path + suffix for path in privileged for suffix in ("", "/popup", "/call")
    }
    assert "/public/news" not in shop.paths and "/public/plain" in shop.paths
    assert {hit.headers["user-agent"] for hit in shop.pages if "news" in hit.path} == {"NewsBot/1"}


def test_the_users_provider_predicate_callback_and_arguments_keep_working(site):
    shop, calls = site(PRIVATE, {"/": ASSETS + "<img src=/aborted><img src=/routed>"}), []

    class Own(PlaywrightBrowserProvider):
        async def launch_browser(self):
            calls.append(self.config.launch_options["args"])
            return await super().launch_browser()

    async def init(page, request):
        await page.route("**/routed", lambda route: route.fulfill(body=""))

    outcome = render(
        [shop.url()],
        meta={"playwright_page_init_callback": init},
        launch={"args": ["--enable-features=Mine"]},
        PLAYWRIGHT_BROWSER_PROVIDER=Own,
        PLAYWRIGHT_ABORT_REQUEST=lambda request: "aborted" in request.url,
    )
    assert shop.paths == {"/", "/public"}
    assert ",Mine," in [arg for arg in calls[0] if arg.startswith("--enable-features")][-1]
    assert outcome.responses[0].meta["playwright_page_init_callback"] is init


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("where", ["launch", "context", "persistent"])
def test_the_users_proxy_carries_everything(site, caplog, where, tls):
    caplog.set_level("DEBUG", "scrapy_rfc9309")  # where the relay says why it hung up
    markup = ASSETS + "<script>new Worker('/worker.js')</script>"
    shop = site(PRIVATE, {"/": markup, "/worker.js": script(SOCKETS)}, tls=tls)

    async def drive(page):
        await page.request.get(shop.url("/call"))
        await eventually(lambda: "/public/socket" in shop.paths)

    with Proxy() as proxy:
        option, context = {"proxy": {"server": proxy.url, **LOGIN}}, {"ignore_https_errors": True}
        context |= {"launch": {}, "context": option}.get(
            where, {"user_data_dir": "profile", **launch_options(**option)}
        )
        launch = option if where == "launch" else {}
        render([shop.url()], drive, launch=launch, meta={"playwright_context_kwargs": context})
    assert shop.paths == {"/", "/public", "/worker.js", "/public/socket", "/call"}
    assert len(proxy.targets) >= 4  # robots.txt, the page, the socket and the call
    if not tls:
        assert all("via" in hit.headers for hit in shop.hits if hit.path in ("/robots.txt", "/"))


def test_a_proxys_bypass_list_lets_no_socket_past(site):
    shop = site(PRIVATE, {"/": f"<script>{SOCKETS}</script>"})
    args = [f"--proxy-server=127.0.0.1:{free_port()}", "--proxy-bypass-list=127.0.0.0/8"]
    render(
        [shop.url()], lambda page: eventually(lambda: len(shop.pages) > 1), launch={"args": args}
    )
    assert shop.paths == {"/", "/public/socket"}


def test_proxy_rules_are_read_as_chromium_reads_them():
    args = [
        "--proxy-server=http=a:1;socks=socks5://b:2",
        "--proxy-bypass-list=.example;10.0.0.0/15",
    ]
    proxies = Proxies.of_launch({"args": args})
    hosts = [("http", "h"), ("https", "h"), ("http", "x.example"), ("http", "10.1.2.3")]
    servers = [proxies.server_for(scheme, host, 80) for scheme, host in hosts]
    assert [server and server.geturl() for server in servers] == [
        "http://a:1",
        "socks5://b:2",
        None,
        None,
    ]


def test_the_gate_survives_a_browser_restart(site):
    shop = site(PRIVATE, {"/1": ASSETS, "/2": "<img src=/private/2><img src=/public/2>"})

    class Crasher(Driver):
        async def parse(self, response):
            await response.meta["playwright_page"].context.browser.close()
            await asyncio.sleep(0.3)
            if response.url.endswith("1"):
                yield self.request(shop.url("/2"))

    outcome = render([shop.url("/1")], spider=Crasher)
    assert outcome.stats["playwright/browser_count"] == 2
    assert shop.paths == {"/1", "/public", "/2", "/public/2"}


class Careless(PlaywrightBrowserProvider):
    async def launch_browser(self):
        return await self.browser_type.launch(**launch_options())


@pytest.mark.parametrize("fault", ["no session", "no arguments"])
def test_a_browser_that_cannot_be_gated_renders_nothing(site, monkeypatch, fault):
    async def refuse(self):
        raise Error("no DevTools today")

    if fault == "no session":
        monkeypatch.setattr(Browser, "new_browser_cdp_session", refuse)
    shop = site()
    outcome = render([shop.url()], PLAYWRIGHT_BROWSER_PROVIDER=fault == "no arguments" and Careless)
    assert not shop.pages and "robots.txt gate" in str(outcome.errors[shop.url()])


def test_a_remote_chromium_is_gated_with_one_warning(site, caplog, remote_chromium):
    shop = site(
        PRIVATE,
        {"/": f"<img src=/hop>{ASSETS}<script>{SOCKETS}</script>", "/hop": redirect("/private")},
    )
    wait = lambda page: eventually(lambda: "/public/socket" in shop.paths)  # noqa: E731
    render([shop.url()], wait, PLAYWRIGHT_CDP_URL=remote_chromium, PLAYWRIGHT_LAUNCH_OPTIONS={})
    assert shop.paths == {"/", "/hop", "/public", "/public/socket"}
    assert caplog.text.count("NOT checked") == 1


def test_without_devtools_routes_gate_what_they_can(site, caplog, no_devtools):
    shop = site(
        PRIVATE, {"/": [refusal(1), f"{ASSETS}<script>{SOCKETS}; open('/private/popup')</script>"]}
    )
    wait = lambda page: eventually(lambda: "/public/socket" in shop.paths)  # noqa: E731
    outcome = render([shop.url()], wait, **no_devtools)
    assert outcome.fetched and set(served(shop)) == {"/", "/public", "/public/socket"}
    assert caplog.text.count("NOT checked") == 2  # it is remote, and then has no DevTools
    assert_quiet(shop, 1)


def test_playwright_on_its_own_thread_as_on_windows(site, worker):
    shop = site(PRIVATE, {"/": [refusal(0.5), ASSETS], "/away": redirect("/private")})
    outcome = worker(
        [shop.url(), shop.url("/away")],
        meta={"playwright": True},
        DOWNLOAD_HANDLERS={"http": HANDLER},
        PLAYWRIGHT_LAUNCH_OPTIONS=launch_options(),
        _PLAYWRIGHT_THREADED_LOOP=True,
    ).wait()
    assert outcome["fetched"] == [shop.url()] and outcome["failed"][0][1] == "RobotsDisallowed"
    assert shop.paths == {"/", "/away", "/public"}
