"""Requests in flight, which count against a scope's quotas, in this crawl and in its fleet."""

from __future__ import annotations

from itertools import count
from math import inf

from .._base.clock import Clock, Event
from .._base.waiting import Reason, Wait
from .._stores.client import StoreClient
from .scopes import Scope

_PLENTY = 100  # with this much left, requests need not come forward one at a time
_ASK_STORE_AFTER = 0.05
_LOOK_AGAIN_AFTER = 0.25
_FORGOTTEN_AFTER = 60.0  # so that a request that hangs does not hold the last of a quota
QUOTA_IN_FLIGHT = "has a request in flight for all that is left of its quota"


class InFlight:
    def __init__(self, clock: Clock, store: StoreClient) -> None:
        self._now, self._store = clock.now, store
        self._serials = count(1)
        self._in_store: set[int] = set()

    def has_plenty(self, scope: Scope) -> bool:
        return scope.ask_store_at == -inf and self._room(scope) > _PLENTY

    def has_room(self, scope: Scope) -> bool:
        return self._room(scope) > 0

    def wait_for_room(self, scope: Scope) -> Wait | None:
        """Return None if the quotas let one more request go, as far as this worker knows."""
        if not scope.pace.quotas:
            return None
        now = self._now()
        if scope.ask_store_at > now:
            until = scope.ask_store_at
        elif self.has_room(scope):
            return None
        else:
            until = now + _LOOK_AGAIN_AFTER
            scope.flying = {
                key: at for key, at in scope.flying.items() if at > now - _FORGOTTEN_AFTER
            }
        scope.answered = scope.answered or Event()
        return Wait(Reason.TURN, QUOTA_IN_FLIGHT, until, scope.answered)

    async def reserve_in_store(self, scope: Scope) -> int | None:
        """Return a serial for `start` or `end`, or None if other workers have what is left."""
        assert scope.pace.quotas
        allowances = scope.pace.quotas.allowances(self._now())
        flying, *stored = await self._store.start_request(scope.name, list(allowances))
        self._in_store.add(serial := next(self._serials))
        pairs = zip(allowances.values(), stored, strict=True)
        if (flying or 0) < min(own if shared is None else shared for own, shared in pairs):
            scope.ask_store_at = -inf
            return serial
        self.end(scope, serial)
        scope.ask_store_at = self._now() + _ASK_STORE_AFTER
        return None

    def start(self, scope: Scope, now: float, serial: int | None = None) -> int:
        serial = serial or next(self._serials)
        scope.flying[serial] = now
        return serial

    def share(self, scope: Scope, now: float) -> None:
        """Tell the other workers what a response stated. This comes before its `end`."""
        if not (self._store.connected and scope.pace.quotas):
            return
        for serial in scope.flying.keys() - self._in_store:  # left before the quota was known
            self._in_store.add(serial)
            self._store.count_request(scope.name)
        if stated := scope.pace.quotas.stated(now):
            self._store.save_quotas(scope.name, stated)

    def end(self, scope: Scope, serial: int) -> None:
        sent = scope.flying.pop(serial, None) is not None
        if serial in self._in_store:
            self._in_store.remove(serial)
            self._store.end_request(scope.name, sent)
        if sent and scope.answered:
            event, scope.answered = scope.answered, None
            event.set()

    def _room(self, scope: Scope) -> float:
        quotas = scope.pace.quotas
        return quotas.allowance(self._now()) - len(scope.flying) if quotas else inf
