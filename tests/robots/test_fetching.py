"""robots.txt as real projects ask for it, and as sites, proxies and resolvers deliver it."""

import socket
import time

import pytest
import scrapy
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response
from scrapy.settings import default_settings
from scrapy.spiders import SitemapSpider

from scrapy_rfc9309 import RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, Probe, crawl, free_port, given, pages, redirect, served
from .test_gate import NO_WAIT, assert_obeyed, both

STOCK = {"ADDONS": {}, "ROBOTSTXT_OBEY": True}


class DropsText:
    def process_response(self, request, response):
        if b"html" not in response.headers["Content-Type"]:
            raise IgnoreRequest
        return response


class EmptiesText:
    def process_response(self, request, response):
        return (
            response if b"html" in response.headers["Content-Type"] else response.replace(body=b"")
        )


class DropsByExtension:
    def process_request(self, request):
        if request.url.endswith(".txt"):
            raise IgnoreRequest


@pytest.mark.parametrize("middleware", [DropsText, EmptiesText, DropsByExtension])
def test_a_filter_does_not_spoil_robots_txt(site, middleware):
    shop = site(PRIVATE, {"*": "<p>page"})
    assert assert_obeyed(shop, DOWNLOADER_MIDDLEWARES={middleware: 650}).fetched


def test_a_host_that_a_middleware_forbids_is_not_asked_for_robots_txt(site):
    internal = site()

    class Guarding:
        def process_request(self, request):
            raise IgnoreRequest

    assert crawl([internal.url()], DOWNLOADER_MIDDLEWARES={Guarding: 650}).errors
    assert not internal.hits


@pytest.mark.parametrize("signal", [scrapy.signals.headers_received, scrapy.signals.bytes_received])
def test_a_signal_handler_stops_pages_but_not_robots_txt(site, signal):
    def stop(**_):
        raise StopDownload(fail=False)

    shop = site("# " + "x" * 200_000 + "\n" + PRIVATE)
    outcome = assert_obeyed(shop, prepare=lambda crawler: crawler.signals.connect(stop, signal))
    assert "download_stopped" in outcome.responses[0].flags


def test_a_rendered_file_is_obeyed(site):
    assert_obeyed(site(f"<html><head></head><body><pre>{PRIVATE}</pre></body></html>"))


@pytest.mark.parametrize(
    ("options", "header", "value"),
    [
        ({"headers": {"Authorization": "Bearer 1"}}, "authorization", "Bearer 1"),
        ({"headers": {"X-Api-Key": "1"}}, "x-api-key", "1"),
        ({"cookies": {"session": "1"}}, "cookie", "session=1"),
    ],
)
def test_a_requests_login_opens_its_robots_txt_and_goes_to_no_other_origin(
    site, options, header, value
):
    other = site(PRIVATE)
    moved = redirect(other.url("/robots.txt"))
    shop = site(lambda hit: moved if hit.headers.get(header) == value else Reply(401))
    crawl([scrapy.Request(url, **options) for url in both(shop)])
    assert shop.paths == {"/public"} and header not in other.hits[0].headers


def test_fetch_meta_reaches_the_middlewares(site):
    class Marking:
        def process_request(self, request):
            request.headers["X-Route"] = request.meta.get("route", "none")

    shop = site()
    crawl(
        [shop.url()], RFC9309_FETCH_META='{"route": "cheap"}', DOWNLOADER_MIDDLEWARES={Marking: 600}
    )
    assert [hit.headers["x-route"] for hit in shop.hits] == ["cheap", "none"]


def test_a_redirects_target_gets_its_own_cookie_and_no_other(site):
    def wall(hit):
        if hit.headers.get("cookie") == "seen=1":
            return PRIVATE
        return redirect("/robots.txt", **{"Set-Cookie": "seen=1; Path=/"})

    assert_obeyed(site(redirect(site(wall).url("/robots.txt"), **{"Set-Cookie": "first=1"})))


def proxy_for(site):
    return site(routes={"http://shop.example/robots.txt": PRIVATE})


def test_dead_proxies_in_a_middlewares_pool_do_not_close_the_origin(site):
    proxy = proxy_for(site)
    pool = [f"http://127.0.0.1:{free_port()}" for _ in range(4)]

    class Rotating:
        def process_request(self, request):
            request.meta["proxy"] = pool.pop() if pool else proxy.url("")

    urls = ["http://shop.example/public", "http://shop.example/private"]
    assert crawl(urls, DOWNLOADER_MIDDLEWARES={Rotating: 350}, **NO_WAIT).fetched == urls[:1]


@pytest.mark.parametrize("fault", ["dead", "407"])
def test_a_requests_own_bad_proxy_fails_that_request_alone(site, fault):
    good = proxy_for(site).url("")
    bad = (
        f"http://127.0.0.1:{free_port()}"
        if fault == "dead"
        else site("", {"*": Reply(407)}).url("")
    )
    ways = {"/1": bad, "/2": good, "/private": good}
    outcome = crawl(
        [scrapy.Request(f"http://shop.example{k}", meta={"proxy": v}) for k, v in ways.items()]
    )
    assert outcome.fetched == ["http://shop.example/2"]
    failed = outcome.errors["http://shop.example/1"]
    forbidden = outcome.errors["http://shop.example/private"]
    assert isinstance(failed, RobotsUnreachable) is (fault == "407")
    assert isinstance(forbidden, RobotsDisallowed)


def test_a_resolver_that_says_try_again_is_waited_out(site, monkeypatch):
    from twisted.internet import reactor

    shop, up_at = site(PRIVATE), time.monotonic() + 1.5

    def resolve(name, *args):
        if time.monotonic() < up_at:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return socket.getaddrinfo("127.0.0.1", *args) if args else "127.0.0.1"

    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(reactor.nameResolver, "_getaddrinfo", resolve)
    crawl([url.replace("127.0.0.1", "shop.test") for url in both(shop)], RETRY_TIMES=0)
    assert shop.paths == {"/public"}


def test_a_disabled_scheme_fails_at_once(site):
    url = site().url()
    assert "Unsupported" in str(crawl([url], DOWNLOAD_HANDLERS={"http": None}).errors[url])


def test_the_status_decides_even_if_the_body_is_cut_short(site):
    moved = Reply(301, "x", {"Location": site(PRIVATE).url("/robots.txt")}, fault="cut")
    assert_obeyed(site(moved), **NO_WAIT)
    assert len(crawl(both(site(Reply(404, "x", fault="cut"))), **NO_WAIT).fetched) == 2


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_first_page_owes_download_delay_to_robots_txt(site, mode):
    shop = site()
    crawl([shop.url()], DOWNLOAD_DELAY=1.2, RFC9309_MODE=mode)
    assert shop.pages[0].time - shop.robots_hits[0].time > 0.5


def test_an_origin_with_queued_requests_is_asked_once_however_little_memory_there_is(site):
    shops = [site("<div>an application's shell</div>\n" * 3000) for _ in range(5)]
    urls = [url for shop in shops for url in pages(shop, 6)]
    crawl(urls, CONCURRENT_REQUESTS=2, **given(idle_origin_bytes=0))
    assert [(len(shop.robots_hits), len(shop.pages)) for shop in shops] == [(1, 6)] * 5


@pytest.mark.parametrize("obeyed", [True, False])
@pytest.mark.parametrize("ignore_missing", [True, False])
def test_a_cache_from_before_the_add_on_replays_offline(site, obeyed, ignore_missing):
    shop = site(PRIVATE)
    crawl(pages(shop, 3), HTTPCACHE_ENABLED=True, **STOCK | {"ROBOTSTXT_OBEY": obeyed})
    shop.hits, shop.routes = [], {"*": Reply(fault="reset")}
    urls = pages(shop, 4 if ignore_missing else 3)
    outcome = crawl(
        urls, HTTPCACHE_ENABLED=True, HTTPCACHE_IGNORE_MISSING=ignore_missing, RETRY_TIMES=0
    )
    assert len(outcome.fetched) == 3 and not shop.pages
    assert not shop.hits or not (obeyed or ignore_missing)


def test_a_cached_robots_txt_of_scrapys_still_forbids_cached_pages(site):
    shop = site(PRIVATE)
    crawl([shop.url("/robots.txt"), *both(shop)], HTTPCACHE_ENABLED=True, ADDONS={})
    shop.close()
    assert crawl(both(shop), HTTPCACHE_ENABLED=True).fetched == [shop.url("/public")]


def test_ftp_has_a_robots_txt(tmp_path):
    from twisted.cred import checkers, portal
    from twisted.internet import reactor
    from twisted.protocols import ftp

    class OnLoopback(ftp.FTP):
        @staticmethod
        def listenFactory(port, factory, interface=""):
            return reactor.listenTCP(port, factory, interface="127.0.0.1")

    for name, text in {"robots.txt": PRIVATE, "private": "secret", "public": "ok"}.items():
        (tmp_path / name).write_text(text)
    factory = ftp.FTPFactory(
        portal.Portal(ftp.FTPRealm(str(tmp_path)), [checkers.AllowAnonymousAccess()])
    )
    factory.protocol = OnLoopback
    port = reactor.listenTCP(0, factory, interface="127.0.0.1")
    urls = [f"ftp://127.0.0.1:{port.getHost().port}/{name}" for name in ("public", "private")]
    outcome = crawl(urls)
    port.stopListening()
    assert outcome.fetched == urls[:1] and outcome.error_types() == [RobotsDisallowed]


@pytest.mark.skipif(
    not hasattr(scrapy.signals, "robots_parsed"), reason="too old for relative ones"
)
def test_a_relative_sitemap_counts_from_where_the_file_was_found(site):
    home = site("", {"/files/rules.txt": "Sitemap: map.xml"})
    home.routes["/files/map.xml"] = f"<urlset><url><loc>{home.url('/a')}</loc></url></urlset>"
    shop = site(redirect(home.url("/files/rules.txt")))

    class Mapped(SitemapSpider):
        name, sitemap_urls, parse = "mapped", [shop.url("/robots.txt")], lambda self, response: None

    home.routes["/files/map.xml"] = Reply(
        body=home.routes["/files/map.xml"], headers={"Content-Type": "text/xml"}
    )
    crawl(spider=Mapped)
    assert "/a" in served(home)


@pytest.mark.skipif(not hasattr(default_settings, "TWISTED_REACTOR_ENABLED"), reason="no aiohttp")
def test_what_aiohttp_sends_is_what_was_checked(site, worker):
    shop = site("User-agent: *\nDisallow: /wiki/Special:")
    worker(
        [shop.url("/wiki/Special%3ASearch"), shop.url("/a%3Ab")], TWISTED_REACTOR_ENABLED=False
    ).wait()
    assert shop.paths == {"/a:b"}


@pytest.mark.parametrize("agent", ["*", "ExampleBot 1.0"])
def test_any_robotstxt_user_agent_that_scrapy_takes_works(site, agent):
    assert_obeyed(site(PRIVATE), ROBOTSTXT_USER_AGENT=agent, spider=Probe)


class Blank:
    def process_exception(self, request, exception):
        return Response(request.url, status=599)


class Swallowing:
    def process_exception(self, request, exception):
        raise IgnoreRequest(str(exception))


@pytest.mark.parametrize("middleware", [Blank, Swallowing])
def test_a_middleware_that_hides_failures_does_not_make_a_dead_host_worth_waiting_for(
    site, middleware
):
    shop, dead = site(""), site("")
    dead.close()
    urls = [shop.url(), dead.url()]
    outcome = crawl(urls, DOWNLOADER_MIDDLEWARES={middleware: 543}, RETRY_TIMES=0)
    assert shop.url() in outcome.fetched and outcome.stats["rfc9309/unreachable"] == 1


def test_a_middleware_may_count_on_meta_that_only_pages_have(site):
    class Account:
        def process_request(self, request):
            request.headers["X-Account"] = request.meta["account"]

    shop = site(PRIVATE)
    urls = [shop.url("/a"), shop.url("/private")]
    crawl(urls, meta={"account": "one"}, DOWNLOADER_MIDDLEWARES={Account: 543})
    assert shop.paths == {"/a"}
