"""What is known of one origin's robots.txt, and for how long (RFC 9309 §2.3.1.4, §2.4)."""

from __future__ import annotations

import zlib
from dataclasses import replace
from math import inf

from .status import FetchError, RobotsFile

_LONG_OUTAGE = 30 * 86400
_LONGEST_POSTPONEMENT = 86400
_FIRST_GAP = 2.0
_COMPRESSED_FROM = 8192  # bytes; many sites answer with a whole HTML page


class RobotsState:
    __slots__ = (
        "_compressed",
        "copy",
        "counts_as_absent",
        "downloads_to_fail",
        "due_at",
        "failed_at",
        "failing_since",
        "failure",
        "fetched_at",
        "looked_up",
        "parsed",
        "replayable",
    )

    def __init__(self) -> None:
        #: The last good copy. Read its text from `body`.
        self.copy: RobotsFile | None = None
        self.fetched_at = -inf
        self.failure: FetchError | None = None  # of the latest fetch
        self.failed_at = -inf
        self.failing_since = inf
        #: If the host seems dead, how many more downloads fail before it is asked again.
        self.downloads_to_fail = inf
        self.counts_as_absent = False  # It has been unreachable for 30 days.
        self.due_at = -inf  # when to ask again
        self.looked_up = False  # the store and the HTTP cache have been searched for it
        #: An earlier crawl got an answer. That is enough for pages which the HTTP cache has.
        self.replayable = False
        #: The usage preferences that have been read from this copy.
        self.parsed: dict[object, object] | None = None
        self._compressed = b""

    @property
    def body(self) -> bytes:
        if self._compressed:
            return zlib.decompress(self._compressed)
        return self.copy.body if self.copy else b""

    @property
    def size_bytes(self) -> int:
        held = (self.copy, self.failure and self.failure.response)
        return len(self._compressed) + sum(len(each.body) for each in held if each)

    @property
    def known(self) -> bool:
        """Whether there is something to go by, even if it is out of date."""
        return self.copy is not None or self.counts_as_absent

    def succeed(self, copy: RobotsFile, fetched_at: float, ttl: float) -> None:
        self._compressed, self.parsed = b"", None
        if len(copy.body) >= _COMPRESSED_FROM:
            self._compressed, copy = zlib.compress(copy.body, 1), replace(copy, body=b"")
        self.copy, self.fetched_at, self.due_at = copy, fetched_at, fetched_at + copy.lifetime(ttl)
        self.failure, self.failing_since, self.counts_as_absent = None, inf, False
        self.downloads_to_fail = inf

    def fail(self, failure: FetchError, now: float, gap: float) -> None:
        """Ask again after `gap` seconds, or later if the site has said so."""
        self.failure, self.failing_since = failure, min(self.failing_since, now)
        self.failed_at = now
        self.due_at = now + max(gap, failure.retry_after or 0)
        self.counts_as_absent = self.copy is None and now - self.failing_since >= _LONG_OUTAGE
        self.downloads_to_fail = inf

    def doubled_gap(self, now: float) -> float:
        """Return 2, 4, 8 and so on, as an outage goes on."""
        return max(now - self.failing_since, 0) + _FIRST_GAP

    def postponed_until(self, now: float) -> float:
        """When to try again for requests that can stay queued.

        The wait doubles. With a fixed one, a few failing origins would take turns at keeping the
        crawl open for ever.
        """
        return max(self.due_at, now + min(now - self.failing_since, _LONGEST_POSTPONEMENT))

    def worth_waiting(self, longest_wait: float, max_pause: float) -> bool:
        """Whether the next fetch falls within `longest_wait` seconds of the first failure.

        A Retry-After above `max_pause` is not waited for either.
        """
        failure = self.failure
        if failure is None or failure.permanent or (failure.retry_after or 0) > max_pause:
            return False
        return self.due_at <= self.failing_since + longest_wait
