"""Product tokens: the names by which robots.txt addresses crawlers (RFC 9309 §2.2.1)."""

from __future__ import annotations

import json
import re
from functools import lru_cache

#: Product tokens in fallback order.
Agent = tuple[str, ...]

# Wider than the RFC's letters, "_" and "-", for crawlers like MJ12bot and archive.org_bot.
TOKEN = r"[A-Za-z0-9_-]+(?:\.[A-Za-z][A-Za-z0-9_-]*)*"
_IS_TOKEN = re.compile(TOKEN).fullmatch
_FIRST = re.compile(rf"\s*({TOKEN})(?![\w:@-])").match
_COMPATIBLE = re.compile(rf"\bcompatible\s*;\s*({TOKEN})(?![\w:@-])", re.IGNORECASE).search
_CONTACT = re.compile(r"(?<![^\s;()])\+?(?:[A-Za-z]+://|www\.)[^\s;)]*")
_IS_HEADER = re.compile(rf"{TOKEN}(?:/| \()").match


@lru_cache(maxsize=256)
def agent_in(user_agent: str) -> Agent:
    """Return the token of a User-Agent header. Without one, only `*` applies."""
    words = _CONTACT.sub("", user_agent)
    found = _COMPATIBLE(words) or _FIRST(words)
    return (found[1],) if found else ()


def is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_IS_TOKEN(value))


def read_agent(value: object, name: str, *, or_header: bool = False) -> Agent:
    """Read a token or a list of them. From the command line, a list is JSON or has commas."""
    tokens = value
    if isinstance(value, str):
        if or_header and _IS_HEADER(value):
            return agent_in(value)
        try:
            tokens = json.loads(value) if value.startswith("[") else value.split(",")
        except ValueError:
            tokens = None
    if isinstance(tokens, (list, tuple)) and tokens:
        agent = tuple(token.strip() if isinstance(token, str) else token for token in tokens)
        if all(map(is_token, agent)):
            return agent
    raise ValueError(
        f"{name} is {value!r}; expected a product token such as 'ExampleBot' "
        "(letters, digits, '_' and '-'), or a list of them"
    )
