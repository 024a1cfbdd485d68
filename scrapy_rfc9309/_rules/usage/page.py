"""The preferences that arrive with a response, in its headers and meta tags."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..agents import Agent
from .directives import read_directives
from .preferences import Preference, stated
from .vocabulary import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    LABELS,
    ROBOTS_TAG,
    TDM_RESERVATION,
    read_content_signal,
    read_content_usage,
    read_tdm_reservation,
)

_HEADER, _META_TAG = "header", "meta tag"


def page_preferences(
    headers: Mapping[str, Sequence[str]], tags: Iterable[tuple[str, str]], agent: Agent
) -> list[Preference]:
    """Take headers by their lower-case names, and each meta tag as its name and content."""
    found: list[Preference] = []
    if text := _joined(headers.get(CONTENT_USAGE, ())):
        found += stated(read_content_usage(text), _HEADER, f"Content-Usage: {text}")
    if text := _joined(headers.get(CONTENT_SIGNAL, ())):
        found += stated(read_content_signal(text), _HEADER, f"Content-Signal: {text}")
    if text := _joined(headers.get(TDM_RESERVATION, ())):
        for value in dict.fromkeys(each.strip() for each in text.split(",")):
            found += stated(read_tdm_reservation(value), _HEADER, f"TDM-Reservation: {value}")
    if values := headers.get(ROBOTS_TAG):
        found += _no_ai(read_directives(values, (), agent), _HEADER, "X-Robots-Tag")
    if tags := list(tags):
        ours = (text.strip() for name, text in tags if name.strip().lower() == TDM_RESERVATION)
        for value in dict.fromkeys(ours):
            found += stated(read_tdm_reservation(value), _META_TAG, f"{TDM_RESERVATION}: {value}")
        found += _no_ai(read_directives((), tags, agent), _META_TAG, "robots")
    return found


def _joined(values: Iterable[str]) -> str:
    """Combine repeated fields (RFC 9110 §5.3). A browser gives them as lines of one value."""
    lines = (line.strip() for value in values for line in value.split("\n"))
    return ", ".join(filter(None, lines))


def _no_ai(directives: Mapping[str, object], source: str, name: str) -> list[Preference]:
    return [
        Preference(purpose, False, source, f"{name}: {label}")
        for label, purposes in LABELS[ROBOTS_TAG].items()
        if label in directives
        for purpose in purposes
    ]
