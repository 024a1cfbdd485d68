"""Retry-After (RFC 9110 §10.2.3) and the resets of quotas, in the forms that servers write."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

#: About three years. A stored pause that is longer is a Unix time that was read as seconds.
LONGEST_WAIT = 1e8
UNIX_SECONDS = 1e9  # from here on a number is a moment, in seconds or a finer unit
_LONGEST_VALUE = 100
TIME_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_DIGITS = r"\+?(?:\d+(?:\.\d*)?|\.\d+)"
_NUMBER = re.compile(_DIGITS, re.ASCII).fullmatch
_AMOUNT = re.compile(rf"({_DIGITS}) *([a-z]+) *", re.ASCII)
# JavaScript writes a zone as "GMT+0100 (Central European Standard Time)".
_OFFSET = re.compile(r"(?:GMT|UTC)([+-]\d\d):?(\d\d).*").sub
# Repeated headers may arrive joined by commas, and a date has one after its weekday.
_VALUES = re.compile(
    r"(?: *\"?(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},)?[^,\n]+", re.IGNORECASE
).findall


def retry_after(values: Iterable[str], date: str | None, now: float) -> float | None:
    """Return the longest wait that the values name, or None if all are nonsense."""
    waits = (seconds_until(value, date, now) for header in values for value in split(header))
    return max((wait for wait in waits if wait is not None), default=None)


def split(header: str) -> list[str]:
    return [value.strip(' \t"') for value in _VALUES(header)]


def number(value: str) -> float | None:
    return float(value) if _NUMBER(value) else None


def seconds_until(value: str, date: str | None, now: float) -> float | None:
    """Read seconds, amounts with units, a Unix time or a date. Return None for nonsense.

    A moment counts from the response's own `date`, because the server's clock may be off.
    """
    seconds = number(value)
    if seconds is None:
        if len(value) > _LONGEST_VALUE:
            return None
        seconds = _with_units(value.lower())
        moment = _timestamp(value) if seconds is None else None
    elif seconds >= UNIX_SECONDS:
        moment = seconds / next(u for u in (1e9, 1e6, 1e3, 1) if seconds >= UNIX_SECONDS * u)
    else:
        moment = None
    if moment is not None:
        sent = _timestamp(date) if date else None
        seconds = max(moment - (now if sent is None else sent), 0)
    return None if seconds is None else min(seconds, LONGEST_WAIT)


def _with_units(value: str) -> float | None:
    amounts = _AMOUNT.findall(value)
    if not amounts or _AMOUNT.sub("", value) or any(unit not in TIME_UNITS for _, unit in amounts):
        return None
    return sum(float(amount) * TIME_UNITS[unit] for amount, unit in amounts)


def _timestamp(text: str) -> float | None:
    try:
        if text[:4].isdigit():
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        else:
            moment = parsedate_to_datetime(_OFFSET(r"\1\2", text).replace(",", ", "))
        return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
    except (ValueError, TypeError, OverflowError, IndexError):
        return None
