"""A unified diff of two robots.txt files, in bounded time."""

from __future__ import annotations

from collections import Counter
from difflib import unified_diff
from itertools import pairwise

from .._rules.records import as_text, to_utf8

_MOST_STEPS = 20_000_000  # a few seconds of difflib


def diff(before: bytes, now: bytes, names: tuple[str, str]) -> list[str]:
    old, new = (list(map(as_text, to_utf8(body).splitlines())) for body in (before, now))
    if old == new:
        return []
    if _steps(old, new) <= _MOST_STEPS:
        return list(unified_diff(old, new, *names, lineterm=""))
    head = [f"--- {names[0]}", f"+++ {names[1]}", f"@@ -1,{len(old)} +1,{len(new)} @@"]
    return [*head, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]


def _steps(old: list[str], new: list[str]) -> int:
    """Bound difflib's work: for each change, it may compare all equal lines again."""
    changes = (Counter(pairwise(new)) - Counter(pairwise(old))).total()
    ignored_above = len(new) // 100 + 1 if len(new) >= 200 else len(new)  # its "autojunk"
    counts = {line: n for line, n in Counter(new).items() if n <= ignored_above}
    return (changes + 1) * sum(1 + counts.get(line, 0) for line in old)
