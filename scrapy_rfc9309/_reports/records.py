"""The records of the audit log. docs/audit-log.md describes them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from .._base.clock import Clock
from .._events import (
    Answered,
    Controlled,
    Decided,
    Dropped,
    Fetched,
    GaveUp,
    LeftWaiting,
    Paused,
    QuotaUsed,
    Sent,
)
from .._requests import Kind, OutgoingRequest
from .._rules.parser import ROBOTS_PATH
from .._rules.status import FetchError, Meaning, meaning_of
from .._throttle.own.entries import Entry
from .._throttle.own.matching import CounterName
from ..exceptions import UsageReserved
from .audit.writer import AuditError, AuditLog

_FASTEST, _DEAREST = 1e9, 10**10
_LONGEST_PACE = 60  # seconds


class AuditRecords:
    """The run's first record is written late, so that a crawl which fails at start leaves none."""

    def __init__(
        self,
        path: Path,
        clock: Clock,
        describe_run: Callable[[], dict[str, Any]],
        fingerprint: Callable[[OutgoingRequest], str],
        failed: Callable[[AuditError], None],
    ) -> None:
        self._path, self._clock, self._fingerprint = path, clock, fingerprint
        self._describe_run, self._failed = describe_run, failed
        self.log: AuditLog | None = None
        self._ended = False
        self._entries: dict[Entry, int] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise AuditError(
                f"The audit log {path} (RFC9309_AUDIT_LOG) cannot be written: {error.strerror}"
            ) from None

    def open(self) -> None:
        self._guarded(lambda log: None)

    def close(self, **fields: Any) -> None:
        if self.log:
            self._write("close", **fields)
            with suppress(OSError):
                self.log.close()
        self._ended = True

    def on_fetched(self, event: Fetched) -> None:
        result, digest = event.result, None
        fields: dict[str, Any] = {"origin": event.origin, "status": result.status, "age": event.age}
        if isinstance(result, FetchError):
            fields |= {"result": "unreachable", "cause": result.cause}
        elif meaning_of(result.status) is Meaning.RULES:
            digest = self._guarded(lambda log: log.write_body(result.body, self._clock.now()))
            fields |= {"result": "rules", "sha256": digest, "truncated": result.truncated}
            fields["revalidated"] = result.revalidated
        else:
            fields["result"] = "no_rules"
        kind = "fetch" if event.path == ROBOTS_PATH else "tdmrep"
        self._write(kind, **fields, redirects=event.redirects)

    def on_decided(self, event: Decided) -> None:
        decision, error = event.decision, event.error
        usage = (
            {"purpose": error.purpose, "source": error.source}
            if isinstance(error, UsageReserved)
            else {}
        )
        self._write(
            "decision",
            **self._identified(event.request),
            agent=event.request.agent,
            verdict=event.verdict,
            group=decision.group,
            rule=decision.rule,
            line=decision.line,
            override=decision.override,
            reason=decision.reason,
            withheld=event.withheld or None,
            **usage,
        )

    def on_sent(self, event: Sent) -> None:
        spacing = event.spacing
        owed = {"gap": spacing.gap, "clock": spacing.clock} if spacing and spacing.gap else {}
        pace = _pace(event)
        rate = float(f"{pace:.4g}") if 0 < pace < _FASTEST else None
        counted = self._counted(event) if event.limits else {}
        self._write("send", event.at, **_about(event.request), **owed, rate=rate, **counted)

    def on_answered(self, event: Answered) -> None:
        request = event.request
        flags = {name: getattr(event, name) or None for name in ("blocked", "refused", "cached")}
        # A browser's latency is known only once its page has loaded.
        timed = request.via == "http" and not event.cached
        latency = request.source.meta.get("download_latency") if timed else None
        took = round(latency, 3) if isinstance(latency, float) and latency >= 0 else None
        self._write(
            "response", **self._identified(request), status=event.status, latency=took, **flags
        )

    def on_dropped(self, event: Dropped) -> None:
        self._write("dropped", **self._identified(event.request))

    def on_paused(self, event: Paused) -> None:
        seconds = round(event.until - event.at, 3)
        self._write("pause", event.at, **_scoped(event), seconds=seconds, cause=event.cause)

    def on_quota_used(self, event: QuotaUsed) -> None:
        self._write("quota", **_scoped(event), seconds=round(event.seconds, 3), limit=event.limit)

    def on_controlled(self, event: Controlled) -> None:
        self._write("control", **event._asdict())

    def on_gave_up(self, event: GaveUp) -> None:
        self._write("give_up", **self._identified(event.request), cause=event.error.cause)

    def on_left_waiting(self, event: LeftWaiting) -> None:
        backlog = event.backlog
        left = max(backlog.until - self._clock.now(), 0)
        self._write(
            "queued" if event.kept else "waiting",
            origin=backlog.origin,
            outcome=None if event.kept else event.outcome,
            requests=backlog.requests,
            cause=backlog.cause,
            seconds=round(left, 3) if left < inf else None,
        )

    def _counted(self, event: Sent) -> dict[str, Any]:
        """An entry is written once, and a request gives only the entry's number and its counter."""
        counters = {}
        matches = (name.match for name, _, _ in event.limits if isinstance(name, CounterName))
        for entry, value in matches:
            if entry not in self._entries:
                number = self._entries[entry] = len(self._entries)
                self._write("limit", event.at, number=number, name=entry.name, entry=entry.given)
            counters[self._entries[entry]] = "" if value == event.request.origin else value
        cost = None if event.cost == 1 else min(event.cost, _DEAREST)
        return {"limits": {str(number): each for number, each in counters.items()}, "cost": cost}

    def _identified(self, request: OutgoingRequest) -> dict[str, Any]:
        source = request.source
        # The source of a subresource is its page, and that of a scraping API's page is the call.
        is_source = request.kind is Kind.PAGE and request.site_url == source.url
        method = source.method if is_source and source.method != "GET" else None
        return _about(request) | {"method": method, "fingerprint": self._fingerprint(request)}

    def _write(self, kind: str, at: float = 0, /, **fields: Any) -> None:
        self._guarded(lambda log: log.write(kind, at or self._clock.now(), **fields))

    def _guarded(self, write: Callable[[AuditLog], Any]) -> Any:
        if self._ended:
            return None
        try:
            if self.log is None:
                self.log = AuditLog(self._path, self._clock.now(), **self._describe_run())
            return write(self.log)
        except AuditError as error:
            self._ended = True
            self._failed(error)


def _pace(event: Sent) -> float:
    """Return the tightest rate in force. A limit for an hour or a day spaces no requests."""
    windows = [(requests / seconds, seconds) for _, requests, seconds in event.limits if seconds]
    if not any(rate == event.rate and seconds > _LONGEST_PACE for rate, seconds in windows):
        return event.rate
    return min((rate for rate, seconds in windows if seconds <= _LONGEST_PACE), default=0)


def _about(request: OutgoingRequest) -> dict[str, Any]:
    return {
        "origin": request.origin,
        "url": request.site_url,
        "via": request.via,
        "subresource": request.kind is Kind.SUBRESOURCE or None,
    }


def _scoped(event: Paused | QuotaUsed) -> dict[str, str | None]:
    return {"origin": event.origin, "scope": None if event.scope == event.origin else event.scope}
