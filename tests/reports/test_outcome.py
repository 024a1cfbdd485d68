"""A crawl says how it went, and a trial run changes nothing."""

import json
from pathlib import Path

import pytest

from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl, pages, redirect, refusal

LOG = {"RFC9309_AUDIT_LOG": "audit.jsonl", "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}


def records(kind):
    found = map(json.loads, Path("audit.jsonl").read_text().splitlines())
    return [record for record in found if record["type"] == kind]


@pytest.mark.parametrize(
    ("replies", "forbidden", "reason"),
    [
        *(([Reply(status)] * 2, 0, "site_blocked") for status in (401, 403, 451, 503, 999)),
        ([Reply(202, headers={"x-amzn-waf-action": "challenge"})], 0, "site_blocked"),
        ([Reply(404)] * 2, 0, "finished"),
        ([Reply(403), Reply(403), "ok"], 0, "finished"),
        ([Reply(403), Reply(403), Reply(404)], 1, "site_blocked"),
        ([Reply(403), Reply(404), Reply(404)], 2, "robots_disallowed"),
        ([Reply(404)] * 3, 1, "finished"),
    ],
)
def test_the_finish_reason_weighs_every_failure(site, replies, forbidden, reason):
    shop = site(PRIVATE, {"*": replies})
    urls = pages(shop, len(replies)) + [shop.url(f"/private{n}") for n in range(forbidden)]
    assert crawl(urls, **LOG).stats["finish_reason"] == reason
    statuses = [(record["url"], record["status"]) for record in records("response")]
    assert sorted(statuses) == sorted((shop.url(hit.path), hit.status) for hit in shop.pages)


def test_a_redirect_to_a_block_is_no_page(site):
    shop = site("", {"/": redirect("/denied"), "/denied": Reply(403)})
    assert crawl([shop.url()]).stats["finish_reason"] == "site_blocked"


def test_a_crawl_that_fails_at_start_leaves_no_run():
    with pytest.raises(ModuleNotFoundError):
        crawl(ITEM_PIPELINES={"missing.Pipeline": 1}, **LOG)
    assert not records("start")


@pytest.mark.parametrize("obey", [False, True])
def test_a_trial_run_sends_what_stock_scrapy_sends(site, caplog, obey):
    def run(**settings):
        slow = site(PRIVATE + "Crawl-delay: 600", {"/page/0": refusal(600)})
        down = site(Reply(404 if obey else 500, "User-agent: *\nDisallow: /a"))
        urls = [*pages(slow, 3), slow.url("/private"), down.url("/a"), down.url("/b")]
        outcome = crawl(urls, ROBOTSTXT_OBEY=obey, CONCURRENT_REQUESTS=1, **settings)
        paths = [sorted(hit.path for hit in each.pages) for each in (slow, down)]
        stats = {name: value for name, value in outcome.stats.items() if "robotstxt/" in name}
        return (paths, stats, outcome.stats["finish_reason"]), len(
            slow.robots_hits + down.robots_hits
        )

    stock, stock_fetches = run(ADDONS={})
    ours, fetches = run(RFC9309_MODE="observe", RFC9309_AUDIT_LOG="audit.jsonl")
    assert ours == stock and fetches == stock_fetches + 2
    verdicts = {each["url"].rpartition("/")[2]: each["verdict"] for each in records("decision")}
    assert verdicts["private"] == "disallowed" and verdicts["1"] == "allowed"
    assert verdicts["a"] == ("allowed" if obey else "unreachable")
    assert records("start")[0]["mode"] == "observe" and records("pause")
    assert "nothing is enforced" in caplog.text


def test_a_trial_run_does_not_turn_robotstxt_obey_on_or_use_the_store(site):
    shop = site(PRIVATE)
    crawl([shop.url("/private")], RFC9309_MODE="observe", RFC9309_STORE="sqlite:///store.db")
    assert shop.paths == {"/private"} and not Path("store.db").exists()


def test_a_request_for_a_failing_robots_txt_is_not_blocked(site, caplog):
    outcome = crawl([site(Reply(500)).url("/robots.txt")], **LOG)
    assert outcome.stats["finish_reason"] == "robots_unreachable"
    assert "blocked" not in caplog.text
