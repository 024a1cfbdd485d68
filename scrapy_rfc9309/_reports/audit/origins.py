"""Each origin's row of the report. A query's columns are named as the keys of the JSON."""

from __future__ import annotations

import heapq
import json
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from .. import ends
from .database import Database, Row

_MOST_LISTED = 5  # rules, reservations and failed URLs
_DEFAULTS: Row = {
    "robots_txt": "not fetched",
    **dict.fromkeys(("allowed", "disallowed", "reserved", "unreachable", "given_up"), 0),
    **dict.fromkeys(("bypassed", "sent", "urls", "requests", "subresources", "pages"), 0),
    **dict.fromkeys(("failed", "blocked", "lost", "withheld", "fetched_though_forbidden"), 0),
    **dict.fromkeys(("pauses", "paused_seconds", "paused_in_crawl", "quotas_used_up"), 0),
    **dict.fromkeys(("required_gap", "outages", "slow_responses", "slow_seconds"), 0),
    **dict.fromkeys(("smallest_gap", "lowest_rate", "pause_cause", "scope", "quota_limit")),
    "tdmrep_status": None,
}

#: Each gives at most one row for an origin.
_FIGURES = [
    # What was sent without obeying, and what a trial run would have forbidden, has another end.
    """SELECT origin, sum(urls) AS urls, sum(urls * NOT page) AS subresources,
        sum(n * (kind = 'disallowed')) AS disallowed, sum(n * (kind = 'reserved')) AS reserved,
        sum(n * (kind = 'unreachable')) AS unreachable, sum(n * (kind = 'given-up')) AS given_up,
        sum(n * (kind = 'bypassed')) AS bypassed,
        sum(n * page * (kind IN ('blocked', 'refused'))) AS blocked,
        sum(n * page * (kind IN ('lost', 'in-flight'))) AS lost
    FROM (
        SELECT origin, ended AS kind, page, requests AS n, requests AS urls FROM request
        UNION ALL SELECT origin, verdict, 0, 1, 0 FROM (
            SELECT origin, request, verdict FROM step JOIN run USING (run)
            WHERE verdict = 'bypassed' OR trial AND verdict NOT IN ('', 'allowed')
            EXCEPT SELECT origin, request, ended FROM request
            WHERE ended IN ('disallowed', 'reserved', 'unreachable')
        )
    ) GROUP BY origin""",
    """SELECT origin, sum(verdict = 'allowed') AS allowed, max(has_responses) AS has_responses,
        sum(page AND ended = 'served' AND status BETWEEN 200 AND 299) AS pages,
        sum(latency >= 1) AS slow_responses, round(sum(latency * (latency >= 1)), 3) AS slow_seconds
    FROM step JOIN run USING (run) GROUP BY origin""",
    """SELECT origin, count(*) AS withheld,
        sum(verdict = 'disallowed' AND NOT trial) AS fetched_though_forbidden
    FROM decision JOIN run USING (run) WHERE withheld GROUP BY origin""",
    """SELECT origin, count(*) AS sent, min(nullif(rate, 0)) AS lowest_rate
    FROM send GROUP BY origin""",
    # Of an origin's required gaps, the one with the thinnest margin.
    """SELECT origin, gap AS required_gap, round(smallest, 3) AS smallest_gap FROM (
        SELECT origin, gap, smallest, min((gap = 0) * 2e12 + coalesce(smallest - gap, 1e12)) FROM (
            SELECT origin, gap, min(since) AS smallest FROM (
                SELECT origin, clock, gap,
                    time - lag(time) OVER (PARTITION BY origin, clock, gap ORDER BY time) AS since
                FROM send
            ) GROUP BY origin, clock, gap
        ) GROUP BY origin
    )""",
    """SELECT origin, outages,
        coalesce(nullif(status, 0), cause, '?') || ' (' || replace(result, '_', ' ') || ')'
        AS robots_txt
    FROM (
        SELECT origin, status, cause, result, max(rowid), sum(result = 'unreachable') AS outages
        FROM fetch GROUP BY origin
    )""",
    """SELECT origin, status AS tdmrep_status
    FROM (SELECT origin, status, max(rowid) FROM tdmrep GROUP BY origin)""",
    """SELECT origin, sum(before IS NULL OR time > before) AS pauses,
        round(total(max(until - max(time, coalesce(before, time)), 0)), 3) AS paused_seconds,
        round(total(max(kept_until - max(time, coalesce(kept_before, time)), 0)), 3)
        AS paused_in_crawl
    FROM period GROUP BY origin""",
    """SELECT origin, cause AS pause_cause
    FROM (SELECT origin, cause, max(rowid) FROM pause WHERE cause NOT NULL GROUP BY origin)""",
    """SELECT origin, scope
    FROM (SELECT origin, scope, max(rowid) FROM pause WHERE scope NOT NULL GROUP BY origin)""",
    """SELECT origin, quotas_used_up, "limit" AS quota_limit FROM (
        SELECT origin, count(*) AS quotas_used_up, "limit", max(rowid * ("limit" NOT NULL))
        FROM quota GROUP BY origin
    )""",
]
#: Each gives rows of a key and a number.
_TALLIES = {
    "statuses": """SELECT origin, CAST(status AS TEXT) AS key, count(*) AS n FROM step
        WHERE status GROUP BY origin, status ORDER BY origin, n DESC""",
    # A subresource that does not load is no failure: pages refer to many dead hosts.
    "ends": """SELECT origin, sum(requests) AS n,
        CASE WHEN page OR ended IN ('given-up', 'disallowed', 'reserved') THEN ended
        ELSE 'subresource' END AS key
        FROM request GROUP BY origin, key ORDER BY origin""",
}
#: Each gives the rows of a list.
_LISTS = {
    "refusing_rules": """SELECT origin, coalesce(rule, reason, '') AS rule, line, override,
        count(*) AS refused FROM decision WHERE verdict = 'disallowed'
        GROUP BY 1, 2, 3, 4 ORDER BY origin, refused DESC, min(rowid)""",
    "reservations": """SELECT origin, purpose, source, rule, line, count(*) AS reserved
        FROM decision WHERE verdict = 'reserved'
        GROUP BY 1, 2, 3, 4, 5 ORDER BY origin, reserved DESC, min(rowid)""",
    "failed_urls": f"""SELECT request.origin, url, method, request.ended
        FROM request JOIN step ON step.rowid = request.step
        WHERE request.ended IN {ends.FAILURES} AND (request.page OR request.ended = 'given-up')
        ORDER BY request.origin, request.time""",
    "overrides": """SELECT origin, override, reason, count(*) AS decided FROM decision
        WHERE override != '' GROUP BY 1, 2, 3 ORDER BY origin, min(rowid)""",
    "queued": "SELECT * FROM still_queued ORDER BY origin",
    "waiting": """SELECT origin, spider, requests, cause, outcome FROM waiting JOIN run USING (run)
        ORDER BY origin, time""",
    # Each worker records an operator's order as it hears of it, which takes up to two seconds.
    "controls": """SELECT origin, time, seconds, action, rate, reason FROM control AS heard
        WHERE NOT EXISTS (
            SELECT 1 FROM control AS first
            WHERE origin = heard.origin AND time BETWEEN heard.time - 2 AND heard.time
            AND (time, rowid) < (heard.time, heard.rowid) AND run != heard.run
            AND action = heard.action AND rate IS heard.rate AND reason IS heard.reason
        ) ORDER BY origin, time""",
}
_SHORTENED = ("refusing_rules", "reservations", "failed_urls")
_WORST_FIRST = "failed DESC, shut_out DESC, unsent DESC, held DESC, bypassed DESC, slowed DESC"


class Origins:
    """The rows, worst first. They stay in the database, since a broad crawl has very many."""

    def __init__(self, db: Database, finish: Callable[[Row], Row]) -> None:
        """`finish` is given each row once, and returns what is kept of it."""
        self._db = db
        db.execute("CREATE TABLE origin (row, failed, shut_out, unsent, held, bypassed, slowed)")
        rows = map(finish, _read_rows(db))
        db.insert("origin", ((json.dumps(row), *_badness(row)) for row in rows))
        db.execute(f"CREATE INDEX worst_first ON origin ({_WORST_FIRST})")

    def __len__(self) -> int:
        return len(self._db.origins)

    def __iter__(self) -> Iterator[Row]:
        return map(json.loads, self.as_json())

    def as_json(self) -> Iterator[str]:
        return self._db.column(f"SELECT row FROM origin ORDER BY {_WORST_FIRST}, rowid")


def _read_rows(db: Database) -> Iterator[Row]:
    def results(key: str, query: str) -> Iterator[tuple[int, str, Row]]:
        return ((found.pop("origin"), key, found) for found in db.rows(query))

    queries = [("", f"{query} ORDER BY origin") for query in _FIGURES]
    streams = [results(*each) for each in (*queries, *_TALLIES.items(), *_LISTS.items())]
    streams.append((number, "", {"origin": name}) for name, number in db.origins.items())
    has_responses = any(run.has_responses for run in db.runs)
    for _, found in groupby(heapq.merge(*streams, key=itemgetter(0)), itemgetter(0)):
        row: Row = {"origin": "", **_DEFAULTS}
        row |= {key: {} for key in _TALLIES} | {key: [] for key in _LISTS}
        for _, key, values in found:
            if not key:
                row |= values
            elif key in _TALLIES:
                row[key][values["key"]] = values["n"]
            elif key not in _SHORTENED or len(row[key]) < _MOST_LISTED:
                row[key].append(values)
        if not row.pop("has_responses", has_responses):
            row |= dict.fromkeys(("pages", "blocked", "lost"))
        row["requests"] = ends.total(row["ends"])
        row["failed"] = ends.count(row["ends"], ends.FAILURES)
        yield row


def _badness(row: Row) -> tuple[int, ...]:
    unsent = sum(each["requests"] for each in row["queued"] + row["waiting"])
    held = row["disallowed"] + row["reserved"] + row["pauses"]
    shut_out = row["pages"] == 0 and bool(unsent or held or "unreachable" in row["robots_txt"])
    slowed = bool(row["lowest_rate"] or row["slow_responses"])
    failed = row["failed"] + row["fetched_though_forbidden"]
    return failed, shut_out, unsent, held, row["bypassed"], slowed
