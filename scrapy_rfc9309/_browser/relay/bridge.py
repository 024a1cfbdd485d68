"""An HTTP proxy on loopback, through which Scrapy's handlers reach a browser's SOCKS proxy."""

from __future__ import annotations

import asyncio
import socket
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from secrets import token_urlsafe
from urllib.parse import SplitResult, urlsplit

import h11

from ..._base.origins import origin_of
from ..proxies import Proxies, address
from ..timeouts import first_of
from .messages import Channel, headers_of, with_field
from .server import CONNECTION_ERRORS
from .streams import Stream, join
from .upstream import Upstream

#: Of a proxy's statuses for a plain HTTP request, only 407 cannot be taken for the site's own.
_NOT_SENT = b"HTTP/1.1 407 Not Sent\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
_NO_TUNNEL = b"HTTP/1.1 502 The SOCKS Proxy Failed\r\nConnection: close\r\n\r\n"


class Bridge:
    """Each SOCKS proxy has a random login, which both admits a client and chooses the proxy."""

    def __init__(self, loop: asyncio.AbstractEventLoop, warn: Callable[[str], None]) -> None:
        self._loop, self._warn = loop, warn
        self._logins: dict[SplitResult, bytes] = {}
        self._servers: dict[bytes | None, SplitResult] = {}
        self._listener: socket.socket | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def proxy_for(self, server: SplitResult) -> tuple[str, bytes]:
        """Return the proxy URL and Proxy-Authorization that lead to `server`, on any thread."""
        if self._closed:
            raise ValueError("the crawl has closed")
        if find_spec("python_socks") is None:
            raise ValueError("the browser's SOCKS proxy needs the python-socks package")
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self._loop.call_soon_threadsafe(self._start, self._listener)
        if server not in self._logins:
            login = b"Basic " + b64encode(f"scrapy:{token_urlsafe()}".encode())
            self._logins[server], self._servers[login] = login, server
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}", self._logins[server]

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._listener:
            self._listener.close()

    def _start(self, listener: socket.socket) -> None:
        if not self._closed:
            self._keep(self._loop.create_task(self._listen(listener)))

    async def _listen(self, listener: socket.socket) -> None:
        with closing(await asyncio.start_server(self._accept, sock=listener)):
            await asyncio.Future()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closed:
            return writer.close()
        task = self._loop.create_task(self._serve(Channel(Stream(reader, writer), h11.SERVER)))
        task.add_done_callback(lambda _: writer.close())
        self._keep(task)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: Channel) -> None:
        with suppress(*CONNECTION_ERRORS), ExitStack() as stack:
            request = await client.read_request()
            server = self._servers.get(headers_of(request).get(b"Proxy-Authorization"))
            tunnel, target = request.method == b"CONNECT", request.target.decode()
            origin = origin_of(f"https://{target}" if tunnel else target)
            if server is None or origin is None:
                return await client.stream.write(_NOT_SENT)
            upstream = Upstream(Proxies({"http": server, "https": server}))
            try:
                site = await upstream.tunnel(origin, stack)
            except Exception as error:  # python-socks has classes of its own
                self._warn(f"The browser's proxy {address(server)} made no connection: {error}")
                return await client.stream.write(_NO_TUNNEL if tunnel else _NOT_SENT)
            if tunnel:
                await client.stream.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await join(client.stream, site)
            else:
                await _forward(request, client, Channel(site, h11.CLIENT))


async def _forward(request: h11.Request, client: Channel, site: Channel) -> None:
    """Pass on one request only, since the client's next may be for another site or proxy."""
    url = urlsplit(request.target)
    target = (url.path or b"/") + (b"?" + url.query if url.query else b"")
    fields = [
        field for field in request.headers.raw_items() if not field[0].lower().startswith(b"proxy-")
    ]
    await site.send(h11.Request(method=request.method, target=target, headers=fields))
    await client.copy_body_to(site)

    async def respond() -> None:
        reply = await site.read_reply()
        head = with_field(reply.headers.raw_items(), b"Connection", b"close")
        await client.send(type(reply)(status_code=reply.status_code, headers=head))
        await site.copy_body_to(client)

    await first_of(respond(), client.stream.hang_up())
