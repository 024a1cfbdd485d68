"""Time and sleep that work on any Twisted reactor, and on asyncio without one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, Protocol

from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

_LONGEST_TIMER = 86400.0
_CHECK_FOR_JUMP_EVERY = 1.0
_LEAST_JUMP = 0.5


def steady_time() -> float:
    """Read a clock that is never set, and that runs on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.monotonic()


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
        self._epoch = time.time() - steady_time()
        self._jumped = Event()
        self._jump_check: Timer | None = None

    def now(self) -> float:
        """Seconds since 1970 by a clock that is never set, so that no wait is cut short."""
        return steady_time() + self._epoch

    def wall_offset(self) -> float:
        """Return by how much the wall clock is ahead of `now`, because it has been set."""
        return time.time() - steady_time() - self._epoch

    def call_at(self, moment: float, function: Callable[[], object]) -> Timer:
        """Call at about `moment`, or earlier if it is far off. The caller checks the time."""
        return call_later(min(max(moment - self.now(), 0), _LONGEST_TIMER), function)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        deferred_from_coro(work)

    async def sleep(self, until: float, *events: Event) -> None:
        """Return at `until`, when one of the events is next set, or when the wall clock jumps.

        The caller checks which.
        """
        woken: Deferred[None] = Deferred()

        def wake() -> None:
            if not woken.called:
                woken.callback(None)

        def wake_soon() -> None:
            call_later(0, wake)  # or the sleeper would run inside whoever set the event

        # Under asyncio the sleeper awaits a future, which resumes it in a later turn anyway.
        listener = wake if is_asyncio_available() else wake_soon
        if self.now() + _CHECK_FOR_JUMP_EVERY < until < inf:
            events += (self._jumped,)
            if self._jump_check is None:
                self._check_for_jump_later()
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
            if self._jump_check and not self._jumped.listeners:
                self._jump_check.cancel()
                self._jump_check = None

    def _check_for_jump_later(self) -> None:
        """The event loop's timers stand still while the machine sleeps, so sleepers need waking."""
        before = time.time() - time.monotonic()

        def check() -> None:
            self._check_for_jump_later()
            if abs(time.time() - time.monotonic() - before) > _LEAST_JUMP:
                self._jumped.set()

        self._jump_check = call_later(_CHECK_FOR_JUMP_EVERY, check)
