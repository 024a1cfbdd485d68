"""How long a scope pauses, and how that grows while its site goes on refusing."""

from __future__ import annotations

from math import inf

_SHORTEST_PAUSE = 0.1


class Backoff:
    __slots__ = ("_earlier", "_first", "cause", "length", "paused_at", "streak", "until")

    def __init__(self) -> None:
        self.paused_at = self.until = -inf
        self.cause = ""
        #: Episodes of refusal, with nothing served between them.
        self.streak = 0
        #: The seconds of the present pause, with those that led straight to it. It does not shrink
        #: as the pause runs out, so that all requests in one pause share one fate.
        self.length = 0.0
        self._earlier = 0.0  # seconds of pause before `paused_at`, with nothing served since
        self._first = 1.0  # the pause for the first refusal that names no time

    def escalate(self, asked: float, longest: float) -> float:
        """Begin an episode, and return the seconds to pause for it."""
        self.streak += 1
        # A site that keeps asking for the same short wait is not saying when it will serve.
        doublings = self.streak - (3 if asked else 1)
        guess = min(self._first * 2.0 ** min(doublings, 20), longest)
        return max(asked, guess if doublings >= 0 else _SHORTEST_PAUSE)

    def pause(self, now: float, seconds: float, cause: str, continues: bool) -> bool:
        """Return whether the pause has begun or grown. Nothing shortens one."""
        if now + seconds <= max(self.until, now):
            return False
        sat_out = min(now, self.until) - self.paused_at
        self._earlier = self._earlier + sat_out if continues else 0
        # The refusals of requests that left together are one pause, not several in a row.
        grown = now < self.until
        self.length = max(self.length, seconds) if grown else self._earlier + seconds
        self.paused_at, self.until, self.cause = now, now + seconds, cause
        return True

    def recover(self) -> tuple[float, float]:
        """End the streak. Return the seconds that it lasted, and how many of them were a guess."""
        last, repeated = self.until - self.paused_at, self.streak > 1
        blocked = self._earlier + last
        self._first = min(max(blocked / 2, 1), 4) if repeated else 1
        self.streak, self._earlier = 0, 0
        return blocked, last if repeated else 0
