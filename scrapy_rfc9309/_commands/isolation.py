"""The project's settings, without what would write files or reach the project's services."""

from __future__ import annotations

import argparse
from typing import Any

from scrapy.settings import BaseSettings, Settings, default_settings
from scrapy.utils.misc import load_object

from .._testing.confinement import FINAL as FINAL
from .._testing.runner import NOTHING_KEPT

_STOCK = ("DUPEFILTER_CLASS", "SCHEDULER", "STATS_CLASS")
_OFF: dict[str, Any] = {
    **NOTHING_KEPT,
    "AUTOTHROTTLE_ENABLED": False,
    "DOWNLOAD_DELAY": 0,
    "DOWNLOAD_SLOTS": {},
    "ITEM_PIPELINES": {},
    "MEMUSAGE_ENABLED": False,
    "PLAYWRIGHT_CONTEXTS": {},
    "STATSMAILER_RCPTS": [],
    **dict.fromkeys((name for name in dir(default_settings) if name.startswith("CLOSESPIDER_")), 0),
}


def isolated(settings: Settings, opts: argparse.Namespace, *addons: Any) -> Settings:
    """Return a copy in which `addons` run after the project's own, and then `Isolation`."""
    settings = settings.copy()
    theirs = settings.getdict("ADDONS")
    known = {load_object(key) for key, order in theirs.items() if order is not None}
    extra = [addon for addon in dict.fromkeys([*addons, Isolation]) if addon not in known]
    settings.set("ADDONS", theirs | {addon: 10**9 + n for n, addon in enumerate(extra)}, FINAL)
    settings.set("LOG_ENABLED", bool(opts.loglevel), FINAL)
    settings.setdict({"LOG_FILE": None, "LOG_STDOUT": False, "RFC9309_MODE": "enforce"}, FINAL)
    return settings


def add_middleware(settings: BaseSettings, middleware: type, order: float) -> None:
    middlewares = settings.getdict("DOWNLOADER_MIDDLEWARES")
    settings.set("DOWNLOADER_MIDDLEWARES", middlewares | {middleware: order}, FINAL)


class Isolation:
    """An add-on, so that it also catches what other add-ons set."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_OFF | {name: getattr(default_settings, name) for name in _STOCK}, FINAL)
        for name in ("EXTENSIONS", "SPIDER_MIDDLEWARES"):
            components = settings.getdict(name).items()
            kept = {key: order for key, order in components if order is None or _is_harmless(key)}
            settings.set(name, kept, FINAL)


def _is_harmless(component: Any) -> bool:
    found = load_object(component)
    ours = any(
        each.__module__.startswith("scrapy_rfc9309.") for each in getattr(found, "__mro__", ())
    )
    return ours or found.__module__.startswith("scrapy.")
