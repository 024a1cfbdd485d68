"""An origin is a normalised scheme, host and port, written as the start of a URL."""

from __future__ import annotations

import re
from functools import lru_cache
from ipaddress import IPv6Address
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_AUTHORITY = re.compile(r"https?://[^/?#]*", re.IGNORECASE).match


def origin_of(url: str) -> str | None:
    """Return the origin of an http(s) URL, or None for another scheme.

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
    return host.lower() if host.isascii() else host.encode("idna").decode()


def host_and_port(origin: str) -> tuple[str, int]:
    parts = urlsplit(origin)
    return normal_host(parts.hostname or ""), parts.port or _DEFAULT_PORTS[parts.scheme]
