"""What an audit log says of one run."""

from __future__ import annotations

from typing import Any

from .reader import Record

FORBIDDING = ("disallowed", "reserved", "unreachable")


def is_page(response: Record) -> bool:
    served = 200 <= response["status"] < 300 and not response.get("blocked")
    return served and not response.get("subresource")


def is_for_robots_txt(record: Record) -> bool:
    url: str = record.get("url", "")
    return url.endswith("/robots.txt") and url.count("/") == 3


class Run:
    def __init__(self, number: int, log: str, line: int, start: Record) -> None:
        self.number, self.log, self.line = number, log, line
        #: The number of its crawl, as `group_runs` sets it.
        self.crawl = 0
        self.spider: str = start.get("spider", "")
        self.user_agent: str | None = start.get("user_agent")
        self.overrides: Any = start.get("overrides")
        self.purposes: list[str] = start.get("purposes", [])
        self.agents: dict[str, None] = {}
        #: Older releases wrote no `response` records.
        self.responses = bool(start.get("responses"))
        #: Nor fingerprints, rates, or what was waiting at the close.
        self.fingerprints = bool(start.get("fingerprints"))
        self.earlier_pages: int = max(start.get("earlier_pages", 0), 0)
        self.jobdir = bool(start.get("jobdir"))
        self.trial = Trial() if start.get("mode") == "observe" else None
        self.started: float = start["time"]
        #: Until the run closes, the time of its last record.
        self.ended = self.started
        self.closed = False
        #: Whether a whole run of the same spider began after this one had ended.
        self.superseded = False
        #: Whether such a run got pages from an origin of this one, which was killed.
        self.mended = False
        #: Whether the report has any of its records about an origin, and any about a request.
        self.has_records = self.has_requests = False
        #: What its persistent queue had at the close, and the last run to go on with that queue.
        self.queued: int | None = None
        self.successor: Run | None = None
        self.reason = ""
        #: As the closing record counts them, with error pages; and the 2xx responses alone.
        self.pages = self.served = 0
        self.lockout: str | None = None
        self._kept = self._errors = 0

    @property
    def got_pages(self) -> bool:
        """At any origin, whether or not the report is about that one."""
        # The closing record also counts a redirect that a callback takes as its page.
        return not self.lockout and (self._kept > 0 or self.pages > self._errors)

    @property
    def unfinished(self) -> bool:
        """Whether it is still going or was killed, and no later run has mended that."""
        return not (self.closed or self.mended or (self.superseded and not self.has_requests))

    def follows(self, other: Run) -> bool:
        return self is not other and self.spider == other.spider and self.started >= other.ended

    def offer_successor(self, other: Run) -> None:
        """`other` seems to work on the same job, so it may have a later word on the queue."""
        later = (other.ended, other.number) > ((last := self.successor or self).ended, last.number)
        apart = self.jobdir and other.started < self.ended  # a JOBDIR has one run at a time
        if later and not apart and other.spider == self.spider and other.queued is not None:
            self.successor = other

    def count_pages(self, record: Record) -> None:
        """Take any record, also one of an origin that the report leaves out."""
        if record.get("subresource") or is_for_robots_txt(record):
            return
        if record["type"] == "response" and not record.get("blocked"):
            self._kept += is_page(record) or record["status"] == 304
            self._errors += record["status"] >= 400
        elif record.get("withheld") and not self.trial:
            self._kept -= 1

    def add(self, record: Record) -> None:
        """Take a record that is about an origin."""
        self.has_records = True
        if record["type"] == "decision":
            for token in record.get("agent", ()):
                self.agents[token] = None
        elif record["type"] == "response" and record.get("via") in ("http", "browser"):
            self.responses = True
            self.served += is_page(record)
        if self.trial:
            self.trial.add(record)

    def close(self, record: Record) -> None:
        self.closed, self.ended = True, record["time"]
        self.reason, self.lockout = record["reason"], record.get("lockout")
        self.pages, self.queued = record.get("pages", 0), record.get("queued")

    def encode(self) -> dict[str, Any]:
        """Return the run as `report --format json` has it."""
        return {
            "log": self.log,
            "spider": self.spider,
            "started": self.started,
            "overrides": self.overrides,
            "ended": self.ended,
            "reason": self.reason,
            "pages": self.pages if self.closed else self.served,
            "lockout": self.lockout,
            "served": self.served if self.responses else None,
            "finished": self.closed,
            "queued": self.queued,
            "user_agent": self.user_agent,
            "agents": list(self.agents),
            "purposes": self.purposes,
            "mode": "observe" if self.trial else "enforce",
            "if_enforced": self.trial.encode() if self.trial else None,
        }


class Trial:
    """What enforcing would have changed in a run that only observed."""

    def __init__(self) -> None:
        self._forbidden: set[int] = set()
        self._open: dict[str, bool] = {}  # by origin: whether any URL was allowed
        self._last_turns: dict[tuple[str, str | None], float] = {}  # by origin and clock
        self._last_send = 0.0
        self._held: tuple[float, str | None] = 0, None

    def would_forbid(self, send: Record) -> bool:
        return hash(send.get("url")) in self._forbidden

    def held_until(self, time: float, name: str) -> None:
        """One of the project's own limits would have kept the last request back until `time`."""
        if time > self._held[0]:
            self._held = time, name

    def add(self, record: Record) -> None:
        origin, url, time = record["origin"], hash(record.get("url")), record["time"]
        if record["type"] == "decision":
            forbidden = record["verdict"] in FORBIDDING
            if forbidden:
                self._forbidden.add(url)
            # robots.txt itself is allowed even where nothing else is.
            if not is_for_robots_txt(record):
                self._open[origin] = self._open.get(origin, False) or not forbidden
        elif record["type"] == "send":
            self._last_send = max(self._last_send, time)
            if record.get("gap") and url not in self._forbidden:
                clock = origin, record.get("clock")
                before = self._last_turns.get(clock)
                turn = time if before is None else max(time, before + record["gap"])
                self._last_turns[clock] = turn

    def encode(self) -> dict[str, Any]:
        # Origins are crawled side by side, so the slowest sets the end.
        slowest = max(self._last_turns, key=self._last_turns.__getitem__, default=None)
        longer = round(max(self._last_turns[slowest] - self._last_send, 0), 1) if slowest else 0
        held = round(max(self._held[0] - self._last_send, 0), 1)
        return {
            "forbidden_urls": len(self._forbidden),
            "closed_origins": [origin for origin, is_open in self._open.items() if not is_open],
            "longer_by_seconds": longer,
            "slowest_origin": slowest[0] if slowest and longer else None,
            "limits_longer_by_seconds": held if self._held[1] else None,
            "slowest_limit": self._held[1] if held else None,
        }
