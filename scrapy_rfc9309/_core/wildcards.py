"""Patterns with `*` or `$` (RFC 9309 §2.2.3), matched from left to right without backtracking."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from .escapes import as_in_query

_GRAM = 4
#: Up to this many patterns, trying each is quicker than looking them up.
FEW = 48

#: Score, rule number, a string that every match contains, and the pieces between the stars.
#: The last piece must end the target, so it is empty for a pattern without `$`.
Wildcard = tuple[int, int, str, tuple[str, ...]]


def needle_of(pieces: Iterable[str]) -> str:
    return max((piece for piece in pieces if as_in_query(piece) == piece), key=len, default="")


def matches(pieces: tuple[str, ...], target: str) -> bool:
    if len(pieces) == 1:
        return target == pieces[0]
    if not target.startswith(pieces[0]):
        return False
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        start = target.find(piece, position)
        if start < 0 and "%" in piece and "?" in target:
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
        for wildcard in wildcards:
            buckets.setdefault(_rarest_gram(wildcard[3], buckets), []).append(wildcard)
        self._buckets = buckets
        self._lengths = {len(gram) for gram in buckets}

    def candidates(self, target: str) -> list[Wildcard]:
        grams = {target[at : at + size] for size in self._lengths for at in range(len(target))}
        found = [wildcard for gram in grams for wildcard in self._buckets.get(gram, ())]
        return sorted(found, reverse=True)


def _rarest_gram(pieces: tuple[str, ...], buckets: dict[str, list[Wildcard]]) -> str:
    best, least = "", inf
    for piece in reversed(pieces):  # patterns tend to differ at their ends
        if not piece or as_in_query(piece) != piece:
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
