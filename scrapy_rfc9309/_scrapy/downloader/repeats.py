"""Twisted and aiohttp send a request again, at once, if its connection closes without a response.

That repeat would pass no limit. So it is turned back, and leaves as an attempt of its own. The
libraries still decide whether there is a repeat, and a request has one at most, as it has in them.
Where one of their private names is missing, the repeat is left to the library.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.http import Response
from twisted.web.client import HTTPConnectionPool

from ..._base.waiting import TurnedBack

#: In meta, because the repeat may have to wait in the scheduler.
_IS_REPEAT = "_rfc9309_is_repeat"
_WATCHED = "_rfc9309_watched"
_DEEPEST_FALLBACK = 3


@dataclass(slots=True)
class _Sending:
    """One call of a download handler."""

    is_repeat: bool
    turned_back: bool = False
    error: Exception | None = None  # of aiohttp's first try

    def turn_back(self) -> NoReturn:
        self.turned_back = True
        raise TurnedBack


_sending: ContextVar[_Sending | None] = ContextVar("sending", default=None)


class Repeats:
    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._settled: set[str] = set()  # schemes whose handler gets no more connection pools

    async def send(
        self, handler: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Call the handler, and raise TurnedBack in place of a repeat."""
        if (scheme := request.url.partition(":")[0]) not in self._settled:
            self._watch(scheme)
        sending = _Sending(request.meta.pop(_IS_REPEAT, False))
        outer = _sending.get()  # no token, as older Twisted resumes a coroutine in a new context
        _sending.set(sending)
        try:
            return await handler(request)
        except Exception:
            if not sending.turned_back:
                raise
            request.meta[_IS_REPEAT] = True
            raise TurnedBack from None  # a plugin's handler may have wrapped ours
        finally:
            _sending.set(outer)

    def _watch(self, scheme: str) -> None:
        load = getattr(self._downloader.handlers, "_get_handler", None)
        handler = load(scheme) if load else None
        for each in _with_fallbacks(handler, _DEEPEST_FALLBACK):
            if isinstance(pool := getattr(each, "_pool", None), HTTPConnectionPool):
                _watch_twisted(pool)
            elif type(session := getattr(each, "_session", None)).__module__ == "aiohttp.client":
                _watch_aiohttp(session)
        # A plugin may build its fallback only when a request first needs it.
        if handler is None or type(handler).__module__.startswith("scrapy."):
            self._settled.add(scheme)


def _with_fallbacks(handler: object, depth: int) -> Iterator[object]:
    yield handler
    for member in getattr(handler, "__dict__", {}).values() if depth else ():
        for each in member.values() if type(member) is dict and len(member) < 10 else (member,):
            if hasattr(type(each), "download_request"):
                yield from _with_fallbacks(each, depth - 1)


def _watch_twisted(pool: Any) -> None:
    if hasattr(pool, _WATCHED) or not hasattr(pool, "_newConnection"):
        return
    theirs = pool.getConnection

    def without_repeat(connection: Any, sending: _Sending) -> Any:
        if hasattr(connection, "_newConnection"):  # only a kept-alive connection repeats
            connection._newConnection = sending.turn_back
        return connection

    def get_connection(*args: Any, **kwargs: Any) -> Any:
        if (sending := _sending.get()) is None:
            return theirs(*args, **kwargs)
        if sending.is_repeat:  # the pool's other connections may be as dead as the first
            return pool._newConnection(*args, **kwargs)
        return theirs(*args, **kwargs).addCallback(without_repeat, sending)

    pool.getConnection = get_connection
    setattr(pool, _WATCHED, True)


def _watch_aiohttp(session: Any) -> None:
    if hasattr(session, "_middlewares") and _one_try not in (session._middlewares or ()):
        session._middlewares = (_one_try, *(session._middlewares or ()))


async def _one_try(request: object, handler: Callable[[object], Awaitable[object]]) -> object:
    """A client middleware, which aiohttp calls again for its repeat."""
    if (sending := _sending.get()) is None:
        return await handler(request)
    if sending.error and sending.is_repeat:
        raise sending.error
    if sending.error:
        sending.turn_back()
    try:
        return await handler(request)
    except Exception as error:
        sending.error = error
        raise
