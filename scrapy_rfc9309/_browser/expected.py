"""The requests that are on their way to the relay, which by itself knows only their URLs."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from time import monotonic
from urllib.parse import unquote, urlsplit

from .._base.origins import origin_of
from .guard import Admitted, Role
from .tabs import Visit

_HOP_LIFETIME = 60  # a browser need not follow a redirect, and does not tell us
_Key = tuple[str | None, str, str]


@dataclass(eq=False)
class Expected:
    url: str
    visits: list[Visit]
    role: Role
    #: Set once the request has passed the gate and the throttle.
    admitted: Admitted | None = None
    not_before: float = 0
    expires: float = inf
    relayed: bool = False
    #: Sent by Playwright's driver. Its caller reports the response and follows redirects.
    by_driver: bool = False
    ignore_https_errors: bool = False
    failure: str = ""  # why the relay got no response


class ExpectedRequests:
    """The expected requests of one browser context."""

    def __init__(self) -> None:
        self._by_url: dict[_Key, list[Expected]] = {}
        self._hops: list[Expected] = []

    def add(self, request: Expected) -> Expected:
        self._by_url.setdefault(_key(request.url), []).append(request)
        return request

    def add_hop(self, before: Expected, url: str, not_before: float) -> None:
        while self._hops and self._hops[0].expires < monotonic():
            self.discard(self._hops.pop(0))
        expires = monotonic() + _HOP_LIFETIME
        hop = Expected(url, before.visits, before.role, not_before=not_before, expires=expires)
        self._hops.append(self.add(hop))

    def take(self, url: str) -> Expected | None:
        """Take the newest entry, so that `route.fetch` does not take its route's entry."""
        for request in reversed(self._by_url.get(_key(url), ())):
            if request.expires > monotonic():
                self.discard(request)
                request.relayed = True
                return request
        return None

    def discard(self, request: Expected) -> None:
        key = _key(request.url)
        if request in (waiting := self._by_url.get(key, [])):
            waiting.remove(request)
            if not waiting:
                del self._by_url[key]

    def revoke(self, origin: str) -> list[Admitted]:
        """After a refusal, requests that the browser still has in its queue must wait too."""
        own, revoked = origin_of(origin), []
        for key, waiting in self._by_url.items():
            for request in waiting if key[0] == own else ():
                if request.admitted and request.role is Role.SUBRESOURCE and not request.by_driver:
                    revoked.append(request.admitted)
                    request.admitted = None
        return revoked


def _key(url: str) -> _Key:
    """Unescape the URL, since browsers, the driver and Location headers escape differently."""
    try:
        parts = urlsplit(url)
        return origin_of(url), unquote(parts.path or "/"), unquote(parts.query)
    except ValueError:
        return None, url, ""
