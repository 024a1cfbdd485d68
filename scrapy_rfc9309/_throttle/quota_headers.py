"""The quotas that a response announces.

Reads draft-ietf-httpapi-ratelimit-headers-10, its older forms, and the X- headers before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from zlib import crc32

import http_sf

from .retry_after import number, seconds_until, split

_PREFIXES = ("ratelimit-", "x-ratelimit-", "x-rate-limit-")
#: A response with none of these announces nothing.
QUOTA_HEADERS = ("ratelimit", *(f"{prefix}remaining" for prefix in _PREFIXES))
_LONGEST_HEADER = 4096
_MOST_REQUESTS = 10**9
_Fields = tuple[str, str, str, str]  # name, limit, remaining, reset


class Quota(NamedTuple):
    #: Tells one policy from another, across responses. It holds none of the site's text.
    policy: str
    remaining: int
    #: The seconds that `remaining` must last; 0 if the response does not say.
    reset: float
    #: The reset as it was written.
    written: str = ""
    limit: int | None = None


def read_quotas(headers: Mapping[str, str], now: float) -> list[Quota]:
    """`headers` has lower-case names. What is malformed, or came from a cache, is left out."""
    if number(headers.get("age", "").strip()):
        return []
    date = headers.get("date")
    quotas = []
    for name, limit, remaining, written in (*_structured(headers), *_trios(headers)):
        count = _count(remaining)
        reset = seconds_until(written, date, now) if written else 0
        if count is not None and reset is not None:
            policy = f"{crc32(f'{name} {limit}'.encode(errors='replace')):08x}"
            quotas.append(Quota(policy, count, reset, written, _count(limit)))
    return quotas


def _count(text: str) -> int | None:
    count = number(text)
    return None if count is None else int(min(count, _MOST_REQUESTS))


def _structured(headers: Mapping[str, str]) -> Iterator[_Fields]:
    header = headers.get("ratelimit")
    if not header:
        return
    if items := _parse(header, "list"):
        policies = _parse(headers.get("ratelimit-policy", ""), "list") or ()
        described = {str(name): parameters for name, parameters in policies}
        for name, parameters in items:
            policy = described.get(str(name), {})
            if policy.get("qu") != "concurrent-requests":
                reset = parameters.get("t", policy.get("w"))
                yield str(name), _text(policy.get("q")), _text(parameters.get("r")), _text(reset)
    elif members := _parse(header, "dictionary"):
        values = {name: _text(value) for name, (value, _) in members.items()}
        yield "", values.get("limit", ""), values.get("remaining", ""), values.get("reset", "")


def _trios(headers: Mapping[str, str]) -> Iterator[_Fields]:
    for prefix in _PREFIXES:
        if f"{prefix}remaining" not in headers:
            continue
        limits, counts, resets, afters = (
            split(headers.get(prefix + name, "")[:_LONGEST_HEADER])
            for name in ("limit", "remaining", "reset", "reset-after")
        )
        resets = afters or resets
        # Several policies are several values of each header, in the same order.
        for index, count in enumerate(counts):
            limit = limits[index] if index < len(limits) else ""
            reset = resets[min(index, len(resets) - 1)] if resets else ""
            yield f"{prefix}{index}", limit, count, reset


def _parse(header: str, kind: str) -> Any:
    if not 0 < len(header) <= _LONGEST_HEADER:
        return None
    try:
        return http_sf.parse(header.encode(), tltype=kind)
    except ValueError:
        return None


def _text(value: object) -> str:
    if value is None:
        return ""
    return str(value) if type(value) in (int, Decimal) else "not a number"
