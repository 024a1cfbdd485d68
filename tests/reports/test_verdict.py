"""The default verdict of `scrapy robots report`, and what its page shows, on made logs."""

import re

import pytest
from scrapy.selector import Selector

from ..logs import FORMATS, SHOP, Log, as_json, report
from ..support import ROOT

OTHER = "https://other.example"
FORMAT_1 = ROOT / "tests" / "formats" / "audit-1.jsonl"
RELEASE_0_2 = FORMAT_1.with_name("audit-1-0.2.0.jsonl")


def run(ends, name="a", time=1000, origin=SHOP, **start):
    """Each end is a status, None for no response, a verdict or "given up"."""
    log = Log(name, time, **start)
    for number, end in enumerate(ends):
        url = f"{origin}/{name}/{number}"
        if end == "given up":
            log.write("give_up", url)
        elif isinstance(end, str):
            log.decide(url, end)
        else:
            log.get(url, end)
    return log


@pytest.mark.parametrize(
    ("ends", "headline"),
    [
        ([], "PASSED"),
        ([200, 404, 404, "disallowed", "disallowed"], "PASSED"),
        ([404, 410], "PASSED"),
        ([304], "PASSED"),
        ([200, 403], "PASSED WITH PROBLEMS"),
        ([200, 500, 500], "PASSED WITH PROBLEMS"),
        ([200] * 3 + ["given up", None, 403, "unreachable"], "FAILED"),
        ([302, 200, 302, 403, 302, 403], "FAILED"),
        *[([end], "FAILED") for end in (None, 500, 400, 302)],
        ([404, 404, None], "FAILED"),
    ],
)
def test_the_default_verdict(ends, headline):
    run(ends).close()
    done = report()
    assert done.stdout.splitlines()[0].partition(" (")[0] == headline
    assert done.returncode == (4 if headline == "FAILED" else 0)


def test_fail_on_replaces_the_share_but_not_the_need_for_a_page():
    run([200, 403, 403]).close()
    assert (report().returncode, report("--fail-on", "blocked:90%").returncode) == (4, 0)
    run([500], "b", 2000).close()
    assert report("--fail-on", "blocked:90%").returncode == 4


def test_robots_txt_alone_is_no_page():
    Log().get("/robots.txt").get("/sitemap.xml", 500).close(pages=1)
    assert report().returncode == 4


def test_a_good_run_does_not_hide_a_bad_one_after_it():
    run([200] * 10).close()
    run([200, None, None], "b", 2000).close()
    assert report().returncode == 4


@pytest.mark.parametrize("ends", [[None, None], [200, "given up", "given up"], ["disallowed"]])
def test_a_later_run_clears_only_the_origins_that_gave_it_pages(ends):
    lockout = {"lockout": "robots_disallowed"} if ends == ["disallowed"] else {}
    run(ends).close(**lockout)
    code = report().returncode
    run([200], "b", 2000, OTHER).get("/missing", 404).close()
    run([200], "c", 3000, spider="another").close()
    assert report().returncode == code != 0
    run([200], "d", 4000).close()
    assert report().returncode == 0


def test_a_dead_link_does_not_fail_a_run_whose_other_origins_have_recovered():
    for name, time in [("a", 1000), ("b", 2000)]:
        run([200] * 3, name, time).get(f"{OTHER}/", None).close()
    assert report().returncode == 0


def test_a_run_on_another_site_does_not_clear_a_killed_one():
    run([200])
    run([200], "b", 2000, OTHER).close()
    assert report().returncode == 1


def test_what_a_killed_run_had_in_flight_is_not_held_against_it():
    log = run([200, None, None])
    assert report("--partial").returncode == 0
    log.wait(600).get("/later", None)
    assert report("--partial").returncode == 0, "two of four"
    log.wait(600).write("send", "/later")
    assert report("--partial").returncode == 4


@pytest.mark.parametrize(("served", "code"), [(4, 0), (1, 4)])
@pytest.mark.parametrize("other_log", ["audit.jsonl", "other.jsonl"])
def test_runs_that_overlap_are_judged_together(served, code, other_log):
    busy = run([200] * served)
    run([403, 403], "b", 1001, path=other_log).close("site_blocked", lockout="site_blocked")
    busy.wait(10).close()
    assert report(other_log).returncode == code


def test_refused_requests_that_a_job_keeps_are_not_lost():
    log = run([200, 429, 429, 429])
    log.write("queued", origin=SHOP, requests=3, seconds=7200).close("origin_paused", queued=0)
    assert report("--fail-on", "blocked,lost").returncode == 0
    for form in FORMATS:
        done = report("--format", form)
        assert done.returncode == 0 and "unfinished" in done.stdout.lower()
        assert not re.search(r"\bpassed", done.stdout.rpartition("</style>")[2], re.I)


def test_the_last_worker_has_the_last_word_on_a_shared_queue():
    last = run([200])
    run([200], "b", origin=OTHER).close("shutdown", queued=50)
    last.wait(10).close(queued=0)
    assert as_json()["verdict"] == "passed"


def test_a_request_that_is_served_in_the_end_has_not_failed():
    log = run([429, "given up", "unreachable", None, 500])
    for number in range(5):
        log.get(f"/a/{number}")
    log.close()
    done = report("--fail-on", "given-up,unreachable,blocked,lost")
    assert done.returncode == 0 and "1 origin, 5 requests: 5 served\n" in done.stdout


def test_a_redirect_does_not_halve_a_share():
    run([302, 200, 302, 403]).close()
    assert report("--fail-on", "blocked:40%").returncode == 4
    assert "1 of 2 requests failed" in report().stdout


def test_a_forbidden_page_that_was_fetched_is_a_problem():
    log = run([200, 200]).decide("/a/1", "reserved", withheld=True)
    assert as_json("--partial")["verdict"] == "passed"
    log.get("/cart").decide("/cart", "disallowed", withheld=True).close()
    assert report().stdout.startswith("PASSED WITH PROBLEMS (1 forbidden page fetched)")


def test_a_trial_is_judged_by_what_happened_and_fail_on_by_what_would():
    log = Log(mode="observe")
    for path in ("/1", "/2"):
        log.decide(path, "unreachable").write("response", path, status=200)
    log.close(pages=2)
    assert (as_json()["verdict"], report("--fail-on", "unreachable").returncode) == ("passed", 4)


def test_the_page_uses_the_terms_of_the_manual():
    run([200, "disallowed", 429]).write("pause", origin=SHOP, seconds=86400).wait(3).close()
    page = Selector(text=report("--format", "html").stdout)
    _, _, problems, why, forbidden, _ = page.css("td").xpath("string()").getall()
    assert (problems, forbidden) == ("1 refused by the site", "1")
    assert why == "paused for 3.1 s of the 24 h asked for"
    assert page.css("rect.refused") and not page.css("rect.blocked")
    assert "required" not in page.css("section").get()


@pytest.mark.parametrize("form", FORMATS)
def test_older_logs_say_what_cannot_be_judged(form):
    oldest, older = (report("--format", form, log=log) for log in (FORMAT_1, RELEASE_0_2))
    assert oldest.returncode == older.returncode == 0
    assert "blocked and lost cannot be judged" in oldest.stdout
    assert "blocked and lost cannot be judged" not in older.stdout
    assert all("requests to one URL count as one" in each.stdout for each in (oldest, older))


def test_an_older_log_shows_an_origin_that_was_down_throughout():
    assert re.search(r"^http\S+ +robots.txt unreachable +0 ", report(log=RELEASE_0_2).stdout, re.M)


def test_the_page_shows_losses_causes_and_limits():
    log = Log().write("fetch", origin=OTHER, result="unreachable").wait(1)
    log.write("fetch", origin=OTHER, result="no_rules").get(f"{OTHER}/")
    for number, rate in enumerate([2] * 20 + [0.5] * 10):
        log.decide(f"/{number}").write("send", f"/{number}", gap=0.5, clock="*", rate=rate)
        log.write("response", f"/{number}", status=500 if number < 3 else 200).wait(1 / rate)
    log.write("pause", origin=SHOP, seconds=5, cause="answered 429").wait(5).close()
    page = Selector(text=report("--format", "html").stdout)
    origin, failed, problems, why, *_ = page.css("tr")[1].css("td").xpath("string()").getall()
    assert (origin, failed) == (SHOP, "3 of 30") and "3 with a server error" in problems
    assert "paused for 5 s (answered 429); 0.5 s between requests; held to 0.5 requests a" in why
    shop, other = page.css("figure")
    assert shop.css("rect.server-error") and not other.css("rect.server-error, path")
    assert len(other.css("rect.outage")) == 1 and not shop.css("rect.outage")
    top = float(shop.css(".rates span::text").get())
    heights = re.findall(r"[ V]([\d.]+)", shop.css("path::attr(d)").get())
    assert [top * (100 - float(y)) / 100 for y in heights] == pytest.approx([2, 0.5], abs=0.01)
    tallest = min(map(float, shop.css("rect.sent::attr(y)").getall()))
    assert top * (100 - tallest) / 100 == pytest.approx(2, abs=0.01)
