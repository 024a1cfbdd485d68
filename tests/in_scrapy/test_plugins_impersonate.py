"""scrapy-impersonate, whose download handler is libcurl."""

import gzip

import pytest
from scrapy import Request

from scrapy_rfc9309 import RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from ..proxy import Proxy
from ..services import beside_stock
from ..support import PRIVATE, assert_quiet, crawl, free_port, pages, redirect, refusal, served

pytest.importorskip("scrapy_impersonate")

HANDLER = "scrapy_impersonate.ImpersonateDownloadHandler"
CURL = {
    "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
    "ROBOTSTXT_USER_AGENT": "ExampleBot",
    "USER_AGENT": None,
}
RANDOM = {
    "DOWNLOADER_MIDDLEWARES": {"scrapy_impersonate.RandomBrowserMiddleware": 1000},
    "IMPERSONATE_BROWSERS": ["chrome"],
}
CHROME = {"impersonate": "chrome"}


def for_browsers(answer):
    return lambda hit: answer if "Chrome/" in hit.headers.get("user-agent", "") else Reply(403)


@pytest.mark.parametrize(("settings", "meta"), [({}, CHROME), (RANDOM, {})], ids=["meta", "random"])
def test_pages_are_gated_and_paced(site, settings, meta):
    rules = gzip.compress(f"{PRIVATE}Crawl-delay: 0.2".encode())
    shop = site(for_browsers(Reply(body=rules, headers={"Content-Encoding": "gzip"})))
    beside_stock(lambda: pages(shop, 3), shop, meta=meta, **CURL | settings)
    assert min(shop.gaps) > 0.15
    outcome = crawl([shop.url("/private")], meta=meta, **CURL | settings)
    assert outcome.error_types() == [RobotsDisallowed] and "/private" not in shop.paths


def test_a_429_pauses_the_site(site):
    shop = site("", {"*": [refusal(1), "ok"]})
    assert len(crawl(pages(shop, 3), meta=CHROME, CONCURRENT_REQUESTS=1, **CURL).fetched) == 3
    assert_quiet(shop, 1)


def test_robots_txt_takes_the_connections_arguments_and_not_the_pages(site):
    shop = site(PRIVATE, tls=True)
    arguments = {"verify": False, "params": {"q": "1"}, "method": "POST", "json": {"a": 1}}
    meta = CHROME | {"impersonate_args": arguments}
    crawl([shop.url(), shop.url("/private")], meta=meta, **CURL)
    assert [(hit.method, hit.path, bool(hit.body)) for hit in shop.hits] == [
        ("GET", "/robots.txt", False),
        ("POST", "/?q=1", True),
    ]


def test_robots_txt_takes_curls_options(site):
    shop = site(PRIVATE, tls=True)
    options = {"SSL_VERIFYPEER": 0, "SSL_VERIFYHOST": 0, "POSTFIELDS": b"a=1"}
    meta = CHROME | {"impersonate_curl_options": options}
    crawl([shop.url(), shop.url("/private")], meta=meta, **CURL)
    assert served(shop) == ["/"] and not shop.robots_hits[0].body


def test_a_login_in_the_arguments_stays_with_its_origin(site):
    other = site(PRIVATE)
    shop = site(redirect(other.url("/robots.txt")))
    arguments = {"auth": ("joe", "secret"), "headers": {"X-Key": "k"}, "cookies": {"id": "1"}}
    meta = CHROME | {"impersonate_args": arguments | {"allow_redirects": True}}
    crawl([shop.url(), shop.url("/private")], meta=meta, **CURL)
    login = {"authorization", "x-key", "cookie"}
    assert served(shop) == ["/"] and login <= set(shop.robots_hits[0].headers)
    assert not login & set(other.robots_hits[0].headers)


def test_through_a_proxy_with_a_password(site):
    shop = site(PRIVATE)
    with Proxy() as proxy:
        meta = CHROME | {"proxy": proxy.url.replace("//", "//joe:secret@")}
        crawl([shop.url(), shop.url("/private")], meta=meta, **CURL)
    assert proxy.targets == [shop.url("/robots.txt"), shop.url()]


@pytest.mark.parametrize("status", [404, 302])
def test_the_status_decides_when_the_body_is_cut_short(site, status):
    cut = Reply(status, "gone", {"Location": "/rules"}, fault="cut")
    shop = site(cut, {"/rules": PRIVATE})
    urls = [shop.url(), shop.url("/private")]
    outcome = crawl(urls, meta=CHROME, RFC9309_UNREACHABLE_WAIT=0, RETRY_TIMES=0, **CURL)
    assert sorted(outcome.fetched) == (urls if status == 404 else urls[:1])


def test_an_endless_file_is_read_to_the_limit(site):
    shop = site(Reply(body=PRIVATE, fault="endless"))
    outcome = crawl([shop.url(), shop.url("/private")], meta=CHROME, **CURL)
    assert served(shop) == ["/"] and outcome.stats["impersonate/response_bytes"] < 100e6


def test_what_cannot_succeed_fails_at_once(site, caplog):
    causes = {
        "the connection was refused": (f"http://127.0.0.1:{free_port()}/", CHROME),
        "TLS failed": (site(tls=True).url(), CHROME),
        "netscape": (site().url(), {"impersonate": "netscape"}),
    }
    requests = [Request(url, meta=meta) for url, meta in causes.values()]
    outcome = crawl(requests, RETRY_TIMES=0, CLOSESPIDER_TIMEOUT=5, **CURL)
    assert outcome.stats["finish_reason"] != "closespider_timeout"
    for cause, (url, _) in causes.items():
        assert cause in caplog.text
        assert isinstance(outcome.errors[url], RobotsUnreachable) is (cause == "netscape")
