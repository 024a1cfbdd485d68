"""The PLAYWRIGHT_BROWSER_PROVIDER, which extends the project's own."""

from __future__ import annotations

import asyncio
from typing import Any

from ..._base.internals import crawler_of_calling_handler
from .extension import crawl_of
from .settings import fallback

_DEFAULT = "scrapy_playwright.provider.PlaywrightBrowserProvider"


class BrowserProvider:
    """Builds the project's own provider, extended so that every browser is gated."""

    def __new__(cls, config: Any) -> Any:
        # Imported here, so that a crawl which does not use Playwright never imports it.
        from ..._browser.guard import Guard
        from ..._browser.provider import make_provider
        from ..._browser.renderer import Renderer

        crawler = crawler_of_calling_handler()
        crawl = crawl_of(crawler)
        renderer = crawl.downloads.renderer
        if not isinstance(renderer, Renderer):  # its http and https handlers share one
            assert isinstance(crawl.loop, asyncio.AbstractEventLoop)
            guard = Guard(
                crawl.admission,
                crawl.identity,
                crawl.log,
                crawl.loop,
                crawl.bounds,
                crawl.config.browser_relay,
            )
            renderer = Renderer(guard, crawler.settings, crawler.stats)
            crawl.downloads.use_renderer(renderer)
        own = fallback(crawler.settings, "PLAYWRIGHT_BROWSER_PROVIDER", _DEFAULT)
        return make_provider(renderer, own, config)
