"""Whom a User-agent line addresses (RFC 9309 §2.2.1)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from ..agents import Agent, agent_in, is_browser, key_of, keys_of
from .records import as_text, clean_value

_EVERYONE = re.compile(r"\*(?![^\x00- \xa0])").match
_LONGEST_LINE, _MOST_NAMES = 1000, 20


class Addressee:
    """An agent, ready to be compared with User-agent lines. Get one from `addressee`."""

    def __init__(self, agent: Agent) -> None:
        keys = (*keys_of(agent), "*")
        self._ranks = {key: rank for rank, key in enumerate(keys)}
        self._bare_ranks = {key.encode(): rank for key, rank in self._ranks.items()}
        #: Worse than the rank of any line.
        self.no_rank = len(keys)
        # All browsers are "Mozilla", so only the header tells one from another.
        headers = [name for name in agent if "/" in name] or ["Mozilla/5.0"] * (
            keys[0] == "mozilla"
        )
        self._header = headers[0].lower() if headers else ""
        # Most lines are for others, and share no word with the agent.
        words = {word for key in keys for word in key.split()}
        self._may_match = re.compile("|".join(map(re.escape, words))).search

    def rank(self, value: bytes) -> tuple[int, str] | None:
        """Return how well a line's value fits (lower is better) and the name that fits, or None."""
        if not self._header and value.isascii():
            bare = value.strip()
            if (rank := self._bare_ranks.get(bare.lower())) is not None:
                return rank, bare.decode()
            if not self._may_match(bare.decode().lower()):
                return None
        text = as_text(clean_value(value))[:_LONGEST_LINE]
        if self._header and _quotes(text.lower(), self._header):
            return -len(text), text
        if not self._may_match(text.lower()):
            return None
        names = names_in(text)
        if names and is_browser(names[0]) and (self._header or "(" in text):
            return None  # another browser, or another version
        ranked = ((self._ranks.get(name if name == "*" else key_of(name)), name) for name in names)
        return min(((rank, name) for rank, name in ranked if rank is not None), default=None)

    def is_in(self, group: str | None, value: bytes) -> bool:
        """Whether a User-agent line is one of those that make up the agent's `group`."""
        ours, found = group and self.rank(group.encode()), self.rank(value)
        return bool(ours and found and found[0] == ours[0])


def addressee(agent: str | Sequence[str]) -> Addressee:
    """Take a product token, a User-Agent header, or names in fallback order."""
    return _addressee((agent,) if isinstance(agent, str) else tuple(agent))


@lru_cache(maxsize=256)
def _addressee(texts: tuple[str, ...]) -> Addressee:
    return Addressee(tuple(name for text in texts for name in agent_in(text, exact=True)))


def names_in(value: str) -> list[str]:
    """Return the agents that the value of a User-agent line names. It is read as a header is."""
    if _EVERYONE(value):
        return ["*"]
    listed = [value] if "(" in value else value.split(",")[:_MOST_NAMES]
    return [name for each in listed for name in agent_in(each)[:1]]


def _quotes(text: str, header: str) -> bool:
    if not text[:1].isalpha() or text not in header:
        return False
    return bool(re.search(rf"(?<![\w-]){re.escape(text)}(?![\w-])", header))
