"""The relay behind Chromium: whom it serves, certificates, and upstream proxies."""

import asyncio
import logging
import re

import pytest
from playwright.async_api import Error
from python_socks import ProxyError
from python_socks.async_.asyncio import Proxy as SocksClient
from scrapy_playwright.provider import PlaywrightBrowserProvider

from scrapy_rfc9309._base.tls import throwaway_certificate
from scrapy_rfc9309.testing import Reply

from ..browsing import in_context, render
from ..proxy import LOGIN, Proxy, SocksProxy
from ..support import PRIVATE

pytest_plugins = ["tests.browser_fixtures"]

LISTEN = """url => new Promise(done => Object.assign(new WebSocket(url.replace('http', 'ws')), {
    onmessage: event => done(event.data), onerror: () => done('failed')}))"""


def test_it_serves_the_browser_and_no_other_process(site, caplog):
    shop, args, results = site("", {"/socket": "hello"}), [], []

    class Curious(PlaywrightBrowserProvider):
        async def launch_browser(self):
            args.extend(self.config.launch_options["args"])
            return await super().launch_browser()

    async def drive(page):
        relay = re.search(r"socks5://[\d.:]+", " ".join(args))[0]
        before = len(proxy.targets)
        with pytest.raises(ProxyError):
            await SocksClient.from_url(relay).connect("127.0.0.1", int(shop.url("").split(":")[2]))
        results.append(proxy.targets[before:].count(shop.url("")[7:]))
        results.append(await page.evaluate(LISTEN, shop.url("/socket")))

    with Proxy() as proxy:
        launch = {"proxy": {"server": proxy.url, **LOGIN}}
        render([shop.url()], drive, launch=launch, PLAYWRIGHT_BROWSER_PROVIDER=Curious)
    assert results == [0, "hello"] and "did not come from a process of this crawl" in caplog.text


def test_each_context_checks_a_sockets_certificate_by_its_own_setting(site):
    shop, sockets, heard = site(), site("", {"*": "hello"}, tls=True), {}

    async def drive(page):
        name = page.url.rpartition("/")[2]
        heard[name] = await page.evaluate(LISTEN, sockets.url(f"/{name}"))

    lax = {"before": False, "lax": True, "after": False}
    requests = [in_context(shop.url(f"/{k}"), k, ignore_https_errors=v) for k, v in lax.items()]
    render(requests, drive, CONCURRENT_REQUESTS=1)
    assert heard == {"before": "failed", "lax": "hello", "after": "failed"}
    assert sockets.paths == {"/lax"}


def listen(site, sockets, **options):
    heard = []

    async def drive(page):
        heard.extend([await page.evaluate(LISTEN, url) for url in sockets])

    render([site().url()], drive, **options)
    return heard


def test_a_good_certificate_passes_for_its_own_host_only(site, trusted_sites):
    sockets = [site("", {"*": "hello"}, tls=True, host=f"127.0.0.{n}").url() for n in (1, 2)]
    assert listen(site, sockets) == ["hello", "failed"]


@pytest.mark.parametrize(("name", "heard"), [("scrapy-rfc9309 test site", "hello"), ("", "failed")])
def test_a_key_that_the_user_trusts_vouches_for_no_other(site, name, heard):
    key = throwaway_certificate(name or "another")[1]
    launch = {"args": [f"--ignore-certificate-errors-spki-list={key}"]}
    assert listen(site, [site("", {"*": "hello"}, tls=True).url()], launch=launch) == [heard]


def test_a_socks_proxy_carries_the_allowed_socket(site):
    sockets = site(PRIVATE, {"*": "hello"})
    with SocksProxy() as proxy:
        urls = [sockets.url("/private"), sockets.url("/public")]
        heard = listen(site, urls, launch={"proxy": {"server": proxy.url}})
    assert heard == ["failed", "hello"]
    assert proxy.targets.count(sockets.url("")[7:]) == 2  # robots.txt, and one socket


def test_a_context_behind_the_relay_gets_messages_unchanged(site):
    text, results = "word " * 300_000, []
    sloppy = Reply(body="<p>fine", headers={"Not a name": "skipped", "X-Spaced ": "kept"})
    shop = site("", {"/": sloppy, "/big": text, "/cut": Reply(body="half", fault="cut")})
    send = """([url, options]) => fetch(url, options).then(r => r.text())
        .then(text => text.length, error => 'failed')"""

    async def drive(page):
        for url, options in (("/big", {"method": "POST", "body": text}), ("/cut", {})):
            results.append(await asyncio.wait_for(page.evaluate(send, [url, options]), 20))

    with SocksProxy() as proxy:
        outcome = render([in_context(shop.url(), "own", proxy={"server": proxy.url})], drive)
    assert outcome.responses[0].headers["X-Spaced"] == b"kept"
    assert results == [len(text), "failed"] and shop.pages[1].body == text.encode()


def test_the_log_says_why_the_proxy_let_no_call_through(site, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "scrapy_rfc9309")
    shop, errors = site(), []

    async def drive(page):
        monkeypatch.setattr("tests.proxy._AUTHORIZATION", b"another login")
        with pytest.raises(Error) as caught:
            await page.request.get(shop.url("/call"))
        errors.append(caught.value)

    with Proxy() as proxy:
        render([in_context(shop.url(), "own", proxy={"server": proxy.url, **LOGIN})], drive)
    assert errors and shop.paths == {"/"}
    assert f"could not reach {shop.url('')}: the proxy answered 407" in caplog.text
    assert LOGIN["password"] not in caplog.text
