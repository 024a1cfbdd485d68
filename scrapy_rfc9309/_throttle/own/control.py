"""Keeping a crawl to the orders of its operators, and storing those of its spider."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import NamedTuple

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import DeferredLock

from ..._base.origins import origin_of
from ..._base.requests import OutgoingRequest
from ..._events import Controlled, Events
from ..._robots.overrides import Override
from ..._stores.orders import (
    LOCK_LASTS,
    READ_ORDERS,
    Order,
    lock_and_read,
    merged,
    read_orders,
    write_and_unlock,
)
from ..limit import Limit
from ..scope_names import scope_of
from .entries import read_rates
from .limits import Context, OperatorPause, Window

#: Names an operator's rate, where an entry of RFC9309_LIMITS has its own name.
LIMIT_NAME = "scrapy robots limit"
_TRY_LOCK_EVERY = 0.05
_ENDED_ANYWAY = 0.1  # a pause that goes this near to its end was not lifted


class _Standing(NamedTuple):
    order: Order
    until: float
    limit: OperatorPause | Window | None


class Control:
    def __init__(self, context: Context, events: Events) -> None:
        self._context, self._events = context, events
        self._clock, self._store = context.clock, context.store
        #: By origin. It is empty while nothing is paused or limited.
        self.limits: dict[str, list[Limit]] = {}
        #: Called with each order to forget that is given while the crawl runs.
        self.on_forget: Callable[[Order], None] = lambda order: None
        self._standing: dict[object, _Standing] = {}  # by slot
        self._unsaved: set[str] = set()  # the ids of the spider's orders that the store lacks
        self._next_end = inf
        self._last_read = b""
        self._one_at_a_time = DeferredLock()
        self._started = False
        self._apply(read_orders(self._store.read_at_start(READ_ORDERS)) or [])

    def start(self) -> None:
        """Report the orders that are in force, and from now on each change."""
        self._started = True
        for order in self.orders():
            if order.action != "forget":
                self._report(order)

    def limits_of(self, request: OutgoingRequest) -> Iterator[Limit]:
        """A request to a scraping API is held by the page's origin, and by the API's too."""
        at_api = origin_of(request.url) if request.url != request.site_url else None
        for origin in {_undotted(request.origin), _undotted(at_api or request.origin)}:
            yield from self.limits.get(origin, ())

    def orders(self) -> list[Order]:
        now = self._clock.now()
        standing = self._standing.values()
        return [order._replace(seconds=until - now) for order, until, _ in standing if until > now]

    def turns_of(self, origin: str) -> str:
        """Name an origin's turns. Their keys cannot be listed, so to forget them is to rename."""
        forgotten = self._standing.get((origin, "forget", 0))
        return f"{origin}#{forgotten.order.id}" if forgotten else origin

    async def give(self, order: Order) -> None:
        """Obey the order at once. If the store cannot take it now, a later `refresh` stores it."""
        self._unsaved.add(order.id)
        self._apply(merged([*self.orders(), order]))
        deadline = self._clock.now() + 2 * LOCK_LASTS
        await self.refresh()
        while order.id in self._unsaved and self._store.connected and self._clock.now() < deadline:
            await self._clock.sleep(self._clock.now() + _TRY_LOCK_EVERY)
            await self.refresh()

    async def refresh(self) -> None:
        """Read the orders again. While the store is lost, those in force stay."""
        if self._clock.now() >= self._next_end:
            self._apply(self.orders())
        if not self._store.connected:
            return
        await maybe_deferred_to_future(self._one_at_a_time.acquire())
        try:
            await (self._save() if self._unsaved else self._read())
        finally:
            self._one_at_a_time.release()

    async def _read(self) -> None:
        (entry,) = await self._store.ask_remote([READ_ORDERS]) or [None]
        if entry and entry[0] != self._last_read and (stored := read_orders(entry)) is not None:
            self._last_read = entry[0]
            self._apply(merged([*stored, *self._own_orders()]))

    async def _save(self) -> None:
        store = self._store
        results = await store.ask_remote(lock_and_read(store.worker))
        if results is None:
            return
        stored = read_orders(results[1])
        orders = self.orders() if stored is None else merged([*stored, *self._own_orders()])
        self._apply(orders)
        if results[0] is None and await store.ask_remote(write_and_unlock(store.worker, orders)):
            self._unsaved -= {order.id for order in orders}
            self._last_read = b""

    def _own_orders(self) -> list[Order]:
        return [order for order in self.orders() if order.id in self._unsaved]

    def _apply(self, orders: Iterable[Order]) -> None:
        now, before, new = self._clock.now(), self._standing, []
        self._standing, self.limits = {}, {}
        for order in orders:
            standing = before.get(order.slot)
            if standing is None or standing.order.id != order.id:
                standing = _Standing(order, now + order.seconds, self._limit(order, now))
                new.append(order)
            self._standing[order.slot] = standing
            if standing.limit:
                self.limits.setdefault(order.origin, []).append(standing.limit)
        self._next_end = min((each.until for each in self._standing.values()), default=inf)
        self._unsaved &= {each.order.id for each in self._standing.values()}
        lifted: dict[str, None] = {}
        for slot, (order, until, limit) in before.items():
            if limit and self._standing.get(slot) is not before[slot]:
                limit.changes.announce()
                if slot not in self._standing and until > now + _ENDED_ANYWAY:
                    lifted[order.origin] = None
        if self._started:
            for origin in lifted:
                self._events.emit(Controlled(origin, "resume"))
        for order in new:
            if self._started:
                self._report(order)
            if order.action == "forget":
                self.on_forget(order)

    def _limit(self, order: Order, now: float) -> OperatorPause | Window | None:
        if order.action == "pause":
            return OperatorPause(self._context, now + order.seconds, order.reason)
        with suppress(ValueError):  # an order without a rate
            rate = read_rates(order.rate)[0]
            return Window(self._context, "", LIMIT_NAME, counter_of(order), rate, costs=False)
        return None

    def _report(self, order: Order) -> None:
        seconds = round(order.seconds, 3) if order.action == "pause" else None
        rate, reason = order.rate or None, order.reason or None
        self._events.emit(Controlled(order.origin, order.action, seconds, rate, reason))


def counter_of(order: Order) -> str:
    return f"control:{order.origin}"


def controlled_origin(url: object) -> str:
    """Return the origin that an order for the URL is about, or raise ValueError."""
    try:
        origin = origin_of(url) if isinstance(url, str) else None
    except ValueError:
        origin = None
    if origin is None or any(char.isspace() or char == "*" for char in origin):
        raise ValueError("expected a URL with a scheme and a host, such as https://example.com")
    return _undotted(origin)


def scopes_of(origin: str, overrides: Iterable[Override]) -> set[str]:
    """Return every scope that the origin can be in, whatever the agent and RFC9309_SCOPE."""
    named = (each for each in overrides if replace(each, agent=None).selects((), origin))
    usual = {scope_of(origin, kind, ()) for kind in ("origin", "host", "domain")}
    return usual | {scope_of(origin, "origin", [each]) for each in named}


def _undotted(origin: str) -> str:
    return scope_of(origin, "origin", ())
