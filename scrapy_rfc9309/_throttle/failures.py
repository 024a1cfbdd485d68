"""Telling a failing server, and a limiter that only says 503, from scattered errors."""

from __future__ import annotations

from math import inf

from .rate import RateFinder

_RUN = 5  # errors in a row that mean that the server is failing
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 1.0
# One long run of 503s may be an outage, whose end should be seen soon. A second run shortly after
# is more likely a limiter with a long window, so there the gap grows for up to a minute.
_LONG_RUN, _LONGEST_WINDOW = 10.0, 65.0  # seconds
_SHARE_OF_RUN, _LONGEST_PROBE_GAP = 0.25, 6.0
_LAST_4, _LAST_20, _LAST_100 = ((1 << count) - 1 for count in (4, 20, 100))
_NOISE_MEMORY = 300.0


class Failures:
    """Counts only first tries, because the retries of a few broken URLs come in a row."""

    __slots__ = (
        "_best_rate",
        "_cut_at",
        "_grown_at",
        "_history",
        "_long_run_at",
        "_noise_at",
        "_run",
        "_served",
        "_since",
        "delay",
        "first_at",
    )

    def __init__(self, now: float) -> None:
        self.first_at = now
        #: The least gap between requests.
        self.delay = 0.0
        self._run = 0
        self._since = self._grown_at = -inf  # of the delay
        self._history = 0  # a bit for each of the last responses, set for a 503
        self._cut_at = -inf
        self._served = 0  # since the last cut
        self._best_rate = 0.0  # at which the site has served from one cut to the next
        self._noise_at = -inf
        self._long_run_at = -inf  # when the last long run of 503s ended

    def served(self, sent_at: float, finder: RateFinder) -> None:
        if self._run >= _RUN and self._history & 1:
            finder.recovered(sent_at, sent_at - self._since, self.delay)
            if sent_at - self._since > _LONG_RUN:
                self._long_run_at = sent_at
        self._run = 0
        self._served += sent_at > self._cut_at
        self._history = self._history << 1 & _LAST_100
        self.delay = self.delay / 4 if self.delay > 0.05 else 0

    def failed(self, now: float, sent_at: float, status: int, first_try: bool, ever: bool) -> None:
        """`status` is 0 for a time-out, and `ever` is whether the scope has served anything."""
        if first_try:
            if not self._run:
                self._since = now
            self._run += 1
            self._history = (self._history << 1 | (status == 503)) & _LAST_100
        failing = self._run >= _RUN or (status == 503 and not ever)
        if failing and sent_at > self._grown_at:
            # A site that never served is more likely blocking us, and that crawl should end soon.
            longest = _LONGEST_DELAY if ever else _LONGEST_DELAY / 2
            lasted, since_last = now - self._since, self._since - self._long_run_at
            if status == 503 and max(lasted, since_last) < _LONGEST_WINDOW:
                longest = max(longest, min(lasted * _SHARE_OF_RUN, _LONGEST_PROBE_GAP))
            self.delay, self._grown_at = min(max(2 * self.delay, _FIRST_DELAY), longest), now

    def blame_rate(self, now: float, sent_at: float, first_try: bool, finder: RateFinder) -> bool:
        """Slow down for a 503, unless that was seen not to help. Return whether the rate fell."""
        if sent_at <= self._cut_at:
            return False
        recent, noisy = (self._history & _LAST_20).bit_count(), now < self._noise_at + _NOISE_MEMORY
        many = recent >= 16 if noisy else recent >= 8 or self._history & _LAST_4 == _LAST_4
        before = finder.rate
        if not first_try and (recent < 3 or before == inf):
            return False
        if before < inf:
            self._best_rate = max(self._best_rate, (self._served - 1) / (now - self._cut_at))
            if before < 0.75 * self._best_rate and recent < 16:
                # No limiter would refuse this rate after it has served that one.
                finder.adopt(inf, inf, finder.pause)
                self._noise_at = now
            else:
                finder.refused(now, 0)
        elif many:
            finder.refused(now, 1)
        elif self._history.bit_count() >= 3 and not noisy and finder.observed(now):
            finder.slow_to(finder.observed(now))
        if finder.rate == before:
            return False
        self._cut_at, self._served = now, 0
        if inf in (before, finder.rate):
            self._best_rate = 0
        return finder.rate < before
