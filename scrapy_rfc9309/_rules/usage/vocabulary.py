"""The labels of each signal, and the statements that are made of them.

Versions read, as of December 2026:

- Content-Usage: IETF AIPREF drafts attach-05 and vocab-07. `ai-use` is in vocab-02 and is
  reported for vocab-08. `all`, `bots`, `train-genai` and `ai-output` are from vocab-02 to -04.
- Content-Signal: Cloudflare's documentation of its managed robots.txt. It has no version.
- TDMRep: the final report of the W3C Community Group.
- noai and noimageai have no specification.
"""

from __future__ import annotations

import re

import http_sf

SEARCH, AI_INPUT, AI_TRAIN = PURPOSES = ("search", "ai-input", "ai-train")
CONTENT_USAGE, CONTENT_SIGNAL = "content-usage", "content-signal"
TDM_RESERVATION, ROBOTS_TAG = "tdm-reservation", "x-robots-tag"

#: For each signal, by the name of its header, the purposes that each of its labels covers.
LABELS: dict[str, dict[str, tuple[str, ...]]] = {
    CONTENT_USAGE: {
        "search": (SEARCH,),
        "ai-use": (AI_INPUT,),
        "ai-output": (AI_INPUT,),
        "train-ai": (AI_TRAIN,),
        "train-genai": (AI_TRAIN,),
        "all": PURPOSES,
        "bots": PURPOSES,
    },
    CONTENT_SIGNAL: {"search": (SEARCH,), "ai-input": (AI_INPUT,), "ai-train": (AI_TRAIN,)},
    TDM_RESERVATION: {TDM_RESERVATION: (AI_INPUT, AI_TRAIN)},
    # noimageai covers a page too: its images are fetched apart, and do not repeat its meta tag.
    ROBOTS_TAG: {"noai": (AI_INPUT, AI_TRAIN), "noimageai": (AI_INPUT, AI_TRAIN)},
}

#: Whether each purpose that is mentioned is allowed.
Statement = dict[str, bool]

_LONGEST_DICTIONARY = 16384
_SIGNALS = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*["']?(yes|no)(?![^\s,;."'])""").findall


def read_content_usage(text: str) -> Statement | None:
    """Read an RFC 9651 dictionary. Return None if it is not one."""
    if not text or len(text) > _LONGEST_DICTIONARY or not text.isascii():
        return None
    try:
        members = http_sf.parse(text.encode(), tltype="dictionary")
    except Exception:  # besides its own error, it lets out those of dates and Base64
        return None
    assert isinstance(members, dict)
    general: Statement = {}
    specific: Statement = {}
    for label, purposes in LABELS[CONTENT_USAGE].items():
        member = members.get(label)
        value = member[0] if isinstance(member, tuple) else None
        if isinstance(value, http_sf.Token) and value in ("y", "n"):
            _add(general if len(purposes) > 1 else specific, purposes, value == "y")
    return general | specific


def read_content_signal(text: str) -> Statement | None:
    """Read `label=yes` and `label=no`, in any case and spacing. Return None if there is none."""
    pairs = _SIGNALS(text.lower())
    statement: Statement = {}
    for label, value in pairs:
        _add(statement, LABELS[CONTENT_SIGNAL].get(label, ()), value == "yes")
    return statement if pairs else None


def read_tdm_reservation(value: object) -> Statement:
    if value not in ("0", "1"):
        return {}
    return dict.fromkeys(LABELS[TDM_RESERVATION][TDM_RESERVATION], value == "0")


def _add(statement: Statement, purposes: tuple[str, ...], allowed: bool) -> None:
    for purpose in purposes:
        statement[purpose] = allowed and statement.get(purpose, True)
