"""What audit logs add up to, per origin, and whether CI should fail on it."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from pathlib import Path
from sys import intern
from typing import Any

from .reader import Record, read_log

BY_RULES, BY_OUTAGE = 3, 4
#: What `--fail-on` accepts, with the exit code of each.
CONDITIONS = {
    "disallowed": BY_RULES,
    "unreachable": BY_OUTAGE,
    "given-up": BY_OUTAGE,
    "bypassed": BY_RULES,
}
COUNTS = ("allowed", "disallowed", "unreachable", "given_up", "bypassed", "sent")
_RULES_SHOWN = 5


class Origin:
    """Compact, because a broad crawl has a hundred thousand of these."""

    __slots__ = (*COUNTS, "_extra", "name", "robots", "sends")

    def __init__(self, name: str) -> None:
        self.name, self.robots = name, "not fetched"
        self.allowed = self.disallowed = self.unreachable = 0
        self.given_up = self.bypassed = self.sent = 0
        self.sends = array("d")
        self._extra: dict[Any, Any] | None = None

    def keep(self, key: Any, make: Any) -> Any:
        if self._extra is None:
            self._extra = {}
        return self._extra[key] if key in self._extra else self._extra.setdefault(key, make())

    def kept(self, key: str) -> Any:
        return (self._extra or {}).get(key, ())

    def pauses(self) -> list[tuple[float, float]]:
        """Return starts and ends. Workers report the same pause, so overlaps are merged."""
        merged: list[tuple[float, float]] = []
        for start, end in sorted(zip(self.kept("starts"), self.kept("ends"), strict=True)):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

    def gaps(self) -> tuple[float, float | None]:
        """Return the required and the smallest observed gap, where the margin is thinnest."""
        pairs = [
            (key[1], _smallest_gap(times))
            for key, times in (self._extra or {}).items()
            if isinstance(key, tuple)
        ]
        required, smallest = min(
            pairs or [(0, _smallest_gap(self.sends))], key=lambda pair: pair[1] - pair[0]
        )
        return required, None if smallest == inf else round(smallest, 3)

    def describe(self) -> dict[str, Any]:
        pauses, (required, smallest) = self.pauses(), self.gaps()
        rules = Counter(self.kept("rules")).most_common(_RULES_SHOWN)
        return {
            "origin": self.name,
            "robots_txt": self.robots,
            **{name: getattr(self, name) for name in COUNTS},
            "pauses": len(pauses),
            "paused_seconds": round(sum(end - start for start, end in pauses), 3),
            "required_gap": required,
            "smallest_gap": smallest,
            "refusing_rules": [
                {"rule": rule, "line": line, "override": override, "refused": count}
                for (rule, line, override), count in rules
            ],
            "overrides": [
                {"override": name, "reason": reason, "decided": count}
                for (name, reason), count in Counter(self.kept("overrides")).items()
            ],
        }

    @property
    def trouble(self) -> int:
        return self.disallowed + self.unreachable + self.given_up + len(self.kept("starts"))


@dataclass
class Run:
    log: str
    spider: str
    started: float
    overrides: Any
    ended: float = inf
    reason: str = ""
    pages: int = 0
    lockout: str | None = None


@dataclass(frozen=True)
class Fault:
    subject: str
    message: str
    exit_code: int


@dataclass
class Summary:
    fail_on: list[str]
    runs: list[Run] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)

    def read(self, path: Path) -> None:
        runs: dict[str, Run] = {}
        for record in read_log(path):
            if record["type"] == "start":
                spider = record.get("spider", "")
                for earlier in runs.values():
                    if earlier.spider == spider and earlier.ended <= record["time"]:
                        earlier.lockout = None  # the job went on, or was run again
                runs[record["run"]] = Run(
                    str(path), spider, record["time"], record.get("overrides")
                )
            elif record["type"] == "close":
                run = runs[record["run"]]
                run.ended, run.reason = record["time"], record["reason"]
                run.pages, run.lockout = record.get("pages", 0), record.get("lockout")
            elif isinstance(name := record.get("origin"), str):
                origin = self.origins.get(name) or self.origins.setdefault(name, Origin(name))
                _add(origin, record)
        self.runs += runs.values()

    def ranked(self) -> list[Origin]:
        return sorted(self.origins.values(), key=lambda origin: -origin.trouble)

    def faults(self) -> Iterator[Fault]:
        for run in self.runs:
            if fault := self.run_fault(run):
                yield fault
        for origin in self.origins.values():
            yield from self.origin_faults(origin)

    def run_fault(self, run: Run) -> Fault | None:
        if run.lockout is None:
            return None
        code = BY_RULES if run.lockout == "robots_disallowed" else BY_OUTAGE
        return Fault(run.spider, f"the crawl was shut out and got no page ({run.lockout})", code)

    def origin_faults(self, origin: Origin) -> Iterator[Fault]:
        for condition in self.fail_on:
            if count := getattr(origin, condition.replace("-", "_")):
                yield Fault(origin.name, f"{count} {condition}", CONDITIONS[condition])

    def exit_code(self) -> int:
        return max((fault.exit_code for fault in self.faults()), default=0)


def _add(origin: Origin, record: Record) -> None:
    kind, time = record["type"], record["time"]
    if kind == "send" and record.get("via") != "robots":
        origin.sent += 1
        origin.sends.append(time)
        if record.get("gap"):
            origin.keep((record.get("clock"), record["gap"]), _times).append(time)
    elif kind == "decision" and record["verdict"] in COUNTS:
        verdict, override = record["verdict"], record.get("override")
        setattr(origin, verdict, getattr(origin, verdict) + 1)
        if verdict in ("disallowed", "unreachable"):
            origin.keep("refusals", _times).append(time)
        if verdict == "disallowed":
            rule = intern(record.get("rule") or record.get("reason") or "")
            origin.keep("rules", Counter)[rule, record.get("line"), override] += 1
        if override:
            origin.keep("overrides", Counter)[override, record.get("reason")] += 1
    elif kind == "give_up":
        origin.given_up += 1
        origin.keep("refusals", _times).append(time)
    elif kind == "pause":
        origin.keep("starts", _times).append(time)
        origin.keep("ends", _times).append(time + record["seconds"])
    elif kind == "fetch":
        outcome = record.get("status") or record.get("cause") or "?"
        origin.robots = intern(f"{outcome} ({record['result'].replace('_', ' ')})")


def _times() -> array[float]:
    return array("d")


def _smallest_gap(times: Iterable[float]) -> float:
    return min((later - earlier for earlier, later in pairwise(sorted(times))), default=inf)
