"""The throttle's logic, on a simulated clock."""

import math
import random
from functools import partial
from itertools import pairwise

import pytest

from benchmarks.limiters import (
    LIMITERS,
    Crawl,
    fixed_window,
    limited,
    simulate,
    sliding_window,
    steady,
    token_bucket,
)
from scrapy_rfc9309._throttle.answers import SERVED, read_answer
from scrapy_rfc9309._throttle.pace import Pace, Try

pytestmark = pytest.mark.unit

OK = 200, {}


def refusal(wait=None):
    return read_answer(429, {} if wait is None else {"retry-after": str(wait)}, 0)


def failing(is_bad, status, headers=None):
    return lambda now, page: (status, headers or {}) if is_bad(now, page) else OK


@pytest.mark.parametrize("wait", [None, 0])
def test_without_a_useful_retry_after_the_pause_doubles_once_per_episode(wait):
    pace, now, pauses = Pace(), 0, []
    for _ in range(4):
        for _concurrent in range(3):
            pace.answered(now + 0.1, Try(now), refusal(wait))
        pauses.append(round(pace.until - now - 0.1))
        now = pace.until
    assert pauses == [1, 2, 4, 8]


def test_pages_that_a_refusal_overtakes_in_the_middlewares_count_for_the_first_rate():
    in_order, overtaken = Pace(), Pace()
    in_order.sent(0)
    overtaken.sent(0)
    overtaken.answered(0.1, Try(0), refusal(1))
    for _ in range(12):
        in_order.answered(0.05, Try(0), SERVED)
        overtaken.answered(0.2, Try(0), SERVED)
    in_order.answered(0.1, Try(0), refusal(1))
    for pace in (in_order, overtaken):
        pace.answered(1.2, Try(1.1, refusals=1), SERVED)
    assert overtaken.rate == in_order.rate == pytest.approx(10)


def test_a_shorter_retry_after_does_not_shorten_a_pause():
    pace = Pace()
    pace.answered(1, Try(0), refusal(60))
    pace.answered(2, Try(0), refusal(1))
    pace.answered(3, Try(0), SERVED)
    assert pace.until == 61


def test_only_the_present_pause_is_a_reason_to_give_up():
    pace = Pace()
    pace.answered(0.1, Try(0), refusal(4))
    pace.postpone(6)
    assert pace.length == 4
    pace.answered(6.1, Try(6), refusal(4))  # nothing was served between the two
    assert pace.length == pytest.approx(8)


@pytest.mark.parametrize("between", [0.1, 5])
def test_another_workers_pauses_do_not_add_up(between):
    pace = Pace()
    pace.pause(0, 4, "answered 429")
    pace.pause(4 + between, 4, "answered 429")
    assert pace.length == 4


@pytest.mark.parametrize("status", [429, 503])
def test_what_left_before_another_workers_cut_does_not_cut_again(status):
    pace = Pace()
    pace.set_rate(1, 10, math.inf, 1)
    pace.answered(1, Try(0.9), SERVED)
    pace.answered(1.1, Try(0.9), read_answer(status, {}, 0))
    pace.answered(2.2, Try(2.1), SERVED)
    assert pace.rate >= 10


@pytest.mark.parametrize(("status", "wait"), [(429, None), (429, 1), (503, None)])
@pytest.mark.parametrize("limiter", LIMITERS)
def test_the_rate_settles_just_under_a_steady_limit(limiter, status, wait):
    used, refused = simulate(LIMITERS[limiter], steady(20), wait, seconds=200, status=status)
    assert used >= 0.85 and refused <= 0.02


@pytest.mark.parametrize("wait", [None, 1, 10])
@pytest.mark.parametrize("window", [fixed_window, sliding_window])
def test_an_unannounced_window_of_a_minute_is_found(window, wait):
    used, refused = simulate(partial(window, length=60), steady(2), wait)
    assert used >= 0.9 and refused <= 0.05


@pytest.mark.parametrize(
    ("window", "rate", "most"), [(fixed_window, 10, 0.05), (sliding_window, 2, 0.1)]
)
def test_a_window_of_a_minute_that_says_503_is_asked_less_and_less_often(window, rate, most):
    used, refused = simulate(partial(window, length=60), steady(rate), None, status=503)
    assert used >= 0.9 and refused <= most


@pytest.mark.parametrize(("rate", "burst"), [(0.5, 1), (2, 5), (10, 1), (20, 200)])
def test_a_limiter_that_says_503_costs_no_page(rate, burst):
    assert not Crawl(limited(token_bucket(steady(rate), burst), 503), pages=400).run().lost


@pytest.mark.parametrize(("status", "headers"), [(429, {}), (429, {"retry-after": "0"}), (503, {})])
def test_urls_that_are_always_refused_do_not_slow_the_rest(status, headers):
    crawl = Crawl(failing(lambda _, page: page % 20 == 10, status, headers), pages=1000).run()
    assert len(crawl.served) == 950
    assert crawl.took < Crawl(lambda *_: OK, pages=1000).run().took + 4


def test_urls_that_always_ask_for_a_wait_cost_that_wait_and_no_more():
    server = failing(lambda _, page: page % 20 == 10, 429, {"retry-after": "1"})
    assert Crawl(server, pages=400, latency=0.01).run().took < 20 + 3


def test_several_such_urls_in_a_row_cost_no_other_page():
    server = failing(lambda _, page: 1 <= page <= 5, 429)
    crawl = Crawl(server, pages=30, concurrency=1, max_pause=10).run()
    assert sorted(crawl.lost) == [1, 2, 3, 4, 5]


def test_a_limit_is_still_found_beside_such_urls():
    admits = token_bucket(steady(20))
    crawl = Crawl(failing(lambda now, page: page % 20 == 10 or not admits(now), 429), pages=2000)
    healthy = [status for _, page, status in crawl.run().hits if page % 20 != 10]
    assert len(crawl.served) == 1900 and healthy.count(429) < 100 and crawl.took < 150


@pytest.mark.parametrize("status", [500, 503])
@pytest.mark.parametrize("share", [0.01, 0.1])
def test_scattered_errors_cost_next_to_nothing(status, share):
    chance = random.Random(0)
    crawl = Crawl(failing(lambda *_: chance.random() < share, status), pages=3000).run()
    assert crawl.took < 1.2 * Crawl(lambda *_: OK, pages=3000).run().took


def test_the_retries_of_a_few_broken_urls_are_not_a_failing_server():
    crawl = Crawl(failing(lambda _, page: page % 10 == 3, 500), pages=400).run()
    assert crawl.hits[-1][0] < 7


@pytest.mark.parametrize("status", [500, 502, 503, 504])
def test_a_failing_server_is_spared_until_it_recovers(status):
    crawl = Crawl(failing(lambda now, _: 3 < now < 33, status), pages=600).run()
    assert len(crawl.hits) < 600 + 60 and not crawl.lost and crawl.took < 30 + 20


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_broken_pages_retry_after_holds_only_that_page(concurrency):
    server = failing(lambda _, page: page % 20 == 10, 502, {"retry-after": "30"})
    crawl = Crawl(server, pages=200, concurrency=concurrency).run()
    assert crawl.took < 1.1 * Crawl(lambda *_: OK, pages=200, concurrency=concurrency).run().took
    first, second, third = (at for at, page, _ in crawl.hits if page == 10)
    assert second - first >= 30 and third - second >= 30


def test_a_site_whose_every_page_fails_with_retry_after_is_paused():
    server = failing(lambda now, _: 3 < now < 100, 502, {"retry-after": "30"})
    crawl = Crawl(server, pages=600).run()
    assert not crawl.lost and len(crawl.hits) < 600 + 20


def test_a_run_of_401s_slows_nothing():
    crawl = Crawl(failing(lambda _, page: 30 <= page < 90, 401), pages=200).run()
    assert crawl.took <= Crawl(lambda *_: OK, pages=200).run().took


@pytest.mark.parametrize("status", [429, 503])
def test_a_crawl_is_unpaced_again_after_its_limit_is_lifted(status):
    admits = token_bucket(steady(5))
    crawl = Crawl(failing(lambda now, _: now < 100 and not admits(now), status), seconds=300).run()
    assert not crawl.pace.interval


def test_one_long_retry_after_does_not_slow_the_crawl_for_as_long_again():
    server = failing(lambda now, _: now < 1, 429, {"retry-after": "3000"})
    assert Crawl(server, pages=2000).run().took < 3000 + 100


def test_refusals_that_no_rate_avoids_do_not_bring_the_crawl_to_a_halt():
    chance = random.Random(1)
    crawl = Crawl(failing(lambda *_: chance.random() < 0.05, 429), pages=1000, concurrency=1).run()
    assert not crawl.lost and crawl.took < 1000


@pytest.mark.parametrize("seed", range(3))
def test_a_limiter_with_a_large_burst_is_not_taken_for_scattered_503s(seed):
    _, refused = simulate(partial(token_bucket, burst=200), steady(20), None, 200, seed, 503)
    assert refused <= 0.05


def test_an_idle_hour_is_not_taken_for_a_limiters_window():
    pace = Pace()
    pace.set_rate(0, 10, 11, 1)
    for now, answer in [*((n, SERVED) for n in range(10)), (3600, refusal()), (3602, refusal())]:
        pace.sent(now)
        pace.answered(now + 0.1, Try(now), answer)
    pace.sent(3605)
    pace.answered(3605.1, Try(3605), SERVED)
    assert 5 < pace.rate < 10


def test_a_site_that_answers_only_503_ends_soon():
    crawl = Crawl(lambda *_: (503, {}), pages=10).run()
    assert len(crawl.lost) == 10 and crawl.hits[-1][0] < 30


def announced(size, length, rounded=math.ceil, policies=""):
    state = {"ends": 0, "left": 0}

    def server(now, page):
        if now >= state["ends"]:
            state.update(ends=now + length, left=size)
        state["left"] -= 1
        header = f'"a";r={max(state["left"], 0)};t={rounded(state["ends"] - now)}{policies}'
        return 200 if state["left"] >= 0 else 429, {"ratelimit": header}

    return server


@pytest.mark.parametrize("latency", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("policies", ["", ', "day";r=90000;t=80000'])
def test_an_announced_quota_is_used_and_never_overdrawn(latency, policies):
    server = announced(100, 20, policies=policies)
    crawl = Crawl(server, pages=1001, latency=latency).run()
    assert not crawl.refused and crawl.took < 10 * 20 / 0.95


def test_a_quota_that_refills_bit_by_bit_is_not_overdrawn():
    served = []

    def server(now, page):
        served[:] = [at for at in served if at > now - 10]
        if admitted := len(served) < 50:
            served.append(now)
        header = f'"a";r={50 - len(served)};t={math.ceil(served[0] + 10 - now)}'
        return 200 if admitted else 429, {"ratelimit": header}

    crawl = Crawl(server, pages=1001).run()
    assert not crawl.refused and crawl.took < 20 * 10 / 0.9


def test_a_server_that_rounds_its_reset_down_refuses_only_at_first():
    crawl = Crawl(announced(20, 5, math.floor), pages=400).run()
    assert len(crawl.hits) <= 402 and crawl.took < 20 * 6


def test_a_refusal_that_a_quota_explains_teaches_no_rate():
    crawl = Crawl(announced(3, 5), pages=30).run()
    assert len(crawl.hits) == 30 + 5 and not crawl.pace.interval


@pytest.mark.parametrize("seed", range(100))
def test_nothing_is_sent_early_and_every_request_ends_once(seed):
    chance, asked = random.Random(seed), []
    statuses = chance.choice([[200] * 9 + [429], [200, 429, 503, 500], [429]])

    def server(now, page):
        status, wait = chance.choice(statuses), chance.choice([None, 0, 0.5, 3, 50, 1e7])
        if status not in (429, 503) or wait is None:
            return status, {}
        first_try = all(page != other for _, other, _ in crawl.hits)
        asked.append((now, wait, page, first_try))
        return status, {"retry-after": f"{wait:f}"}

    max_pause = chance.choice([0, 20, 3600])
    crawl = Crawl(server, pages=30, max_pause=max_pause, max_refusals=chance.choice([0, 3, 10]))
    crawl.run()
    assert sorted(crawl.served + crawl.lost) == list(range(30))
    for at, wait, page, first_try in asked:
        early = {other for then, other, _ in crawl.hits if at + 0.03 < then < at + wait}
        assert page not in early and not (first_try and early)
    assert all(b[0] - a[0] <= max_pause + 61 for a, b in pairwise(crawl.hits))
