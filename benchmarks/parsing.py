"""`Rules` beside Protego, on generated files or a folder of real ones."""

from __future__ import annotations

import gc
import itertools
import random
import re
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from protego import Protego

from scrapy_rfc9309 import Rules

from .crawls import Row, ratio, sized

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


def _hostile_files(chance: random.Random) -> Iterator[tuple[str, bytes, str]]:
    """Yield a name, 500 KiB of rules that all nearly match, and a path of Scrapy's longest."""

    def word(length: int) -> str:
        return "".join(chance.choices("ab", k=length))

    run, mixed = "a" * 2000, word(2000)
    shapes: dict[str, tuple[Callable[[int], str], str]] = {
        "short runs": (lambda n: f"/*a*a*a*a*a*a*b{n}", f"/b{run}"),
        "900 stars a rule": (lambda n: "/" + "*a" * (800 + n % 100) + "*b", f"/b{run}"),
        "30 stars a rule": (lambda n: f"/*{'*'.join(word(30))}*c", f"/c{mixed}"),
        "near misses": (lambda n: f"/*{'a' * (n % 40)}b{'a' * (n // 40 % 20)}ba", f"/{run}b"),
        "long near misses": (lambda n: f"/*{'a' * (200 + n % 500)}baa", f"/{run}"),
        "two letters": (lambda n: f"/*{word(22)}", f"/{mixed}"),
        "pieces out of order": (lambda n: f"/*{word(7)}*{word(7)}*c", f"/c{mixed}"),
        "one rule repeated": (lambda n: "/*aab*c", f"/c{run}b"),
        "escaped slashes": (lambda n: f"/*%2F{word(14)}%2F", f"/{'%2F' * 300}?{mixed[:1100]}"),
        "several spellings": (lambda n: f"/*{word(14)}\xe9%a*c", f"/c{mixed}"),
        "characters to escape": (lambda n: f"/*''{n}'", "/" + "'" * 2000),
        "nested prefixes": (lambda n: f"/{'a' * (n % 1000)}", f"/{run}"),
    }
    for name, (rule, path) in shapes.items():
        body = bytearray(b"User-agent: *\n")
        for number in itertools.count():
            line = f"Allow:{rule(number)}\n".encode("latin-1")
            if len(body) + len(line) > 512_000:
                break
            body += line
        yield name, bytes(body), path


def _hostile(chance: random.Random) -> Iterator[Row]:
    for name, body, path in _hostile_files(chance):
        ours, theirs = _ours(body), _theirs(body)
        pairs = [
            _best_seconds(
                partial(ours.decide, url), partial(theirs.can_fetch, url, AGENT), rounds=3
            )
            # With a dot segment, we judge the URL twice.
            for url in (f"https://example.com{path}", f"https://example.com{path}/./")
        ]
        result = ratio(*(1e3 * seconds for seconds in max(pairs)), "ms")
        yield f"Worst decision in a hostile 500 KiB file: {name}", result, "<= 50 ms, or 2x"


def _urls(chance: random.Random, body: bytes, count: int, every: int = 4) -> list[str]:
    """One in `every` comes from the file's own rules, and a quarter have a query."""
    own = re.findall(r"(?i)allow: *(/[!-~]*)", body.decode("latin-1")) or ["/"]
    paths = (
        chance.choice(own).replace("*", "x").rstrip("$") if n % every == 0 else _path(chance)
        for n in range(count)
    )
    return [f"https://example.com{p}{'?page=2&q=a' * (n % 4 == 1)}" for n, p in enumerate(paths)]


def _ours(body: bytes) -> Any:
    return Rules.parse(body, AGENT)


def _theirs(body: bytes) -> Any:
    return Protego.parse(body.decode("utf-8-sig", "ignore"))  # as Scrapy does


def _best_seconds(*works: Callable[[], object], rounds: int = 7) -> list[float]:
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for side, work in enumerate(works):
            start = time.process_time()
            work()
            best[side] = min(best[side], time.process_time() - start)
    return best


def _decisions(bodies: list[bytes], urls: list[list[str]], rounds: int = 7) -> list[float]:
    """Return the microseconds that a decision takes us and Protego.

    A crawl asks about each URL once, so each round is a first pass over newly parsed files.
    """

    def ours(asked: list[tuple[Any, str]]) -> object:
        return [rules.decide(url).allowed for rules, url in asked]

    def theirs(asked: list[tuple[Any, str]]) -> object:
        return [rules.can_fetch(url, AGENT) for rules, url in asked]

    best = [float("inf")] * 2
    for _ in range(rounds):
        for side, (parse, ask) in enumerate([(_ours, ours), (_theirs, theirs)]):
            parsed = zip(map(parse, bodies), urls, strict=True)
            asked = [(rules, url) for rules, own in parsed for url in own]
            gc.collect()  # what parsing left behind is not a decision's cost
            start = time.process_time()
            ask(asked)
            best[side] = min(best[side], 1e6 * (time.process_time() - start) / len(asked))
    return best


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
    yield f"{name}: decision, first pass", ratio(*_decisions(bodies, urls), "us"), "<= 0.3x"
    urls = [_urls(chance, body, 40, every=1) for body in bodies]
    result = ratio(*_decisions(bodies, urls), "us")
    yield f"{name}: the same, if each URL comes from a rule", result, "<= 0.3x"
    url = "https://example.com/page"
    ours = _retained_kib(bodies, _ours, lambda rules: rules.decide(url))
    theirs = _retained_kib(bodies, _theirs, lambda rules: rules.can_fetch(url, AGENT))
    yield f"{name}: retained memory", ratio(ours, theirs, "KiB"), "<= 0.5x"


def parsing(options: Namespace) -> Iterator[Row]:
    chance = random.Random(0)
    bodies = [_ordinary_file(chance) for _ in range(sized(options, 500, 5))]
    yield from _ordinary("Generated files", bodies, chance)
    if options.files:
        bodies = [path.read_bytes() for path in sorted(Path(options.files).iterdir())]
        yield from _ordinary(f"{len(bodies)} real files", bodies, chance)
    for name, shape in (("plain", "{}-{}"), ("wildcard", "/*{}*-{}.html$")):
        body = _large_file(chance, shape)
        count, rounds = sized(options, (200, 3), (5, 1))
        result = ratio(*_decisions([body], [_urls(chance, body, count)], rounds), "us")
        yield f"Decision in 500 KiB of {name} rules", result, "<= 0.02x"
    yield from islice(_hostile(chance), sized(options, None, 1))
