"""The lines of the log. Most are written only once for each origin."""

from __future__ import annotations

import logging
from functools import lru_cache
from math import inf

from .._base.clock import Clock
from .._base.log import Log
from .._base.text import duration
from .._events import (
    Backlog,
    Controlled,
    Delivered,
    Fetched,
    GaveUp,
    KeepsForbidding,
    LeftQueued,
    Outage,
    PolicyRead,
    Recovered,
    StillWaiting,
    Stopped,
)
from .._rules.parser import gap_of, visit_time_of
from .._rules.status import RobotsFile
from .._rules.usage import TDMREP_PATH, TdmRep
from . import ends
from .phrases import counted, first, moment, per_second

_ORIGINS_REMEMBERED = 50_000
_COURSES = {
    "old copy": "keeping to the last good copy, {again} (RFC 9309 §2.4)",
    "abandoned": "after 30 days of this, crawling as if there were none (RFC 9309 §2.3.1.4)",
    "dead": "each of its requests fails with that error once it has used up its retries "
    "(RFC 9309 §2.3.1.4)",
    "holding": "holding its requests, {again} and then less often (RFC 9309 §2.3.1.4). "
    "RFC9309_UNREACHABLE_WAIT sets how long they wait",
    "failing": "giving up on its requests, {again} (RFC 9309 §2.3.1.4). "
    "Crawl them again once robots.txt is back",
    "keeping": "keeping its requests in the queue, {again} (RFC 9309 §2.3.1.4). "
    "A later run sends them once robots.txt is back",
}


class LogLines:
    def __init__(self, log: Log, clock: Clock) -> None:
        self._log, self._clock = log, clock
        #: Gives the topics that have been logged for an origin.
        self._topics = lru_cache(_ORIGINS_REMEMBERED)(lambda origin: set[str]())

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
        self._topics(event.origin).difference_update(_COURSES)
        self._log.info(f"{event.origin}: robots.txt is back (answered {event.status})")

    def on_policy_read(self, event: PolicyRead) -> None:
        origin = event.origin
        if gap := event.policy.spacing.gap:
            line = f"keeping {duration(gap)} between requests"
            if gap == gap_of(event.policy.rules):
                line += (
                    ", as robots.txt asks. If the site's owner agrees, `crawl_delay` in "
                    "RFC9309_OVERRIDES shortens that"
                )
            self._once(origin, f"gap {gap}", logging.INFO, line)
        if hours := visit_time_of(event.policy.rules):
            line = f"robots.txt asks for visits at {hours} (Visit-time), which is not enforced"
            self._once(origin, "visit time", logging.INFO, line)
        if event.truncated:
            line = (
                "robots.txt is longer than RFC9309_MAX_SIZE; the rest is not read (RFC 9309 §2.5). "
                "Raise that setting to read more"
            )
            self._once(origin, "truncated", logging.WARNING, line)
        if event.trap:
            self._once(origin, "trap", logging.WARNING, event.trap)

    def on_stopped(self, event: Stopped) -> None:
        self._log.debug(str(event.error))
        if event.verdict != "unreachable":
            line = f"{event.error}; further ones of this origin are logged at DEBUG level"
            self._once(event.request.origin, event.verdict, logging.INFO, line)
        elif self._topics(event.request.origin).isdisjoint(_COURSES):  # not an outage
            self._once(event.request.origin, event.verdict, logging.WARNING, str(event.error))

    def on_gave_up(self, event: GaveUp) -> None:
        self._log.debug(str(event.error))
        line = f"giving up: {event.error.cause}"
        if "RFC9309_MAX_PAUSE" in line:
            line += ". Raise that setting to wait, or set JOBDIR to keep requests for a later run"
        elif "RFC9309_MAX_REFUSALS" in line:
            line += ". Raise that setting to try more often, or set a lower rate in RFC9309_LIMITS"
        self._once(event.request.origin, "given up", logging.WARNING, line)

    def on_delivered(self, event: Delivered) -> None:
        if not event.blocked:
            return
        url = event.request.site_url
        end = ends.end_of_response(url, event.status, event.blocked)
        if end != ends.UNREACHABLE:  # the outage of robots.txt has its own line
            line = f"answered {event.status} for {url}, which counts as {ends.WORDS[end]}"
            self._once(event.request.origin, end, logging.INFO, line)

    def on_keeps_forbidding(self, event: KeepsForbidding) -> None:
        line = (
            "answered 403 to several requests in a row, so the crawl slows down, and those pages "
            'are not asked for again. If this is a rate limiter, see "A limiter that answers 403" '
            "in docs/recipes.md"
        )
        self._once(event.origin, "keeps forbidding", logging.WARNING, line)

    def on_controlled(self, event: Controlled) -> None:
        undo = f". `scrapy robots resume {event.origin}` lifts that"
        reason = f" ({event.reason})" if event.reason else ""
        line = {
            "pause": f"paused by the project for {duration(event.seconds or 0)}{reason}{undo}",
            "limit": f"limited by the project to {event.rate}{reason}{undo}",
            "resume": "the project has lifted its own pause and limits",
            "forget": "the project has dropped the pauses and rates that the site asked for",
        }.get(event.action, event.action)
        self._log.info(f"{event.origin}: {line}")

    def on_still_waiting(self, event: StillWaiting) -> None:
        now = self._clock.now()
        longest = sorted(event.backlogs, key=lambda each: (-each.done_at, -each.requests))
        lines = first((_backlog_line(each, now) for each in longest), "origin")
        if event.nothing_else:
            self._log.info(_only_waiting_line(longest, now), *lines)
        else:
            self._log.info(f"Origins that are waiting ({len(longest)}):", *lines)

    def on_left_queued(self, event: LeftQueued) -> None:
        backlogs = sorted(event.backlogs, key=lambda each: each.until)
        lines = [
            f"{each.origin}: {each.cause}; {counted(each.requests, 'request')}; resume after "
            f"{moment(each.until + 1)} (in {duration(max(each.until - self._clock.now(), 0))})"
            for each in backlogs
        ]
        total = counted(sum(each.requests for each in backlogs), "request")
        heading = f"The queue keeps {total}. Run the crawl again to send them:"
        self._log.warning(heading, *first(lines, "origin"))

    def _once(self, origin: str, topic: str, level: int, line: str) -> None:
        topics = self._topics(origin)
        if topic not in topics:
            topics.add(topic)
            self._log.write(level, f"{origin}: {line}")


def _only_waiting_line(backlogs: list[Backlog], now: float) -> str:
    """The backlog that ends last comes first."""
    requests = counted(sum(each.requests for each in backlogs), "request")
    line = f"Only waiting requests are left: {requests} for {counted(len(backlogs), 'origin')}"
    if (done_at := backlogs[0].done_at) < inf:
        line += f", done in about {duration(max(done_at - now, 0))} ({moment(done_at)})"
    ways = []
    if any(not (each.own or each.outage) for each in backlogs):
        ways.append("A lower RFC9309_MAX_PAUSE gives up those whose pause or Crawl-delay is longer")
    if any(each.outage for each in backlogs):
        ways.append("RFC9309_UNREACHABLE_WAIT limits the wait for robots.txt")
    return ". ".join([line, *ways, "CLOSESPIDER_TIMEOUT ends a crawl whatever waits."])


def _backlog_line(backlog: Backlog, now: float) -> str:
    line = f"{backlog.origin}: {backlog.cause}; {counted(backlog.requests, 'request')} waiting"
    wait = max(backlog.until - now, 0) if backlog.until < inf else 0
    if backlog.outage:
        return f"{line}; done only once robots.txt is back" + (
            f", next try in {duration(wait)}" if wait else ""
        )
    if backlog.done_at == inf:
        return f"{line}; no end is known yet"
    done = duration(max(backlog.done_at - now, 0))
    if not backlog.rate:
        return f"{line}; the wait ends in {done}"
    held = f", starting in {duration(wait)}" if wait > max(2 / backlog.rate, 1) else ""
    return f"{line} at {per_second(backlog.rate)}{held}; done in about {done}"
