"""Retry-After (RFC 9110 §10.2.3), in the forms that servers write."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import timezone
from email.utils import parsedate_to_datetime

from .extensions import FOREVER

_SECONDS = re.compile(r"\+?(?:\d+\.?\d*|\.\d+)", re.ASCII).fullmatch
# Repeated headers may arrive joined by commas, and a date has one after its weekday.
_VALUES = re.compile(r"(?:\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,)?[^,\n]+", re.IGNORECASE).findall


def retry_after(values: Iterable[str], date: str | None, now: float) -> float | None:
    """Return the longest wait that the values name, or None if all are nonsense.

    A date counts from the response's own `date`, because the server's clock may be off.
    """
    waits = []
    for header in values:
        for value in _VALUES(header.replace(", ", ",")):
            value = value.strip(' \t"')
            if _SECONDS(value):
                waits.append(float(value))
            elif (moment := _timestamp(value)) is not None:
                sent = _timestamp(date) if date else None
                waits.append(max(moment - (now if sent is None else sent), 0))
    return min(max(waits), FOREVER) if waits else None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text.replace(",", ", "))
        return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
    except (ValueError, TypeError, OverflowError, IndexError):
        return None
