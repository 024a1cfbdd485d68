"""What audit logs say each spider was allowed, and under which robots.txt."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._rules.agents import Agent
from .reader import CutShort, Record, read_log


class Seen(NamedTuple):
    """An origin's robots.txt at one time."""

    status: int | None
    #: Empty if there are no rules, and None if the log has no copy.
    body: bytes | None


@dataclass
class Baseline:
    #: The `start` record of the spider's last run.
    start: Record
    files: dict[str, Seen] = field(default_factory=dict)
    #: By origin and agent, the URLs whose last verdict was "allowed".
    allowed: dict[tuple[str, Agent], dict[str, None]] = field(default_factory=dict)

    def add_decision(self, record: Record) -> None:
        urls = self.allowed.setdefault((record["origin"], tuple(record.get("agent", ()))), {})
        if record["verdict"] == "allowed":
            urls[record["url"]] = None
        elif record["verdict"] != "unreachable":  # an outage says nothing of the rules
            urls.pop(record["url"], None)


def read_baselines(logs: Sequence[Path]) -> dict[str, Baseline]:
    """Return them by spider. Raise AuditError if a log is bad; an unfinished one will do."""
    baselines: dict[str, Baseline] = {}
    bodies: dict[str | None, bytes] = {}
    for path in logs:
        runs: dict[str, Baseline] = {}
        for _, record in _records(path):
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
                else:
                    files[record["origin"]] = Seen(status, bodies.get(record.get("sha256")))
    return baselines


def _records(path: Path) -> Iterator[tuple[int, Record]]:
    with suppress(CutShort):
        yield from read_log(path)


def _body(record: Record) -> bytes:
    text: str | None = record.get("text")
    return base64.b64decode(record["base64"]) if text is None else text.encode()
