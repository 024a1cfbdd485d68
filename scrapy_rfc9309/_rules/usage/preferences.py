"""Purposes, a site's preferences about them, and which preference decides."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from ..._base.text import did_you_mean
from .vocabulary import PURPOSES, TDM_RESERVATION, Statement

_LONGEST_RULE = 300


@dataclass(frozen=True)
class Preference:
    """What a site says about one purpose, and where it says so."""

    #: "search", "ai-input" or "ai-train".
    purpose: str
    #: False if the site reserves this use.
    allowed: bool
    #: "robots.txt", "tdmrep.json", "header" or "meta tag".
    source: str
    #: The site's words, such as "Content-Signal: ai-train=no".
    rule: str
    #: The line in robots.txt, counted from 1, or None for another source.
    line: int | None = None


def stated(
    statement: Statement | None, source: str, rule: str, line: int | None = None
) -> list[Preference]:
    if len(rule) > _LONGEST_RULE:
        rule = rule[:_LONGEST_RULE] + "..."
    return [
        Preference(purpose, allowed, source, rule, line)
        for purpose, allowed in (statement or {}).items()
    ]


def combine(preferences: Iterable[Preference]) -> dict[str, Preference]:
    """Return the deciding preference for each purpose: the first reservation, if there is one.

    Give the sources in the order robots.txt, tdmrep.json, header, meta tag. Of those that
    speak TDMRep, only the last counts, as that protocol says.
    """
    preferences = list(preferences)
    last = {each.purpose: each.source for each in preferences if _is_tdmrep(each)}
    deciding: dict[str, Preference] = {}
    for each in preferences:
        if _is_tdmrep(each) and each.source != last[each.purpose]:
            continue
        so_far = deciding.setdefault(each.purpose, each)
        if so_far.allowed and not each.allowed:
            deciding[each.purpose] = each
    return deciding


def _is_tdmrep(preference: Preference) -> bool:
    return preference.rule.lower().startswith(TDM_RESERVATION)


def read_purposes(value: object, name: str) -> tuple[str, ...]:
    """Read a list of purposes. From the command line, it is JSON or has commas."""
    items = () if value is None else value
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            items = json.loads(value)
    elif isinstance(value, str):
        items = value.replace(",", " ").split()
    if isinstance(items, (set, frozenset)):
        items = sorted(items, key=str)
    if not isinstance(items, (list, tuple)):
        raise ValueError(f"{name} is {value!r}; expected a list of {', '.join(PURPOSES)}")
    for item in items:
        if item not in PURPOSES:
            raise ValueError(
                f"{name} has the unknown purpose {item!r}; {did_you_mean(item, list(PURPOSES))}"
            )
    return tuple(dict.fromkeys(items))
