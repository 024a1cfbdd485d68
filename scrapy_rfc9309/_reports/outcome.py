"""The totals of a crawl: its finish reason, and which origins got in its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._base.requests import Kind, OutgoingRequest
from .._events import (
    Answered,
    Delivered,
    GaveUp,
    LeftQueued,
    LeftWaiting,
    Outage,
    Paused,
    Sent,
    Stopped,
)

#: The finish reason for each way of getting no page. Of equals, the first is given.
LOCKOUTS = {
    "unreachable": "robots_unreachable",
    "given up": "origin_paused",
    "blocked": "site_blocked",
    "disallowed": "robots_disallowed",
    "reserved": "robots_disallowed",
}
_GIVING_UP = (LOCKOUTS["unreachable"], LOCKOUTS["given up"])
_ORIGINS_KEPT, _ORIGINS_SHOWN, _FINGERPRINTS_KEPT = 10_000, 10, 100_000
_SERVED_MARK = "rfc9309.served"


class Outcome:
    def __init__(
        self, jobdir: str | None, enforcing: bool, fingerprint: Callable[[OutgoingRequest], str]
    ) -> None:
        self._enforcing, self._fingerprint = enforcing, fingerprint
        #: Requests that ended in a response, other than a block.
        self.responses = 0
        #: Requests that ended in a download error.
        self.errors = 0
        self._pages = self._missing = self.left_queued = 0
        self._failures: Counter[str] = Counter()  # by finish reason
        # An errback may send a request again. These count once, by their last outcome.
        self._given_up: dict[str, str] = {}
        self._origins: dict[str, Counter[str]] = {}
        # A resumed job may have only forbidden requests left, and is not shut out for that.
        self._mark = Path(jobdir, _SERVED_MARK) if jobdir else None
        self._served_before = bool(self._mark and self._mark.exists())
        #: The pages of the earlier runs of a job that they left unfinished.
        self.earlier_pages = 0
        with suppress(OSError, ValueError):
            self.earlier_pages = max(int(self._mark.read_text()), 0) if self._mark else 0

    def on_stopped(self, event: Stopped) -> None:
        self._fail(event.request, event.verdict)

    def on_gave_up(self, event: GaveUp) -> None:
        self._fail(event.request, "given up")

    def on_delivered(self, event: Delivered) -> None:
        if self._given_up:
            self._forget(self._fingerprint(event.request))
        if event.blocked:
            self._add(event.request.origin, "blocked")
            self._failures[LOCKOUTS["blocked"]] += 1
            return
        self.responses += 1
        self._pages += event.status < 400
        self._missing += event.status in (404, 410)

    def on_left_waiting(self, event: LeftWaiting) -> None:
        backlog = event.backlog
        self.left_queued += backlog.requests * event.kept
        if event.outcome:
            self._failures[LOCKOUTS[event.outcome]] += backlog.requests
        self._add(backlog.origin, "still waiting at the close", backlog.requests)

    def on_left_queued(self, event: LeftQueued) -> None:
        for each in event.backlogs:
            self.left_queued += each.requests
            if not each.own:
                reason = LOCKOUTS["unreachable" if each.outage else "given up"]
                self._failures[reason] += each.requests
            self._add(each.origin, "left in the queue", each.requests)

    def on_outage(self, event: Outage) -> None:
        self._add(event.origin, "failed fetches of robots.txt")

    def on_sent(self, event: Sent) -> None:
        if event.spacing and event.spacing.gap:
            self._add(event.request.origin, f"sent {event.spacing.gap:g} s apart")
        elif event.rate:
            self._add(event.request.origin, "sent at a limited rate")

    def on_answered(self, event: Answered) -> None:
        if event.refused:
            self._add(event.request.origin, "refused by the site")

    def on_paused(self, event: Paused) -> None:
        if event.began:
            self._add(event.origin, "pauses")

    def lockout(self) -> str | None:
        """Return the finish reason of a crawl that got no page, unless most were just missing."""
        failures = self._failures
        if self._pages or failures.total() < max(self._missing, 1):
            return None
        reason = max(LOCKOUTS.values(), key=failures.__getitem__)
        return None if self._served_before and reason != "site_blocked" else reason

    def share_given_up(self) -> tuple[int, int]:
        """Return how many requests were given up, and how many there were."""
        others = self.responses + self.errors + self.earlier_pages
        return sum(self._failures[each] for each in _GIVING_UP), self._failures.total() + others

    def mostly_given_up(self) -> str | None:
        """Return the finish reason of a crawl that gave up more than half of its requests."""
        given_up, total = self.share_given_up()
        return max(_GIVING_UP, key=self._failures.__getitem__) if 2 * given_up > total else None

    def summary(self) -> list[str]:
        ranked = sorted(self._origins.items(), key=lambda item: -item[1].total())
        lines = [
            f"{origin}: {', '.join(f'{count} {what}' for what, count in counts.items())}"
            for origin, counts in ranked[:_ORIGINS_SHOWN]
        ]
        if len(ranked) > _ORIGINS_SHOWN:
            lines.append(f"and {len(ranked) - _ORIGINS_SHOWN} more")
        return lines

    def close(self, queued: int | None) -> None:
        if self._mark and (self._pages or self._served_before):
            self._mark.write_text(str(self.earlier_pages + self._pages if queued else 0))

    def _fail(self, request: OutgoingRequest, what: str) -> None:
        self._add(request.origin, what)
        if request.kind is not Kind.PAGE or not self._enforcing:
            return
        self._failures[reason := LOCKOUTS[what]] += 1
        if reason in _GIVING_UP and len(self._given_up) < _FINGERPRINTS_KEPT:
            self._forget(fingerprint := self._fingerprint(request))
            self._given_up[fingerprint] = reason

    def _forget(self, fingerprint: str) -> None:
        if reason := self._given_up.pop(fingerprint, None):
            self._failures[reason] -= 1

    def _add(self, origin: str, what: str, amount: int = 1) -> None:
        if origin not in self._origins:
            if len(self._origins) >= _ORIGINS_KEPT:
                origin = "other origins"
            self._origins.setdefault(origin, Counter())
        self._origins[origin][what] += amount
