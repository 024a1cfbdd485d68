"""What is known of one origin's robots.txt, and for how long (RFC 9309 §2.3.1.4, §2.4)."""

from __future__ import annotations

from math import inf

from .status import FetchError, RobotsFile

LONG_OUTAGE = 30 * 86400
# Fetches take time, so the last one of a wait falls due a little after its end.
_WAIT_SLACK = 1.1


class RobotsState:
    __slots__ = ("abandoned", "copy", "due_at", "failing_since", "failure", "fetched_at")

    def __init__(self) -> None:
        self.copy: RobotsFile | None = None  # the last good one
        self.fetched_at = -inf
        self.failure: FetchError | None = None  # of the latest fetch
        self.failing_since = inf
        self.abandoned = False  # unreachable for so long that it counts as absent
        self.due_at = -inf  # when to ask again

    def succeed(self, copy: RobotsFile, fetched_at: float, ttl: float) -> None:
        self.copy, self.fetched_at, self.due_at = copy, fetched_at, fetched_at + copy.lifetime(ttl)
        self.failure, self.failing_since, self.abandoned = None, inf, False

    def fail(self, failure: FetchError, now: float, ttl: float) -> None:
        self.failure, self.failing_since = failure, min(self.failing_since, now)
        self.due_at = now + max(ttl, failure.retry_after or 0)
        self.abandoned = self.copy is None and now - self.failing_since >= LONG_OUTAGE

    @property
    def known(self) -> bool:
        """Whether there is something to go by, be it out of date."""
        return self.copy is not None or self.abandoned

    def worth_waiting(self, patience: float) -> bool:
        """Whether the next fetch falls within `patience` seconds of the outage's start."""
        if self.failure is None or self.failure.permanent:
            return False
        return self.due_at - self.failing_since <= patience * _WAIT_SLACK
