"""A secret goes only where the project sent it, and nothing goes that it did not ask for."""

import re
from base64 import b64encode
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener
from urllib.request import Request as PlainRequest

import pytest
import scrapy
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response
from w3lib.url import add_or_replace_parameter

from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl, pages, redirect, refusal

BASIC = b64encode(b"user:secret-basic").decode()
PLACES = {"header", "default", "cookie", "query", "added-header", "added-query", "meta"}


def secrets_in(text):
    return set(re.findall(r"secret-([a-z-]+)", text.replace(BASIC, "secret-basic")))


def received(site):
    return secrets_in(" ".join(f"{hit.path} {dict(hit.headers)}" for hit in site.hits))


class Signing:
    def process_request(self, request):
        request.headers["X-Added"] = "secret-added-header"
        request.headers["X-From-Meta"] = request.meta.get("token", "")
        if "api_key=" not in request.url:
            return request.replace(
                url=add_or_replace_parameter(request.url, "api_key", "secret-added-query")
            )


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_each_secret_reaches_its_own_origin_and_no_other_and_no_file(site, tmp_path, caplog, mode):
    stranger = site(PRIVATE, {"*": Reply(404)})

    def answer(hit):
        if hit.path.startswith(("/robots.txt", "/.well-known")):
            return redirect(stranger.url(hit.path.partition("?")[0]))
        return refusal(7200) if hit.path.startswith("/busy") else "ok"

    shop = site(answer, {"*": answer})
    requests = [
        scrapy.Request(
            shop.url(f"{path}?access_token=secret-query"),
            headers={"X-Api-Key": "secret-header"},
            cookies={"session": "secret-cookie"},
            meta={"token": "secret-meta"},
            dont_filter=True,
        )
        for path in ("/public", "/private", "/busy")
    ]
    crawl(
        requests,
        attributes={"robots_purpose": "ai-train"},
        DEFAULT_REQUEST_HEADERS={"X-Default": "secret-default", "Authorization": f"Basic {BASIC}"},
        DOWNLOADER_MIDDLEWARES={Signing: 543},
        RETRY_ENABLED=False,
        RFC9309_AUDIT_LOG="audit.jsonl",
        RFC9309_MODE=mode,
        RFC9309_STORE="sqlite:///store.sqlite",
    )
    assert received(shop) == PLACES | {"basic"}
    assert {hit.path for hit in stranger.hits} == {"/robots.txt", "/.well-known/tdmrep.json"}
    assert not received(stranger)
    files = [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    ours = [each.getMessage() for each in caplog.records if each.name == "scrapy_rfc9309"]
    assert files and ours and not secrets_in(" ".join(files + ours))


def test_a_scraping_apis_key_stays_from_the_site_behind_it(site):
    shop, api = site(), site()
    request = scrapy.Request(
        api.url("/?url=" + quote(shop.url())), meta={"robots_target_url": shop.url()}
    )
    crawl(
        [request.replace(dont_filter=True)],
        DEFAULT_REQUEST_HEADERS={"X-Default": "secret-default"},
    )
    assert shop.robots_hits and not received(shop) and received(api) == {"default"}


def test_a_middleware_that_fetches_by_itself_is_given_no_default_key_for_a_third_party(site):
    class Staying(HTTPRedirectHandler):
        def redirect_request(self, *args):
            return None

    class Fetching:
        def process_request(self, request):
            plain = PlainRequest(request.url, headers=request.headers.to_unicode_dict())
            try:
                reply = build_opener(ProxyHandler({}), Staying).open(plain)
            except HTTPError as error:
                reply = error
            with reply:
                return Response(request.url, reply.status, dict(reply.headers), reply.read())

    stranger = site()
    shop = site(redirect(stranger.url("/robots.txt")))
    crawl(
        [shop.url()],
        DEFAULT_REQUEST_HEADERS={"X-Default": "secret-default"},
        DOWNLOADER_MIDDLEWARES={Fetching: 543},
    )
    assert stranger.hits and not received(stranger) and received(shop) == {"default"}


@pytest.mark.parametrize("value", [True, "de", {"country": ["de"]}])
def test_a_proxy_that_the_projects_own_meta_turns_on_carries_robots_txt(site, value):
    shop, proxy = site(), site()

    class Proxied:
        def process_request(self, request):
            assert "use_selenium" not in request.meta or "robots" not in request.url
            if request.meta.get("via") == value:
                request.meta["proxy"] = proxy.url("")

    meta = {"via": value, "use_selenium": True}
    crawl([shop.url()], meta=meta, DOWNLOADER_MIDDLEWARES={Proxied: 350})
    assert [hit.path for hit in proxy.hits] == [shop.url("/robots.txt"), shop.url()]
    assert not shop.hits


@pytest.mark.parametrize(
    ("options", "settings", "sent"),
    [
        ({"method": "POST"}, {}, 3),
        ({}, {"RETRY_ENABLED": False}, 1),
        ({}, {"RETRY_TIMES": 0}, 1),
        ({}, {"RETRY_HTTP_CODES": [500]}, 1),
        ({"meta": {"max_retry_times": 0}}, {}, 1),
    ],
)
def test_a_bare_503_is_sent_as_often_as_scrapy_would(site, options, settings, sent):
    shop = site("", {"/order": Reply(503)})
    order = scrapy.Request(shop.url("/order"), **options)
    crawl([*pages(shop, 3), order], CONCURRENT_REQUESTS=1, **settings)
    assert sum(hit.path == "/order" for hit in shop.hits) == sent


def test_a_post_that_the_site_refuses_in_so_many_words_goes_again(site):
    shop = site("", {"/order": [refusal(1), "ok"]})
    assert crawl([scrapy.Request(shop.url("/order"), method="POST")], RETRY_ENABLED=False).fetched


@pytest.mark.parametrize("obey", [True, False])
def test_a_trial_run_sends_the_pages_and_headers_of_a_crawl_without_the_add_on(site, obey):
    shops = [site(Reply(headers={"Set-Cookie": "visitor=robot"})) for _ in range(4)]
    seen = []
    for own in ({"ADDONS": {}}, {"RFC9309_MODE": "observe"}):
        requests = [scrapy.Request(shop.url("/a/b"), cookies={"own": "1"}) for shop in shops]
        outcome = crawl(requests, ROBOTSTXT_OBEY=obey, **own)
        sent = [[dict(hit.headers) for hit in shop.pages] for shop in shops]
        seen.append((sent, outcome.stats["response_received_count"]))
        for shop in shops:
            shop.hits.clear()
    assert seen[0] == seen[1]


def test_an_argument_that_a_later_scrapy_adds_is_passed_on(site, monkeypatch):
    close, modes = ExecutionEngine.close_spider_async, []

    async def with_mode(self, *, reason="cancelled", mode=None):
        modes.append(mode)
        await close(self, reason=reason)

    class Closing:
        def __init__(self, crawler):
            self.crawler = crawler

        from_crawler = classmethod(lambda cls, crawler: cls(crawler))

        def process_response(self, request, response):
            if "robots" not in request.url:
                with suppress(RuntimeError):
                    closing = self.crawler.engine.close_spider_async(reason="own", mode="fast")
                    scrapy.utils.defer.deferred_from_coro(closing)
            return response

    monkeypatch.setattr(ExecutionEngine, "close_spider_async", with_mode)
    outcome = crawl([site().url()], DOWNLOADER_MIDDLEWARES={Closing: 543})
    assert outcome.stats["finish_reason"] == "own" and "fast" in modes


def test_a_header_that_is_good_for_one_request_stays_with_its_page(site):
    shop, once = site(), {"Idempotency-Key": "1", "X-HTTP-Method-Override": "DELETE"}
    crawl([scrapy.Request(shop.url("/order"), method="POST", headers=once)])
    assert [sum(name.lower() in hit.headers for name in once) for hit in shop.hits] == [0, 2]


def test_a_login_that_robots_txt_does_not_take_opens_nothing(site):
    shop = site(lambda hit: Reply(401) if "authorization" in hit.headers else PRIVATE)
    login = {"Authorization": "Bearer 1"}
    crawl([scrapy.Request(shop.url(path), headers=login) for path in ("/public", "/private")])
    assert shop.paths == {"/public"}
