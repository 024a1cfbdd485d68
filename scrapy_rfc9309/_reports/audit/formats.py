"""The report as JSON, or laid out by a template. A site's text stays text in each."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from ..._base.text import duration, printable
from ..phrases import counted, figure, moment
from . import words
from .database import Database, Row
from .timeline import Timeline

_MARKUP = ("junit", "html")
_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*_\[\]<>&|~#!@$]|:(?=//|(?!\d\d:)\w+:)|(?<=www)\.", re.IGNORECASE
)
_PLAIN_ORIGIN = re.compile(r"https?://[\w.:\[\]-]{1,300}", re.ASCII).fullmatch
_LONGEST_CELL = 1500  # so that the 100 or so lines above the table fit, however they are escaped
_LONGEST_LINE, _WIDEST_COLUMN, _ROWS_MEASURED = 4000, 48, 1000


def render(report: Row, form: str, db: Database) -> Iterator[str]:
    """Yield the output piece by piece. JSON, JUnit and HTML are ASCII."""
    if form == "json":
        return _as_json(report)
    timeline = Timeline(db, report) if form == "html" else None
    pieces = _template(form).generate(report=report, words=words, timeline=timeline)
    if form in _MARKUP:
        return (piece.encode("ascii", "xmlcharrefreplace").decode() for piece in pieces)
    return pieces


@cache
def _template(form: str) -> Template:
    """Jinja escapes HTML and XML. `finalize` escapes Markdown, and what a terminal would obey."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=form in _MARKUP,
        finalize=_as_markdown if form == "markdown" else _as_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.loopcontrols"],
    )
    environment.filters |= {"counted": counted, "duration": duration, "figure": figure}
    environment.filters |= {"moment": moment, "islice": islice, "table": _table}
    environment.tests["plain_origin"] = _PLAIN_ORIGIN
    return environment.get_template(f"{form}.jinja")


def _as_json(report: Row) -> Iterator[str]:
    head = {key: value for key, value in report.items() if key != "origins"}
    yield json.dumps(head)[:-1] + ', "origins": ['
    for number, origin in enumerate(report["origins"].as_json()):
        yield f",\n{origin}" if number else f"\n{origin}"
    yield "\n]}\n"


def _as_printable(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value), _LONGEST_LINE) if is_text else value


def _as_markdown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    # Spelling out control characters makes a text longer, so it is cut a second time.
    shown = printable(printable(str(value), _LONGEST_CELL), _LONGEST_CELL)
    return _MARKDOWN_SPECIAL.sub(lambda found: f"&#{ord(found[0])};", shown)


def _table(origins: Iterable[Row]) -> Iterator[str]:
    """Yield the lines of a table in plain text. Its first rows set the widths of its columns."""
    rows = (list(words.cells(origin).values()) for origin in origins)
    first = [list(words.COLUMNS), *islice(rows, _ROWS_MEASURED)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*first, strict=True)]
    for part in (first, rows):
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in part)
