"""Real crawls of real rate limiters: the share of the limit used, and the share refused."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from statistics import median
from threading import Lock
from typing import Any

from scrapy_rfc9309.testing import Hit, Reply, Site

from .child import OURS, STOCK, launch, measure, run_together
from .crawls import Row, ratio, sized
from .real_limiters import Limited, django_rest_framework, flask_limiter, haproxy, nginx, traefik


def _result(site: Limited, used: float) -> str:
    return f"{used:.1%} used; {site.refused} refused, {site.refused / len(site.hits):.1%}"


def announced(workers: int, size: int, window: int, windows: int) -> Row:
    """One page more than the windows hold, so that the wait after the last of them counts."""
    with (
        flask_limiter(f"{size} per {window} seconds", headers_enabled=True) as site,
        tempfile.TemporaryDirectory() as folder,
    ):
        settings = OURS | ({"RFC9309_STORE": "sqlite:///store.db"} if workers > 1 else {})
        urls = site.urls(size * windows + 1)
        run_together(settings, folder, [urls[n::workers] for n in range(workers)])
    used = (len(site.served) - 1) / size * window / (site.served[-1] - site.served[0])
    work = f"Flask-Limiter announces {size} in {window} s, workers: {workers}"
    return work, _result(site, used), ">= 95%, none"


def named_quotas(sizes: dict[str, int], window: int, windows: int) -> Row:
    """Each quota covers one folder of the same origin, and is named as GitHub names its own."""
    ends, left, lock = dict.fromkeys(sizes, 0.0), dict(sizes), Lock()

    def answer(hit: Hit) -> Reply:
        with lock:
            name, now = hit.path.split("/")[1], time.monotonic()
            if now >= ends[name]:
                ends[name], left[name] = now + window, sizes[name]
            left[name] -= 1
            fields = {
                "Resource": name,
                "Limit": sizes[name],
                "Remaining": max(left[name], 0),
                "Reset": math.ceil(ends[name] - now),
            }
            headers = {f"X-RateLimit-{key}": str(value) for key, value in fields.items()}
            return Reply(200 if left[name] >= 0 else 429, headers=headers)

    with Site("", {"*": answer}) as site:
        paths = [f"/{name}/{n}" for name, size in sizes.items() for n in range(size * windows + 1)]
        measure(OURS, urls=[site.url(path) for path in paths])
    shares = []
    for name in sizes:
        times = [hit.time for hit in site.pages if hit.path.startswith(f"/{name}/")]
        shares.append(f"{windows * window / (max(times) - min(times)):.1%}")
    result = f"{' and '.join(shares)} used; {len(site.pages) - len(paths)} refused"
    figures = " and ".join(map(str, sizes.values()))
    return f"Two named quotas on one origin, {figures} in {window} s", result, ">= 95% each, none"


def unannounced(size: int, window: int, windows: int) -> Row:
    with flask_limiter(f"{size} per {window} seconds") as site:
        measure(OURS, urls=site.urls(size * (windows - 1) + 1))
    used = (windows - 1) * window / (site.served[-1] - site.served[0])
    return f"Flask-Limiter, {size} in {window} s, unannounced", _result(site, used), ">= 90%, <= 5%"


def limit_req(program: str, status: int, pages: int, rate: int = 20) -> Row:
    with nginx(program, rate, 5, status) as site:
        measure(OURS, urls=site.urls(pages))
    used = pages / rate / (site.served[-1] - site.served[0])
    return f"nginx, {rate}/s, answering {status}", _result(site, used), ">= 85%, <= 2%"


def bad_urls(rounds: int, pages: int) -> Row:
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


def beside_stock(
    work: str, limiter: Callable[[], AbstractContextManager[Limited]], pages: int, **settings: Any
) -> Row:
    """Crawl a fresh limiter with stock Scrapy, and another with the add-on and `settings`."""
    results = []
    for name, chosen in (("stock", STOCK), ("add-on", OURS | settings)):
        with limiter() as site, tempfile.TemporaryDirectory() as folder:
            launch(chosen | {"LOG_LEVEL": "CRITICAL"}, folder, urls=site.urls(pages)).communicate()
        seconds = max(site.hits)[0] - min(site.hits)[0]
        results.append(f"{name}: {len(site.served)} pages, {site.refused} refused, {seconds:.1f} s")
    return f"{pages} pages behind {work}", "; ".join(results), "every page"


def _find(program: str) -> str | None:
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")


def _skipped(name: str) -> Row:
    return name, "skipped, because it is not installed", ""


def real(options: Namespace) -> Iterator[Row]:
    pages = sized(options, 100, 10)
    if program := _find("traefik"):
        yield beside_stock("Traefik, 10/s, burst 20", partial(traefik, program, 10, 20), pages)
    else:
        yield _skipped("Traefik")
    if program := _find("nginx"):
        yield beside_stock("nginx, 10/s, burst 20", partial(nginx, program, 10, 20, 503), pages)
    else:
        yield _skipped("nginx")
    if program := _find("haproxy"):
        answering = partial(partial, haproxy, program, 20, 10)
        recipe = {"recipe.ForbiddenIsRefusal": 570}
        work = "HAProxy, 20 in 10 s, answering"
        yield beside_stock(f"{work} 429", answering(429), pages)
        yield *beside_stock(f"{work} 403", answering(403), pages)[:2], "none; it warns"
        yield beside_stock(
            f"{work} 403, with the recipe", answering(403), pages, DOWNLOADER_MIDDLEWARES=recipe
        )
    else:
        yield _skipped("HAProxy")
    if find_spec("rest_framework"):
        throttle = partial(django_rest_framework, "60/minute")
        yield beside_stock("Django REST Framework, 60 a minute", throttle, pages)
    else:
        yield _skipped("Django REST Framework")


def limits(options: Namespace) -> Iterator[Row]:
    for workers in (1, 4):
        yield announced(workers, *sized(options, (200, 30, 3), (10, 1, 1)))
    yield named_quotas({"core": 100, "search": 30}, *sized(options, (18, 2), (1, 1)))
    if program := _find("nginx"):
        for status in (429, 503):
            yield limit_req(program, status, sized(options, 1200, 10))
    else:
        yield _skipped("nginx")
    yield unannounced(*sized(options, (120, 60, 9), (10, 1, 2)))
    yield bad_urls(options.rounds, sized(options, 1000, 40))
