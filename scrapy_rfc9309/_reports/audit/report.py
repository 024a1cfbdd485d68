"""The report: one value, which `--format json` prints and the templates lay out."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .. import ends
from . import words
from .conditions import BY_RESPONSES, KINDS, Condition
from .crawls import Crawl, read_crawls
from .database import Database, Row
from .limits import read_limits_kept
from .origins import Origins
from .runs import Run
from .selection import Selection
from .trial import if_enforced

_SUMMED = ("requests", "subresources", "failed", "fetched_though_forbidden")
_SERVED = """
    SELECT run, count(*) FROM step WHERE page AND ended = 'served' AND status BETWEEN 200 AND 299
    GROUP BY run"""
# Workers that share a queue report the same requests, so each crawl's last report counts.
_QUEUED_BY_CRAWL = """
    SELECT sum(queued)
    FROM (SELECT queued, max(run) FROM job WHERE queued_later IS NULL GROUP BY crawl)"""
_NOT_CLOSED = "the crawl is still running, or was killed"


def make_report(
    db: Database,
    fail_on: Sequence[Condition] = (),
    partial: bool = False,
    selection: Selection | None = None,
) -> Row:
    """docs/ci.md lists the keys. Without `partial`, an unfinished crawl is shown but not judged."""
    runs = [run for run in db.runs if run.has_records or not selection]
    unfinished = unfinished_runs(db, selection)
    is_judged = partial or not unfinished
    conditions = fail_on if is_judged else ()
    limits = read_limits_kept(db)
    crawls = read_crawls(db)
    run_rows = _run_rows(db, runs, crawls, selection)
    if is_judged:
        _judge_runs(db, run_rows, crawls, by_share=not fail_on)
    else:
        for row in map(run_rows.__getitem__, unfinished):
            row["failures"].append(_failure(row["spider"], _NOT_CLOSED, 1))

    totals = _Totals()

    def finish(row: Row) -> Row:
        totals.add(row)
        if selection:
            row = selection.redact(row) | {"origin": row["origin"], "scope": None}
        return row | {"failures": list(_origin_failures(row, conditions))}

    origins = Origins(db, finish)
    shares = [_share(each, totals.counts) for each in conditions if each.percent is not None]
    judged = [*run_rows.values(), *shares]
    failures = [failure for row in judged for failure in row["failures"]]
    if len(shares) < len(conditions):
        failures += (failure for row in origins for failure in row["failures"])
    if selection:
        for row in limits:
            selects = {key: each for key, each in row["selects"].items() if key != "host"}
            row["selects"] = selection.redact(selects)
    report = {
        "exit_code": max((each["exit_code"] for each in failures), default=0),
        "verdict": "",
        "queued": _count_queued(db, whole_queue=not selection),
        "failures": failures,
        "partial": bool(unfinished),
        "not_judged": _not_judged(runs, fail_on),
        "totals": {**totals.counts, "ends": dict(totals.ends)},
        "shares": shares,
        "limits": limits,
        "unused": [] if selection else _unused_entries(db),
        "runs": list(run_rows.values()),
        "origins": origins,
    }
    report["verdict"] = _verdict(report) if is_judged else "unfinished"
    unread = [] if selection else list(db.unread_entries)
    is_older = not all(run.start.get("fingerprints") for run in runs)
    return report | {"notices": words.notices(report, is_older, unread)}


def unfinished_runs(db: Database, selection: Selection | None) -> list[Run]:
    """Return the runs that are still going or were killed, and that no later run has taken up."""
    runs = (db.runs[number] for number in db.column("SELECT run FROM unfinished"))
    return [run for run in runs if run.has_records or not selection]


class _Totals:
    def __init__(self) -> None:
        keys = (*_SUMMED, *map(_key_of, KINDS), "origins", "origins_down", "origins_with_failures")
        self.counts = dict.fromkeys(keys, 0)
        self.ends: ends.Ends = Counter()

    def add(self, origin: Row) -> None:
        # An older log has nothing else on the requests that waited for an origin that was down.
        is_down = origin["robots_txt"].endswith("(unreachable)") and not origin["urls"]
        figures = origin | {"origins": 1, "origins_down": is_down}
        figures["origins_with_failures"] = origin["failed"] > 0
        for key in self.counts:
            self.counts[key] += figures[key] or 0
        self.ends.update(origin["ends"])


def _verdict(report: Row) -> str:
    if report["exit_code"]:
        return "failed"
    if report["queued"]:
        return "unfinished"
    return "passed with problems" if words.problems_in(report) else "passed"


def _run_rows(
    db: Database, runs: list[Run], crawls: dict[int, Crawl], selection: Selection | None
) -> dict[Run, Row]:
    served = dict(db.execute(_SERVED).fetchall())
    lockouts = {number: crawl.lockout() for number, crawl in crawls.items()}
    overrides = {run: run.start.get("overrides") for run in db.runs}
    if selection:  # this also tells it the hosts that the other entries name
        overrides = {run: selection.own_overrides(each) for run, each in overrides.items()}
    rows = {}
    for run in runs:
        pages = served.get(run.number, 0)
        row = {
            "log": run.log,
            "spider": run.spider,
            "started": run.started,
            "overrides": overrides[run],
            "ended": run.stopped,
            "reason": run.close.get("reason", ""),
            "pages": run.close.get("pages", 0) if run.close else pages,
            "lockout": lockouts[run.crawl],
            "served": pages if run.has_responses else None,
            "finished": bool(run.close),
            "queued": run.close.get("queued"),
            "user_agent": run.start.get("user_agent"),
            "agents": list(run.agents),
            "purposes": run.start.get("purposes", []),
            "mode": "observe" if run.trial else "enforce",
            "if_enforced": if_enforced(db, run.number) if run.trial else None,
            "failures": [],
        }
        if selection:
            hidden = {"log": "", "user_agent": None, "pages": row["served"], "queued": None}
            row = selection.redact(row) | hidden
        rows[run] = row
    return rows


def _judge_runs(
    db: Database, rows: dict[Run, Row], crawls: dict[int, Crawl], by_share: bool
) -> None:
    """Of a crawl's runs, the last one in the report bears the crawl's failure."""
    last = {run.crawl: run for run in rows}
    followed = set(db.column("SELECT run FROM followed"))
    for run, row in rows.items():
        if last[run.crawl] is run and (failure := crawls[run.crawl].failure(by_share)):
            row["failures"].append(_failure(row["spider"], *failure))
        elif row["reason"] == "rfc9309_failed" and run.has_responses and run.number not in followed:
            message = "the add-on failed and stopped the crawl; its log says why"
            row["failures"].append(_failure(row["spider"], message, 1))


def _share(condition: Condition, totals: dict[str, int]) -> Row:
    kind, limit = condition.kind, f"{float(condition.percent or 0):g}%"
    count, total = totals[_key_of(kind)], totals["requests"]
    if kind in BY_RESPONSES:
        total -= totals["subresources"]
    failures = []
    if condition.exceeded_by(count, total):
        total = max(total, count)
        message = f"{count} of {total} {kind} ({100 * count / total:.4g}%); the limit is {limit}"
        failures.append(_failure("all URLs", message, KINDS[kind]))
    return {"name": f"{kind}:{limit}", "failures": failures}


def _origin_failures(origin: Row, conditions: Sequence[Condition]) -> Iterator[Row]:
    for kind, percent in conditions:
        if percent is None and (count := origin[_key_of(kind)]):
            yield _failure(origin["origin"], f"{count} {kind}", KINDS[kind])


def _failure(subject: str, message: str, exit_code: int) -> Row:
    return {"subject": subject, "message": message, "exit_code": exit_code}


def _key_of(kind: str) -> str:
    return kind.replace("-", "_")


def _not_judged(runs: list[Run], fail_on: Sequence[Condition]) -> list[str]:
    """Return the kinds that the verdict needs, and that some run recorded too little for."""
    kinds = [each.kind for each in fail_on] or BY_RESPONSES
    needed = dict.fromkeys(kind for kind in kinds if kind in BY_RESPONSES)
    return [] if all(run.has_responses for run in runs) else list(needed)


def _count_queued(db: Database, whole_queue: bool) -> int:
    by_origin = db.value("SELECT sum(requests) FROM still_queued") or 0
    return max(by_origin, db.value(_QUEUED_BY_CRAWL) or 0) if whole_queue else by_origin


def _unused_entries(db: Database) -> list[Row]:
    """Return the limits and overrides that selected nothing in any run."""

    def text(entry: Any) -> str:
        return json.dumps(entry, sort_keys=True)

    used = {text(entry.given) for entry, _ in db.entries}
    unused: dict[str, Row] = {}
    for run in filter(lambda run: run.close, db.runs):
        own, overrides = run.close.get("unused", {}), run.start.get("overrides")
        unused |= {text(entry): {"name": name, "entry": entry} for name, entry in own.items()}
        if isinstance(overrides, dict):
            used |= {text(entry) for name, entry in overrides.items() if name not in own}
    return [row for key, row in unused.items() if key not in used]
