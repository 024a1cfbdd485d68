"""Loading audit logs into a temporary SQLite file, so that a log of any size fits in memory."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from math import inf, nextafter
from pathlib import Path
from typing import Any

from ..._throttle.own.entries import Entry, read_limits
from .. import ends
from .reader import CutShort, Record, read_log
from .runs import Run, number_crawls
from .selection import Selection
from .writer import AuditError

Row = dict[str, Any]

_BATCH = 5000  # records between inserts
_LOWEST_RATE = 1e-9
_CRAWLERS_OWN = ("http", "browser")  # the values of `via`, but for the add-on's own fetches
_COPIED = ("fetch", "tdmrep", "pause", "quota", "control", "queued", "waiting")


class Database:
    """records.sql and requests.sql describe the tables."""

    def __init__(self) -> None:
        if sqlite3.sqlite_version_info < (3, 25):
            raise AuditError(f"A report needs SQLite 3.25, and Python has {sqlite3.sqlite_version}")
        self._db = sqlite3.connect("")
        self.execute, self.close = self._db.execute, self._db.close
        self.runs: list[Run] = []
        #: Each origin's number, and the reverse.
        self.origins: dict[str, int] = {}
        self.origin_names: list[str] = []
        #: The project's own limits that selected a request, and whether that was in a trial run.
        self.entries: list[tuple[Entry, bool]] = []
        #: The names of the entries that this release or this machine cannot read.
        self.unread_entries: dict[str, None] = {}
        #: The errors of the logs that end in the middle of a line.
        self.cut_short: list[CutShort] = []

    def load(self, logs: Sequence[Path], selection: Selection | None = None) -> None:
        """Raise AuditError if a log is missing or corrupt."""
        self._run_script("records.sql")
        loader = _Loader(self, selection)
        for path in logs:
            try:
                loader.read(path)
            except CutShort as error:
                self.cut_short.append(error)
            loader.flush()
        self.origin_names = list(self.origins)
        number_crawls(self.runs)
        self.insert("run", [run.columns() for run in self.runs])
        self._run_script("requests.sql")

    def insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        places = ",".join("?" * len(self.columns(table)))
        self._db.executemany(f"INSERT INTO {table} VALUES ({places})", rows)

    def columns(self, table: str) -> list[str]:
        return [column["name"] for column in self.rows(f"PRAGMA table_info({table})")]

    def rows(self, query: str, *values: object) -> Iterator[Row]:
        cursor = self.execute(query, values)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def column(self, query: str, *values: object) -> Iterator[Any]:
        return (row[0] for row in self.execute(query, values))

    def value(self, query: str, *values: object) -> Any:
        return next(self.column(query, *values), None)

    def _run_script(self, name: str) -> None:
        self._db.executescript(files(__package__).joinpath(name).read_text("utf-8"))


class _Loader:
    def __init__(self, db: Database, selection: Selection | None) -> None:
        self._db, self._selection = db, selection
        self._batch: defaultdict[str, list[Sequence[Any]]] = defaultdict(list)
        self._fields = {table: db.columns(table)[2:] for table in (*_COPIED, "decision")}
        self._last_step: defaultdict[Run, float] = defaultdict(lambda: -inf)
        #: An entry's place in `db.entries`, by what it limits and by its number in each run.
        self._same_entry: dict[object, int] = {}
        self._entry_of: dict[tuple[Run, str], int] = {}

    def read(self, path: Path) -> None:
        db, runs = self._db, dict[str, Run]()
        for line, record in read_log(path):
            kind = record["type"]
            if kind == "start":
                runs[record["run"]] = Run(len(db.runs), str(path), line, record)
                db.runs.append(runs[record["run"]])
                continue
            run = runs[record["run"]]
            run.stopped = max(run.stopped, record["time"])
            if kind == "close":
                run.close = record
            elif kind == "limit":
                self._add_entry(record, run)
            elif "origin" in record:
                self._add(record, run)
            if line % _BATCH == 0:
                self.flush()

    def flush(self) -> None:
        while self._batch:
            self._db.insert(*self._batch.popitem())

    def _add(self, record: Record, run: Run) -> None:
        kind, name, origins = record["type"], record["origin"], self._db.origins
        ended = _end_of(record, run)
        if ended and not record.get("subresource"):
            if kind == "response":
                run.has_responses = True
                run.responses[ended] += 1
            elif record.get("withheld") and not run.trial:
                run.responses[ends.SERVED] -= 1
        if self._selection and not self._selection.has(name):
            return
        origin, run.has_records = origins.setdefault(name, len(origins)), True
        if ended:
            self._add_step(record, run, origin, ended)
        if kind == "send":
            self._add_send(record, run, origin)
        elif kind == "decision":
            run.agents.update(dict.fromkeys(record.get("agent", ())))
        if kind in _COPIED or (
            kind == "decision" and (record["verdict"] in ends.FORBIDDING or "override" in record)
        ):
            if kind == "quota":  # a site may announce a number that SQLite cannot hold
                record["limit"] = record["limit"] if abs(record.get("limit", inf)) < 2**63 else None
            self._batch[kind].append((run.number, origin, *map(record.get, self._fields[kind])))

    def _add_step(self, record: Record, run: Run, origin: int, ended: str) -> None:
        get, url = record.get, record.get("url", "")
        # Times are rounded, so the order of a run's lines breaks a tie.
        time = self._last_step[run] = max(record["time"], nextafter(self._last_step[run], inf))
        request = get("fingerprint") or url.partition("#")[0] or time
        about = run.number, origin, time, request, url, get("method", "GET"), not get("subresource")
        answer = get("status", 0), get("latency", 0), get("cached", 0)
        self._batch["step"].append((*about, ended, get("verdict", ""), *answer))

    def _add_send(self, record: Record, run: Run, origin: int) -> None:
        get, time = record.get, record["time"]
        url, gap = get("url", ""), max(get("gap", 0), 0)
        if get("via", "http") in _CRAWLERS_OWN:
            rate = get("rate", 0) or (gap and 1 / max(gap, _LOWEST_RATE))
            rate = max(rate, _LOWEST_RATE) if rate > 0 else 0
            paced = (gap, get("clock", ""), rate) if gap else (0, "", rate)
            if get("subresource") and not gap:
                paced = 0, "", None
            self._batch["send"].append((run.number, origin, time, url, *paced))
        if "limits" not in record:
            return
        # An entry that is given twice counts a request once.
        counters = {self._entry_of.get((run, key)): each for key, each in record["limits"].items()}
        for entry, counter in counters.items():
            if entry is not None:
                is_per_origin = self._db.entries[entry][0].per[0] == "origin"
                counter = counter or (origin if is_per_origin else "")
                cost = max(get("cost", 1), 0)
                self._batch["counted"].append((run.number, entry, counter, time, url, cost))

    def _add_entry(self, record: Record, run: Run) -> None:
        with suppress(ValueError):
            (entry,) = read_limits([record["entry"]], "")
            key = entry.id, entry.rates, entry.concurrency, entry.hours, run.trial
            if key not in self._same_entry:
                self._same_entry[key] = len(self._db.entries)
                self._db.entries.append((replace(entry, name=record["name"]), run.trial))
            self._entry_of[run, str(record["number"])] = self._same_entry[key]
            return
        self._db.unread_entries[record["name"]] = None


def _end_of(record: Record, run: Run) -> str | None:
    """Return how a request has ended if this is its last record, or None if it is no step."""
    kind = record["type"]
    if kind == "response" and record.get("via") in _CRAWLERS_OWN:
        blocked, refused = record.get("blocked", False), record.get("refused", False)
        return ends.end_of_response(record.get("url", ""), record["status"], blocked, refused)
    if kind == "decision":
        verdict: str = record["verdict"]
        if verdict in ends.FORBIDDING and not run.trial:
            return verdict
        if record.get("withheld"):  # a trial run withholds nothing
            return ends.SERVED
        return ends.LOST if run.has_responses else ends.UNRECORDED
    return ends.GIVEN_UP if kind == "give_up" else ends.DROPPED if kind == "dropped" else None
