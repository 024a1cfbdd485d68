"""Memory at scale, each figure from a fresh process."""

from __future__ import annotations

import json
import multiprocessing
import tempfile
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from scrapy_rfc9309._base.bounds import Bounds
from scrapy_rfc9309._base.table import Table
from scrapy_rfc9309._reports.audit.database import Database
from scrapy_rfc9309._reports.audit.formats import render
from scrapy_rfc9309._reports.audit.report import make_report
from scrapy_rfc9309._robots.state import OriginState, origin_table
from scrapy_rfc9309._rules.policy import Policy
from scrapy_rfc9309._rules.status import RobotsFile

from .child import peak_mib
from .crawls import Row, ratio, sized


def _fresh(function: Callable[..., float], *arguments: Any) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _visit(count: int) -> Table[OriginState]:
    origins = origin_table(Bounds().idle_origin_bytes)
    for number in range(count):
        state = origins[f"https://site{number}.example"]
        body = b"User-agent: *\n" + b"".join(b"Disallow: /%d/%d\n" % (number, n) for n in range(12))
        state.robots.succeed(RobotsFile(f"{state.origin}/robots.txt", 200, body), 0, 86400)
        state.policies["bot",] = Policy(("bot",), state.robots, [])
        origins.resize(state.origin, state)
    return origins


def _kib_per_origin(count: int) -> float:
    tracemalloc.start()
    origins = _visit(count)
    return tracemalloc.get_traced_memory()[0] / len(origins) / 1024


def _growth_mib(count: int) -> float:
    before = peak_mib()
    _visit(count)
    return peak_mib() - before


def _report_mib(origins: int, requests: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "audit.jsonl")
        with path.open("w") as log:

            def write(kind: str, time: float, **fields: object) -> None:
                print(json.dumps({"type": kind, "run": "a", "time": time, **fields}), file=log)

            write("start", 0, format=1, responses=True)
            entry = {"rate": "1/s; 50000/day", "concurrency": 1, "per": "origin"}
            write("limit", 0, number=0, name="RFC9309_LIMITS[0]", entry=entry)
            for number in range(requests):
                origin = f"https://site{number % origins}.example"
                about = {"origin": origin, "url": f"{origin}/{number}"}
                write("decision", number, verdict="allowed", **about)
                write("send", number, gap=1, clock="*", limits={"0": ""}, **about)
                write("response", number + 0.5, via="http", status=200, **about)
            write("close", requests, reason="finished")
        with closing(Database()) as db:
            db.load([path])
            sum(map(len, render(make_report(db), "html", db)))
    return peak_mib()


def memory(options: Namespace) -> Iterator[Row]:
    part = sized(options, 1, 1000)
    sizes = [_fresh(_kib_per_origin, count // part) for count in (10_000, 1000)]
    yield "Memory per origin at ten times the origins", ratio(*sizes, "KiB"), "<= 1.2x"
    growth = _fresh(_growth_mib, 10**6 // part)
    yield "The state of a million origins", f"{growth:.0f} MiB", "about 64 MiB"
    for origins in (10, 100_000):
        result = f"peak {_fresh(_report_mib, origins, 333_334 // part):.0f} MiB"
        yield f"Report on a million records of {origins} origins", result, "< 200 MiB"
