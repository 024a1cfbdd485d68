"""The request that brings back an item, or else its page, for files that could not be waited for.

An item lives in a suspended coroutine, so saving its media request would save nothing.
"""

from __future__ import annotations

import pickle
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response, TextResponse
from scrapy.responsetypes import responsetypes

from .requeue import HELD_BY, past_filters, restore

# These go into JOBDIRs, so their names and meanings must last.
#: Starts the `HELD_BY` of an item or page that waits for the origin of its media.
MEDIA_OF = "media:"
#: The response to a request that must not be sent twice, such as a POST.
_RESPONSE = "_rfc9309_response"
#: The pickle of an item, as it was before the pipelines.
ITEM = "_rfc9309_item"
#: Whether the page's callback has run undisturbed, and the fingerprints of what it has yielded.
YIELDED = "_rfc9309_yielded"

SAFE_METHODS = ("GET", "HEAD")
_SPENT_META = ("playwright_page", "robots_delay")


def page_again(request: Request, response: object, spider: Spider | None) -> Request | None:
    """Return None if no queue can store the page, or it can neither be fetched again nor saved."""
    request = past_filters(request)
    for key in _SPENT_META:
        request.meta.pop(key, None)
    if pickled(request, spider) is None:
        return None
    if request.method in SAFE_METHODS:
        return request
    if not isinstance(response, Response):
        return None
    if response.url == request.url:  # or else the POST only asked a service for the page
        headers = {name: values for name, values in response.headers.items() if values}
        headers.pop(b"Set-Cookie", None)
        encoding = response.encoding if isinstance(response, TextResponse) else None
        request.meta[_RESPONSE] = [response.status, headers, response.body, encoding]
    return request


def item_again(item: bytes, page_url: str) -> Request:
    return Request("data:,", meta={ITEM: item, "robots_target_url": page_url}, dont_filter=True)


def pickled(value: object, spider: Spider | None = None) -> bytes | None:
    """Return None unless the value can be both written and read back."""
    try:
        data = pickle.dumps(value.to_dict(spider=spider) if isinstance(value, Request) else value)
        pickle.loads(data)
    except Exception:  # a `__reduce__` may raise anything
        return None
    return data


def saved_response(request: Request) -> Response | None:
    """Take out the response that a request has brought with it.

    The request for an item fails instead, and its errback returns the item. A failure is not
    counted as a page, and the output of its errback passes no spider middleware.
    """
    if (item := request.meta.get(ITEM)) is not None:
        request.errback = lambda failure: [pickle.loads(item)]
        raise IgnoreRequest("the request only carries an item")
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
