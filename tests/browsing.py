"""Crawls that render in a real browser, which can reach nothing but loopback."""

import asyncio
import os
import time

import scrapy

from scrapy_rfc9309.testing import Reply

from .support import ROOT, Probe, crawl, need

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
ARGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]
FIREFOX_PREFS = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "browser.topsites.contile.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.url": "",
    "messaging-system.rsexperimentloader.enabled": False,
    "network.captive-portal-service.enabled": False,
    "security.OCSP.enabled": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
BOTH_HANDLERS = {"http": HANDLER, "https": HANDLER}
RENDERED = {"playwright": True, "playwright_include_page": True}


def launch_options(**more):
    need("chromium")
    program = str(ROOT / "tests" / "chromium.sh")
    return {"executable_path": program, **more, "args": ARGS + more.get("args", [])}


def firefox_options(**more):
    """Mozilla's own build, driven over WebDriver BiDi."""
    return {
        "channel": "moz-firefox",
        "executable_path": need("firefox"),
        "env": os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # or it ignores that pref
        **more,
        "firefox_user_prefs": FIREFOX_PREFS | more.get("firefox_user_prefs", {}),
    }


def in_context(url, name, **options):
    meta = {"playwright_context": name, "playwright_context_kwargs": options}
    return scrapy.Request(url, meta=RENDERED | meta)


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
    firefox = settings.get("PLAYWRIGHT_BROWSER_TYPE") == "firefox"
    options = firefox_options if firefox else launch_options
    # Each handler starts Playwright's driver, which costs as much as starting the browser.
    tls = any(getattr(each, "url", each).startswith("https:") for each in requests)
    return crawl(
        requests,
        spider=spider,
        attributes={"drive": drive},
        meta=RENDERED | (meta or {}),
        **{
            "DOWNLOAD_HANDLERS": BOTH_HANDLERS if tls else {"http": HANDLER},
            "PLAYWRIGHT_LAUNCH_OPTIONS": options(**launch or {}),
            **settings,
        },
    )
