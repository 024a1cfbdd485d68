"""Patterns with `*` or `$` (RFC 9309 §2.2.3), matched from left to right without backtracking."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from math import inf
from operator import itemgetter

from .escapes import as_in_query

_GRAM = 4
#: Up to this many patterns, of this many characters in all, trying each beats looking them up.
FEW, SHORT = 160, 6000
# Past this many candidates, or with longer pieces, indexing the target beats searching it.
_MANY, _LONG = 256, 200
_LONGEST_INDEXED_TARGET = 8192
# A search passes over the target once for a whole pattern, so with many pieces it beats look-ups.
_MOST_LOOKUPS = 12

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
    return _ends(target, pieces[-1], position) if pieces[-1] else True


def _ends(target: str, last: str, position: int) -> bool:
    if target.endswith(last, position):
        return True
    query = target.find("?") if "%" in last else -1
    return query >= 0 and target.endswith(as_in_query(last), max(position, query))


class _Occurrences(dict[str, list[int]]):
    """Where each piece starts in one target, in order, as looked up in a suffix array."""

    def __init__(self, target: str, longest_piece: int) -> None:
        self._target, self._query = target, target.find("?")
        suffixes = [target[at : at + longest_piece] for at in range(len(target))]
        self._starts = sorted(range(len(target)), key=suffixes.__getitem__)
        self._suffixes = [suffixes[at] for at in self._starts]

    def __missing__(self, piece: str) -> list[int]:
        suffixes, starts = self._suffixes, []
        first = bisect_left(suffixes, piece)
        if first < len(suffixes) and suffixes[first].startswith(piece):
            # A target is ASCII, so whatever starts with the piece sorts before this.
            starts = sorted(self._starts[first : bisect_left(suffixes, piece + "\x80", first)])
        self[piece] = starts
        return starts

    def matches(self, pieces: tuple[str, ...]) -> bool:
        """Return what `matches` would, without passing over the target."""
        if not self._target.startswith(pieces[0]):
            return False
        position = len(pieces[0])
        for piece in pieces[1:-1]:
            starts = self[piece]
            if not starts or starts[-1] < position:
                if self._query < 0 or "%" not in piece:
                    return False
                piece, position = as_in_query(piece), max(position, self._query)
                starts = self[piece]
                if not starts or starts[-1] < position:
                    return False
            position = starts[bisect_left(starts, position)] + len(piece)
        return _ends(self._target, pieces[-1], position)


class WildcardIndex:
    """Files each pattern under a short string that it needs, to try only plausible ones."""

    __slots__ = ("_buckets", "_lengths", "_longest_piece")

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
        self._longest_piece = max(map(len, chain.from_iterable(seen)))

    def best(self, target: str) -> Wildcard | None:
        """Return the matching pattern with the highest score."""
        grams = {target[at : at + size] for size in self._lengths for at in range(len(target))}
        candidates = [each for gram in grams for each in self._buckets.get(gram, ())]
        candidates.sort(key=itemgetter(0), reverse=True)
        cheap = not candidates or (len(candidates) <= _MANY and self._longest_piece <= _LONG)
        if cheap or len(target) > _LONGEST_INDEXED_TARGET:
            return next((each for each in candidates if matches(each[3], target)), None)
        occurrences = _Occurrences(target, self._longest_piece)
        for candidate in candidates:
            pieces = candidate[3]
            if 2 < len(pieces) <= _MOST_LOOKUPS:
                if occurrences.matches(pieces):
                    return candidate
            elif matches(pieces, target):
                return candidate
        return None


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
