"""The extension that owns a crawl's gate and throttle."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy.crawler import Crawler

from .._browser import gate_browsers
from .crawl import Crawl
from .log import Log

if TYPE_CHECKING:
    from typing_extensions import Self

#: A setting by which the add-on shows that it has run.
INSTALLED = "_RFC9309_INSTALLED"
SET_UP = 'The whole set-up is ADDONS = {"scrapy_rfc9309.Addon": 100}.'


class ThrottleExtension:
    """Honours 429, Retry-After and Crawl-delay. `Addon` enables it."""

    def __init__(self, crawler: Crawler) -> None:
        try:
            if not crawler.settings.getbool(INSTALLED):
                raise ValueError(f"ThrottleExtension cannot be enabled by hand. {SET_UP}")
            self._crawl = Crawl(crawler)
            gate_browsers(self._crawl)
        except Exception as error:
            # Some ways of starting a crawl show the exception late, or not at all.
            Log(crawler).error(f"The crawl cannot start: {error}")
            raise

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


def crawl_of(crawler: Crawler) -> Crawl:
    extension = crawler.get_extension(ThrottleExtension)
    if extension is None:
        raise ValueError(f"This needs scrapy_rfc9309.Addon, which is not enabled. {SET_UP}")
    return extension._crawl
