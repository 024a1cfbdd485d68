"""Directives that arrive with a page, in X-Robots-Tag or a robots meta tag."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..agents import Agent, is_token, key_of, keys_of

_WITH_VALUE = {"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"}
_NAME = re.compile(r"[a-z][a-z_-]*").fullmatch

Directives = dict[str, str | None]


def read_directives(
    headers: Iterable[str], tags: Iterable[tuple[str, str]], agent: Agent
) -> Directives:
    """Map each directive for `agent` to its value, if it has one. A tag is a name and content."""
    ours = {"robots", *keys_of(agent)}
    lists = [("robots", line) for header in headers for line in header.splitlines()]
    lists += [(key_of(name.strip()), content) for name, content in tags]
    found: Directives = {}
    for addressee, text in lists:
        if addressee in ours:
            found.update((name, value) for to, name, value in _read(text) if to in ours)
    if "none" in found:
        del found["none"]
        found.update(noindex=None, nofollow=None)
    return found


def _read(text: str) -> Iterator[tuple[str, str, str | None]]:
    """Yield addressee, name and value. "bot:" addresses the rest of the list, or up to the next."""
    addressee = "robots"
    items = text.replace(";", ",").split(",")[::-1]
    while items:
        name, colon, value = (part.strip() for part in items.pop().partition(":"))
        *flags, name = name.lower().split() or [""]
        yield from ((addressee, flag, None) for flag in flags if _NAME(flag))
        if colon and name in _WITH_VALUE:
            # A date has commas of its own: "Sat, 25 Jun 2030" or "June 25, 2030".
            while items and items[-1].strip()[:1].isdigit() and len(value) < 64:
                value += "," + items.pop()
            yield addressee, name, value.strip()
        elif colon and value[:1].isalpha() and is_token(name):
            addressee = key_of(name)
            items.append(value[:1000])
        elif _NAME(name):
            yield addressee, name, value if colon else None
