"""Telling a request to a scraping API from a request for another page."""

from __future__ import annotations

from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable
from urllib.parse import unquote, urldefrag

from .origins import origin_of


def carries(url: str, parts: Iterable[str], site_url: str) -> bool:
    """Whether a request to another origin holds `site_url`, in its URL or its other `parts`."""
    if origin_of(url) == origin_of(site_url):
        return False
    text, page = "\n".join([url.split("/", 3)[-1], *parts]), urldefrag(site_url).url
    # An API may take the URL without its scheme, and it may be escaped more than once.
    plain = unquote(unquote(unquote(text))).replace("\\/", "/").replace("\\u0026", "&")
    if unquote(page).partition("://")[2].rstrip("/") in plain:
        return True
    encoded = (
        encode(page.encode()).decode().rstrip("=") for encode in (b64encode, urlsafe_b64encode)
    )
    return any(each in plain for each in encoded)
