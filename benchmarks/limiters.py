"""The throttle's logic against limiters and faulty sites, on a simulated clock."""

from __future__ import annotations

import heapq
import random
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf
from statistics import fmean

from scrapy_rfc9309._throttle.answers import read_answer
from scrapy_rfc9309._throttle.pace import Pace, Try
from scrapy_rfc9309._throttle.quota import Balance

LATENCY = 0.1
Limit = Callable[[float], float]  # the time -> requests a second
Limiter = Callable[[float], bool]  # the time -> whether a request is served
Server = Callable[[float, int], tuple[int, dict[str, str]]]  # time, page -> status, headers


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
    window, used = 0.0, 0

    def admits(now: float) -> bool:
        nonlocal window, used
        if now // length != window:
            window, used = now // length, 0
        used += 1
        return used <= limit(now) * length

    return admits


def window_from_first_request(limit: Limit, length: float = 1) -> Limiter:
    ends, used = -inf, 0

    def admits(now: float) -> bool:
        nonlocal ends, used
        if now >= ends:
            ends, used = now + length, 0
        used += 1
        return used <= limit(now) * length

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


@dataclass
class Crawl:
    """One origin's crawl, with Scrapy's queue and RetryMiddleware in outline."""

    server: Server
    pages: int = 10**9
    seconds: float = inf
    concurrency: int = 8
    latency: float = LATENCY
    max_pause: float = 3600
    max_refusals: int = 10
    seed: int = 0
    pace: Pace = field(default_factory=Pace)
    balances: defaultdict[str, Balance] = field(default_factory=lambda: defaultdict(Balance))
    #: The time, page and status of each request, as the server saw it.
    hits: list[tuple[float, int, int]] = field(default_factory=list)
    served: list[int] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)

    def run(self) -> Crawl:
        chance, pace, order = random.Random(self.seed), self.pace, count()
        now, fresh = chance.random(), 0
        # A request is its priority, page, refusals and retries.
        queue: list[tuple[int, int, int, int]] = []
        events: list[tuple[float, int, Callable[[float], None]]] = []
        flying = 0

        def later(at: float, action: Callable[[float], None]) -> None:
            heapq.heappush(events, (at, next(order), action))

        def arrive(request: tuple[int, int, int, int], sent_at: float, now: float) -> None:
            status, headers = self.server(now, request[1])
            self.hits.append((now, request[1], status))
            took = self.latency * (0.9 if status == 200 else 0.1) * chance.uniform(0.98, 1.02)
            later(now + took, partial(answer, request, sent_at, status, headers))

        def answer(
            request: tuple[int, int, int, int],
            sent_at: float,
            status: int,
            headers: dict[str, str],
            now: float,
        ) -> None:
            nonlocal flying
            flying -= 1
            rank, page, refusals, retries = request
            sent, said = Try(sent_at, refusals, retries > 0), read_answer(status, headers, now)
            for quota in said.quotas:
                self.balances[quota.policy].update(now, sent_at, quota, said.refusal, False)
            outcome = pace.answered(now, sent, said, self.max_pause)
            if outcome.wait > self.max_pause:
                self.lost.append(page)
            elif outcome.retry and refusals < self.max_refusals:
                again = (rank + outcome.to_back, page, refusals + 1, retries)
                later(now + outcome.wait, lambda _: heapq.heappush(queue, again))
            elif status >= 500 and retries < 2:
                again = (rank + 1, page, refusals, retries + 1)
                later(now + outcome.wait, lambda _: heapq.heappush(queue, again))
            else:
                (self.served if status == 200 else self.lost).append(page)

        while now < self.seconds:
            if fresh < self.pages and (not queue or queue[0][0]):
                heapq.heappush(queue, (0, fresh, 0, 0))
                fresh += 1
            if queue and pace.until > now and pace.length > self.max_pause:
                self.lost.append(heapq.heappop(queue)[1])
                continue
            used = [each.resets_at for each in self.balances.values() if each.is_used(now)]
            room = min([self.concurrency, *(each.allowance() for each in self.balances.values())])
            ready = max(now, pace.until, pace.next_at, *used) if queue and flying < room else inf
            if events and events[0][0] <= ready:
                at, _, action = heapq.heappop(events)
                action(now := max(now, at))
            elif ready == inf:
                break
            else:
                now = ready + chance.uniform(0.0002, 0.002)  # timers are late
                pace.sent(now)
                flying += 1
                later(now + self.latency / 10, partial(arrive, heapq.heappop(queue), now))
        return self

    @property
    def refused(self) -> float:
        return sum(status != 200 for _, _, status in self.hits) / len(self.hits)

    @property
    def took(self) -> float:
        """The seconds from the first request to the last page served."""
        return max(at for at, _, status in self.hits if status == 200) - self.hits[0][0]


def limited(admits: Limiter, status: int = 429, retry_after: float | None = None) -> Server:
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return lambda now, page: (200, {}) if admits(now) else (status, headers)


def simulate(
    make: Callable[[Limit], Limiter],
    limit: Limit,
    retry_after: float | None,
    seconds: int = 600,
    seed: int = 0,
    status: int = 429,
) -> tuple[float, float]:
    """Crawl flat out. Return the share of the limit used, and the share of requests refused."""
    crawl = Crawl(limited(make(limit), status, retry_after), seconds=seconds, seed=seed).run()
    return len(crawl.served) / sum(map(limit, range(seconds))), crawl.refused


def steady(rate: float) -> Limit:
    return lambda now: rate


def rows() -> dict[str, tuple[Callable[[Limit], Limiter], Limit]]:
    table = {f"{name}, 20/s": (make, steady(20)) for name, make in LIMITERS.items()}
    return table | {
        "token bucket, 1/s": (token_bucket, steady(1)),
        "token bucket, 20/s, no burst": (partial(token_bucket, burst=1), steady(20)),
        "token bucket, 20/s, burst 200": (partial(token_bucket, burst=200), steady(20)),
        "fixed window, 60 a minute": (partial(fixed_window, length=60), steady(1)),
        "fixed window, 120 a minute": (partial(fixed_window, length=60), steady(2)),
        "fixed window, 600 a minute": (partial(fixed_window, length=60), steady(10)),
        "120 in the minute from a request": (
            partial(window_from_first_request, length=60),
            steady(2),
        ),
        "sliding window, 120 a minute": (partial(sliding_window, length=60), steady(2)),
        "token bucket, 20/s rises to 60/s": (token_bucket, lambda now: 20 if now < 300 else 60),
        "token bucket, 20/s falls to 5/s": (token_bucket, lambda now: 20 if now < 300 else 5),
    }


def _means(results: Sequence[tuple[float, float]]) -> tuple[float, float]:
    used, refused = zip(*results, strict=True)
    return fmean(used), fmean(refused)


def main(seeds: int = 5, seconds: int = 600) -> None:
    print("| Limiter (used, refused) | Bare 429 | Retry-After: 1 | Retry-After: 10 | Bare 503 |")
    print("|---|---|---|---|---|")
    table: dict[str, list[tuple[float, float]]] = {}
    for name, (make, limit) in rows().items():
        table[name] = []
        for status, wait in ((429, None), (429, 1), (429, 10), (503, None)):
            runs = [simulate(make, limit, wait, seconds, seed, status) for seed in range(seeds)]
            table[name].append(_means(runs))
    table["Mean"] = [_means(column) for column in zip(*table.values(), strict=True)]
    for name, cells in table.items():
        print(f"| {name} | {' | '.join(f'{used:.1%}, {refused:.1%}' for used, refused in cells)} |")


if __name__ == "__main__":
    main()
