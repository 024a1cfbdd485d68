"""Turns of paced requests: who has the next one, in this crawl and in its fleet.

A gap is owed at the site, so it counts from when a request has really left. Between taking a turn
and leaving lie the middlewares, the download slot, the connection pool and a busy event loop.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import count
from math import inf

from .._base.clock import Clock, Event, Timer
from .._stores.client import StoreClient
from .pace import Spacing
from .scopes import Scope

# Connecting and writing a request takes a few turns of the event loop.
_TICKS, _LONGEST_TICK = 8, 0.005
_TIMER_RESOLUTION = 0.002
_LEAST_HOLD = 0.25


class Turn:
    """Keeps other requests with any of its keys back, until it ends or lapses."""

    __slots__ = (
        "clocks",
        "ended",
        "keys",
        "lapses_at",
        "left_at",
        "sent",
        "taken_at",
        "tick_at",
        "ticket",
        "timer",
    )

    def __init__(
        self, keys: tuple[Hashable, ...], ticket: int, taken_at: float, lapses_at: float
    ) -> None:
        self.keys, self.ticket, self.taken_at, self.lapses_at = keys, ticket, taken_at, lapses_at
        self.clocks: list[str] = []  # those that it holds in the store
        self.sent = False
        self.ended = Event()
        self.timer: Timer | None = None
        self.left_at = self.tick_at = inf

    def left_by(self, now: float) -> float:
        """Return the moment of sending, plus the time for which the event loop then stalled."""
        return min(self.left_at + max(now - self.tick_at - _TIMER_RESOLUTION, 0), now)


class Turns:
    def __init__(self, clock: Clock, store: StoreClient) -> None:
        self._clock, self._store = clock, store
        self._holders: dict[Hashable, Turn] = {}
        self._tickets = count()

    def holder(self, *keys: Hashable) -> Turn | None:
        for turn in map(self._holders.get, keys):
            if turn and turn.lapses_at > self._clock.now():
                return turn
        return None

    def take(self, keys: tuple[Hashable, ...], seconds: float) -> Turn:
        """The turn lapses, since a middleware may hold the request back for one of its own."""
        now = self._clock.now()
        turn = Turn(keys, next(self._tickets), now, now + max(seconds, _LEAST_HOLD))
        self._holders.update(dict.fromkeys(keys, turn))
        return turn

    async def take_in_store(self, turn: Turn, clock: str, gap: float) -> float:
        """Return 0 if no other worker has the turn, or else the seconds until the next."""
        wait = await self._store.take_turn(clock, gap, turn.ticket)
        if not wait and clock not in turn.clocks:
            turn.clocks.append(clock)
        return wait

    def give_back(self, turn: Turn) -> None:
        if not turn.sent and not turn.ended.is_set:
            for clock in turn.clocks:
                self._store.return_turn(clock, turn.ticket)
            self.end(turn)

    def end(self, turn: Turn) -> None:
        if turn.timer:
            turn.timer.cancel()
        for key in turn.keys:
            if self._holders.get(key) is turn:
                del self._holders[key]
        turn.ended.set()

    def hold_until_answered(self, turn: Turn) -> None:
        turn.sent, turn.lapses_at = True, inf
        self._holders[turn.keys[0]] = turn
        for key in turn.keys[1:]:  # the learned rate does not wait for the answer
            if self._holders.get(key) is turn:
                del self._holders[key]

    def hold_until_written(self, turn: Turn, gap: float, left: Callable[[], None]) -> None:
        """Call `left` once the event loop has had the turns that it needs to send the request."""
        self.hold_until_answered(turn)
        step, clock = min(_LONGEST_TICK, gap / (2 * _TICKS)), self._clock

        def tick(ticks: int) -> None:
            now = clock.now()
            turn.left_at, turn.tick_at = turn.left_by(now), now + step
            if ticks:
                turn.timer = clock.call_at(turn.tick_at, lambda: tick(ticks - 1))
            else:
                left()

        tick(_TICKS)

    def count_gap_from(self, moment: float, origin: str, scope: Scope, spacing: Spacing) -> None:
        scope.postpone_turn(moment + spacing.gap, origin, spacing)
        if (left := moment + spacing.gap - self._clock.now()) > 0:
            self._store.restart_turn(store_clock(origin, spacing), left)


def store_clock(origin: str, spacing: Spacing) -> str:
    # With the gap in it, a turn taken under an older, longer Crawl-delay does not outlast that.
    return f"{origin}:{spacing.clock}:{spacing.gap:g}"
