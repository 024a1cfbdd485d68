"""Making the gate and the throttle visible: stats, log lines, signals and the audit log."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.asyncio import CallLaterResult

from .. import signals
from .._audit.writer import AuditError, AuditLog
from .._core.policy import Policy
from .._core.rules import Decision, visit_time_of
from .._core.state import OriginState
from .._core.status import FetchError, Meaning, RobotsFile, meaning_of
from .._core.text import duration, without_passwords
from .._settings import Config
from ..exceptions import OriginPaused
from .asker import Asker
from .log import Log
from .tally import Tally
from .timing import call_at, now

_WORTH_A_LINE = 1.0  # seconds by which a pause must grow to be announced again


class Halted(IgnoreRequest):
    """The gate itself has failed, so the request does not go."""


class Reporter:
    #: Called once, if the audit log cannot be written.
    on_audit_error: Callable[[AuditError], None]

    def __init__(self, crawler: Crawler, config: Config, log: Log, by_hand: bool) -> None:
        self._crawler, self._config, self._log, self._by_hand = crawler, config, log, by_hand
        self.count = crawler.stats.inc_value
        self.tally = Tally(crawler.settings["JOBDIR"])
        self.audit: AuditLog | None = None
        #: Once set, nothing more is sent.
        self.fault: Exception | None = None
        self._resumptions: dict[str, CallLaterResult] = {}

    def fetched(
        self,
        origin: str,
        outcome: RobotsFile | FetchError,
        redirects: list[str],
        age: float | None = None,
    ) -> None:
        """An `age` means that the outcome comes from the store."""
        if age is not None:
            self.count("rfc9309/from_store")
        if self.audit is None:
            return
        fields: dict[str, Any] = {"status": outcome.status, "redirects": redirects, "age": age}
        if isinstance(outcome, FetchError):
            fields |= {"result": "unreachable", "cause": outcome.cause}
        elif meaning_of(outcome.status) is Meaning.RULES:
            digest = self._guard(self.audit.write_body, outcome.body, now())
            fields |= {"result": "rules", "sha256": digest, "truncated": outcome.truncated}
            fields["revalidated"] = outcome.revalidated
        else:
            fields["result"] = "no_rules"
        self._record("fetch", origin, **fields)

    def outage(self, state: OriginState) -> None:
        robots, config = state.robots, self._config
        assert robots.failure
        again = f"asking again in {duration(robots.due_at - now())}"
        if robots.copy:
            topic, course = "old copy", f"keeping to the last good copy, {again} (RFC 9309 §2.4)"
        elif robots.abandoned:
            topic = "abandoned"
            course = "after 30 days of this, crawling as if there were none (RFC 9309 §2.3.1.4)"
        elif robots.worth_waiting(config.unreachable_wait):
            topic, course = "holding", f"holding its requests, {again} (RFC 9309 §2.3.1.4)"
        else:
            topic, course = "failing", f"giving up on its requests, {again} (RFC 9309 §2.3.1.4)"
        self.count("rfc9309/outages")
        self.tally.add(state.origin, "failed fetches of robots.txt")
        self._once(state, topic, logging.WARNING, f"robots.txt {robots.failure.cause}; {course}")

    def recovered(self, state: OriginState) -> None:
        assert state.robots.copy
        state.told -= {"old copy", "abandoned", "holding", "failing"}
        self._log.info(f"{state.origin}: robots.txt is back (answered {state.robots.copy.status})")

    def read_policy(self, state: OriginState, policy: Policy) -> None:
        if gap := policy.spacing.gap:
            self._once(state, f"gap {gap}", logging.INFO, f"keeping {gap:g} s between requests")
        if hours := visit_time_of(policy.rules):
            line = f"robots.txt asks for visits at {hours} (Visit-time), which is not enforced"
            self._once(state, "visit time", logging.INFO, line)
        if state.robots.copy and state.robots.copy.truncated:
            line = (
                "robots.txt is longer than RFC9309_MAX_SIZE; the rest is not read (RFC 9309 §2.5)"
            )
            self._once(state, "truncated", logging.WARNING, line)

    def decided(
        self, asker: Asker, decision: Decision, error: Exception | None, bypassed: bool
    ) -> None:
        verdict = "bypassed" if bypassed else "allowed"
        if error:
            verdict = "unreachable" if decision.unreachable else "disallowed"
            self._refused(asker, verdict, error)
            if not decision.unreachable:
                self.count("robotstxt/forbidden")
                line = f"{error}; further refusals are logged at DEBUG level"
                self._once(asker.state, "disallowed", logging.INFO, line)
        self.count(f"rfc9309/{verdict}")
        if asker.via == "browser":
            self.count(f"rfc9309/browser/{verdict}")
        if decision.override:
            self.count("rfc9309/overridden")
        if self.audit:
            self._record(
                "decision",
                asker.state.origin,
                url=without_passwords(asker.url),
                agent=asker.agent,
                via=asker.via,
                verdict=verdict,
                group=decision.group,
                rule=decision.rule,
                line=decision.line,
                override=decision.override,
                reason=decision.reason,
            )

    def sent(self, asker: Asker) -> None:
        """Raise Halted if the crawl has failed, as when this send cannot be recorded."""
        spacing = asker.spacing if asker.spacing and asker.spacing.gap else None
        if spacing:
            self.tally.add(asker.state.origin, f"sent {spacing.gap:g} s apart")
        if self.audit:
            fields = {"url": without_passwords(asker.url), "via": asker.via}
            spaced = spacing._asdict() if spacing else {}
            self._record("send", asker.state.origin, asker.sent_at, **fields, **spaced)
        if self.fault:
            raise Halted(self.fault)

    def served(self, state: OriginState) -> None:
        self.tally.pages += 1
        if "given up" in state.told and state.pace.paused_until <= now():
            state.told -= {"given up"}

    def refused_by_site(self, asker: Asker) -> None:
        self.count("rfc9309/refusals")
        self.tally.add(asker.state.origin, "refused by the site")

    def paused(self, state: OriginState, before: float) -> None:
        """An origin's pause, which was to end at `before`, has begun or grown."""
        if self.fault:
            return
        origin, cause, until = state.origin, state.pace.cause, state.pace.paused_until
        seconds = until - now()
        self._record("pause", origin, seconds=round(seconds, 3), cause=cause)
        earlier = self._resumptions.get(origin)
        self._resumptions[origin] = call_at(until, partial(self._resume, origin, until))
        if earlier is None:
            self.count("rfc9309/pauses")
            self.tally.add(origin, "pauses")
        else:
            earlier.cancel()
            if until - before < _WORTH_A_LINE:
                return
        self._log.info(f"{origin}: {cause}; pausing its requests for {duration(seconds)}")
        self._signal(signals.origin_paused, origin=origin, seconds=seconds, cause=cause)

    def gave_up(self, asker: Asker, error: OriginPaused) -> None:
        if asker.via == "robots":  # the requests behind this fetch are counted as unreachable
            return
        self.count("rfc9309/given_up")
        self._refused(asker, "given up", error)
        self._once(asker.state, "given up", logging.WARNING, f"giving up: {error.cause}")
        self._record("give_up", asker.state.origin, url=error.url, via=asker.via, cause=error.cause)

    def close(self, reason: str, lockout: str | None) -> None:
        for timer in self._resumptions.values():
            timer.cancel()
        if lines := self.tally.summary():
            self._log.info("Origins that refused or delayed this crawl:", *lines)
        else:
            self._log.info("No origin refused or delayed this crawl")
        if self.audit:
            self._record("close", None, reason=reason, pages=self.tally.pages, lockout=lockout)
            self.audit.close()
            self.audit = None
        self.fault = self.fault or RuntimeError("the crawl has closed")  # a browser may live on
        self.tally.close()

    def _resume(self, origin: str, until: float) -> None:
        if until > now():
            self._resumptions[origin] = call_at(until, partial(self._resume, origin, until))
            return
        self._resumptions.pop(origin, None)
        self.count("rfc9309/resumes")
        self._log.debug(f"{origin}: the pause is over")
        self._signal(signals.origin_resumed, origin=origin)

    def _refused(self, asker: Asker, what: str, error: Exception) -> None:
        self.tally.add(asker.state.origin, what)
        self._log.debug(str(error))
        if self._by_hand:  # these commands swallow the error, and may have their log off
            print(error, file=sys.stderr)

    def _once(self, state: OriginState, topic: str, level: int, line: str) -> None:
        if topic not in state.told:
            state.told |= {topic}
            self._log.write(level, f"{state.origin}: {line}")

    def _signal(self, signal: object, **arguments: object) -> None:
        self._crawler.signals.send_catch_log(signal, spider=self._crawler.spider, **arguments)

    def _record(self, kind: str, origin: str | None, at: float = 0, **fields: Any) -> None:
        if self.audit:
            self._guard(self.audit.write, kind, at or now(), origin=origin, **fields)

    def _guard(self, write: Callable[..., Any], *arguments: Any, **fields: Any) -> Any:
        if self.fault:
            return None
        try:
            return write(*arguments, **fields)
        except AuditError as error:
            self.fault = error
            self.on_audit_error(error)
