"""What `check` learns about a URL, as JSON and as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._reports.audit.conditions import BY_OUTAGE, BY_RULES
from .._rules.agents import Agent
from .._rules.parser import Decision


@dataclass
class CheckedFile:
    """A robots.txt as `check` found it."""

    source: str = ""
    status: int | None = None
    #: Empty if there are no rules, and None if the file is unreachable.
    body: bytes | None = None
    #: Line numbers, with what is wrong there.
    traps: list[tuple[int, str]] = field(default_factory=list)
    licenses: list[str] = field(default_factory=list)
    #: By agent, the trap that made another agent's rule forbid its first URL, if one did.
    causes: dict[Agent, str | None] = field(default_factory=dict)


@dataclass
class Finding:
    url: str
    decision: Decision
    spider: str | None = None
    file: CheckedFile = field(default_factory=CheckedFile)
    agent: Agent = ()
    crawl_delay: float | None = None
    visit_time: str | None = None
    #: The purpose against which the URL is reserved, and where the site says so.
    purpose: str | None = None
    source: str | None = None

    @property
    def verdict(self) -> str:
        if self.decision.allowed:
            return "allowed"
        if self.decision.unreachable:
            return "unreachable"
        return "reserved" if self.purpose else "disallowed"

    def encode(self) -> dict[str, Any]:
        """Return the finding as `check --format json` has it."""
        decision = self.decision
        return {
            "url": self.url,
            "allowed": decision.allowed,
            "rule": decision.rule,
            "line": decision.line,
            "group": decision.group,
            "override": decision.override,
            "reason": decision.reason,
            "unreachable": decision.unreachable,
            "agent": list(self.agent),
            "crawl_delay": self.crawl_delay,
            "visit_time": self.visit_time,
            "robots_txt": self.file.source,
            "traps": [{"line": line, "message": text} for line, text in self.file.traps],
            "verdict": self.verdict,
            "spider": self.spider,
            "purpose": self.purpose,
            "source": self.source,
            "licenses": self.file.licenses,
        }

    def lines(self) -> Iterator[str]:
        decision = self.decision
        source = decision.override or (decision.line and f"line {decision.line}")
        details: list[Any] = [
            f"{decision.rule} ({source})" if decision.rule and source else decision.rule,
            decision.reason or (not decision.rule and "no rule matches"),
            decision.group and f"group {decision.group}",
            self.crawl_delay and f"Crawl-delay {self.crawl_delay:g} s",
            self.visit_time and f"Visit-time {self.visit_time} (not enforced)",
        ]
        yield f"{self.verdict:<11} {self.url}"
        yield f"{'':<11} {'; '.join(filter(None, details))}"


def remarks(findings: Iterable[Finding]) -> list[str]:
    """Return what there is to say about the files themselves."""
    lines = []
    for file in {id(each.file): each.file for each in findings}.values():
        for url in file.licenses:
            lines.append(f"note: {file.source} has License: {url} (RSL, which is not interpreted)")
        lines += [f"warning: {file.source}, line {line}: {text}" for line, text in file.traps]
        lines += [f"cause: {file.source}: {cause}" for cause in file.causes.values() if cause]
    return list(dict.fromkeys(lines))


def exit_code(findings: Iterable[Finding]) -> int:
    codes = {"allowed": 0, "unreachable": BY_OUTAGE}
    return max((codes.get(each.verdict, BY_RULES) for each in findings), default=0)
