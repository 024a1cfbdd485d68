"""The rate finder against four kinds of limiter, on a simulated clock."""

from __future__ import annotations

import heapq
import random
from collections import deque
from collections.abc import Callable
from functools import partial

from scrapy_rfc9309._core.pace import Pace, Spacing

LATENCY = 0.1
CONCURRENCY = 8
Limit = Callable[[float], float]  # the time -> requests a second
Limiter = Callable[[float], bool]  # the time -> whether a request is served


def token_bucket(limit: Limit, burst: float = 5) -> Limiter:
    tokens, then = burst, 0.0

    def admits(now: float) -> bool:
        nonlocal tokens, then
        tokens, then = min(burst, tokens + (now - then) * limit(now)), now
        served = tokens >= 1
        tokens -= served
        return served

    return admits


def fixed_window(limit: Limit, length: float = 1) -> Limiter:
    window, count = 0.0, 0

    def admits(now: float) -> bool:
        nonlocal window, count
        if now // length != window:
            window, count = now // length, 0
        count += 1
        return count <= limit(now) * length

    return admits


def sliding_window(limit: Limit, length: float = 1) -> Limiter:
    served: deque[float] = deque()

    def admits(now: float) -> bool:
        while served and served[0] <= now - length:
            served.popleft()
        if len(served) >= round(limit(now) * length):
            return False
        served.append(now)
        return True

    return admits


LIMITERS: dict[str, Callable[[Limit], Limiter]] = {
    "token bucket": token_bucket,
    "fixed window": fixed_window,
    "sliding window": sliding_window,
    # At most so many at once, each of which takes LATENCY.
    "concurrency": partial(sliding_window, length=LATENCY),
}


def simulate(
    make: Callable[[Limit], Limiter],
    limit: Limit,
    retry_after: float | None,
    seconds: int = 600,
    seed: int = 0,
) -> tuple[float, float]:
    """Crawl flat out. Return the share of the limit used, and the share of requests refused."""
    chance, admits, pace, spacing = random.Random(seed), make(limit), Pace(), Spacing()
    answers: list[tuple[float, float, bool]] = []
    now, served, refused = chance.random(), 0, 0
    while now < seconds:
        ready = max(now, pace.ready_at(spacing)) if len(answers) < CONCURRENCY else float("inf")
        if answers and answers[0][0] <= ready:
            now, sent_at, ok = heapq.heappop(answers)
            pace.answered(now, sent_at, 200 if ok else 429, None if ok else retry_after)
            served, refused = served + ok, refused + (not ok)
        else:
            now = ready + chance.uniform(0.0002, 0.002)  # timers are late
            pace.sent(now, spacing)
            ok = admits(now)
            heapq.heappush(answers, (now + (LATENCY if ok else LATENCY / 5), now, ok))
    return served / sum(map(limit, range(seconds))), refused / (served + refused)


def steady(rate: float) -> Limit:
    return lambda now: rate


def rows() -> dict[str, tuple[Callable[[Limit], Limiter], Limit]]:
    table = {f"{name}, 20/s": (make, steady(20)) for name, make in LIMITERS.items()}
    return table | {
        "token bucket, 1/s": (token_bucket, steady(1)),
        "token bucket, 20/s, burst 200": (partial(token_bucket, burst=200), steady(20)),
        "fixed window, 120 a minute": (partial(fixed_window, length=60), steady(2)),
        "token bucket, 20/s rises to 60/s": (token_bucket, lambda now: 20 if now < 300 else 60),
        "token bucket, 20/s falls to 5/s": (token_bucket, lambda now: 20 if now < 300 else 5),
    }


def main() -> None:
    print("| Limiter (used, refused) | No Retry-After | Retry-After: 1 | Retry-After: 10 |")
    print("|---|---|---|---|")
    for name, (make, limit) in rows().items():
        cells = []
        for retry_after in (None, 1, 10):
            runs = [simulate(make, limit, retry_after, seed=seed) for seed in range(5)]
            used, refused = (sum(column) / len(runs) for column in zip(*runs, strict=True))
            cells.append(f"{used:.0%}, {refused:.1%}")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
