"""Lines of a robots.txt that do not do what their author probably meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._base.text import printable
from .extensions import seconds_between
from .groups import addressee, names_in
from .parser import Rules
from .records import (
    AGENT,
    ALLOW,
    CRAWL_DELAY,
    DISALLOW,
    REQUEST_RATE,
    as_text,
    clean_value,
    read_record,
    to_utf8,
)
from .usage.robots import read_signal_line
from .usage.vocabulary import CONTENT_USAGE


def find_traps(body: bytes) -> Iterator[tuple[int, str]]:
    """Yield line numbers with what is wrong there."""
    text = to_utf8(body)
    if text.lstrip()[:1] == b"<":
        yield 1, "this looks like an HTML page, not a robots.txt"
    agent = None  # the last one named
    naming = False
    between = None  # a record since the last User-agent line that does not end their run
    for number, line in enumerate(text.splitlines(), 1):
        kind, value = read_record(line)
        written = as_text(clean_value(line))
        if kind == AGENT:
            name = as_text(value)
            if naming and between and agent and agent.lower() != name.lower():
                yield between[0], _merged(between[1], agent, name)
            names = names_in(name[:1000])
            if not names:
                yield number, f"{name!r} is not a product token, so it names no agent"
            elif " " in names[0]:
                yield number, f"{name!r} is one name of several words, which is no product token"
            elif names[0] != name.partition("/")[0]:
                yield number, f"{name!r} is no product token; it is read as {', '.join(names)!r}"
            agent, naming, between = name, True, None
        elif kind in (ALLOW, DISALLOW):
            naming = False
            if agent is None:
                yield number, f"{written!r} stands before any User-agent line, so it is ignored"
            elif value and not value.startswith((b"/", b"*")):
                yield number, f"{written!r} matches nothing: a pattern starts with '/' or '*'"
            elif len(value.split()) > 1:
                yield number, f"{written!r} is one pattern with a space in it"
        elif written:
            between = between or (number, written)
            if kind in (CRAWL_DELAY, REQUEST_RATE) and seconds_between(kind, value[:400]) is None:
                yield number, f"{written!r} has no usable value, so it is ignored"
            elif signal := read_signal_line(line):
                if signal.statement is None:
                    yield number, f"{written!r} is malformed, so it states no preference"
                elif agent is None and signal.field == CONTENT_USAGE:
                    yield number, f"{written!r} stands before any User-agent line, so it is ignored"


def merged_group_cause(body: bytes, agent: str | Sequence[str], url: str = "/") -> str | None:
    """Explain it, if `url` is closed to `agent` by a rule that was written for another agent."""
    decision = Rules.parse(body, agent).decide(url)
    if decision.allowed or decision.group is None or decision.line is None:
        return None
    reader = addressee(agent)
    between: tuple[int, str] | None = None  # the first other record since our User-agent line
    other = None  # the first agent named after that record
    naming = False
    for number, line in enumerate(to_utf8(body).splitlines()[: decision.line], 1):
        kind, value = read_record(line)
        if kind == AGENT:
            naming = True
            if reader.is_in(decision.group, value):
                between = other = None
            elif between and other is None:
                other = as_text(value)
        elif kind in (ALLOW, DISALLOW):
            naming = False
        elif naming and not between and (written := clean_value(line)):
            between = number, as_text(written)
    if between is None or other is None:
        return None
    merged = _merged(between[1][:200], decision.group, other[:200])
    return printable(
        f"Line {between[0]} of robots.txt: {merged}. "
        f"That is why {decision.rule!r} on line {decision.line} applies to this crawler"
    )


def _merged(record: str, first: str, second: str) -> str:
    return (
        f"{record!r} does not end a group, and {first!r} has no Allow or Disallow line of its own, "
        f"so {first!r} and {second!r} are in one group and share its rules (RFC 9309 §2.2.4)"
    )
