"""Numbers in words, for the log and the report."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from itertools import islice

from .._base.text import duration

_LATEST = 2e11  # the year 8307; a datetime ends at 9999


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first(lines: Iterable[str], noun: str, most: int = 10) -> list[str]:
    """Return the first lines, and one that counts the rest."""
    rest = iter(lines)
    shown = list(islice(rest, most))
    if more := sum(1 for _ in rest):
        shown.append(f"and {counted(more, f'more {noun}')}")
    return shown


def moment(time: float) -> str:
    return (
        f"{datetime.fromtimestamp(min(max(time, 0), _LATEST), timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    )


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def per_second(rate: float) -> str:
    if 0 < rate < 0.5:
        return f"one request every {duration(1 / rate)}"
    return "1 request a second" if figure(rate) == "1" else f"{figure(rate)} requests a second"
