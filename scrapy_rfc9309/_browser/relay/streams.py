"""Byte streams for the relay, with TLS that can start on bytes already read."""

from __future__ import annotations

import asyncio
import re
import ssl
from contextlib import suppress
from typing import NoReturn

from ..timeouts import first_of

MAX_HEAD = 384 * 1024  # Firefox's limit, which is above Chromium's
_CHUNK = 65536
_END_OF_HEAD = re.compile(rb"\n\r?\n")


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

    async def read_some(self) -> bytes:
        """Return what has arrived, or nothing at the end of the stream."""
        with suppress(EOFError):
            await self.peek(1)
        return await self.read(len(self._buffer))

    async def read_head(self) -> bytes:
        """Return an HTTP message up to its body."""
        searched = 0
        while not (end := _END_OF_HEAD.search(self._buffer, searched)):
            if len(self._buffer) > MAX_HEAD:
                raise ConnectionError("the headers are too long")
            searched = max(len(self._buffer) - 2, 0)
            await self._fill()
        return await self.read(end.end())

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

    def certificates(self) -> list[bytes]:
        """Return the chain that the server presented, as DER."""
        # SSLObject has this method only from Python 3.13.
        chain = self._tls._sslobj.get_unverified_chain()  # type: ignore[union-attr]
        return [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain]

    async def copy_to(self, other: Stream) -> None:
        with suppress(OSError):
            while data := await self.read_some():
                await other.write(data)

    async def hang_up(self) -> NoReturn:
        """Raise EOFError when the other side closes, unless it sends something first."""
        await self.peek(1)
        while True:
            await asyncio.Future()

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
            raise EOFError("the connection was closed")
        self._buffer += data

    async def _feed_tls(self) -> None:
        self._writer.write(self._outgoing.read())
        if not (data := await self._reader.read(_CHUNK)):
            raise EOFError("the connection was closed")
        self._incoming.write(data)


async def join(one: Stream, other: Stream) -> None:
    """Copy both ways until either side ends."""
    await first_of(one.copy_to(other), other.copy_to(one))
