"""Records outside RFC 9309 that set a pace (§2.2.4). Protego reads their values."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from protego import Protego

from .._base.text import printable
from .records import CRAWL_DELAY, REQUEST_RATE, as_text

#: The longest wait that we count, about 30 years. Longer ones would break timers and stores.
FOREVER = 1e9


def _read(name: str, value: bytes) -> Protego:
    # Protego logs a value that it rejects.
    return Protego.parse(f"User-agent: *\n{name}: {printable(as_text(value))}")


@lru_cache(maxsize=256)
def seconds_between(kind: int, value: bytes) -> float | None:
    """Return the gap that one Crawl-delay or Request-rate asks for, or None for nonsense."""
    if kind == CRAWL_DELAY:
        delay = _read("Crawl-delay", value).crawl_delay("*")
        if delay is None and value.isdigit():  # too large for a float
            return FOREVER
        return min(delay, FOREVER) if delay is not None and delay >= 0 else None
    rate = _read("Request-rate", value).request_rate("*") if kind == REQUEST_RATE else None
    if rate is None or rate.requests <= 0 or rate.seconds <= 0:
        return None
    return min(rate.seconds, int(FOREVER) * rate.requests) / rate.requests


def longest_gap(records: Iterable[tuple[int, bytes]], *kinds: int) -> float | None:
    gaps = (seconds_between(kind, value[:400]) for kind, value in records if kind in kinds)
    return max((gap for gap in gaps if gap is not None), default=None)


def visit_time(value: bytes) -> str | None:
    hours = _read("Visit-time", value).visit_time("*")
    return f"{hours.start_time:%H:%M}-{hours.end_time:%H:%M} UTC" if hours else None
