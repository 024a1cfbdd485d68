"""Telling apart the logins and keys that quotas belong to, by a hash."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from urllib.parse import parse_qsl

from scrapy import Request
from scrapy.http import Headers

_NAMES_A_CLIENT = re.compile(
    r"auth(?!or$|ors)|key$|token$|secret|subscription|credential|^(x-)?(app|client)[-_]?id$", re.I
).search
_CHANGES_EACH_TIME = re.compile(
    r"continu|csrf|cursor|date|idempot|next|nonce|page|proxy|sign|sort|time|xsrf", re.I
).search
# What stays the same in a header that signs each request: OAuth 1, AWS, Digest, Hawk, Signature.
_SIGNER = re.compile(
    rb'\b(?:oauth_consumer_key|oauth_token|Credential|username|id|keyId)="?([^",/ ]+)'
).findall


def digest(parts: Iterable[object]) -> str:
    return sha256(repr(list(parts)).encode()).hexdigest()[:16]


def credential_of(request: Request, defaults: Headers) -> str:
    """Return "" for a request that shows none. `defaults` are DEFAULT_REQUEST_HEADERS."""
    found: list[tuple[object, ...]] = [
        (name.decode("latin-1"), _SIGNER(values[-1]) or values[-1])
        for name, values in (dict(defaults.items()) | dict(request.headers.items())).items()
        if values and _is_credential(name.decode("latin-1"))
    ]
    if query := request.url.partition("?")[2]:
        found += [pair for pair in parse_qsl(query) if _is_credential(pair[0])]
    if (jar := request.meta.get("cookiejar")) is not None:
        found.append(("cookiejar", jar))
    return digest(sorted(map(repr, found))) if found else ""


@lru_cache(maxsize=512)
def _is_credential(name: str) -> bool:
    return bool(_NAMES_A_CLIENT(name)) and not _CHANGES_EACH_TIME(name)
