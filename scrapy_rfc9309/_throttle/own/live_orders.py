"""Keeping a crawl to the orders of its operators, and storing those of its spider."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from ..._base.origins import origin_of
from ..._events import Controlled, Events
from ..._requests import OutgoingRequest
from ..._rules.overrides import Override
from ..._stores.base import Command
from ..._stores.orders import (
    LONGEST_ORDER,
    ORDER_KEYS,
    Order,
    merged,
    read_orders,
    replace_orders,
    site_of,
)
from ..limit import Limit
from ..scope_names import scope_of
from .entries import read_rates
from .limits import Context, OperatorPause, Window

#: Names an operator's rate, where an entry of RFC9309_LIMITS has its own name.
LIMIT_NAME = "scrapy robots limit"
_ENDED_ANYWAY = 0.1  # a pause that goes this near to its end was not lifted
_MOST_HOSTS_READ = 100_000
_IS_HOST = re.compile(r"[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\]").fullmatch


class _Standing(NamedTuple):
    order: Order
    until: float
    limit: OperatorPause | Window | None
    #: The origins for which the order has been reported.
    reported: set[str]


class Control:
    """Reads all orders at the start, if the store can list them, and then follows its news.

    Otherwise, and after a lost connection, it reads a host's orders before the next request there.
    """

    def __init__(self, context: Context, events: Events) -> None:
        self._context, self._events = context, events
        self._clock, self._store = context.clock, context.store
        #: Called for each origin of an order to forget that is given while the crawl runs.
        self.on_forget: Callable[[Order], None] = lambda order: None
        self._standing: dict[str, list[_Standing]] = {}  # by host
        self._unsaved: set[str] = set()  # the ids of the spider's orders that the store lacks
        self._started, self._began = False, self._clock.now()
        entries = self._store.orders_at_start()
        self._knows_all = entries is not None
        self._hosts_read: set[str] = set()
        for host, entry in (entries or {}).items():
            self._apply(host, read_orders(entry))
        self._store.on_order = lambda host: self._clock.spawn(self._sync(host))
        self._store.call_on_return(self._read_again)

    def start(self) -> None:
        """Report the orders that are in force, and from now on each change."""
        self._started = True
        for host in list(self._standing):
            for standing in self._in_force(host):
                if standing.limit:
                    self._report(standing, standing.order.origin)

    def has_orders(self) -> bool:
        return bool(self._standing)

    def needs_reading(self, request: OutgoingRequest) -> bool:
        if self._knows_all or not self._store.connected:
            return False
        return any(site_of(each)[0] not in self._hosts_read for each in _origins_of(request))

    async def read(self, request: OutgoingRequest) -> None:
        for origin in _origins_of(request):
            await self._sync(site_of(origin)[0])

    def limits_of(self, request: OutgoingRequest) -> Iterator[Limit]:
        covering = {
            each.order.id: (each, origin)
            for origin in _origins_of(request)
            for each in self._covering(origin)
        }
        for standing, origin in covering.values():
            if standing.limit:
                self._report(standing, origin)
                yield standing.limit

    def orders(self) -> list[Order]:
        return [order for host in list(self._standing) for order in self._orders_of(host)]

    def turns_of(self, origin: str) -> str:
        """Name an origin's turns. Their keys cannot be listed, so to forget them is to rename."""
        ids = [each.order.id for each in self._covering(origin) if each.order.action == "forget"]
        return f"{origin}#{ids[-1]}" if ids else origin

    async def give(self, order: Order) -> None:
        """Obey the order at once. If the store is away, it gets the order when it is back."""
        orders = merged([*self._orders_of(order.host), order])
        if order in orders:
            self._unsaved.add(order.id)
            self._apply(order.host, orders)
            await self._sync(order.host)

    def _read_again(self) -> None:
        """The store has been away, so news may have been missed."""
        self._store.call_on_return(self._read_again)
        self._knows_all, self._hosts_read = False, set()
        for host in list(self._standing):
            self._clock.spawn(self._sync(host))

    async def _sync(self, host: str) -> None:
        """Take the host's orders from the store, and give it those that it lacks or has lost."""
        results = await self._store.ask_remote([Command.read(ORDER_KEYS + host)])
        while results:
            stored = read_orders(results[0])
            mine, slots = self._orders_of(host), {order.slot for order in stored}
            own = [
                order
                for order in mine
                if order.id in self._unsaved
                or not (order.slot in slots or _has_ended(order, stored))
            ]
            self._apply(host, orders := merged([*stored, *own]))
            if not own:
                break
            results = await self._store.ask_remote(replace_orders(host, results[0], orders))
            if results and results[0] is None:
                self._unsaved.difference_update(order.id for order in own)
                break
        if len(self._hosts_read) >= _MOST_HOSTS_READ:
            self._hosts_read.clear()
        self._hosts_read.add(host)

    def _covering(self, origin: str) -> list[_Standing]:
        return [each for each in self._in_force(site_of(origin)[0]) if each.order.covers(origin)]

    def _orders_of(self, host: str) -> list[Order]:
        now = self._clock.now()
        return [each.order._replace(seconds=each.until - now) for each in self._in_force(host)]

    def _in_force(self, host: str) -> list[_Standing]:
        now = self._clock.now()
        standing = [each for each in self._standing.get(host, ()) if each.until > now]
        if not standing:
            self._standing.pop(host, None)
        return standing

    def _apply(self, host: str, orders: list[Order]) -> None:
        now, before = self._clock.now(), {each.order.id: each for each in self._in_force(host)}
        new = {e.id: self._stand(e, now) for e in orders if e.id not in before}
        self._standing[host] = [new.get(each.id) or before.pop(each.id) for each in orders]
        if not orders:
            del self._standing[host]
        slots, lifted = {order.slot for order in orders}, set[str]()
        for order, until, limit, reported in before.values():
            self._unsaved.discard(order.id)
            if limit:
                limit.changes.announce()
                if order.slot not in slots and until > now + _ENDED_ANYWAY:
                    lifted |= reported
        for origin in sorted(lifted):
            self._events.emit(Controlled(origin, "resume"))
        for standing in new.values():
            order = standing.order
            if standing.limit:
                self._report(standing, order.origin)
            elif order.action == "forget" and LONGEST_ORDER - order.seconds < now - self._began:
                self._report(standing, order.origin)
                listed = (scope for scope in order.scopes if "://" in scope)
                for origin in {*origins_under(order), *listed}:
                    self.on_forget(order._replace(origin=origin))

    def _stand(self, order: Order, now: float) -> _Standing:
        limit: OperatorPause | Window | None = None
        if order.action == "pause":
            limit = OperatorPause(self._context, now + order.seconds, order.reason)
        with suppress(ValueError):  # an order without a rate
            rate = read_rates(order.rate)[0]
            limit = Window(self._context, "", LIMIT_NAME, order.counter, rate, costs=False)
        return _Standing(order, now + order.seconds, limit, set())

    def _report(self, standing: _Standing, origin: str) -> None:
        if self._started and origin not in standing.reported:
            standing.reported.add(origin)
            order, left = standing.order, round(standing.until - self._clock.now(), 3)
            seconds = left if order.action == "pause" else None
            rate, reason = order.rate or None, order.reason or None
            self._events.emit(Controlled(origin, order.action, seconds, rate, reason))


def read_site(given: object) -> tuple[str, int | None]:
    """Return the origin of a URL or a bare host, and its port if it names one."""
    with suppress(ValueError):
        if isinstance(given, str):
            url = given.strip() if "://" in given else f"https://{given.strip()}"
            origin, parts = origin_of(url), urlsplit(url)
            if origin and _IS_HOST(site_of(origin)[0]) and not parts.netloc.endswith(":"):
                return scope_of(origin, "origin", ()), parts.port
    raise ValueError("expected a URL or a host, such as https://example.com or example.com")


def origins_under(order: Order) -> set[str]:
    """Return the origins that an order covers, as far as it names their ports."""
    is_address = order.host[-1] in "]0123456789"
    hosts = [order.host] if is_address else [order.host, f"www.{order.host}"]
    port = f":{order.port}" if order.port else ""
    urls = (f"{scheme}://{host}{port}" for scheme in ("http", "https") for host in hosts)
    return {order.origin, *filter(None, map(origin_of, urls))}


def scopes_of(origin: str, overrides: Iterable[Override]) -> set[str]:
    """Return every scope that the origin can be in, whatever the agent and RFC9309_SCOPE."""
    named = (each for each in overrides if replace(each, agent=None).selects((), origin))
    usual = {scope_of(origin, kind, ()) for kind in ("origin", "host", "domain")}
    return usual | {scope_of(origin, "origin", [each]) for each in named}


def _has_ended(order: Order, stored: list[Order]) -> bool:
    return order.seconds < _ENDED_ANYWAY or any(each.lifts(order) for each in stored)


def _origins_of(request: OutgoingRequest) -> list[str]:
    """A request to a scraping API is held by the page's origin, and by the API's too."""
    at_api = origin_of(request.url) if request.url != request.site_url else None
    return [request.origin, at_api] if at_api else [request.origin]
