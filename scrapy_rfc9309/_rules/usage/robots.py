"""The Content-Usage, Content-Signal and License lines of a robots.txt."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..escapes import targets_of
from ..groups import Addressee, addressee
from ..parser import Rules, group_of
from ..patterns import Patterns
from ..records import (
    AGENT,
    ALLOW,
    DISALLOW,
    as_text,
    clean_value,
    read_record,
    split_record,
    to_utf8,
    visible,
)
from .preferences import Preference, stated
from .vocabulary import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    PURPOSES,
    Statement,
    read_content_signal,
    read_content_usage,
)

_FIELDS = {
    (field.replace("-", joint) + plural).encode(): field
    for field in (CONTENT_USAGE, CONTENT_SIGNAL)
    for joint in ("-", "_", " ", "")
    for plural in ("", "s")
}
_MAY_MATTER = re.compile(rb"signal|usage|licen[cs]e", re.IGNORECASE).search
_PATH_AND_STATEMENT = re.compile(rb"(/\S*)?\s*(.*)", re.DOTALL).match
_IS_URL = re.compile(rb"https?://\S+", re.IGNORECASE).fullmatch


@dataclass(frozen=True)
class SignalLine:
    field: str
    path: bytes  # empty for the whole site
    statement: Statement | None  # None if it is malformed


def read_signal_line(line: bytes) -> SignalLine | None:
    """Read a Content-Usage or Content-Signal line. Return None for any other."""
    name, value = split_record(line)
    field = _FIELDS.get(name)
    found = _PATH_AND_STATEMENT(visible(value)) if field else None
    if not field or not found:
        return None
    read = read_content_usage if field == CONTENT_USAGE else read_content_signal
    return SignalLine(field, found[1] or b"", read(as_text(found[2])))


class _ByPath:
    """The preferences about one purpose, of which the one with the longest path applies."""

    def __init__(self, entries: list[tuple[bytes, Preference | None]]) -> None:
        # Of equally long paths the first wins, so reservations go first and silence last.
        entries.sort(key=lambda entry: entry[1].allowed if entry[1] else 2)
        self._preferences = [preference for _, preference in entries]
        self._patterns = Patterns((path, False, at) for at, (path, _) in enumerate(entries) if path)
        self._default = next((preference for path, preference in entries if not path), None)

    def get(self, target: str) -> Preference | None:
        number = self._patterns.match(target)
        return self._default if number < 0 else self._preferences[self._patterns.line(number)]


class RobotsUsage:
    """What one robots.txt tells one agent about use. Make one with `parse`."""

    __slots__ = ("_rules", "_tables", "licenses")

    def __init__(self) -> None:
        #: The URLs of RSL licences, whichever group they stand in.
        self.licenses: list[str] = []
        self._tables: dict[tuple[str, str, bool], _ByPath] = {}  # field, purpose, in a group
        self._rules: Rules | None = None

    @classmethod
    def parse(cls, body: bytes, agent: str | Sequence[str]) -> RobotsUsage:
        self, text = cls(), to_utf8(body)
        if not _MAY_MATTER(text):
            return self
        rules = Rules.parse(body, agent)
        reader = addressee(agent)
        entries: dict[tuple[str, str, bool], list[tuple[bytes, Preference | None]]] = {}
        for number, line, signal, grouped in _signals_for(reader, group_of(rules), text):
            if signal.statement is None or (signal.field == CONTENT_USAGE and not grouped):
                continue
            rule = as_text(clean_value(line))
            said = {
                each.purpose: each for each in stated(signal.statement, "robots.txt", rule, number)
            }
            # Content-Usage replaces the whole statement of a shorter path, even by silence.
            for purpose in PURPOSES if signal.field == CONTENT_USAGE else said:
                key = (signal.field, purpose, grouped)
                entries.setdefault(key, []).append((signal.path, said.get(purpose)))
            if signal.field == CONTENT_USAGE:
                self._rules = rules
        self._tables = {key: _ByPath(each) for key, each in entries.items()}
        self.licenses = list(dict.fromkeys(_licenses(text)))
        return self

    def preferences(self, url: str) -> list[Preference]:
        """Return what applies to `url`, in the order of the file."""
        if not self._tables:
            return []
        # By its draft, Content-Usage says nothing of a URL that is disallowed.
        with_usage = self._rules is not None and self._rules.decide(url).allowed
        found: dict[Preference, None] = {}
        for target in targets_of(url):
            applying: dict[tuple[str, str], Preference] = {}
            # Lines above the first group come first, so the agent's own replace them.
            for (field, purpose, _), table in self._tables.items():
                if (with_usage or field != CONTENT_USAGE) and (preference := table.get(target)):
                    applying[field, purpose] = preference
            found.update(dict.fromkeys(applying.values()))
        return sorted(found, key=lambda preference: preference.line or 0)


def _signals_for(
    reader: Addressee, group: str | None, text: bytes
) -> Iterator[tuple[int, bytes, SignalLine, bool]]:
    """Yield the signals of `group`, and those above the first group, with their lines.

    A signal belongs to the agents named above it, so here it ends a run of User-agent lines.
    """
    grouped = naming = ours = False
    for number, line in enumerate(text.splitlines(), 1):
        kind, value = read_record(line)
        if kind == AGENT:
            ours = (ours and naming) or reader.is_in(group, value)
            grouped = naming = True
        elif kind in (ALLOW, DISALLOW):
            naming = False
        elif not kind and _MAY_MATTER(line) and (signal := read_signal_line(line)):
            naming = False
            if ours or not grouped:
                yield number, line, signal, grouped


def _licenses(text: bytes) -> Iterator[str]:
    for name, value in map(split_record, filter(_MAY_MATTER, text.splitlines())):
        if name in (b"license", b"licence") and _IS_URL(value):
            yield as_text(value)
