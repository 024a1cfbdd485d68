"""Whole crawls on loopback, beside stock Scrapy and ungated scrapy-playwright."""

from __future__ import annotations

import os
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from .child import OURS, STOCK, measure
from .server import host, serving

Row = tuple[str, str, str]  # work, result, target
Run = Callable[[], dict[str, float]]


def side_by_side(rounds: int, figure: str, *runs: Run) -> list[float]:
    """Take turns, so that a busy spell of the machine hits all alike, and return the medians."""
    results = [[run()[figure] for run in runs] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]


def on_one_core(rounds: int, *runs: Run) -> list[float]:
    """Return the median CPU seconds of runs that share a core, and so its changes of speed."""

    def pinned(run: Run) -> float:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # this thread and its children
        return run()["cpu"]

    with ThreadPoolExecutor(len(runs)) as pool:
        results = [list(pool.map(pinned, runs)) for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]


def ratio(ours: float, theirs: float, unit: str = "s") -> str:
    return f"{ours / theirs:.3g}x ({ours:.3g} against {theirs:.3g} {unit})"


def urls(port: int, hosts: int, pages: int, path: str = "") -> list[str]:
    return [f"http://{host(h)}:{port}/{n}{path}" for h in range(hosts) for n in range(pages)]


def cpu(options: Namespace) -> Iterator[Row]:
    with serving(3000) as port:
        broad, distant = urls(port, 3000, 3), urls(port, 3000, 3, "/distant")
        for name, work, at_once, target in (
            ("one host, 3,000 pages", urls(port, 1, 3000), False, "<= 1.10x"),
            ("3,000 hosts x 3 pages, queued at once", broad, True, "<= 0.80x"),
            ("the same from start(), answered in 100 ms", distant, False, "<= 0.80x"),
            ("the same from start(), answered at once", broad, False, "<= 0.80x"),
        ):
            runs = (partial(measure, each, urls=work, at_once=at_once) for each in (OURS, STOCK))
            yield f"CPU, {name}, to stock", ratio(*on_one_core(options.rounds, *runs)), target


def scale(options: Namespace) -> Iterator[Row]:
    with serving(5000) as port:
        for name, small, large in (
            ("origins", (500, 3), (5000, 3)),
            ("queue", (1, 2000), (1, 20000)),
        ):
            sizes = [urls(port, *large), urls(port, *small)]
            runs = (partial(measure, OURS, urls=work, at_once=True) for work in sizes)
            seconds = side_by_side(options.rounds, "cpu", *runs)
            each = [1000 * total / len(work) for total, work in zip(seconds, sizes, strict=True)]
            yield f"CPU per request at ten times the {name}", ratio(*each, "ms"), "<= 1.2x"


def paused(options: Namespace) -> Iterator[Row]:
    with serving(2) as port:
        healthy, blocked = urls(port, 1, 3000), (f"http://{host(1)}:{port}/refuse", 100_000)
        for name, settings in (("in memory", OURS), ("with JOBDIR", OURS | {"JOBDIR": "job"})):
            results = [
                [measure(settings, urls=healthy, before=before) for before in (("", 0), blocked)]
                for _ in range(options.rounds)
            ]
            alone, beside = (median(pair[side]["wall"] for pair in results) for side in (0, 1))
            result = f"{alone / beside:.0%}, peak {results[0][1]['peak_mib']:.0f} MiB"
            yield f"Throughput beside 100,000 paused requests, {name}", result, ">= 90%"


def browser(options: Namespace) -> Iterator[Row]:
    work = "Rendering a page with 30 images, to ungated"
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        yield work, "skipped: no chromium on PATH", ""
        return
    args = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]
    rendering = {
        "CONCURRENT_REQUESTS": 1,
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium, "args": args},
    }
    with serving(1) as port:
        first, *rest = urls(port, 1, 21, "/gallery")
        arguments = {"urls": rest, "warm_up": [first], "meta": {"playwright": True}}
        runs = (partial(measure, each | rendering, **arguments) for each in (OURS, STOCK))
        seconds = side_by_side(options.rounds, "wall", *runs)
    yield work, ratio(*(total / len(rest) for total in seconds)), "<= 1.25x"
