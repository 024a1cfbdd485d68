"""Time and sleep that work on any Twisted reactor, and on asyncio without one."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, Protocol

from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

_LONGEST_TIMER = 86400.0


class Timer(Protocol):
    def cancel(self) -> None: ...


class Event:
    """Like `asyncio.Event`, for `Clock.sleep`."""

    __slots__ = ("is_set", "listeners")

    def __init__(self) -> None:
        self.is_set = False
        self.listeners: dict[Callable[[], object], None] = {}

    def set(self) -> None:
        self.is_set = True
        for listener in list(self.listeners):
            listener()


class Clock:
    """The only way to the time and the event loop, so that a test can bring its own."""

    def __init__(self) -> None:
        self._epoch = time.time() - time.monotonic()

    def now(self) -> float:
        """Seconds since 1970 by a clock that is never set, so that no wait is cut short."""
        return time.monotonic() + self._epoch

    def call_at(self, moment: float, function: Callable[[], object]) -> Timer:
        """Call at about `moment`, or earlier if it is far off. The caller checks the time."""
        return call_later(min(max(moment - self.now(), 0), _LONGEST_TIMER), function)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        deferred_from_coro(work)

    async def sleep(self, until: float, *events: Event) -> None:
        """Return at `until`, or when one of the events is next set. The caller checks which."""
        woken: Deferred[None] = Deferred()

        def wake() -> None:
            if not woken.called:
                woken.callback(None)

        def wake_soon() -> None:
            call_later(0, wake)  # or the sleeper would run inside whoever set the event

        # Under asyncio the sleeper awaits a future, which resumes it in a later turn anyway.
        listener = wake if is_asyncio_available() else wake_soon
        for event in events:
            event.listeners[listener] = None
        timer = self.call_at(until, wake) if until < inf else None
        try:
            await maybe_deferred_to_future(woken)
        finally:
            for event in events:
                del event.listeners[listener]
            if timer:
                timer.cancel()
