"""`scrapy robots report`, on logs written by hand."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scrapy.selector import Selector

from ..logs import FORMATS, SHOP, Log, as_json, report, robots
from ..support import ROOT

FORMAT_1 = ROOT / "tests" / "formats" / "audit-1.jsonl"


def mixed_crawl():
    """Ten URLs: four blocked, one lost, one disallowed, one reserved and three served."""
    log = Log()
    for number in range(4):
        log.get(f"/blocked/{number}", 403)
    log.get("/lost", None).get("/lost", None).decide("/cart", "disallowed", rule="Disallow: /cart")
    log.decide("/art", "reserved", purpose="ai-train", source="Content-Signal", rule="ai-train=no")
    log.get("/retried", 503).get("/retried").get("/").get("https://other.example/")
    return log.close(pages=3)


@pytest.mark.parametrize(
    ("fail_on", "code"),
    [
        ("", 0),
        ("blocked", 4),
        ("blocked:39.9%", 4),
        ("blocked:40%", 0),
        ("lost", 4),
        ("lost:10%", 0),
        ("reserved", 3),
        ("disallowed:0%", 3),
        ("disallowed:10% unreachable:0% given_up", 0),
        ("bypassed reserved:5%", 3),
        ("disallowed,lost:5%", 4),
        *[(bad, 2) for bad in ("lots", "lost:20", "lost:", "lost:101%", "lost:-1%", "lost:nan%")],
    ],
)
def test_fail_on(fail_on, code):
    mixed_crawl()
    done = report("--format", "junit", *(f"--fail-on={each}" for each in fail_on.split()))
    assert done.returncode == code
    if code != 2:
        suite = ElementTree.fromstring(done.stdout).find("testsuite")
        assert int(suite.get("tests")) == len(suite.findall("testcase"))
        assert int(suite.get("failures")) == len(suite.findall("*/failure"))
        assert (suite.get("errors"), suite.get("failures") != "0") == ("0", bool(code))


def test_a_share_of_all_fails_only_when_all_are_so():
    Log().get("/", 403).close()
    assert report("--fail-on", "blocked:100%").returncode == 4


def test_pages_statuses_and_outcomes():
    mixed_crawl()
    shop = as_json()["origins"][0]
    assert (shop["urls"], shop["pages"], shop["blocked"], shop["lost"]) == (9, 2, 4, 1)
    assert shop["statuses"] == {"403": 4, "200": 2, "503": 1}
    assert "1 reserved against ai-train by ai-train=no (Content-Signal)" in report().stdout


def test_what_is_accounted_for_is_not_lost():
    log = Log()
    for kind in ("dropped", "give_up"):
        log.get(f"/{kind}", None).write(kind, f"/{kind}")
    log.decide("/waited").decide("/waited", "disallowed").get("/logo", None, subresource=True)
    log.get("/tracker", 403, subresource=True).get("/next-run", None).close()
    Log("b", 2000).get("/next-run").close()
    assert report("--fail-on", "lost,blocked").returncode == 0


def test_a_fleets_logs_are_judged_by_time_in_any_order():
    Log("a", 1000, "early").get("/", 429).close()
    Log("b", 1000, "late").wait(5).get("/").close()
    assert report("early", "--fail-on", "blocked", log="late").returncode == 0


@pytest.mark.parametrize("form", FORMATS)
def test_an_older_log_says_what_it_cannot_tell(form):
    done = report("--fail-on", "lost,blocked:1%", "--format", form, log=FORMAT_1)
    assert done.returncode == 0 and "lost and blocked cannot be judged" in done.stdout


def test_a_log_of_format_1_is_read_whole():
    summary = as_json(log=FORMAT_1)
    assert [(run["spider"], run["pages"]) for run in summary["runs"]] == [("site", 10), ("news", 3)]
    shop = summary["origins"][0]
    assert (shop["robots_txt"], shop["disallowed"], shop["required_gap"]) == ("200 (rules)", 2, 0.2)
    assert shop["smallest_gap"] >= 0.2 and shop["refusing_rules"][0]["refused"] == 1
    assert (shop["pages"], shop["blocked"], shop["lost"]) == (None, None, None)
    assert "contract 114" in report(log=FORMAT_1).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_as_windows_saves_it(encoding):
    Path("audit.jsonl").write_text(FORMAT_1.read_text(), encoding, newline="\r\n")
    assert as_json()["origins"] == as_json(log=FORMAT_1)["origins"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: None, "cannot be read"),
        (lambda data: b"", "is empty"),
        (lambda data: data + b'{"type":"sta', "is cut short at line"),
        (lambda data: data.replace(b"\n", b"\n[]\n", 1), "is corrupt at line 2"),
        (lambda data: data.replace(b"\n", b'\n{"type":"se\n', 1), "is corrupt at line 2"),
        (lambda data: b"A title\n" + data, "is corrupt at line 1"),
        (lambda data: b"\xff" + data, "is not text"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "has format 2"),
        (
            lambda data: data + b" " * (64 << 20) + b"{}",
            "line 57 is longer than the limit of 64 MiB",
        ),
    ],
)
def test_a_bad_log_fails_with_its_cause(spoil, message):
    if (data := spoil(FORMAT_1.read_bytes())) is not None:
        Path("audit.jsonl").write_bytes(data)
    done = report()
    assert done.returncode == 1 and message in done.stderr and not done.stdout


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(("half", "cause"), [("", "is unfinished"), ('{"type":"se', "cut short")])
def test_a_crawl_that_still_runs_is_shown_but_not_judged(form, half, cause):
    log = Log().get("/", 403)
    log.path.write_text(log.path.read_text() + half)
    done = report("--format", form, "--fail-on", "blocked", "--origin", SHOP)
    assert done.returncode == 1 and cause in done.stderr
    assert SHOP in done.stdout and "still running" in done.stdout and "audit" not in done.stdout
    assert re.search(r'UNFINISHED|[>"]unfinished|report: unfinished', done.stdout)


def test_a_star_is_expanded_where_the_shell_has_not():
    Path("logs").mkdir()
    for name in "ab":
        Log(name, path=f"logs/[{name}].jsonl").get(f"/{name}").close()
    assert as_json(log="logs/*.jsonl")["totals"]["requests"] == 2
    assert as_json(log="logs/[a].jsonl")["totals"]["requests"] == 1
    assert "logs/*.txt cannot be read" in report(log="logs/*.txt").stderr


@pytest.mark.parametrize("half", ["", '{"type":"se'])
def test_a_killed_run_is_read_with_partial_and_cleared_by_a_later_run(half):
    log = Log().get("/")
    log.path.write_text(log.path.read_text() + half)
    assert report().returncode == 1 and "--partial" in report().stderr
    for form in FORMATS:
        done = report("--partial", "--format", form)
        assert done.returncode == 0 and "This report is partial" in done.stdout
    log.path.write_text(log.path.read_text() + "\n")
    Log("b", 2000, spider="another").close()
    assert report().returncode == 1
    Log("c", 3000).get("/shoes").close()
    assert report().returncode == 0 and not as_json("--partial")["partial"]
    assert as_json()["origins"][0]["pages"] == 2


def test_a_worker_that_ran_beside_a_killed_one_clears_nothing():
    killed = Log()
    Log("b", 1001).close()
    killed.wait(5).get("/")
    assert report().returncode == 1


def test_a_run_killed_while_blocked_does_not_pass():
    Log().get("/", 403).get("/shoes", None)
    assert report("--partial").returncode == 4


def test_what_is_still_queued_is_counted_once_until_a_later_run():
    workers = Log("a"), Log("b")
    for log in workers:
        log.get("/").write("quota", origin=SHOP, seconds=86400, limit=1000)
        log.write("queued", origin=SHOP, requests=45, cause="answered 429", seconds=86400)
        log.close("origin_paused", pages=1)
    done = report()
    assert done.returncode == 0 and "next run: 45 requests." in done.stdout
    assert "45 requests of shop still queued (answered 429); resume after 1970-01-02" in done.stdout
    assert "announced quota of 1000 used up" in done.stdout
    assert done.stdout.startswith("UNFINISHED (45 requests still queued)")
    Log("c", 80_000).get("https://other.example/").close()
    assert "45 requests still queued" in report().stdout
    Log("d", 90_000).get("/next").close()
    assert "queued" not in report().stdout


@pytest.mark.parametrize("form", FORMATS)
def test_a_trial_says_what_enforcing_would_change(form):
    log = Log(mode="observe")
    for path in ("/1", "/2", "/private", "/3"):
        log.decide(path, "disallowed" if path == "/private" else "allowed")
        log.write("send", path, gap=30, clock="*").write("response", path, status=200).wait(1)
    log.decide("https://down.example/", "unreachable").close()
    done = report("--format", form)
    assert done.returncode == 0 and "nothing was enforced" in done.stdout
    assert "stopped 2 URLs and closed 1 origin" in done.stdout
    assert "about 57 s longer" in done.stdout  # two gaps of 30 s, where it took 3 s


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("wanted", [SHOP, "HTTPS://Shop.example:443/cart", "shop.example"])
def test_a_report_for_one_origin_names_no_other_host(form, wanted):
    overrides = {
        "theirs": {"host": "rival.example", "allow": ["/deal"], "reason": "a secret"},
        "wide": {"host": "*.example", "min_delay": 1, "scope": "rival"},
        "all": {"allow": ["/a.html"], "reason": "contract 7, as for RIVAL.org and intranet"},
    }
    log = Log(path="rival.jsonl", spider="rival.example", overrides=overrides)
    log.get("https://rival.example/", 403).get("http://intranet/").get("/")
    log.write("fetch", origin=SHOP, result="unreachable", cause="went to https://cdn.rival.net/x")
    log.decide("/a.html", override="all", reason=overrides["all"]["reason"])
    log.write("pause", origin=SHOP, seconds=1, cause="10.1.2.3:81 answered 429", scope="rival")
    log.close(pages=2)
    Log("b", path="rival.jsonl", spider="rivals").get("https://rival.example/").close()
    done = report("--origin", wanted, "--format", form, "--fail-on", "blocked", log="rival.jsonl")
    assert done.returncode == 0
    assert not re.search(r"rival|secret|intranet|10\.1|\*\.example|2 pages", done.stdout, re.I)
    assert all(text in done.stdout for text in (SHOP, "ExampleBot", "contract 7", "/a.html"))


@pytest.mark.parametrize("wanted", ["http://shop.example", "hop.example", "mailto://"])
def test_an_origin_that_is_not_there_is_an_error(wanted):
    mixed_crawl()
    done = report("--origin", wanted)
    assert done.returncode == 2 and wanted in done.stderr


@pytest.fixture
def broad_crawl():
    log = Log()
    for number in range(1000):
        url = f"https://site{number}.example"
        log.get(f"{url}/", 403 if number == 700 else 200)
        log.decide(f"{url}/x", "disallowed", rule="Disallow: /" + "é*" * 300)
    log.close(pages=999)


def test_the_verdict_and_the_worst_origin_come_first(broad_crawl):
    lines = report("--fail-on", "disallowed").stdout.splitlines()
    assert lines[0].startswith("FAILED") and "and 990 more failures" in lines[11]
    assert re.match(r"https://site700\.example +1 blocked by the site +0 +1 +403 \(1\)", lines[16])
    page = Selector(text=report("--format", "html").stdout)
    origins = page.css("td:first-child a::text").getall()
    assert origins[0] == "https://site700.example" and len(set(origins)) == 1000
    assert page.css("section")[0].css(".axis span::text").getall()[:2] == ["0 s", "25 s"]


def test_markdown_is_utf_8_and_fits_a_step_summary(broad_crawl):
    command = [sys.executable, "-m", "scrapy", "robots", "report", "audit.jsonl"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([*command, "--format", "markdown"], env=ascii_only)
    text = output.decode()
    assert len(output) < 1 << 20 and "é" in text and "site700" in text
    left_out = int(re.search(r"Left out.*: (\d+) more origins", text)[1])
    assert left_out + text.count("\n| `https") == 1000


@pytest.mark.parametrize(
    ("action", "own", "foreign"),
    [
        ("check", "--against", "--partial"),
        ("report", "junit", "--agent"),
        ("selftest", "-L", "--fo"),
    ],
)
def test_each_action_has_its_own_help(action, own, foreign):
    done = robots(action, "--help")
    assert done.returncode == 0 and own in done.stdout and foreign not in done.stdout
    assert f"Examples\n========\n  scrapy robots {action}" in done.stdout
