import os
import shutil

import scrapy

from ..sites import start_sites
from .site import SiteSpider

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"


class RenderedSpider(SiteSpider):
    """Renders one page. Nothing here is for the add-on: it finds the browser by itself."""

    name = "rendered"
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {
            # With neither, Playwright looks for the Chromium that it installs itself.
            "executable_path": os.environ.get("CHROMIUM") or shutil.which("chromium"),
        },
    }

    async def start(self):
        url = self.url or start_sites()["shop"].url("/app")
        yield scrapy.Request(url, errback=self.refused, meta={"playwright": True})

    def parse(self, response):
        yield {"outcome": "fetched", "url": response.url, "why": ""}
