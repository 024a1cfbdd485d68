"""Reading an audit log, one record at a time."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import FORMAT
from .writer import AuditError

_LONGEST_LINE = 1 << 26
_LAST_TIME = 1e11
_NUMBER = (int, float)
_NEEDS: dict[str, dict[str, Any]] = {
    "start": {},
    "fetch": {"origin": str, "result": str},
    "decision": {"origin": str, "verdict": str},
    "send": {"origin": str},
    "pause": {"origin": str, "seconds": _NUMBER},
    "give_up": {"origin": str},
    "close": {"reason": str},
}
_MAY_HAVE: dict[str, Any] = {
    "gap": _NUMBER,
    "line": int,
    "pages": int,
    "status": int,
    **dict.fromkeys(("clock", "cause", "lockout", "override", "reason", "rule", "spider"), str),
}

Record = dict[str, Any]


def read_log(path: Path) -> Iterator[Record]:
    """Raise AuditError if the log is missing, corrupt or unfinished."""
    running: dict[str, int] = {}  # the line on which each started
    started: set[str] = set()
    for number, line in _lines(path):
        try:
            record = json.loads(line)
            _check(record, started, path)
        except (ValueError, RecursionError) as error:
            fault = "is corrupt" if line.endswith("\n") else "is cut short"
            why = "not JSON" if isinstance(error, json.JSONDecodeError) else error
            raise AuditError(f"The audit log {path} {fault} at line {number}: {why}") from None
        if record["type"] == "start":
            running[record["run"]] = number
            started.add(record["run"])
        elif record["type"] == "close":
            running.pop(record["run"], None)
        yield record
    if not started:
        raise AuditError(f"The audit log {path} is empty")
    if running:
        raise AuditError(
            f"The audit log {path} is unfinished: the crawl that starts at line "
            f"{min(running.values())} has no closing record. It is still running, or was killed."
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig")
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if not line.isspace():
                    yield number, line
    except OSError as error:
        raise AuditError(f"The audit log {path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise AuditError(f"The audit log {path} is corrupt: it is not text") from None


def _check(record: Any, started: set[str], path: Path) -> None:
    if not isinstance(record, dict):
        raise ValueError("not a record")
    kind, run, time = record.get("type"), record.get("run"), record.get("time")
    if kind == "start" and record.get("format") != FORMAT:
        raise AuditError(
            f"The audit log {path} has format {record.get('format')!r}, and this scrapy-rfc9309 "
            f"reads format {FORMAT}. Upgrade it."
        )
    if not isinstance(kind, str) or not isinstance(run, str) or not isinstance(time, _NUMBER):
        raise ValueError("a record needs a type, a run and a time")
    if kind != "start" and run not in started:
        raise ValueError("its crawl has no opening record")
    for name, expected in _NEEDS.get(kind, {}).items():
        if not isinstance(record.get(name), expected):
            raise ValueError(f"{name!r} is missing or of the wrong type")
    for name, value in record.items():
        if name in _MAY_HAVE and not isinstance(value, _MAY_HAVE[name]):
            raise ValueError(f"{name!r} is of the wrong type")
        if name in ("time", "gap", "seconds") and not (
            isinstance(value, _NUMBER) and -1 <= value < _LAST_TIME
        ):
            raise ValueError(f"{name!r} is out of range")
