"""Finding the Allow or Disallow rule that decides a target (RFC 9309 §2.2.2)."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from .escapes import VERBATIM, Decoded, as_in_path, as_in_query, pattern_piece, respell_query
from .records import as_text, without_zero_width
from .wildcards import FEW, SHORT, Wildcard, WildcardIndex, matches, needle_of

_SPELT_ALREADY = re.compile(rf"[/*][{VERBATIM}*]*\$?".encode()).fullmatch
_HAS_OPEN_ESCAPE = re.compile(rb"%[0-9A-Fa-f]?(?:\*|\Z)").search
# A rule's score orders it by length, then Allow over Disallow, then the earlier line.
_ALLOW = 1 << 30
_LINES = _ALLOW - 1
_LENGTH = _ALLOW << 1

#: A pattern as it is written, whether it allows, and its line.
Rule = tuple[bytes, bool, int]


class Patterns:
    """Rules are numbered: first the plain prefixes in sorted order, then the wildcards."""

    __slots__ = (
        "_index",
        "_open",
        "_parents",
        "_prefixes",
        "_scores",
        "_texts",
        "_wildcards",
        "_winners",
    )

    def __init__(self, rules: Iterable[Rule], *, first_wins: bool = False) -> None:
        """The longest pattern decides, or with `first_wins` the earliest."""
        per_octet = 0 if first_wins else _LENGTH
        plain: list[tuple[str, int, str]] = []
        starred: list[tuple[int, list[str], str]] = []
        self._open = False  # Whether a pattern ends in half an escape, as `/*%` does.
        for written, allows, line in rules:
            score = len(written) * per_octet + (_ALLOW + _LINES if allows else _LINES) - line
            if not _SPELT_ALREADY(written):
                text = as_text(written)
                is_open = "%" in text and bool(_HAS_OPEN_ESCAPE(written))
                self._open = self._open or is_open
                for pieces, anchored in _spellings(written, text, is_open):
                    if anchored or any(pieces[1:]):
                        starred.append((score, pieces if anchored else [*pieces, ""], text))
                    else:
                        plain.append((pieces[0], score, text))
            elif (text := written.decode())[-1] == "$":
                starred.append((score, text[:-1].split("*"), text))
            elif "*" not in text:
                plain.append((text, score, text))
            elif "*" in (stem := text.rstrip("*")):
                starred.append((score, (stem + "*").split("*"), text))
            else:
                plain.append((stem, score, text))

        plain.sort()
        prefixes, scores, texts = zip(*plain, strict=True) if plain else ((), (), ())
        self._prefixes: tuple[str, ...] = prefixes
        self._parents, self._winners = _ancestry(prefixes, scores)

        wildcards: list[Wildcard] = []
        for number, (score, pieces, text) in enumerate(starred, len(plain)):
            # The first piece is often shared with other rules, and so with many targets.
            rare = pieces[1:] if len(pieces) > 1 and len(pieces[1]) > 2 else pieces
            if "%" in text:
                needle = needle_of(rare)
            else:  # `max` is slow, and usually there is one piece to choose
                needle = rare[0] if len(rare) == 2 and not rare[1] else max(rare, key=len)
            wildcards.append((score, number, needle, tuple(pieces)))
        if starred:
            more_scores, _, more_texts = zip(*starred, strict=True)
            scores, texts = scores + more_scores, texts + more_texts

        self._scores: array[int] = array("q", scores)
        self._texts: tuple[str, ...] = texts
        few = len(wildcards) <= FEW and sum(map(len, texts[len(prefixes) :])) <= SHORT
        self._index = None if few else WildcardIndex(wildcards)
        self._wildcards = () if self._index else tuple(sorted(wildcards, reverse=True))

    def match(self, target: str) -> int:
        """Return the number of the deciding rule, or -1."""
        if self._open and isinstance(target, Decoded):
            numbers = [each for each in map(self.match, (str(target), target.escaped)) if each >= 0]
            return max(numbers, key=self._scores.__getitem__, default=-1)
        prefixes = self._prefixes
        best = bisect_right(prefixes, target) - 1
        while best >= 0:
            # The second test implies the first, but costs three times as much.
            if prefixes[best] in target and target.startswith(prefixes[best]):
                best = self._winners[best]
                break
            best = self._parents[best]
        for wildcard in self._index.candidates(target) if self._index else self._wildcards:
            if wildcard[2] in target:
                score, number, _, pieces = wildcard
                if best >= 0 and score < self._scores[best]:
                    break
                # Most patterns look like "/a*b", for which a call would cost more than the test.
                if len(pieces) == 3 and not pieces[2] and "%" not in pieces[1]:
                    if target.startswith(pieces[0]) and pieces[1] in target[len(pieces[0]) :]:
                        return number
                elif matches(pieces, target):
                    return number
        return best

    def describe(self, number: int) -> tuple[bool, str, int]:
        """Return whether a rule allows, its text and its line."""
        score = self._scores[number]
        if score & _ALLOW:
            return True, "Allow: " + self._texts[number], ~score & _LINES
        return False, "Disallow: " + self._texts[number], ~score & _LINES

    def rules(self) -> list[Rule]:
        """Return rules that give these patterns again, unless they were made with `first_wins`."""
        found = {}
        for number, (text, score) in enumerate(zip(self._texts, self._scores, strict=True)):
            written = text.encode()
            if len(written) != score // _LENGTH:
                written = text.encode("latin-1")
            found[self.line(number)] = written, self.allows(number), self.line(number)
        return list(found.values())

    def allows(self, number: int) -> bool:
        return bool(self._scores[number] & _ALLOW)

    def line(self, number: int) -> int:
        return ~self._scores[number] & _LINES


def _ancestry(
    prefixes: tuple[str, ...], scores: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each sorted prefix, return the nearest one that it extends, and the best of its chain."""
    parents, winners = [-1] * len(prefixes), list(range(len(prefixes)))
    for number, prefix in enumerate(prefixes):
        parent = number - 1
        while parent >= 0:
            if prefixes[parent] in prefix and prefix.startswith(prefixes[parent]):
                if scores[winners[parent]] > scores[number]:
                    winners[number] = winners[parent]
                # Repeats must not lengthen the chain.
                parents[number] = parents[parent] if prefixes[parent] == prefix else parent
                break
            parent = parents[parent]
    return tuple(parents), tuple(winners)


def _spellings(written: bytes, text: str, is_open: bool) -> Iterator[tuple[list[str], bool]]:
    if written[:1] not in (b"/", b"*"):
        return
    # A rule saved as Latin-1 means its own octets, and also what a UTF-8 client sends for them.
    readings = () if written.isascii() else (text.encode(), without_zero_width(text).encode())
    for octets in {written, *readings}:
        anchored = octets.endswith(b"$")
        *first, last = octets.removesuffix(b"$").split(b"*")
        # A last "%" or "%a" may begin an escape, or be just those characters.
        for spelt in {
            (*map(spell, first), as_in_path(last) if anchored else spell(last))
            for spell in ((pattern_piece, as_in_path) if is_open else (as_in_path,))
        }:
            pieces, in_query = [], False
            for piece in spelt:
                pieces.append(as_in_query(piece) if in_query else respell_query(piece))
                in_query = in_query or "?" in piece
            yield pieces, anchored
