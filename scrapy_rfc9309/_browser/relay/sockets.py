"""The relay for Chromium, where DevTools holds every request but a WebSocket's handshake."""

from __future__ import annotations

import ssl
from collections.abc import Callable, Collection

import h11
from cryptography.x509 import load_der_x509_certificate
from scrapy.http import Headers

from ..._base.tls import key_hash, throwaway_certificate
from ..expected import Expected
from ..guard import Guard, Role
from .messages import Channel
from .peers import Peer
from .server import Connection, Relay, relay_certificate
from .upstream import Upstream

_OFFERS_HTTP2 = b"\x02h2\x08http/1.1"  # Chromium offers it on every connection but a WebSocket's


class SocketRelay(Relay):
    def __init__(
        self,
        guard: Guard,
        upstream: Upstream,
        warn: Callable[[str], None],
        *,
        trusted_keys: Collection[str],
        whole_context: bool,
    ) -> None:
        """A context with a proxy of its own cannot send only its WebSockets here."""
        super().__init__(guard, upstream, warn)
        self._trusted_keys, self._whole_context = trusted_keys, whole_context

    async def _open(self, connection: Connection) -> bool:
        browser = connection.browser.stream
        if connection.peer is Peer.DRIVER:
            return False
        if connection.origin.startswith("https:"):
            size = 5 + int.from_bytes((await browser.peek(5))[3:], "big")
            if self._whole_context and _OFFERS_HTTP2 in await browser.peek(size):
                return False
            await browser.start_tls(await self._connect_securely(connection))
        return True

    async def _connect_securely(self, connection: Connection) -> ssl.SSLContext:
        """Return a certificate that the browser trusts only if the site's own is good.

        The browser then applies the `ignore_https_errors` of the context, which we cannot tell.
        """
        origin, stack = connection.origin, connection.stack
        try:
            site, good = await self._upstream.connect(origin, stack, verify=True), True
        except ssl.SSLCertVerificationError:
            site = await self._upstream.connect(origin, stack, verify=False)
            keys = (key_hash(load_der_x509_certificate(each)) for each in site.certificates())
            good = any(key in self._trusted_keys for key in keys)
        connection.site = Channel(site, h11.CLIENT)
        return (relay_certificate() if good else throwaway_certificate("unverified site"))[0]

    def _identify(self, url: str, headers: Headers) -> Expected | None:
        if b"Sec-WebSocket-Key" not in headers:
            return None
        page = (headers.get("Origin") or b"").decode("latin-1")
        return Expected(url, self._guard.tabs.visits_showing(page), Role.SUBRESOURCE)
