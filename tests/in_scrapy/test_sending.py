"""Whatever sends a request or changes it, the gate and the throttle hold."""

import asyncio
import json
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import ProxyHandler, build_opener

import pytest
import scrapy
from scrapy.http import HtmlResponse, Response

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..support import (
    CLOSED,
    PRIVATE,
    USER_AGENT,
    Probe,
    assert_quiet,
    assert_spaced,
    crawl,
    pages,
    redirect,
    refusal,
    scrapy_command,
    served,
)

DELAYED = PRIVATE + "Crawl-delay: 0.3"
GROUPS = "User-agent: *\nDisallow: /public\n\nUser-agent: ExampleBot\nDisallow: /private\n"


def fetch(url):
    try:
        return build_opener(ProxyHandler({})).open(url)
    except HTTPError as error:
        return error


class Fetching:
    """As Selenium and cloudscraper middlewares do."""

    def process_request(self, request):
        with fetch(request.url) as reply:
            headers = dict(reply.headers)
            return HtmlResponse(reply.url, status=reply.status, headers=headers, body=reply.read())


class SettingAgent:
    def process_request(self, request):
        request.headers["User-Agent"] = USER_AGENT


def at(position, middleware):
    return {"DOWNLOADER_MIDDLEWARES": {middleware: position}}


@pytest.fixture
def api(site):
    """A scraping API. Its own robots.txt forbids everything, and does not count."""

    def relay(hit):
        url = json.loads(hit.body)["url"] if hit.body else unquote(hit.path.partition("=")[2])
        with fetch(url) as reply:
            wait = reply.headers.get("Retry-After")
            return Reply(reply.status, reply.read(), {"Retry-After": wait} if wait else {})

    return site(CLOSED, {"*": relay})


def by_query(api, request):
    return request.replace(url=api.url("/?url=" + quote(request.url, safe="")))


def by_body(api, request):
    body = json.dumps({"url": request.url})
    return scrapy.Request(
        api.url(), method="POST", body=body, dont_filter=True, errback=request.errback
    )


def in_place(api, request):
    request._set_url(api.url("/?url=" + quote(request.url, safe="")))


def swapping(api, how):
    class Swapping:
        def process_request(self, request):
            return None if request.url.startswith(api.url()) else how(api, request)

    return Swapping


@pytest.mark.parametrize("settings", [{}, {"HTTPCACHE_ENABLED": True}, {"JOBDIR": "job"}], ids=str)
@pytest.mark.parametrize("position", [150, 950])
def test_a_middleware_that_fetches_is_gated_paced_and_paused(site, position, settings):
    shop = site(DELAYED, {"*": ["ok", refusal(0.8), "ok"]})
    outcome = crawl([shop.url("/private"), *pages(shop, 3)], **at(position, Fetching), **settings)
    assert sorted(outcome.fetched) == pages(shop, 3) and len(shop.pages) == 4
    assert {response.status for response in outcome.responses} == {200}
    assert_spaced(shop, 0.3)
    assert_quiet(shop, 0.8)


@pytest.mark.parametrize("where", ["settings", "custom_settings", "beside ours"])
def test_the_gate_comes_first_in_a_tie_at_100(site, caplog, where):
    shop, settings = site(PRIVATE), at(100, Fetching)
    if where == "custom_settings":
        settings = {"spider": type("Own", (Probe,), {"custom_settings": settings})}
    elif where == "beside ours":
        settings["DOWNLOADER_MIDDLEWARES"]["scrapy_rfc9309.components.RobotsMiddleware"] = 100
    outcome = crawl([shop.url("/private"), shop.url("/public")], **settings)
    assert shop.paths == {"/public"} and outcome.error_types() == [RobotsDisallowed]
    assert "Fetching has answered" not in caplog.text


def test_what_a_middleware_fetches_before_the_gate_is_judged_and_named_once(site, caplog):
    shop = site(PRIVATE)
    urls = [shop.url("/private"), *pages(shop, 3)]
    outcome = crawl(urls, **at(60, Fetching), RFC9309_AUDIT_LOG="audit.jsonl")
    assert sorted(outcome.fetched) == urls[1:] and outcome.error_types() == [RobotsDisallowed]
    assert caplog.text.count("Fetching has answered") == 1 and len(shop.robots_hits) == 1
    assert "/private" in scrapy_command(".", "robots", "report", "audit.jsonl").stdout


def test_a_429_that_a_middleware_fetches_before_the_gate_is_retried_as_in_scrapy(site):
    shop = site("", {"*": refusal(60)})
    crawl([shop.url()], **at(60, Fetching), RETRY_TIMES=2)
    assert len(shop.pages) == 3


def test_a_page_that_its_redirect_reached_is_withheld_if_forbidden(site):
    other = site(PRIVATE)
    routes = {"/1": redirect(other.url("/private")), "/2": redirect(other.url("/public"))}
    shop = site("", routes)
    for _ in range(2):  # the second time from the cache
        outcome = crawl(map(shop.url, routes), **at(950, Fetching), HTTPCACHE_ENABLED=True)
        assert outcome.fetched == [other.url("/public")]
        error = outcome.errors[shop.url("/1")]
        assert isinstance(error, RobotsDisallowed) and error.url == other.url("/private")


@pytest.mark.parametrize("how", [by_query, by_body, in_place])
def test_a_scraping_api_is_judged_and_paced_as_the_site_behind_it(site, api, how):
    shop, other = site(DELAYED, {"*": ["ok", refusal(0.8), "ok"]}), site()
    urls = [shop.url("/private"), *pages(shop, 3), other.url()]
    outcome = crawl(urls, **at(725, swapping(api, how)))
    assert len(outcome.fetched) == 4 and len(served(shop)) == 3 and not api.robots_hits
    assert outcome.stats["rfc9309/allowed"] == 4 and other.pages[0].time < shop.pages[-1].time
    assert_spaced(shop, 0.3)
    assert_quiet(shop, 0.8)


def test_a_request_that_a_middleware_sends_elsewhere_is_judged_there(site):
    shop, mirror = site(), site(PRIVATE)

    class Mirroring:
        def process_request(self, request):
            if "/robots.txt" not in request.url and request.url.startswith(shop.url()):
                return request.replace(url=request.url.replace(shop.url(), mirror.url()))

    crawl([shop.url("/public"), shop.url("/private")], **at(350, Mirroring))
    assert mirror.paths == {"/public"}


def test_a_spider_names_the_site_behind_its_api_url(site, api):
    shop = site(DELAYED)
    urls = [shop.url("/private"), *pages(shop, 3)]
    crawl([by_query(api, scrapy.Request(url, meta={"robots_target_url": url})) for url in urls])
    assert len(shop.pages) == 3 and "/private" not in shop.paths and not api.robots_hits
    assert_spaced(shop, 0.3)


def test_the_target_does_not_speak_for_a_redirect_that_the_api_passes_on(site):
    shop, other = site(), site(PRIVATE)
    api = site("", {"*": redirect(other.url("/private"))})
    outcome = crawl([api.url("/?url=x")], meta={"robots_target_url": shop.url()})
    assert not other.pages and outcome.error_types() == [RobotsDisallowed]


@pytest.mark.parametrize("value", ["/relative", 7, "", "mailto:joe@example.com", "http://["])
def test_a_bad_target_reaches_the_errback_by_name(site, value):
    api = site()
    outcome = crawl([api.url()], meta={"robots_target_url": value})
    assert "robots_target_url" in str(outcome.errors[api.url()]) and not api.hits


@pytest.mark.parametrize("position", [150, 600])
def test_a_user_agent_that_a_middleware_sets_picks_the_group(site, position):
    shop = site(GROUPS)
    settings = {"USER_AGENT": "OtherBot/1.0", "RFC9309_STORE": "sqlite:///store.db"}
    for _ in range(2):  # the second time, no fetch of robots.txt shows what the middleware sets
        middlewares = {SettingAgent: position, Fetching: 700}
        crawl(
            [shop.url("/public"), shop.url("/private")],
            DOWNLOADER_MIDDLEWARES=middlewares,
            **settings,
        )
    assert [hit.path for hit in shop.pages] == ["/public"] * 2


def test_a_middleware_that_fetches_sends_nothing_in_a_pause_from_an_earlier_run(site):
    shop = site("", {"*": refusal(86400)})
    for _ in range(2):
        crawl([shop.url()], RFC9309_STORE="sqlite:///store.db", **at(600, Fetching))
    assert len(shop.hits) == 2


def test_each_request_obeys_the_group_of_the_agent_that_it_is_sent_as(site):
    shop = site(GROUPS)

    class ByPath:
        def process_request(self, request):
            request.headers["User-Agent"] = "OtherBot/1" if "other" in request.url else USER_AGENT

    crawl([shop.url("/public/other"), shop.url("/public/1")], **at(600, ByPath))
    assert shop.paths == {"/public/1"}


def test_a_middleware_may_download_from_a_paced_origin_on_behalf_of_a_request(site):
    shop = site(DELAYED)

    class LoggingIn:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        async def process_request(self, request):
            if "/page/" in request.url:
                await self.crawler.engine.download_async(scrapy.Request(shop.url("/login")))

    assert len(crawl(pages(shop, 2), **at(600, LoggingIn), CONCURRENT_REQUESTS=1).fetched) == 2
    assert len(shop.pages) == 4
    assert_spaced(shop, 0.3)


def test_cached_pages_owe_nothing_to_a_pause_beside_other_middlewares(site):
    shop = site("", {"/late": refusal(86400)})
    settings = {"HTTPCACHE_ENABLED": True, **at(600, SettingAgent)}
    crawl(pages(shop, 3), **settings)
    crawl([shop.url("/late")], **settings)
    assert len(crawl(pages(shop, 3), **settings).fetched) == 3 and len(shop.pages) == 4


def test_a_page_whose_body_is_cut_short_still_fails_as_in_scrapy(site):
    shop = site("", {"*": Reply(fault="cut")})
    ours, stock = (crawl([shop.url()], RETRY_TIMES=1, **each) for each in ({}, {"ADDONS": {}}))
    assert ours.error_types() == stock.error_types() != [] and len(shop.pages) == 4
    (response,) = crawl([shop.url()], meta={"download_fail_on_dataloss": False}).responses
    assert "dataloss" in response.flags


def test_max_refusals_0_without_retries_passes_a_429_on_as_scrapy_does(site):
    shop = site("", {"*": refusal(0.1)})
    meta = {"handle_httpstatus_all": True}
    outcome = crawl([shop.url()], meta=meta, RFC9309_MAX_REFUSALS=0, RETRY_ENABLED=False)
    assert [response.status for response in outcome.responses] == [429] and len(shop.pages) == 1


def test_a_middleware_is_not_handed_what_a_newer_robots_txt_forbids(site):
    files = ["", "User-agent: *\nDisallow: /first"]
    shop, handed = site(files, {"/.well-known/tdmrep.json": Reply(404, delay=1.2)}), []

    class Fetching:
        def process_request(self, request):
            if request.url.endswith(("/first", "/second")):
                handed.append(request.url)
                return Response(request.url)

    class Late(Probe):
        async def start(self):
            yield self.request(shop.url("/first"))  # it waits for tdmrep.json
            await asyncio.sleep(0.7)
            # It skips the scheduler, and has robots.txt fetched again.
            await self.crawler.engine.download_async(self.request(shop.url("/second")))

    settings = {"RFC9309_PURPOSE": ["ai-train"], "RFC9309_CACHE_TTL": 0.2}
    outcome = crawl(spider=Late, DOWNLOADER_MIDDLEWARES={Fetching: 543}, **settings)
    assert handed == [shop.url("/second")] and outcome.error_types() == [RobotsDisallowed]
