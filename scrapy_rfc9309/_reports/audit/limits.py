"""Each of the project's own limits beside the most that was sent, over all runs and workers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby
from operator import itemgetter

from ..._throttle.own.entries import Hours
from .database import Database, Row

_ROUNDING = 0.0002  # of two times in a log
_LAST_CHECK = 0.1  # the seconds by which a record may follow the last look at the hours
_SELECTORS = ("host", "agent", "path", "per")

# What enters and leaves a counter, in order. Each counter ends at 0, so one running sum serves all.
_WINDOW_CHANGES = """
    SELECT change FROM (
        SELECT counter, time, cost AS change FROM counted WHERE entry = ?1
        UNION ALL SELECT counter, time + ?2, -cost FROM counted WHERE entry = ?1
    ) ORDER BY counter, time, change"""
_OPEN_CHANGES = """
    SELECT change FROM (
        SELECT counter, sent AS time, 1 AS change FROM exchange WHERE entry = ?1
        UNION ALL SELECT counter, answered, -1 FROM exchange WHERE entry = ?1
    ) ORDER BY counter, time, change"""
_SENDS_AND_RESPONSES = """
    SELECT run, url, time, entry, counter FROM counted WHERE entry IN ({})
    UNION ALL SELECT run, url, time, NULL, NULL FROM step WHERE status AND NOT cached
    ORDER BY run, url, time, entry DESC"""


def read_limits_kept(db: Database) -> list[Row]:
    """Return a row for each rate, concurrency and hours, those that were not kept first.

    This also fills the table `exchange`, with each answered request of a limited concurrency.
    """
    db.execute("CREATE INDEX counted_by_entry ON counted (entry)")
    db.execute("CREATE TABLE exchange (run, entry, counter, sent, answered)")
    db.insert("exchange", _exchanges(db))
    db.execute("CREATE INDEX exchange_by_entry ON exchange (entry, run)")
    rows = [row for number in range(len(db.entries)) for row in _rows_of(db, number)]
    return sorted(rows, key=lambda row: (row["mode"] != "enforce", not row["exceeded"]))


def _rows_of(db: Database, number: int) -> Iterator[Row]:
    entry, trial = db.entries[number]
    if not (sent := db.value("SELECT count(*) FROM counted WHERE entry = ?", number)):
        return
    about = {
        "name": entry.name,
        "selects": {key: entry.given[key] for key in _SELECTORS if key in entry.given},
        "mode": "observe" if trial else "enforce",
        "sent": sent,
    }

    def row(kind: str, limit: object, most: int, allowed: int) -> Row:
        return about | {"kind": kind, "limit": limit, "most": most, "exceeded": most > allowed}

    for rate in entry.rates:
        most = max(accumulate(db.column(_WINDOW_CHANGES, number, rate.seconds - _ROUNDING)))
        yield row("rate", rate.text, most, rate.requests)
    if entry.concurrency:
        most = max(accumulate(db.column(_OPEN_CHANGES, number)), default=1)
        yield row("concurrency", entry.concurrency, most, entry.concurrency)
    if hours := entry.hours:
        times = db.column("SELECT time FROM counted WHERE entry = ?", number)
        yield row("hours", hours.text, sum(_is_outside(hours, time) for time in times), 0)


def _exchanges(db: Database) -> Iterator[tuple[object, ...]]:
    """Pair each response with the last send of its URL. An earlier one may have failed."""
    limited = ",".join(str(n) for n, (entry, _) in enumerate(db.entries) if entry.concurrency)
    found = db.execute(_SENDS_AND_RESPONSES.format(limited)) if limited else ()
    for (run, _), records in groupby(found, itemgetter(0, 1)):
        unanswered: defaultdict[int, list[tuple[object, float]]] = defaultdict(list)
        for _, _, time, entry, counter in records:
            if entry is not None:
                unanswered[entry].append((counter, time))
                continue
            for number, sends in unanswered.items():
                counter, sent = sends.pop() if sends else (None, time)
                if time - sent > _ROUNDING:
                    yield run, number, counter, sent, time - _ROUNDING / 2


def _is_outside(hours: Hours, time: float) -> bool:
    return hours.next_opening(max(time - _LAST_CHECK, 0)) > time + _ROUNDING
