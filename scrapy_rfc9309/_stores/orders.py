"""What operators have ordered. Each host's orders are one key, which expires with the last."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .._base.masking import masked
from .._base.origins import host_and_port, without_www
from .base import DAMAGE, Command, Entry, Store, Verb, read, run_all

ORDER_KEYS = "order:"
LONGEST_ORDER = 3650 * 86400.0
#: The kinds of key that hold what a site has asked for.
SITE_KINDS = "pause", "pace", "policy", "quota", "trust", "turn", "outage"
_LONGEST_REASON = 500
# The colon after an origin begins either its port or the rest of the key.
_ORIGIN = re.compile(r"\w+://(?:\[[^]]+\]|[^:#/]+)(?::\d{1,5}(?=[:#/]|\Z))?").match


class Order(NamedTuple):
    """An order covers a host and its `www.` form, with any scheme."""

    id: str
    #: The origin that the operator named.
    origin: str
    #: None for every port.
    port: int | None
    #: "pause", "limit", "forget", or "resume", which tells a lifted order from a lost one.
    action: str
    #: For how much longer the order stands.
    seconds: float = LONGEST_ORDER
    reason: str = ""
    rate: str = ""
    #: The length of the rate's window, in seconds.
    window: float = 0
    #: The scopes to forget.
    scopes: tuple[str, ...] = ()

    @classmethod
    def new(
        cls,
        origin: str,
        port: int | None,
        action: str,
        seconds: float = LONGEST_ORDER,
        reason: str = "",
    ) -> Order:
        seconds, reason = min(seconds, LONGEST_ORDER), masked(reason)[:_LONGEST_REASON]
        return cls(secrets.token_hex(6), origin, port, action, seconds, reason)

    @property
    def host(self) -> str:
        return site_of(self.origin)[0]

    @property
    def site(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

    @property
    def counter(self) -> str:
        """The name under which the requests of a `limit` are counted."""
        return f"control:{self.site}"

    @property
    def slot(self) -> tuple[int | None, str, float]:
        """Of a host's orders with the same slot, only one stands."""
        return self.port, self.action, self.window

    def covers(self, origin: str) -> bool:
        host, port = site_of(origin)
        return host == self.host and self.port in (None, port)

    def lifts(self, other: Order) -> bool:
        restricts = other.action in ("pause", "limit")
        return self.action == "resume" and restricts and self.port in (None, other.port)

    def forgets(self, key: str) -> bool:
        """Whether the key holds something that the site asked for, and this order drops it."""
        kind, _, name = key.partition(":")
        if kind not in SITE_KINDS:
            return False
        if origin := origin_in(key):
            return self.covers(origin)
        return any(f"{name}:".startswith(f"{scope}:") for scope in self.scopes)


@lru_cache(maxsize=4096)
def site_of(origin: str) -> tuple[str, int]:
    """Return the host under which an origin's orders are kept, and its port."""
    host, port = host_and_port(origin)
    return without_www(host.removesuffix(".")), port


def origin_in(key: str) -> str | None:
    found = _ORIGIN(key.partition(":")[2])
    return found[0] if found else None


def merged(orders: Iterable[Order]) -> list[Order]:
    """A host's later order replaces an earlier one, except that no pause shortens another."""
    slots: dict[object, Order] = {}
    for order in orders:
        earlier = slots.get(order.slot)
        if not (earlier and order.action == "pause" and earlier.seconds >= order.seconds):
            slots.pop(order.slot, None)
            slots[order.slot] = order
    return [order for order in slots.values() if order.seconds > 0]


def read_orders(entry: Entry | None) -> list[Order]:
    with suppress(*DAMAGE):
        if entry:
            age = age_of(entry)
            return merged(parse_order(each, age) for each in json.loads(entry[0])["orders"])
    return []


def stored_orders(store: Store) -> list[Order]:
    entries = read(store, store.keys(ORDER_KEYS))
    return [order for entry in entries for order in read_orders(entry)]


def age_of(entry: Entry) -> float:
    """Return the seconds since a host's orders were last changed."""
    try:
        return max(float(json.loads(entry[0])["kept"]) - entry[1], 0)
    except DAMAGE:
        return LONGEST_ORDER


def parse_order(fields: dict[str, Any], age: float) -> Order:
    origin = str(fields["origin"])
    site_of(origin)  # raises if it is no origin
    return Order(
        str(fields["id"]),
        origin,
        fields["port"] and int(fields["port"]),
        str(fields["action"]),
        min(float(fields["seconds"]), LONGEST_ORDER) - age,
        str(fields["reason"]),
        str(fields["rate"]),
        float(fields["window"]),
        tuple(map(str, fields["scopes"])),
    )


def replace_orders(host: str, entry: Entry | None, orders: list[Order]) -> list[Command]:
    """The first result is None on success. If the key is no longer `entry`, it is the new entry."""
    old, kept = entry[0] if entry else b"", max((order.seconds for order in orders), default=0)
    new = json.dumps({"kept": kept, "orders": [order._asdict() for order in orders]})
    key = ORDER_KEYS + host
    return [
        Command(Verb.SWAP, key, old + b"\n" + new.encode(), kept),
        Command(Verb.ANNOUNCE, "", key.encode()),
    ]


def change_orders(
    store: Store, host: str, change: Callable[[list[Order]], list[Order]]
) -> list[Order]:
    """Change a host's orders, and return what they were."""
    (entry,) = read(store, [ORDER_KEYS + host])
    while True:
        before = read_orders(entry)
        entry, _ = run_all(store, replace_orders(host, entry, merged(change(before))))
        if entry is None:
            return before


def forget_scope(scope: str, policy: str) -> list[Command]:
    """Delete what a site has asked for. `policy`, from `Quotas.describe`, names its quotas."""
    try:
        names = [f"{credential}{name}" for credential, name, *_ in json.loads(policy)]
    except DAMAGE:
        names = [policy]  # as release 0.2.0 stored it
    keys = [f"{kind}:{scope}" for kind in SITE_KINDS]
    keys += [f"{kind}:{scope}:{name}" for name in names for kind in ("quota", "trust")]
    return [Command(Verb.WRITE, key) for key in keys]
