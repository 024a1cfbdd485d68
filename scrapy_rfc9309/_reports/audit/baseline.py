"""What audit logs say each spider was allowed, and under which robots.txt."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._base.masking import masked
from ..._rules.agents import Agent
from .reader import CutShort, Record, read_log
from .writer import AuditError


class Seen(NamedTuple):
    """An origin's robots.txt at one time."""

    status: int | None
    #: Empty if there are no rules, and None if the file was unreachable.
    body: bytes | None


@dataclass
class Baseline:
    #: The `start` record of the spider's last run.
    start: Record
    files: dict[str, Seen] = field(default_factory=dict)
    #: By origin and agent, the URLs whose last verdict was "allowed": as logged, by their masked
    #: form. The two differ in the log of an older release.
    allowed: dict[tuple[str, Agent], dict[str, str]] = field(default_factory=dict)

    def add_decision(self, record: Record) -> None:
        urls = self.allowed.setdefault((record["origin"], tuple(record.get("agent", ()))), {})
        if record["verdict"] == "allowed":
            urls[masked(record["url"])] = record["url"]
        elif record["verdict"] != "unreachable":  # an outage says nothing of the rules
            urls.pop(masked(record["url"]), None)


def read_baselines(logs: Sequence[Path]) -> dict[str, Baseline]:
    """Return them by spider. Raise AuditError if a log is bad; an unfinished one will do."""
    baselines: dict[str, Baseline] = {}
    bodies: dict[str | None, bytes] = {}
    for path in logs:
        runs: dict[str, Baseline] = {}
        for line, record in _records(path):
            kind = record["type"]
            if kind == "start":
                baseline = baselines.setdefault(record.get("spider", ""), Baseline(record))
                baseline.start, runs[record["run"]] = record, baseline
            elif kind == "body":
                with suppress(KeyError, ValueError):
                    bodies[record["sha256"]] = _body(record)
            elif kind == "decision" and "url" in record:
                runs[record["run"]].add_decision(record)
            elif kind == "fetch":
                files, status = runs[record["run"]].files, record.get("status")
                if record["result"] == "unreachable":
                    files.setdefault(record["origin"], Seen(status, None))
                elif record["result"] != "rules":
                    files[record["origin"]] = Seen(status, b"")
                elif record.get("sha256") in bodies:
                    files[record["origin"]] = Seen(status, bodies[record["sha256"]])
                else:
                    raise AuditError(
                        f"The audit log {path} is corrupt at line {line}: its robots.txt has no "
                        "`body` record"
                    )
    return baselines


def _records(path: Path) -> Iterator[tuple[int, Record]]:
    with suppress(CutShort):
        yield from read_log(path)


def _body(record: Record) -> bytes:
    text: str | None = record.get("text")
    return base64.b64decode(record["base64"]) if text is None else text.encode()
