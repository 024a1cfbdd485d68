"""Whether a crawl is closing or has failed, and sleep that ends when it closes."""

from __future__ import annotations

from collections.abc import Awaitable
from math import inf
from typing import Any, TypeVar

from scrapy.exceptions import IgnoreRequest
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future

from .clock import Clock, Event

_T = TypeVar("_T")
# How long work that cannot return to the scheduler may go on once the crawl is closing.
_GRACE = 2.0


class CannotWait(Exception):
    """A wait cannot go on. The message says why."""


class Halted(IgnoreRequest):
    """The add-on itself has failed, or the crawl has closed, so the request does not go."""


class Lifecycle:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.closing = False
        #: Once set, nothing more is sent.
        self.fault: Exception | None = None
        self._closing_at = inf
        self._changed = Event()
        self._ended = False

    def deadline(self, since: float) -> float:
        """Return when work that began at `since` must end, which is never in an open crawl."""
        return -inf if self._ended else max(self._closing_at, since) + _GRACE

    async def sleep(self, until: float = inf, event: Event | None = None) -> None:
        """Return at `until`, at the event, or when closing begins. The caller checks which."""
        if event is None:
            await self.clock.sleep(until, self._changed)
        elif not event.is_set:
            await self.clock.sleep(until, self._changed, event)

    async def abortable(self, work: Awaitable[_T]) -> _T:
        """Await `work`, but raise CannotWait if it keeps a closing crawl waiting."""
        running, since, done = deferred_from_coro(work), self.clock.now(), Event()

        def finished(result: Any) -> Any:
            done.set()
            return result

        running.addBoth(finished)
        while not done.is_set:
            if self.clock.now() >= self.deadline(since):
                running.addErrback(lambda failure: None).cancel()
                raise CannotWait("the crawl is closing")
            await self.sleep(self.deadline(since), done)
        return await maybe_deferred_to_future(running)

    def wake_sleepers(self) -> None:
        """Have all that waits in place look again."""
        self._changed.set()

    def begin_closing(self) -> None:
        if not self.closing:
            self.closing, self._closing_at = True, self.clock.now()
            self._changed.set()

    def end(self) -> None:
        """End every wait now."""
        self.closing = self._ended = True
        self._changed.set()
