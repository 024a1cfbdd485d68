"""A job with many waiting origins, stopped and resumed under the usual limit on open files."""

from __future__ import annotations

import asyncio
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import scrapy
from scrapy.crawler import AsyncCrawlerProcess

_SETTINGS = {
    "ADDONS": {"scrapy_rfc9309.Addon": 100},
    "JOBDIR": "job",
    "LOG_LEVEL": "ERROR",
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class Broad(scrapy.Spider):
    name = "broad"
    urls: list[str]
    #: Seconds for which each origin's request waits.
    delay: float

    async def start(self) -> AsyncIterator[scrapy.Request]:
        for url in self.urls:
            yield scrapy.Request(url, meta={"robots_delay": self.delay})
        print("queued", flush=True)

    def parse(self, response: Any) -> None:
        return None


async def stop_and_resume(
    origins: int, limit: int, delay: float, **settings: Any
) -> dict[str, Any]:
    """Queue a waiting request for each origin, press Ctrl-C, and resume. Connections stay open."""
    pages: Counter[bytes] = Counter()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.split()[1] != b"/robots.txt":
                    pages[head.partition(b"Host: ")[2].split()[0]] += 1
                writer.write(_REPLY)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    urls = [f"http://site{number}.localhost:{port}/page" for number in range(origins)]
    most_open, errors = 0, ""

    async def run(folder: str, urls: list[str]) -> float:
        nonlocal most_open, errors
        job, output, log = (Path(folder, name) for name in ("job.json", "output", "log"))
        job.write_text(json.dumps([_SETTINGS | settings, limit, urls, delay]))
        with output.open("w") as stdout, log.open("w") as stderr:
            command = [sys.executable, __file__, str(job)]
            process = subprocess.Popen(command, cwd=folder, stdout=stdout, stderr=stderr)
        stopped_at = 0.0
        try:
            while process.poll() is None:
                with suppress(OSError):
                    most_open = max(most_open, len(os.listdir(f"/proc/{process.pid}/fd")))
                if urls and not stopped_at and output.read_text():
                    stopped_at = time.monotonic()
                    process.send_signal(signal.SIGINT)
                await asyncio.sleep(0.05)
        finally:
            process.kill()
        errors += log.read_text()
        return time.monotonic() - stopped_at

    with tempfile.TemporaryDirectory() as folder:
        stop = await run(folder, urls)
        kept = origins - len(pages)
        await run(folder, [])
    server.close()
    once = sum(count == 1 for count in pages.values())
    return {"kept": kept, "once": once, "most_open": most_open, "stop": stop, "errors": errors}


def jobs(options: Namespace) -> Iterator[tuple[str, str, str]]:
    origins, delay = (30, 1) if options.quick else (20_000, 90)
    found = asyncio.run(stop_and_resume(origins, 1024, delay))
    result = (
        f"{found['kept']:,} waiting at the stop, which took {found['stop']:.1f} s; "
        f"{found['once']:,} pages arrived once; at most {found['most_open']} files open"
    )
    if found["errors"]:
        result += f"; logged {found['errors'].splitlines()[0]}"
    yield "20,000 waiting origins stopped and resumed, limit of 1,024 files", result, "every page"


if __name__ == "__main__":
    chosen, most_files, start_urls, seconds = json.loads(Path(sys.argv[1]).read_text())
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    socket.gethostbyname = lambda name: "127.0.0.1"  # not every resolver knows *.localhost
    crawling = AsyncCrawlerProcess(chosen)
    crawling.crawl(Broad, urls=start_urls, delay=seconds)
    crawling.start()
