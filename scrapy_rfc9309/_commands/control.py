"""`scrapy robots status`, `pause`, `limit` and `resume`, which work on the project's store."""

from __future__ import annotations

import argparse
import json
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from scrapy.exceptions import UsageError
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import inside_project

from .._base.text import duration, printable
from .._robots.overrides import read_overrides
from .._settings import store_url
from .._stores import open_store
from .._stores.base import MAX_BATCH, Command, Entry, Store, StoreError, Verb
from .._stores.orders import (
    LOCK_LASTS,
    LONGEST_ORDER,
    READ_ORDERS,
    Order,
    forget_scope,
    lock_and_read,
    merged,
    read_orders,
    write_and_unlock,
)
from .._stores.project import project_file
from .._stores.secret import concealed, secret_of
from .._throttle.own.control import controlled_origin, scopes_of
from .._throttle.own.entries import read_limits, read_rates
from .._throttle.own.status import SNAPSHOT_KEYS, STATUS_KEYS, Snapshot, Status, allowances_of
from .actions import ACTIONS

_T = TypeVar("_T")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"[0-9]{1,10}(?:\.[0-9]{1,6})?"
_PART = rf"({_NUMBER}) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w) ?"


def status(operands: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    _expect("status", operands, 0)
    entries = _of_project(settings, "RFC9309_LIMITS", "robots_limits", read_limits)
    with closing(_open(settings)) as store:
        keys = [key for prefix in STATUS_KEYS for key in store.keys(prefix)]
        reads = [Command(Verb.READ, key) for key in store.keys(SNAPSHOT_KEYS)]
        orders, *found = _run(store, [READ_ORDERS, *reads])
        snapshots = [snapshot for entry in found if (snapshot := Snapshot.load(entry))]
        query = Status(keys, read_orders(orders) or [], snapshots, allowances_of(entries))
        conceal = partial(concealed, secret=secret_of(store))
        data = query.read(_run(store, query.commands), time.time(), conceal)
    if opts.format == "json":
        print(json.dumps(data, indent=2))
    else:
        _say(*(list(_lines(data)) or ["Nothing is waiting, paused or limited."]))
    return 0


def pause(operands: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    origin = _expect("pause", operands, 2)
    order = Order.new(origin, "pause", _read_duration(operands[1]), opts.reason or "")
    with closing(_open(settings)) as store:
        before = _change(store, lambda orders: [*orders, order])
    standing = next(each for each in merged([*before, order]) if each.slot == order.slot)
    line = f"{origin} is paused for {duration(standing.seconds)}"
    _say(f"{line}." if standing is order else f"{line} already. To shorten that, resume it first.")
    return 0


def limit(operands: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    origin = _expect("limit", operands, 2)
    try:
        rates = read_rates(operands[1])
    except ValueError as error:
        raise UsageError(f"RATE is {operands[1]!r}; {error}") from None
    new = [
        Order.new(origin, "limit", reason=opts.reason or "")._replace(rate=text, window=seconds)
        for _, seconds, text in sorted(rates, reverse=True)  # the lowest for a window stands
    ]
    with closing(_open(settings)) as store:
        before = _change(store, lambda orders: [*orders, *new])
    texts = [each.rate for each in merged([*before, *new]) if each.origin == origin and each.rate]
    _say(f"{origin} is limited to {'; '.join(texts)}.")
    return 0


def resume(operands: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    origin = _expect("resume", operands, 1)
    overrides = _of_project(settings, "RFC9309_OVERRIDES", "robots_overrides", read_overrides)
    scopes, new = sorted(scopes_of(origin, overrides)), []

    def is_lifted(order: Order) -> bool:
        return order.origin == origin and order.action != "forget"

    with closing(_open(settings)) as store:
        if opts.forget:
            # First the keys, since running crawls read them again when they see the order.
            policies = store.run([Command(Verb.READ, f"policy:{scope}") for scope in scopes])
            for scope, policy in zip(scopes, policies, strict=True):
                _run(
                    store, forget_scope(scope, policy[0].decode(errors="replace") if policy else "")
                )
            new = [Order.new(origin, "forget")._replace(scopes=tuple(scopes))]
        before = _change(store, lambda old: [each for each in old if not is_lifted(each)] + new)
        paused = store.run([Command(Verb.READ, f"pause:{scope}") for scope in scopes])
    if any(map(is_lifted, before)):
        _say(f"{origin}: the project's pause and rates are lifted.")
    else:
        _say(f"{origin} was not paused or limited by the project.")
    if opts.forget:
        _say("What the site has asked for is forgotten.")
    elif left := max(entry[1] if entry else 0 for entry in paused):
        _say(f"The site's own pause stays, with {duration(left)} to go. --forget would drop it.")
    return 0


def _expect(action: str, operands: list[str], count: int) -> str:
    """Check the number of operands, and return the origin of the first."""
    if len(operands) != count:
        raise UsageError(f"expected: scrapy robots {ACTIONS[action].syntax}")
    try:
        return controlled_origin(operands[0]) if operands else ""
    except ValueError as error:
        raise UsageError(f"URL is {operands[0]!r}; {error}") from None


def _read_duration(given: str) -> float:
    text = given.strip().lower()
    text += "s" if re.fullmatch(_NUMBER, text) else ""
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in parts)
    if not 0 < seconds <= LONGEST_ORDER:
        raise UsageError(
            f"DURATION is {given!r}; expected one such as 90 (seconds), 30m, 1h30m or 2d, "
            "above 0 and up to ten years"
        )
    return seconds


def _open(settings: Settings) -> Store:
    if not (settings["RFC9309_STORE"] or inside_project() or project_file().exists()):
        raise StoreError(
            "This folder is in no Scrapy project, and has no store. Run the command where the "
            "crawls run, or name their store with -s RFC9309_STORE=URL."
        )
    if (store := open_store(store_url(settings))) is None:
        raise StoreError(
            "RFC9309_STORE is memory://, which only the crawl itself can reach. Leave the setting "
            "out, or name a SQLite or Redis store."
        )
    return store


def _run(store: Store, commands: list[Command]) -> list[Entry | None]:
    starts = range(0, len(commands), MAX_BATCH)
    return [each for start in starts for each in store.run(commands[start : start + MAX_BATCH])]


def _change(store: Store, change: Callable[[list[Order]], list[Order]]) -> list[Order]:
    """Change the orders under their lock, and return what they were."""
    holder, deadline = secrets.token_hex(8), time.monotonic() + 3 * LOCK_LASTS
    while time.monotonic() < deadline:
        other, entry = store.run(lock_and_read(holder))
        if other is None:
            before = read_orders(entry) or []
            store.run(write_and_unlock(holder, merged(change(before))))
            return before
        time.sleep(0.02)
    raise StoreError(f"Other processes keep the orders in {store.name} locked. Try again.")


def _of_project(
    settings: Settings, setting: str, attribute: str, read: Callable[[object, str], list[_T]]
) -> list[_T]:
    """Read the entries of the project and its spiders. A broken one must not stop an operator."""
    given = [(settings[setting], setting)]
    with suppress(Exception):
        loader = get_spider_loader(settings)
        for spider in map(loader.load, loader.list()):
            given.append(((spider.custom_settings or {}).get(setting), setting))
            given.append((getattr(spider, attribute, None), attribute))
    entries = []
    for value, source in given:
        with suppress(ValueError):
            entries += read(value, source)
    return entries


def _lines(data: dict[str, Any]) -> Iterator[str]:
    for title, rows in {
        "Waiting": [
            f"{each['origin']}: {each['requests']} of the requests of spider {each['spider']}"
            f"{_until(each)}: {each['cause']}"
            for each in data["waiting"]
        ],
        "Paused": [
            f"{each['scope']}: by the {each['by']}{_until(each)}"
            + f": {each['cause']}" * bool(each["cause"])
            for each in data["pauses"]
        ],
        "Slowed after refusals": [
            f"{each['scope']}: to {each['per_second']:g} requests a second"
            for each in data["rates"]
        ],
        "Quotas of sites": [
            f"{each['name']}: {each['left']} left{_until(each)}" for each in data["quotas"]
        ],
        "Limits of the project": [
            f"{each['selects']}{f' ({counter})' if (counter := each['counter']) else ''}: "
            + f"{each['left']} left of " * (each["left"] is not None)
            + f"{each['limit']} ({each['name']})"
            for each in data["limits"]
        ],
    }.items():
        if rows:
            yield f"{title}:"
            yield from (f"  {row}" for row in rows)


def _until(row: dict[str, Any]) -> str:
    return f", until {row['until']} ({duration(row['seconds'])})" if row["until"] else ""


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))
