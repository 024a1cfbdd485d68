"""Telling a site that turns a crawler away from a page that is missing or broken."""

from __future__ import annotations

from collections.abc import Container

# 402 is for pay-per-crawl, 406 and 418 are firewalls' answers, and 999 is LinkedIn's.
_STATUSES = frozenset({401, 402, 403, 406, 407, 418, 429, 451, 503, 511, 999})
# Cloudflare and AWS mark their challenge pages, which may come with a 202 or a 405.
_CHALLENGE_HEADERS = (b"Cf-Mitigated", b"X-Amzn-Waf-Action")


def is_block(status: int, headers: Container[bytes]) -> bool:
    if status == 200:
        return False
    return status in _STATUSES or any(name in headers for name in _CHALLENGE_HEADERS)
