"""Handing a request back to the scheduler without changing what it is."""

from __future__ import annotations

from scrapy import Request

# These meta keys go into JOBDIRs, so their names and meanings must last.
_DONT_FILTER = "_rfc9309_dont_filter"
_WAS_START = "_rfc9309_was_start"
REFUSALS = "_rfc9309_refusals"
#: When a redirect's Retry-After runs out, by the wall clock.
NOT_BEFORE = "_rfc9309_not_before"


def past_filters(request: Request) -> Request:
    """Return a copy that the duplicate filter, which has seen the request, lets through."""
    return request.replace(
        dont_filter=True, meta={_DONT_FILTER: request.dont_filter} | request.meta
    )


def back_in_front(request: Request) -> None:
    """Undo `past_filters` before queueing, and keep a start request ahead of the later ones."""
    if _DONT_FILTER in request.meta:
        restore(request)
        if request.meta.get("is_start_request"):
            request.meta.update({"is_start_request": False, _WAS_START: True})


def restore(request: Request) -> None:
    """Undo the above. Left on, `dont_filter` would also exempt the request's redirects."""
    request.dont_filter = request.meta.pop(_DONT_FILTER, request.dont_filter)
    if request.meta.pop(_WAS_START, False):
        request.meta["is_start_request"] = True
