"""Finding a site's rate limit from its refusals.

An origin is unpaced until it refuses. Then:

1. Restart at the rate that it was seen to serve, and double it about every second.
2. At the next refusal, which that speed has overshot, cut hard.
3. From then on cut gently, and creep back. The creep is slow near the rate that was refused,
   slower still if pauses are long, and speeds up beyond it in case the limit has risen.

A site that goes on refusing after a pause counts in a long window. There, what it served between
two recoveries is its limit.

`benchmarks/limiters.py` is the simulation on which the constants were tuned.
"""

from __future__ import annotations

from math import inf

SLOWEST, FASTEST = 1 / 60, 2000.0
_RESTART_FLOOR = 2.0
_HARD_CUT, _GENTLE_CUT = 0.6, 0.9
_HASTE = 4  # the hard cut is only a guess, so the creep after it is quicker
_SEARCH_STEP = 0.25  # the most doublings that one response may earn
_LONG_BLOCK = 2.5  # seconds
_ENOUGH = 5  # responses from which to tell a rate
_WINDOW = 5.0  # seconds over which the unpaced rate is observed


class RateFinder:
    __slots__ = (
        "_cycle_at",
        "_cycle_served",
        "_grown_at",
        "_haste",
        "_progress",
        "_restart",
        "_served",
        "_since",
        "ceiling",
        "pause",
        "rate",
        "shared",
    )

    def __init__(self) -> None:
        self.rate = inf  # requests a second
        self.ceiling = inf  # the rate last refused; inf while searching
        self.pause = 1.0  # what a refusal costs here
        self.shared = False  # with other workers
        self._served = 0.0  # responses since `_since`
        self._since = self._grown_at = inf
        self._progress = 0.0  # reaches 1 when the creep is back at the ceiling
        self._haste = 1
        self._cycle_at = inf  # when the site last recovered from a refusal
        self._cycle_served = 0
        self._restart: tuple[float, float] | None = None  # pages served unpaced, and in how long

    def sent(self, now: float) -> None:
        if self._since == inf:
            self._since = self._grown_at = now

    def served(self, now: float) -> None:
        self._served += 1
        self._cycle_served += 1
        if self.rate == inf:
            if (span := now - self._since) > 2 * _WINDOW:
                self._served, self._since = self._served * _WINDOW / span, now - _WINDOW
            return
        # Idle time proves nothing, so it earns little.
        elapsed = min(max(now - self._grown_at, 0), 1 + 1 / self.rate)
        self._grown_at = now
        if self.ceiling == inf:
            step = 3 * _SEARCH_STEP if self.shared else _SEARCH_STEP  # we see few of the responses
            self.rate *= 2 ** min(elapsed / max(1, self.pause / 5), step)
        else:
            self._creep(elapsed)
        if self.rate > FASTEST:
            self.adopt(inf, inf, self.pause)

    def served_late(self) -> None:
        """Take in a page that a refusal has overtaken in the middlewares."""
        if self._restart and self._since == inf:
            served, seconds = self._restart
            self._restart_at(served + 1, seconds, self.pause)

    def refused(self, now: float, pause: float) -> None:
        """Take in the first refusal of an episode."""
        span = max(now - self._since, 0)
        if self.rate == inf:
            self._restart_at(self._served, span + max(pause, 0.5), pause)
        elif self._served:
            guessing = self.ceiling == inf
            if guessing:
                ceiling = self.rate * _HARD_CUT / _GENTLE_CUT
            elif self._progress < 0.02:  # refused again at once, so still far too fast
                ceiling = self.rate * 0.8
            else:
                ceiling = self.rate
            self.adopt(max(ceiling * _GENTLE_CUT, SLOWEST), ceiling, pause)
            self._haste = _HASTE if guessing else 1
        else:
            # The site has served nothing since the cut: it says "not yet", not "too fast".
            self.adopt(self.rate, self.ceiling, self.pause + pause)

    def recovered(self, now: float, blocked: float, guessed: float) -> None:
        """Take in the first page served after `blocked` seconds of pause.

        The last `guessed` of them were our own guess, so the site recovered somewhere in those.
        """
        now -= guessed / 2
        cycle, served = now - self._cycle_at, self._cycle_served
        self._cycle_at, self._cycle_served = now, 0
        if blocked < _LONG_BLOCK or cycle <= 0 or served < _ENOUGH or self.ceiling == inf:
            return
        rate = max(served / cycle, SLOWEST)
        if self.shared:  # we have counted only our own share
            rate = max(rate, self.rate * (1 - blocked / cycle))
        if guessed or rate > self.rate:
            self.adopt(rate, rate / _GENTLE_CUT, min(self.pause, cycle / 12))

    def observed(self, now: float) -> float:
        """The rate at which an unpaced site has been serving; 0 if it is too soon to say."""
        if self._served < 3 * _ENOUGH:
            return 0
        return min(self._served / max(now - self._since, 0.01), FASTEST)

    def slow_to(self, rate: float) -> None:
        self.adopt(rate * _GENTLE_CUT, rate, 0)

    def adopt(self, rate: float, ceiling: float, pause: float) -> None:
        self.rate, self.ceiling, self.pause = rate, ceiling, pause
        self._served, self._since, self._progress, self._haste = 0, inf, 0, 1
        self._restart = None

    def _restart_at(self, served: float, seconds: float, pause: float) -> None:
        self.adopt(min(max(served / seconds, _RESTART_FLOOR), FASTEST), inf, pause)
        self._restart = served, seconds

    def _creep(self, elapsed: float) -> None:
        period = max(10 + 20 * self.pause, 150 / self.ceiling)
        self._progress += self._haste * elapsed / period
        beyond = max(self._progress - 1, 0)
        self.rate = self.ceiling * (
            _GENTLE_CUT + (1 - _GENTLE_CUT) * self._progress + 4 * beyond**3
        )
