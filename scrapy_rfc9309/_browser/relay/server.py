"""Accepting the browser's connections, and passing its requests on one at a time."""

from __future__ import annotations

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address

import h11
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers

from ..._admission import Handling
from ..._base.tls import HANDSHAKE_DELAY, throwaway_certificate
from ..expected import Expected
from ..guard import Guard, Role
from ..timeouts import bounded, first_of
from .messages import Channel, Fields, Reply, headers_of, with_field
from .peers import Peer, Peers
from .streams import Stream, join
from .upstream import Upstream

CONNECTION_ERRORS = (OSError, EOFError, ValueError, h11.ProtocolError)
_TLS_HANDSHAKE = b"\x16"
#: With a 204 a frame keeps its document, whereas an error page would look like a 200.
_NO_CONTENT = b"HTTP/1.1 204 No Content\r\nConnection: close\r\nCache-Control: no-store\r\n\r\n"
#: A network error for the page. If we only hung up, the browser would send the request again.
_BROKEN = b"HTTP/1.1 502 Not Sent\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"
_OTHER_PROCESS = (
    "The browser's relay closed a connection that did not come from a process of this crawl. "
    "If your Firefox or WebKit runs detached from it, set RFC9309_BROWSER_RELAY = False."
)


def relay_certificate() -> tuple[ssl.SSLContext, str]:
    return throwaway_certificate("scrapy-rfc9309 relay")


@dataclass
class Connection:
    """One connection of the browser's, and the one to the site that goes with it."""

    browser: Channel
    origin: str
    peer: Peer
    stack: ExitStack
    site: Channel | None = None
    #: Set if `site` is a proxy, which needs whole URLs.
    proxy_login: Fields | None = None
    used: bool = False


class Relay(ABC):
    def __init__(self, guard: Guard, upstream: Upstream, warn: Callable[[str], None]) -> None:
        self._guard, self._upstream, self._warn = guard, upstream, warn
        self._peers = Peers()
        self._clients: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self, *_: object) -> None:
        self._server.close()
        for client in self._clients:
            client.cancel()

    @abstractmethod
    async def _open(self, connection: Connection) -> bool:
        """End the browser's TLS, if any. Return False to pass the connection on unread."""

    @abstractmethod
    def _identify(self, url: str, headers: Headers) -> Expected | None:
        """Return whose request it is, or None if it is gated elsewhere."""

    def _verifies(self, expected: Expected | None) -> bool:
        return True

    def _failed(self, expected: Expected, error: Exception, will_retry: bool) -> None:
        """Report a request that got no response."""
        assert expected.admitted
        self._guard.failed(expected.admitted, isinstance(error, TimeoutError))

    async def _answered(self, expected: Expected, status: int, headers: Headers) -> Handling:
        assert expected.admitted
        return await self._guard.answered(expected.admitted, status, headers)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        client = asyncio.ensure_future(self._serve(Stream(reader, writer), *ends))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)
        client.add_done_callback(lambda _: writer.close())

    async def _serve(self, browser: Stream, source: tuple[str, int], own: tuple[str, int]) -> None:
        with suppress(*CONNECTION_ERRORS), ExitStack() as stack:
            stack.enter_context(closing(browser))
            peer = await asyncio.to_thread(self._peers.identify, source, own)
            if peer is Peer.OTHER:
                # A browser that has hung up looks like another process too, but does not answer.
                await bounded(_socks_target(browser, grant=False), "SOCKS", 5)
                return self._warn(_OTHER_PROCESS)
            target = await _socks_target(browser, grant=True)
            scheme = "https" if await browser.peek(1) == _TLS_HANDSHAKE else "http"
            if peer is Peer.DRIVER and scheme == "https":
                await asyncio.sleep(HANDSHAKE_DELAY)
            connection = Connection(
                Channel(browser, h11.SERVER), f"{scheme}://{target}", peer, stack
            )
            if not await self._open(connection):
                return await self._pass_unread(connection)
            while await self._exchange(connection):
                assert connection.site
                connection.used = True
                await first_of(_closed_when_idle(connection.site.stream), browser.peek(1))

    async def _pass_unread(self, connection: Connection) -> None:
        try:
            site = await self._upstream.tunnel(connection.origin, connection.stack)
        except CONNECTION_ERRORS as error:
            # The browser sees only a closed connection.
            self._guard.log.debug(f"The relay could not reach {connection.origin}: {error}")
        else:
            await join(connection.browser.stream, site)

    async def _exchange(self, connection: Connection) -> bool:
        """Pass on one request and its response. Return whether another may follow."""
        request = await connection.browser.read_request()
        if not request.target.startswith(b"/"):
            return False
        origin = connection.origin.removesuffix(":443" if connection.origin[4] == "s" else ":80")
        url = origin + request.target.decode()
        expected = self._identify(url, headers_of(request))
        try:
            return await self._forward(connection, request, url, expected)
        finally:
            if expected and expected.admitted and not expected.by_driver:
                self._guard.ended(expected.admitted)

    async def _forward(
        self, connection: Connection, request: h11.Request, url: str, expected: Expected | None
    ) -> bool:
        browser, headers = connection.browser, headers_of(request)
        fields = request.headers.raw_items()
        if expected:
            if not await first_of(self._admit(expected, url), browser.stream.hang_up()):
                await browser.stream.write(_NO_CONTENT if is_document(headers) else _BROKEN)
                return False
            if expected.admitted and (user_agent := expected.admitted.user_agent):
                fields = with_field(fields, b"User-Agent", user_agent.encode())
        sent = asyncio.Event()

        async def upload() -> bool:
            await sent.wait()
            assert connection.site
            with suppress(OSError):  # the site may answer and close before it has read the body
                await browser.copy_body_to(connection.site)
            return await browser.stream.hang_up()

        async def download() -> bool:
            try:
                site = await self._connect(connection, expected, upgrade=b"Upgrade" in headers)
                login = connection.proxy_login
                target = request.target if login is None else url.encode()
                head = [*fields, *(login or ())]
                await site.send(h11.Request(method=request.method, target=target, headers=head))
                sent.set()
                reply = await site.read_reply()
            except CONNECTION_ERRORS as error:
                # A browser tries again if a connection that it has used before turns out closed.
                if expected:
                    self._failed(expected, error, will_retry=connection.used)
                await browser.stream.write(b"" if connection.used else _BROKEN)
                return False
            return await self._respond(connection, expected, reply)

        if not await first_of(download(), upload()):
            return False
        assert connection.site
        if browser.switched:
            await join(browser.stream, connection.site.stream)
        lax_call = expected is not None and expected.ignore_https_errors
        return not lax_call and browser.reuse() and connection.site.reuse()

    async def _admit(self, expected: Expected, url: str) -> bool:
        try:
            expected.admitted = expected.admitted or await self._guard.admit(
                url, expected.visits, expected.role, expected.not_before
            )
        except Exception as error:
            if not isinstance(error, IgnoreRequest) and expected.role is not Role.NAVIGATION:
                self._guard.log.error(f"A browser's request was stopped by {error!r}")
            return False
        return True

    async def _connect(
        self, connection: Connection, expected: Expected | None, upgrade: bool
    ) -> Channel:
        if connection.site is None:
            origin, stack = connection.origin, connection.stack
            if not upgrade and (proxy := await self._upstream.forwarding_proxy(origin, stack)):
                site, connection.proxy_login = proxy
            else:
                site = await self._upstream.connect(origin, stack, verify=self._verifies(expected))
            connection.site = Channel(site, h11.CLIENT)
        return connection.site

    async def _respond(
        self, connection: Connection, expected: Expected | None, reply: Reply
    ) -> bool:
        browser, status = connection.browser, reply.status_code
        assert connection.site
        if expected and not expected.by_driver:
            await self._answered(expected, status, headers_of(reply))
        fields = reply.headers.raw_items()
        await browser.send(type(reply)(status_code=status, headers=fields, reason=reply.reason))
        if status != 101:
            await connection.site.copy_body_to(browser)
        return True


def is_document(headers: Headers) -> bool:
    """Only trustworthy origins are sent Sec-Fetch-Mode, but all are sent the other."""
    return headers.get("Sec-Fetch-Mode") == b"navigate" or b"Upgrade-Insecure-Requests" in headers


async def _socks_target(client: Stream, grant: bool) -> str:
    """Answer a SOCKS5 CONNECT (RFC 1928), and return its host and port."""
    version, methods = await client.read(2)
    if version != 5:
        raise ConnectionError("not SOCKS5")
    await client.read(methods)
    await client.write(b"\x05\x00")
    _, command, _, kind = await client.read(4)
    if kind == 3:
        host = (await client.read((await client.read(1))[0])).decode()
    else:
        host = str(ip_address(await client.read(4 if kind == 1 else 16)))
    port = int.from_bytes(await client.read(2), "big")
    if command != 1:
        raise ConnectionError("not CONNECT")
    await client.write(b"\x05%c\x00\x01\0\0\0\0\0\0" % (0 if grant else 2))
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


async def _closed_when_idle(stream: Stream) -> bytes:
    """Bytes that nobody asked for, such as a 408, mean the same as a close."""
    await stream.peek(1)
    raise EOFError
