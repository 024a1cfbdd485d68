"""The totals of a running crawl: its finish reason, and which origins got in its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._base.requests import Kind, OutgoingRequest
from .._base.text import duration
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
from . import ends
from .phrases import counted

_ORIGINS_KEPT, _ORIGINS_SHOWN, _FAILURES_KEPT = 10_000, 10, 100_000
_SERVED_MARK = "rfc9309.served"


class Outcome:
    def __init__(
        self, jobdir: str | None, enforcing: bool, fingerprint: Callable[[OutgoingRequest], str]
    ) -> None:
        self._enforcing, self._fingerprint = enforcing, fingerprint
        #: Requests that ended in a response, other than a block.
        self.responses = 0
        self.left_queued = 0
        self.ends: ends.Ends = Counter()
        # By fingerprint. An errback may send a failed request again, which replaces its end.
        self._failures: dict[str, str] = {}
        # What happened at each origin, as a noun to count and the words that follow it.
        self._origins: dict[str, Counter[tuple[str, str]]] = {}
        self._mark = Path(jobdir, _SERVED_MARK) if jobdir else None
        self._job_had_pages = bool(self._mark and self._mark.exists())
        #: The pages of the earlier runs of a job that they left unfinished.
        self.earlier_pages = 0
        with suppress(OSError, ValueError):
            self.earlier_pages = max(int(self._mark.read_text()), 0) if self._mark else 0

    def on_stopped(self, event: Stopped) -> None:
        self._not_sent(event.request, event.verdict)

    def on_gave_up(self, event: GaveUp) -> None:
        self._not_sent(event.request, ends.GIVEN_UP)

    def on_delivered(self, event: Delivered) -> None:
        end = ends.end_of_response(event.request.site_url, event.status, event.blocked)
        if end == ends.BLOCKED:
            self._note(event.request.origin, "request", ends.WORDS[end])
        self.responses += not event.blocked
        # A redirect that nothing followed is the page that the callback asked for.
        self._ended(event.request, ends.SERVED if end == ends.REDIRECTED else end)

    def download_failed(self) -> None:
        self.ends[ends.LOST] += 1

    def on_left_waiting(self, event: LeftWaiting) -> None:
        backlog = event.backlog
        if event.kept:
            self.left_queued += backlog.requests
        if event.outcome:
            self.ends[event.outcome] += backlog.requests
        self._note(backlog.origin, "request", "still waiting at the close", backlog.requests)

    def on_left_queued(self, event: LeftQueued) -> None:
        for each in event.backlogs:
            self.left_queued += each.requests
            if not each.own:
                self.ends[ends.UNREACHABLE if each.outage else ends.GIVEN_UP] += each.requests
            self._note(each.origin, "request", "left in the queue", each.requests)

    def on_outage(self, event: Outage) -> None:
        self._note(event.origin, "failed attempt", "to fetch robots.txt")

    def on_sent(self, event: Sent) -> None:
        if event.spacing and event.spacing.gap:
            self._note(event.request.origin, "request", f"sent {duration(event.spacing.gap)} apart")
        elif event.rate:
            self._note(event.request.origin, "request", "sent at a limited rate")

    def on_answered(self, event: Answered) -> None:
        if event.refused:
            self._note(event.request.origin, "refusal")

    def on_paused(self, event: Paused) -> None:
        if event.began:
            self._note(event.origin, "pause")

    def lockout(self) -> str | None:
        """Return the finish reason of a crawl that was shut out and got no page."""
        return None if self.ends[ends.SERVED] else ends.lockout(self.ends, self._job_had_pages)

    def share_given_up(self) -> tuple[int, int]:
        """Return how many requests were given up, and how many there were."""
        return ends.count(self.ends, ends.NOT_SENT), ends.total(self.ends) + self.earlier_pages

    def mostly_given_up(self) -> str | None:
        """Return the finish reason of a crawl that gave up more than half of its requests."""
        if not ends.are_most(self.ends, ends.NOT_SENT, self.share_given_up()[1]):
            return None
        return ends.LOCKOUTS[max(ends.NOT_SENT, key=self.ends.__getitem__)]

    def summary(self) -> list[str]:
        ranked = sorted(self._origins.items(), key=lambda item: -item[1].total())
        lines = []
        for origin, counts in ranked[:_ORIGINS_SHOWN]:
            parts = (f"{counted(n, noun)} {words}".rstrip() for (noun, words), n in counts.items())
            lines.append(f"{origin}: {', '.join(parts)}")
        if len(ranked) > _ORIGINS_SHOWN:
            lines.append(f"and {counted(len(ranked) - _ORIGINS_SHOWN, 'more origin')}")
        return lines

    def close(self, queued: int | None) -> None:
        pages = self.ends[ends.SERVED]
        if self._mark and (pages or self._job_had_pages):
            self._mark.write_text(str(self.earlier_pages + pages if queued else 0))

    def _not_sent(self, request: OutgoingRequest, end: str) -> None:
        self._note(request.origin, "request", ends.WORDS[end])
        if request.kind is Kind.PAGE and self._enforcing:
            self._ended(request, end)

    def _ended(self, request: OutgoingRequest, end: str) -> None:
        self.ends[end] += 1
        if end in ends.FAILURES or self._failures:
            fingerprint = self._fingerprint(request)
            if earlier := self._failures.pop(fingerprint, None):
                self.ends[earlier] -= 1
            if end in ends.FAILURES and len(self._failures) < _FAILURES_KEPT:
                self._failures[fingerprint] = end

    def _note(self, origin: str, noun: str, words: str = "", amount: int = 1) -> None:
        if origin not in self._origins:
            if len(self._origins) >= _ORIGINS_KEPT:
                origin = "other origins"
            self._origins.setdefault(origin, Counter())
        self._origins[origin][noun, words] += amount
