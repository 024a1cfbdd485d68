"""Patterns with `*` or `$` (RFC 9309 §2.2.3), matched from left to right without backtracking."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from operator import itemgetter

from .escapes import as_in_query

_GRAM = 4
#: Up to this many patterns, of this many characters in all, trying each beats looking them up.
FEW, SHORT = 160, 6000

#: Score, rule number, a string that every match contains, and the pieces between the stars.
#: The last piece must end the target, so it is empty for a pattern without `$`.
Wildcard = tuple[int, int, str, tuple[str, ...]]


def needle_of(pieces: Iterable[str]) -> str:
    return max(_same_anywhere(pieces), key=len)


def _same_anywhere(pieces: Iterable[str]) -> list[str]:
    """Return the stretches that are spelt alike in a path and in a query."""
    return "*".join(pieces).replace("%2F", "*").split("*")


def matches(pieces: tuple[str, ...], target: str) -> bool:
    if len(pieces) == 1:
        return target == pieces[0]
    if not target.startswith(pieces[0]):
        return False
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        start = target.find(piece, position)
        if start < 0:
            if "%" not in piece or "?" not in target:
                return False
            # A star can carry this piece into the query, where it is spelt differently.
            piece = as_in_query(piece)
            start = target.find(piece, max(position, target.index("?")))
            if start < 0:
                return False
        position = start + len(piece)
    last = pieces[-1]
    if target.endswith(last, position):
        return True
    query = target.find("?") if "%" in last else -1
    return query >= 0 and target.endswith(as_in_query(last), max(position, query))


class WildcardIndex:
    """Files each pattern under a short string that it needs, to try only plausible ones."""

    __slots__ = ("_buckets", "_lengths")

    def __init__(self, wildcards: Iterable[Wildcard]) -> None:
        buckets: dict[str, list[Wildcard]] = {}
        seen: set[tuple[str, ...]] = set()
        for score, number, needle, pieces in sorted(wildcards, reverse=True):
            if "" in pieces[1:-1]:  # several stars in a row are one
                pieces = (pieces[0], *filter(None, pieces[1:-1]), pieces[-1])
            if pieces not in seen:
                seen.add(pieces)
                wildcard = score, number, needle, pieces
                buckets.setdefault(_rarest_gram(pieces, buckets), []).append(wildcard)
        self._buckets = buckets
        self._lengths = {len(gram) for gram in buckets}

    def candidates(self, target: str) -> list[Wildcard]:
        """Return the patterns that may match, the highest score first."""
        grams = {target[at : at + size] for size in self._lengths for at in range(len(target))}
        found = [each for gram in grams for each in self._buckets.get(gram, ())]
        return sorted(found, key=itemgetter(0), reverse=True)


def _rarest_gram(pieces: tuple[str, ...], buckets: dict[str, list[Wildcard]]) -> str:
    best, least = "", inf
    for piece in reversed(_same_anywhere(pieces)):  # patterns tend to differ at their ends
        if not piece:
            continue
        # A short gram is in most URLs, so it must be much rarer here to be worth choosing.
        penalty = 8 ** max(_GRAM - len(piece), 0)
        for at in range(max(len(piece) - _GRAM, 0), -1, -1):
            gram = piece[at : at + _GRAM]
            cost = (len(buckets.get(gram, ())) + 1) * penalty
            if cost == 1:
                return gram
            if cost < least:
                best, least = gram, cost
    return best
