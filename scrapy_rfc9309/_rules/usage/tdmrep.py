"""The file in which a site reserves text and data mining (TDMRep)."""

from __future__ import annotations

import json

from ..escapes import targets_of
from ..patterns import Patterns
from ..records import to_utf8
from .preferences import Preference, stated
from .vocabulary import TDM_RESERVATION, read_tdm_reservation

TDMREP_PATH = "/.well-known/tdmrep.json"
MAX_SIZE = 512_000


class TdmRep:
    """The rules of one tdmrep.json. Make one with `parse`."""

    __slots__ = ("_entries", "_patterns", "problem")

    def __init__(self, entries: list[tuple[str, str | None]], problem: str | None = None) -> None:
        #: Why the file states nothing, if it could not be read.
        self.problem = problem
        self._entries = entries
        rules = ((location.encode(), False, at) for at, (location, _) in enumerate(entries))
        self._patterns = Patterns(rules, first_wins=True) if entries else None

    @classmethod
    def parse(cls, body: bytes) -> TdmRep:
        """Never raises: a file that cannot be read has a `problem`, and states no preference."""
        try:
            rules = _load(body)
        except ValueError as error:
            return cls([], str(error))
        entries: list[tuple[str, str | None]] = []
        for rule in rules:
            if isinstance(rule, dict) and TDM_RESERVATION in rule:
                location, value = rule.get("location"), rule[TDM_RESERVATION]
                if isinstance(location, str):
                    location = location.strip().encode(errors="replace").decode()
                    entries.append((location, value if isinstance(value, str) else None))
        return cls(entries)

    def preferences(self, url: str) -> list[Preference]:
        """Return what the first rule that matches `url` says."""
        patterns = self._patterns
        if patterns is None:
            return []
        found = []
        for number in dict.fromkeys(map(patterns.match, targets_of(url))):
            if number >= 0:
                location, value = self._entries[patterns.line(number)]
                rule = f"{TDM_RESERVATION}: {value} for {location}"
                found += stated(read_tdm_reservation(value), "tdmrep.json", rule)
        return found


def _load(body: bytes) -> list[object]:
    if len(body) > MAX_SIZE:
        raise ValueError(f"it is larger than {MAX_SIZE} bytes")
    text = to_utf8(body).decode(errors="replace")
    if not text.strip():
        return []
    try:
        # Numbers stay text, so that 1 equals "1" but not true, and a long one costs nothing.
        rules = json.loads(text, parse_int=str, parse_float=lambda text: text.removesuffix(".0"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if not isinstance(rules, list):
        raise ValueError("it is not a JSON list")
    return rules
