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
    """Return a length of time in its two largest units, such as "1.5 s" or "2 h 5 min"."""
    if seconds < 10 or seconds >= 1e12:
        return f"{seconds:.3g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if round(seconds) < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60)).removesuffix(" 0 s")
    if round(seconds / 60) < 48 * 60:
        return "{} h {} min".format(*divmod(round(seconds / 60), 60)).removesuffix(" 0 min")
    return "{:,} days {} h".format(*divmod(round(seconds / 3600), 24)).removesuffix(" 0 h")


def did_you_mean(given: object, choices: list[str]) -> str:
    nearest = get_close_matches(str(given), choices, n=1, cutoff=0)[0]
    return f"did you mean {nearest!r}? Accepted: {', '.join(choices)}"
