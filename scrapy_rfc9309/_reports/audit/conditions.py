"""What `--fail-on` accepts."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

from ..._base.text import did_you_mean

BY_RULES, BY_OUTAGE = 3, 4
#: Each kind, with its exit code.
KINDS = {
    "disallowed": BY_RULES,
    "reserved": BY_RULES,
    "bypassed": BY_RULES,
    "unreachable": BY_OUTAGE,
    "given-up": BY_OUTAGE,
    "blocked": BY_OUTAGE,
    "lost": BY_OUTAGE,
}
#: These are judged by `response` records, and leave out what rendered pages load.
BY_RESPONSES = ("blocked", "lost")
_SHARE = re.compile(r"\s*(\d{1,3}(?:\.\d{1,9})?|\.\d{1,9})\s*%\s*", re.ASCII).fullmatch


class Condition(NamedTuple):
    kind: str
    #: The share of all URLs that is tolerated. None tolerates no request.
    percent: Fraction | None = None

    def exceeded_by(self, count: int, total: int) -> bool:
        return count > 0 and (100 * count > (self.percent or 0) * total or count >= total)


def read_condition(text: str) -> Condition:
    """Read `kind` or `kind:20%`. Raise ValueError if it is neither."""
    name, colon, share = text.partition(":")
    kind = name.strip().lower().replace("_", "-")
    if kind not in KINDS:
        raise ValueError(f"--fail-on is {text!r}; {did_you_mean(kind, list(KINDS))}")
    if not colon:
        return Condition(kind)
    found = _SHARE(share)
    if not found or Fraction(found[1]) > 100:
        raise ValueError(
            f"--fail-on is {text!r}; expected a share from 0% to 100%, as in {kind}:20%"
        )
    return Condition(kind, Fraction(found[1]))
