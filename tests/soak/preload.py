"""Imports what workers need, once, in the process that they are forked from."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points

from scrapy.settings import default_settings

if product := os.environ.get("SOAK_PRODUCT"):
    sys.path.insert(0, product)

_COMPONENTS = [
    *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    *default_settings.SPIDER_MIDDLEWARES_BASE,
    *default_settings.EXTENSIONS_BASE,
    *default_settings.DOWNLOAD_HANDLERS_BASE.values(),
]
for name in [
    *(path.rpartition(".")[0] for path in _COMPONENTS),
    *(command.module for command in entry_points(group="scrapy.commands")),
    "scrapy.core.downloader.handlers._aiohttp",
    "scrapy.core.scheduler",
    "scrapy_redis.scheduler",
    "scrapy_rfc9309.components",
    "protego",
    f"{__package__}.worker",
]:
    with suppress(ImportError):  # not every release of Scrapy has each
        import_module(name)
gc.freeze()
