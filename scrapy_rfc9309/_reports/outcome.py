"""How a running crawl's requests have ended, which gives its finish reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._events import Delivered, GaveUp, LeftWaiting, Stopped
from .._requests import Kind, OutgoingRequest
from . import ends

_FAILURES_KEPT = 100_000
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

    def close(self, queued: int | None) -> None:
        pages = self.ends[ends.SERVED]
        if self._mark and (pages or self._job_had_pages):
            self._mark.write_text(str(self.earlier_pages + pages if queued else 0))

    def _not_sent(self, request: OutgoingRequest, end: str) -> None:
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
