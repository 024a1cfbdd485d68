"""The throttle's logic, on a simulated clock."""

import heapq
import random
from math import inf

import pytest

from benchmarks.limiters import LIMITERS, simulate, steady
from scrapy_rfc9309._core.pace import Pace, Spacing, is_refusal
from scrapy_rfc9309._core.retry_after import retry_after

DATE = "Sun, 06 Nov 1994 08:49:30 GMT"


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (["120"], 120),
        ([" 1.5 "], 1.5),
        (["Sun, 06 Nov 1994 08:49:37 GMT"], 7),  # the three forms of RFC 9110 §5.6.7
        (["Sunday, 06-Nov-94 08:49:37 GMT"], 7),
        (["Sun Nov  6 08:49:37 1994"], 7),
        (["Sun, 06 Nov 1994 08:00:00 GMT"], 0),
        (["3", "soon", "9"], 9),
        (["3, Sun, 06 Nov 1994 08:49:37 GMT, 5"], 7),
        (["9" * 5000], 1e9),
        *(([nonsense], None) for nonsense in ("-5", "nan", "inf", "", "soon", "²")),
    ],
)
def test_retry_after(values, seconds):
    assert retry_after(values, DATE, now=2e9) == seconds


def test_without_a_date_header_a_date_counts_from_our_clock():
    assert retry_after([DATE], None, now=784111770 - 4) == 4


def test_no_retry_after_crashes_or_comes_out_negative():
    chance = random.Random(2)
    pieces = ["Sun,", "Sunday,", " 06", "-Nov-", " Nov ", "1994", "9" * 30, " 08:49:37", " GMT"]
    pieces += [" +9999", "e9", "nan", *"0 -.,:\x00²"]
    for _ in range(10_000):
        wait = retry_after(
            ["".join(chance.choices(pieces, k=6))], "".join(chance.choices(pieces, k=6)), 1e9
        )
        assert wait is None or 0 <= wait < inf


def test_a_bare_429_pauses_for_a_second_and_doubles_once_per_episode():
    pace, now, pauses = Pace(), 0, []
    for _ in range(4):
        for _concurrent in range(3):
            pace.answered(now + 0.1, now, 429, None)
        pauses.append(round(pace.paused_until - now - 0.1))
        now = pace.paused_until
    pace.answered(now + 0.1, now, 200, None)
    pace.answered(now + 1.1, now + 1, 429, None)
    assert [*pauses, round(pace.paused_until - now - 1.1)] == [1, 2, 4, 8, 1]


def test_a_shorter_retry_after_does_not_shorten_a_pause():
    pace = Pace()
    pace.answered(1, 0, 429, 60)
    pace.answered(2, 0, 429, 1)
    pace.answered(3, 0, 200, None)
    assert pace.ready_at(None) == 61


def test_a_bare_503_slows_the_origin_for_a_while_without_a_pause():
    pace = Pace()
    pace.answered(1, 0, 503, None)
    assert pace.ready_at(Spacing()) > 1 and pace.ready_at(None) == -inf
    for moment in range(2, 30):
        pace.answered(moment, moment - 0.1, 200, None)
    assert pace.interval == 0


@pytest.mark.parametrize("retry", [None, 1])
@pytest.mark.parametrize("limiter", LIMITERS)
def test_the_rate_settles_just_under_a_steady_limit(limiter, retry):
    used, refused = simulate(LIMITERS[limiter], steady(20), retry, seconds=300)
    assert used >= 0.85 and refused <= 0.02


@pytest.mark.parametrize("seed", range(200))
def test_nothing_is_sent_early_and_every_request_ends_once(seed):
    chance, pace = random.Random(seed), Pace()
    spacing = Spacing(chance.choice([0, 0, 0.5, 7, 1e6]))
    max_pause, max_refusals = chance.choice([0, 20, 3600]), chance.choice([0, 3, 10])
    statuses = chance.choice([[200] * 9 + [429], [200, 429, 503, 500], [429]])
    waiting, flying, ended = [(number, 0) for number in range(30)], [], []
    now, last_sent, asked_until = 0.0, -inf, -inf  # the last two are the site's own books
    for _ in range(10_000):
        if flying and flying[0][0] <= now:
            _, sent_at, number, refusals = heapq.heappop(flying)
            status = chance.choice(statuses)
            wait = chance.choice([None, 0, 0.5, 3, 50, 1e9]) if status in (429, 503) else None
            asked_until = max(asked_until, now + (wait or 0))
            pace.answered(now, sent_at, status, wait)
            if is_refusal(status, wait) and refusals < max_refusals:
                waiting.append((number, refusals + 1))
            else:
                ended.append(number)
        elif waiting and pace.too_long(now, spacing, max_pause):
            ended.append(waiting.pop(0)[0])
        elif waiting and len(flying) < 4 and pace.ready_at(spacing) <= now:
            assert now >= asked_until and now >= last_sent + spacing.gap
            pace.sent(last_sent := now, spacing)
            heapq.heappush(flying, (now + chance.uniform(0.01, 2), now, *waiting.pop(0)))
        elif waiting or flying:
            ready = pace.ready_at(spacing) if waiting and len(flying) < 4 else inf
            step = min(ready, flying[0][0] if flying else inf) - now
            assert step <= max(max_pause, 60), "a wait beyond MAX_PAUSE was not given up"
            now += step * chance.choice([0.5, 1, 1.1]) + 1e-9
    assert sorted(ended) == list(range(30))
