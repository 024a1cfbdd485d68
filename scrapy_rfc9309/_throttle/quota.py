"""How much of a scope's announced quotas is left.

A response states what remained when the server counted its request. Requests in flight may have
been counted since, so they are subtracted. Responses overtake each other, so of two that were in
flight together the lower figure holds. A reset promises no refill: after it one request goes, and
its response says how many may follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from .quota_headers import Quota

_MOST_POLICIES = 16
_ROUNDING = 1.0  # resets are mostly whole seconds


@dataclass(slots=True)
class _Window:
    remaining: int
    resets_at: float
    read_at: float
    stated: Quota
    #: The earliest of the times that this window's responses gave for the same reset.
    earliest: float
    #: Whether they were seen to name one moment, and not just to repeat a number of seconds.
    fixed: bool = False


class Quotas:
    __slots__ = ("_margin", "_reset_at", "_windows")

    def __init__(self) -> None:
        self._windows: dict[str, _Window] = {}
        self._reset_at = -inf  # of the last quota that was used up
        self._margin = 0.0  # for a server that rounds its resets down

    def __bool__(self) -> bool:
        return bool(self._windows)

    def allowances(self, now: float) -> dict[str, int]:
        """Return how many requests each policy lets be in flight."""
        return {
            policy: each.remaining if each.resets_at > now else max(each.remaining, 1)
            for policy, each in self._windows.items()
        }

    def allowance(self, now: float) -> int:
        return min(self.allowances(now).values())

    def stated(self, now: float) -> list[tuple[str, int, float]]:
        """Return the policies last read at `now`, with what remains and for how many seconds."""
        return [
            (policy, each.remaining, each.resets_at - now)
            for policy, each in self._windows.items()
            if each.read_at == now < each.resets_at
        ]

    def expect(self, now: float, policy: str) -> None:
        """Another worker has met this policy, so one request goes first to learn what remains."""
        self._windows.setdefault(policy, _Window(1, -inf, now, Quota(policy, 1, 0), -inf))

    def update(self, now: float, sent_at: float, quotas: Sequence[Quota], refused: bool) -> float:
        """Take in a response. Return the seconds to wait if it says that a quota is used."""
        if refused and 0 <= sent_at - self._reset_at < _ROUNDING:
            self._margin = _ROUNDING
        # A request sent after a reset would have brought news of a policy that still applied.
        windows = {name: each for name, each in self._windows.items() if each.resets_at > sent_at}
        wait = 0.0
        for quota in quotas:
            known = windows.get(quota.policy)
            if known and known.remaining < quota.remaining and sent_at < known.read_at:
                continue
            window = windows[quota.policy] = self._window(now, quota, known, refused)
            if not quota.remaining and window.resets_at - now > wait:
                wait, self._reset_at = window.resets_at - now, window.resets_at
        if len(windows) > _MOST_POLICIES:
            by_remaining = sorted(windows.items(), key=lambda item: item[1].remaining)
            windows = dict(by_remaining[:_MOST_POLICIES])
        self._windows = windows
        return wait

    def _window(self, now: float, quota: Quota, known: _Window | None, refused: bool) -> _Window:
        at = now + quota.reset + (self._margin if quota.reset and not refused else 0)
        if refused or not known or abs(at - known.earliest) >= _ROUNDING:
            return _Window(quota.remaining, at, now, quota, at)
        # Each response rounds the same moment up, so the earliest is the nearest to it.
        earliest = min(at, known.earliest)
        same_moment = quota.written == known.stated.written and len(quota.written) >= 10
        fixed = known.fixed or same_moment or quota.reset < known.stated.reset
        resets_at = earliest if fixed and earliest > now else at
        return _Window(quota.remaining, resets_at, now, quota, earliest, fixed)
