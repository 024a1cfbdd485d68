"""Reading Retry-After and quota headers, as servers write them and as nobody should."""

from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_rfc9309._base.retry_after import LONGEST_WAIT, retry_after
from scrapy_rfc9309._throttle.answers import read_answer
from scrapy_rfc9309._throttle.quota_headers import read_quotas

pytestmark = pytest.mark.unit

NOW = 1_800_000_000  # Fri, 15 Jan 2027 08:00:00 GMT
DATE = "Sun, 06 Nov 1994 08:49:30 GMT"


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (["120"], 120),
        ([" 1.5 "], 1.5),
        (["Sun, 06 Nov 1994 08:49:37 GMT"], 7),  # the three forms of RFC 9110 §5.6.7
        (["Sunday, 06-Nov-94 08:49:37 GMT"], 7),
        (["Sun Nov  6 08:49:37 1994"], 7),
        (["1994-11-06T09:49:37+01:00"], 7),
        (["Sun, 06 Nov 1994 08:00:00 GMT"], 0),
        (["3", "soon", "9"], 9),
        (["3, Sun, 06 Nov 1994 08:49:37 GMT, 5"], 7),
        (["3 seconds, 5s"], 5),
        (["3s"], 3),
        (["2 Minutes"], 120),
        (["1h30m"], 5400),
        (["1500ms"], 1.5),
        (["9" * 5000], LONGEST_WAIT),
        *(([junk], None) for junk in ("-5", "-5s", "nan", "inf", "", "soon", "²", "3 moons")),
    ],
)
def test_retry_after(values, seconds):
    assert retry_after(values, DATE, now=NOW) == seconds


@pytest.mark.parametrize("value", [str(NOW + 4), f"{NOW + 4}000", formatdate(NOW + 4, usegmt=True)])
def test_a_moment_counts_from_the_servers_clock_or_else_from_ours(value):
    assert retry_after([value], formatdate(NOW - 3, usegmt=True), NOW) == 7
    assert retry_after([value], None, NOW) == retry_after([value], "today", NOW) == 4


def trio(remaining, reset, prefix="x-ratelimit-"):
    return {f"{prefix}limit": "60", f"{prefix}remaining": remaining, f"{prefix}reset": reset}


@pytest.mark.parametrize(
    ("headers", "quotas"),
    [
        ({"ratelimit": '"default";r=50;t=30'}, [(50, 30)]),
        ({"ratelimit": '"a"; r=1; t=60; pk=:YQ==:, day;r=9;t=900'}, [(1, 60), (9, 900)]),
        ({"ratelimit": '"a";r=0', "ratelimit-policy": '"a";q=9;w=60'}, [(0, 60)]),
        ({"ratelimit": '"a";r=0', "ratelimit-policy": '"a";q=9;qu="concurrent-requests"'}, []),
        ({"ratelimit": "limit=10, remaining=4, reset=30"}, [(4, 30)]),
        (trio("4", "30", "ratelimit-") | {"ratelimit-limit": "10, 10;w=1"}, [(4, 30)]),
        (trio("4", str(NOW + 30), "x-rate-limit-"), [(4, 30)]),
        (trio("4", f"{NOW + 30}500"), [(4, 30.5)]),
        (trio("599.0", "30"), [(599, 30)]),
        (trio("4", "2027-01-15T08:05:00.000000Z"), [(4, 300)]),
        (trio("4", "Fri, 15 Jan 2027 08:05:00 GMT"), [(4, 300)]),
        (trio("4", f"{NOW + 9}.5") | {"x-ratelimit-reset-after": "2.5"}, [(4, 2.5)]),
        (trio("0, 14999", "1, 86400"), [(0, 1), (14999, 86400)]),
        ({"x-ratelimit-remaining": "4"}, [(4, 0)]),
        (trio("4", "30") | {"age": "0"}, [(4, 30)]),
        ({"ratelimit": '"a";a=50;w=30'}, [(50, 30)]),
        ({"ratelimit": '"a";r=0;t=9', "ratelimit-policy": '"a";q=9;qu="content-bytes"'}, []),
        ({"ratelimit-limit": "100;w=21600", "ratelimit-remaining": "76;w=21600"}, [(76, 21600)]),
        (trio("4", f"{NOW + 30}000000"), [(4, 30)]),
        (trio("4", f"{NOW + 30}000000000"), [(4, 30)]),
        (trio("4", "Fri Jan 15 2027 09:05:00 GMT+0100 (Central European Time)"), [(4, 300)]),
        (trio("4", "Fri Jan 15 2027 03:05:00 GMT-0500 (Eastern Standard Time)"), [(4, 300)]),
        *((trio("0", "0") | {"x-ratelimit-limit": limit}, []) for limit in ("0", "-1")),
        (trio("-1", "30"), []),
        ({"ratelimit": '"a";r=0;t=@999999999999999'}, []),
        ({"ratelimit": '"a";r=0;t=@-99999999999999'}, []),
        (trio("0", "soon"), []),
        ({"ratelimit": '"a";r=0;t=30, '}, []),
        ({"ratelimit": '"a";r=?0;t=30, "b";t=5, "c";r=0;t="5", "d";r=0;t=-5'}, []),
    ],
)
def test_quotas(headers, quotas):
    assert [(each.remaining, each.reset) for each in read_quotas(headers, NOW)] == quotas


@pytest.mark.parametrize(
    ("status", "headers", "refusal", "wait"),
    [
        (429, {}, True, 0),
        (429, {"retry-after": "0"} | trio("0", "30"), True, 30),
        (429, {"retry-after": "5"} | trio("0", "3600"), True, 5),  # the draft: Retry-After wins
        (503, {"retry-after": "2"} | trio("5", "2"), True, 2),
        (429, {"retry-after": "29"} | trio("0", "30"), True, 30),  # rounded down by Flask-Limiter
        (503, {"retry-after": "3"}, True, 3),
        (503, {"retry-after": "0"}, False, 0),
        (503, {}, False, 0),
        (403, {}, False, 0),
        (403, {"retry-after": "0"}, False, 0),
        (403, trio("57", "30"), False, 0),
        (403, trio("57", "30") | {"retry-after": "29"}, False, 0),
        (403, trio("57", "3000") | {"retry-after": "60"}, True, 60),
        (403, {"retry-after": "3"}, True, 3),
        (403, trio("0", "3"), True, 3),
        (302, {"retry-after": "3"}, False, 3),
        (302, trio("999", "86400") | {"retry-after": "86400"}, False, 0),
        (200, {"retry-after": "3"}, False, 0),
        (408, {"retry-after": "3"}, True, 3),
        *((status, {"retry-after": "3"}, False, 3) for status in (500, 502, 522, 530)),
        (403, trio("0", "30") | {"age": "12"}, False, 0),
        (403, trio("0", "30") | {"x-cache-status": "HIT"}, False, 0),
        (301, trio("9", "600") | {"retry-after": "600", "age": "40"}, False, 0),
    ],
)
def test_what_is_a_refusal_and_what_it_asks_for(status, headers, refusal, wait):
    answer = read_answer(status, headers, NOW)
    assert (answer.refusal, answer.wait) == (refusal, wait)


def test_with_quota_headers_off_a_routine_retry_after_still_delays_nothing():
    headers = trio("9", "600") | {"retry-after": "600"}
    for status in (302, 403):
        assert read_answer(status, headers, NOW, quota_headers=False)[1:4] == (False, 0, [])
    assert not read_answer(403, trio("0", "3"), NOW, quota_headers=False).refusal


PIECES = ["Sun,", "Sunday,", " 06", "-Nov-", " Nov ", "1994", "9" * 30, "9" * 400, " 08:49:37"]
PIECES += [" GMT", " +9999", "e9", "nan", "2027-01-15T", "ms", '"a"', ";r=", ";t=", ";w=", "(a b)"]
PIECES += ["remaining=", "reset=", "@1", '%"%ff"', ":YQ:", "?1", *'01 -.,:;"sZ\x00²\xff']
VALUES = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=20)
NAMES = ["retry-after", "date", "age", "ratelimit", "ratelimit-policy", *trio("", "")]


@settings(derandomize=True, max_examples=500, database=None, deadline=None)
@given(st.sampled_from([200, 302, 403, 429, 503]), st.dictionaries(st.sampled_from(NAMES), VALUES))
def test_no_header_raises_or_gives_an_unbounded_wait(status, headers):
    answer = read_answer(status, headers, NOW)
    assert 0 <= answer.wait <= LONGEST_WAIT
    assert all(each.remaining >= 0 <= each.reset <= LONGEST_WAIT for each in answer.quotas)
