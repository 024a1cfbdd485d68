"""What enforcing would have changed in a run that only observed."""

from __future__ import annotations

from collections.abc import Iterator

from ..._throttle.own.entries import Hours
from .database import Database, Row

_MOST_DAYS = 4000
_WOULD_GO = "run = ?1 AND url NOT IN (SELECT url FROM would_forbid WHERE run = ?1)"
# robots.txt itself is allowed even where nothing else is.
_CLOSED_ORIGINS = """
    SELECT origin FROM step WHERE run = ? AND verdict != '' AND url NOT GLOB '*://*/robots.txt'
    GROUP BY origin HAVING NOT max(verdict IN ('allowed', 'bypassed'))"""
# No request leaves earlier than it did, and those after it each owe their gap.
_END_AT_CRAWL_DELAY = f"""
    SELECT origin, max(time + gaps - gap) FROM (
        SELECT origin, time, gap, sum(gap) OVER (
            PARTITION BY origin, clock ORDER BY time DESC ROWS UNBOUNDED PRECEDING
        ) AS gaps FROM send WHERE gap AND {_WOULD_GO}
    )"""
# From each request on, the rest of its counter's requests need so many whole windows.
_END_AT_RATE = f"""
    SELECT max(time + (rest - 1) / ?3 * ?4) FROM (
        SELECT time, sum(cost) OVER (PARTITION BY counter ORDER BY time DESC) AS rest
        FROM counted WHERE entry = ?2 AND cost AND {_WOULD_GO}
    )"""
# A counter's requests stay open for as long as they did, and share its places.
_END_AT_CONCURRENCY = """
    SELECT max(done) - (max(last_answered) - max(last_sent)) FROM (
        SELECT min(sent) + total(answered - sent) / ?3 AS done,
            max(sent) AS last_sent, max(answered) AS last_answered
        FROM exchange WHERE run = ?1 AND entry = ?2 GROUP BY counter
    )"""


def if_enforced(db: Database, run: int) -> Row:
    """Call `read_limits_kept` first. Origins are crawled side by side, so the slowest counts."""
    for table in ("step", "send", "counted"):
        db.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_run ON {table} (run)")
    last_send = db.value("SELECT max(time) FROM send WHERE run = ?", run) or 0

    def longer_until(end: float | None) -> float:
        return round(max((end or 0) - last_send, 0), 1)

    names = db.origin_names
    slowest, end = db.execute(_END_AT_CRAWL_DELAY, [run]).fetchone()
    limits_end, limit = max(_ends_within_limits(db, run), default=(0, None))
    return {
        "forbidden_urls": db.value("SELECT count(*) FROM would_forbid WHERE run = ?", run),
        "closed_origins": [names[origin] for origin in db.column(_CLOSED_ORIGINS, run)],
        "longer_by_seconds": longer_until(end),
        "slowest_origin": names[slowest] if longer_until(end) else None,
        "limits_longer_by_seconds": longer_until(limits_end) if limit else None,
        "slowest_limit": limit if longer_until(limits_end) else None,
    }


def _ends_within_limits(db: Database, run: int) -> Iterator[tuple[float, str]]:
    """Yield when the last request could have left under each limit, and the limit's name."""
    spans = "SELECT entry, min(time), max(time) FROM counted WHERE run = ? GROUP BY entry"
    for number, first, last in db.execute(spans, [run]):
        entry, _ = db.entries[number]
        found = [db.value(_END_AT_RATE, run, number, r.requests, r.seconds) for r in entry.rates]
        if entry.concurrency:
            found.append(db.value(_END_AT_CONCURRENCY, run, number, float(entry.concurrency)))
        if entry.hours:
            found.append(_end_within(entry.hours, first, last))
        yield from ((end, entry.name) for end in found if end)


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
