"""One measured crawl, in a process of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import scrapy
from scrapy.exceptions import CloseSpider
from scrapy.settings import Settings

from scrapy_rfc9309._testing.process import crawl_to_end

STOCK = {"ROBOTSTXT_OBEY": True}
OURS = {"ADDONS": {"scrapy_rfc9309.Addon": 100}}
_QUIET = {"LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}


def peak_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _clocks() -> tuple[float, float]:
    """Return CPU time, and wall time less what was spent waiting for the core."""
    waited = int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return time.process_time(), time.monotonic() - waited


def _meet(folder: Path) -> None:
    (folder / str(os.getpid())).touch()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)


class Measured(scrapy.Spider):
    """Queues `before` and fetches `warm_up`, and then times `urls`."""

    name = "measured"
    urls: list[str]
    before: tuple[str, int] = ("", 0)
    warm_up: list[str] = []
    meta: dict[str, Any] = {}
    #: Fill the scheduler first. Loopback answers so fast that it may otherwise stay nearly empty.
    at_once = False
    #: A folder in which to wait for another crawl, so that both are timed over the same seconds.
    meet_in = ""
    done = 0

    async def start(self) -> AsyncIterator[scrapy.Request]:
        prefix, count = self.before
        for number in range(count):
            yield scrapy.Request(f"{prefix}{number}")
        for url in self.warm_up:
            await self.crawler.engine.download_async(scrapy.Request(url, meta=self.meta))
        if self.meet_in:
            _meet(Path(self.meet_in))
        self.began, self.began_at = _clocks(), time.monotonic()
        for url in self.urls:
            if self.at_once:
                self.crawler.engine.crawl(scrapy.Request(url, meta=self.meta))
            else:
                yield scrapy.Request(url, meta=self.meta)

    def parse(self, response: Any) -> None:
        self.done += 1
        if self.done == len(self.urls):
            cpu, own = (end - start for end, start in zip(_clocks(), self.began, strict=True))
            wall = time.monotonic() - self.began_at
            print(json.dumps({"cpu": cpu, "own_wall": own, "wall": wall, "peak_mib": peak_mib()}))
            raise CloseSpider


def launch(settings: dict[str, Any], folder: str, **arguments: Any) -> subprocess.Popen[str]:
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as job:
        json.dump([_QUIET | settings, arguments], job)
    return subprocess.Popen(
        [sys.executable, __file__, job.name], cwd=folder, stdout=subprocess.PIPE, text=True
    )


def measure(settings: dict[str, Any], **arguments: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        output = launch(settings, folder, **arguments).communicate()[0]
    if not output:
        raise RuntimeError("the crawl did not fetch every page")
    result: dict[str, float] = json.loads(output)
    return result


def run_together(settings: dict[str, Any], folder: str, shares: list[list[str]]) -> None:
    """Run a worker for each list of URLs."""
    workers = [launch(settings, folder, urls=share) for share in shares]
    outputs = [worker.communicate()[0] for worker in workers]
    if not all(outputs):
        raise RuntimeError("a worker did not fetch every page")


def whole_run(settings: dict[str, Any], folder: str) -> float:
    """Return the seconds from building a crawl that has nothing to fetch until it has closed."""
    return float(launch(settings, folder, urls=[]).communicate()[0])


if __name__ == "__main__":
    chosen, spider_arguments = json.loads(Path(sys.argv[1]).read_text())
    began = _clocks()[1]
    crawl_to_end(Settings(chosen | {"CLOSESPIDER_TIMEOUT": 600}), Measured, spider_arguments)
    if not spider_arguments["urls"]:
        print(_clocks()[1] - began)
