"""What audit logs add up to, and whether CI should fail on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .conditions import BY_RESPONSES, KINDS, Condition
from .crawls import group_runs
from .limits import LimitUsage
from .origins import Origin
from .reader import read_log
from .runs import Run
from .selection import Selection
from .settling import Settler
from .writer import AuditError

Row = dict[str, Any]


class Fault(NamedTuple):
    subject: str
    message: str
    exit_code: int

    def encode(self) -> Row:
        return {"subject": self.subject, "message": self.message, "exit_code": self.exit_code}


class Summary:
    def __init__(
        self,
        logs: Sequence[Path],
        fail_on: Sequence[Condition] = (),
        partial: bool = False,
        selection: Selection | None = None,
    ) -> None:
        """Read the logs. Raise AuditError if one is bad, or is unfinished and not `partial`."""
        self.fail_on, self.selection = fail_on, selection
        self.runs: list[Run] = []
        self._origins: dict[str, Origin] = {}
        usage = LimitUsage()
        for path in logs:
            self._read(path, partial, usage)
        #: The project's own limits that selected a request, those that were not kept first.
        self.limits = [self._limit_row(row) for row in usage.settle()]
        self.not_kept = [row for row in self.limits if row["exceeded"] and row["mode"] == "enforce"]
        self.unread_limits = [] if selection else list(usage.unread)
        del usage  # to free its memory before the requests are settled
        for run in _superseded(self.runs):
            run.superseded = True
        self._crawls = group_runs(self.runs)
        _find_successors(self.runs)
        #: Counts of distinct requests, as in `outcomes.kinds`, and of those that "failed".
        self.urls: Counter[str] = Counter()
        settler = Settler(self.runs, self._crawls)
        for origin in self._origins.values():
            self.urls.update(settler.settle(origin))
        if selection:
            self._narrow(selection)
        #: The runs that are still going or were killed, and that no later run has mended.
        self.unfinished = [run for run in self.runs if run.unfinished]
        if self.unfinished and not partial:
            run = self.unfinished[0]
            raise AuditError(
                f"The audit log {run.log} is unfinished: the crawl that starts at line "
                f"{run.line} has no closing record. It is still running, or was killed. "
                "Add --partial to read what there is."
            )
        # Of a crawl's runs, the last one in the report bears the verdict.
        self._judged = {run.crawl: run for run in self.runs}
        #: Worst first.
        self.origins = sorted(self._origins.values(), key=Origin.badness, reverse=True)
        #: The requests that persistent queues keep for a later run.
        self.queued = self._count_queued()
        self.exit_code = max((fault.exit_code for fault in self.faults()), default=0)

    def row(self, origin: Origin) -> Row:
        if self.selection is None:
            return origin.encode()
        row: Row = self.selection.redact(origin.encode())
        return row | {"origin": origin.name, "scope": None}

    def run_row(self, run: Run) -> Row:
        row: Row = run.encode() | {"lockout": self._crawls[run.crawl].lockout()}
        if self.selection is None:
            return row
        shown: Row = self.selection.redact(row)
        return shown | {"log": "", "user_agent": None, "pages": row["served"], "queued": None}

    def not_judged(self) -> list[str]:
        """Return the kinds that the verdict needs, and that some run recorded too little for."""
        kinds = [each.kind for each in self.fail_on] or BY_RESPONSES
        needed = dict.fromkeys(kind for kind in kinds if kind in BY_RESPONSES)
        return [] if all(run.responses for run in self.runs) else list(needed)

    def faults(self) -> Iterator[Fault]:
        for run in self.runs:
            yield from self.run_faults(run)
        for condition in self.fail_on:
            yield from self.share_faults(condition)
        for origin in self.origins:
            yield from self.origin_faults(origin)

    def run_faults(self, run: Run) -> Iterator[Fault]:
        crawl = self._crawls[run.crawl]
        if self._judged[run.crawl] is run and (fault := crawl.fault(by_share=not self.fail_on)):
            yield Fault(self.run_row(run)["spider"], *fault)
        elif run.reason == "rfc9309_failed" and run.responses and not run.superseded:
            message = "the add-on failed and stopped the crawl; its log says why"
            yield Fault(self.run_row(run)["spider"], message, 1)

    def share_faults(self, condition: Condition) -> Iterator[Fault]:
        kind, percent = condition
        count, total = self.urls[kind], self.urls["pages" if kind in BY_RESPONSES else "urls"]
        if percent is not None and condition.exceeded_by(count, total):
            share = f"{count} of {total} {kind} ({100 * count / total:.4g}%)"
            yield Fault("all URLs", f"{share}; the limit is {float(percent):g}%", KINDS[kind])

    def origin_faults(self, origin: Origin) -> Iterator[Fault]:
        for kind, percent in self.fail_on:
            if percent is None and (count := getattr(origin, kind.replace("-", "_"))):
                yield Fault(origin.name, f"{count} {kind}", KINDS[kind])

    def _limit_row(self, row: Row) -> Row:
        if self.selection is None:
            return row
        selects = {key: each for key, each in row["selects"].items() if key != "host"}
        return row | {"selects": self.selection.redact(selects)}

    def _read(self, path: Path, partial: bool, usage: LimitUsage) -> None:
        runs: dict[str, Run] = {}
        for line, record in read_log(path, partial, mask=True):
            if record["type"] == "start":
                runs[record["run"]] = Run(len(self.runs), str(path), line, record)
                self.runs.append(runs[record["run"]])
                continue
            run, name = runs[record["run"]], record.get("origin")
            run.ended = max(run.ended, record["time"])
            run.count_pages(record)
            if record["type"] == "close":
                run.close(record)
            elif record["type"] == "limit":
                usage.define(record, run)
            elif isinstance(name, str) and (not self.selection or self.selection.has(name)):
                if name not in self._origins:
                    self._origins[name] = Origin(name)
                run.add(record)
                usage.add(record, run)
                self._origins[name].add(record, run)

    def _count_queued(self) -> int:
        by_origin = sum(each["requests"] for origin in self.origins for each in origin.queued())
        if self.selection:  # the length of a queue takes in other origins
            return by_origin
        # Workers that share a queue report the same requests.
        by_crawl = {run.crawl: run.queued for run in self.runs if run.queued and not run.successor}
        return max(by_origin, sum(by_crawl.values()))

    def _narrow(self, selection: Selection) -> None:
        for run in self.runs:
            run.overrides = selection.own_overrides(run.overrides)
        self.runs = [run for run in self.runs if run.has_records]


def _superseded(runs: list[Run]) -> Iterator[Run]:
    """Yield the runs that a whole run of their spider followed. A fleet's runs overlap instead."""
    latest = {run.spider: run for run in sorted(runs, key=lambda run: run.started) if run.closed}
    for run in runs:
        if latest.get(run.spider, run).follows(run):
            yield run


def _find_successors(runs: list[Run]) -> None:
    """A fleet shares its queue. A run that found nothing to send has no origin to go by."""
    for run in filter(lambda run: run.queued, runs):
        for other in runs:
            if other.crawl == run.crawl or not other.has_records:
                run.offer_successor(other)
