"""A summary as text, JSON, JUnit or Markdown. Each yields its output piece by piece."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from .._core.text import duration, printable
from .summary import COUNTS, Fault, Run, Summary

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>&|~#!@$]|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)
_PLAIN_ORIGIN = re.compile(r"https?://[\w.:\[\]-]+", re.ASCII).fullmatch


def run_line(run: Run) -> str:
    took = duration(max(run.ended - run.started, 0))
    return f"{run.spider}: {run.pages} pages in {took}, closed as {run.reason}"


def run_notes(run: Run) -> list[str]:
    entries = run.overrides.items() if isinstance(run.overrides, dict) else ()
    return [f"override {name}: {json.dumps(entry, ensure_ascii=False)}" for name, entry in entries]


def facts(row: dict[str, Any]) -> dict[str, str]:
    """Describe an origin in words, the same for every format. The text is not yet escaped."""
    counts = [f"{row[name]} {name.replace('_', ' ')}" for name in COUNTS if row[name]]
    smallest = "none" if row["smallest_gap"] is None else f"{row['smallest_gap']:g} s"
    pauses = f"{row['pauses']}, {duration(row['paused_seconds'])} in all"
    return {
        "robots.txt": row["robots_txt"],
        "requests": ", ".join(counts) or "none",
        "pauses": pauses if row["pauses"] else "none",
        "gap": f"{row['required_gap']:g} s required, smallest observed {smallest}",
    }


def notes(row: dict[str, Any]) -> list[str]:
    lines = []
    for each in row["refusing_rules"]:
        source = each["override"] or (each["line"] and f"line {each['line']}")
        lines.append(f"{each['refused']} refused by {each['rule']}" + f" ({source})" * bool(source))
    for each in row["overrides"]:
        reason = f": {each['reason']}" if each["reason"] else ""
        lines.append(f"{each['decided']} decided by {each['override']}{reason}")
    return lines


def as_text(summary: Summary) -> Iterator[str]:
    for run in summary.runs:
        yield printable(run_line(run))
        yield from (f"  {printable(note)}" for note in run_notes(run))
    for origin in summary.ranked():
        row = origin.describe()
        yield f"\n{printable(origin.name)}"
        yield from (f"  {name:<11} {printable(value)}" for name, value in facts(row).items())
        yield from (f"  {printable(note)}" for note in notes(row))
    yield ""
    yield from (printable(f"FAILED {each.subject}: {each.message}") for each in summary.faults())
    if not summary.exit_code():
        yield "PASSED"


def as_json(summary: Summary) -> Iterator[str]:
    head = {
        "exit_code": summary.exit_code(),
        "failures": [asdict(fault) for fault in summary.faults()],
        "runs": [vars(run) for run in summary.runs],
    }
    yield json.dumps(head)[:-1] + ', "origins": ['
    for number, origin in enumerate(summary.ranked(), 1):
        yield json.dumps(origin.describe()) + "," * (number < len(summary.origins))
    yield "]}"


def as_junit(summary: Summary) -> Iterator[str]:
    failed = sum(bool(summary.run_fault(run)) for run in summary.runs)
    failed += sum(any(summary.origin_faults(origin)) for origin in summary.origins.values())
    total = len(summary.runs) + len(summary.origins)
    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield f'<testsuites><testsuite name="robots.txt" tests="{total}" failures="{failed}">'
    for run in summary.runs:
        fault = summary.run_fault(run)
        yield _case("crawl", run.spider, [fault] if fault else [], [run_line(run), *run_notes(run)])
    for origin in summary.ranked():
        row = origin.describe()
        lines = [f"{name}: {value}" for name, value in facts(row).items()] + notes(row)
        yield _case("origin", origin.name, list(summary.origin_faults(origin)), lines)
    yield "</testsuite></testsuites>"


def _case(kind: str, name: str, faults: list[Fault], lines: list[str]) -> str:
    message = quoteattr(printable("; ".join(fault.message for fault in faults)))
    case = (
        f'<testcase classname="robots.{kind}" name={quoteattr(printable(name))}>'
        + f"<failure message={message}/>" * bool(faults)
        + f"<system-out>{escape(chr(10).join(map(printable, lines)))}</system-out></testcase>"
    )
    return case.encode("ascii", "xmlcharrefreplace").decode()


def as_markdown(summary: Summary) -> Iterator[str]:
    yield f"## robots.txt report: {'failed' if summary.exit_code() else 'passed'}\n"
    for fault in summary.faults():
        yield f"- **Failed** {_markdown(f'{fault.subject}: {fault.message}')}"
    for run in summary.runs:
        yield f"- Crawl {_markdown(run_line(run))}"
        yield from (f"  - {_markdown(note)}" for note in run_notes(run))
    yield "\n| Origin | robots.txt | Requests | Pauses | Gap | Rules |\n|---|---|---|---|---|---|"
    for origin in summary.ranked():
        row = origin.describe()
        name = f"`{origin.name}`" if _PLAIN_ORIGIN(origin.name) else _markdown(origin.name)
        cells = map(_markdown, [*facts(row).values(), "; ".join(notes(row))])
        yield f"| {name} | {' | '.join(cells)} |"


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(lambda found: f"&#{ord(found[0])};", printable(text, 20_000))
