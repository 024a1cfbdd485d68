"""Answers that are not robots.txt: a challenge, a meta refresh, and one crawler's own 4xx."""

import gzip

import pytest
import scrapy

from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl
from .test_dead_hosts import STOCK, STORE
from .test_gate import NO_WAIT, assert_obeyed, both, stepping

HTML = {"Content-Type": "text/html"}
AWS = Reply(202, "", {"X-Amzn-Waf-Action": "challenge"})
CHALLENGES = [
    AWS,
    Reply(403, "<html>", {"Cf-Mitigated": "challenge"}),
    Reply(429, "<html>", {"X-Vercel-Mitigated": "challenge"}),
    Reply(202, '<meta http-equiv="refresh" content="0;/t">', {"Sg-Captcha": "challenge", **HTML}),
]


def refresh(to, seconds=0, status=200, around="{}"):
    tag = f'<meta http-equiv="refresh" content="{seconds};url={to}">'
    return Reply(status, around.format(tag), HTML)


@pytest.mark.parametrize("challenge", CHALLENGES)
def test_a_challenge_is_retried(site, challenge):
    assert_obeyed(site([challenge, PRIVATE]))


@pytest.mark.parametrize("challenge", CHALLENGES)
def test_a_challenge_that_persists_counts_as_a_403_for_a_minute(site, challenge, caplog):
    shop = site([challenge, PRIVATE])
    crawl([shop.url("/1"), 61, *both(shop)], **stepping(), RETRY_TIMES=0)
    assert shop.paths == {"/1", "/public"}
    (warning,) = [each for each in caplog.records if "with a challenge" in each.getMessage()]
    assert warning.levelname == "WARNING"


def test_on_status_403_applies_to_a_challenge(site):
    shop = site(AWS)
    overrides = [{"on_status": {"403": "disallow"}, "reason": "ours"}]
    outcome = crawl(both(shop), RFC9309_OVERRIDES=overrides, RETRY_TIMES=0)
    assert not shop.pages and outcome.stats["robotstxt/forbidden"] == 2


def test_a_challenge_replaces_no_copy(site):
    shop = site([PRIVATE, AWS])
    for _ in range(2):  # in memory, and then from the store
        assert_obeyed(shop, RFC9309_CACHE_TTL=0.001, CONCURRENT_REQUESTS=1, **NO_WAIT, **STORE)
    assert len(shop.robots_hits) > 1


def test_a_challenge_is_not_stored(site):
    shop = site([AWS, PRIVATE])
    crawl([shop.url("/public")], **NO_WAIT, **STORE)
    assert_obeyed(shop, **STORE)


@pytest.mark.parametrize("answer", [AWS, Reply(403)])
def test_what_scrapy_has_cached_in_place_of_the_file_opens_nothing(site, answer):
    shop = site([answer, Reply(500)])
    crawl([shop.url("/public")], HTTPCACHE_ENABLED=True, **STOCK)
    assert crawl([shop.url("/public")], HTTPCACHE_ENABLED=True, **NO_WAIT).fetched
    assert_obeyed(shop, HTTPCACHE_ENABLED=True, **NO_WAIT)


def test_a_middleware_may_get_past_a_challenge(site):
    class Passing:
        def process_response(self, request, response):
            return scrapy.http.Response(response.url, body=PRIVATE.encode())

    assert_obeyed(site(AWS), DOWNLOADER_MIDDLEWARES={Passing: 650}, **NO_WAIT)


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (refresh("/rules"), {}),
        (refresh("/rules", status=404), {}),
        (refresh("/rules", 100), {}),
        (refresh("/rules", 100), {"METAREFRESH_MAXDELAY": 101}),
        (refresh("/rules"), {"METAREFRESH_ENABLED": False}),
        (refresh("/rules", around="<noscript>{}</noscript>"), {}),
        (refresh("/rules", around="<noscript>{}</noscript>"), {"METAREFRESH_IGNORE_TAGS": []}),
        (Reply(200, refresh("/rules").body, {"Content-Type": "text/plain"}), {}),
        (
            Reply(
                200,
                gzip.compress(refresh("/rules").body.encode()),
                {"Content-Encoding": "gzip", **HTML},
            ),
            {},
        ),
    ],
)
def test_a_meta_refresh_is_followed_where_scrapy_follows_it(site, answer, settings):
    theirs, ours = site(answer, {"/rules": PRIVATE}), site(answer, {"/rules": PRIVATE})
    crawl(both(theirs), **STOCK, **settings)
    crawl(both(ours), **settings)
    assert ours.paths == theirs.paths


def test_a_meta_refresh_has_the_limits_of_a_redirect(site):
    other = site(routes={"/rules": PRIVATE})
    assert_obeyed(site(refresh(other.url("/rules"))), DEFAULT_REQUEST_HEADERS={"X-Key": "secret"})
    assert "x-key" not in other.hits[0].headers
    looping, failing = site(refresh("/robots.txt")), site(refresh("/", status=503))
    crawl([looping.url(), failing.url()], **NO_WAIT)
    assert len(looping.robots_hits) == 11 and looping.pages and not failing.pages


def test_retry_http_codes_are_retried_before_they_mean_no_rules(site):
    assert_obeyed(site([Reply(404), Reply(404), PRIVATE]), RETRY_HTTP_CODES=[404])
    for settings, tries in (({}, 3), ({"RETRY_ENABLED": False}, 1)):
        shop = site(Reply(404))
        assert crawl([shop.url()], RETRY_HTTP_CODES=[404], **settings).fetched
        assert len(shop.robots_hits) == tries


class Renaming:
    def process_request(self, request):
        request.headers["User-Agent"] = "Blocked/1"


@pytest.mark.parametrize("answer", [Reply(403), Reply(404), Reply(200, "<p>Log in", HTML)])
@pytest.mark.parametrize(
    "first", [{"USER_AGENT": "Blocked/1"}, {"DOWNLOADER_MIDDLEWARES": {Renaming: 600}}]
)
def test_one_user_agents_answer_is_not_anothers(site, answer, first):
    shop = site(lambda hit: answer if "Blocked" in hit.headers["user-agent"] else PRIVATE)
    assert crawl([shop.url("/public")], **first, **STORE).fetched
    assert_obeyed(shop, **STORE)


def test_a_401_is_not_the_answer_to_a_request_with_a_login(site):
    shop = site(lambda hit: PRIVATE if "authorization" in hit.headers else Reply(401))
    crawl([shop.url("/public")], **STORE)
    crawl([scrapy.Request(url, headers={"Authorization": "key"}) for url in both(shop)], **STORE)
    assert shop.paths == {"/public"}


def test_a_401_is_not_the_answer_to_a_spider_with_a_login(site):
    shop = site(lambda hit: PRIVATE if "authorization" in hit.headers else Reply(401))
    crawl([shop.url("/public")], **STORE)
    assert_obeyed(shop, DEFAULT_REQUEST_HEADERS={"Authorization": "key"}, **STORE)


def test_a_403_is_not_the_answer_to_a_spider_whose_middleware_renames_it(site):
    shop = site(lambda hit: PRIVATE if "Blocked" in hit.headers["user-agent"] else Reply(403))
    crawl([shop.url("/public")], **STORE)
    assert_obeyed(shop, DOWNLOADER_MIDDLEWARES={Renaming: 600}, **STORE)


def test_a_stored_403_serves_only_a_replay(site):
    shop, settings = site([Reply(403), PRIVATE]), {"HTTPCACHE_ENABLED": True, **STORE}
    crawl([shop.url("/public")], **settings)
    assert crawl([shop.url("/public")], **settings).fetched and len(shop.hits) == 2
    assert_obeyed(shop, **settings)


def test_one_crawlers_403_does_not_replace_the_last_good_copy(site):
    shop, expired = site([PRIVATE, Reply(403), Reply(500)]), {"RFC9309_CACHE_TTL": 0.001, **STORE}
    for _ in range(2):
        crawl([shop.url("/public")], **expired)
    shop.hits = []
    assert_obeyed(shop, **NO_WAIT, **expired)
