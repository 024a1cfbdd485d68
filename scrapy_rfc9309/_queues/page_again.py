"""The request that makes a page's items again, for files that this run could not wait for.

An item lives in a suspended coroutine, so saving its media request would save nothing.
"""

from __future__ import annotations

import pickle
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Headers, Response, TextResponse
from scrapy.responsetypes import responsetypes

from .requeue import HELD_BY, past_filters, restore

# These go into JOBDIRs, so their names and meanings must last.
#: Starts the `HELD_BY` of a page that waits for the origin of its media.
MEDIA_OF = "media:"
#: The response to a request that must not be sent twice, such as a POST.
_RESPONSE = "_rfc9309_response"
#: An item of `Spider.start`, which has no page.
START_ITEM = "_rfc9309_start_item"

_SAFE_METHODS = ("GET", "HEAD")
_SPENT_META = ("playwright_page", "robots_delay")


def page_again(request: Request, response: object) -> Request | None:
    """Return None if the page can neither be fetched again nor saved."""
    request = past_filters(request)
    for key in _SPENT_META:
        request.meta.pop(key, None)
    if request.method in _SAFE_METHODS:
        return request
    if not isinstance(response, Response):
        return None
    if response.url == request.url:  # or else the POST only asked a service for the page
        headers = {name: values for name, values in response.headers.items() if values}
        headers.pop(b"Set-Cookie", None)
        encoding = response.encoding if isinstance(response, TextResponse) else None
        request.meta[_RESPONSE] = [response.status, headers, response.body, encoding]
    return request


def item_again(item: object, media_origin: str) -> Request:
    meta = {START_ITEM: item, _RESPONSE: [200, {}, b"", None], "robots_target_url": media_origin}
    return Request("data:,", meta=meta, dont_filter=True)


def can_be_stored(request: Request, spider: Spider | None) -> bool:
    try:
        pickle.dumps(request.to_dict(spider=spider))
    except Exception:  # a `__reduce__` may raise anything
        return False
    return True


def saved_response(request: Request) -> Response | None:
    """Take out the response that a request has brought with it."""
    if (saved := request.meta.pop(_RESPONSE, None)) is None:
        return None
    restore(request)
    request.meta.pop(HELD_BY, None)
    status, headers, body, encoding = saved
    found = responsetypes.from_args(Headers(headers), request.url, body=body)
    options: dict[str, Any] = {}
    if encoding:
        found = found if issubclass(found, TextResponse) else TextResponse
        options["encoding"] = encoding
    return found(request.url, status, headers, body, flags=["cached"], **options)
