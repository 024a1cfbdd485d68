"""The project's own limits: how fully a rate is used, and what they cost other requests."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from scrapy_rfc9309._reports.audit.database import Database
from scrapy_rfc9309._reports.audit.report import make_report

from .child import OURS, measure, run_together
from .crawls import Row, beside, cpu_seconds, ratio, sized, urls
from .fleet import shared_stores
from .real_limiters import flask_limiter
from .server import host, serving


def _rate(options: Namespace, name: str, store: str, workers: int) -> Row:
    """One page more than the windows hold, so that the wait after the last of them counts."""
    size, window, windows = sized(options, (100, 10, 3), (10, 1, 1))
    rate = f"{size} per {window} seconds"
    settings = OURS | {
        "RFC9309_LIMITS": [{"path": "/page/", "rate": rate}],
        "RFC9309_STORE": store,
        "RFC9309_AUDIT_LOG": "audit",
    }
    with (
        flask_limiter(rate, strategy="moving-window") as site,
        tempfile.TemporaryDirectory() as folder,
    ):
        work = site.urls(size * windows + 1)
        run_together(settings, folder, [work[n::workers] for n in range(workers)])
        with closing(Database()) as db:
            db.load([Path(folder, "audit")])
            (reported,) = make_report(db)["limits"]
    used = windows * window / (site.served[-1] - site.served[0])
    result = f"{used:.1%} used; {site.refused} refused; at most {reported['most']} in a window"
    return f"{rate}, as Flask-Limiter counts, {name}", result, ">= 97%, none, never over"


def contracts(options: Namespace) -> Iterator[Row]:
    with shared_stores() as stores:
        yield _rate(options, "one worker", stores["SQLite"], 1)
        for name, store in stores.items():
            yield _rate(options, f"four workers on {name}", store, 4)
    with serving(1) as port:
        work = urls(port, 1, sized(options, 3000, 30))
        entries = [{"host": f"site{n}.example", "rate": "1/s"} for n in range(50)]
        entries += [{"path": f"/section{n}/", "rate": "1/s"} for n in range(50)]
        each = OURS | {"RFC9309_LIMITS": entries}, OURS
        seconds = cpu_seconds(options.rounds, *(partial(measure, one, urls=work) for one in each))
        yield "CPU with 100 entries that do not match, to none", ratio(*seconds), "<= 1.01x"

        settings = OURS | {"RFC9309_LIMITS": [{"path": "/search/", "rate": "1 per 30 minutes"}]}
        result = beside(options, settings, work, f"http://{host(0)}:{port}/search/")
        yield "Throughput beside 100,000 requests that wait on one route", result, ">= 95%"
