"""What an audit log says of one origin."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from math import inf
from sys import intern
from typing import Any

from . import outcomes
from .reader import Record
from .runs import FORBIDDING, Run, is_page

_VERDICTS = {
    "allowed": 0,
    "bypassed": outcomes.BYPASSED,
    "disallowed": outcomes.DISALLOWED,
    "reserved": outcomes.RESERVED,
    "unreachable": outcomes.UNREACHABLE,
}
_COUNTS = (*_VERDICTS, "given_up", "sent", "urls", "blocked", "lost")
_RULES_SHOWN = 5


class Origin:
    """Compact, because a broad crawl has a hundred thousand of these."""

    __slots__ = (*_COUNTS, "_events", "_extra", "name", "ok", "pages", "robots", "sends")

    def __init__(self, name: str) -> None:
        self.name, self.robots = name, "not fetched"
        self.allowed = self.bypassed = self.disallowed = self.reserved = self.unreachable = 0
        self.given_up = self.sent = self.urls = self.blocked = self.lost = 0
        #: Responses with status 200, apart so that most origins need no table of statuses.
        self.ok = 0
        #: None if no run that came here recorded its responses.
        self.pages: int | None = None
        self.sends = array("d")
        self._events = array("q")
        self._extra: dict[Any, Any] | None = None

    def add(self, record: Record, run: Run) -> None:
        kind, time = record["type"], record["time"]
        if run.responses and self.pages is None:
            self.pages = 0
        if kind == "send" and record.get("via", "http") in ("http", "browser"):
            self.sent += 1
            self.sends.append(time)
            if record.get("gap"):
                self._keep((record.get("clock"), record["gap"]), _times).append(time)
        elif kind == "decision" and record["verdict"] in _VERDICTS:
            self._add_decision(record, run)
        elif kind == "response" and record.get("via") in ("http", "browser"):
            self._add_response(record)
        elif kind == "dropped":
            self._note(record, 0)
        elif kind == "give_up":
            self.given_up += 1
            self._keep("stopped", _times).append(time)
            self._note(record, outcomes.GIVEN_UP)
        elif kind in ("pause", "quota"):
            self._add_wait(record)
        elif kind == "queued":
            self._keep("queued", list).append((run, record))
        elif kind == "tdmrep":
            self._keep("last", Counter)["tdmrep"] = record.get("status")
        elif kind == "fetch":
            outcome = record.get("status") or record.get("cause") or "?"
            self.robots = intern(f"{outcome} ({record['result'].replace('_', ' ')})")

    def finish(self, in_order: bool) -> Counter[str]:
        """Settle the outcome of each URL, and return their counts."""
        counts = outcomes.count_urls(self._events, in_order)
        self.urls, self.blocked, self.lost = counts["urls"], counts["blocked"], counts["lost"]
        del self._events
        return counts

    def kept(self, key: str) -> Any:
        return (self._extra or {}).get(key, ())

    def pauses(self) -> list[tuple[float, float]]:
        """Return starts and ends. Workers report the same pause, so overlaps are merged."""
        merged: list[tuple[float, float]] = []
        for start, end in sorted(zip(self.kept("starts"), self.kept("ends"), strict=True)):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

    def queued(self) -> list[dict[str, Any]]:
        """Workers report the same requests, so only a spider's last word counts."""
        reports = sorted(self.kept("queued"), key=lambda pair: pair[1]["time"])
        last = {run.spider: record for run, record in reports if not run.superseded}
        return [
            {
                "spider": spider,
                "requests": record["requests"],
                "cause": record.get("cause"),
                "resume_at": record["time"] + record.get("seconds", 0),
            }
            for spider, record in last.items()
        ]

    def badness(self) -> tuple[int, ...]:
        failed = self.blocked + self.lost + self.unreachable + self.given_up
        failed += sum(each["requests"] for each in self.queued())
        failed += sum(n for status, n in dict(self.kept("statuses")).items() if status >= 500)
        forbidden = self.disallowed + self.reserved + len(self.kept("starts"))
        return self.pages == 0 and failed + forbidden > 0, failed, forbidden, self.bypassed

    def encode(self) -> dict[str, Any]:
        """Return the origin as `report --format json` has it."""
        pauses, (required, smallest) = self.pauses(), self._gaps()
        statuses = Counter(self.kept("statuses")) + Counter({200: self.ok})
        last, known = dict(self.kept("last")), self.pages is not None
        return {
            "origin": self.name,
            "robots_txt": self.robots,
            "allowed": self.allowed,
            "disallowed": self.disallowed,
            "unreachable": self.unreachable,
            "given_up": self.given_up,
            "bypassed": self.bypassed,
            "sent": self.sent,
            "pauses": len(pauses),
            "paused_seconds": round(sum(end - start for start, end in pauses), 3),
            "required_gap": required,
            "smallest_gap": smallest,
            "refusing_rules": [
                {"rule": rule, "line": line, "override": override, "refused": count}
                for (rule, line, override), count in self._commonest("rules")
            ],
            "overrides": [
                {"override": name, "reason": reason, "decided": count}
                for (name, reason), count in Counter(self.kept("overrides")).items()
            ],
            "urls": self.urls,
            "pages": self.pages,
            "statuses": {str(status): count for status, count in statuses.most_common()},
            "blocked": self.blocked if known else None,
            "lost": self.lost if known else None,
            "reserved": self.reserved,
            "withheld": last.get("withheld", 0),
            "reservations": [
                {"purpose": purpose, "source": source, "rule": rule, "line": line, "reserved": n}
                for (purpose, source, rule, line), n in self._commonest("reservations")
            ],
            "tdmrep_status": last.get("tdmrep"),
            "pause_cause": last.get("cause"),
            "scope": last.get("scope"),
            "quotas_used_up": last.get("quotas", 0),
            "quota_limit": last.get("limit"),
            "queued": self.queued(),
        }

    def _add_decision(self, record: Record, run: Run) -> None:
        verdict, override, line = record["verdict"], record.get("override"), record.get("line")
        setattr(self, verdict, getattr(self, verdict) + 1)
        awaited = run.responses and verdict not in FORBIDDING
        self._note(record, _VERDICTS[verdict] | (outcomes.UNANSWERED if awaited else 0), True)
        if verdict in FORBIDDING:
            self._keep("stopped", _times).append(record["time"])
        if verdict == "disallowed":
            rule = intern(record.get("rule") or record.get("reason") or "")
            self._keep("rules", Counter)[rule, line, override] += 1
        elif verdict == "reserved":
            key = record.get("purpose"), record.get("source"), record.get("rule"), line
            self._keep("reservations", Counter)[key] += 1
        if record.get("withheld"):
            self._keep("last", Counter)["withheld"] += 1
        if override:
            self._keep("overrides", Counter)[override, record.get("reason")] += 1

    def _add_response(self, record: Record) -> None:
        status, blocked = record["status"], record.get("blocked")
        self.pages = (self.pages or 0) + is_page(record)
        if status == 200:
            self.ok += 1
        else:
            self._keep("statuses", Counter)[status] += 1
        if blocked:
            # At the time of a send, so that a timeline colours a bar and does not add one.
            self._keep("turned away", _times).append(
                self.sends[-1] if self.sends else record["time"]
            )
        self._note(record, outcomes.RESPONSE | (outcomes.BLOCKED if blocked else 0), True)

    def _add_wait(self, record: Record) -> None:
        last = self._keep("last", Counter)
        for name in record.keys() & {"cause", "limit", "scope"}:
            last[name] = record[name]
        if record["type"] == "quota":
            last["quotas"] += 1
        else:
            self._keep("starts", _times).append(record["time"])
            self._keep("ends", _times).append(record["time"] + record["seconds"])

    def _note(self, record: Record, flags: int, may_be_page: bool = False) -> None:
        if may_be_page and not record.get("subresource"):
            flags |= outcomes.PAGE
        url = record.get("url") or str(len(self._events))
        outcomes.note(self._events, record["time"], url, flags)

    def _keep(self, key: Any, make: Any) -> Any:
        if self._extra is None:
            self._extra = {}
        return self._extra[key] if key in self._extra else self._extra.setdefault(key, make())

    def _commonest(self, key: str) -> list[tuple[Any, int]]:
        return Counter(self.kept(key)).most_common(_RULES_SHOWN)

    def _gaps(self) -> tuple[float, float | None]:
        """Return the required and the smallest observed gap, where the margin is thinnest."""
        pairs = [
            (key[1], _smallest_gap(times))
            for key, times in (self._extra or {}).items()
            if isinstance(key, tuple)
        ]
        required, smallest = min(
            pairs or [(0, _smallest_gap(self.sends))], key=lambda pair: pair[1] - pair[0]
        )
        return required, None if smallest == inf else round(smallest, 3)


def _times() -> array[float]:
    return array("d")


def _smallest_gap(times: Iterable[float]) -> float:
    return min((later - earlier for earlier, later in pairwise(sorted(times))), default=inf)
