"""A request's rounds through the middlewares.

A request that has passed the project's middlewares may still have to wait, and their signature or
token may expire meanwhile. It then goes round again, as it was before they saw it.
"""

from __future__ import annotations

from typing import Any

from scrapy import Request

from ..._queues.requeue import HELD_BY, NOT_BEFORE, PASSES, REFUSALS, past_filters, start_delay

#: Seconds after which a middleware's signature or token may have expired.
STALE_AFTER = 2.0
# A middleware that logs in for each request causes a wait in each round, so rounds are few.
MOST_ROUNDS, MOST_ROUNDS_UNDER_A_DELAY = 5, 1
_MARKS = frozenset({"robots_delay", REFUSALS, PASSES, NOT_BEFORE, HELD_BY})


class Round:
    """What a request has brought from its earlier rounds, and takes on to its next."""

    #: How often the site has refused the request.
    refusals = 0
    #: How often it has passed the middlewares without being sent.
    count = 0
    not_before = 0.0
    #: The key of the limit that last held it back.
    held_by = ""
    #: When the project's middlewares may have signed it, or 0.
    signed_at = 0.0
    passed_middlewares = False
    _before: dict[str, Any] | None = None
    _unmarked: tuple[bool, int] | None = None  # `dont_filter` and `retry_times`

    def __init__(self, request: Request, now: float, has_middlewares: bool) -> None:
        self._request, meta = request, request.meta
        if not _MARKS.isdisjoint(meta):
            start_delay(request, now)
            self.refusals, self.count = meta.pop(REFUSALS, 0), meta.pop(PASSES, 0)
            self.not_before, self.held_by = meta.pop(NOT_BEFORE, 0), meta.pop(HELD_BY, "")
        if has_middlewares:
            # `Request.copy` would fail for a subclass that Scrapy has no need to copy.
            self._before = {
                "url": request.url,
                "body": request.body,
                "headers": request.headers.copy(),
                "cookies": request.cookies.copy(),
                "meta": dict(meta),
            }
            if self.refusals or self.count:
                self._mark_as_retry()

    def note_passed(self, now: float) -> None:
        self.unmark(self._request)
        self.passed_middlewares, self.signed_at = True, self.signed_at or now

    def is_changed(self) -> bool:
        """Whether a middleware has changed what is to be sent."""
        request, before = self._request, self._before
        if before is None:
            return False
        return any(getattr(request, name) != before[name] for name in ("url", "body", "headers"))

    def next_request(self, now: float, keep_changes: bool = False) -> Request:
        self.unmark(self._request)
        request = past_filters(self._request, **({} if keep_changes else self._before or {}))
        marks = {
            REFUSALS: self.refusals,
            PASSES: self.count,
            HELD_BY: self.held_by,
            NOT_BEFORE: self.not_before if self.not_before > now else 0,
        }
        request.meta.update({key: value for key, value in marks.items() if value})
        return request

    def unmark(self, request: Request) -> bool:
        """Left on, a retry's marks would use up RETRY_TIMES, and exempt redirects from filters."""
        if self._unmarked is None:
            return False
        (dont_filter, retries), self._unmarked = self._unmarked, None
        request.dont_filter, request.meta["retry_times"] = dont_filter, retries
        if not retries:
            del request.meta["retry_times"]
        return True

    def _mark_as_retry(self) -> None:
        """Middlewares tell a retry from a duplicate by the marks that RetryMiddleware sets."""
        request = self._request
        retries = request.meta.get("retry_times", 0)
        self._unmarked = request.dont_filter, retries
        request.dont_filter, request.meta["retry_times"] = True, max(retries, self.refusals, 1)
