"""A summary as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from html import escape

from .._core.text import duration, printable
from .formats import facts, notes, run_line, run_notes
from .summary import Origin, Summary

_COLUMNS, _HEIGHT = 200, 40
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>robots.txt report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --sent: #2f74c0; --refused: #d1402f; --paused: #e8b53c88 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h2 { font-size: 1.05rem; margin: 0 0 .3rem }
section { border-top: 1px solid #8885; padding: 1rem 0 }
dl { display: grid; grid-template-columns: 6rem 1fr; margin: 0 }
dt, .axis { opacity: .7 } dd { margin: 0 } ul { margin: .3rem 0; padding-left: 1.2rem }
.failed { color: var(--refused) } .passed { color: #2a8a4a }
svg { display: block; width: 100%; height: 4rem; margin-top: .5rem; background: #8881 }
.sent { fill: var(--sent) } .refused { fill: var(--refused) } .paused { fill: var(--paused) }
.axis { display: flex; justify-content: space-between; font-size: .8rem }
i { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
</style>"""
_LEGEND = (
    '<p>Timelines show<i style="background: var(--sent)"></i>requests sent'
    '<i style="background: var(--refused)"></i>requests refused or given up'
    '<i style="background: var(--paused)"></i>pauses</p>'
)


def as_html(summary: Summary) -> Iterator[str]:
    verdict = "failed" if summary.exit_code() else "passed"
    start = min(run.started for run in summary.runs)
    span = max(max(run.ended for run in summary.runs) - start, 0.001)
    yield _HEAD
    yield f'<h1>robots.txt report: <span class="{verdict}">{verdict}</span></h1><ul>'
    for fault in summary.faults():
        yield f'<li class="failed">{_text(f"{fault.subject}: {fault.message}")}</li>'
    for run in summary.runs:
        yield f"<li>{_text(run_line(run))}{_list(run_notes(run))}</li>"
    yield f"</ul>{_LEGEND}"
    began = f"{datetime.fromtimestamp(max(start, 0), timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    axis = f'<div class="axis"><span>{began}</span><span>+{duration(span)}</span></div>'
    for origin in summary.ranked():
        row = origin.describe()
        terms = "".join(f"<dt>{name}</dt><dd>{_text(v)}</dd>" for name, v in facts(row).items())
        yield f"<section><h2>{_text(origin.name)}</h2><dl>{terms}</dl>{_list(notes(row))}"
        yield f"{_timeline(origin, start, span)}{axis}</section>"
    yield "</html>"


def _timeline(origin: Origin, start: float, span: float) -> str:
    def place(time: float) -> float:
        return min(max((time - start) / span, 0), 1) * _COLUMNS

    def columns(times: Iterable[float]) -> Counter[int]:
        return Counter(min(int(place(time)), _COLUMNS - 1) for time in times)

    sent, refused = columns(origin.sends), columns(origin.kept("refusals"))
    both = sent + refused
    unit = (_HEIGHT - 2) / max(both.values(), default=1)
    shapes = [
        _bar("paused", place(begin), max(place(end) - place(begin), 0.3), _HEIGHT, 0)
        for begin, end in origin.pauses()[: 10 * _COLUMNS]
    ]
    for column in both:
        below = max(sent[column] * unit, 1) if sent[column] else 0
        above = max(refused[column] * unit, 1) if refused[column] else 0
        shapes += [_bar("sent", column, 0.8, below, 0), _bar("refused", column, 0.8, above, below)]
    return (
        f'<svg viewBox="0 0 {_COLUMNS} {_HEIGHT}" preserveAspectRatio="none" role="img" '
        f'aria-label="Requests and pauses over time">{"".join(shapes)}</svg>'
    )


def _bar(kind: str, x: float, width: float, height: float, base: float) -> str:
    size = f'y="{_HEIGHT - base - height:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{x:.1f}" {size}/>' if height else ""


def _list(lines: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>" if lines else ""


def _text(text: str) -> str:
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()
