"""What the browser's gate needs to know of the crawl, besides the admission."""

from __future__ import annotations

from typing import Protocol

from scrapy import Request

from .._admission import Handling, Permit, Verdict
from .._robots.agents import Agent


class Identity(Protocol):
    def agent_of(self, request: Request | None = None) -> Agent: ...

    def purposes_of(self, request: Request) -> tuple[str, ...]: ...

    def user_agent(self, request: Request | None = None) -> str: ...


class Download(Protocol):
    """The Scrapy request that a page is rendered for."""

    request: Request
    verdict: Verdict | None
    permit: Permit | None
    refusals: int

    @property
    def scheduled(self) -> bool: ...

    @property
    def unsent(self) -> bool: ...

    @property
    def goes_again(self) -> bool: ...

    def record(self) -> None: ...

    def release(self) -> None: ...

    async def confirm(self) -> None: ...

    def sent(self, permit: Permit) -> None: ...

    def answered(self, status: int, outcome: Handling) -> None: ...
