"""The request that keeps an item in a persistent queue, while the item's files have to wait.

An item in the pipelines lives in a suspended coroutine, so saving its media request would save
nothing.
"""

from __future__ import annotations

import pickle
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Headers, Response, TextResponse
from scrapy.responsetypes import responsetypes

from .requeue import HELD_BY, restore

# These go into JOBDIRs, so their names and meanings must last.
#: The pickle of an item, as it was before the pipelines.
ITEM = "_rfc9309_item"
#: Starts the `HELD_BY` of an item or page, before the origin of the download that it needs.
MEDIA_OF = "media:"
_RESPONSE = "_rfc9309_response"


def request_for_item(item: bytes, page_url: str, file_origin: str) -> Request:
    meta = {ITEM: item, "robots_target_url": page_url, HELD_BY: MEDIA_OF + file_origin}
    return Request("data:,", meta=meta, dont_filter=True)


def pickled(value: object, spider: Spider | None = None) -> bytes | None:
    """Return None unless the value can be both written and read back."""
    try:
        data = pickle.dumps(value.to_dict(spider=spider) if isinstance(value, Request) else value)
        pickle.loads(data)
    except Exception:  # a `__reduce__` may raise anything
        return None
    return data


def response_queued_by_0_3(request: Request) -> Response | None:
    """Release 0.3.0 queued a POST's response with its request, for the callback to run again."""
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
