"""The crawl's log. Every line passes here, so none holds a secret or a control character."""

from __future__ import annotations

import logging
from functools import partialmethod

from scrapy.crawler import Crawler

from .masking import masked
from .text import printable

logger = logging.getLogger("scrapy_rfc9309")


class Log:
    def __init__(self, crawler: Crawler, prefix: str = "") -> None:
        self._crawler, self._prefix = crawler, prefix

    def write(self, level: int, *lines: str) -> None:
        if logger.isEnabledFor(level):
            message = "\n  ".join(printable(masked(line)) for line in lines)
            logger.log(level, "%s%s", self._prefix, message, extra={"spider": self._crawler.spider})

    debug = partialmethod(write, logging.DEBUG)
    info = partialmethod(write, logging.INFO)
    warning = partialmethod(write, logging.WARNING)
    error = partialmethod(write, logging.ERROR)
