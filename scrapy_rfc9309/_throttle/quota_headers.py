"""The quotas that a response announces.

Reads draft-ietf-httpapi-ratelimit-headers up to -12, and the X- headers before it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from zlib import crc32

import http_sf

from .._base.retry_after import number, seconds_until, split

_PREFIXES = ("ratelimit-", "x-ratelimit-", "x-rate-limit-")
#: A response with none of these announces nothing.
QUOTA_HEADERS = ("ratelimit", *(f"{prefix}remaining" for prefix in _PREFIXES))
_LONGEST_HEADER = 4096
_MOST_REQUESTS = 10**9
_CACHE_STATUSES = ("x-cache", "x-cache-status", "cf-cache-status", "x-proxy-cache", "cache-status")
_IS_HIT = re.compile(r"(?<![a-z])(hit|stale|updating)\b", re.IGNORECASE).search
_IS_LARGE_DURATION = re.compile(r"[1-9][0-9]{3,6}").fullmatch  # 1,000 or more, and no Unix time
_WINDOW = re.compile(r";\s*w(?:indow)?\s*=\s*(\d+)").search


class _Fields(NamedTuple):
    name: str
    limit: str
    remaining: str
    reset: str
    named: bool = False


class Quota(NamedTuple):
    #: Tells one policy from another, across responses. It holds none of the site's text.
    policy: str
    remaining: int
    #: The seconds that `remaining` must last; 0 if the response does not say.
    reset: float
    #: The reset as it was written.
    written: str = ""
    limit: int | None = None
    #: The site calls it by a name, so it may have others for other routes.
    named: bool = False
    #: Nothing in the response says whether the reset counts seconds or milliseconds.
    unit_unknown: bool = False
    #: The response's Retry-After shows that it counts milliseconds.
    in_milliseconds: bool = False


def read_quotas(headers: Mapping[str, str], now: float, refused: bool = False) -> list[Quota]:
    """`headers` has lower-case names. What is malformed, or has no limit above 0, is left out."""
    date, quotas = headers.get("date"), []
    for name, limit, remaining, written, named in (
        *_structured(headers),
        *_separate_headers(headers, refused),
    ):
        count, most = _count(remaining), _count(limit)
        reset = seconds_until(written, date, now) if written else 0
        if count is not None and reset is not None and most != 0 and not limit.startswith("-"):
            identity = f"named {name}" if named else f"{name} {limit}"
            policy = f"{crc32(identity.encode(errors='replace')):08x}"
            unknown = "retry-after" not in headers and _may_be_milliseconds(written, headers)
            quotas.append(Quota(policy, count, reset, written, most, named, unknown))
    return quotas


def is_cached(headers: Mapping[str, str]) -> bool:
    """Whether a cache has replayed the headers that another client got. nginx sends no Age."""
    statuses = (headers.get(name, "") for name in _CACHE_STATUSES)
    return bool(number(headers.get("age", "").strip())) or any(map(_IS_HIT, statuses))


def _may_be_milliseconds(reset: str, headers: Mapping[str, str]) -> bool:
    """The draft's headers always count seconds, and so do whole minutes like 3600 or 86400."""
    if "ratelimit" in headers or "ratelimit-reset" in headers or not _IS_LARGE_DURATION(reset):
        return False
    return int(reset) % 1000 == 0 or int(reset) % 60 != 0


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
            if policy.get("qu", "requests") in ("request", "requests"):
                remaining = parameters.get("r", parameters.get("a"))
                reset = parameters.get("t", parameters.get("w", policy.get("w")))
                yield _Fields(
                    str(name), _text(policy.get("q")), _text(remaining), _text(reset), True
                )
    elif members := _parse(header, "dictionary"):
        values = {name: _text(value) for name, (value, _) in members.items()}
        limit, remaining, reset = (values.get(key, "") for key in ("limit", "remaining", "reset"))
        yield _Fields("", limit, remaining, reset)


def _separate_headers(headers: Mapping[str, str], refused: bool) -> Iterator[_Fields]:
    for prefix in _PREFIXES:
        name = headers.get(f"{prefix}resource") or headers.get(f"{prefix}bucket") or ""
        if f"{prefix}remaining" not in headers and not (name and refused):
            continue
        limits, counts, resets, afters = (
            split(headers.get(prefix + field, "")[:_LONGEST_HEADER])
            for field in ("limit", "remaining", "reset", "reset-after")
        )
        resets = afters or resets
        # Several policies are several values of each header, in the same order.
        for index, count in enumerate(["0"] if refused and not counts else counts):
            limit = limits[index] if index < len(limits) else ""
            reset = resets[min(index, len(resets) - 1)] if resets else ""
            if not reset and (window := _WINDOW(count) or _WINDOW(limit)):  # Docker Hub sends this
                reset = window[1]
            limit, count = limit.partition(";")[0].strip(), count.partition(";")[0].strip()
            yield _Fields(f"{name or prefix}{index}", limit, count, reset, bool(name))


def _parse(header: str, kind: str) -> Any:
    if not 0 < len(header) <= _LONGEST_HEADER:
        return None
    try:
        return http_sf.parse(header.encode(), tltype=kind)
    except (ValueError, IndexError):  # older releases raise the second for a bare "@"
        return None


def _text(value: object) -> str:
    if value is None:
        return ""
    return str(value) if type(value) in (int, Decimal) else "not a number"
