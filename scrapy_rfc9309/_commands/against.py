"""`scrapy robots check --against`: what has changed since a crawl, and what that now forbids."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.settings import Settings

from .._reports.audit.baseline import Baseline, Seen
from .._reports.phrases import counted
from .._rules.agents import CheckedAgent
from .._rules.overrides import read_overrides
from .._rules.parser import ROBOTS_PATH
from .diff import diff
from .dry_run import SAME_ORIGIN, DryRun
from .findings import CheckedFile, Finding


@dataclass
class Change:
    origin: str
    before: Seen | None
    now: CheckedFile
    diff: list[str]
    #: The URLs that were allowed and now are not.
    forbidden: dict[str, Finding] = field(default_factory=dict)

    def encode(self) -> dict[str, Any]:
        return {
            "origin": self.origin,
            "status_before": self.before and self.before.status,
            "status": self.now.status,
            "unreachable": self.now.body is None,
            "diff": self.diff,
            "forbidden": [finding.encode() for finding in self.forbidden.values()],
        }

    def lines(self) -> Iterator[str]:
        yield f"{self.origin}: {self._headline()}"
        # A CI runner takes a line that starts with "::" for a command, even after spaces.
        yield from (
            line.replace(":", r"\x3a", line.lstrip().startswith("::")) for line in self.diff
        )
        for finding in self.forbidden.values():
            yield from finding.lines()
        yield ""

    def _headline(self) -> str:
        if self.now.body is None:
            return "robots.txt is unreachable"
        if self.before is None or self.before.body is None:
            return "the log has no copy of robots.txt"
        return "robots.txt has changed" if self.diff else "robots.txt is the same"


def repeat(baseline: Baseline, dry_run: DryRun, settings: Settings | None) -> None:
    """Have `dry_run` ask what the crawl asked. With `settings`, it also asks as the crawl did."""
    batches = {key: urls for key, urls in baseline.allowed.items() if urls}
    origins = {origin for origin, _ in batches}
    batches |= {(origin, ()): {} for origin in baseline.files if origin not in origins}
    dry_run.requests = [
        Request(
            origin + ROBOTS_PATH,
            meta={SAME_ORIGIN: list(urls), "robots_agent": CheckedAgent(agent) or None},
        )
        for (origin, agent), urls in batches.items()
    ]
    if settings is None:
        return
    start = baseline.start
    logged = start["overrides"].values() if isinstance(start.get("overrides"), dict) else ()
    # The project's come last and win, so that an override made for the change counts.
    current = [
        each.entry for each in read_overrides(settings["RFC9309_OVERRIDES"], "RFC9309_OVERRIDES")
    ]
    dry_run.settings = {"RFC9309_OVERRIDES": [*(e for e in logged if e not in current), *current]}
    dry_run.settings["ROBOTSTXT_USER_AGENT"] = "*"  # for the requests that had no agent
    if start.get("purposes"):
        dry_run.settings["RFC9309_PURPOSE"] = start["purposes"]
    if start.get("user_agent"):
        dry_run.settings["USER_AGENT"] = start["user_agent"]


def changes(pairs: list[tuple[Baseline, DryRun]]) -> list[Change]:
    """Return the origins that differ. Spiders that saw the same change share one entry."""
    found: dict[object, Change] = {}
    for baseline, dry_run in pairs:
        of_origin = {}
        for origin, now in dry_run.files.items():
            before = baseline.files.get(origin)
            key = origin, before and before.body, now.body
            if key not in found:
                found[key] = Change(origin, before, now, _diff(origin, before, now))
            of_origin[id(now)] = found[key]
        for finding in dry_run.findings:
            if not finding.decision.allowed:
                of_origin[id(finding.file)].forbidden[finding.url] = finding
    return [change for change in found.values() if change.diff or change.forbidden]


def conclusion(found: list[Change], pairs: list[tuple[Baseline, DryRun]]) -> str:
    origins = {origin for _, dry_run in pairs for origin in dry_run.files}
    changed = {change.origin for change in found if change.diff}
    forbidden = {url for change in found for url in change.forbidden}
    masked = len(undecided(pairs))
    line = (
        f"{counted(len(origins), 'origin')} checked, {len(changed):,} with a changed robots.txt. "
        f"Allowed before, and not now: {counted(len(forbidden), 'URL')}."
    )
    return f"{line} Not judged: {counted(masked, 'URL')}." if masked else line


def undecided(pairs: list[tuple[Baseline, DryRun]]) -> list[str]:
    return list(dict.fromkeys(url for _, dry_run in pairs for url in dry_run.undecided))


def _diff(origin: str, before: Seen | None, now: CheckedFile) -> list[str]:
    if before is None or now.body is None:
        return []
    then = "no copy" if before.body is None else before.status
    names = f"{origin}{ROBOTS_PATH} (in the log: {then})", f"{now.source} (now: {now.status})"
    return diff(before.body or b"", now.body, names)
