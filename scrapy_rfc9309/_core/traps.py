"""Lines of a robots.txt that do not do what their author probably meant."""

from __future__ import annotations

from collections.abc import Iterator

from .extensions import seconds_between
from .records import (
    AGENT,
    ALLOW,
    CRAWL_DELAY,
    DISALLOW,
    REQUEST_RATE,
    as_text,
    read_record,
    to_utf8,
)
from .rules import named_agent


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
        written = as_text(line.partition(b"#")[0].strip())
        if kind == AGENT:
            name = as_text(value)
            if naming and between:
                yield (
                    between[0],
                    f"{between[1]!r} does not end a group, so {agent!r} and {name!r} "
                    "are in one group and share its rules (RFC 9309 §2.2.4)",
                )
            found = named_agent(value)
            if not found:
                yield number, f"{name!r} is not a product token, so it names no agent"
            elif value[found.end() :][:1] not in (b"", b"/"):
                yield number, f"{name!r} names only {found[1].decode()!r}"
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
