"""The lines of the log. Each thing is said once for an origin."""

from __future__ import annotations

import logging
import sys
from datetime import datetime, timezone
from math import inf

from .._base.clock import Clock
from .._base.log import Log
from .._base.table import Table
from .._base.text import duration
from .._events import (
    Backlog,
    Delivered,
    Fetched,
    GaveUp,
    LeftQueued,
    Outage,
    PolicyRead,
    Recovered,
    StillWaiting,
    Stopped,
)
from .._robots.rules.parser import visit_time_of
from .._robots.status import RobotsFile
from .._robots.usage import TDMREP_PATH, TdmRep
from .phrases import counted, per_second, span

_ORIGINS_SHOWN, _ORIGINS_REMEMBERED = 10, 50_000
_COURSES = {
    "old copy": "keeping to the last good copy, {again} (RFC 9309 §2.4)",
    "abandoned": "after 30 days of this, crawling as if there were none (RFC 9309 §2.3.1.4)",
    "holding": "holding its requests, {again} (RFC 9309 §2.3.1.4)",
    "failing": "giving up on its requests, {again} (RFC 9309 §2.3.1.4)",
    "keeping": "keeping its requests in the queue, {again} (RFC 9309 §2.3.1.4)",
}


class _Logged:
    __slots__ = ("__weakref__", "topics")

    def __init__(self, origin: str) -> None:
        self.topics: set[str] = set()


class LogLines:
    def __init__(self, log: Log, clock: Clock, by_hand: bool) -> None:
        self._log, self._clock, self._by_hand = log, clock, by_hand
        self._logged = Table(_Logged, lambda logged: 1, _ORIGINS_REMEMBERED)

    def on_fetched(self, event: Fetched) -> None:
        if event.path != TDMREP_PATH or not isinstance(event.result, RobotsFile):
            return
        body = event.result.body
        # Many sites answer any path with a page, which is no mistake worth a line.
        if body.lstrip()[:1] != b"<" and (problem := TdmRep.parse(body).problem):
            line = f"tdmrep.json states no preference: {problem}"
            self._once(event.origin, "tdmrep.json", logging.WARNING, line)

    def on_outage(self, event: Outage) -> None:
        course = _COURSES[event.course].format(again=f"asking again in {duration(event.retry_in)}")
        line = f"robots.txt {event.cause}; {course}"
        self._once(event.origin, event.course, logging.WARNING, line)

    def on_recovered(self, event: Recovered) -> None:
        self._logged[event.origin].topics -= _COURSES.keys()
        self._log.info(f"{event.origin}: robots.txt is back (answered {event.status})")

    def on_policy_read(self, event: PolicyRead) -> None:
        origin = event.origin
        if gap := event.policy.spacing.gap:
            self._once(origin, f"gap {gap}", logging.INFO, f"keeping {gap:g} s between requests")
        if hours := visit_time_of(event.policy.rules):
            line = f"robots.txt asks for visits at {hours} (Visit-time), which is not enforced"
            self._once(origin, "visit time", logging.INFO, line)
        if event.truncated:
            line = (
                "robots.txt is longer than RFC9309_MAX_SIZE; the rest is not read (RFC 9309 §2.5)"
            )
            self._once(origin, "truncated", logging.WARNING, line)
        if event.trap:
            self._once(origin, "trap", logging.WARNING, event.trap)

    def on_stopped(self, event: Stopped) -> None:
        self._not_sent(event.error)
        if event.verdict != "unreachable":
            line = f"{event.error}; further ones are logged at DEBUG level"
            self._once(event.request.origin, event.verdict, logging.INFO, line)
        elif self._logged[event.request.origin].topics.isdisjoint(_COURSES):  # not an outage
            self._once(event.request.origin, event.verdict, logging.WARNING, str(event.error))

    def on_gave_up(self, event: GaveUp) -> None:
        self._not_sent(event.error)
        line = f"giving up: {event.error.cause}"
        self._once(event.request.origin, "given up", logging.WARNING, line)

    def on_delivered(self, event: Delivered) -> None:
        if event.blocked:
            line = (
                f"answered {event.status} for {event.request.site_url}, which turns crawlers away"
            )
            self._once(event.request.origin, "blocked", logging.INFO, line)

    def on_still_waiting(self, event: StillWaiting) -> None:
        now = self._clock.now()
        longest = sorted(event.backlogs, key=lambda each: (-_done_in(each, now), -each.requests))
        lines = [_backlog_line(each, now) for each in longest[:_ORIGINS_SHOWN]]
        if rest := longest[_ORIGINS_SHOWN:]:
            requests = counted(sum(each.requests for each in rest), "request")
            lines.append(f"and {counted(len(rest), 'more origin')}, with {requests} waiting")
        self._log.info(f"Origins that are waiting ({len(longest)}):", *lines)

    def on_left_queued(self, event: LeftQueued) -> None:
        backlogs = sorted(event.backlogs, key=lambda each: each.until)
        lines = [
            f"{each.origin}: {each.cause}; {each.requests} requests; resume after "
            f"{datetime.fromtimestamp(each.until + 1, timezone.utc):%Y-%m-%d %H:%M:%S} UTC "
            f"(in {duration(max(each.until - self._clock.now(), 0))})"
            for each in backlogs[:_ORIGINS_SHOWN]
        ]
        total = sum(each.requests for each in backlogs)
        self._log.warning(f"{total} requests stay in the queue for the next run:", *lines)

    def _not_sent(self, error: Exception) -> None:
        self._log.debug(str(error))
        if self._by_hand:  # these commands swallow the error, and may have their log off
            print(error, file=sys.stderr)

    def _once(self, origin: str, topic: str, level: int, line: str) -> None:
        topics = self._logged[origin].topics
        if topic not in topics:
            topics.add(topic)
            self._log.write(level, f"{origin}: {line}")


def _next_in(backlog: Backlog, now: float) -> float:
    return max(backlog.until - now, 0) if backlog.until < inf else 0


def _done_in(backlog: Backlog, now: float) -> float:
    sending = (backlog.requests - 1) / backlog.rate if backlog.rate else 0
    return _next_in(backlog, now) + sending


def _backlog_line(backlog: Backlog, now: float) -> str:
    line = f"{backlog.origin}: {backlog.cause}; {counted(backlog.requests, 'request')} waiting"
    first = _next_in(backlog, now)
    if backlog.outage:
        return f"{line}; done only once robots.txt is back" + (
            f", next try in {span(first)}" if first else ""
        )
    if backlog.until == inf and (backlog.own or not backlog.rate):
        return f"{line}; no end is known yet"
    if not backlog.rate:
        return f"{line}; no limit on their rate, so done soon after this wait of {span(first)}"
    held = f", starting in {span(first)}" if first > max(2 / backlog.rate, 1) else ""
    done = span(_done_in(backlog, now))
    return f"{line} at {per_second(backlog.rate)}{held}; done in about {done}"
