"""A quota reaches only what draws on it, and a doubtful one is checked before it costs a page."""

import asyncio
import math
import time
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from urllib.parse import urlsplit

import pytest
import scrapy
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309._throttle.answers import read_answer
from scrapy_rfc9309._throttle.quota import Balance
from scrapy_rfc9309._throttle.quota_headers import Quota
from scrapy_rfc9309.testing import Reply

from ..support import assert_quiet, crawl, finish, once, pages, refusal, served, start, until

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}


def trio(limit, remaining, reset, **more):
    figures = {"Limit": limit, "Remaining": remaining, "Reset": reset, **more}
    return {f"X-RateLimit-{name}": str(value) for name, value in figures.items()}


def windows(size, seconds, choose=lambda hit: "", named=False, units=1, status=429):
    """A fixed window for each name that `choose` gives a request."""
    state = {}

    def answer(hit):
        name = choose(hit)
        most = size[name] if isinstance(size, dict) else size
        used, ends = state.get(name, (0, 0))
        if hit.time >= ends:
            used, ends = 0, hit.time + seconds
        state[name] = used + 1, ends
        reset = math.ceil((ends - hit.time) * units)
        headers = trio(
            most, max(most - used - 1, 0), reset, **({"Resource": name} if named else {})
        )
        return Reply(200 if used < most else status, "ok", headers)

    return answer


def refused(site):
    return len(site.pages) - len(served(site))


@pytest.mark.parametrize(
    "routes",
    [
        {"*": Reply(headers=trio(1000, 0, 41000))},
        {"*": Reply(headers=trio(0, 0, 0))},
        {"*": Reply(headers=trio(500, 480, 30000)), "/page/1": Reply(headers=trio(500, 0, 30000))},
        {"/page/1": Reply(headers=trio(500, 0, 30000))},
    ],
    ids=["prepaid", "no quota", "stale", "stale alone"],
)
def test_a_site_that_serves_on_loses_no_page(site, routes):
    assert len(crawl(pages(site("", routes), 12), **ONE_AT_A_TIME).fetched) == 12


def test_a_quota_that_is_really_spent_costs_one_refusal_in_all_runs(site):
    shop = site("", {"*": windows(10, 7200)})
    for _ in range(2):
        outcome = crawl(pages(shop, 30), RFC9309_STORE="sqlite:///store.db")
        assert set(outcome.error_types()) == {OriginPaused}
    assert (len(served(shop)), refused(shop)) == (10, 1)


def test_one_request_checks_a_quota_for_the_whole_fleet(site, worker, shared_store):
    shop = site("", {"*": windows(40, 7200)})
    for each in [worker(pages(shop, 90)[n::3], RFC9309_STORE=shared_store) for n in range(3)]:
        each.wait()
    assert (len(served(shop)), refused(shop)) == (40, 1)


@pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])
def test_a_workers_robots_txt_does_not_make_it_forget_the_fleets_quota(site, worker, named):
    shop = site("", {"*": windows(3, 7200, lambda hit: "core", named)})
    urls = pages(shop, 5)
    fleet = {"RFC9309_STORE": None, "DEFAULT_REQUEST_HEADERS": {"X-Api-Key": "made-up"}}
    crawl(urls[:1], **fleet)
    late = worker(urls[4:], DOWNLOAD_DELAY=5, RANDOMIZE_DOWNLOAD_DELAY=False, **fleet)
    until(lambda: len(shop.robots_hits) == 2)
    crawl(urls[1:4], **fleet)
    late.wait()
    assert (len(served(shop)), refused(shop)) == (3, 1)


def test_a_page_that_a_refusal_overtakes_in_a_fetching_middleware_checks_no_quota(site):
    def fetch(url):
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request("GET", urlsplit(url).path)
            reply = connection.getresponse()
            return Response(url, reply.status, reply.getheaders(), reply.read())

    class Fetching:
        async def process_request(self, request):
            return await asyncio.to_thread(fetch, request.url)

    used = trio(1, 0, 2, Resource="search")
    routes = {
        "/page/0": Reply(headers=used, delay=0.6),
        "/page/1": [Reply(429, headers=used, delay=0.2), "ok"],
    }
    shop = site("", routes)
    assert len(crawl(pages(shop, 2), DOWNLOADER_MIDDLEWARES={Fetching: 543}).fetched) == 2
    first, again = (hit for hit in shop.pages if hit.path == "/page/1")
    assert again.time - first.time >= 2


def test_a_confirmed_quota_is_not_checked_again(site):
    shop = site("", {"*": windows(4, 5)})
    crawl(pages(shop, 13), JOBDIR="job", RFC9309_MAX_PAUSE=0.5, **ONE_AT_A_TIME)
    time.sleep(max(shop.pages[0].time + 5.5 - time.monotonic(), 0))
    crawl(JOBDIR="job", RFC9309_MAX_PAUSE=0.5, **ONE_AT_A_TIME)
    assert (len(served(shop)), refused(shop)) == (8, 1)


@pytest.mark.parametrize("units", [10**3, 10**6, 10**9])
def test_a_reset_in_a_finer_unit_is_known_by_how_fast_it_falls(site, units):
    shop = site("", {"*": windows(4, 1.5, units=units)})
    assert len(crawl(pages(shop, 10), **ONE_AT_A_TIME).fetched) == 10 and not refused(shop)


@pytest.mark.parametrize(
    ("seconds", "units", "fetched", "refusals"),
    [(2.001, 1000, 3, 1), (2001, 1, 0, 2), (3600, 1, 0, 1)],
    ids=["milliseconds", "seconds", "an hour"],
)
def test_the_unit_of_a_first_reset_is_confirmed_before_it_costs_a_page(
    site, seconds, units, fetched, refusals
):
    def answer(hit):
        left = seconds - (hit.time - shop.pages[0].time)
        return Reply(429, headers=trio(9, 0, round(left * units))) if left > 0.1 else "ok"

    shop = site("", {"*": answer})
    outcome = crawl(pages(shop, 3), RFC9309_MAX_PAUSE=600, **ONE_AT_A_TIME)
    assert (len(outcome.fetched), refused(shop)) == (fetched, refusals)
    assert all(gap >= 2 for gap in shop.gaps[:1])


@pytest.mark.unit
@pytest.mark.parametrize(
    ("reset", "asked", "expected"),
    [(950, 1, True), (29100, 30, True), (60, 1, False), (300, 2, False), (3600, 2, False)],
)
def test_a_short_retry_after_does_not_make_milliseconds_of_every_reset(reset, asked, expected):
    headers = {name.lower(): value for name, value in trio(9, 0, reset).items()}
    (quota,) = read_answer(429, headers | {"retry-after": str(asked)}, 0).quotas
    assert quota.in_milliseconds is expected


def test_the_next_run_knows_the_unit_of_a_confirmed_quota(site):
    first = Reply(429, headers=trio(2, 0, 950) | {"Retry-After": "1"})
    left, used = Reply(headers=trio(2, 1, 300)), Reply(headers=trio(2, 0, 900))
    shop = site("", {"*": [first, left, used, left]})
    settings = {"RFC9309_STORE": "sqlite:///store.db", "RFC9309_MAX_PAUSE": 60, **ONE_AT_A_TIME}
    crawl(pages(shop, 1), **settings)
    assert len(crawl(pages(shop, 2), **settings).fetched) == 2 and shop.gaps[-1] >= 0.9


def test_a_retry_after_shows_that_the_reset_beside_it_counts_milliseconds(site):
    first = Reply(429, headers=trio(2, 0, 950) | {"Retry-After": "1"})
    shop = site("", {"*": [first, Reply(headers=trio(2, 0, 990)), Reply(headers=trio(2, 1, 990))]})
    outcome = crawl(pages(shop, 2), RFC9309_MAX_PAUSE=60, **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 2 and min(shop.gaps) >= 0.99


@pytest.mark.unit
@pytest.mark.parametrize("units", [10**3, 10**6, 10**9])
def test_a_unix_time_that_wavers_is_not_taken_for_a_count(units):
    balance = Balance()
    for remaining, moment in ((1, 1_800_000_030.02), (0, 1_800_000_030.001)):
        quota = Quota("a", remaining, 30, str(int(moment * units)))
        balance.update(0.05, 0, quota, refused=False, check=False)
    assert balance.length == 30


@pytest.mark.unit
def test_waits_for_a_quota_that_never_refills_are_checked_after_a_minute():
    balance, costly = Balance(), []
    for now in (0, 31, 62):
        balance.update(now, now - 0.1, Quota("a", 0, 30, "30", 100), refused=False, check=False)
        costly.append(balance.is_costly(max_pause=3600))
    assert costly == [False, False, True]


@pytest.mark.parametrize("prefix", ["", "/api/v1"])
@pytest.mark.parametrize("seconds", [30, 7200])
def test_a_spent_quota_of_one_route_leaves_the_others_alone(site, prefix, seconds):
    def by_route(hit):
        return "search" if "/search" in hit.path else "core"

    shop = site("", {"*": windows({"search": 3, "core": 5000}, seconds, by_route, True, 1, 403)})
    urls = [shop.url(f"{prefix}/search?q={n}") for n in range(6)]
    urls += [shop.url(f"{prefix}/{route}/x{n}") for n in range(8) for route in ("repos", "users")]
    crawler, done = start(urls, **ONE_AT_A_TIME)
    if seconds == 30:  # the other searches wait for that reset
        once(
            lambda: len(served(shop)) == 3 + 16,
            lambda: deferred_from_coro(crawler.engine.close_spider_async(reason="shutdown")),
        )
    finish(crawler, done)
    assert len(served(shop)) == 3 + 16 and refused(shop) <= 1


@pytest.mark.parametrize("earlier", [["/repos/1"], []], ids=["a known route", "a new route"])
def test_requests_that_wait_for_a_routes_quota_hold_up_no_other_route(site, earlier):
    def by_route(hit):
        return hit.path.split("/")[1]

    def ask_for_more():
        crawler.engine.crawl(scrapy.Request(shop.url("/search/3")))
        crawler.engine.crawl(scrapy.Request(shop.url("/repos/2"), priority=-1))

    def stop():
        deferred_from_coro(crawler.engine.close_spider_async(reason="shutdown"))

    shop = site("", {"*": windows({"search": 1, "repos": 5000}, 30, by_route, True, 1, 403)})
    crawler, done = start(map(shop.url, [*earlier, "/search/1", "/search/2"]), **ONE_AT_A_TIME)
    once(lambda: crawler.stats.get_value("rfc9309/requests_waiting"), ask_for_more)
    once(lambda: "/repos/2" in served(shop), stop)
    finish(crawler, done)
    assert served(shop) == [*earlier, "/search/1", "/repos/2"]


@pytest.mark.parametrize(("seconds", "fetched"), [(1, 26), (7200, 10)])
def test_a_named_quota_may_turn_out_to_cover_every_route(site, seconds, fetched):
    shop = site("", {"*": windows(10, seconds, lambda hit: "core", named=True)})
    outcome = crawl([shop.url(f"/{letter}/x") for letter in "abcdefghijklmnopqrstuvwxyz"])
    assert len(outcome.fetched) == fetched and refused(shop) <= 1


def test_a_retry_after_holds_only_the_quota_that_it_names(site):
    spent = Reply(429, headers={"Retry-After": "7200", "X-RateLimit-Bucket": "search"})
    shop = site("", {"/search": spent})
    outcome = crawl([shop.url("/search"), *pages(shop, 5)], **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 5 and refused(shop) == 1


@pytest.mark.parametrize("place", ["header", "query", "middleware"])
def test_a_spent_key_does_not_hold_a_fresh_one(site, place):
    def key_of(hit):
        return hit.headers.get("x-api-key") or hit.path[-1]

    class Keys:
        def process_request(self, request):
            request.headers["X-Api-Key"] = request.meta.get("key", "none")

    shop = site("", {"*": windows(4, 7200, key_of)})
    requests = [
        scrapy.Request(
            shop.url(f"/{key}/{n}" + f"?api_key={key}" * (place == "query")),
            headers={"X-Api-Key": key} if place == "header" else {},
            meta={"key": key},
        )
        for key in "abc"
        for n in range(6)
    ]
    middlewares = {Keys: 543} if place == "middleware" else {}
    crawl(requests, DOWNLOADER_MIDDLEWARES=middlewares, **ONE_AT_A_TIME)
    assert (len(served(shop)), refused(shop)) == (12, 3)


def test_a_middleware_that_changes_the_key_on_a_refusal_loses_no_page(site):
    class Rotating:
        key = "first"

        def process_request(self, request):
            request.headers["X-Api-Key"] = self.key

        def process_response(self, request, response):
            if response.status != 429:
                return response
            self.key = "second"
            return request.replace(dont_filter=True)

    quotas = windows({"first": 8, "second": 1000}, 7200, lambda hit: hit.headers["x-api-key"])
    shop = site("", {"*": quotas})
    outcome = crawl(
        pages(shop, 20), DOWNLOADER_MIDDLEWARES={Rotating: 560}, CONCURRENT_REQUESTS_PER_DOMAIN=4
    )
    assert len(outcome.fetched) == 20 and refused(shop) == 1


@pytest.mark.parametrize(("size", "most_refused"), [(8, 0), (3, 1)])
def test_tokens_that_are_made_for_each_request_share_their_quota(site, size, most_refused):
    class Minting:
        serials = count()

        def process_request(self, request):
            request.headers["Authorization"] = f"Bearer {next(self.serials)}"

    shop = site("", {"*": windows(size, 1)})
    outcome = crawl(pages(shop, 20), DOWNLOADER_MIDDLEWARES={Minting: 543}, **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 20 and refused(shop) <= most_refused


@pytest.mark.parametrize(("seconds", "failed"), [(2, 0), (2.5, 19)])
def test_all_requests_in_one_pause_share_one_fate(site, seconds, failed):
    def answer(hit):
        return refusal(seconds) if 0 < hit.time - shop.pages[0].time < 1.5 else "ok"

    shop = site("", {"*": answer})
    assert len(crawl(pages(shop, 20), RFC9309_MAX_PAUSE=2).errors) == failed


@pytest.mark.parametrize("status", [408, 500, 502, 522])
def test_retry_after_on_a_server_error_pauses_a_site_that_has_served_nothing(site, status):
    shop = site("", {"*": [refusal(1, status), "ok"]})
    assert len(crawl(pages(shop, 2), **ONE_AT_A_TIME).fetched) == 2 and shop.gaps[0] >= 1


def test_retry_after_on_server_errors_pauses_a_site_once_three_pages_have_failed(site):
    shop = site("", {"*": ["ok", *[refusal(1, 502)] * 3, "ok"]})
    assert len(crawl(pages(shop, 5), **ONE_AT_A_TIME).fetched) == 5
    assert [hit.path for hit in shop.pages[:4]] == [f"/page/{number}" for number in range(4)]
    assert shop.gaps[3] >= 1


def test_a_post_that_a_gateway_may_have_passed_on_is_not_repeated_for_its_retry_after(site):
    shop = site("", {"/order": refusal(1, 502)})
    order = scrapy.Request(shop.url("/order"), method="POST")
    crawl([order, shop.url("/")], RETRY_ENABLED=False, **ONE_AT_A_TIME)
    assert [hit.path for hit in shop.pages] == ["/order", "/"] and shop.gaps[0] >= 1


@pytest.mark.parametrize("status", [403, 522])
def test_a_site_that_starts_to_block_or_fail_is_slowed_until_it_serves(site, status):
    def answer(hit):
        return Reply(status if len(shop.pages) > 10 and hit.time < shop.pages[9].time + 2 else 200)

    shop = site("", {"*": answer})
    crawl(pages(shop, 100), RETRY_ENABLED=False)
    assert 5 <= refused(shop) < 25 and len(shop.pages) == 100


@pytest.mark.parametrize(
    ("status", "header"),
    [(202, "X-Amzn-Waf-Action"), (403, "Cf-Mitigated"), (429, "X-Vercel-Mitigated")],
)
def test_a_challenge_is_a_block_and_is_never_cached(site, status, header):
    shop = site("", {"*": [Reply(status, "wait", {header: "challenge"}), "ok"]})
    settings = {"HTTPCACHE_ENABLED": True, "RETRY_ENABLED": False}
    assert crawl([shop.url()], **settings).stats["finish_reason"] == "site_blocked"
    assert len(shop.pages) == 1
    assert crawl([shop.url()], **settings).responses[0].text == "ok"


class Translating:
    def process_response(self, request, response):
        if response.status == 403 or b"Access denied" in response.body:
            return response.replace(status=429, headers={"Retry-After": "1"})
        return response


@pytest.mark.parametrize("position", [543, 555, 600, 950])
@pytest.mark.parametrize("first", [Reply(403), Reply(200, "Access denied")], ids=["403", "200"])
def test_a_429_that_a_middleware_makes_counts_as_the_sites_own(site, position, first):
    shop = site("", {"*": [first, "ok"]})
    settings = {"DOWNLOADER_MIDDLEWARES": {Translating: position}, "HTTPCACHE_ENABLED": True}
    for _ in range(2):
        outcome = crawl(pages(shop, 3), **settings, **ONE_AT_A_TIME)
        assert [response.text for response in outcome.responses] == ["ok"] * 3
    assert len(shop.pages) == 4 and shop.gaps[0] >= 1


def test_a_retry_after_that_a_middleware_adds_counts_as_the_sites_own(site):
    class Adding:
        def process_response(self, request, response):
            response.headers.setdefault("Retry-After", "2")
            return response

    shop = site("", {"*": [Reply(429), "ok"]})
    crawl(pages(shop, 2), DOWNLOADER_MIDDLEWARES={Adding: 600}, **ONE_AT_A_TIME)
    assert_quiet(shop, 2)
