"""The totals of a crawl: whether it was shut out, and which origins got in its way."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from .._base.requests import Kind
from .events import Answered, Decided, Delivered, GaveUp, LeftQueued, Outage, Paused, Sent, Stranded

#: The finish reason for each way of getting no page. Of equals, the first is given.
LOCKOUTS = {
    "unreachable": "robots_unreachable",
    "given up": "origin_paused",
    "blocked": "site_blocked",
    "disallowed": "robots_disallowed",
    "reserved": "robots_disallowed",
}
_ORIGINS_KEPT, _ORIGINS_SHOWN = 10_000, 10
_SERVED_MARK = "rfc9309.served"


class Outcome:
    def __init__(self, jobdir: str | None, enforcing: bool) -> None:
        self._enforcing = enforcing
        #: Requests that ended in a response, other than a block.
        self.responses = 0
        self._pages = self._missing = 0
        self._failures: Counter[str] = Counter()  # by finish reason
        self._origins: dict[str, Counter[str]] = {}
        # A resumed job may have only forbidden requests left, and is not shut out for that.
        self._mark = Path(jobdir, _SERVED_MARK) if jobdir else None
        self._served_before = bool(self._mark and self._mark.exists())

    def on_decided(self, event: Decided) -> None:
        if event.error:
            self._fail(event.request.origin, event.verdict, event.request.kind)

    def on_gave_up(self, event: GaveUp) -> None:
        self._fail(event.request.origin, "given up", event.request.kind)

    def on_delivered(self, event: Delivered) -> None:
        if event.blocked:
            self._fail(event.request.origin, "blocked", Kind.PAGE)
            return
        self.responses += 1
        self._pages += event.status < 400
        self._missing += event.status in (404, 410)

    def on_stranded(self, event: Stranded) -> None:
        self._failures[LOCKOUTS["unreachable" if event.outage else "given up"]] += 1
        self._add(event.origin, "still waiting at the close")

    def on_left_queued(self, event: LeftQueued) -> None:
        for each in event.backlogs:
            self._failures[LOCKOUTS["unreachable" if each.outage else "given up"]] += each.requests
            self._add(each.origin, "left in the queue", each.requests)

    def on_outage(self, event: Outage) -> None:
        self._add(event.origin, "failed fetches of robots.txt")

    def on_sent(self, event: Sent) -> None:
        if event.spacing and event.spacing.gap:
            self._add(event.request.origin, f"sent {event.spacing.gap:g} s apart")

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

    def summary(self) -> list[str]:
        ranked = sorted(self._origins.items(), key=lambda item: -item[1].total())
        lines = [
            f"{origin}: {', '.join(f'{count} {what}' for what, count in counts.items())}"
            for origin, counts in ranked[:_ORIGINS_SHOWN]
        ]
        if len(ranked) > _ORIGINS_SHOWN:
            lines.append(f"and {len(ranked) - _ORIGINS_SHOWN} more")
        return lines

    def close(self) -> None:
        if self._mark and self._pages:
            self._mark.touch()

    def _fail(self, origin: str, what: str, kind: Kind) -> None:
        self._add(origin, what)
        if kind is Kind.PAGE and (self._enforcing or what == "blocked"):
            self._failures[LOCKOUTS[what]] += 1

    def _add(self, origin: str, what: str, amount: int = 1) -> None:
        if origin not in self._origins:
            if len(self._origins) >= _ORIGINS_KEPT:
                origin = "other origins"
            self._origins.setdefault(origin, Counter())
        self._origins[origin][what] += amount
