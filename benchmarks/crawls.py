"""Whole crawls on loopback, beside stock Scrapy."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any, TypeVar

from .child import OURS, STOCK, measure
from .server import host, serving

Row = tuple[str, str, str]  # work, result, target
Result = dict[str, float]
Run = Callable[[], Result]
_T = TypeVar("_T")


def sized(options: Namespace, full: _T, quick: _T) -> _T:
    return quick if options.quick else full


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
    """Take turns, each crawl alone. Sharing a core changes how responses bunch up."""
    return medians("cpu", [[run() for run in runs] for _ in range(rounds)])


def ratio(ours: float, theirs: float, unit: str = "s") -> str:
    return f"{ours / theirs:.3g}x ({ours:.3g} against {theirs:.3g} {unit})"


def urls(port: int, hosts: int, pages: int, path: str = "") -> list[str]:
    return [f"http://{host(h)}:{port}/{n}{path}" for h in range(hosts) for n in range(pages)]


def cpu(options: Namespace) -> Iterator[Row]:
    count = sized(options, 3000, 20)
    with serving(count) as port:
        broad, distant = urls(port, count, 3), urls(port, count, 3, "/distant")
        one_host, one_item = urls(port, 1, count), {"CONCURRENT_ITEMS": 1}
        for name, work, at_once, settings, target in (
            ("one host, 3,000 pages", one_host, False, {}, "<= 1.10x"),
            ("the same with CONCURRENT_ITEMS = 1", one_host, False, one_item, "<= 1.10x"),
            ("3,000 hosts x 3 pages, queued at once", broad, True, {}, "<= 0.80x"),
            ("the same from start(), answered in 100 ms", distant, False, {}, ""),
        ):
            runs = (
                partial(measure, each | settings, urls=work, at_once=at_once)
                for each in (OURS, STOCK)
            )
            yield f"CPU, {name}, to stock", ratio(*cpu_seconds(options.rounds, *runs)), target


def _cpu_per_request(settings: dict[str, Any], work: list[str], times: int) -> Result:
    total = sum(measure(settings, urls=work, at_once=True)["cpu"] for _ in range(times))
    return {"cpu": 1000 * total / times / len(work)}


def scale(options: Namespace) -> Iterator[Row]:
    count, repeats = sized(options, (300, 8), (3, 1))
    with serving(10 * count) as port:
        for name, small, large, target in (
            ("origins", (count, 3), (10 * count, 3), "<= 1.15x"),
            ("queue", (1, 5 * count), (1, 50 * count), "<= 1.2x"),
        ):
            each = cpu_seconds(
                options.rounds,
                partial(_cpu_per_request, OURS, urls(port, *large), 1),
                partial(_cpu_per_request, OURS, urls(port, *small), repeats),  # for about as long
            )
            yield f"CPU per request at ten times the {name}", ratio(*each, "ms"), target


def beside(options: Namespace, settings: dict[str, Any], healthy: list[str], prefix: str) -> str:
    """Compare the speed on `healthy` with and without a backlog of URLs that have `prefix`."""
    rounds, backlog = [], (prefix, sized(options, 100_000, 200))
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            run = partial(measure, settings, urls=healthy, meet_in=folder)
            rounds.append(on_one_core(run, partial(run, before=backlog)))
    alone, burdened = medians("own_wall", rounds)
    return f"{alone / burdened:.0%}, peak {medians('peak_mib', rounds)[1]:.0f} MiB"


def paused(options: Namespace) -> Iterator[Row]:
    with serving(2) as port:
        healthy = urls(port, 1, sized(options, 3000, 30))
        for name, settings in (("in memory", OURS), ("with JOBDIR", OURS | {"JOBDIR": "job"})):
            result = beside(options, settings, healthy, f"http://{host(1)}:{port}/refuse")
            yield f"Throughput beside 100,000 paused requests, {name}", result, ">= 90%"
