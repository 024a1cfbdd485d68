"""HTTP/1.1 on a stream. h11 does the framing."""

from __future__ import annotations

import re
from collections.abc import Iterable

import h11
from scrapy.http import Headers

from .streams import MAX_HEAD, Stream

Fields = list[tuple[bytes, bytes]]
Reply = h11.Response | h11.InformationalResponse
_FIELD = re.compile(rb"([-!#$%&'*+.^_`|~0-9a-zA-Z]+)[ \t]*(:[^\0\r\f\v]*)").fullmatch


class Channel:
    """One HTTP connection, on which we are `h11.CLIENT` or `h11.SERVER`."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self._http = h11.Connection(role, MAX_HEAD)

    async def send(self, event: h11.Event) -> None:
        await self.stream.write(self._http.send(event) or b"")

    async def read_request(self) -> h11.Request:
        self._http.receive_data(await self.stream.read_head())
        request = self._http.next_event()
        assert isinstance(request, h11.Request)
        return request

    async def read_reply(self) -> Reply:
        """Return the final response, or the 101 that ends HTTP on this connection."""
        while True:
            self._http.receive_data(_well_formed(await self.stream.read_head()))
            reply = self._http.next_event()
            assert isinstance(reply, Reply)
            if reply.status_code == 101 or reply.status_code >= 200:
                return reply

    async def copy_body_to(self, other: Channel) -> None:
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                await other.send(event)
            else:
                self._http.receive_data(await self.stream.read_some())
        await other.send(h11.EndOfMessage())

    @property
    def switched(self) -> bool:
        return self._http.our_state is h11.SWITCHED_PROTOCOL

    def reuse(self) -> bool:
        """Get ready for the next request, if the connection can carry one."""
        if set(self._http.states.values()) != {h11.DONE} or self._http.trailing_data[0]:
            return False
        self._http.start_next_cycle()
        return True


def headers_of(message: h11.Request | Reply) -> Headers:
    headers = Headers()
    for name, value in message.headers:
        headers.appendlist(name, value)
    return headers


def with_field(fields: Iterable[tuple[bytes, bytes]], name: bytes, value: bytes) -> Fields:
    """Set a field. One that is there keeps its place, since sites look at the order."""
    changed = [(key, value if key.lower() == name.lower() else old) for key, old in fields]
    present = any(key.lower() == name.lower() for key, _ in changed)
    return changed if present else [*changed, (name, value)]


def _well_formed(head: bytes) -> bytes:
    """Browsers skip a malformed header line, for which h11 would reject the whole response."""
    status, *lines = re.split(rb"\r?\n", re.sub(rb"\r?\n[ \t]+", b" ", head.lstrip()))
    fields = [match[1] + match[2] for line in lines if (match := _FIELD(line))]
    return b"\r\n".join([status, *fields, b"", b""])
