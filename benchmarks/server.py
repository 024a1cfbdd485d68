"""A cheap HTTP server for many loopback hosts, in a process of its own."""

from __future__ import annotations

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

_ROBOTS = b"User-agent: *\n" + b"".join(b"Disallow: /private%d/\n" % n for n in range(12))
_ROBOTS += b"Disallow: /*?sort=\n"
_IMAGES = b"<html>" + b"".join(b"<img src='image%d'>" % n for n in range(30))
_LATENCY = 0.1
_REPLY = b"HTTP/1.1 %s\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s"


def host(number: int) -> str:
    return f"127.1.{number // 250}.{1 + number % 250}"


class _Protocol(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if not data.startswith(b"GET "):
            return
        path, status, body = data.split()[1], b"200 OK", b"<html>ok</html>"
        if path == b"/robots.txt":
            body = _ROBOTS
        elif path.startswith(b"/refuse"):
            status = b"429 Wait\r\nRetry-After: 3000"
        elif path.endswith(b"/gallery"):
            body = _IMAGES
        reply = _REPLY % (status, len(body), body)
        if path.endswith(b"/distant"):
            asyncio.get_running_loop().call_later(_LATENCY, self._transport.write, reply)
        else:
            self._transport.write(reply)


def _serve(hosts: int, ready: Connection) -> None:
    async def serve() -> None:
        with socket.create_server((host(0), 0)) as probe:
            port = probe.getsockname()[1]
        addresses = [host(number) for number in range(hosts)]
        server = await asyncio.get_running_loop().create_server(_Protocol, addresses, port)
        ready.send(port)
        await server.serve_forever()

    asyncio.run(serve())


@contextmanager
def serving(hosts: int) -> Iterator[int]:
    """Yield the port on which each `host(n)` answers."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(hosts, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()
