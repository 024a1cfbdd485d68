"""`Rules` beside Protego, on generated files or a folder of real ones."""

from __future__ import annotations

import gc
import random
import re
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from protego import Protego

from scrapy_rfc9309 import Rules

from .crawls import Row, ratio

AGENT = "ExampleBot"
_WORDS = ["admin", "cart", "search", "user", "tag", "news", "print", "api", "wp-content", "feed"]


def _path(chance: random.Random) -> str:
    parts = (chance.choice(_WORDS) + str(chance.randrange(99)) for _ in range(chance.randint(1, 3)))
    return "/" + "/".join(parts)


def _ordinary_file(chance: random.Random) -> bytes:
    lines = ["# robots.txt"]
    for agent in ["*", *chance.sample(["Googlebot", "bingbot", "GPTBot"], chance.randint(0, 3))]:
        lines.append(f"\nUser-agent: {agent}")
        for _ in range(1 + int(chance.expovariate(1 / 10))):
            shape = chance.choices(["{}", "{}/", "/*{}", "{}*.pdf$", "{}?id="], [9, 8, 1, 1, 1])[0]
            field = "Allow" if chance.random() < 0.1 else "Disallow"
            lines.append(f"{field}: {shape.format(_path(chance))}")
    return "\n".join([*lines, "Sitemap: https://example.com/sitemap.xml"]).encode()


def _large_file(chance: random.Random, shape: str) -> bytes:
    lines = (f"Disallow: {shape.format(_path(chance), n)}\n" for n in range(30_000))
    return ("User-agent: *\n" + "".join(lines))[:512_000].rpartition("\n")[0].encode()


def _urls(chance: random.Random, body: bytes, count: int) -> list[str]:
    """A quarter come from the file's own rules, and a quarter have a query."""
    own = re.findall(r"(?i)allow: *(/[!-~]*)", body.decode("latin-1")) or ["/"]
    paths = (
        chance.choice(own).replace("*", "x").rstrip("$") if n % 4 == 0 else _path(chance)
        for n in range(count)
    )
    return [f"https://example.com{p}{'?page=2&q=a' * (n % 4 == 1)}" for n, p in enumerate(paths)]


def _ours(body: bytes) -> Any:
    return Rules.parse(body, AGENT)


def _theirs(body: bytes) -> Any:
    return Protego.parse(body.decode("utf-8-sig", "ignore"))  # as Scrapy does


def _best_seconds(*works: Callable[[], object]) -> list[float]:
    best = [float("inf")] * len(works)
    for _ in range(7):
        for side, work in enumerate(works):
            start = time.process_time()
            work()
            best[side] = min(best[side], time.process_time() - start)
    return best


def _decisions(bodies: list[bytes], urls: list[list[str]]) -> list[float]:
    """Return the microseconds that a decision takes us and Protego."""
    ours, theirs = (
        [(parsed, url) for parsed, own in zip(map(parse, bodies), urls, strict=True) for url in own]
        for parse in (_ours, _theirs)
    )
    seconds = _best_seconds(
        lambda: [rules.decide(url).allowed for rules, url in ours],
        lambda: [rules.can_fetch(url, AGENT) for rules, url in theirs],
    )
    return [1e6 * each / len(ours) for each in seconds]


def _retained_kib(
    bodies: list[bytes], parse: Callable[[bytes], Any], use: Callable[[Any], Any]
) -> float:
    tracemalloc.start()
    kept = [parse(body) for body in bodies]
    for each in kept:
        use(each)
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / len(bodies) / 1024


def _ordinary(name: str, bodies: list[bytes], chance: random.Random) -> Iterator[Row]:
    seconds = _best_seconds(lambda: [*map(_ours, bodies)], lambda: [*map(_theirs, bodies)])
    each = [1e6 * total / len(bodies) for total in seconds]
    yield f"{name}: parse, to Protego", ratio(*each, "us"), "<= 0.5x"
    urls = [_urls(chance, body, 40) for body in bodies]
    yield f"{name}: decision", ratio(*_decisions(bodies, urls), "us"), "<= 0.4x"
    url = "https://example.com/page"
    ours = _retained_kib(bodies, _ours, lambda rules: rules.decide(url))
    theirs = _retained_kib(bodies, _theirs, lambda rules: rules.can_fetch(url, AGENT))
    yield f"{name}: retained memory", ratio(ours, theirs, "KiB"), "<= 0.5x"


def parsing(options: Namespace) -> Iterator[Row]:
    chance = random.Random(0)
    yield from _ordinary("Generated files", [_ordinary_file(chance) for _ in range(500)], chance)
    if options.files:
        bodies = [path.read_bytes() for path in sorted(Path(options.files).iterdir())]
        yield from _ordinary(f"{len(bodies)} real files", bodies, chance)
    for name, shape in (("plain", "{}-{}"), ("wildcard", "/*{}*-{}.html$")):
        body = _large_file(chance, shape)
        result = ratio(*_decisions([body], [_urls(chance, body, 200)]), "us")
        yield f"Decision in 500 KiB of {name} rules", result, "<= 0.02x"
