"""Reading a meta refresh as Scrapy's MetaRefreshMiddleware does."""

from __future__ import annotations

from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import BaseSettings
from scrapy.utils.response import get_meta_refresh

from .inflate import inflate

_HEAD_BYTES = 4 * 4096  # Scrapy reads 4,096 characters


class MetaRefresh:
    def __init__(self, settings: BaseSettings) -> None:
        self._enabled = settings.getbool("METAREFRESH_ENABLED")
        self._ignored_tags = settings.getlist("METAREFRESH_IGNORE_TAGS")
        self._max_delay = settings.getint("METAREFRESH_MAXDELAY")

    def location(self, url: str, response: Response, encoding: str) -> str | None:
        """`encoding` is the Content-Encoding that the response's body still has."""
        if not self._enabled:
            return None
        try:
            head = inflate(response.body, encoding, _HEAD_BYTES)[:_HEAD_BYTES]
            if b"<" not in head:
                return None
            headers = Headers({b"Content-Type": response.headers.getlist(b"Content-Type")})
            kind = responsetypes.from_args(
                headers if headers[b"Content-Type"] else None, url, body=head
            )
            if not (isinstance(response, HtmlResponse) or issubclass(kind, HtmlResponse)):
                return None
            page = HtmlResponse(url, headers=headers, body=head)
            delay, location = get_meta_refresh(page, self._ignored_tags)
        except ValueError:
            return None
        return location if delay is not None and delay < self._max_delay else None
