"""When the next request may leave for one origin."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from .rate import RateFinder

_LONGEST_BACKOFF = 600.0
_LATE_TIMER = 0.01  # a learned rate may catch up by this much; Crawl-delay never does
_FORGIVEN_AFTER = 60.0
_FIRST_STRAIN, _MOST_STRAIN = 0.25, 1.0


class Spacing(NamedTuple):
    """The seconds that a request owes to the previous one on the same clock."""

    gap: float = 0.0
    clock: str = "*"


def is_refusal(status: int, retry_after: float | None) -> bool:
    return status == 429 or (status == 503 and retry_after is not None)


class Pace:
    """A `spacing` of None is for requests that honour only pauses, like a page's images."""

    __slots__ = (
        "_episode_at",
        "_next_at",
        "_starved_since",
        "_strain",
        "_streak",
        "_turns",
        "cause",
        "finder",
        "paused_until",
    )

    def __init__(self) -> None:
        self.paused_until = -inf
        self.cause = ""
        self.finder = RateFinder()
        self._turns: dict[str, float] = {}  # when each clock's last turn was taken
        self._next_at = -inf  # by the learned rate
        self._strain = 0.0  # a passing gap after bare 503s
        self._streak = 0  # episodes of refusal with nothing served between them
        self._episode_at = -inf
        self._starved_since = inf

    @property
    def interval(self) -> float:
        """The gap that the site's answers, rather than its robots.txt, call for."""
        return max(1 / self.finder.rate, self._strain)

    def ready_at(self, spacing: Spacing | None) -> float:
        if spacing is None:
            return self.paused_until
        return max(self.paused_until, self._next_at, self._turn_at(spacing))

    def _turn_at(self, spacing: Spacing) -> float:
        return self._turns.get(spacing.clock, -inf) + spacing.gap if spacing.gap else -inf

    def too_long(self, now: float, spacing: Spacing | None, max_pause: float) -> bool:
        """Whether a request would wait for an origin that serves nothing for over `max_pause`."""
        ready_at = self.ready_at(spacing)
        if ready_at <= now:
            return False
        if spacing and spacing.gap > max_pause and self._turn_at(spacing) > now:
            return True
        return ready_at - self._starved_since > max_pause

    def sent(self, now: float, spacing: Spacing | None) -> None:
        if self._starved_since < inf and now - self.ready_at(spacing) > _FORGIVEN_AFTER:
            self._starved_since, self._streak = inf, 0  # nobody was waiting meanwhile
        self.finder.sent(now)
        if spacing is None:
            return
        if spacing.gap:
            self._turns[spacing.clock] = now
        if interval := self.interval:
            on_time = now - self._next_at < _LATE_TIMER
            self._next_at = (self._next_at if on_time else now) + interval

    def postpone(self, until: float, spacing: Spacing | None = None) -> None:
        """Put off the next turn by the learned rate, or the one on the clock of `spacing`."""
        if spacing is None:
            self._next_at = max(self._next_at, until)
        elif until > self._turn_at(spacing):
            self._turns[spacing.clock] = until - spacing.gap

    def pause(self, now: float, seconds: float, cause: str) -> bool:
        """Return whether this lengthened the pause. Nothing shortens one."""
        if now + seconds <= max(self.paused_until, now):
            return False
        self.paused_until, self.cause = now + seconds, cause
        self._starved_since = min(self._starved_since, now)
        return True

    def answered(self, now: float, sent_at: float, status: int, retry_after: float | None) -> bool:
        """Take in a response. Return whether it began or lengthened a pause."""
        # Requests that left before an episode began say nothing new about it.
        news = sent_at > self._episode_at
        if is_refusal(status, retry_after):
            return self._refused(now, news, status, retry_after)
        if status == 503:
            self._strain = min(max(2 * self._strain, _FIRST_STRAIN), _MOST_STRAIN)
            self.postpone(now + self._strain)
            return False
        self._strain = self._strain * 0.7 if self._strain > 0.01 else 0
        self._starved_since = now if self.paused_until > now else inf
        if news:
            self._streak = 0
            self.finder.served(now)
        return False

    def _refused(self, now: float, news: bool, status: int, retry_after: float | None) -> bool:
        if news:
            self._episode_at = now
            self._streak += 1
        backoff = min(2.0 ** min(max(self._streak - 1, 0), 20), _LONGEST_BACKOFF)
        if retry_after is None:
            seconds, cause = backoff if news else 0, f"answered {status}"
        else:
            # "Retry-After: 0" must not make a tight loop.
            seconds = max(retry_after, min(backoff / 10, 1))
            cause = f"answered {status} with Retry-After"
        if news:
            self.finder.refused(now, seconds)
        return self.pause(now, seconds, cause)
