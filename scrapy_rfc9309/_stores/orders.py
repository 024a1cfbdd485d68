"""What operators have ordered. One key holds all orders, so that a crawl reads them in one step."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable
from math import isfinite
from typing import NamedTuple

from .._base.masking import masked
from .base import Command, Entry, Verb

ORDERS_KEY = "control:orders"
READ_ORDERS = Command(Verb.READ, ORDERS_KEY)
LONGEST_ORDER = 3650 * 86400.0
#: Seconds after which the lock of a killed process is free again.
LOCK_LASTS = 5.0
_LOCK_KEY = "control:lock"
_KEPT = 2 * LONGEST_ORDER  # the time that the key has left gives its age
_LONGEST_REASON = 500
_OF_A_SITE = "pause|pace|policy|quota|trust|turn|outage|failing"


class Order(NamedTuple):
    id: str
    origin: str
    #: "pause", "limit" or "forget".
    action: str
    #: For how much longer the order stands.
    seconds: float
    reason: str = ""
    rate: str = ""
    #: The seconds of the rate's window.
    window: float = 0
    #: The scopes to forget.
    scopes: tuple[str, ...] = ()

    @classmethod
    def new(
        cls, origin: str, action: str, seconds: float = LONGEST_ORDER, reason: str = ""
    ) -> Order:
        reason = masked(reason)[:_LONGEST_REASON]
        return cls(secrets.token_hex(6), origin, action, min(seconds, LONGEST_ORDER), reason)

    @property
    def slot(self) -> tuple[str, str, float]:
        """Of the orders with the same slot, only one stands."""
        return self.origin, self.action, self.window

    def forgets(self, key: str) -> bool:
        """Whether the key holds something that the site asked for, and this order drops it."""
        names = "|".join(map(re.escape, self.scopes))
        # After an origin's name, a colon may also begin the port of another origin.
        pattern = rf"({_OF_A_SITE}):({names})(\Z|:(?!\d{{1,5}}(:|\Z)))"
        return bool(names and re.match(pattern, key))


def merged(orders: Iterable[Order]) -> list[Order]:
    """A later order replaces an earlier one, except that no pause shortens another."""
    slots: dict[object, Order] = {}
    for order in orders:
        earlier = slots.get(order.slot)
        if not (earlier and order.action == "pause" and earlier.seconds >= order.seconds):
            slots[order.slot] = order
    return [order for order in slots.values() if order.seconds > 0]


def read_orders(entry: Entry | None) -> list[Order] | None:
    """Return None if the key is absent or damaged. Lifting the last order leaves an empty list."""
    if entry is None:
        return None
    age = max(_KEPT - entry[1], 0)
    try:
        orders = [
            Order(
                str(each["id"]),
                str(each["origin"]),
                str(each["action"]),
                float(each["seconds"]) - age,
                str(each["reason"]),
                str(each["rate"]),
                float(each["window"]),
                tuple(map(str, each["scopes"])),
            )
            for each in json.loads(entry[0])
        ]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return [order for order in orders if order.seconds > 0 and isfinite(order.seconds)]


def lock_and_read(holder: str) -> list[Command]:
    """The first result is None if `holder` has the lock."""
    return [Command(Verb.CLAIM, _LOCK_KEY, holder.encode(), LOCK_LASTS), READ_ORDERS]


def write_and_unlock(holder: str, orders: Iterable[Order]) -> list[Command]:
    value = json.dumps([order._asdict() for order in orders]).encode()
    return [
        Command(Verb.WRITE, ORDERS_KEY, value, _KEPT),
        Command(Verb.RELEASE, _LOCK_KEY, holder.encode()),
    ]


def forget_scope(scope: str, policy: str) -> list[Command]:
    """Delete what a site has asked for. `policy`, from `Quotas.describe`, names its quotas."""
    try:
        names = [f"{credential}{name}" for credential, name, *_ in json.loads(policy)]
    except (ValueError, TypeError, RecursionError):
        names = [policy]  # as release 0.2.0 stored it
    kinds = "pause", "pace", "policy", "turn", "outage", "failing"
    keys = [f"{kind}:{scope}" for kind in kinds]
    keys += [f"{kind}:{scope}:{name}" for name in names for kind in ("quota", "trust")]
    return [Command(Verb.WRITE, key) for key in keys]
