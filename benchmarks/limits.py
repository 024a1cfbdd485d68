"""Real crawls of real rate limiters: the share of the limit used, and the share refused."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from statistics import median

from scrapy_rfc9309.testing import Reply, Site

from .child import OURS, STOCK, launch, measure
from .crawls import Row, ratio
from .real_limiters import Limited, flask_limiter, nginx


def _result(site: Limited, used: float) -> str:
    return f"{used:.1%} used; {site.refused} refused, {site.refused / len(site.hits):.1%}"


def announced(workers: int, size: int = 200, window: int = 30, windows: int = 3) -> Row:
    """One page more than the windows hold, so that the wait after the last of them counts."""
    with (
        flask_limiter(f"{size} per {window} seconds", headers_enabled=True) as site,
        tempfile.TemporaryDirectory() as folder,
    ):
        settings = OURS | ({"RFC9309_STORE": "sqlite:///store.db"} if workers > 1 else {})
        urls = site.urls(size * windows + 1)
        for worker in [launch(settings, folder, urls=urls[n::workers]) for n in range(workers)]:
            worker.communicate()
    used = (len(site.served) - 1) / size * window / (site.served[-1] - site.served[0])
    work = f"Flask-Limiter announces {size} in {window} s, workers: {workers}"
    return work, _result(site, used), ">= 95%, none"


def unannounced(size: int = 120, windows: int = 9) -> Row:
    with flask_limiter(f"{size} per minute") as site:
        measure(OURS, urls=site.urls(size * (windows - 1) + 1))
    used = (windows - 1) * 60 / (site.served[-1] - site.served[0])
    return f"Flask-Limiter, {size} a minute, unannounced", _result(site, used), ">= 90%, <= 5%"


def limit_req(program: str, status: int, rate: int = 20, pages: int = 1200) -> Row:
    with nginx(program, rate, 5, status) as site:
        measure(OURS, urls=site.urls(pages))
    used = pages / rate / (site.served[-1] - site.served[0])
    return f"nginx, {rate}/s, answering {status}", _result(site, used), ">= 85%, <= 2%"


def bad_urls(rounds: int, pages: int = 1000) -> Row:
    def seconds(settings: dict[str, object]) -> float:
        routes = {f"/{n}": Reply(429) for n in range(10, pages, 20)}
        healthy = pages - len(routes)
        served: list[float] = []
        with Site("", {**routes}) as site, tempfile.TemporaryDirectory() as folder:
            crawl = launch(settings, folder, urls=[site.url(f"/{n}") for n in range(pages)])
            while len(served) < healthy:
                ended = crawl.poll() is not None
                time.sleep(0.2)
                served = [hit.time for hit in site.pages if hit.status == 200]
                if ended and len(served) < healthy:
                    raise RuntimeError("the crawl did not fetch every healthy page")
            crawl.kill()  # it would go on retrying the others for minutes
            crawl.communicate()
        return served[-1] - served[0]

    ours, stock = (median(seconds({**each}) for _ in range(rounds)) for each in (OURS, STOCK))
    return f"{pages} pages, 5% always 429: healthy ones, to stock", ratio(ours, stock), "<= 3x"


def limits(options: Namespace) -> Iterator[Row]:
    yield announced(1)
    yield announced(4)
    if program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"):
        yield limit_req(program, 429)
        yield limit_req(program, 503)
    yield unannounced()
    yield bad_urls(options.rounds)
