"""Scrapy's stats."""

from __future__ import annotations

from scrapy.statscollectors import StatsCollector

from .._events import (
    Answered,
    Counted,
    Decided,
    Fetched,
    Gauges,
    GaveUp,
    Outage,
    QuotaUsed,
)


class Stats:
    def __init__(self, collector: StatsCollector, enforcing: bool) -> None:
        self._collector, self._enforcing = collector, enforcing

    def _count(self, stat: str) -> None:
        # In observe mode, Scrapy's own middleware keeps the robotstxt/ stats.
        if self._enforcing or stat.startswith("rfc9309/"):
            self._collector.inc_value(stat)

    def on_counted(self, event: Counted) -> None:
        self._count(event.stat)

    def on_gauges(self, event: Gauges) -> None:
        for name, value in event._asdict().items():
            self._collector.set_value(f"rfc9309/{name}", value)

    def on_fetched(self, event: Fetched) -> None:
        if event.age is not None:
            self._count("rfc9309/from_store")

    def on_outage(self, event: Outage) -> None:
        self._count("rfc9309/outages")

    def on_decided(self, event: Decided) -> None:
        self._count(f"rfc9309/{event.verdict}")
        if event.verdict == "disallowed":
            self._count("robotstxt/forbidden")
        if event.request.via == "browser":
            self._count(f"rfc9309/browser/{event.verdict}")
        if event.decision.override:
            self._count("rfc9309/overridden")

    def on_answered(self, event: Answered) -> None:
        if event.refused:
            self._count("rfc9309/refusals")
        elif event.blocked:
            self._count("rfc9309/blocked")

    def on_quota_used(self, event: QuotaUsed) -> None:
        self._count("rfc9309/quota_waits")

    def on_gave_up(self, event: GaveUp) -> None:
        self._count("rfc9309/given_up")
