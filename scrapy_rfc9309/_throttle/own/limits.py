"""Rates, concurrency, hours and an operator's pause. None of them ever gives a request up."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from ..._base.clock import Clock, Timer
from ..._base.waiting import Changes, Reason, Wait
from ..._requests import Kind, OutgoingRequest
from ..._stores.base import Command, hold
from ..._stores.client import StoreClient
from ..limit import Limit, Permit
from .entries import Hours, Rate

_ASK_AGAIN_AFTER = 0.05  # seconds, while other workers' open requests fill the limit
_LATEST_ARRIVAL = 1.0  # seconds after leaving by which a request is taken to have reached its site
_CLAIM_LASTS = 0.5
_TICK, _LEAST_STALL = 0.25, 0.05  # a tick that comes late shows that the event loop has stalled
# Early round trips include handshakes and a busy event loop, so they overstate the latency.
_ANSWERS_TO_KNOW_LATENCY, _AVOIDABLE_LATENCY = 20, 0.1
# An open request counts for a lease that its worker renews, so a killed worker's leases expire.
_LEASE, _RENEW_EVERY = 10.0, 3.0
_LEASE_IN_MIDDLEWARES = 1.0  # a middleware's own request may be waiting for the same limit


class Context(NamedTuple):
    clock: Clock
    store: StoreClient
    max_pause: float


class _OwnLimit(Limit):
    def __init__(self, context: Context, key: str, cause: str) -> None:
        self._clock, self._store, self._max_pause = context
        self._key, self._cause = key, cause
        #: Announce a change if the limit is lifted.
        self.changes = Changes()

    def _wait(self, reason: Reason, until: float, now: float) -> Wait | None:
        if until <= now:
            return None
        too_long = reason is not Reason.BUSY and until - now > self._max_pause
        return Wait(reason, self._cause, until, self.changes.next(), self._key, too_long, True)


class OpenHours(_OwnLimit):
    serves_one_at_a_time = False

    def __init__(self, context: Context, key: str, name: str, hours: Hours) -> None:
        super().__init__(context, key, f"is crawled only {hours.text} ({name})")
        self._hours = hours

    def wait(self, permit: Permit, now: float) -> Wait | None:
        wall = now + self._clock.wall_offset()
        return self._wait(Reason.PAUSE, now + (self._hours.next_opening(wall) - wall), now)

    def has_plenty(self) -> bool:
        return True


class OperatorPause(_OwnLimit):
    serves_one_at_a_time = False

    def __init__(self, context: Context, until: float, reason: str) -> None:
        cause = f"is paused by the project: {reason}" if reason else "is paused by the project"
        super().__init__(context, "", cause)
        self.until = until

    def wait(self, permit: Permit, now: float) -> Wait | None:
        return self._wait(Reason.PAUSE, self.until, now)


class _Counter(_OwnLimit):
    """Units of a capacity, which the store counts for all workers. This keeps its last answer."""

    def __init__(
        self, context: Context, key: str, cause: str, counter: str, capacity: int, window: float
    ) -> None:
        super().__init__(context, key, cause)
        self.counter, self._capacity, self._window = counter, capacity, window
        self._claimed_at: dict[Permit, float] = {}
        self._room = 0
        self._full: tuple[Reason, float] = Reason.BUSY, -inf

    def wait(self, permit: Permit, now: float) -> Wait | None:
        if permit in self._claimed_at or self._units(permit) <= self._room:
            return None
        return self._wait(*self._full, now)

    async def claim(self, permit: Permit) -> bool:
        asked_at, units = self._clock.now(), self._units(permit)
        if asked_at - self._claimed_at.get(permit, -inf) < _CLAIM_LASTS:
            return True
        self._claimed_at[permit] = asked_at
        command = self._hold(permit, units, self._lease(permit), self._capacity)
        held, seconds = (await self._store.ask([command]))[0] or (b"0", 0)
        self._room = self._capacity - int(held)
        if units <= self._room:
            self._room -= units
            return True
        del self._claimed_at[permit]
        reason = Reason.TURN if seconds else Reason.BUSY
        self._full = reason, self._clock.now() + (seconds or _ASK_AGAIN_AFTER)
        if self._store.away:  # the answer is only an estimate
            self._store.call_on_return(self._look_again)
        return False

    def release(self, permit: Permit, now: float) -> None:
        if self._claimed_at.pop(permit, None) is not None:
            self._store.write([self._hold(permit, 0, 0)])
            self._look_again()

    def has_plenty(self) -> bool:
        return self._room > 1

    def _look_again(self) -> None:
        self._full = Reason.BUSY, -inf
        self.changes.announce()

    def _units(self, permit: Permit) -> int:
        return 1

    def _lease(self, permit: Permit) -> float:
        raise NotImplementedError

    def _hold(self, permit: Permit, units: int, seconds: float, capacity: int = -1) -> Command:
        holder = f"{self._store.worker}.{permit.serial}"
        return hold(self.counter, holder, units, seconds, capacity, self._window)


class Window(_Counter):
    """At most so many requests in any window, as the site would count them.

    The site counts a request when it arrives, which we do not see. So a request counts from the
    latest moment at which it can have arrived: its response, less most of the quickest round trip.
    """

    def __init__(
        self, context: Context, key: str, name: str, counter: str, rate: Rate, costs: bool = True
    ) -> None:
        counter = f"window:{counter}:{rate.seconds:g}"
        cause = f"is limited to {rate.text} ({name})"
        super().__init__(context, key, cause, counter, rate.requests, rate.seconds)
        self._name, self._rate, self._costs = name, rate, costs
        self._sent_at: dict[Permit, float] = {}
        #: When each open request is taken to have reached its site.
        self._arrives_by: dict[Permit, float] = {}
        self._ticker: Timer | None = None
        self._quickest, self._answers = inf, 0

    def sent(self, permit: Permit, now: float) -> None:
        self._sent_at[permit], self._arrives_by[permit] = now, now + _LATEST_ARRIVAL
        if not self._ticker:
            self._tick(now)

    def release(self, permit: Permit, now: float) -> None:
        if (sent_at := self._sent_at.pop(permit, None)) is None:
            return super().release(permit, now)
        self._claimed_at.pop(permit, None)
        self._quickest, self._answers = min(self._quickest, now - sent_at), self._answers + 1
        known = self._answers >= _ANSWERS_TO_KNOW_LATENCY
        arrived_at = now - (0.9 * max(self._quickest - _AVOIDABLE_LATENCY, 0) if known else 0)
        left = min(arrived_at, self._arrives_by.pop(permit)) + self._window - now
        if self._ticker and not self._sent_at:
            self._ticker.cancel()
            self._ticker = None
        self._store.write([self._hold(permit, self._units(permit) if left > 0 else 0, left)])
        if self._full[0] is Reason.BUSY:
            self._look_again()

    def rate(self, permit: Permit) -> float:
        return self._capacity / self._window

    def _tick(self, due: float) -> None:
        """No request is written while the event loop stalls, so it arrives that much later."""
        now = self._clock.now()
        if now - due > _LEAST_STALL:
            for permit, moment in self._arrives_by.items():
                if moment > due - _TICK:
                    self._arrives_by[permit] = min(moment + now - due, now + _LATEST_ARRIVAL)
                    lease = self._lease(permit)
                    self._store.write([self._hold(permit, self._units(permit), lease)])
        self._ticker = self._clock.call_at(now + _TICK, lambda: self._tick(now + _TICK))

    def _units(self, permit: Permit) -> int:
        if not self._costs:
            return 1
        if (cost := cost_of(permit.request)) is None:
            given = permit.request.source.meta["robots_cost"]
            raise ValueError(f"meta robots_cost is {given!r}; expected a whole number, 0 or more")
        if cost > self._capacity:
            raise ValueError(
                f"meta robots_cost is {cost}, which the {self._rate.text} of {self._name} can "
                "never hold"
            )
        return cost

    def _lease(self, permit: Permit) -> float:
        return self._window + _CLAIM_LASTS + _LATEST_ARRIVAL


class Concurrency(_Counter):
    """At most so many requests open at a time."""

    def __init__(self, context: Context, key: str, name: str, counter: str, most: int) -> None:
        cause = f"takes {most} of these requests at a time ({name})"
        super().__init__(context, key, cause, f"open:{counter}", most, 0)
        self._open: set[Permit] = set()
        self._renewal: Timer | None = None

    def wait(self, permit: Permit, now: float) -> Wait | None:
        if len(self._open) >= self._capacity:
            return self._wait(Reason.BUSY, inf, now)
        return super().wait(permit, now)

    def sent(self, permit: Permit, now: float) -> None:
        self._claimed_at[permit] = now
        self._open.add(permit)
        self._store.write([self._hold(permit, 1, _LEASE)])
        self._renewal = self._renewal or self._clock.call_at(now + _RENEW_EVERY, self._renew)

    def release(self, permit: Permit, now: float) -> None:
        self._open.discard(permit)
        if self._renewal and not self._open:
            self._renewal.cancel()
            self._renewal = None
        super().release(permit, now)

    def _renew(self) -> None:
        for permit in self._open:
            self._store.write([self._hold(permit, 1, _LEASE)])
        self._renewal = self._clock.call_at(self._clock.now() + _RENEW_EVERY, self._renew)

    def _lease(self, permit: Permit) -> float:
        return _LEASE_IN_MIDDLEWARES if permit.request.credential_not_yet_known else _LEASE


def cost_of(request: OutgoingRequest) -> int | None:
    """Return None if `robots_cost` has a bad value."""
    cost = request.source.meta.get("robots_cost") if request.kind is Kind.PAGE else None
    if cost is None:
        return 1
    if isinstance(cost, bool) or not isinstance(cost, (int, float)) or cost < 0 or cost % 1:
        return None
    return int(cost)
