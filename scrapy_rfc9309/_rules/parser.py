"""What one robots.txt says to one agent (RFC 9309 §2.2)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .escapes import VERBATIM, targets_of
from .extensions import longest_gap, visit_time
from .groups import Match, addressee
from .patterns import Patterns, Rule
from .records import (
    AGENT,
    ALLOW,
    BLANKS,
    CRAWL_DELAY,
    DISALLOW,
    REQUEST_RATE,
    SITEMAP,
    USUAL_NAMES,
    VISIT_TIME,
    as_text,
    clean_value,
    read_record,
    to_utf8,
)

ROBOTS_PATH = "/robots.txt"
_PLAIN_URL = re.compile(rf"https?://[A-Za-z0-9.:_-]*(/[{VERBATIM}]*)").fullmatch
_COMMENT = ord("#")
_RULES = (DISALLOW, ALLOW)


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """The verdict for one URL, and what gave it. It is true if the URL is allowed."""

    allowed: bool
    #: The deciding rule, such as "Disallow: /private", or None if no rule matched.
    rule: str | None = None
    #: The rule's line in robots.txt, counted from 1.
    line: int | None = None
    #: The name of the group that applies, "*", or None if there is none.
    group: str | None = None
    #: The override that decided, such as "RFC9309_OVERRIDES[0]".
    override: str | None = None
    #: The override's reason, or what decided if no rule did.
    reason: str | None = None
    #: Whether the URL is refused because robots.txt could not be fetched.
    unreachable: bool = False

    def __bool__(self) -> bool:
        return self.allowed


class _NewDecision:
    """A `Decision` while it is filled in. A frozen dataclass takes five times as long to build."""

    __slots__ = Decision.__slots__


class Rules:
    """The group of a robots.txt that applies to an agent. Make one with `parse`."""

    __slots__ = ("_decisions", "_extensions", "_group", "_patterns", "_sitemaps", "_unmatched")

    _decisions: dict[int, Decision] | None
    _extensions: tuple[tuple[int, bytes], ...]
    _group: str | None
    _patterns: Patterns | None
    _sitemaps: tuple[bytes, ...]
    _unmatched: Decision

    @classmethod
    def parse(cls, body: bytes, agent: str | Sequence[str]) -> Rules:
        """Read `body` for a product token, a User-Agent header, or tokens in fallback order."""
        if not isinstance(body, bytes):
            raise TypeError(f"body must be bytes, not {type(body).__name__}")
        reader = addressee(agent)
        best, group = reader.no_rank, None
        rules: list[Rule] = []
        extensions: list[tuple[int, int, bytes]] = []  # with the rank of the line that they follow
        sitemaps: list[bytes] = []
        naming = False  # The last line that matters was a User-agent line.
        ours = False  # the current group has named the best agent so far
        # A guessed line counts for the rules only once an Allow or Disallow of its own follows it.
        guess: Match | None = None
        interrupted = False  # another kind of record has come since the last User-agent line
        own: set[int] = set()  # the kinds of extension record that the agent has in this group
        passed_on: set[int] = set()  # If these kinds come again, they are for agents named later.
        kind_of = USUAL_NAMES.get

        for number, line in enumerate(to_utf8(body).splitlines(), 1):
            name, _, value = line.partition(b":")
            kind = kind_of(name)
            if kind is None:
                if not line or line[0] == _COMMENT:
                    continue
                kind, value = read_record(line)
            if kind in _RULES:
                naming = False
                if guess:
                    if guess.rank < best:
                        best, group, rules = guess.rank, guess.name, []
                    ours, guess = True, None
                if ours:
                    plain = _COMMENT not in value and value.isascii()
                    if pattern := value.strip(BLANKS) if plain else clean_value(value):
                        rules.append((pattern, kind == ALLOW, number))
            elif kind == AGENT:
                if interrupted:
                    guess, interrupted = None, False
                ours, naming = ours and naming, True
                found = reader.match(value)
                if found and found.rank <= best:
                    own, passed_on = set(), set()
                    if found.guessed:
                        guess = min(found, guess or found)
                    else:
                        if found.rank < best:
                            best, group, rules = found.rank, found.name, []
                        ours, guess = True, guess if guess and guess.rank < best else None
                elif own:
                    passed_on = set(own)
            else:
                interrupted = interrupted or bool(guess and clean_value(line))
                if kind == SITEMAP:
                    sitemaps.append(clean_value(value))
                elif kind and (ours or guess) and kind not in passed_on:
                    own.add(kind)
                    extensions.append((guess.rank if guess else best, kind, clean_value(value)))

        self = cls()
        applying = [(kind, value) for rank, kind, value in extensions if rank <= best]
        self._set(group, rules, applying, sitemaps)
        return self

    def _set(
        self,
        group: str | None,
        rules: Sequence[Rule],
        extensions: Sequence[tuple[int, bytes]],
        sitemaps: Sequence[bytes],
    ) -> None:
        self._group, self._unmatched = group, Decision(allowed=True, group=group)
        self._patterns = Patterns(rules) if rules else None
        self._extensions, self._sitemaps, self._decisions = tuple(extensions), tuple(sitemaps), None

    def __getstate__(self) -> tuple[Any, ...]:
        """Pickle plain values, so that a stored job does not depend on how rules are indexed."""
        rules = self._patterns.rules() if self._patterns else []
        return self._group, rules, self._extensions, self._sitemaps

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if len(state) == 2:  # Releases up to 0.3.0 pickled the slots, with an index of their own.
            for name, value in state[1].items():
                setattr(self, name, value)
            state = self.__getstate__()
        self._set(*state)

    def decide(self, url: str) -> Decision:
        """Return the verdict for a URL, or for a path with its query."""
        patterns = self._patterns
        if patterns is None:
            return self._unmatched
        plain = _PLAIN_URL(url)
        if plain and "/." not in (target := plain[1]):
            number = patterns.match(target)
        else:
            for target in targets_of(url):
                number = patterns.match(target)
                if number >= 0 and target != ROBOTS_PATH and not patterns.allows(number):
                    break
        if number < 0 or target == ROBOTS_PATH:
            return self._unmatched
        decisions = self._decisions
        if decisions is None:
            decisions = self._decisions = {}
        elif number in decisions:
            return decisions[number]
        new: Any = _NewDecision()
        new.allowed, new.rule, new.line = patterns.describe(number)
        new.group, new.unreachable = self._group, False
        new.override = new.reason = None
        new.__class__ = Decision
        decision: Decision = new
        decisions[number] = decision
        return decision

    @property
    def crawl_delay(self) -> float | None:
        """The agent's Crawl-delay in seconds. Of several, the longest."""
        return longest_gap(self._extensions, CRAWL_DELAY)

    @property
    def sitemaps(self) -> list[str]:
        """Every Sitemap value in the file, whichever group it stands in, as written."""
        return [as_text(value) for value in dict.fromkeys(self._sitemaps) if value]


def group_of(rules: Rules) -> str | None:
    return rules._group


def gap_of(rules: Rules) -> float:
    """Return the seconds that Crawl-delay and Request-rate ask for between requests."""
    return longest_gap(rules._extensions, CRAWL_DELAY, REQUEST_RATE) or 0


def visit_time_of(rules: Rules) -> str | None:
    return next(
        (visit_time(value) for kind, value in rules._extensions if kind == VISIT_TIME), None
    )
