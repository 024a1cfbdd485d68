"""An origin is a normalised scheme, host and port, written as the start of a URL."""

from __future__ import annotations

import re
from functools import lru_cache
from ipaddress import IPv6Address
from urllib.parse import urlsplit

from w3lib.url import safe_url_string

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_AUTHORITY = re.compile(r"https?://[^/?#]*", re.IGNORECASE).match


def origin_of(url: str) -> str | None:
    """Return the origin of an HTTP or FTP URL, or None for another scheme.

    Raise ValueError if the host or port is unusable.
    """
    found = _AUTHORITY(url)
    if found:
        return _normalise(found[0])
    # URL parsers skip stray whitespace, so such a URL may still be sent.
    parts = urlsplit(url.strip())
    return (
        _normalise(f"{parts.scheme}://{parts.netloc}") if parts.scheme in _DEFAULT_PORTS else None
    )


@lru_cache(maxsize=4096)
def _normalise(authority: str) -> str:
    parts = urlsplit(authority)
    if not parts.hostname:
        raise ValueError("the URL has no host")
    origin = f"{parts.scheme}://{normal_host(parts.hostname)}"
    return (
        origin if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{origin}:{parts.port}"
    )


def normal_host(host: str) -> str:
    if ":" in host:
        return f"[{IPv6Address(host.strip('[]'))}]"
    if host.isascii():
        return host.lower()
    # As Scrapy sends it. Python's own codec is IDNA 2003, which takes faß.de for fass.de.
    encoded = urlsplit(safe_url_string(f"http://{host}/")).netloc
    if not encoded.isascii() or "%" in encoded:
        raise ValueError(f"{host!r} is not a valid host name")
    return encoded.lower()


def host_and_port(origin: str) -> tuple[str, int]:
    parts = urlsplit(origin)
    return normal_host(parts.hostname or ""), parts.port or _DEFAULT_PORTS[parts.scheme]


def without_www(host: str) -> str:
    """For whatever restricts a crawl, a host and its `www.` form are one host."""
    return host.removeprefix("www.")
