"""Making outside text safe to show."""

from __future__ import annotations

import re
from difflib import get_close_matches

_USERINFO = re.compile(r"(?<=//)[^/?#\s]*@")


def printable(text: str, limit: int = 2000) -> str:
    """Spell out control characters, so that `text` can neither forge a line nor move a cursor."""
    if len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_passwords(text: str) -> str:
    """Remove the userinfo of every URL in `text`."""
    return _USERINFO.sub("", text) if "@" in text else text


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if 10 <= seconds < 1e12 else f"{seconds:.2g} s"


def did_you_mean(given: object, choices: list[str]) -> str:
    nearest = get_close_matches(str(given), choices, n=1, cutoff=0)[0]
    return f"did you mean {nearest!r}? Accepted: {', '.join(choices)}"
