"""Telling a request to a scraping API from a request for another page."""

from __future__ import annotations

import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote_to_bytes, urldefrag, urlsplit

from .origins import origin_of

_JSON_ESCAPES = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["/\\])+')


def carries(url: str, parts: Iterable[str], site_url: str) -> bool:
    """Whether a request to another origin holds `site_url`, in its URL or its other `parts`.

    The parts are bytes, decoded as Latin-1.
    """
    if origin_of(url) == origin_of(site_url):
        return False
    sent = [url.split("/", 3)[-1].encode(), *(part.encode("latin-1") for part in parts)]
    text, page = _unescaped(b"\n".join(sent)), urldefrag(site_url).url
    for encode in (b64encode, urlsafe_b64encode):
        if encode(page.encode()).rstrip(b"=") in text:
            return True
    # The API may get the URL as the spider spelt it, and without its scheme.
    wanted, text = _folded(_unescaped(page.partition("://")[2].rstrip("/").encode())), _folded(text)
    if wanted in text:
        return True
    with suppress(UnicodeError):
        host = (urlsplit(page).hostname or "").encode()
        return wanted.replace(host, host.decode("idna").encode(), 1) in text
    return False


def texts_of(body: bytes, headers: Mapping[bytes, list[bytes]]) -> Iterator[str]:
    """Yield the parts of a request, besides its URL, in which an API may be given a page's."""
    yield body.decode("latin-1")
    for name, values in headers.items():
        if name != b"Referer":
            yield from (value.decode("latin-1") for value in values)


def _unescaped(text: bytes) -> bytes:
    text = _JSON_ESCAPES.sub(
        lambda found: json.loads(b'"%s"' % found[0]).encode(errors="replace"), text
    )
    for _ in range(6):  # a URL inside a URL is escaped more than once
        text = unquote_to_bytes(text)
    return text


def _folded(text: bytes) -> bytes:
    return text.lower().replace(b"+", b" ")
