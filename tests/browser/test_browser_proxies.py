"""robots.txt goes through the browser's proxy. Only the SOCKS proxy can resolve shop.invalid."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from scrapy_rfc9309.testing import Reply

from ..browsing import BOTH_HANDLERS, Driver, eventually, in_context, render
from ..proxy import LOGIN, Proxy, SocksProxy
from ..support import PRIVATE, free_port

pytest_plugins = ["tests.browser_fixtures"]


def hidden(url):
    return url.replace("127.0.0.1", "shop.invalid")


@pytest.mark.parametrize(
    ("where", "mode"), [("option", "enforce"), ("flag", "observe"), ("context", "enforce")]
)
def test_robots_txt_goes_through_the_socks_proxy(site, where, mode):
    rules = site("", {"/rules": PRIVATE}, tls=True)
    images = site(Reply(302, headers={"Location": hidden(rules.url("/rules"))}))
    page = "".join(f"<img src={hidden(images.url(path))}>" for path in ("/private", "/public"))
    shop = site("", {"/": page})

    async def linger(page):  # a trial run holds up no page for robots.txt
        await eventually(lambda: rules.hits)

    with SocksProxy() as proxy:
        option, url = {"proxy": {"server": proxy.url}}, hidden(shop.url())
        launch = {"option": option, "flag": {"args": [f"--proxy-server={proxy.url}"]}}.get(where)
        request = url if launch else in_context(url, "own", **option)
        render([request], linger, launch=launch, RFC9309_MODE=mode, DOWNLOAD_HANDLERS=BOTH_HANDLERS)
    assert {hit.path for hit in shop.hits} >= {"/robots.txt", "/"}
    assert [hit.path for hit in rules.hits] == ["/rules"]
    assert images.paths == ({"/public"} if mode == "enforce" else {"/public", "/private"})
    assert not any("proxy-authorization" in hit.headers for hit in shop.hits + rules.hits)


@pytest.mark.parametrize("tls", [False, True])
def test_the_aiohttp_handler_takes_the_socks_proxy_too(site, tls):
    module = pytest.importorskip("scrapy.core.downloader.handlers._aiohttp")
    rules = site("", {"/rules": PRIVATE}, tls=tls)
    shop = site(Reply(302, headers={"Location": hidden(rules.url("/rules"))}), tls=not tls)
    handlers = {
        "http" if tls else "https": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler",
        "https" if tls else "http": module.AiohttpDownloadHandler,
    }
    with SocksProxy() as proxy:
        request = in_context(hidden(shop.url("/private")), "own", proxy={"server": proxy.url})
        render([request], DOWNLOAD_HANDLERS=handlers)
    assert [hit.path for hit in rules.hits] == ["/rules"] and not shop.pages


def test_the_bridge_wants_its_password_and_closes_with_the_crawl(site):
    shop, ports, answers = site(), [], []

    class Curious:
        def process_request(self, request):
            if request.url.endswith("/robots.txt"):
                ports.append(urlsplit(request.meta["proxy"]).port)

    async def drive(page):
        reader, writer = await asyncio.open_connection("127.0.0.1", ports[0])
        writer.write(f"GET {shop.url('/stranger')} HTTP/1.1\r\nHost: shop\r\n\r\n".encode())
        answers.append(await reader.read(12))
        writer.close()

    with SocksProxy() as proxy:
        launch = {"proxy": {"server": proxy.url}}
        render([shop.url()], drive, launch=launch, DOWNLOADER_MIDDLEWARES={Curious: 1})
    assert answers == [b"HTTP/1.1 407"] and "/stranger" not in shop.paths
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ports[0]))


def test_a_context_that_is_made_again_uses_its_new_proxy(site):
    first, second = site(), site()

    class Rotating(Driver):
        async def start(self):
            yield in_context(first.url(), "own", proxy={"server": old.url})

        async def parse(self, response):
            await response.meta["playwright_page"].context.close()
            if response.url == first.url():
                yield in_context(second.url(), "own", proxy={"server": new.url})

    with SocksProxy() as old, SocksProxy() as new:
        render([], spider=Rotating)
    assert second.hits[0].path == "/robots.txt" and second.url("")[7:] not in old.targets


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ({"args": ["--proxy-pac-url=data:,"]}, "a proxy script"),
        ({"firefox_user_prefs": {"network.proxy.type": 1}}, "firefox_user_prefs"),
        ({"proxy": {"server": "socks5://127.0.0.1:{}"}}, "made no connection"),
    ],
)
def test_nothing_is_sent_if_the_pages_way_cannot_be_taken(site, caplog, launch, cause):
    shop = site()
    if "proxy" in launch:
        launch = {"proxy": {"server": launch["proxy"]["server"].format(free_port())}}
    outcome = render([shop.url()], launch=launch)
    assert not shop.hits and outcome.errors and cause in caplog.text


def test_the_project_can_name_the_proxy_that_a_script_hides(site):
    shop = site(PRIVATE)
    with Proxy() as proxy:
        url = proxy.url.replace("//", "//{username}:{password}@".format(**LOGIN))
        launch = {"args": ["--proxy-pac-url=data:,"]}
        render([shop.url("/private")], launch=launch, RFC9309_FETCH_META={"proxy": url})
    assert proxy.targets == [shop.url("/robots.txt")]
