"""The relay's connections to sites, direct or through the proxy that the browser was given."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import ExitStack, closing
from urllib.parse import SplitResult

import h11

from ..._base.origins import host_and_port
from ..proxies import Proxies
from ..timeouts import bounded
from .messages import Channel, Fields
from .streams import Stream

_HTTP_PORTS = {"http": 80, "https": 443}
_CONNECT_TIMEOUT = 90  # as in Firefox


class Upstream:
    """Opens streams, each of which is closed with the `stack` that was passed in."""

    def __init__(self, proxies: Proxies) -> None:
        self._proxies = proxies
        self._tls: dict[bool, asyncio.Future[ssl.SSLContext]] = {}

    async def tunnel(self, origin: str, stack: ExitStack) -> Stream:
        """Return a stream whose bytes reach the origin as they are."""
        return await bounded(self._tunnel(origin, stack), "connecting", _CONNECT_TIMEOUT)

    async def connect(self, origin: str, stack: ExitStack, *, verify: bool) -> Stream:
        """Return a stream to the origin, with TLS if it is https."""
        site = await self.tunnel(origin, stack)
        if origin.startswith("https:"):
            host = host_and_port(origin)[0].strip("[]")
            handshake = site.start_tls(await self._client_tls(verify), host)
            await bounded(handshake, "the TLS handshake", _CONNECT_TIMEOUT)
        return site

    async def forwarding_proxy(self, origin: str, stack: ExitStack) -> tuple[Stream, Fields] | None:
        """Connect to the proxy that takes the origin's requests whole, and return its login too.

        Many proxies allow CONNECT only to port 443.
        """
        server = self._server_for(origin)
        if origin.startswith("https:") or server is None or server.scheme not in _HTTP_PORTS:
            return None
        proxy = await bounded(self._open(server, stack), "connecting", _CONNECT_TIMEOUT)
        return proxy, self._login(server)

    async def _tunnel(self, origin: str, stack: ExitStack) -> Stream:
        (host, port), server = host_and_port(origin), self._server_for(origin)
        if server is None:
            return _kept(await asyncio.open_connection(host.strip("[]"), port), stack)
        if server.scheme not in _HTTP_PORTS:
            return _kept(await _through_socks(server, host.strip("[]"), port), stack)
        proxy = Channel(await self._open(server, stack), h11.CLIENT)
        target = f"{host}:{port}".encode()
        fields = [(b"Host", target), *self._login(server)]
        await proxy.send(h11.Request(method=b"CONNECT", target=target, headers=fields))
        await proxy.send(h11.EndOfMessage())
        if (status := (await proxy.read_reply()).status_code) // 100 != 2:
            raise ConnectionError(f"the proxy answered {status}")
        return proxy.stream

    async def _open(self, server: SplitResult, stack: ExitStack) -> Stream:
        port = server.port or _HTTP_PORTS[server.scheme]
        tls = await self._client_tls(True) if server.scheme == "https" else None
        return _kept(await asyncio.open_connection(server.hostname, port, ssl=tls), stack)

    def _server_for(self, origin: str) -> SplitResult | None:
        return self._proxies.server_for(origin.partition(":")[0], *host_and_port(origin))

    def _login(self, server: SplitResult) -> Fields:
        value = self._proxies.authorization(server)
        return [(b"Proxy-Authorization", value)] if value else []

    async def _client_tls(self, verify: bool) -> ssl.SSLContext:
        if verify not in self._tls:  # reading the CA store would block the loop
            self._tls[verify] = asyncio.ensure_future(asyncio.to_thread(_client_context, verify))
        return await asyncio.shield(self._tls[verify])


_Pair = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _kept(pair: _Pair, stack: ExitStack) -> Stream:
    return stack.enter_context(closing(Stream(*pair)))


def _client_context(verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on from Python 3.13, and off in browsers
    context.set_alpn_protocols(["http/1.1"])
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _through_socks(server: SplitResult, host: str, port: int) -> _Pair:
    try:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy
    except ImportError:
        raise ConnectionError("a SOCKS proxy needs the python-socks package") from None
    # As in browsers, a SOCKS5 proxy resolves the name, and a SOCKS4 one is given an address.
    kind = ProxyType.SOCKS4 if server.scheme.startswith("socks4") else ProxyType.SOCKS5
    proxy = Proxy(kind, server.hostname or "", server.port or 1080, rdns=server.scheme != "socks4")
    try:
        return await asyncio.open_connection(sock=await proxy.connect(host, port))
    except ProxyError as error:
        raise ConnectionError(f"the SOCKS proxy answered: {error}") from None
