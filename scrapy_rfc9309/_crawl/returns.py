"""Handing a request back to the scheduler without changing what it is."""

from __future__ import annotations

from scrapy import Request

_WAS_FILTERED = "_rfc9309_was_filtered"
REFUSALS = "_rfc9309_refusals"
#: When a redirect's Retry-After runs out, by the wall clock, because it may go into a JOBDIR.
NOT_BEFORE = "_rfc9309_not_before"


def past_filters(request: Request) -> Request:
    """Return a copy that the duplicate filter, which has seen the request, lets through."""
    if request.dont_filter:
        return request.copy()
    return request.replace(dont_filter=True, meta={**request.meta, _WAS_FILTERED: True})


def restore_filters(request: Request) -> None:
    """Undo `past_filters`, which would also exempt the request's redirects from filtering."""
    if request.meta.pop(_WAS_FILTERED, False):
        request.dont_filter = False
