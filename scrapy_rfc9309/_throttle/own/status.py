"""What waits, what is paused, and how much of each limit is left, as data for JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from math import ceil, inf
from operator import itemgetter
from typing import Any, NamedTuple

from ..._base.masking import masked_data
from ..._events import Backlog
from ..._stores.base import IMPLAUSIBLE, Command, Entry, hold
from ..._stores.memory import is_count
from ..._stores.orders import Order
from ..._stores.schema import read_pause, read_rate
from .entries import Entry as LimitEntry
from .entries import read_rates
from .live_orders import LIMIT_NAME, origins_under

#: Starts the key under which a running crawl says what waits in it.
SNAPSHOT_KEYS = "crawl:"
#: How the other keys that a status is read from start.
STATUS_KEYS = ("pause:", "pace:", "quota:", "window:", "open:")
_FORMAT = 1
_MOST_ORIGINS = 1000  # in a snapshot


class Allowance(NamedTuple):
    """One rate, concurrency or hours. Its counters' keys are `prefix`, a value and `suffix`."""

    name: str
    text: str
    #: What the limit selects, such as a host.
    selects: str
    #: Empty for hours, which count nothing.
    prefix: str
    suffix: str
    capacity: int


class Snapshot(NamedTuple):
    spider: str
    #: Each origin, its number of requests, the cause, and the seconds to go if they are known.
    waiting: list[tuple[str, int, str, float | None]]
    allowances: list[Allowance]

    @classmethod
    def of(
        cls, spider: str, backlogs: list[Backlog], entries: Iterable[LimitEntry], now: float
    ) -> Snapshot:
        largest = sorted(backlogs, key=lambda each: -each.requests)[:_MOST_ORIGINS]
        waiting = [
            (each.origin, each.requests, each.cause, left if left < IMPLAUSIBLE else None)
            for each in largest
            for left in [each.until - now]
        ]
        return cls(spider, waiting, allowances_of(entries))

    def dump(self, kept: float) -> bytes:
        return json.dumps(masked_data([kept, *self])).encode()

    @classmethod
    def load(cls, entry: Entry | None) -> Snapshot | None:
        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            if entry:
                kept, spider, rows, allowances = json.loads(entry[0])
                age = kept - entry[1]
                waiting = [
                    (str(origin), int(count), str(cause), None if left is None else left - age)
                    for origin, count, cause, left in rows
                ]
                return cls(str(spider), waiting, [Allowance(*each) for each in allowances])
        return None


def allowances_of(entries: Iterable[LimitEntry]) -> list[Allowance]:
    found = []
    for entry in entries:
        name, given = entry.name, entry.given
        parts = [str(given.get("host", "every host")), *entry.paths]
        parts += [f"{key} {given[key]}" for key in ("agent", "per") if key in given]
        selects = " ".join(parts)
        for requests, seconds, text in entry.rates:
            prefix = f"window:{entry.id}:"
            found.append(Allowance(name, text, selects, prefix, f":{seconds:g}", requests))
        if most := entry.concurrency:
            text = f"{most} at a time"
            found.append(Allowance(name, text, selects, f"open:{entry.id}:", "", most))
        if entry.hours:
            found.append(Allowance(name, entry.hours.text, selects, "", "", 0))
    return found


class Status:
    """Run `commands` in the store, and give their results to `read`."""

    def __init__(
        self,
        keys: Iterable[str],
        orders: list[Order],
        snapshots: list[Snapshot],
        allowances: Iterable[Allowance] = (),
    ) -> None:
        self._orders, self._snapshots, keys = orders, snapshots, sorted(keys)
        known = [*allowances, *(each for one in snapshots for each in one.allowances)]
        for order in orders:
            with suppress(ValueError):  # an order without a rate
                requests, seconds, text = read_rates(order.rate)[0]
                key = f"window:{order.counter}:{seconds:g}"
                known.append(Allowance(LIMIT_NAME, text, order.origin, key, "", requests))
        self._counters = [
            (each, value)
            for each in dict.fromkeys(known)
            for value in (each.name != LIMIT_NAME and _values(each, keys)) or [""]
        ]
        of_sites = (key for key in keys if key.startswith(("pause:", "pace:", "quota:")))
        self.commands = [Command.read(key) for key in of_sites]
        self.commands += [
            hold(f"{each.prefix}{value}{each.suffix}", "status", 0, 0)
            for each, value in self._counters
            if each.prefix
        ]

    def read(
        self, results: Sequence[Entry | None], now: float, conceal: Callable[[str], str]
    ) -> dict[str, Any]:
        found = {each.key: entry for each, entry in zip(self.commands, results, strict=True)}
        pauses: list[dict[str, Any]] = [
            {"scope": each.origin, "by": "project", "cause": each.reason} | _end(each.seconds, now)
            for each in self._orders
            if each.action == "pause"
        ]
        quotas, rates = [], []
        for key, entry in found.items():
            kind, _, name = key.partition(":")
            if entry and kind == "pause":
                cause, ends_in = read_pause(entry)
                row = {"scope": name, "by": "site", "cause": cause}
                pauses += [row | _end(ends_in, now)] if ends_in else []
            elif entry and kind == "pace" and (rate := read_rate(entry)) and rate[0] < inf:
                rates.append({"scope": name, "per_second": float(f"{rate[0]:.3g}")})
            elif entry and kind == "quota" and is_count(entry[0]):
                quota = {"name": conceal(name.removesuffix(":")), "left": int(entry[0])}
                quotas.append(quota | _end(entry[1], now))
        # A request that waits for robots.txt does not know when the pause before it ends.
        ends = {
            each["scope"]: each["seconds"] for each in sorted(pauses, key=itemgetter("seconds"))
        }
        ends |= {
            origin: order.seconds
            for order in self._orders
            if order.action == "pause"
            for origin in origins_under(order)
            if order.seconds > ends.get(origin, 0)
        }
        waiting = [
            {"origin": origin, "spider": snapshot.spider, "requests": requests, "cause": cause}
            | _end(ends.get(origin) if seconds is None else seconds, now)
            for snapshot in self._snapshots
            for origin, requests, cause, seconds in snapshot.waiting
        ]
        limits = []
        for each, value in self._counters:
            held = found.get(f"{each.prefix}{value}{each.suffix}")
            left = max(each.capacity - int(held[0] if held else 0), 0) if each.prefix else None
            about = {"name": each.name, "selects": each.selects, "counter": conceal(value) or None}
            limits.append(about | {"limit": each.text, "left": left})
        lists = {"waiting": waiting, "pauses": pauses, "quotas": quotas, "limits": limits}
        return {"format": _FORMAT} | dict(masked_data(lists | {"rates": rates}))


def _values(allowance: Allowance, keys: list[str]) -> list[str]:
    prefix, suffix = allowance.prefix, allowance.suffix
    own = (key for key in keys if prefix and key.startswith(prefix) and key.endswith(suffix))
    return [key.removeprefix(prefix).removesuffix(suffix) for key in own]


def _end(seconds: float | None, now: float) -> dict[str, Any]:
    if seconds is None:
        return {"seconds": None, "until": None}
    seconds = min(max(seconds, 0), IMPLAUSIBLE)
    until = datetime.fromtimestamp(ceil(now + seconds), timezone.utc)
    return {"seconds": round(seconds, 1), "until": f"{until:%Y-%m-%dT%H:%M:%SZ}"}
