"""What the browser's gate needs to know of the crawl, besides the admission."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from scrapy import Request
from scrapy.http import Headers

from .._admission import Attempt


class Download(Protocol):
    """The Scrapy request that a page is rendered for."""

    request: Request
    attempt: Attempt | None
    refusals: int
    scheduled: bool
    drop_page: Callable[[Request | None], None] | None

    @property
    def unsent(self) -> bool: ...

    @property
    def goes_again(self) -> bool: ...

    def is_challenge(self, headers: Headers) -> bool: ...

    def must_go_back(self, attempt: Attempt) -> bool: ...

    async def last_check(self) -> None: ...

    def follow(self, attempt: Attempt) -> None: ...
