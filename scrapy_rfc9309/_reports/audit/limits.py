"""Each of the project's own limits beside the most that was sent, over all runs and workers."""

from __future__ import annotations

import heapq
from array import array
from bisect import bisect_right
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._throttle.own.entries import Entry, Hours, Rate, read_limits
from .reader import Record
from .runs import Run

_ROUNDING = 0.0002  # of two times in a log
_LAST_CHECK = 0.1  # the seconds by which a record may follow the last look at the hours
_MOST_OPEN, _MOST_DAYS = 20_000, 4000
_SELECTORS = ("host", "agent", "path", "per")

Change = tuple[float, int, int]  # a time, a counter's hash and a number of requests


class _Changes:
    """What one run did to an entry's counters, in order of time. There can be a million."""

    def __init__(self) -> None:
        self.times, self._counters, self._units = array("d"), array("q"), array("i")

    def add(self, time: float, counter: int, units: int) -> None:
        place = bisect_right(self.times, time)
        self.times.insert(place, time)
        self._counters.insert(place, counter)
        self._units.insert(place, units)

    def __iter__(self) -> Iterator[Change]:
        return zip(self.times, self._counters, self._units, strict=True)


class _Usage:
    def __init__(self, entry: Entry, trial: bool) -> None:
        self.entry, self.trial = entry, trial
        #: Each request with its cost, which is negative if enforcing would have forbidden it.
        self.sends: defaultdict[Run, _Changes] = defaultdict(_Changes)
        #: 1 when a request left, and -1 when it was answered.
        self.open: defaultdict[Run, _Changes] = defaultdict(_Changes)

    def rows(self) -> Iterator[dict[str, Any]]:
        entry = self.entry
        about = {
            "name": entry.name,
            "selects": {key: entry.given[key] for key in _SELECTORS if key in entry.given},
            "mode": "observe" if self.trial else "enforce",
            "sent": sum(len(each.times) for each in self.sends.values()),
        }

        def row(kind: str, limit: object, most: int, allowed: int) -> dict[str, Any]:
            return about | {"kind": kind, "limit": limit, "most": most, "exceeded": most > allowed}

        for rate in entry.rates:
            yield row("rate", rate.text, self._most_within(rate.seconds), rate.requests)
        if entry.concurrency:
            yield row("concurrency", entry.concurrency, self._most_open(), entry.concurrency)
        if entry.hours:
            yield row("hours", entry.hours.text, self._outside(entry.hours), 0)

    def earliest_end(self, run: Run) -> float:
        """Return when a trial's last request could have left, had this entry been enforced."""
        entry, sends = self.entry, self.sends[run]
        ends = [_end_at_rate(sends, rate) for rate in entry.rates]
        if entry.concurrency and run in self.open:
            ends.append(_end_at_concurrency(self.open[run], entry.concurrency))
        if entry.hours:
            ends.append(_end_within(entry.hours, sends.times[0], sends.times[-1]))
        return max(ends, default=0)

    def _most_within(self, seconds: float) -> int:
        sends = self.sends.values()
        entering = ((time, counter, abs(cost)) for time, counter, cost in heapq.merge(*sends))
        leaving = (
            (time + seconds - _ROUNDING, counter, -abs(cost))
            for time, counter, cost in heapq.merge(*sends)
        )
        return _peak(heapq.merge(entering, leaving))

    def _most_open(self) -> int:
        return max(_peak(heapq.merge(*self.open.values())), 1)

    def _outside(self, hours: Hours) -> int:
        return sum(
            hours.next_opening(max(time - _LAST_CHECK, 0)) > time + _ROUNDING
            for each in self.sends.values()
            for time in each.times
        )


class LimitUsage:
    def __init__(self) -> None:
        #: The names of the entries that this release or this machine cannot read.
        self.unread: dict[str, None] = {}
        self._usages: dict[object, _Usage] = {}
        self._numbered: dict[tuple[Run, str], _Usage] = {}
        self._unanswered: OrderedDict[object, list[tuple[float, list[tuple[_Usage, int]]]]] = (
            OrderedDict()
        )

    def define(self, record: Record, run: Run) -> None:
        try:
            (entry,) = read_limits([record["entry"]], "")
        except ValueError:
            self.unread[record["name"]] = None
            return
        entry = replace(entry, name=record["name"])
        key = entry.id, entry.rates, entry.concurrency, entry.hours, bool(run.trial)
        usage = self._usages.setdefault(key, _Usage(entry, bool(run.trial)))
        self._numbered[run, str(record["number"])] = usage

    def add(self, record: Record, run: Run) -> None:
        """Take a record that is about an origin."""
        if record["type"] == "send" and "limits" in record:
            self._add_send(record, run)
        elif record["type"] == "response" and self._unanswered and not record.get("cached"):
            self._add_response(record, run)

    def settle(self) -> list[dict[str, Any]]:
        """Tell each trial what the limits would have cost, and return a row for each limit."""
        usages = [usage for usage in self._usages.values() if usage.sends]
        for usage in usages:
            for run in usage.sends:
                if run.trial:
                    run.trial.held_until(usage.earliest_end(run), usage.entry.name)
        rows = [row for usage in usages for row in usage.rows()]
        return sorted(rows, key=lambda row: (row["mode"] != "enforce", not row["exceeded"]))

    def _add_send(self, record: Record, run: Run) -> None:
        time, cost = record["time"], min(max(record.get("cost", 1), 0), 2**31 - 1)
        if run.trial and run.trial.would_forbid(record):
            cost = -cost
        # An entry that is given twice counts a request once.
        values = {self._numbered.get((run, key)): each for key, each in record["limits"].items()}
        places = []
        for usage, value in values.items():
            if usage:
                counter = hash(value or (usage.entry.per[0] == "origin" and record["origin"]))
                usage.sends[run].add(time, counter, cost)
                places += [(usage, counter)] if usage.entry.concurrency else []
        if places:
            key = run, hash(record.get("url"))
            self._unanswered.setdefault(key, []).append((time, places))
            del self._unanswered[key][:-1000]
            if len(self._unanswered) > _MOST_OPEN:
                self._unanswered.popitem(last=False)

    def _add_response(self, record: Record, run: Run) -> None:
        key = run, hash(record.get("url"))
        if sends := self._unanswered.get(key):
            # An earlier request for the URL may have failed, which leaves no record.
            sent_at, places = sends.pop()
            if not sends:
                del self._unanswered[key]
            for usage, counter in places:
                if record["time"] - sent_at > _ROUNDING:
                    usage.open[run].add(sent_at, counter, 1)
                    usage.open[run].add(record["time"] - _ROUNDING / 2, counter, -1)


def _peak(changes: Iterable[Change]) -> int:
    held: dict[int, int] = {}
    most = 0
    for _, counter, units in changes:
        if now := held.pop(counter, 0) + units:
            held[counter], most = now, max(most, now)
    return most


def _end_at_rate(sends: _Changes, rate: Rate) -> float:
    """From each request on, the rest of its counter's need so many whole windows."""
    left: Counter[int] = Counter()
    for _, counter, cost in sends:
        left[counter] += max(cost, 0)
    end = 0.0
    for time, counter, cost in sends:
        if cost > 0:
            end = max(end, time + (left[counter] - 1) // rate.requests * rate.seconds)
            left[counter] -= cost
    return end


def _end_at_concurrency(changes: _Changes, places: int) -> float:
    """A counter's requests stay open for as long as they did, and share its places."""
    ends: dict[int, float] = {}
    first, last_sent = changes.times[0], 0.0
    for time, counter, units in changes:
        ends[counter] = ends.get(counter, time) - units * (time - first) / places
        last_sent = time if units > 0 else last_sent
    return max(ends.values()) - (changes.times[-1] - last_sent)


def _end_within(hours: Hours, first: float, last: float) -> float:
    """The requests take as long as they did, but only the open hours count."""
    if hours.start == hours.end:  # the whole day
        return last
    closed = hours._replace(start=hours.end, end=hours.start)
    now, left = max(first, 0), last - first
    for _ in range(_MOST_DAYS):
        opens = hours.next_opening(now)
        now = closed.next_opening(opens)
        if opens + left <= now:
            return opens + left
        left -= now - opens
    return now + left
