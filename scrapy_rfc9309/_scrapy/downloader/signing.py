"""Having the project's middlewares sign a request again after a wait.

A middleware that signs a URL, or sets a token where there is none, passes over a request that it
has signed before. So a queued request notes what the middlewares have changed, and that is undone
once the signature may have expired.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, MutableMapping
from operator import eq, is_
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Headers

from ..._queues.requeue import SIGNATURE

#: Seconds after which a middleware's signature or token may have expired.
STALE_AFTER = 2.0
# A middleware that logs in for each request causes a wait at each pass, so passes are few.
MOST_PASSES, MOST_PASSES_UNDER_A_DELAY = 5, 1
_SIGNS_NOTHING = re.compile(rb"Accept|Cookie|If-|Proxy-|Referer|User-Agent").match
_NOT_THEIRS = ("_rfc9309", "retry_times", "robots_delay")


class _Signature(NamedTuple):
    signed_url: str
    signed_at: float
    #: It replaces an earlier one, so the duplicate filter may have seen `signed_url`.
    renewed: bool
    # What the request had before; None for a header or meta key that it lacked.
    url: str
    body: bytes
    headers: dict[bytes, Any]
    meta: dict[str, Any]


class Signing:
    """One pass of a request through the middlewares."""

    #: The request with its old signature, until the middlewares have made a new one.
    old: Request | None = None
    _undone: Mapping[bytes, list[bytes]] = {}  # the headers of that signature

    def __init__(self, request: Request, now: float, default_headers: Headers) -> None:
        self._defaults = default_headers
        stored = request.meta.pop(SIGNATURE, None)
        signature = _Signature(*stored) if stored and stored[0] == request.url else None
        self.renewing = bool(signature and signature.renewed)
        if signature and now > signature.signed_at + STALE_AFTER:
            self.old, self.renewing = request.copy(), True
            signed = filter(self._may_sign, signature.headers)
            self._undone = {name: request.headers.getlist(name) for name in signed}
            if (request.url, request.body) != (signature.url, signature.body):
                request = request.replace(url=signature.url, body=signature.body)
            _put_back(request.headers, signature.headers)
            _put_back(request.meta, signature.meta)
        #: The request to download.
        self.request, self._signature = request, signature
        self._before = request.url, request.body, dict(request.headers.items()), dict(request.meta)

    @property
    def signed_at(self) -> float:
        """When the signature that the request carries was made, or 0."""
        return self._signature.signed_at if self._signature and not self.old else 0

    def note(self, after: Request, now: float) -> bool:
        """Take in what the middlewares have made of the request. Return whether they signed it."""
        url, body, headers, meta = self._before
        headers = _replaced(headers, dict(after.headers.items()), eq)
        changed = (after.url, after.body) != (url, body) or any(map(self._may_sign, headers))
        if not (changed and _is_same_page(url, after.url)):
            return False
        meta = _replaced(meta, after.meta, is_)
        meta = {key: value for key, value in meta.items() if not str(key).startswith(_NOT_THEIRS)}
        if (first := self._signature) and not self.old:  # another middleware has signed before
            url, body, now = first.url, first.body, first.signed_at
            headers, meta = headers | first.headers, meta | first.meta
        self._signature = _Signature(after.url, now, self.renewing, url, body, headers, meta)
        self.old = None
        return True

    def keep_unrenewed_headers(self) -> None:
        """One middleware may sign again while another sets its header only once."""
        for name, values in self._undone.items():
            if values:
                self.request.headers.setlistdefault(name, values)

    def keep_old(self) -> Request:
        """The middlewares sign only once, and an old signature is better than none."""
        assert self.old
        self._signature = None
        return self.old

    def mark(self, queued: Request) -> None:
        if self._signature:
            queued.meta[SIGNATURE] = list(self._signature)

    def mark_redirect(self, target: Request, now: float) -> None:
        """A redirect copies its source's signed headers, which may expire while it waits.

        The meta stays, or a middleware could add a key that Scrapy took off for another host.
        """
        before = self._signature.headers if self._signature else {}
        added = [name for name, value in before.items() if value is None and self._may_sign(name)]
        if copied := {name: None for name in added if name in target.headers}:
            signature = _Signature(target.url, now, False, target.url, target.body, copied, {})
            target.meta[SIGNATURE] = list(signature)

    def _may_sign(self, header: bytes) -> bool:
        return not (_SIGNS_NOTHING(header) or header in self._defaults)


def _is_same_page(plain: str, signed: str) -> bool:
    """A signature may stand in the query or the path. Any other swap may be for a login."""
    if plain == signed:
        return True
    one, other = urlsplit(plain), urlsplit(signed)
    in_path = len(one.path) > 1 and one.path in other.path
    return one[:2] == other[:2] and (one.path == other.path or in_path)


def _replaced(
    before: Mapping[Any, Any], after: Mapping[Any, Any], same: Callable[[Any, Any], bool]
) -> dict[Any, Any]:
    return {k: before.get(k) for k in {*before, *after} if not same(before.get(k), after.get(k))}


def _put_back(target: MutableMapping[Any, Any], earlier: Mapping[Any, Any]) -> None:
    for key, value in earlier.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
