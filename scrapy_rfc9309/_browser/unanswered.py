"""The attempts that a browser was allowed to send, and that have no response yet.

Each holds its limits until it is finished, and a browser does not report how every request ends.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from playwright.async_api import Page

from .._admission import Attempt

_LONGEST_SILENCE = 60.0  # no event reports that a worker has cancelled a request


class _Sent(NamedTuple):
    page: Page | None
    timer: asyncio.TimerHandle | None


class Unanswered:
    """Used on Playwright's loop. An attempt that is finished early can still be answered."""

    def __init__(self, finish: Callable[[Attempt], object]) -> None:
        self._finish = finish
        self._sent: dict[Attempt, _Sent] = {}

    def add(self, attempt: Attempt, page: Page | None, expires: bool) -> None:
        later = asyncio.get_running_loop().call_later
        timer = later(_LONGEST_SILENCE, self.end, attempt) if expires else None
        self._sent[attempt] = _Sent(page, timer)

    def remove(self, attempt: Attempt) -> bool:
        sent = self._sent.pop(attempt, None)
        if sent and sent.timer:
            sent.timer.cancel()
        return sent is not None

    def end(self, attempt: Attempt) -> None:
        if self.remove(attempt):
            self._finish(attempt)

    def end_one(self, url: str, page: Page | None) -> None:
        """Playwright's events name a request only by its URL."""
        found = [each for each in self._sent if each.request.url == url]
        own = [each for each in found if self._sent[each].page is page]
        for attempt in (own or found)[:1]:
            self.end(attempt)

    def end_page(self, page: Page) -> None:
        for attempt in [each for each, sent in self._sent.items() if sent.page is page]:
            self.end(attempt)
