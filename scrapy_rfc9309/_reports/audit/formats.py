"""A summary as text, JSON, JUnit or Markdown. Each yields its output line by line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape, quoteattr

from ..._base.text import printable
from ..phrases import counted
from . import words
from .summary import Fault, Summary

_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*_\[\]<>&|~#!@$]|:(?=//|(?!\d\d:)\w+:)|(?<=www)\.", re.IGNORECASE
)
_PLAIN_ORIGIN = re.compile(r"https?://[\w.:\[\]-]{1,300}", re.ASCII).fullmatch
_MARKDOWN_BYTES = 1_000_000  # GitHub drops a step summary of more than 1 MiB
_LONGEST_CELL = 1500  # so that the 100 or so lines above the table fit, however they are escaped
_WIDEST_COLUMN, _FEW_ORIGINS = 48, 10


def as_text(summary: Summary) -> Iterator[str]:
    return (printable(line, 4000) for line in _text_lines(summary))


def _text_lines(summary: Summary) -> Iterator[str]:
    word, caveats = words.verdict(summary)
    verdict = word.upper() + caveats
    yield verdict
    yield from (f"  {line}" for line in words.failures(summary) + words.notices(summary))
    yield from ("", words.totals(summary), "")
    widths = list(map(len, words.COLUMNS))
    for origin in summary.origins:
        sizes = (min(len(cell), _WIDEST_COLUMN) for cell in words.cells(summary.row(origin)))
        widths = list(map(max, widths, sizes))
    yield "  ".join(map(str.ljust, words.COLUMNS, widths)).rstrip()
    for origin in summary.origins:
        yield "  ".join(map(str.ljust, words.cells(summary.row(origin)), widths)).rstrip()
    if limits := words.limits(summary):
        yield from ("", "Limits", *(f"  {line}" for line in limits))
    for row in map(summary.row, summary.origins):
        if len(summary.origins) <= _FEW_ORIGINS or words.is_notable(row):
            yield from ("", row["origin"])
            yield from (f"  {name:<11} {value}" for name, value in words.facts(row).items())
            yield from (f"  {note}" for note in words.notes(row))
    yield from ("", *words.crawls(summary), "", verdict)


def as_json(summary: Summary) -> Iterator[str]:
    head = {
        "exit_code": summary.exit_code,
        "verdict": words.verdict(summary)[0],
        "queued": summary.queued,
        "failures": [fault.encode() for fault in summary.faults()],
        "partial": bool(summary.unfinished),
        "not_judged": summary.not_judged(),
        "notices": words.notices(summary),
        "limits": summary.limits,
        "runs": [summary.run_row(run) for run in summary.runs],
    }
    yield json.dumps(head)[:-1] + ', "origins": ['
    for number, origin in enumerate(summary.origins, 1):
        yield json.dumps(summary.row(origin)) + "," * (number < len(summary.origins))
    yield "]}"


def as_junit(summary: Summary) -> Iterator[str]:
    shares = [each for each in summary.fail_on if each.percent is not None]
    skipped = [("older_log", kind) for kind in summary.not_judged()]
    skipped += [("job", "unfinished")] * bool(summary.queued)
    failed = sum(any(summary.run_faults(run)) for run in summary.runs)
    failed += sum(any(summary.share_faults(each)) for each in shares)
    failed += sum(any(summary.origin_faults(origin)) for origin in summary.origins)
    total = len(summary.runs) + len(shares) + len(skipped) + len(summary.origins)
    counts = f'tests="{total}" failures="{failed}" errors="0"'
    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield f'<testsuites {counts}><testsuite name="robots.txt" {counts} skipped="{len(skipped)}">'
    for run in summary.runs:
        row = summary.run_row(run)
        lines = [words.run_line(row), *words.override_lines(row)]
        yield _case("crawl", row["spider"], summary.run_faults(run), lines)
    for each in shares:
        name = f"{each.kind}:{float(each.percent or 0):g}%"
        yield _case("share", name, summary.share_faults(each), [words.totals(summary)])
    for kind, name in skipped:
        yield f'<testcase classname="robots.{kind}" name="{name}"><skipped/></testcase>'
    for origin in summary.origins:
        row = summary.row(origin)
        terms = dict(zip(words.COLUMNS[1:], words.cells(row)[1:], strict=True)) | words.facts(row)
        lines = [f"{name.lower()}: {value}" for name, value in terms.items()] + words.notes(row)
        yield _case("origin", origin.name, summary.origin_faults(origin), lines)
    yield _output(
        ["".join(words.verdict(summary)), *words.notices(summary), *words.limits(summary)]
    )
    yield "</testsuite></testsuites>"


def _case(kind: str, name: str, faults: Iterable[Fault], lines: list[str]) -> str:
    message = printable("; ".join(fault.message for fault in faults))
    return as_ascii(
        f'<testcase classname="robots.{kind}" name={quoteattr(printable(name))}>'
        + f"<failure message={quoteattr(message)}/>" * bool(message)
        + f"{_output(lines)}</testcase>"
    )


def _output(lines: list[str]) -> str:
    return as_ascii(f"<system-out>{escape(chr(10).join(map(printable, lines)))}</system-out>")


def as_ascii(markup: str) -> str:
    return markup.encode("ascii", "xmlcharrefreplace").decode()


def as_markdown(summary: Summary) -> Iterator[str]:
    head = [
        f"## robots.txt report: {''.join(words.verdict(summary))}\n",
        *(f"- **Failed** {_markdown(line)}" for line in words.failures(summary)),
        *(f"- {_markdown(line)}" for line in words.notices(summary)),
        f"- {words.totals(summary)}",
        *(f"- **Limit** {_markdown(line)}" for line in words.limits(summary)),
        *(f"- {_markdown(line)}" for line in words.crawls(summary)),
        f"\n| {' | '.join(words.COLUMNS)} | Details |\n|---|---|--:|---|---|---|",
    ]
    yield from head
    room = _MARKDOWN_BYTES - len("\n".join(head).encode())
    for shown, row in enumerate(map(summary.row, summary.origins)):
        name, *cells = words.cells(row)
        details = [f"{term}: {value}" for term, value in words.facts(row).items()]
        cells.append("; ".join(details + words.notes(row)))
        name = f"`{name}`" if _PLAIN_ORIGIN(name) else _markdown(name)
        line = f"| {name} | {' | '.join(map(_markdown, cells))} |"
        room -= len(line.encode()) + 2
        if room < 0:
            rest = counted(len(summary.origins) - shown, "more origin")
            yield (
                f"\nLeft out, to stay under GitHub's limit of 1 MiB: {rest}, none worse than "
                "those above. `--format html` and `--format json` have them all."
            )
            return
        yield line


def _markdown(text: str) -> str:
    shown = printable(printable(text, _LONGEST_CELL), _LONGEST_CELL)  # spelling out makes it longer
    return _MARKDOWN_SPECIAL.sub(lambda found: f"&#{ord(found[0])};", shown)
