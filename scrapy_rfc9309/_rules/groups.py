"""Whom a User-agent line addresses (RFC 9309 §2.2.1)."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from .agents import CONTACT, Agent, agent_in, is_browser, key_of, keys_of
from .records import as_text, clean_value

_EVERYONE = re.compile(r"\*(?![^\x00- \xa0])").match
# People put quotes, brackets, a star or a plus before a name. Any other mark is part of the name.
_STARTS_WITH_WORD = re.compile(r"""[\s"'(\[<*+]*\w""").match
_LONGEST_LINE, _MOST_NAMES = 1000, 20


class Match(NamedTuple):
    """A User-agent line that addresses the agent."""

    #: Lower is better.
    rank: int
    name: str
    #: Whether the name had to be picked out of other text, such as a whole User-Agent header.
    guessed: bool


class Addressee:
    """An agent, ready to be compared with User-agent lines. Get one from `addressee`."""

    def __init__(self, agent: Agent) -> None:
        keys = (*keys_of(agent), "*")
        self._ranks = {key: rank for rank, key in enumerate(keys)}
        self._bare_ranks = {key.encode(): rank for key, rank in self._ranks.items()}
        self._whole_names = {*map(key_of, agent), "*"}
        #: Worse than the rank of any line.
        self.no_rank = len(keys)
        # All browsers are "Mozilla", so only the header tells one from another.
        default = "Mozilla/5.0" if keys[0] == "mozilla" else ""
        self._header = next((name for name in agent if "/" in name), default).lower()
        # Most lines are for others, and share no word with the agent.
        words = {word for key in keys for word in key.split()}
        self._may_match = re.compile("|".join(map(re.escape, words))).search

    def match(self, value: bytes) -> Match | None:
        """Return how the value of a User-agent line addresses the agent, if it does."""
        if not self._header and value.isascii():
            bare = value.strip()
            if (rank := self._bare_ranks.get(bare.lower())) is not None:
                return Match(rank, bare.decode(), False)
            if not self._may_match(bare.decode().lower()):
                return None
        text = as_text(clean_value(value))[:_LONGEST_LINE]
        if self._header and _quotes(text.lower(), self._header):
            return Match(-len(text), text, "/" in text)
        if not self._may_match(text.lower()):
            return None
        return min(self._matches(text), default=None)

    def _matches(self, text: str) -> Iterator[Match]:
        for name, entry in _entries(text):
            if is_browser(name) and (self._header or "(" in text):
                return  # The line is for another browser, or another version.
            key = key_of(name)
            # What is left of another crawler's name must not pass for one word of the agent's.
            if key in self._ranks and (key in self._whole_names or _is_plain(entry, name)):
                yield Match(self._ranks[key], name, name != "*" and not _is_plain(text, name))

    def is_in(self, group: str | None, value: bytes) -> bool:
        """Whether a User-agent line addresses the agent at least as well as its `group` does."""
        ours, found = group and self.match(group.encode()), self.match(value)
        return bool(found and found.rank <= (ours.rank if ours else self.no_rank))


def addressee(agent: str | Sequence[str]) -> Addressee:
    """Take a product token, a User-Agent header, or names in fallback order."""
    return _addressee((agent,) if isinstance(agent, str) else tuple(agent))


@lru_cache(maxsize=256)
def _addressee(texts: tuple[str, ...]) -> Addressee:
    return Addressee(tuple(name for text in texts for name in agent_in(text, exact=True)))


def names_in(value: str) -> list[str]:
    """Return the agents that the value of a User-agent line names. It is read as a header is."""
    return [name for name, _ in _entries(value)]


def _entries(value: str) -> Iterator[tuple[str, str]]:
    """Yield each name in a comma-separated value, and the text that it was read from."""
    if _EVERYONE(value):
        yield "*", "*"
        return
    for entry in [value] if "(" in value else value.split(",")[:_MOST_NAMES]:
        if _STARTS_WITH_WORD(entry) and not CONTACT.match(entry.lstrip(" +")):
            yield from ((name, entry) for name in agent_in(entry)[:1])


def _is_plain(text: str, name: str) -> bool:
    """Whether `text` is just `name`, with or without a slash and a version."""
    return text.partition("/")[0].strip() == name


def _quotes(text: str, header: str) -> bool:
    if not text[:1].isalpha() or text not in header:
        return False
    return bool(re.search(rf"(?<![\w-]){re.escape(text)}(?![\w-])", header))
