"""A summary as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from math import ceil

from ..._base.text import printable
from . import words
from .formats import as_ascii
from .origins import Origin
from .summary import Summary

_COLUMNS, _HEIGHT = 100, 40
_UNFOLDED, _MOST_SECTIONS = 20, 1000
_TICK_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800)
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>robots.txt report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --sent: #2f74c0; --blocked: #d1402f; --stopped: #8d8d8d;
  --paused: #e8b53c66 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: 0 0 .3rem }
table { width: 100%; min-width: 40rem; border-collapse: collapse; table-layout: fixed }
.table { overflow-x: auto }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid #8884 }
th:nth-child(-n+2) { width: 26% } th:nth-child(3) { width: 3.5rem } th:last-child { width: 8rem }
tr > :nth-child(3) { text-align: right }
summary { cursor: pointer; padding: .6rem 0; font-weight: 600 }
section { border-top: 1px solid #8884; padding: 1rem 0; content-visibility: auto;
  contain-intrinsic-size: auto 14rem }
dl { display: grid; grid-template-columns: 7rem 1fr; margin: 0 }
dt, .axis, .scale, .none { opacity: .7 } dd { margin: 0 }
ul { margin: .3rem 0; padding-left: 1.2rem }
.failed { color: var(--blocked) } .passed { color: #2a8a4a }
.notice { background: var(--paused); padding: .5rem .8rem }
svg { display: block; width: 100%; height: 3.5rem; background: #8881 }
.sent { fill: var(--sent) } .blocked { fill: var(--blocked) } .stopped { fill: var(--stopped) }
.paused { fill: var(--paused) }
.axis, .scale { font-size: .8rem } .scale { margin-top: .5rem }
.axis { position: relative; height: 1.3rem }
.axis span { position: absolute; border-left: 1px solid; padding-left: .2rem; white-space: nowrap }
i { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
</style>"""
_LEGEND = (
    '<i style="background: var(--sent)"></i>sent'
    '<i style="background: var(--blocked)"></i>blocked by the site'
    '<i style="background: var(--stopped)"></i>forbidden or given up'
    '<i style="background: var(--paused)"></i>paused'
)


def as_html(summary: Summary) -> Iterator[str]:
    verdict, origins = words.verdict(summary), summary.origins
    yield _HEAD
    yield f'<h1>robots.txt report: <span class="{verdict.split()[0]}">{verdict}</span></h1>'
    yield f'<div class="failed">{_list(words.failures(summary))}</div>'
    yield from (f'<p class="notice">{_text(line)}</p>' for line in words.notices(summary))
    yield f"<p>{words.totals(summary)}.{' Worst first.' * (len(origins) > 1)}</p>"
    yield from _table(summary, origins[:_UNFOLDED])
    if rest := origins[_UNFOLDED:]:
        yield f"<details><summary>{words.counted(len(rest), 'more origin')}</summary>"
        yield from _table(summary, rest)
        yield "</details>"
    yield f"<h2>Crawls</h2>{_list(words.crawls(summary))}"
    start = min(run.started for run in summary.runs)
    timeline = _Timeline(start, max(run.ended for run in summary.runs))
    yield f"<h2>Each origin</h2><p>Timelines start at {words.moment(start)}.{_LEGEND}</p>"
    yield from (_section(summary, origin, timeline) for origin in origins[:_UNFOLDED])
    if rest := origins[_UNFOLDED:_MOST_SECTIONS]:
        yield f"<details><summary>{words.counted(len(rest), 'more origin')}</summary>"
        yield from (_section(summary, origin, timeline) for origin in rest)
        yield "</details>"
    if len(origins) > _MOST_SECTIONS:
        yield f"<p>Only the worst {_MOST_SECTIONS:,} have details. See --origin for others.</p>"
    yield "</html>"


def _table(summary: Summary, origins: list[Origin]) -> Iterator[str]:
    heads = "".join(f"<th>{name}</th>" for name in words.COLUMNS)
    yield f'<div class="table"><table><tr>{heads}</tr>'
    for origin in origins:
        cells = (
            '<td class="none">none</td>' if cell == "none" else f"<td>{_text(cell)}</td>"
            for cell in words.cells(summary.row(origin))
        )
        failed = ' class="failed"' * any(summary.origin_faults(origin))
        yield f"<tr{failed}>{''.join(cells)}</tr>"
    yield "</table></div>"


def _section(summary: Summary, origin: Origin, timeline: _Timeline) -> str:
    row = summary.row(origin)
    facts = {"problems": words.cells(row)[1], **words.facts(row)}
    terms = "".join(f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in facts.items())
    return (
        f"<section><h3>{_text(origin.name)}</h3><dl>{terms}</dl>{_list(words.notes(row))}"
        f"{timeline.draw(origin)}</section>"
    )


class _Timeline:
    """One scale of time for all origins, so that they can be compared."""

    def __init__(self, start: float, end: float) -> None:
        self._start, self._span = start, max(end - start, 0.01)
        least = self._span / 7
        step = next((s for s in _TICK_SECONDS if s >= least), ceil(least / 21600) * 21600)
        ticks = (step * n for n in range(ceil(0.92 * self._span / step)))
        self._axis = "".join(
            f'<span style="left:{100 * tick / self._span:.1f}%">{words.span(tick)}</span>'
            for tick in ticks
        )

    def draw(self, origin: Origin) -> str:
        sent, stopped = self._columns(origin.sends), self._columns(origin.kept("stopped"))
        blocked = self._columns(origin.kept("turned away"))
        layers = {"sent": sent - blocked, "blocked": blocked, "stopped": stopped}
        totals = sum(layers.values(), Counter[int]())
        tallest = max(totals.values(), default=1)
        shapes = []
        for begin, end in origin.pauses()[: 20 * _COLUMNS]:
            left = self._place(begin)
            shapes.append(_bar("paused", left, max(self._place(end) - left, 0.2), _HEIGHT, 0))
        for column in totals:
            base = 0.0
            for kind, counts in layers.items():
                if counts[column]:
                    height = max(counts[column] * _HEIGHT / tallest, 1)
                    shapes.append(_bar(kind, column, 0.8, height, base))
                    base += height
        width = self._span / _COLUMNS
        each = words.span(width) if width >= 1 else f"{width * 1000:.3g} ms"
        scale = f"Full height is {words.counted(tallest, 'request')} in {each}"
        return (
            f'<div class="scale">{scale}</div>'
            f'<svg viewBox="0 0 {_COLUMNS} {_HEIGHT}" preserveAspectRatio="none" role="img" '
            f'aria-label="Requests and pauses over time">{"".join(shapes)}</svg>'
            f'<div class="axis">{self._axis}</div>'
        )

    def _place(self, time: float) -> float:
        return min(max((time - self._start) / self._span, 0), 1) * _COLUMNS

    def _columns(self, times: Iterable[float]) -> Counter[int]:
        return Counter(min(int(self._place(time)), _COLUMNS - 1) for time in times)


def _bar(kind: str, x: float, width: float, height: float, base: float) -> str:
    size = f'y="{_HEIGHT - base - height:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{x:.1f}" {size}/>'


def _list(lines: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>" if lines else ""


def _text(text: str) -> str:
    return as_ascii(escape(printable(text)))
