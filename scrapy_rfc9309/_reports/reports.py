"""Connects the listeners of one crawl to its events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler

from .._base.clock import Clock
from .._base.log import Log
from .._robots.identity import Identity
from .._scrapy import internals
from .._settings import Config
from .audit.writer import audit_path
from .events import Events
from .log import LogLines
from .outcome import Outcome
from .pauses import Pauses
from .records import AuditRecords
from .stats import Stats


class Reports:
    audit: AuditRecords | None = None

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
        self.outcome = Outcome(crawler.settings["JOBDIR"], config.enforcing)
        self.pauses = Pauses(crawler, clock, log, events, config.enforcing)
        lines = LogLines(log, clock, internals.run_by_hand())
        for listener in (Stats(crawler.stats, config.enforcing), lines, self.outcome, self.pauses):
            events.add(listener)

    def add_audit_log(self, template: str, failed: Callable[[Exception], None]) -> None:
        spider = self._crawler.spider or self._crawler.spidercls
        path = audit_path(template, spider, self._clock.now())
        self.audit = AuditRecords(path, self._clock, self._describe_run, failed)
        self._events.add(self.audit)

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
        }
