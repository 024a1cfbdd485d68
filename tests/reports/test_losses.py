"""What the add-on gives up is an error in the log, and shows in the finish reason."""

import json
import logging
import re
from pathlib import Path

import pytest
import scrapy
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309.testing import Reply, run_spider

from ..browsing import render
from ..logs import as_json, report
from ..queues.test_media import crawl_until
from ..support import (
    PRIVATE,
    SETTINGS,
    Probe,
    crawl,
    delay,
    finish,
    free_port,
    make_project,
    pages,
    refusal,
    scrapy_command,
    start,
)

ONE = {"CONCURRENT_REQUESTS": 1, "RETRY_TIMES": 0, "RFC9309_AUDIT_LOG": "audit.jsonl"}
NO_WAIT = {"RFC9309_UNREACHABLE_WAIT": 0, **ONE}


class Careless(Probe):
    errback = None

    def request(self, target):
        return scrapy.Request(target, errback=self.errback)


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize(
    ("robots", "reply", "reason"),
    [
        ("", refusal(7200), "origin_paused"),
        ("", refusal(0), "origin_paused"),
        (Reply(500), "ok", "robots_unreachable"),
    ],
)
def test_each_lost_page_is_an_error(site, caplog, robots, reply, reason):
    good, bad = site(), site(robots, {"*": reply})
    outcome = crawl(
        [good.url(), *pages(bad, 2)], spider=Careless, RFC9309_MAX_REFUSALS=0, **NO_WAIT
    )
    *named, summary = errors(caplog)
    assert [sum(url in line for line in named) for url in pages(bad, 2)] == [1, 1]
    assert "lost 2 requests" in summary and f"{bad.url('')}: 2" in summary
    assert (outcome.stats["finish_reason"], report().returncode) == (reason, 4)


def test_the_first_urls_are_named_and_the_rest_counted(site, caplog):
    down = site(Reply(500))
    stats = crawl([site().url(), *pages(down, 40)], spider=Careless, **NO_WAIT).stats
    *named, summary = errors(caplog)
    assert len(named) == 5 and "lost 40 requests" in summary
    assert stats["log_count/ERROR"] == 41


async def _handles_later(failure):
    return None


@pytest.mark.parametrize(
    ("errback", "handled"),
    [
        (lambda failure: None, True),
        (_handles_later, True),
        (lambda failure: failure, False),
        (lambda failure: failure.raiseException(), False),
    ],
)
def test_an_errback_silences_the_error_as_in_scrapy(site, caplog, errback, handled):
    urls = [site().url(), site(Reply(500)).url()]
    outcome = crawl(urls, spider=Careless, attributes={"errback": errback}, **NO_WAIT)
    assert bool(errors(caplog)) != handled
    assert outcome.stats["finish_reason"] == "finished", "one half is not more than half"
    assert report().stdout.startswith("PASSED WITH PROBLEMS (1 of 2 requests failed)")


def test_a_forbidden_page_and_a_refusal_that_passes_are_no_error(site, caplog):
    shop = site(PRIVATE, {"/": [refusal(0.1), "ok"]})
    outcome = crawl(
        [shop.url(), shop.url("/private"), shop.url("/private2")], spider=Careless, **ONE
    )
    assert not errors(caplog) and outcome.stats["finish_reason"] == "finished"
    assert report().stdout.startswith("PASSED\n")


def test_download_errors_count_among_the_requests(site):
    shop = site("", {"/": "ok", "*": Reply(fault="reset")})
    urls = [shop.url(), *pages(shop, 2), *pages(site(Reply(500)), 2)]
    assert crawl(urls, **NO_WAIT).stats["finish_reason"] == "finished"


def test_a_request_that_an_errback_gets_through_is_not_given_up(site):
    class Again(Probe):
        def failed(self, failure):
            yield failure.request.replace(dont_filter=True)

    shop = site("", {"/": [refusal(0), refusal(0), "ok"]})
    outcome = crawl([shop.url()], spider=Again, RFC9309_MAX_REFUSALS=0, **ONE)
    assert outcome.stats["rfc9309/given_up"] == 2 and outcome.stats["finish_reason"] == "finished"
    assert report().returncode == 0


def test_a_file_that_is_given_up_is_an_error(site, caplog):
    media = site("", {"*": refusal(7200)})

    class WithFiles(Probe):
        def parse(self, response):
            yield {"file_urls": [media.url("/a.pdf")]}

    files = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
    caplog.set_level(logging.CRITICAL, "scrapy.pipelines.media")  # Scrapy 2.14 adds an error
    caplog.set_level(logging.INFO)
    crawl([site().url()], spider=WithFiles, **files)
    named, summary = errors(caplog)
    assert media.url("/a.pdf") in named and "lost 1 request " in summary


def test_what_a_rendered_page_loses_is_an_error_unless_its_host_is_dead(site, caplog):
    down, dead = site(Reply(500)).url("/data"), f"http://127.0.0.1:{free_port()}/tracker"
    shop = site("", {"/": f"<img src={down}><img src={dead}>"})
    outcome = render([shop.url()], RETRY_TIMES=0)
    named, summary = errors(caplog)
    assert down in named and "lost 1 request " in summary
    assert outcome.stats["finish_reason"] == "finished"


@pytest.mark.parametrize(
    ("robots", "reply", "kind"),
    [
        (Reply(503), "ok", "unreachable"),
        (Reply(delay=30), "ok", "unreachable"),
        ("", refusal(600), "given-up"),
        (delay(600), "ok", None),
    ],
)
def test_what_waits_at_the_close_is_counted(site, caplog, robots, reply, kind):
    slow = site(robots, {"*": reply})
    settings = {"RFC9309_AUDIT_LOG": "audit.jsonl", "RETRY_TIMES": 0, "CLOSESPIDER_TIMEOUT": 2.5}
    crawl([site().url(), *pages(slow, 20)], **settings)
    row = as_json()["origins"][0]
    assert row["origin"] == slow.url("") and row["waiting"][0]["requests"] == 20 - row["pages"]
    assert (row["failed"], report().returncode) == ((20, 4) if kind else (0, 0))
    assert report("--fail-on", kind or "lost,given-up").returncode == (4 if kind else 0)
    assert any("lost 20 requests" in line for line in errors(caplog)) == bool(kind)


def test_a_job_is_unfinished_until_its_queue_is_empty(site, caplog):
    class Following(Probe):
        def parse(self, response):
            yield from response.follow_all(css="a", errback=self.failed)

    def stop_at_the_first_page(crawler):
        def stop(request):
            if request.url == shop.url():
                deferred_from_coro(crawler.engine.close_spider_async(reason="shutdown"))

        crawler.signals.connect(stop, scrapy.signals.response_received, weak=False)

    links = "<html><a href=/1></a><a href=/2></a>"
    shop = site(
        "", {"/": Reply(body=links, headers={"Content-Type": "text/html"}), "*": Reply(500)}
    )
    crawl([shop.url()], spider=Following, JOBDIR="job", prepare=stop_at_the_first_page, **ONE)
    assert report().stdout.startswith("UNFINISHED (2 requests still queued)") and not errors(caplog)
    crawl(spider=Following, JOBDIR="job", **ONE)
    assert report().stdout.startswith("PASSED WITH PROBLEMS (2 of 3 requests failed)")
    crawl([shop.url("/3")], spider=Following, JOBDIR="job", **ONE)
    assert report().returncode == 4, "a job that was done lends no pages to the next"


def test_a_job_that_ends_does_not_finish_another_that_ran_beside_it(site):
    shop = site("", {"/spent": refusal(7200), "/slow": Reply(delay=3)})
    jobs = [
        start([shop.url(f"/{name}")], JOBDIR=name, RFC9309_STORE="memory://", **ONE)
        for name in ("slow", "spent")
    ]
    for job in jobs:
        finish(*job)
    assert "1 request still queued" in report().stdout.splitlines()[0]


def test_requests_are_told_apart_by_the_crawls_fingerprint(site):
    api = site("", {"*": [Reply(403)] * 3 + ["ok"]})
    posts = [scrapy.Request(api.url(), method="POST", body=str(n)) for n in range(4)]
    crawl(posts, attributes={"failed": lambda failure: None}, **ONE)
    (row,) = as_json()["origins"]
    assert (row["urls"], row["blocked"], report().returncode) == (4, 3, 4)


def test_a_fingerprint_does_not_give_a_password_away(site, monkeypatch):
    def fingerprint_on(machine, request):
        monkeypatch.setattr("scrapy_rfc9309._base.masking.machine_key", lambda: machine)
        crawl([request], RFC9309_AUDIT_LOG="audit.jsonl")
        return json.loads(Path("audit.jsonl").read_text().splitlines()[-2])["fingerprint"]

    url = site().url()
    for body, secret in [('{"password": "hunter2"}', True), ('{"page": 2}', False)]:
        request = scrapy.Request(url, method="POST", body=body)
        assert (fingerprint_on(b"one", request) != fingerprint_on(b"other", request)) == secret


SPIDER = """
class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        for url in self.urls.split():
            yield scrapy.Request(url)

    def parse(self, response):
        pass
"""
SPIDERMON = """
EXTENSIONS = {"spidermon.contrib.scrapy.extensions.Spidermon": 500}
SPIDERMON_ENABLED, SPIDERMON_MAX_ERRORS = True, 10
SPIDERMON_SPIDER_CLOSE_MONITORS = ["shop_spiders.Suite"]
"""
SUITE = """
from spidermon import MonitorSuite
from spidermon.contrib.scrapy.monitors import ErrorCountMonitor, FinishReasonMonitor

class Suite(MonitorSuite):
    monitors = [ErrorCountMonitor, FinishReasonMonitor]
"""


@pytest.mark.parametrize(
    ("addons", "path", "failed"),
    [
        ({}, "/lost", {"Error Count Monitor"}),
        (SETTINGS["ADDONS"], "/lost", {"Error Count Monitor", "Finish Reason Monitor"}),
        (SETTINGS["ADDONS"], "/private", set()),
    ],
)
def test_spidermon_notices_what_it_would_in_scrapy(site, tmp_path, addons, path, failed):
    make_project(tmp_path, SPIDERMON, SPIDER + SUITE)
    lost = site(Reply(fault="reset"), {"*": Reply(fault="reset")}) if failed else site(PRIVATE)
    urls = [site().url(), *(lost.url(f"{path}/{number}") for number in range(12))]
    settings = {"ADDONS": addons, "RETRY_TIMES": 0} | (
        {"RFC9309_UNREACHABLE_WAIT": 0} if addons else {}
    )
    log = run_spider("shop", settings=settings, urls=" ".join(urls)).log
    monitors = ("Error Count Monitor", "Finish Reason Monitor")
    assert (
        "2 monitors in" in log and {name for name in monitors if f"FAIL: {name}" in log} == failed
    )


@pytest.mark.parametrize(
    ("robots", "answer", "words"),
    [
        # 199 pages are left, of which the first waits for 30 s.
        (delay(30), "ok", r"199 requests for 1 origin, done in about 1 h (39|40) min.*MAX_PAUSE"),
        ("", refusal(600), r"200 requests for 1 origin, done in about (9 min 5\d s|10 min)"),
        (refusal(60), "ok", r"200 requests for 1 origin. RFC9309_UNREACHABLE_WAIT"),
    ],
)
def test_the_log_says_when_the_waiting_requests_will_be_done(site, caplog, robots, answer, words):
    found = lambda: re.search(f"Only waiting requests are left: {words}", caplog.text)  # noqa: E731
    crawl_until(found, pages(site(robots, {"*": answer}), 200), LOGSTATS_INTERVAL=0.2, **ONE)
    assert found()


@pytest.mark.parametrize("command", ["fetch", "shell", "parse"])
@pytest.mark.parametrize("wait", ["an earlier run's pause", "a refusal", "an operator's pause"])
def test_a_command_that_is_run_by_hand_sits_out_no_long_wait(site, tmp_path, command, wait):
    shop = site("", {"*": refusal(1800)})
    make_project(tmp_path, "JOBDIR = 'job'" * (command == "fetch"), SPIDER)
    if wait == "an earlier run's pause":
        scrapy_command(tmp_path, "fetch", shop.url())
    elif wait == "an operator's pause":
        scrapy_command(tmp_path, "robots", "pause", shop.url(), "30m")
    options = {"fetch": [], "shell": ["-c", "1"], "parse": ["--spider", "shop", "-c", "parse"]}
    done = scrapy_command(tmp_path, command, shop.url("/next"), "--nolog", *options[command])
    assert done.returncode == 1 and "the 10 s that this command waits" in done.stderr
    assert len(shop.pages) == (wait != "an operator's pause")
