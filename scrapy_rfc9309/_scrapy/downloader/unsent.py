"""Telling the project's middlewares that a request which has passed them is queued again.

One that leases a key or a session in `process_request` takes it back in `process_response` or
`process_exception`. With neither call, its pool would run dry.
"""

from __future__ import annotations

from contextlib import suppress

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.deprecate import argument_is_required

from .refusals import is_foreign

_HOOKS = ("process_request", "process_response", "process_exception")


async def tell_not_sent(downloader: Downloader, request: Request) -> None:
    """Middlewares that lack a hook hold no lease, and might blame their proxy for the exception."""
    error = IgnoreRequest("the request has to wait, and will pass the middlewares again")
    for middleware in reversed(downloader.middleware.middlewares):
        if is_foreign(middleware) and all(hasattr(middleware, hook) for hook in _HOOKS):
            method = middleware.process_exception
            arguments: dict[str, object] = {"request": request, "exception": error}
            if argument_is_required(method, "spider"):
                arguments["spider"] = downloader.crawler.spider
            with suppress(Exception):  # the request goes again, whatever a middleware makes of it
                await ensure_awaitable(method(**arguments))
