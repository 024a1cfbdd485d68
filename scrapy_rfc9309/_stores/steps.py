"""Telling the time in a store whose machine's clock may be set.

A file's expiries are moments on the wall clock, because only that outlasts a restart or a move to
another machine. When the clock is set, the first process to notice shifts every expiry by as much,
and adds the shift to a total in the file. By that total the others know that it has been done.
"""

from __future__ import annotations

from math import inf

_LEAST_STEP = 0.02


class Steps:
    def __init__(self, shifted: float) -> None:
        #: The clock has been set since the expiries were last shifted to match it.
        self.noticed = False
        self._expected = shifted  # the file's total, once every step seen here is made up for
        self._least, self._most = -inf, inf  # by which the wall clock is ahead of the steady one

    def now(self, wall: float, before: float, after: float, shifted: float) -> float:
        """Return the store's time, from a wall time that was read between two steady times."""
        least, most = wall - after, wall - before
        if least > self._most + _LEAST_STEP or most < self._least - _LEAST_STEP:
            self._expected += most - self._least  # the most that it can be, so no wait shrinks
            self._least, self._most, self.noticed = least, most, True
        elif most - least < self._most - self._least:
            self._least, self._most = least, most
        return wall + shifted - self._expected

    def settle(self, shifted: float) -> float:
        """Return the shift that the expiries still need, which the caller must make."""
        self.noticed = False
        return self._expected - shifted
