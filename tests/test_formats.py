"""What each release stored opens whole. Later stores and queues are in `test_formats_waits.py`.

Never edit a sample in `formats/`. Release 0.1.0 wrote those that name none, on Scrapy 2.19. In its
crawls, shop.example served `PRIVATE` and /first, and then paused the crawl at /page/0. A JOBDIR
also holds a redirect from moved.example that had a Retry-After. The Redis keys are those of a
worker that was killed during the pause, while /page/1 was in its downloader.
"""

import json
import pickle
import re
import shutil
import sqlite3
import struct
import time
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest
import redis

from scrapy_rfc9309 import (
    Decision,
    OriginPaused,
    RobotsDisallowed,
    RobotsUnreachable,
    UsageReserved,
)
from scrapy_rfc9309.testing import Reply

from .support import CLOSED, ROOT, crawl, refusal, scrapy_command, served

pytestmark = pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's

FORMATS = ROOT / "tests" / "formats"
SHOP, MOVED, DOWN = "http://shop.example", "http://moved.example", "http://down.example"
PAGES = {f"{SHOP}/page/{number}" for number in range(12)}
PAUSE, REDIRECT_WAIT = 1.0, 1.5


def through(proxy):
    """Settings that send every request to a site of ours, in place of the one that was stored."""

    class Proxied:
        def process_request(self, request):
            request.meta["proxy"] = proxy.url("")

    return {"DOWNLOADER_MIDDLEWARES": {Proxied: 50}}


def unpack_job(queue="DownloaderAwarePriorityQueue", pause=0.0, redirect_wait=0.0):
    """Move the sample's moments to now, and return the settings that resume it."""
    shutil.unpack_archive(FORMATS / f"jobdir-1-{queue}.zip", "job")
    Path("job/requests.seen").unlink()  # Scrapy's own, and its format differs between versions
    with closing(sqlite3.connect("job/rfc9309.sqlite")) as db, db:
        for kind, seconds in (("robots", 3650 * 86400), ("pause", pause), ("rate", 0)):
            change = "UPDATE entries SET expires = ? WHERE key LIKE ?"
            assert db.execute(change, (time.time() + seconds, f"{kind}:%")).rowcount
    moment = struct.pack(">d", time.time() + redirect_wait)  # as pickle writes a float
    for path in filter(Path.is_file, Path("job/requests.queue").rglob("*")):
        pickled = path.read_bytes()
        path.write_bytes(re.sub(rb"(?s)(?<=_not_before\x94G).{8}", lambda _: moment, pickled))
    return {"JOBDIR": "job", "SCHEDULER_PRIORITY_QUEUE": f"scrapy.pqueues.{queue}"}


def load_redis(server, queue, pause=0.0, rate=0.0):
    """Store the sample's keys, and return the settings that resume its crawl."""
    client, moved = redis.Redis.from_url(server.url), {"pause": pause, "rate": rate}
    for each in json.loads((FORMATS / f"redis-1-{queue}.json").read_text()):
        key, value = each["key"], each["value"]
        if each["type"] == "string":
            seconds = moved.get(key.split(":")[2] if ":1:" in key else "", each["ms"] / 1000)
            client.set(key, b64decode(value), px=max(int(seconds * 1000), 1))
        elif each["type"] == "zset":
            client.zadd(key, {b64decode(member): score for member, score in value.items()})
        else:
            (client.sadd if each["type"] == "set" else client.rpush)(key, *map(b64decode, value))
    return redis_settings(server, queue)


def redis_settings(server, queue):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "SCHEDULER_QUEUE_CLASS": f"scrapy_redis.queue.{queue}",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": server.url,
        "RFC9309_STORE": server.url,
    }


def assert_resumed(proxy, outcome, began, urls, forbidden):
    """Each page came once, after the pause and as first requested, under the stored robots.txt."""
    # The stored 404 does not say which User-Agent got it, so that file is asked for again.
    paths = [hit.path for hit in proxy.hits if hit.path != f"{MOVED}/robots.txt"]
    assert sorted(paths) == sorted(outcome.fetched) == sorted(urls)
    assert all(hit.time >= began + PAUSE for hit in proxy.hits if hit.path in PAGES)
    assert list(outcome.errors) == forbidden
    assert outcome.error_types() == [RobotsDisallowed] * len(forbidden)
    for response in outcome.responses:
        assert response.meta["is_start_request"] and not response.request.dont_filter
    assert outcome.stats["finish_reason"] == "finished"


@pytest.mark.parametrize("queue", ["DownloaderAwarePriorityQueue", "ScrapyPriorityQueue"])
def test_a_job_stopped_during_a_pause_resumes(site, queue):
    proxy, began = site(), time.monotonic()
    outcome = crawl(**unpack_job(queue, PAUSE, REDIRECT_WAIT), **through(proxy))
    # With Scrapy's plain queue, the first run got as far as /private.
    forbidden = [] if queue == "ScrapyPriorityQueue" else [f"{SHOP}/private"]
    assert_resumed(proxy, outcome, began, PAGES | {f"{MOVED}/new"}, forbidden)
    assert all(hit.time >= began + REDIRECT_WAIT for hit in proxy.hits if "/new" in hit.path)


def test_a_job_remembers_how_often_a_request_was_refused(site):
    refused = f"{SHOP}/page/0"
    proxy = site("", {refused: [refusal(0.1), "ok"]})
    outcome = crawl(**unpack_job(), **through(proxy), RFC9309_MAX_REFUSALS=1, CLOSESPIDER_TIMEOUT=1)
    assert isinstance(outcome.errors[refused], OriginPaused) and refused not in served(proxy)


@pytest.mark.parametrize(("marked", "reason"), [(True, "finished"), (False, "robots_disallowed")])
def test_a_job_remembers_that_it_once_got_a_page(site, marked, reason):
    proxy, job = site("", {"*": CLOSED}), unpack_job()
    if not marked:
        Path("job/rfc9309.served").unlink()
    outcome = crawl(**job, **through(proxy), RFC9309_STORE="memory://")
    assert not outcome.fetched and outcome.stats["finish_reason"] == reason


@pytest.mark.parametrize("queue", ["PriorityQueue", "FifoQueue"])
def test_what_a_killed_worker_left_in_redis_is_taken_up(site, redis_server, queue):
    proxy, began = site(), time.monotonic()
    outcome = crawl(**load_redis(redis_server, queue, PAUSE), **through(proxy))
    assert_resumed(proxy, outcome, began, PAGES - {f"{SHOP}/page/1"}, [f"{SHOP}/private"])
    assert not redis.Redis.from_url(redis_server.url).keys("probe:requests*")


def test_an_old_rate_and_an_old_outage_in_redis_hold_nothing(site, redis_server):
    proxy, urls = site(), [*sorted(PAGES)[:3], f"{DOWN}/"]
    load_redis(redis_server, "PriorityQueue", rate=600)
    crawl(urls, RFC9309_STORE=redis_server.url, RFC9309_AUDIT_LOG="audit.jsonl", **through(proxy))
    records = map(json.loads, Path("audit.jsonl").read_text().splitlines())
    assert sorted(hit.path for hit in proxy.hits if hit.path in urls) == sorted(urls)
    assert not any(record.get("rate") for record in records)


def test_pickled_decisions_and_exceptions_open():
    by_rule, by_override, *errors = pickle.loads((FORMATS / "objects-1.pickle").read_bytes())
    assert by_rule == Decision(allowed=False, rule="Disallow: /private", line=2, group="*")
    assert by_override == Decision(
        allowed=False, override="RFC9309_OVERRIDES[0]", reason="agreed", unreachable=True
    )
    assert [(type(each), each.url, each.origin, each.cause) for each in errors] == [
        (RobotsDisallowed, f"{SHOP}/private", SHOP, "Disallow: /private"),
        (RobotsUnreachable, f"{DOWN}/", DOWN, "robots.txt answered 500"),
        (OriginPaused, f"{SHOP}/", SHOP, "the origin answered 429"),
    ]
    assert errors[0].decision == by_rule and repr(by_rule) and hash(by_rule)
    assert all(each.url in str(each) for each in errors)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0"])
def test_the_pickled_errors_of_a_crawl_open(release):
    decision, *errors = pickle.loads((FORMATS / f"objects-1-{release}.pickle").read_bytes())
    assert decision == Decision(allowed=False, rule="Disallow: /private", line=2, group="*")
    assert [(type(each), each.url, each.origin) for each in errors] == [
        (RobotsDisallowed, f"{SHOP}/private", SHOP),
        (RobotsUnreachable, f"{DOWN}/", DOWN),
        (OriginPaused, f"{SHOP}/page/0", SHOP),
        (UsageReserved, "http://blog.example/", "http://blog.example"),
    ]
    for error, cause in zip(errors, ["Disallow: /private", "500", "429", "ai-train"], strict=True):
        assert cause in error.cause and error.cause in str(error)
    disallowed, *_, reserved = errors
    assert disallowed.decision == decision and not reserved.decision
    assert (reserved.purpose, reserved.source, reserved.line) == ("ai-train", "robots.txt", 2)


def without_new_keys(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        if old.keys() == {"line", "message"} and new.get("message"):
            new = new | {"message": old["message"]}  # a warning's wording is for people
        return {key: without_new_keys(new[key], old[key]) for key in new if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_keys, new, old))
    return new


def assert_json_kept(sample, code, *arguments):
    done = scrapy_command(".", "robots", *arguments, "--format", "json")
    old = json.loads((FORMATS / sample).read_text())
    assert without_new_keys(json.loads(done.stdout), old) == old
    assert done.returncode == code


def test_the_json_of_report_keeps_its_keys_and_values():
    shutil.copy(FORMATS / "audit-1.jsonl", ".")
    assert_json_kept("report-1.json", 3, "report", "audit-1.jsonl", "--fail-on", "disallowed")


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0"])
def test_a_log_is_reported_as_its_release_did(release):
    """The release wrote both samples. The order of origins, worst first, is not kept."""
    log, report = f"audit-1-{release}.jsonl", FORMATS / f"report-1-{release}.json"
    shutil.copy(FORMATS / log, ".")
    done = scrapy_command(".", "robots", "report", log, "--format", "json")
    new, old = json.loads(done.stdout), json.loads(report.read_text())
    for each in (new, old):
        each["origins"].sort(key=lambda row: row["origin"])
        del each["notices"]
    if release == "0.3.0":  # it counted two requests twice
        rows = {row["origin"]: row for row in old["origins"]}
        rows[SHOP]["given_up"] -= 1  # the second run sent it again, and left it queued
        rows["http://keyed.example"]["blocked"] -= 1  # it was refused, and then given up
    assert without_new_keys(new, old) == old


def test_the_json_of_check_keeps_its_keys_and_values(site, monkeypatch):
    rules = (
        "User-agent: ExampleBot\nCrawl-delay: 5\n"
        "User-agent: other\nDisallow: /private\nVisit-time: 0100-0500\n"
    )
    answers = {SHOP: rules, MOVED: Reply(404), DOWN: Reply(500)}
    proxy = site("", {f"{origin}/robots.txt": answer for origin, answer in answers.items()})
    monkeypatch.setenv("http_proxy", proxy.url(""))
    urls = f"{SHOP}/", f"{SHOP}/private", f"{MOVED}/", f"{DOWN}/"
    assert_json_kept("check-1.json", 4, "check", *urls, "--agent", "ExampleBot")
