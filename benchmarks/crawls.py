"""Whole crawls on loopback, beside stock Scrapy."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from .child import OURS, STOCK, measure
from .server import host, serving

Row = tuple[str, str, str]  # work, result, target
Result = dict[str, float]
Run = Callable[[], Result]


def on_one_core(*runs: Run) -> list[Result]:
    """Run at the same time on the same core, so that its changes of speed hit all alike."""

    def pinned(run: Run) -> Result:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # this thread and its children
        return run()

    with ThreadPoolExecutor(len(runs)) as pool:
        return list(pool.map(pinned, runs))


def medians(figure: str, rounds: list[list[Result]]) -> list[float]:
    return [median(each[figure] for each in column) for column in zip(*rounds, strict=True)]


def cpu_seconds(rounds: int, *runs: Run) -> list[float]:
    return medians("cpu", [on_one_core(*runs) for _ in range(rounds)])


def ratio(ours: float, theirs: float, unit: str = "s") -> str:
    return f"{ours / theirs:.3g}x ({ours:.3g} against {theirs:.3g} {unit})"


def urls(port: int, hosts: int, pages: int, path: str = "") -> list[str]:
    return [f"http://{host(h)}:{port}/{n}{path}" for h in range(hosts) for n in range(pages)]


def cpu(options: Namespace) -> Iterator[Row]:
    with serving(3000) as port:
        broad, distant = urls(port, 3000, 3), urls(port, 3000, 3, "/distant")
        for name, work, at_once, target in (
            ("one host, 3,000 pages", urls(port, 1, 3000), False, "<= 1.05x"),
            ("3,000 hosts x 3 pages, queued at once", broad, True, "<= 0.69x"),
            ("the same from start(), answered in 100 ms", distant, False, "<= 0.75x"),
            ("the same from start(), answered at once", broad, False, "<= 0.80x"),
        ):
            runs = (partial(measure, each, urls=work, at_once=at_once) for each in (OURS, STOCK))
            yield f"CPU, {name}, to stock", ratio(*cpu_seconds(options.rounds, *runs)), target


def _cpu_per_request(settings: dict[str, Any], work: list[str], times: int) -> Result:
    total = sum(measure(settings, urls=work, at_once=True)["cpu"] for _ in range(times))
    return {"cpu": 1000 * total / times / len(work)}


def scale(options: Namespace) -> Iterator[Row]:
    with serving(3000) as port:
        for name, small, large in (
            ("origins", (300, 3), (3000, 3)),
            ("queue", (1, 1500), (1, 15000)),
        ):
            each = cpu_seconds(
                options.rounds,
                partial(_cpu_per_request, OURS, urls(port, *large), 1),
                partial(_cpu_per_request, OURS, urls(port, *small), 8),  # for about as long
            )
            yield f"CPU per request at ten times the {name}", ratio(*each, "ms"), "<= 1.2x"


def paused(options: Namespace) -> Iterator[Row]:
    with serving(2) as port:
        healthy, blocked = urls(port, 1, 3000), (f"http://{host(1)}:{port}/refuse", 100_000)
        for name, settings in (("in memory", OURS), ("with JOBDIR", OURS | {"JOBDIR": "job"})):
            rounds = []
            for _ in range(options.rounds):
                with tempfile.TemporaryDirectory() as folder:
                    run = partial(measure, settings, urls=healthy, meet_in=folder)
                    rounds.append(on_one_core(run, partial(run, before=blocked)))
            alone, beside = medians("own_wall", rounds)
            result = f"{alone / beside:.0%}, peak {medians('peak_mib', rounds)[1]:.0f} MiB"
            yield f"Throughput beside 100,000 paused requests, {name}", result, ">= 90%"
