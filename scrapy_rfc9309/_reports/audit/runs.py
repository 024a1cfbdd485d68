"""What an audit log says of a run as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .. import ends
from .reader import Record


class Run:
    def __init__(self, number: int, log: str, line: int, start: Record) -> None:
        self.number, self.log, self.line, self.start = number, log, line, start
        self.spider: str = start.get("spider", "")
        self.trial = start.get("mode") == "observe"
        #: Release 0.1.0 wrote no `response` records.
        self.has_responses = bool(start.get("responses"))
        self.started: float = start["time"]
        #: Until the run closes, the time of its last record.
        self.stopped = self.started
        #: Its closing record, or empty.
        self.close: Record = {}
        #: The number of its crawl.
        self.crawl = 0
        #: Whether it has a record about one of the report's origins.
        self.has_records = False
        self.agents: dict[str, None] = {}
        #: Its responses at all origins, also those that the report leaves out.
        self.responses: ends.Ends = Counter()

    @property
    def got_pages(self) -> bool:
        # The closing record counts error pages, and a redirect that a callback takes as its page.
        errors = ends.count(self.responses, (ends.MISSING, ends.CLIENT_ERROR, ends.SERVER_ERROR))
        got = self.responses[ends.SERVED] > 0 or self.close.get("pages", 0) > errors
        return got and not self.close.get("lockout")

    def columns(self) -> tuple[Any, ...]:
        """Return its row of the table `run`."""
        return (
            *(self.number, self.crawl, self.spider, self.started, self.stopped, bool(self.close)),
            *(self.trial, bool(self.start.get("jobdir")), self.close.get("queued")),
            *(self.has_responses, self.has_records, self.got_pages),
        )


def number_crawls(runs: Iterable[Run]) -> None:
    """A crawl is one run, or the runs of a spider that overlap in time. Older ones come first."""
    latest: dict[str, Run] = {}  # by spider, the run that stopped last
    for number, run in enumerate(sorted(runs, key=lambda run: run.started)):
        before = latest.get(run.spider)
        run.crawl = before.crawl if before and run.started < before.stopped else number
        if before is None or run.stopped >= before.stopped:
            latest[run.spider] = run
