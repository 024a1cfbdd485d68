"""A loopback proxy that reads each WebSocket handshake, which no DevTools domain can hold.

It ends the TLS of a `wss:` socket to see the path, with a key that only this browser trusts, and
makes a verified connection of its own onwards. A context with its own proxy cannot send just its
WebSockets here, so for such a context everything else passes through unread.
"""

from __future__ import annotations

import asyncio
import ssl
from contextlib import ExitStack, closing, suppress
from urllib.parse import SplitResult, urlsplit

from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from .._core.origins import host_and_port
from .._tls import throwaway_certificate
from .guard import Guard
from .proxies import Proxies
from .streams import Stream, join

_TLS_HANDSHAKE = b"\x16"
_OFFERS_HTTP2 = b"\x02h2\x08http/1.1"  # Chromium offers it on every connection but a WebSocket's
_PROXY_PORTS = {"http": 80, "https": 443}
_CLOSE = b"Connection: close"


def relay_certificate() -> tuple[ssl.SSLContext, str]:
    return throwaway_certificate("scrapy-rfc9309 relay")


class Relay:
    def __init__(self, guard: Guard, proxies: Proxies, *, verify: bool, everything: bool) -> None:
        self._guard, self._proxies, self._everything = guard, proxies, everything
        self.verify = verify
        self._clients: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self, *_: object) -> None:
        self._server.close()
        for client in self._clients:
            client.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = asyncio.ensure_future(self._serve(Stream(reader, writer)))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)

    async def _serve(self, browser: Stream) -> None:
        # The page sees each of these as a connection that failed.
        with suppress(OSError, EOFError, ValueError, IndexError), ExitStack() as open_streams:
            open_streams.enter_context(closing(browser))
            head = await browser.read_head()
            method, target, _ = head[0].decode().split()
            if method == "CONNECT":
                await self._tunnel(browser, head, target, open_streams)
            elif self._everything:
                await self._forward(browser, head, target, open_streams)

    async def _tunnel(
        self, browser: Stream, head: list[bytes], target: str, stack: ExitStack
    ) -> None:
        await browser.write_head([b"HTTP/1.1 200 OK"])
        start = await browser.peek(5)
        secure = start.startswith(_TLS_HANDSHAKE)
        origin = f"{'https' if secure else 'http'}://{target}"
        if self._everything:
            hello = await browser.peek(5 + int.from_bytes(start[3:], "big")) if secure else b""
            # Without a User-Agent it is Playwright's driver, whose calls are gated elsewhere.
            if _OFFERS_HTTP2 in hello or b"User-Agent" not in _headers(head):
                return await join(browser, await self._connect(origin, stack))
        if secure:
            await browser.start_tls(relay_certificate()[0])
        head = await browser.read_head()
        if b"Sec-WebSocket-Key" in _headers(head):
            await self._handshake(browser, head, origin, stack)
        elif self._everything:
            site = await self._connect(origin, stack, end_to_end=False)
            await site.write_head(head)
            await join(browser, site)

    async def _handshake(
        self, browser: Stream, head: list[bytes], origin: str, stack: ExitStack
    ) -> None:
        page = (_headers(head).get("Origin") or b"").decode()
        try:
            asker = await self._guard.admit(
                origin + head[0].decode().split()[1], self._guard.tabs.visits_showing(page)
            )
        except IgnoreRequest:
            return await browser.write_head([b"HTTP/1.1 403 Forbidden", _CLOSE])
        if asker.user_agent:
            head = [*_without(head, b"user-agent"), b"User-Agent: " + asker.user_agent.encode()]
        site = await self._connect(origin, stack, end_to_end=False)
        await site.write_head(head)
        reply = await site.read_head()
        await self._guard.answered(asker, int(reply[0].split()[1]), _headers(reply))
        await browser.write_head(reply)
        await join(browser, site)

    async def _forward(
        self, browser: Stream, head: list[bytes], url: str, stack: ExitStack
    ) -> None:
        """Pass on one plain HTTP request. The next may be for another host, so it closes."""
        parts = urlsplit(url)
        origin = f"http://{parts.netloc}"
        server = self._proxies.server_for("http", *host_and_port(origin))
        head = [*_without(head, b"connection", b"proxy-connection"), _CLOSE]
        if server and server.scheme in _PROXY_PORTS:
            site = await self._open(server, stack)
            head += self._credentials(server)
        else:
            site = await self._connect(origin, stack)
            head[0] = head[0].replace(origin.encode(), b"", 1)
        await site.write_head(head)
        upload = asyncio.ensure_future(browser.copy_to(site))
        stack.callback(upload.cancel)
        await browser.write_head([*_without(await site.read_head(), b"connection"), _CLOSE])
        await site.copy_to(browser)

    async def _connect(self, origin: str, stack: ExitStack, end_to_end: bool = True) -> Stream:
        scheme, (host, port) = origin.partition(":")[0], host_and_port(origin)
        server = self._proxies.server_for(scheme, host, port)
        site = await self._open(server or urlsplit(f"tcp://{host}:{port}"), stack)
        if server and server.scheme in _PROXY_PORTS:
            target = f"{host}:{port}".encode()
            request = [b"CONNECT %s HTTP/1.1" % target, b"Host: " + target]
            await site.write_head(request + self._credentials(server))
            if (await site.read_head())[0].split()[1] != b"200":
                raise ConnectionError("the proxy refused")
        elif server:
            await _through_socks5(site, host.strip("[]"), port)
        if scheme == "https" and not end_to_end:
            await site.start_tls(await asyncio.to_thread(self._client_tls), host.strip("[]"))
        return site

    async def _open(self, server: SplitResult, stack: ExitStack) -> Stream:
        port = server.port or _PROXY_PORTS.get(server.scheme, 1080)
        tls = await asyncio.to_thread(self._client_tls) if server.scheme == "https" else None
        stream = Stream(*await asyncio.open_connection(server.hostname, port, ssl=tls))
        return stack.enter_context(closing(stream))

    def _credentials(self, server: SplitResult) -> list[bytes]:
        value = self._proxies.authorization(server)
        return [b"Proxy-Authorization: " + value] if value else []

    def _client_tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


async def _through_socks5(proxy: Stream, host: str, port: int) -> None:
    """RFC 1928, without authentication, as in Chromium."""
    await proxy.write(b"\x05\x01\x00")
    if await proxy.read(2) != b"\x05\x00":
        raise ConnectionError("not a SOCKS5 proxy")
    await proxy.write(
        b"\x05\x01\x00\x03%c%s%s" % (len(host), host.encode(), port.to_bytes(2, "big"))
    )
    _, failed, _, kind, first = await proxy.read(5)
    if failed:
        raise ConnectionError("the proxy refused")
    await proxy.read({1: 3, 4: 15}.get(kind, first) + 2)


def _headers(head: list[bytes]) -> Headers:
    headers = Headers()
    for name, _, value in (line.partition(b":") for line in head[1:]):
        headers.appendlist(name, value.strip())
    return headers


def _without(head: list[bytes], *names: bytes) -> list[bytes]:
    return [line for line in head if line.partition(b":")[0].lower() not in names]
