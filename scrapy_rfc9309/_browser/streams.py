"""Byte streams for the relay, with TLS that can start on bytes already read."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress

_CHUNK = 65536


class Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._buffer = b""
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    async def peek(self, size: int) -> bytes:
        while len(self._buffer) < size:
            await self._fill()
        return self._buffer[:size]

    async def read(self, size: int) -> bytes:
        data, self._buffer = await self.peek(size), self._buffer[size:]
        return data

    async def read_head(self) -> list[bytes]:
        """Return the first line and header lines of an HTTP message."""
        while b"\r\n\r\n" not in self._buffer:
            if len(self._buffer) > 4 * _CHUNK:
                raise ConnectionError("the headers are too long")
            await self._fill()
        head, _, self._buffer = self._buffer.partition(b"\r\n\r\n")
        return head.split(b"\r\n")

    async def write_head(self, lines: list[bytes]) -> None:
        await self.write(b"\r\n".join(lines) + b"\r\n\r\n")

    async def write(self, data: bytes) -> None:
        if self._tls:
            self._tls.write(data)
            data = self._outgoing.read()
        self._writer.write(data)
        await self._writer.drain()

    async def start_tls(self, context: ssl.SSLContext, host: str | None = None) -> None:
        """Shake hands as the client of `host`, or without one as the server."""
        self._incoming.write(self._buffer)
        self._buffer = b""
        tls = self._tls = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        while True:
            try:
                tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._feed_tls()
            else:
                self._writer.write(self._outgoing.read())
                return

    async def copy_to(self, other: Stream) -> None:
        with suppress(OSError, EOFError):
            while await self.peek(1):
                await other.write(await self.read(len(self._buffer)))

    def close(self) -> None:
        self._writer.close()

    async def _fill(self) -> None:
        while self._tls:
            try:
                data = self._tls.read(_CHUNK)
                break
            except ssl.SSLWantReadError:
                await self._feed_tls()
        else:
            data = await self._reader.read(_CHUNK)
        if not data:
            raise EOFError
        self._buffer += data

    async def _feed_tls(self) -> None:
        self._writer.write(self._outgoing.read())
        if not (data := await self._reader.read(_CHUNK)):
            raise EOFError
        self._incoming.write(data)


async def join(one: Stream, other: Stream) -> None:
    """Copy both ways until either side ends."""
    copies = [asyncio.ensure_future(a.copy_to(b)) for a, b in ((one, other), (other, one))]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for copy in copies:
            copy.cancel()
