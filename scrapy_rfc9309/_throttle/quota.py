"""How much of one announced quota is left, and how far to believe the site about it.

A response states what remained when the server counted its request. Responses overtake each other,
so of two that were in flight together, the lower figure holds. A quota need not be full after its
reset, so one request goes first, and its response says how many may follow.

If a page was served with "0 remaining", the site may or may not refuse the next. A short wait is
simply spent. Before a long one, one request is sent as a check. A refusal confirms the quota. If
that request is served, "0 remaining" is ignored.
"""

from __future__ import annotations

from enum import Enum
from math import inf

from .._base.retry_after import UNIX_SECONDS, number
from .quota_headers import Quota

_ROUNDING = 1.0  # resets are mostly whole seconds
_LONGEST_UNCHECKED = 62.0  # a window of a minute, rounded up at both ends
_LONGEST_WINDOW = 35 * 86400.0
_UNITS_PER_SECOND = (1e3, 1e6, 1e9)


class Trust(Enum):
    """Whether the site refuses requests once it says that nothing remains."""

    UNCHECKED = b""
    CONFIRMED = b"confirmed"
    DOUBTED = b"doubted"


class Balance:
    def __init__(self) -> None:
        #: None once the site has stopped announcing the quota.
        self.remaining: int | None = 1
        self.resets_at = -inf
        self.trust = Trust.UNCHECKED
        #: How many of a reset's units make a second.
        self.units = 1.0
        #: The whole wait for `resets_at`, counted from when nothing remained.
        self.length = 0.0
        self._stated: Quota | None = None
        self._sent_at = self._read_at = -inf  # of the request whose response is `_stated`
        self._earliest_reset = -inf  # among the responses of this window
        # The responses name one moment, and do not just repeat the length of the window.
        self._reset_is_fixed = False
        self._margin = 0.0  # seconds added to each reset, for a server that rounds them down
        self._waited = 0.0  # seconds spent on earlier resets, after which nothing remained either

    def is_used(self, now: float) -> bool:
        return self.remaining == 0 and self.resets_at > now and self.trust is not Trust.DOUBTED

    def is_costly(self, max_pause: float) -> bool:
        """Whether the wait for a used quota is too long to spend without a check."""
        return self.length > max_pause or self._waited + self.length > _LONGEST_UNCHECKED

    def allowance(self) -> float:
        """Return how many requests may be in flight. One always may, to get a new figure."""
        if self.remaining is None or (not self.remaining and self.trust is Trust.DOUBTED):
            return inf
        return max(self.remaining, 1)

    def update(self, now: float, sent_at: float, quota: Quota, refused: bool, check: bool) -> None:
        """Take in a response. `check` is whether its request left although nothing remained."""
        known = self._stated if self.resets_at > sent_at else None
        refused = refused and not quota.remaining
        if known and known.remaining < quota.remaining and sent_at < self._read_at:
            return
        if quota.in_milliseconds:
            self.units = 1e3
        elif self._stated:
            self._learn_units(now, sent_at, self._stated, quota)
        elif quota.unit_unknown and (refused or self.trust is Trust.CONFIRMED):
            self.units = 1e3  # the next response shows whether seconds were meant
        if self.remaining == 0 and refused and 0 <= sent_at - self.resets_at < _ROUNDING:
            self._margin = _ROUNDING
        if refused:
            self.trust = Trust.CONFIRMED
        elif check and not quota.remaining:
            self.trust = Trust.DOUBTED
        if quota.remaining or quota.limit == 1:
            self._waited = 0
        elif self.remaining == 0 and self.resets_at <= sent_at:
            self._waited += self.length

        written = number(quota.written) if self.units > 1 else None
        reset = quota.reset if written is None else min(written / self.units, _LONGEST_WINDOW)
        at = now + reset + (self._margin if reset and not refused else 0)
        if refused or not known or abs(at - self._earliest_reset) >= _ROUNDING:
            self._earliest_reset, self._reset_is_fixed = at, False
        else:
            # Each response rounds the same moment up, so the earliest is the nearest to it.
            self._earliest_reset = min(at, self._earliest_reset)
            same_moment = quota.written == known.written and len(quota.written) >= 10
            self._reset_is_fixed |= same_moment or quota.reset < known.reset
        self.resets_at = (
            self._earliest_reset if self._reset_is_fixed and self._earliest_reset > now else at
        )
        self.remaining, self.length = quota.remaining, self.resets_at - now
        self._stated, self._sent_at, self._read_at = quota, sent_at, now

    def not_stated(self, sent_at: float, check: bool) -> None:
        """Drop the quota if a page that was served after its reset does not mention it."""
        if check or sent_at >= self.resets_at:
            self.remaining = self._stated = None

    def used_elsewhere(self, now: float, seconds: float) -> None:
        """Another worker, or an earlier run, has found that nothing remains."""
        if (
            self.remaining != 0
            or self.resets_at <= now
            or now + seconds > self.resets_at + _ROUNDING
        ):
            self.remaining, self.resets_at, self.length = 0, now + seconds, seconds

    def units_elsewhere(self, units: int) -> None:
        """Take the unit that another worker or run has learned, until this one sees a reset."""
        if self._stated is None and units in _UNITS_PER_SECOND:
            self.units = units

    def _learn_units(self, now: float, sent_at: float, earlier: Quota, quota: Quota) -> None:
        """Tell the unit by how fast the reset falls: milliseconds fall by 1,000 each second."""
        before, after = number(earlier.written), number(quota.written)
        if before is None or after is None or quota.remaining > earlier.remaining:
            return
        if before >= UNIX_SECONDS and 0 < earlier.reset < _LONGEST_WINDOW:  # a Unix time
            return
        # The server wrote the two figures at least `least` and at most `most` seconds apart.
        least, most, fall = max(sent_at - self._read_at, 0), now - self._sent_at, before - after
        if fall > most + 2 * _ROUNDING:
            for units in _UNITS_PER_SECOND:
                as_fast = max(least / 2, most / 1000) <= fall / units <= 1.5 * most + 0.001
                if as_fast and 0.05 <= before / units <= _LONGEST_WINDOW:
                    self.units = units
                    break
        elif least > 0.01 and fall >= 0 and after:
            self.units = 1
