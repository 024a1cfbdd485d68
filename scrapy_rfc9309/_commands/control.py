"""`scrapy robots status`, `pause`, `limit` and `resume`, which work on the project's store."""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from scrapy.exceptions import UsageError
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import inside_project

from .._base.masking import masked
from .._base.text import duration, printable
from .._rules.overrides import read_overrides
from .._settings import store_url
from .._stores import open_store
from .._stores.base import Store, StoreError, Unwritable, read, run_all
from .._stores.orders import (
    LONGEST_ORDER,
    SITE_KINDS,
    Order,
    change_orders,
    forget_scope,
    merged,
    origin_in,
    stored_orders,
)
from .._stores.project import project_file
from .._stores.schema import read_pause
from .._stores.secret import concealed, secret_of
from .._throttle.own.entries import read_limits, read_rates
from .._throttle.own.live_orders import LIMIT_NAME, origins_under, read_site, scopes_of
from .._throttle.own.status import SNAPSHOT_KEYS, STATUS_KEYS, Snapshot, Status, allowances_of

_T = TypeVar("_T")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"[0-9]{1,10}(?:\.[0-9]{1,6})?"
_PART = rf"({_NUMBER}) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w) ?"


def status(opts: argparse.Namespace, settings: Settings) -> int:
    entries, faults = _of_project(settings, "RFC9309_LIMITS", "robots_limits", read_limits)
    with _open(settings) as store:
        keys = [key for prefix in STATUS_KEYS for key in store.keys(prefix)]
        snapshots = filter(None, map(Snapshot.load, read(store, store.keys(SNAPSHOT_KEYS))))
        orders = stored_orders(store)
        query = Status(keys, orders, list(snapshots), allowances_of(entries))
        conceal = partial(concealed, secret=secret_of(store))
        data = query.read(run_all(store, query.commands), time.time(), conceal)
    faults = [f"A crawl cannot start with this limit: {fault}" for fault in faults]
    if opts.format == "json":
        print(json.dumps(data, indent=2))
        sys.stderr.writelines(f"{printable(fault)}\n" for fault in faults)
    else:
        sites = {order.origin: order.site for order in orders}  # an order covers both schemes
        for row in data["pauses"]:
            if row["by"] == "project":
                row["scope"] = sites.get(row["scope"], row["scope"])
        for row in data["limits"]:
            row["selects"] = sites.get(row["selects"], row["selects"])
        _say(*([*_lines(data), *faults] or ["Nothing is waiting, paused or limited."]))
    return 0


def pause(opts: argparse.Namespace, settings: Settings) -> int:
    order = Order.new(*_site(opts.site), "pause", _read_duration(opts.duration), opts.reason or "")
    with _open(settings) as store:
        before = change_orders(store, order.host, lambda orders: [*orders, order])
    standing = next(each for each in merged([*before, order]) if each.slot == order.slot)
    line = f"{order.site} is paused for {duration(standing.seconds)}"
    _say(f"{line}." if standing is order else f"{line} already. To shorten that, resume it first.")
    _say(_coverage(order))
    return 0


def limit(opts: argparse.Namespace, settings: Settings) -> int:
    origin, port = _site(opts.site)
    try:
        rates = read_rates(opts.rate)
    except ValueError as error:
        raise UsageError(f"RATE is {opts.rate!r}; {error}") from None
    new = [
        Order.new(origin, port, "limit", reason=opts.reason or "")._replace(rate=text, window=span)
        for _, span, text in sorted(rates, reverse=True)  # the lowest for a window stands
    ]
    with _open(settings) as store:
        before = change_orders(store, new[0].host, lambda orders: [*orders, *new])
    standing = sorted(merged([*before, *new]), key=lambda order: order.window)
    texts = [each.rate for each in standing if each.port == port and each.rate]
    _say(f"{new[0].site} is limited to {'; '.join(texts)}.", _coverage(new[0]))
    return 0


def resume(opts: argparse.Namespace, settings: Settings) -> int:
    named = Order.new(*_site(opts.site), "resume")
    overrides, _ = _of_project(settings, "RFC9309_OVERRIDES", "robots_overrides", read_overrides)
    with _open(settings) as store:
        origins = origins_under(named) | _stored_origins(store, named)
        scopes = sorted({scope for origin in origins for scope in scopes_of(origin, overrides)})
        new = [named]
        if opts.forget:
            new.append(Order.new(named.origin, named.port, "forget")._replace(scopes=tuple(scopes)))
            # First the keys, since running crawls read them again when they see the order.
            for scope in scopes:
                (policy,) = read(store, [f"policy:{scope}"])
                quotas = policy[0].decode(errors="replace") if policy else ""
                run_all(store, forget_scope(scope, quotas))
        before = change_orders(
            store, named.host, lambda old: [each for each in old if not named.lifts(each)] + new
        )
        paused = read(store, (f"pause:{scope}" for scope in scopes))
    if lifted := any(map(named.lifts, before)):
        _say(f"{named.site}: the project's pause and rates are lifted.")
    if named.port and any(not e.port and e.action in ("pause", "limit") for e in before):
        _say(f"An order for every port stays. `scrapy robots resume {named.host}` lifts it.")
    elif not lifted:
        _say(f"{named.site} was not paused or limited by the project.")
    if opts.forget:
        _say("What the site has asked for is forgotten.")
    elif left := max(read_pause(entry)[1] if entry else 0 for entry in paused):
        _say(f"The site's own pause stays, with {duration(left)} to go. --forget would drop it.")
    return 0


def _site(operand: str) -> tuple[str, int | None]:
    try:
        return read_site(operand)
    except ValueError as error:
        raise UsageError(f"URL is {masked(operand)!r}; {error}") from None


def _coverage(order: Order) -> str:
    ports = f"port {order.port}" if order.port else "every port"
    return f"That covers HTTP and HTTPS, with and without 'www.', on {ports}."


def _stored_origins(store: Store, order: Order) -> set[str]:
    """Find the other ports that an order covers. A Redis user may not be allowed to list keys."""
    with suppress(StoreError):
        keys = (key for kind in SITE_KINDS for key in store.keys(f"{kind}:"))
        return {origin for key in keys if (origin := origin_in(key)) and order.covers(origin)}
    return set()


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


@contextmanager
def _open(settings: Settings) -> Iterator[Store]:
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
    with closing(store):
        try:
            yield store
        except Unwritable as error:
            raise StoreError(f"The store {store.name} cannot be written: {error}") from None


def _of_project(
    settings: Settings, setting: str, attribute: str, parse: Callable[[object, str], list[_T]]
) -> tuple[list[_T], list[str]]:
    """Return the entries of the project and its spiders, and what is wrong with the others."""
    given = [(settings[setting], setting, "")]
    with suppress(Exception):  # a broken spider must not stop an operator
        loader = get_spider_loader(settings)
        for spider in map(loader.load, loader.list()):
            where = f" (spider {spider.name})"
            given.append(((spider.custom_settings or {}).get(setting), setting, where))
            given.append((getattr(spider, attribute, None), attribute, where))
    entries, faults = [], []
    for value, source, where in given:
        try:
            entries += parse(value, source)
        except ValueError as error:
            faults.append(f"{error}{where}")
    return entries, faults


def _lines(data: dict[str, Any]) -> Iterator[str]:
    for title, rows in {
        "Waiting": [
            f"{each['origin']}: {each['requests']} of the requests of spider {each['spider']}"
            f"{_until(each)}: {each['cause']}"
            for each in data["waiting"]
        ],
        "Paused": list(map(_pause_line, data["pauses"])),
        "Slowed after refusals": [
            f"{each['scope']}: to {each['per_second']:g} requests a second"
            for each in data["rates"]
        ],
        "Quotas of sites": [
            f"{each['name']}: {each['left']} left{_until(each)}" for each in data["quotas"]
        ],
        "Limits of the project": list(map(_limit_line, data["limits"])),
    }.items():
        if rows:
            yield f"{title}:"
            yield from (f"  {row}" for row in rows)
    pausers = {each["by"] for each in data["pauses"]}
    if "project" in pausers or any(each["name"] == LIMIT_NAME for each in data["limits"]):
        yield "`scrapy robots resume URL` lifts what `pause` and `limit` have set."
    if "site" in pausers or any(not each["left"] for each in data["quotas"]):
        yield (
            "A site's pause or used quota also holds for later runs. After a change of key or "
            "server, `scrapy robots resume URL --forget` drops it."
        )


def _pause_line(row: dict[str, Any]) -> str:
    line = f"{row['scope']}: by the {row['by']}{_until(row)}"
    return f"{line}: {row['cause']}" if row["cause"] else line


def _limit_line(row: dict[str, Any]) -> str:
    selects = f"{row['selects']} ({row['counter']})" if row["counter"] else row["selects"]
    left = "" if row["left"] is None else f"{row['left']} left of "
    return f"{selects}: {left}{row['limit']} ({row['name']})"


def _until(row: dict[str, Any]) -> str:
    return f", until {row['until']} ({duration(row['seconds'])})" if row["until"] else ""


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))
