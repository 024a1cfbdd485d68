"""Crawls with a declared purpose, judged by what the site and the spider received."""

import gzip
import io
import json
import logging
from pathlib import Path

import pytest
import scrapy
from PIL import Image

from scrapy_rfc9309 import robots_usage
from scrapy_rfc9309.exceptions import RobotsDisallowed, UsageReserved
from scrapy_rfc9309.testing import Reply

from ..browsing import render
from ..support import (
    PRIVATE,
    Probe,
    assert_quiet,
    crawl,
    finish,
    pages,
    redirect,
    refusal,
    scrapy_command,
    start,
)

TDMREP = "/.well-known/tdmrep.json"
TRAINING = {"RFC9309_PURPOSE": ["ai-train"]}
NO_TRAINING = "User-agent: *\nContent-Signal: search=yes, ai-train=no\nAllow: /\n"
PAID = json.dumps([{"location": "/paid", "tdm-reservation": 1}])
TDM_TAG = '<html><head><meta name="tdm-reservation" content="1"></head></html>'
NO_AI = Reply(body="text", headers={"X-Robots-Tag": "noai"})
# One page reserved by each source, and one by none.
SOURCES = {"/signal": "robots.txt", "/paid": "tdmrep.json", "/noai": "header", "/tag": "meta tag"}


@pytest.fixture
def press(site):
    robots = "User-agent: *\nContent-Signal: /signal ai-train=no\nDisallow: /private\n"
    return site(robots, {TDMREP: PAID, "/noai": NO_AI, "/tag": TDM_TAG})


def every_page(press):
    return [press.url(path) for path in [*SOURCES, "/free"]]


def sources(outcome, press):
    return {url.removeprefix(press.url("")): error.source for url, error in outcome.errors.items()}


def tdmrep_hits(site):
    return [hit for hit in site.hits if hit.path == TDMREP]


def decisions(verdict):
    records = map(json.loads, Path("audit.jsonl").read_text().splitlines())
    return [each for each in records if each["type"] == "decision" and each["verdict"] == verdict]


def test_with_no_purpose_nothing_changes(press):
    outcome = crawl(every_page(press))
    assert len(outcome.fetched) == 5 and not tdmrep_hits(press)


def test_each_source_reserves_and_says_why(press):
    outcome = crawl(every_page(press), RFC9309_AUDIT_LOG="audit.jsonl", **TRAINING)
    assert press.paths == {TDMREP, "/noai", "/tag", "/free"}
    assert outcome.fetched == [press.url("/free")] and sources(outcome, press) == SOURCES
    error = outcome.errors[press.url("/signal")]
    assert isinstance(error, UsageReserved) and isinstance(error, RobotsDisallowed)
    assert (error.purpose, error.line) == ("ai-train", 2)
    assert error.rule == "Content-Signal: /signal ai-train=no" and error.rule in str(error)
    assert outcome.stats["rfc9309/reserved"] == 4
    assert sorted(each["url"] for each in decisions("reserved")) == sorted(outcome.errors)


@pytest.mark.parametrize(
    ("options", "fetched"),
    [
        ({"RFC9309_PURPOSE": "search"}, True),
        ({"RFC9309_PURPOSE": "ai-input"}, True),
        ({"RFC9309_PURPOSE": "search,ai-train"}, False),
        ({"attributes": {"robots_purpose": "ai-train"}}, False),
        ({"attributes": {"robots_purpose": ["search"]}, **TRAINING}, True),
        ({"meta": {"robots_purpose": ["ai-train"]}}, False),
        ({"meta": {"robots_purpose": []}, "attributes": {"robots_purpose": "ai-train"}}, True),
        ({"meta": {"dont_obey_robotstxt": True}, **TRAINING}, True),
    ],
)
def test_the_nearest_declared_purpose_decides(site, options, fetched):
    shop = site(NO_TRAINING)
    outcome = crawl([shop.url("/page")], **options)
    assert ("/page" in shop.paths) is fetched
    assert outcome.error_types() == ([] if fetched else [UsageReserved])


def test_requests_of_one_crawl_may_differ_in_purpose(press):
    urls = [press.url("/paid/1"), press.url("/paid/2"), press.url("/paid/3")]
    requests = [
        scrapy.Request(url, meta={"robots_purpose": purpose})
        for url, purpose in zip(urls, ([], ["ai-input"], ["search"]), strict=True)
    ]
    assert list(crawl(requests).errors) == [urls[1]]
    assert press.paths == {TDMREP, "/paid/1", "/paid/3"}


def test_an_unknown_purpose_stops_the_crawl_at_start(site):
    shop = site()
    with pytest.raises(ValueError, match=r"RFC9309_PURPOSE.*did you mean 'ai-train'"):
        crawl([shop.url()], RFC9309_PURPOSE="ai-training")
    assert not shop.hits


def test_a_disallowed_page_is_disallowed_and_not_reserved(press):
    assert crawl([press.url("/private")], **TRAINING).error_types() == [RobotsDisallowed]


def test_tdmrep_json_is_fetched_once_before_any_page_and_takes_its_turn(site):
    shop = site("User-agent: *\nCrawl-delay: 0.3\n", {TDMREP: PAID})
    crawl(pages(shop, 3), **TRAINING)
    assert [hit.path == TDMREP for hit in shop.pages] == [True, False, False, False]
    assert min(shop.gaps) > 0.2


def test_a_refusal_of_tdmrep_json_is_waited_out(site):
    shop = site("", {TDMREP: [refusal(0.6), PAID]})
    crawl([shop.url("/paid"), shop.url("/free")], **TRAINING)
    assert_quiet(shop, 0.6)
    assert shop.paths == {TDMREP, "/free"}


@pytest.mark.parametrize(
    "answer",
    [
        redirect("/moved.json"),
        Reply(body=gzip.compress(PAID.encode()), headers={"Content-Encoding": "gzip"}),
        Reply(body=PAID.encode("utf-16")),
    ],
    ids=["redirected", "compressed", "utf-16"],
)
def test_tdmrep_json_as_sites_serve_it(site, answer):
    shop = site("", {TDMREP: answer, "/moved.json": PAID})
    assert crawl([shop.url("/paid")], **TRAINING).error_types() == [UsageReserved]
    assert "/paid" not in shop.paths


@pytest.mark.parametrize(
    "answer",
    [
        Reply(404, PAID),
        Reply(500, PAID),
        Reply(body=PAID, fault="cut"),
        Reply(body="[", fault="endless"),
        "<html>the shell of an app</html>",
        "[" * 100_000,
    ],
    ids=["404", "500", "cut", "endless", "html", "deep"],
)
def test_a_missing_or_broken_tdmrep_json_reserves_nothing(site, answer):
    shop = site("", {TDMREP: answer})
    urls = [shop.url(f"/paid/{number}") for number in range(3)]
    assert len(crawl(urls, RETRY_TIMES=0, CONCURRENT_REQUESTS=1, **TRAINING).fetched) == 3
    assert len(tdmrep_hits(shop)) == 1


def test_a_disallowed_tdmrep_json_is_not_fetched(site):
    shop = site("User-agent: *\nDisallow: /.well-known/\n", {TDMREP: PAID})
    crawl([shop.url("/page")], **TRAINING)
    assert shop.paths == {"/page"}


def test_workers_share_tdmrep_json(press, shared_store):
    for _ in range(2):
        outcome = crawl(every_page(press), RFC9309_STORE=shared_store, **TRAINING)
        assert sources(outcome, press) == SOURCES
    assert len(tdmrep_hits(press)) == len(press.robots_hits) == 1


@pytest.mark.parametrize("target", SOURCES)
def test_a_redirect_to_a_reserved_page(site, press, target):
    start = site("", {"/go": redirect(press.url(target))})
    outcome = crawl([start.url("/go")], meta={"robots_purpose": "ai-train"})
    assert not outcome.fetched and sources(outcome, press) == {target: SOURCES[target]}
    assert not press.paths & {"/signal", "/paid"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_meta_tag_counts_in_any_case_and_encoding(site, encoding):
    body = "<html><META NAME=Robots CONTENT='index, NoAI'>".encode(encoding)
    shop = site("", {"/": Reply(body=body, headers={"Content-Type": "text/html"}), "/b": "<p>noai"})
    outcome = crawl([shop.url(), shop.url("/b")], **TRAINING)
    assert outcome.fetched == [shop.url("/b")] and outcome.error_types() == [UsageReserved]


def test_a_compressed_page_is_read_for_its_meta_tags(site):
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/html"}
    shop = site("", {"/": Reply(body=gzip.compress(TDM_TAG.encode()), headers=headers)})
    assert crawl([shop.url()], **TRAINING).error_types() == [UsageReserved]


def test_a_reserved_response_is_not_fetched_again(press):
    crawl([press.url("/noai")], **TRAINING)
    assert [hit.path for hit in press.pages].count("/noai") == 1


@pytest.mark.parametrize("first", [{}, TRAINING], ids=["filled without a purpose", "with one"])
def test_the_http_cache_hands_out_no_reserved_page(press, first):
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(Path("cache").resolve())}
    crawl(every_page(press), **cache, **first)
    outcome = crawl(every_page(press), **cache, **TRAINING)
    assert outcome.fetched == [press.url("/free")] and sources(outcome, press) == SOURCES
    assert [hit.path for hit in press.pages].count("/free") == 1


@pytest.mark.parametrize("kind", ["files", "images"])
def test_media_pipelines_store_nothing_reserved(site, monkeypatch, kind):
    # Scrapy 2.14 logs a traceback here for every media request that fails, whatever the cause.
    monkeypatch.setattr(logging.getLogger("scrapy.pipelines.media"), "disabled", True)
    Image.new("RGB", (2, 2)).save(image := io.BytesIO(), "PNG")
    marked = Reply(body=image.getvalue(), headers={"X-Robots-Tag": "noimageai"})
    bucket = site("", {TDMREP: PAID, "*": image.getvalue(), "/marked.png": marked})
    urls = [bucket.url(f"/{name}.png") for name in ("free", "paid", "marked")]

    class Pictures(Probe):
        def parse(self, response):
            yield {f"{kind[:-1]}_urls": urls}

    pipelines = {f"scrapy.pipelines.{kind}.{kind.title()}Pipeline": 1}
    store = {f"{kind.upper()}_STORE": "media"}
    crawl([site().url()], spider=Pictures, ITEM_PIPELINES=pipelines, **store, **TRAINING)
    assert bucket.paths == {TDMREP, "/free.png", "/marked.png"}
    assert len(list(Path("media/full").iterdir())) == 1


def test_an_override_with_a_reason_lifts_a_reservation(press):
    patterns = ["/signal$", "/paid$", "/noai", "/tag"]
    licence = [{"allow": patterns, "purposes": ["ai-train"], "reason": "licence 14"}]
    urls = [*every_page(press), press.url("/paid/more")]
    outcome = crawl(urls, RFC9309_OVERRIDES=licence, RFC9309_AUDIT_LOG="audit.jsonl", **TRAINING)
    assert list(outcome.errors) == [urls[-1]] and len(outcome.fetched) == 5
    licensed = {each["url"] for each in decisions("allowed") if each.get("reason") == "licence 14"}
    assert licensed == {press.url(path) for path in SOURCES}


@pytest.mark.parametrize(
    ("entries", "fetched"),
    [
        ([{"allow": ["/"]}], []),
        ([{"allow": ["/"], "purposes": ["ai-train"]}], []),
        ([{"purposes": ["ai-train", "search"]}], ["/a"]),
        (
            [{"purposes": ["search"]}, {"purposes": ["ai-train"]}, {"allow": ["/"]}],
            ["/a", "/private"],
        ),
        ([{"purposes": ["ai-train", "search"], "allow": ["/private"]}], ["/private"]),
        ([{"purposes": ["ai-train", "search"], "host": "other.example"}], []),
    ],
)
def test_an_override_lifts_only_the_purposes_that_it_names(site, entries, fetched):
    shop = site("User-agent: *\nContent-Signal: search=no, ai-train=no\nDisallow: /private")
    outcome = crawl(
        [shop.url("/a"), shop.url("/private")],
        RFC9309_OVERRIDES=[entry | {"reason": "licence"} for entry in entries],
        RFC9309_PURPOSE=["ai-train", "search"],
    )
    assert sorted(outcome.fetched) == [shop.url(path) for path in fetched]
    assert shop.paths - {"/.well-known/tdmrep.json"} == set(fetched)


def test_observe_mode_records_reservations_and_stops_nothing(press):
    settings = {"RFC9309_MODE": "observe", "RFC9309_AUDIT_LOG": "audit.jsonl"}
    assert len(crawl(every_page(press), **settings, **TRAINING).fetched) == 5
    assert sorted(each["url"] for each in decisions("reserved")) == sorted(map(press.url, SOURCES))


def test_the_report_shows_reservations(press, tmp_path):
    crawl(every_page(press), RFC9309_AUDIT_LOG="audit.jsonl", **TRAINING)
    report = scrapy_command(tmp_path, "robots", "report", "audit.jsonl").stdout
    assert "reserved" in report and "Content-Signal: /signal ai-train=no" in report


class Labelling(Probe):
    async def parse(self, response):
        self.responses.append(response)
        response.meta["by_url"] = await robots_usage(self, response.url)
        response.meta["by_response"] = await robots_usage(self, response)


def test_robots_usage_labels_and_enforces_nothing(press):
    outcome = crawl(every_page(press), spider=Labelling)

    def reserved(key):
        said = {each.url.removeprefix(press.url("")): each.meta[key] for each in outcome.responses}
        assert said.pop("/free") == {}
        return {path: each["ai-train"].source for path, each in said.items() if each}

    assert reserved("by_response") == SOURCES
    assert reserved("by_url") == {"/signal": "robots.txt", "/paid": "tdmrep.json"}
    assert len(tdmrep_hits(press)) == 1


def test_robots_usage_lets_a_page_override_tdmrep_json(site):
    shop = site("", {TDMREP: PAID, "/paid": Reply(headers={"TDM-Reservation": "0"})})
    (response,) = crawl([shop.url("/paid")], spider=Labelling).responses
    assert not response.meta["by_url"]["ai-train"].allowed
    assert response.meta["by_response"]["ai-train"].allowed


def test_a_changed_robots_txt_changes_the_reservations(site):
    shop = site([PRIVATE, NO_TRAINING])

    class Second(Probe):
        def parse(self, response):
            yield self.request(shop.url("/second"))

    outcome = crawl([shop.url("/first")], spider=Second, RFC9309_CACHE_TTL=0, **TRAINING)
    assert "/second" not in shop.paths and outcome.error_types() == [UsageReserved]


def test_the_log_names_a_group_with_only_a_signal(site, caplog):
    shop = site("User-agent: *\nContent-Signal: ai-train=no\n\nUser-agent: BadBot\nDisallow: /\n")
    assert crawl(pages(shop, 2)).error_types() == [RobotsDisallowed] * 2
    assert caplog.text.count("'*' and 'BadBot' are in one group") == 1


def test_the_browser_fetches_and_hands_out_nothing_reserved(press):
    press.routes["/free"] = "<img src=/paid.png><img src=/signal.png><img src=/free.png>"
    outcome = render(every_page(press), **TRAINING)
    assert press.paths == {TDMREP, "/noai", "/tag", "/free", "/free.png"}
    assert outcome.fetched == [press.url("/free")] and sources(outcome, press) == SOURCES


def test_search_needs_no_tdmrep_json(press):
    assert len(crawl(every_page(press), RFC9309_PURPOSE="search").fetched) == 5
    assert not tdmrep_hits(press)


def test_a_mistyped_tdmrep_json_is_named_in_the_log(site, caplog):
    shop = site("", {TDMREP: PAID.replace("]", ",]")})
    crawl(pages(shop, 3), **TRAINING)
    assert caplog.text.count("tdmrep.json states no preference: it is not JSON") == 1


def test_dont_obey_robotstxt_exempts_a_request_from_every_source(press):
    outcome = crawl(every_page(press), meta={"dont_obey_robotstxt": True}, **TRAINING)
    assert len(outcome.fetched) == 5


def test_an_error_page_that_reserves_itself_is_withheld(site):
    shop = site("", {"/": Reply(402, "the first paragraph", {"TDM-Reservation": "1"})})
    outcome = crawl([shop.url()], meta={"handle_httpstatus_list": [402]}, **TRAINING)
    assert outcome.error_types() == [UsageReserved]


def test_what_aiohttp_sends_is_not_reserved(site):
    pytest.importorskip("scrapy.core.downloader.handlers._aiohttp")
    shop = site("User-agent: *\nContent-Signal: /Special: ai-train=no\n")
    handlers = {"http": "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"}
    outcome = crawl([shop.url("/Special%3ASearch")], DOWNLOAD_HANDLERS=handlers, **TRAINING)
    assert outcome.error_types() == [UsageReserved] and shop.paths <= {TDMREP}


def test_a_stop_ends_a_fetch_of_tdmrep_json_that_waits_for_the_download_delay(site):
    shop = site()
    settings = {"RFC9309_PURPOSE": ["ai-train"], "DOWNLOAD_DELAY": 20, "CLOSESPIDER_TIMEOUT": 1}
    outcome = finish(*start([shop.url()], **settings), timeout=8)
    assert outcome.stats["finish_reason"] == "closespider_timeout" and not shop.pages
