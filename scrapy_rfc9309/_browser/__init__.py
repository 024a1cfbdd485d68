"""The same gate and throttle for scrapy-playwright, which is imported only once it is in use."""

from __future__ import annotations

from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object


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
