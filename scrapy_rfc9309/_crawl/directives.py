"""The spider middleware behind RFC9309_PAGE_DIRECTIVES."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware

from .asking import robots_directives
from .extension import crawl_of

_EXEMPT = "dont_obey_page_directives"


class PageDirectivesMiddleware(BaseSpiderMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = crawl_of(crawler)
        self._enforced = self._crawl.config.page_directives
        if not self._enforced:
            raise NotConfigured
        self._in_force: WeakKeyDictionary[Response, frozenset[str]] = WeakKeyDictionary()

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        return request if request.meta.get(_EXEMPT) or self._keeps("nofollow", response) else None

    def get_processed_item(self, item: Any, response: Response | None) -> Any:
        return item if item is None or self._keeps("noindex", response) else None

    def _keeps(self, directive: str, response: Response | None) -> bool:
        if not isinstance(response, Response) or directive not in self._enforced:
            return True
        if response not in self._in_force:
            assert self.crawler.spider
            exempt = response.request and response.request.meta.get(_EXEMPT)
            found = () if exempt else robots_directives(self.crawler.spider, response)
            self._in_force[response] = self._enforced.intersection(found)
        if directive not in self._in_force[response]:
            return True
        self._crawl.reporter.count(f"rfc9309/dropped/{directive}")
        self._crawl.log.debug(f"Dropped output of {response.url}, which says {directive}")
        return False
