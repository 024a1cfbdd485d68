"""Telling requests apart, as the crawl's duplicate filter does."""

from __future__ import annotations

import re
from hashlib import blake2s

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.request import fingerprint as default_fingerprint

from .._base.masking import masked, names_a_secret, private_hash
from .._requests import Kind, OutgoingRequest

_MAY_HOLD_A_LOGIN = re.compile(r"pass|pwd|secret|credential|://[^/\s]*@", re.IGNORECASE).search


def fingerprint(crawler: Crawler, request: OutgoingRequest) -> str:
    """Return 16 hex digits, from which no key or password can be confirmed by guessing.

    They are the same on every machine, unless a secret may have gone into them.
    """
    source, url = request.source, masked(request.url)
    if request.kind is not Kind.PAGE or request.url != source.url:
        return _hash(url.partition("#")[0].encode(errors="replace"))  # `source` is only its page
    try:
        shown = source if url == source.url else source.replace(url=url)
        known = crawler.request_fingerprinter.fingerprint(shown)
    except Exception:  # the project's fingerprinter may never have seen such a request
        return _hash(url.encode(errors="replace"))
    body = source.body.decode("latin-1")
    if _reads_more(crawler, shown, known) or _MAY_HOLD_A_LOGIN(body) or names_a_secret(body):
        return private_hash(_hash(known).encode())
    return _hash(known)


def _reads_more(crawler: Crawler, request: Request, known: bytes) -> bool:
    """Return whether the fingerprinter read headers, cookies or meta, where logins are kept."""
    if known == default_fingerprint(request):
        return False
    try:
        bare = Request(request.url, method=request.method, body=request.body)
        return known != crawler.request_fingerprinter.fingerprint(bare)
    except Exception:  # it needs something that the bare request lacks
        return True


def _hash(octets: bytes) -> str:
    return blake2s(octets, digest_size=8).hexdigest()
