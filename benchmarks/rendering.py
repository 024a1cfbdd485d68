"""Rendering on loopback, beside ungated scrapy-playwright."""

from __future__ import annotations

import os
import shutil
from argparse import Namespace
from base64 import b64decode
from collections.abc import Iterator

from scrapy_rfc9309.testing import Reply, Site

from .child import OURS, STOCK, measure
from .crawls import Row, medians, ratio, sized, urls
from .server import serving

_ROUNDS = 9  # a browser's times vary too much for fewer
_ARGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]
_PIXEL = b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
_IMAGE = Reply(body=_PIXEL, headers={"Content-Type": "image/gif"})


def _compare(chromium: str, pages: list[str], rounds: int) -> str:
    rendering = {
        "CONCURRENT_REQUESTS": 1,
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium, "args": _ARGS},
    }
    arguments = {"urls": pages[1:], "warm_up": pages[:1], "meta": {"playwright": True}}
    results = []
    for number in range(rounds):
        # A browser needs every core, so the two take turns, and at going first too.
        order = -1 if number % 2 else 1
        pair = [measure(each | rendering, **arguments) for each in (OURS, STOCK)[::order]]
        results.append(pair[::order])
    return ratio(*(total / len(pages[1:]) for total in medians("wall", results)))


def browser(options: Namespace) -> Iterator[Row]:
    work = "Rendering a page with 30 images, to ungated"
    rounds, count = sized(options, (max(options.rounds, _ROUNDS), 21), (1, 3))
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        yield work, "skipped: no chromium on PATH", ""
        return
    with serving(1) as port:
        yield work, _compare(chromium, urls(port, 1, count, "/gallery"), rounds), "<= 1.10x"
    # These need Chromium's Network events too, or their refusals could go unseen.
    with Site("", {"*": _IMAGE}, host="127.0.0.2") as images:
        markup = "".join(f"<img src={images.url(f'/{number}')}>" for number in range(30))
        with Site("", {"*": markup}) as site:
            pages = [site.url(f"/{number}") for number in range(count)]
            yield "The same, with images from another origin", _compare(chromium, pages, rounds), ""
