"""Crawls that render in a real Chromium, which can reach nothing but loopback."""

import asyncio
import time

from scrapy_rfc9309.testing import Reply

from .support import Probe, crawl, need

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
ARGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]
RENDERED = {"playwright": True, "playwright_include_page": True}


def launch_options(**more):
    return {"executable_path": need("chromium"), **more, "args": ARGS + more.get("args", [])}


def script(source):
    return Reply(body=source, headers={"Content-Type": "text/javascript"})


async def eventually(holds, timeout=20):
    deadline = time.monotonic() + timeout
    while not holds() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


class Driver(Probe):
    drive = None

    async def parse(self, response):
        self.responses.append(response)
        if page := response.meta.get("playwright_page"):
            try:
                if self.drive:
                    await self.drive(page)
            finally:
                await page.close()


def render(requests, drive=None, *, meta=None, launch=None, spider=Driver, **settings):
    return crawl(
        requests,
        spider=spider,
        attributes={"drive": drive},
        meta=RENDERED | (meta or {}),
        **{
            "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
            "PLAYWRIGHT_LAUNCH_OPTIONS": launch_options(**launch or {}),
            **settings,
        },
    )
