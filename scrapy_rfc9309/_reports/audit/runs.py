"""What an audit log says of one crawl."""

from __future__ import annotations

from collections import Counter
from typing import Any

from .reader import Record

FORBIDDING = ("disallowed", "reserved", "unreachable")
_LOCKOUTS = {
    "blocked": "site_blocked",
    "unreachable": "robots_unreachable",
    "give_up": "origin_paused",
    "disallowed": "robots_disallowed",
    "reserved": "robots_disallowed",
}


def is_page(response: Record) -> bool:
    served = 200 <= response["status"] < 300 and not response.get("blocked")
    return served and not response.get("subresource")


class Run:
    def __init__(self, log: str, line: int, start: Record) -> None:
        self.log, self.line = log, line
        self.spider: str = start.get("spider", "")
        self.user_agent: str | None = start.get("user_agent")
        self.overrides: Any = start.get("overrides")
        self.purposes: list[str] = start.get("purposes", [])
        self.agents: dict[str, None] = {}
        #: Older releases wrote no `response` records.
        self.responses = bool(start.get("responses"))
        self.trial = Trial() if start.get("mode") == "observe" else None
        self.started: float = start["time"]
        #: Until the run closes, the time of its last record.
        self.ended = self.started
        self.closed = False
        #: Whether a whole run of the same spider began after this one had ended.
        self.superseded = False
        self.reason = ""
        #: As the closing record counts them, with error pages; and the 2xx responses alone.
        self.pages = self.served = 0
        self.lockout: str | None = None
        self.counts: Counter[str] = Counter()

    def add(self, record: Record) -> None:
        """Take a record that is about an origin."""
        kind = record["type"]
        if kind == "decision":
            kind = record["verdict"]
            for token in record.get("agent", ()):
                self.agents[token] = None
        elif kind == "response" and record.get("via") in ("http", "browser"):
            self.responses = True
            self.served += is_page(record)
            if not record.get("subresource") and not 300 <= record["status"] < 400:
                kind = "blocked" if record.get("blocked") else "answered"
        self.counts[kind] += 1
        if self.trial:
            self.trial.add(record)

    def close(self, record: Record) -> None:
        self.closed, self.ended = True, record["time"]
        self.reason, self.lockout = record["reason"], record.get("lockout")
        self.pages = record.get("pages", 0)

    def lockout_so_far(self) -> str | None:
        """Judge a run that has no closing record to say so."""
        counts = self.counts
        if counts["answered"] or self.superseded:
            return None
        if counts["blocked"]:
            return _LOCKOUTS["blocked"]
        worst = max(_LOCKOUTS, key=counts.__getitem__)
        may_yet_succeed = self.trial or counts["allowed"] or counts["bypassed"]
        return _LOCKOUTS[worst] if counts[worst] and not may_yet_succeed else None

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

    def add(self, record: Record) -> None:
        origin, url, time = record["origin"], hash(record.get("url")), record["time"]
        if record["type"] == "decision":
            forbidden = record["verdict"] in FORBIDDING
            if forbidden:
                self._forbidden.add(url)
            # robots.txt itself is allowed even where nothing else is.
            if not record.get("url", "").endswith("/robots.txt"):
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
        return {
            "forbidden_urls": len(self._forbidden),
            "closed_origins": [origin for origin, is_open in self._open.items() if not is_open],
            "longer_by_seconds": longer,
            "slowest_origin": slowest[0] if slowest and longer else None,
        }
