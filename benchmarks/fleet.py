"""What sharing a store costs, and how well a real crawl fills a site's limit."""

from __future__ import annotations

import asyncio
import multiprocessing
import shutil
import socket
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from scrapy_rfc9309._reports.audit.reader import read_log
from scrapy_rfc9309._stores.schema import PaceUpdate, save_pace
from scrapy_rfc9309._stores.sqlite import SQLiteStore
from scrapy_rfc9309.testing import Hit, Reply, Site

from .child import OURS, measure, run_together, whole_run
from .crawls import Row, cpu_seconds, medians, ratio, sized, urls
from .limiters import steady, token_bucket
from .server import serving

_GAP = 0.2
_ROUND_TRIP = 0.005
_IN_MEMORY = OURS | {"RFC9309_STORE": "memory://"}


@contextmanager
def shared_stores() -> Iterator[dict[str, str]]:
    stores = {"SQLite": "sqlite:///store.db"}
    if not shutil.which("redis-server"):
        yield stores
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as redis:
        try:
            next(line for line in redis.stdout or () if "Ready to accept" in line)
            yield stores | {"Redis": f"redis://127.0.0.1:{port}/0"}
        finally:
            redis.kill()


def _relay(listener: socket.socket, port: int | None) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                asyncio.get_running_loop().call_later(delay, sink.write, data)
        sink.close()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer, 0), copy(far_reader, writer, _ROUND_TRIP))

    async def serve() -> None:
        await (await asyncio.start_server(join, sock=listener)).serve_forever()

    asyncio.run(serve())


@contextmanager
def _at_a_distance(url: str) -> Iterator[str]:
    """Yield the address of the same Redis behind a relay that delays its answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = multiprocessing.Process(target=_relay, args=(listener, urlsplit(url).port))
        relay.start()
        try:
            yield f"redis://127.0.0.1:{listener.getsockname()[1]}/0"
        finally:
            relay.kill()
            relay.join()


def distant(options: Namespace) -> Iterator[Row]:
    if not shutil.which("redis-server"):
        return
    rounds, count = [], sized(options, 3000, 20)
    with serving(count) as port:
        run = partial(measure, urls=urls(port, count, 1))
        for _ in range(options.rounds):
            # A new Redis for each round, so that every origin is new to it.
            with shared_stores() as known, _at_a_distance(known["Redis"]) as url:
                rounds.append([run(OURS | {"RFC9309_STORE": url}), run(_IN_MEMORY)])
    result = f"{ratio(*medians('wall', rounds))}; CPU {ratio(*medians('cpu', rounds))}"
    yield "Time for 3,000 origins with Redis 5 ms away, to the memory store", result, "<= 1.3x"


def _four_workers(
    site: Site, store: str, pages: int, **settings: object
) -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        shared = OURS | settings | {"RFC9309_STORE": store, "RFC9309_AUDIT_LOG": "audit"}
        shares = [[site.url(f"/{worker}/{n}") for n in range(pages)] for worker in range(4)]
        run_together(shared, folder, shares)
        return [record for _, record in read_log(Path(folder, "audit"))]


def _store_pauses(folder: str, origins: int) -> None:
    with closing(SQLiteStore(f"{folder}/.scrapy/rfc9309.sqlite")) as store:
        for number in range(origins):
            store.run(save_pace(PaceUpdate(f"https://{number}.example", 3600, "429")))


def default_store(options: Namespace) -> Iterator[Row]:
    count = sized(options, 3000, 20)
    with serving(count) as port:
        for name, work in (
            ("one host, 3,000 pages", urls(port, 1, count)),
            ("3,000 hosts x 3 pages", urls(port, count, 3)),
        ):
            runs = (partial(measure, each, urls=work) for each in (OURS, _IN_MEMORY))
            result = ratio(*cpu_seconds(options.rounds, *runs))
            yield f"CPU with the default store, to memory: {name}", result, "<= 1.05x"
    with tempfile.TemporaryDirectory() as used:
        _store_pauses(used, sized(options, 100_000, 100))
        new, full = [], []
        for _ in range(sized(options, 3 * options.rounds, 1)):
            with tempfile.TemporaryDirectory() as empty:
                memory = whole_run(_IN_MEMORY, empty)
                new.append(whole_run(OURS, empty) - memory)
                full.append(whole_run(OURS, used) - memory)
    for name, longer in (("a new file", new), ("100,000 pauses", full)):
        result = f"{1000 * median(longer):+.0f} ms"
        yield f"Start and close with the default store, to memory: {name}", result, "< +100 ms"


def stores(options: Namespace) -> Iterator[Row]:
    yield from default_store(options)
    with shared_stores() as known, serving(1) as port:
        work = urls(port, 1, sized(options, 3000, 20))
        runs = (
            partial(measure, OURS | {"RFC9309_STORE": url}, urls=work)
            for url in ("memory://", *known.values())
        )
        memory, *others = cpu_seconds(options.rounds, *runs)
        for (name, url), seconds in zip(known.items(), others, strict=True):
            yield f"CPU with {name}, to the memory store", ratio(seconds, memory), "<= 1.1x"

            with Site(f"User-agent: *\nCrawl-delay: {_GAP}") as site:
                log = _four_workers(site, url, sized(options, 25, 2))
            sends = sorted(record["time"] for record in log if "gap" in record)
            least = min(later - earlier for earlier, later in pairwise(sends))
            used = _GAP * len(site.gaps) / sum(site.gaps)
            result = f"{used:.0%}; least gap {least:.3f} s sent, {min(site.gaps):.3f} s received"
            yield f"Four workers on Crawl-delay: {_GAP}, {name}", result, ">= 90%, never over"

            good, pages = Reply(delay=0.05), sized(options, 120, 6)
            with Site(
                "",
                {"*": [good] * (pages * 5 // 3) + [Reply(429, headers={"Retry-After": "1"}), good]},
            ) as site:
                log = _four_workers(site, url, pages, CONCURRENT_REQUESTS=1)
            heard = sorted(record["time"] for record in log if record["type"] == "pause")
            result = f"{1000 * (heard[-1] - heard[0]):.0f} ms, to {len(heard) - 1} workers"
            yield f"A pause reaches the others, {name}", result, "<= 100 ms"


def limit(options: Namespace) -> Iterator[Row]:
    admits, pages = token_bucket(steady(20)), sized(options, 1500, 15)

    def limited(hit: Hit) -> Reply:
        return Reply() if admits(hit.time) else Reply(429, headers={"Retry-After": "1"})

    with Site("", {"*": limited}) as site:
        measure(OURS, urls=[site.url(f"/{number}") for number in range(pages)])
    used, refused = pages / sum(site.gaps) / 20, 1 - pages / len(site.pages)
    result = f"{used:.0%} used, {refused:.1%} refused"
    yield f"{pages} pages from a real token bucket of 20/s", result, ">= 85%, <= 2%"
