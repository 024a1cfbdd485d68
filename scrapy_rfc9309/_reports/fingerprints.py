"""Telling requests apart, as the crawl's duplicate filter does."""

from __future__ import annotations

import re
from hashlib import blake2s

from scrapy.crawler import Crawler

from .._base.masking import masked
from .._base.requests import Kind, OutgoingRequest

_MAY_HOLD_A_LOGIN = re.compile(rb"pass|pwd|secret|credential|\bpin\b|\botp\b", re.IGNORECASE).search


def fingerprint(crawler: Crawler, request: OutgoingRequest) -> str:
    """Return 16 hex digits, from which no password can be found by trying."""
    source, url = request.source, masked(request.url)
    if request.kind is not Kind.PAGE or request.url != source.url:
        known = url.partition("#")[0].encode(errors="replace")  # `source` is only its page
    else:
        try:
            shown = source if url == source.url else source.replace(url=url)
            known = crawler.request_fingerprinter.fingerprint(shown)
        except Exception:  # the project's fingerprinter may never have seen such a request
            known = url.encode(errors="replace")
    digits = blake2s(known, digest_size=8).hexdigest()
    # The mask of a short key takes in the machine's identity, which a reader of the log lacks.
    return masked(f"?key={digits}")[-16:] if _MAY_HOLD_A_LOGIN(source.body) else digits
