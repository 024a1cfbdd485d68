"""The entries of RFC9309_LIMITS, and the checks that they must pass."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from hashlib import sha256
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from ..._base.retry_after import TIME_UNITS
from ..._rules.overrides import Override, read_entries, read_override

_KEYS = ["host", "agent", "path", "rate", "concurrency", "hours", "per"]
_UNITS = {name: seconds for name, seconds in TIME_UNITS.items() if seconds >= 1}
_UNITS |= {"week": 7 * 86400, "weeks": 7 * 86400, "month": 31 * 86400, "months": 31 * 86400}
_RATE = re.compile(
    r"(\d{1,12}|[1-9]\d{0,2}(?:[,_]\d{3}){1,3})\s*(?:requests?\s*)?(?:/|per)\s*"
    r"(\d{1,8}(?:\.\d{1,3})?)?\s*([a-z]+)",
    re.ASCII,
).fullmatch
_TIME = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_HOURS = re.compile(rf"{_TIME}\s*[-\u2013]\s*{_TIME}\s+(\S+)", re.ASCII).fullmatch
_PER = re.compile(r"(origin)|(header|query|meta)\s*:\s*(\S+)", re.IGNORECASE).fullmatch


class Rate(NamedTuple):
    """At most so many requests in any window of so many seconds."""

    requests: int
    seconds: float
    text: str


class Hours(NamedTuple):
    start: time
    end: time
    zone: ZoneInfo
    text: str

    def next_opening(self, now: float) -> float:
        """Return `now` itself if it is within the hours."""
        local = datetime.fromtimestamp(now, self.zone)
        started, ended = local.time() >= self.start, local.time() >= self.end
        if (started and not ended) if self.start < self.end else (started or not ended):
            return now
        # When summer time ends, a time of day comes twice.
        openings = (
            datetime.combine(local + timedelta(days), self.start.replace(fold=fold), self.zone)
            for days in (0, 1)
            for fold in (0, 1)
        )
        return min(moment for each in openings if (moment := each.timestamp()) > now)


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    given: Mapping[str, Any]
    #: Selects by host and agent. Its patterns are the entry's paths.
    selector: Override
    paths: tuple[str, ...]
    rates: tuple[Rate, ...]
    concurrency: int | None
    hours: Hours | None
    #: "", "origin", "header", "query" or "meta", and the name that goes with the last three.
    per: tuple[str, str]
    #: Names its counters in a store. It leaves out the figures, so that a change keeps the count.
    id: str


def read_limits(value: object, source: str) -> list[Entry]:
    """Read a list of entries, or its JSON. Raise ValueError, naming the entry, if one is bad."""
    return read_entries(value, source, _KEYS, _read_entry)


def read_rates(value: object) -> tuple[Rate, ...]:
    rates: list[Rate] = []
    for text in filter(None, map(str.strip, value.split(";"))) if isinstance(value, str) else ():
        found = _RATE(" ".join(text.lower().split()))
        requests = int(re.sub("[,_]", "", found[1])) if found else 0
        seconds = float(found[2] or 1) * _UNITS.get(found[3], 0) if found else 0
        if not (requests and 0 < seconds < 1e8):
            rates.clear()
            break
        rates.append(Rate(requests, seconds, text))
    if not rates:
        raise ValueError(
            "'rate' must look like '10/s', '600/minute', '6 per 3 seconds' or '50,000/day', with "
            "a whole number above 0, and ';' between several. Write a fraction such as 0.5/s as "
            "'1 per 2 seconds'"
        )
    return tuple(rates)


def _read_entry(name: str, entry: Mapping[str, Any]) -> Entry:
    given = {key: value for key, value in entry.items() if value is not None}
    if not given.keys() & {"rate", "concurrency", "hours"}:
        raise ValueError("it limits nothing; give it a 'rate', a 'concurrency' or 'hours'")
    concurrency = given.get("concurrency")
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise ValueError("'concurrency' must be a whole number above 0")
    paths, per = _read_paths(given), _read_per(given.get("per"))
    selection = {key: given[key] for key in ("host", "agent") if key in given}
    selector = read_override(name, selection | {"disallow": paths})
    identity = selector.host, selector.port, selector.agent, sorted(paths), per
    return Entry(
        name,
        given,
        selector,
        paths,
        read_rates(given["rate"]) if "rate" in given else (),
        concurrency,
        _read_hours(given["hours"]) if "hours" in given else None,
        per,
        sha256(repr(identity).encode()).hexdigest()[:8],
    )


def _read_paths(given: Mapping[str, Any]) -> tuple[str, ...]:
    if "path" not in given:
        return ()
    paths = given["path"] if isinstance(given["path"], (list, tuple)) else [given["path"]]
    if not paths or not all(isinstance(each, str) and each[:1] in ("/", "*") for each in paths):
        raise ValueError("'path' must be a pattern that starts with '/' or '*', or a list of them")
    return tuple(paths)


def _read_per(value: object) -> tuple[str, str]:
    if value is None:
        return "", ""
    if not (found := _PER(str(value).strip())):
        raise ValueError("'per' must be 'origin', 'header:NAME', 'query:NAME' or 'meta:NAME'")
    kind, name = (found[1] or found[2]).lower(), found[3] or ""
    return kind, name.lower() if kind == "header" else name


def _read_hours(value: object) -> Hours:
    if not (found := _HOURS(" ".join(str(value).split()))):
        raise ValueError("'hours' must look like '01:00-05:00 Europe/Berlin', with a time zone")
    start, end = (time(int(found[n]) % 24, int(found[n + 1])) for n in (1, 3))
    if found.group(1, 2) == found.group(3, 4):
        raise ValueError("'hours' must end at another time than they start")
    try:
        return Hours(start, end, ZoneInfo(found[5]), found[0])
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'hours' has {found[5]!r}, which is no IANA time zone") from None
