"""Connects the listeners of one crawl to its events."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from .._base.clock import Clock
from .._base.log import Log
from .._events import Events
from .._robots.errors import is_from_robots_txt
from .._robots.identity import Identity
from .._settings import Config
from . import ends
from .audit.writer import audit_path
from .closing import Closing
from .fingerprints import fingerprint
from .log import LogLines
from .losses import Losses
from .outcome import Outcome
from .pauses import Pauses
from .records import AuditRecords
from .stats import Stats
from .unused import UnusedEntries


class Reports:
    audit: AuditRecords | None = None
    _queued: int | None = None

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        clock: Clock,
        log: Log,
        events: Events,
        identity: Identity,
    ) -> None:
        self._crawler, self._config, self._clock = crawler, config, clock
        self._events, self._identity = events, identity
        self._log, self._fingerprint = log, partial(fingerprint, crawler)
        self.outcome = Outcome(crawler.settings["JOBDIR"], config.enforcing, self._fingerprint)
        self.pauses = Pauses(crawler, clock, log, events, config)
        self._unused = UnusedEntries(identity)
        self.losses = Losses(log, crawler.stats)
        self.closing = Closing(clock, events, self.pauses)
        lines = LogLines(log, clock)
        for listener in (Stats(crawler.stats, config.enforcing), lines, self.outcome, self.pauses):
            events.add(listener)
        events.add(self._unused)
        if config.enforcing:
            events.add(self.losses)
            events.add(self.closing)

    def add_audit_log(self, template: str, failed: Callable[[Exception], None]) -> None:
        spider = self._crawler.spider or self._crawler.spidercls
        path = audit_path(template, spider, self._clock.now())
        self.audit = AuditRecords(path, self._clock, self._describe_run, self._fingerprint, failed)
        self._events.add(self.audit)
        self._events.every_answer = True

    def request_failed(self, error: BaseException) -> None:
        """A scheduled request has ended in `error`."""
        if not (isinstance(error, IgnoreRequest) or is_from_robots_txt(error)):
            self.outcome.download_failed()

    def sum_up(self, queued: int | None) -> None:
        """Log how the crawl went. `queued` is what a persistent queue has, if there is one."""
        log, outcome, self._queued = self._log, self.outcome, queued
        # With a persistent queue, requests that wait are no loss.
        self.closing.end(kept=queued is not None)
        self.losses.sum_up()
        for line in self._unused.warnings():
            log.warning(line)
        if lockout := outcome.lockout():
            log.error(f"The crawl got no page, because {ends.LOCKOUT_WORDS[lockout]} ({lockout})")

    def close(self, reason: str) -> None:
        self.pauses.close()
        outcome, queued = self.outcome, self._queued
        if queued is not None:  # a scheduler's length leaves out what waits for a later run
            queued = max(queued, outcome.left_queued)
        if self.audit:
            self.audit.close(
                reason=reason,
                pages=outcome.responses,
                lockout=outcome.lockout(),
                queued=queued,
                unused=self._unused.entries() or None,
            )
        outcome.close(queued)

    def _describe_run(self) -> dict[str, Any]:
        crawler, identity = self._crawler, self._identity
        return {
            "spider": (crawler.spider or crawler.spidercls).name,
            "obey": crawler.settings.getbool("ROBOTSTXT_OBEY"),
            "user_agent": identity.user_agent(),
            "overrides": {override.name: override.entry for override in identity.overrides},
            "mode": None if self._config.enforcing else "observe",
            "purposes": identity.purposes or None,
            "responses": True,
            "fingerprints": True,
            "methods": True,
            "jobdir": bool(crawler.settings["JOBDIR"]) or None,
            "earlier_pages": self.outcome.earlier_pages or None,
        }
