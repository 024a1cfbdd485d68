"""A summary as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from ..._base.text import printable
from ..phrases import counted, moment
from . import words
from .formats import as_ascii
from .origins import Origin
from .summary import Row, Summary
from .timeline import LEGEND, Timeline

_UNFOLDED, _MOST_SECTIONS = 20, 1000
_COLUMNS = ("Origin", "Failed", "Problems", "Why slow", "Pages")
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>robots.txt report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --sent: #2f74c0; --blocked: #d1402f; --error: #9b4fd0;
  --stopped: #8d8d8d; --paused: #e8b53c66; --outage: #d1402f30; --limit: currentColor }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h1 small { font-size: 1.1rem; font-weight: 400 }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem } h3 { font-size: 1rem; margin: 0 0 .3rem }
a { color: inherit; text-decoration-color: #8888 }
table { width: 100%; min-width: 48rem; border-collapse: collapse; table-layout: fixed }
.table { overflow-x: auto }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid #8884; font-variant-numeric: tabular-nums }
th:first-child { width: 23% } th:nth-child(2) { width: 8.5rem } th:last-child { width: 4.5rem }
tr > :last-child { text-align: right; padding-right: 0 }
.share { height: .3rem; background: #8883 } .share div { height: 100%; background: var(--blocked) }
summary { cursor: pointer; padding: .6rem 0; font-weight: 600 }
section { border-top: 1px solid #8884; padding: 1rem 0; content-visibility: auto;
  contain-intrinsic-size: auto 20rem; scroll-margin-top: 2.5rem }
dl { display: grid; grid-template-columns: 7rem 1fr; margin: 0 }
dt, .axis, .rates, figcaption, .none { opacity: .7 } dd { margin: 0 }
ul { margin: .3rem 0; padding-left: 1.2rem }
.failed { color: var(--blocked) } .passed { color: #2a8a4a }
.problems, .unfinished { color: #b8730a }
.notice { background: var(--paused); padding: .5rem .8rem }
figure { display: grid; grid-template-columns: 3.5rem 1fr; margin: .5rem 0 0; font-size: .8rem }
figcaption, .axis { grid-column: 2 }
.rates { grid-column: 1; display: flex; flex-direction: column; justify-content: space-between;
  text-align: right; line-height: 0; padding-right: .4rem; white-space: nowrap }
svg { display: block; width: 100%; height: 5.5rem;
  background: linear-gradient(#8884 0 0) center / 100% 1px no-repeat #8881 }
.sent { fill: var(--sent) } .blocked { fill: var(--blocked) } .error { fill: var(--error) }
.stopped { fill: var(--stopped) } .paused { fill: var(--paused) }
.outage { fill: var(--outage) }
.limit { fill: none; stroke: var(--limit); stroke-width: 2; vector-effect: non-scaling-stroke }
.axis { position: relative; height: 1.3rem }
.axis span { position: absolute; border-left: 1px solid; padding-left: .2rem; white-space: nowrap }
.legend { position: sticky; top: 0; z-index: 1; margin: 0; padding: .4rem 0; background: Canvas }
.legend span { display: inline-block; margin-right: 1em }
i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
i.limit { height: 2px; vertical-align: middle } i.stopped { width: .3em }
</style>"""
_LEGEND = "".join(
    f'<span><i class="{kind}" style="background: var(--{kind})"></i>{text}</span>'
    for kind, text in LEGEND.items()
)


def as_html(summary: Summary) -> Iterator[str]:
    (word, caveats), origins = words.verdict(summary), summary.origins
    yield _HEAD
    headline = f'<span class="{word.split()[-1]}">{word}</span><small>{caveats}</small>'
    yield f"<h1>robots.txt report: {headline}</h1>"
    yield f'<div class="failed">{_list(words.failures(summary))}</div>'
    yield from (f'<p class="notice">{_text(line)}</p>' for line in words.notices(summary))
    yield f"<p>{words.totals(summary)}.{' Worst first.' * (len(origins) > 1)}</p>"
    yield from _table(summary, range(min(len(origins), _UNFOLDED)))
    if rest := range(_UNFOLDED, len(origins)):
        failing = sum(bool(origins[number].failed) for number in rest)
        more = f"{counted(len(rest), 'more origin')}, {failing or 'none'} with failed requests"
        yield f"<details><summary>{more}</summary>"
        yield from _table(summary, rest)
        yield "</details>"
    if limits := words.limits(summary):
        yield f"<h2>Limits</h2>{_list(limits)}"
    yield f"<h2>Crawls</h2>{_list(words.crawls(summary))}"
    start = min(run.started for run in summary.runs)
    timeline = Timeline(start, max(run.ended for run in summary.runs))
    yield f"<h2>Each origin</h2><p>Timelines start at {moment(start)}.</p>"
    yield f'<p class="legend">{_LEGEND}</p>'
    for number, origin in enumerate(origins[:_MOST_SECTIONS]):
        yield _section(number, origin, summary.row(origin), timeline)
    if len(origins) > _MOST_SECTIONS:
        yield f"<p>Only the worst {_MOST_SECTIONS:,} have details. See --origin for others.</p>"
    yield "</html>"


def _table(summary: Summary, numbers: range) -> Iterator[str]:
    heads = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    yield f'<div class="table"><table><tr>{heads}</tr>'
    for number in numbers:
        row = summary.row(origin := summary.origins[number])
        name, problems, pages, *_ = map(_text, words.cells(row))
        if number < _MOST_SECTIONS:
            name = f'<a href="#origin-{number}">{name}</a>'
        slow = _text("; ".join(words.delays(row))) or "-"
        cells = (
            f'<td class="none">{cell}</td>' if cell in ("none", "-") else f"<td>{cell}</td>"
            for cell in (name, _share(row), problems, slow, pages)
        )
        failed = ' class="failed"' * any(summary.origin_faults(origin))
        yield f"<tr{failed}>{''.join(cells)}</tr>"
    yield "</table></div>"


def _share(row: Row) -> str:
    failed, total = row["failed"], row["urls"]
    if not failed:
        return "none"
    bar = f'<div style="width:{100 * failed / max(total, failed):.1f}%"></div>'
    return f'{failed:,} of {total:,}<div class="share">{bar}</div>'


def _section(number: int, origin: Origin, row: Row, timeline: Timeline) -> str:
    _, problems, _, statuses, robots = words.cells(row)
    facts = {"problems": problems, "statuses": statuses, "robots.txt": robots, **words.facts(row)}
    terms = "".join(f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in facts.items())
    return (
        f'<section id="origin-{number}"><h3>{_text(origin.name)}</h3><dl>{terms}</dl>'
        f"{_list(words.notes(row))}{timeline.draw(origin)}</section>"
    )


def _list(lines: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>" if lines else ""


def _text(text: str) -> str:
    return as_ascii(escape(printable(text)))
