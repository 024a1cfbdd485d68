"""The same gate and throttle for scrapy-playwright, which is imported only once it is in use."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

if TYPE_CHECKING:
    from .._crawl.crawl import Crawl

_PROVIDER = "PLAYWRIGHT_BROWSER_PROVIDER"


def gate_browsers(crawl: Crawl) -> None:
    """Stand in for the browser provider. This runs after all add-ons, so none can undo it."""
    try:
        if find_spec("scrapy_playwright") is None:
            return
    except (ImportError, ValueError):
        return
    settings = crawl.crawler.settings
    configured = settings[_PROVIDER] or "scrapy_playwright.provider.PlaywrightBrowserProvider"

    def gated_provider(config: Any) -> Any:
        from .provider import make_provider

        return make_provider(crawl, configured, config)

    settings.set(_PROVIDER, gated_provider, settings.getpriority(_PROVIDER) or 0)
    if rendering_schemes(settings) and find_spec("scrapy_playwright.provider") is None:
        raise RuntimeError("Gating a browser needs scrapy-playwright 0.0.48 or later")


def rendering_schemes(settings: BaseSettings) -> set[str]:
    handlers = settings.getwithbase("DOWNLOAD_HANDLERS")
    return {scheme for scheme in ("http", "https") if is_playwright(handlers.get(scheme))}


def is_playwright(handler: Any) -> bool:
    if not handler or (isinstance(handler, str) and handler.startswith("scrapy.")):
        return False
    try:
        classes = load_object(handler).__mro__
    except Exception:  # Scrapy reports a handler that does not load
        return False
    return any(each.__module__ == "scrapy_playwright.handler" for each in classes)
