"""A clock and ways to wait that work on any Twisted reactor, and on asyncio without one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, TypeVar

from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

_T = TypeVar("_T")

# How long work that cannot return to the scheduler may go on once the crawl is closing.
_GRACE = 2.0
_LONGEST_TIMER = 86400.0
_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since 1970 by a clock that is never set, so that no wait is cut short."""
    return time.monotonic() + _EPOCH


def call_at(moment: float, function: Callable[[], object]) -> CallLaterResult:
    """Call at about `moment`, or earlier if it is far off. The caller checks the time."""
    return call_later(min(max(moment - now(), 0), _LONGEST_TIMER), function)


def from_any_thread() -> Callable[[Callable[[], None]], Any]:
    """Return a function through which another thread can run a call on this event loop."""
    if is_asyncio_available():
        return asyncio.get_event_loop().call_soon_threadsafe
    from twisted.internet import reactor

    return reactor.callFromThread  # type: ignore[no-any-return,unused-ignore]


class OutOfPatience(Exception):
    """A wait cannot go on. The message says why."""


class _Sleeper:
    __slots__ = ("deferred",)

    def __init__(self) -> None:
        self.deferred: Deferred[None] = Deferred()

    def wake(self) -> None:
        if not self.deferred.called:
            self.deferred.callback(None)


class Bell:
    """Rings once, for any number of listeners. Each has a Deferred of its own."""

    __slots__ = ("listeners", "rung")

    def __init__(self) -> None:
        self.rung = False
        self.listeners: dict[_Sleeper, None] = {}

    def ring(self) -> None:
        self.rung = True
        for sleeper in self.listeners:
            call_later(0, sleeper.wake)  # not at once: the listener would run inside the ringer


class Timing:
    """The waits of one crawl, which all end when it closes."""

    def __init__(self) -> None:
        self._closing_at = inf
        self._grace = _GRACE
        self._closing = Bell()

    @property
    def closing(self) -> bool:
        return self._closing.rung

    def last_moment(self, since: float) -> float:
        """Return when work that began at `since` must end, which is never in an open crawl."""
        return max(self._closing_at, since) + self._grace

    async def wait(self, until: float = inf, bell: Bell | None = None) -> None:
        """Return at `until`, at the bell, or when closing begins. The caller checks which."""
        if bell and bell.rung:
            return
        sleeper, bells = _Sleeper(), [self._closing, bell] if bell else [self._closing]
        for each in bells:
            each.listeners[sleeper] = None
        timer = call_at(until, sleeper.wake) if until < inf else None
        try:
            await maybe_deferred_to_future(sleeper.deferred)
        finally:
            for each in bells:
                del each.listeners[sleeper]
            if timer:
                timer.cancel()

    async def abortable(self, work: Awaitable[_T]) -> _T:
        """Await `work`, but raise OutOfPatience if it outlasts the grace of a closing crawl."""
        running, since, done = deferred_from_coro(work), now(), Bell()

        def ring(result: Any) -> Any:
            done.ring()
            return result

        running.addBoth(ring)
        while not done.rung:
            if now() >= self.last_moment(since):
                running.addErrback(lambda failure: None).cancel()
                raise OutOfPatience("the crawl is closing")
            await self.wait(self.last_moment(since), done)
        return await maybe_deferred_to_future(running)

    def begin_closing(self) -> None:
        if not self.closing:
            self._closing_at = now()
            self._closing.ring()

    def end(self) -> None:
        """Withdraw the grace."""
        self._closing_at, self._grace = now(), -_LONGEST_TIMER
        self._closing.ring()
