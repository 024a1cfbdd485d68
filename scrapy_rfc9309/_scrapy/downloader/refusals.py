"""Showing a refusal to the project's own middlewares, whenever plain Scrapy would show it.

One of them may change a key or turn to another route, which no pause can do for it.
"""

from __future__ import annotations

from collections.abc import Sequence

from scrapy.downloadermiddlewares.retry import RetryMiddleware


class LaterMiddlewares:
    """The middlewares that a response has yet to pass, in that order."""

    def __init__(self, middlewares: Sequence[object]) -> None:
        self._retry: RetryMiddleware | None = None
        #: The project has one that comes before Scrapy's RetryMiddleware, or in place of it.
        self.see_every_refusal = False
        self._behind_retry = False
        for each in middlewares:
            if type(each) is RetryMiddleware:
                self._retry = each
            elif is_foreign(each) and hasattr(each, "process_response"):
                if self._retry:
                    self._behind_retry = True
                else:
                    self.see_every_refusal = True

    def see_once_retries_end(self, status: int, refusals: int) -> bool:
        """Whether RetryMiddleware would by now have let this refusal through to one of them."""
        retry = self._retry
        if not (retry and self._behind_retry):
            return False
        return status not in retry.retry_http_codes or refusals >= retry.max_retry_times


def is_foreign(middleware: object) -> bool:
    return not type(middleware).__module__.startswith(("scrapy.", "scrapy_rfc9309."))
