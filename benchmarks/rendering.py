"""Rendering on loopback, beside ungated scrapy-playwright."""

from __future__ import annotations

import os
import shutil
from argparse import Namespace
from collections.abc import Iterator

from .child import OURS, STOCK, measure
from .crawls import Row, medians, ratio, urls
from .server import serving

_ROUNDS = 9  # a browser's times vary too much for fewer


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
        # A browser needs every core, so these take turns.
        rounds = [
            [measure(each | rendering, **arguments) for each in (OURS, STOCK)]
            for _ in range(max(options.rounds, _ROUNDS))
        ]
    yield work, ratio(*(total / len(rest) for total in medians("wall", rounds))), "<= 1.10x"
