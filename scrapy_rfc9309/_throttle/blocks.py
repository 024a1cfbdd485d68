"""Telling a site that turns a crawler away from a page that is missing or broken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

# 402 is for pay-per-crawl, 406 and 418 are firewalls' answers, 430 is Shopify's and 999 LinkedIn's.
BLOCK_STATUSES = frozenset({401, 402, 403, 406, 407, 418, 429, 430, 451, 503, 511, 999})
#: How Cloudflare, SiteGround, AWS and Vercel mark a challenge, whose status may be anything.
CHALLENGE_HEADERS = frozenset(
    {b"Cf-Mitigated", b"Sg-Captcha", b"X-Amzn-Waf-Action", b"X-Vercel-Mitigated"}
)


def is_challenge(headers: Mapping[bytes, Sequence[bytes]]) -> bool:
    """Whether a firewall has answered in the site's place, with a test for a browser."""
    if CHALLENGE_HEADERS.isdisjoint(headers):
        return False
    values = (b" ".join(values) for name, values in headers.items() if name in CHALLENGE_HEADERS)
    return any(word in value.lower() for value in values for word in (b"challenge", b"captcha"))


def is_block(status: int, headers: Mapping[bytes, Sequence[bytes]]) -> bool:
    return status in BLOCK_STATUSES or is_challenge(headers)
