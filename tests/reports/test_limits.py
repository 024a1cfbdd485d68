"""The report on the project's own limits, and on an operator's changes."""

from datetime import datetime, timezone
from pathlib import Path

import pytest

from scrapy_rfc9309.testing import Reply

from ..logs import FORMATS, SHOP, Log, as_json, report
from ..support import crawl

NIGHT = "01:00-05:00 Europe/Berlin"
MIDNIGHT = datetime(2026, 1, 10, tzinfo=timezone.utc).timestamp()  # 01:00 in Berlin


def limited(entry, *arguments, **start):
    return Log(*arguments, **start).write("limit", number=0, name="RFC9309_LIMITS[0]", entry=entry)


def send(log, *times, url="/", counter="", **fields):
    for log.time in times:
        log.write("send", url, limits={"0": counter}, **fields)
    return log


def found(*options):
    return [(each["most"], each["exceeded"]) for each in as_json(*options)["limits"]]


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_report_agrees_with_what_the_site_received(site, mode):
    shop = site("", {"*": Reply(delay=0.2)})
    entry = {"path": "/p", "rate": "999/day; 4/s", "concurrency": 2, "hours": "00:00-24:00 UTC"}
    settings = {"RFC9309_LIMITS": [entry], "RFC9309_MODE": mode}
    crawl([shop.url(f"/p{n}") for n in range(6)], RFC9309_AUDIT_LOG="audit.jsonl", **settings)
    hits = shop.pages
    in_a_second = max(sum(0 <= b.time - a.time < 1 for b in hits) for a in hits)
    at_a_time = max(sum(b.time <= a.time < b.answered for b in hits) for a in hits)
    shown = as_json()
    most = {each["kind"]: each["most"] for each in shown["limits"]}
    assert most == {"rate": in_a_second, "concurrency": at_a_time, "hours": 0}
    assert (in_a_second > 4) == (mode == "observe") and shown["verdict"] == "passed"
    assert mode == "observe" or shown["origins"][0]["lowest_rate"] == 4
    assert Path("audit.jsonl").read_text().count('"type":"limit"') == 1


@pytest.mark.parametrize("form", FORMATS)
def test_a_limit_that_workers_exceed_together_is_a_problem(form):
    send(limited({"rate": "3/minute"}, "a", 990), 1000, 1059).close()
    send(limited({"rate": "3/minute"}, "b", 990, "other.jsonl"), 1001, 1058, 1061).close()
    done = report("other.jsonl", "--format", form)
    line = "3/minute; at most 4 in any window, of 5 sent; EXCEEDED"
    assert ('"most": 4, "exceeded": true' if form == "json" else line) in done.stdout
    assert "passed with problems" in done.stdout.lower() and done.returncode == 0


def test_each_counter_has_its_own_window_and_a_cost_counts():
    log = limited({"rate": "5/s", "per": "header:Authorization"})
    send(send(log, 1000, 1001, counter="a", cost=5), 1001, 1001, counter="b").close()
    assert found() == [(5, False)]


def test_a_request_that_failed_is_not_open_for_ever():
    log = send(limited({"concurrency": 1}), 1000, url="/flaky")
    send(log, 1001).wait(1).write("response", "/", status=200)
    send(log, 1002, url="/flaky").wait(1).write("response", "/flaky", status=200).close()
    assert found() == [(1, False)]


def test_requests_outside_the_hours_are_counted():
    times = (MIDNIGHT + hours * 3600 for hours in (-0.5, 0, 3.9, 4.1))
    send(limited({"hours": NIGHT}), *times).close()
    assert found() == [(2, True)]


@pytest.mark.parametrize(
    ("entry", "longer"),
    [
        ({"rate": "2/minute"}, 120),
        ({"rate": "5/minute"}, 0),
        ({"concurrency": 1}, 40),
        ({"hours": NIGHT}, 600),
    ],
)
def test_a_trial_says_what_the_limits_would_have_cost(entry, longer):
    log = send(limited(entry, "a", MIDNIGHT - 600, mode="observe"), *[MIDNIGHT - 600] * 5)
    if "rate" in entry:
        send(log.decide("/cart", "disallowed"), log.time, url="/cart")
    log.wait(10)
    for _ in range(5):
        log.write("response", "/", status=200)
    log.close()
    assert as_json()["runs"][0]["if_enforced"]["limits_longer_by_seconds"] == longer
    assert "The project's limits would" in report().stdout and "EXCEEDED" not in report().stdout


@pytest.mark.parametrize("form", FORMATS)
def test_a_report_for_an_owner_names_no_other_host(form):
    log = limited({"host": "*.example", "rate": "1/s", "per": "origin"})
    log.write("limit", number=1, name="robots_limits[0]", entry={"host": "rival", "rate": "9/s"})
    log.write("send", "https://rival/", limits={"1": ""})
    log.write("control", origin=SHOP, action="pause", seconds=60, reason="as https://rival asked")
    send(send(log, 1000), 1000, 1000, url="https://rival.example/").close()
    assert "rival" not in report("--origin", SHOP, "--format", form).stdout
    assert found("--origin", SHOP) == [(1, False)] and found() == [(2, True), (1, False)]


@pytest.mark.parametrize("form", FORMATS)
def test_an_operators_changes_are_shown_once_for_all_workers(form):
    for worker in "ab":
        log = Log(worker).get("/")
        log.write("control", origin=SHOP, action="pause", seconds=1800, reason="<b>owner called")
        log.wait(9).write("control", origin=SHOP, action="limit", rate="2/second")
        log.wait(9).write("control", origin=SHOP, action="resume").close()
    shown = report("--format", form).stdout
    assert shown.count("owner called") == shown.count("2/second") == 1 and "resume" in shown
    assert form in ("text", "json") or "<b>" not in shown


def test_an_entry_that_cannot_be_read_is_named():
    send(limited({"hours": "01:00-05:00 Mars/Olympus"}), 1000).close()
    assert "Not judged" in report().stdout


@pytest.mark.parametrize("fields", [{"limits": [0]}, {"limits": {"0": []}}, {"cost": 10**30}])
def test_a_bad_field_is_a_corrupt_log(fields):
    limited({"rate": "1/s"}).write("send", "/", **fields).close()
    done = report()
    assert done.returncode == 1 and "corrupt at line 3" in done.stderr


def test_an_entry_that_selected_nothing_in_any_run_is_listed(site):
    shop = site()
    limits = [{"path": path, "rate": "9/s"} for path in ("/a", "/b", "/c")]
    overrides = [{"disallow": ["/x"]}, {"host": "other.example", "min_delay": 1}]
    for path in ("/a", "/b"):
        settings = {"RFC9309_LIMITS": limits, "RFC9309_OVERRIDES": overrides}
        crawl([shop.url(path)], RFC9309_AUDIT_LOG="audit.jsonl", **settings)
    assert [each["entry"] for each in as_json()["unused"]] == [limits[2], overrides[1]]
    for form in ("text", "junit", "markdown", "html"):
        assert "Selected nothing" in report("--format", form).stdout
    assert not as_json("--origin", shop.url())["unused"]
