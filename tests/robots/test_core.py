"""The core's logic, on a clock of the test's choosing."""

import pytest

from scrapy_rfc9309._base.origins import origin_of
from scrapy_rfc9309._robots.state import origin_table
from scrapy_rfc9309._rules.agents import agent_in
from scrapy_rfc9309._rules.policy import Policy
from scrapy_rfc9309._rules.records import within_limit
from scrapy_rfc9309._rules.robots_state import RobotsState
from scrapy_rfc9309._rules.status import FetchError, RobotsFile
from scrapy_rfc9309._rules.usage.directives import read_directives

from ..support import CLOSED

pytestmark = pytest.mark.unit

DAY = 86400


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTP://Example.COM:80/a", "http://example.com"),
        ("https://joe:secret@example.com:443?a", "https://example.com"),
        ("https://example.com:80", "https://example.com:80"),
        ("http://bücher.example/", "http://xn--bcher-kva.example"),
        ("http://[0:0::1]:0081/", "http://[::1]:81"),
        (" http://example.com/", "http://example.com"),
        ("s3://example.com/", None),
        ("data:,http://example.com", None),
    ],
)
def test_origins_are_normalised(url, origin):
    assert origin_of(url) == origin


@pytest.mark.parametrize(
    ("header", "token"),
    [
        ("Scrapy/2.19.0 (+https://scrapy.org)", "Scrapy"),
        ("Mozilla/5.0 (Linux) AppleWebKit/537.36 (KHTML, like Gecko; compatible; Bot/2.1)", "Bot"),
        ("shopbot (compatible; +https://example.com/newsbot)", "shopbot"),
        ("shopbot (compatible; admin@example.com)", "shopbot"),
        ("https://example.com/newsbot", None),
        ("", None),
    ],
)
def test_the_token_of_a_user_agent(header, token):
    assert agent_in(header) == ((token,) if token else ())


def verdict(robots):
    return Policy(("a",), robots, []).decide("http://h/page")


def test_after_30_days_unreachable_with_no_copy_there_are_no_rules():
    robots = RobotsState()
    for day in range(30):
        robots.fail(FetchError("answered 500"), day * DAY, 300)
        assert verdict(robots).unreachable
    robots.fail(FetchError("answered 500"), 30 * DAY, 300)
    assert verdict(robots).allowed


def test_a_good_copy_outlasts_any_outage():
    robots = RobotsState()
    robots.succeed(RobotsFile("http://h/robots.txt", 200, CLOSED.encode()), 0, DAY)
    for day in (1, 100):
        robots.fail(FetchError("answered 500"), day * DAY, 300)
        assert verdict(robots).line == 2
        assert robots.due_at == day * DAY + 300


@pytest.mark.parametrize(("max_age", "due"), [(None, DAY), (600, 600), (0, 60), (9 * DAY, DAY)])
def test_a_shorter_max_age_is_honoured_down_to_a_minute(max_age, due):
    robots = RobotsState()
    robots.succeed(RobotsFile("http://h/robots.txt", 200, max_age=max_age), 0, DAY)
    assert robots.due_at == due


@pytest.mark.parametrize(("limit", "kept"), [(5, b"ab\ncd\n"), (4, b"ab\n"), (9, b"ab\ncd\nef")])
def test_a_line_cut_by_the_size_limit_is_dropped(limit, kept):
    assert within_limit(b"ab\ncd\nef", limit) == kept


def test_idle_origins_are_evicted_and_those_in_use_are_not():
    origins = origin_table(75_000)
    in_use = origins["http://in-use"]
    for number in range(1000):
        origins[f"http://{number}"]
    assert len(origins) <= 51
    assert origins["http://in-use"] is in_use


@pytest.mark.parametrize(
    ("headers", "tags", "found"),
    [
        (["NoIndex, NOFOLLOW"], [], {"noindex": None, "nofollow": None}),
        (["none"], [], {"noindex": None, "nofollow": None}),
        (["max-image-preview: none"], [], {"max-image-preview": "none"}),
        (["max-snippet: 20, noindex"], [], {"max-snippet": "20", "noindex": None}),
        (
            ["unavailable_after: Sat, 25 Jun 2030 15:00:00 PST, nofollow"],
            [],
            {"unavailable_after": "Sat, 25 Jun 2030 15:00:00 PST", "nofollow": None},
        ),
        (["otherbot: noindex, nofollow", "noarchive"], [], {"noarchive": None}),
        (["otherbot: noindex, OURBOT: nofollow"], [], {"nofollow": None}),
        (["ourbot: max-snippet:-1"], [], {"max-snippet": "-1"}),
        ([], [("ROBOTS", "noindex nofollow")], {"noindex": None, "nofollow": None}),
        ([], [("OurBot", "noindex"), ("other", "nofollow")], {"noindex": None}),
        ([], [("description", "none")], {}),
    ],
)
def test_page_directives(headers, tags, found):
    assert read_directives(headers, tags, ("OurBot",)) == found
