"""What an audit log says of one origin."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from math import inf
from operator import itemgetter
from sys import intern
from typing import Any

from . import outcomes
from .outcomes import End
from .reader import Record
from .runs import FORBIDDING, Run, is_for_robots_txt, is_page

_VERDICTS = {
    "allowed": 0,
    "bypassed": outcomes.BYPASSED,
    "disallowed": outcomes.DISALLOWED,
    "reserved": outcomes.RESERVED,
    "unreachable": outcomes.UNREACHABLE,
}
_COUNTS = (*_VERDICTS, "given_up", "sent", "urls", "blocked", "lost", "failed")
_RULES_SHOWN = 5
_OF_WAITING = ("requests", "cause", "outcome")
_OF_CONTROL, _HEARD_WITHIN = ("action", "rate", "reason"), 2.0
_SLOW_RESPONSE, _LOWEST_RATE = 1.0, 1e-9


class Origin:
    """Compact, because a broad crawl has a hundred thousand of these."""

    __slots__ = (*_COUNTS, "_events", "_extra", "_paced", "name", "ok", "pages", "robots", "sends")

    def __init__(self, name: str) -> None:
        self.name, self.robots = name, "not fetched"
        self.allowed = self.bypassed = self.disallowed = self.reserved = self.unreachable = 0
        self.given_up = self.sent = self.urls = self.blocked = self.lost = 0
        #: The distinct requests that ended in one of `outcomes.FAILURES`.
        self.failed = 0
        #: Responses with status 200, apart so that most origins need no table of statuses.
        self.ok = 0
        #: None if no run that came here recorded its responses.
        self.pages: int | None = None
        self.sends = array("d")
        self._events = array("q")
        #: From the first send under a limit on, each one's time, clock, gap and rate.
        self._paced: array[float] | None = None
        self._extra: dict[Any, Any] | None = None

    def add(self, record: Record, run: Run) -> None:
        kind, time = record["type"], record["time"]
        if run.responses and self.pages is None:
            self.pages = 0
        if kind == "send" and record.get("via", "http") in ("http", "browser"):
            self.sent += 1
            self.sends.append(time)
            self._add_pace(record)
        elif kind == "decision" and record["verdict"] in _VERDICTS:
            self._add_decision(record, run)
        elif kind == "response" and record.get("via") in ("http", "browser"):
            self._add_response(record, run)
        elif kind == "dropped":
            self._note(record, run, End.DROPPED)
        elif kind == "give_up":
            self.given_up += 1
            self._keep("stopped", _times).append(time)
            self._note(record, run, outcomes.GIVEN_UP | End.GIVEN_UP)
        elif kind in ("pause", "quota"):
            self._add_wait(record)
        elif kind in ("queued", "waiting", "control"):
            self._keep(kind, list).append((run, record))
        elif kind == "tdmrep":
            self._keep("last", Counter)["tdmrep"] = record.get("status")
        elif kind == "fetch":
            outcome = record.get("status") or record.get("cause") or "?"
            self.robots = intern(f"{outcome} ({record['result'].replace('_', ' ')})")
            if (down := record["result"] == "unreachable") or self.kept("outages"):
                self._keep("outages", _times).extend((time, down))

    def take_events(self) -> array[int]:
        """Hand over the events, once all records are in."""
        events = self._events
        del self._events
        return events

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
        last = {run.spider: record for run, record in reports if not _is_done(run)}
        return [
            {
                "spider": spider,
                "requests": record["requests"],
                "cause": record.get("cause"),
                "resume_at": record["time"] + record.get("seconds", 0),
            }
            for spider, record in last.items()
        ]

    def forget_queued(self, last_seen: dict[Run, float]) -> None:
        """Drop what a run left queued, if another of its spider has sent requests here since."""
        if self._extra and "queued" in self._extra:
            self._extra["queued"] = [
                (run, record)
                for run, record in self._extra["queued"]
                if not any(
                    other is not run and other.spider == run.spider and time > record["time"]
                    for other, time in last_seen.items()
                )
            ]

    def waiting(self) -> list[dict[str, Any]]:
        """Return the requests that a stopped run left waiting, and that no queue has kept."""
        return [
            {"spider": run.spider, **{key: record.get(key) for key in _OF_WAITING}}
            for run, record in self.kept("waiting")
        ]

    def controls(self) -> list[dict[str, Any]]:
        """Return what operators did here. Each worker records a change as it hears of it."""
        changes: list[tuple[set[Run], dict[str, Any]]] = []
        for run, record in sorted(self.kept("control"), key=lambda pair: pair[1]["time"]):
            change = {key: record.get(key) for key in ("time", "seconds", *_OF_CONTROL)}
            runs, last = changes[-1] if changes else ({run}, change)
            same = all(change[key] == last[key] for key in _OF_CONTROL)
            if same and run not in runs and change["time"] - last["time"] < _HEARD_WITHIN:
                runs.add(run)
            else:
                changes.append(({run}, change))
        return [change for _, change in changes]

    def limits(self) -> list[tuple[float, float]]:
        """Return each time at which the limit changed, with its requests a second, or 0."""
        changes = groupby(self._each_paced(), key=itemgetter(3))
        return sorted((next(sends)[0], rate) for rate, sends in changes)

    def outages(self) -> list[tuple[float, float]]:
        """Return from when until when each failed fetch of robots.txt was the latest."""
        fetches = sorted(zip(self.kept("outages")[::2], self.kept("outages")[1::2], strict=True))
        return [(start, end) for (start, down), (end, _) in pairwise([*fetches, (inf, 0)]) if down]

    def badness(self) -> tuple[int, ...]:
        left = sum(each["requests"] for each in self.queued() + self.waiting())
        forbidden = self.disallowed + self.reserved + len(self.kept("starts"))
        troubled = left + forbidden + ("unreachable" in self.robots) > 0
        slowed = bool(self._paced or self.kept("latencies"))
        shut_out = self.pages == 0 and troubled
        return self.failed, shut_out, left, forbidden, self.bypassed, slowed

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
            "controls": self.controls(),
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
            "failed": self.failed,
            "waiting": self.waiting(),
            "lowest_rate": min(filter(None, (self._paced or ())[3::4]), default=None),
            "outages": int(sum(self.kept("outages")[1::2])),
            "slow_responses": len(latencies := self.kept("latencies")),
            "slow_seconds": round(sum(latencies), 3),
        }

    def _add_decision(self, record: Record, run: Run) -> None:
        verdict, override, line = record["verdict"], record.get("override"), record.get("line")
        setattr(self, verdict, getattr(self, verdict) + 1)
        end = End.UNANSWERED if run.responses else End.UNRECORDED
        if verdict in FORBIDDING:
            end = End.UNREACHABLE if verdict == "unreachable" else End.FORBIDDEN
        self._note(record, run, _VERDICTS[verdict] | end)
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

    def _add_response(self, record: Record, run: Run) -> None:
        status, blocked = record["status"], record.get("blocked")
        self.pages = (self.pages or 0) + is_page(record)
        if status == 200:
            self.ok += 1
        else:
            self._keep("statuses", Counter)[status] += 1
        end = _end_of(record)
        if blocked or end is End.SERVER_ERROR:
            # At the time of its send, so that a timeline colours a bar and does not add one.
            sent = record["time"] - record.get("latency", 0)
            place = bisect_right(self.sends, sent)
            at = self.sends[place - 1] if place else sent
            self._keep("turned away" if blocked else "server errors", _times).append(at)
        if record.get("latency", 0) >= _SLOW_RESPONSE:
            self._keep("latencies", _times).append(record["latency"])
        self._note(record, run, end | (outcomes.BLOCKED if blocked else 0))

    def _add_pace(self, send: Record) -> None:
        gap = send.get("gap", 0)
        if send.get("subresource") and not gap:  # it owes no delay, though the limit stands
            return
        rate = send.get("rate") or (1 / max(gap, _LOWEST_RATE) if gap > 0 else 0)
        if rate > 0 or self._paced:
            self._paced = self._paced or _times()
            rate = max(rate, _LOWEST_RATE) if rate > 0 else 0
            self._paced.extend((send["time"], hash(send.get("clock")), gap, rate))

    def _each_paced(self) -> Iterator[tuple[float, ...]]:
        return zip(*[iter(self._paced or ())] * 4, strict=True)

    def _add_wait(self, record: Record) -> None:
        last = self._keep("last", Counter)
        for name in record.keys() & {"cause", "limit", "scope"}:
            last[name] = record[name]
        if record["type"] == "quota":
            last["quotas"] += 1
        else:
            self._keep("starts", _times).append(record["time"])
            self._keep("ends", _times).append(record["time"] + record["seconds"])

    def _note(self, record: Record, run: Run, state: int) -> None:
        if not record.get("subresource"):
            state |= outcomes.PAGE
        request = record.get("url", "").partition("#")[0] or str(len(self._events))
        request = record.get("fingerprint", request)
        outcomes.note(self._events, record["time"], run.number, request, state)

    def _keep(self, key: Any, make: Any) -> Any:
        if self._extra is None:
            self._extra = {}
        return self._extra[key] if key in self._extra else self._extra.setdefault(key, make())

    def _commonest(self, key: str) -> list[tuple[Any, int]]:
        return Counter(self.kept(key)).most_common(_RULES_SHOWN)

    def _gaps(self) -> tuple[float, float | None]:
        """Return the required and the smallest observed gap, where the margin is thinnest."""
        turns: defaultdict[tuple[float, float], array[float]] = defaultdict(_times)
        for time, clock, gap, _ in self._each_paced():
            if gap:
                turns[clock, gap].append(time)
        pairs = [(gap, _smallest_gap(times)) for (_, gap), times in turns.items()]
        required, smallest = min(
            pairs or [(0, _smallest_gap(self.sends))], key=lambda pair: pair[1] - pair[0]
        )
        return required, None if smallest == inf else round(smallest, 3)


def _is_done(run: Run) -> bool:
    """Whether a later run has emptied the queue that this one left."""
    return run.successor is not None and not run.successor.queued


def _end_of(response: Record) -> End:
    status = response["status"]
    if response.get("blocked"):
        return End.REFUSED if response.get("refused") or status == 429 else End.BLOCKED
    if is_for_robots_txt(response):
        return End.ROBOTS_TXT
    if status < 400:
        return End.SERVED if status < 300 or status == 304 else End.REDIRECTED
    if status >= 500:
        return End.SERVER_ERROR
    return End.MISSING if status in (404, 410) else End.CLIENT_ERROR


def _times() -> array[float]:
    return array("d")


def _smallest_gap(times: Iterable[float]) -> float:
    return min((later - earlier for earlier, later in pairwise(sorted(times))), default=inf)
