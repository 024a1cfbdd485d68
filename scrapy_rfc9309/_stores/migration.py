"""Format 1 kept all orders in one key. Its other keys are the same in format 2."""

from __future__ import annotations

import json
import re
from urllib.parse import urlsplit

from .base import DAMAGE, Command, Store, Verb, read
from .orders import ORDER_KEYS, Order, age_of, change_orders, parse_order

FORMAT_1_ORDERS = "control:orders"
_WRITTEN_FOR = 7300 * 86400.0  # the time that the key has left gives its age


def migrate(store: Store) -> None:
    """Give each host's orders their own key. This is safe to repeat after an interruption."""
    (entry,) = read(store, [FORMAT_1_ORDERS])
    if entry is None:
        return
    age, by_host = max(_WRITTEN_FOR - entry[1], 0), dict[str, list[Order]]()
    try:
        for fields in json.loads(entry[0]):
            order = parse_order(fields | {"port": urlsplit(fields["origin"]).port}, age)
            by_host.setdefault(order.host, []).append(order)
    except DAMAGE:
        return
    for host, orders in by_host.items():
        (newer,) = read(store, [ORDER_KEYS + host])
        if not (newer and age_of(newer) < age):
            _move(store, host, orders)
    # A running worker of 0.3.0 keeps its orders if it cannot read the key.
    store.run([Command(Verb.WRITE, FORMAT_1_ORDERS, b"migrated", entry[1])])


def _move(store: Store, host: str, orders: list[Order]) -> None:
    for order in (each for each in orders if each.rate):
        (count,) = read(store, [f"window:control:{order.origin}:{order.window:g}"])
        if count:
            store.run([Command(Verb.EXTEND, f"window:{order.counter}:{order.window:g}", *count)])
    # Rates for a host's schemes and its `www.` form now share a slot, and the last one stands.
    orders.sort(key=_requests_allowed, reverse=True)
    change_orders(store, host, lambda before: [*before, *orders])


def _requests_allowed(order: Order) -> int:
    found = re.match(r"\d+", re.sub("[,_]", "", order.rate))
    return int(found[0]) if found else 0
