"""The audit log, and `scrapy robots report`."""

import hashlib
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scrapy.selector import Selector

from scrapy_rfc9309._reports.audit.writer import AuditError
from scrapy_rfc9309._scrapy.components.extension import crawl_of
from scrapy_rfc9309.testing import Reply

from ..support import (
    CLOSED,
    PRIVATE,
    crawl,
    finish,
    once,
    pages,
    redirect,
    refusal,
    scrapy_command,
    start,
)

LOG = {"RFC9309_AUDIT_LOG": "audit.jsonl", "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def records(kind, path="audit.jsonl"):
    found = map(json.loads, Path(path).read_text().splitlines())
    return [record for record in found if record["type"] == kind]


def report(*arguments):
    return scrapy_command(".", "robots", "report", *arguments)


def test_the_log_tells_what_the_sites_saw(site):
    twin = site(PRIVATE)
    shop = site(redirect(twin.url("/robots.txt")), {"/public": [refusal(0.2), "ok"]})
    secret = shop.url("/private").replace("//", "//joe:hunter2@")
    crawl([shop.url("/public"), secret, twin.url()], **LOG)
    (body,) = records("body")
    assert (
        body["text"] == PRIVATE and body["sha256"] == hashlib.sha256(PRIVATE.encode()).hexdigest()
    )
    fetch = next(each for each in records("fetch") if each["origin"] == shop.url(""))
    assert (fetch["status"], fetch["redirects"]) == (200, [twin.url("/robots.txt")])
    refused = next(each for each in records("decision") if each["verdict"] == "disallowed")
    assert (
        refused.items()
        >= {
            "url": shop.url("/private"),
            "agent": ["ExampleBot"],
            "via": "http",
            "group": "*",
            "rule": "Disallow: /private",
            "line": 2,
        }.items()
    )
    received = [each.url(hit.path) for each in (shop, twin) for hit in each.hits]
    assert sorted(each["url"] for each in records("send")) == sorted(received)
    assert len(records("pause")) == 1 and records("close")[0]["pages"] == 2
    assert "hunter2" not in Path("audit.jsonl").read_text()


def test_the_path_takes_the_name_and_time(site):
    crawl([site().url()], RFC9309_AUDIT_LOG="logs/100%/%(name)s-%(time)s.jsonl")
    (path,) = Path("logs/100%").iterdir()
    assert re.fullmatch(r"probe-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\+00-00\.jsonl", path.name)


def test_a_resumed_job_appends_and_is_not_shut_out_by_its_leftovers(site):
    shop = site(PRIVATE)
    crawl([shop.url()], JOBDIR="job", **LOG)
    assert crawl([shop.url("/private")], JOBDIR="job", **LOG).stats["finish_reason"] == "finished"
    assert len(records("close")) == 2 and report("audit.jsonl").returncode == 0


@needs_full_device
def test_a_full_disk_stops_the_crawl_at_start(site):
    shop = site()
    outcome = crawl([shop.url()], RFC9309_AUDIT_LOG="/dev/full")
    assert outcome.stats["finish_reason"] == "audit_log_failed" and not shop.hits
    with pytest.raises(AuditError, match="cannot be written"):
        crawl([shop.url()], RFC9309_AUDIT_LOG="/dev/full/audit.jsonl")


@needs_full_device
def test_a_disk_that_fills_stops_the_crawl_and_nothing_goes_unrecorded(site, caplog):
    shop = site("", {"*": Reply(delay=0.05)})
    crawler, done = start(pages(shop, 100), JOBDIR="job", **LOG)

    def fill():
        audit = crawl_of(crawler).reports.audit.log
        audit.close()
        audit._file = Path("/dev/full").open("wb", buffering=0)  # noqa: SIM115

    once(lambda: shop.pages, fill)
    outcome = finish(crawler, done)
    assert outcome.stats["finish_reason"] == "audit_log_failed" and not outcome.errors
    assert "No space left" in caplog.text and len(records("send")) == len(shop.hits) < 100


@pytest.mark.parametrize(
    ("robots", "reply", "reason", "code"),
    [
        (PRIVATE, "ok", "finished", 0),
        (CLOSED, "ok", "robots_disallowed", 3),
        (Reply(500), "ok", "robots_unreachable", 4),
        (PRIVATE, refusal(86400), "origin_paused", 4),
    ],
)
def test_a_lock_out_fails_the_report(site, caplog, robots, reply, reason, code):
    shop = site(robots, {"*": reply})
    outcome = crawl([shop.url(), shop.url("/private")], **LOG)
    assert outcome.stats["finish_reason"] == reason
    assert any(record.levelname == "ERROR" for record in caplog.records) == bool(code)
    done = report("audit.jsonl", "--format", "junit")
    assert done.returncode == code
    assert len(ElementTree.fromstring(done.stdout).findall(".//failure")) == bool(code)


def test_a_crawl_stopped_while_shut_out_fails_the_report(site):
    settings = LOG | {"RFC9309_UNREACHABLE_WAIT": 600, "CLOSESPIDER_TIMEOUT": 1.5}
    crawl([site(Reply(500)).url()], **settings)
    assert report("audit.jsonl").returncode == 4


def test_a_sites_text_stays_text_in_every_format(site):
    rule = "/*<img src=x>[a](b)|`\x1b[2J]]>&amp;"
    shop = site(f"User-agent: *\nDisallow: {rule}\n")
    crawl([shop.url(rule.replace("*", "").replace("\x1b", "%1B")), shop.url()], **LOG)
    shown = rule.replace("\x1b", "\\x1b")
    outputs = {
        name: report("audit.jsonl", "--format", name).stdout
        for name in ("text", "json", "junit", "markdown", "html")
    }
    assert not any("\x1b" in output for output in outputs.values())
    assert shown in outputs["text"]
    assert shown in "".join(ElementTree.fromstring(outputs["junit"]).itertext())
    page = Selector(text=outputs["html"])
    assert shown in page.css("section li::text").get() and page.css("svg rect")
    assert not page.css("img, script, link, [src], [href]:not([href^='#origin-'])")
    row = outputs["markdown"].splitlines()[-1].partition("` |")[2]
    assert row.count("|") == 6 and not set("<>[]`*") & set(row)


def test_a_real_crawls_outcomes_reach_the_report(site):
    routes = {"/no": Reply(403), "/reset": Reply(fault="reset"), "/moved": redirect("/to#part")}
    shop = site(PRIVATE, routes | {"/again": [refusal(0.1), "ok"], "/gone": Reply(404)})
    crawl([shop.url(path) for path in [*routes, "/again", "/gone", "/robots.txt"]], **LOG)
    (origin,) = json.loads(report("audit.jsonl", "--format", "json").stdout)["origins"]
    assert (origin["urls"], origin["blocked"], origin["lost"]) == (7, 1, 1)


@pytest.mark.parametrize("robots", ["User-agent: *\nCrawl-delay: 1\n", ""])
def test_what_a_stopped_job_keeps_is_not_lost(site, robots):
    shop = site(robots, {"*": ["ok", refusal(30)]})
    crawl(pages(shop, 20), JOBDIR="job", CLOSESPIDER_TIMEOUT=1.5, **LOG)
    assert report("audit.jsonl", "--fail-on", "lost").returncode == 0


def test_a_real_trial_is_reported(site):
    slow, down = site(PRIVATE + "Crawl-delay: 30\n"), site(Reply(500))
    crawl([*pages(slow, 3), slow.url("/private"), down.url()], RFC9309_MODE="observe", **LOG)
    (run,) = json.loads(report("audit.jsonl", "--format", "json").stdout)["runs"]
    change = run["if_enforced"]
    assert (change["forbidden_urls"], change["closed_origins"]) == (2, [down.url("")])
    assert 50 < change["longer_by_seconds"] <= 60


def test_a_real_reservation_quota_and_queue_are_reported(site):
    quota = {"RateLimit": "limit=1, remaining=0, reset=86400"}
    used_up, refused = Reply(headers=quota), Reply(429, headers=quota)
    shop = site("User-agent: *\nContent-Signal: /art ai-train=no\nAllow: /\n")
    api = site("", {"/.well-known/tdmrep.json": Reply(404), "*": [used_up, refused]})
    settings = {"RFC9309_PURPOSE": ["ai-train"], "CONCURRENT_REQUESTS_PER_DOMAIN": 1, **LOG}
    crawl([shop.url("/art"), *pages(api, 4)], JOBDIR="job", **settings)
    done = report("audit.jsonl", "--fail-on", "lost,given-up")
    assert done.returncode == 0 and "next run: 3 requests." in done.stdout
    assert "1 reserved against ai-train by Content-Signal: /art ai-train=no" in done.stdout
    assert "announced quota of 1 used up" in done.stdout
