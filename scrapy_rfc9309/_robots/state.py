"""What a crawl knows of each origin's robots.txt and tdmrep.json."""

from __future__ import annotations

from .._base.table import Table
from .._rules.agents import Agent
from .._rules.policy import ForeignParser, Policy
from .._rules.robots_state import RobotsState

_BYTES_PER_ORIGIN, _BYTES_PER_RULE = 1500, 250


class OriginState:
    __slots__ = ("__weakref__", "origin", "parser", "policies", "robots", "tdmrep")

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.robots = RobotsState()
        self.tdmrep: RobotsState | None = None  # only if a purpose is declared
        self.policies: dict[Agent, Policy] = {}
        self.parser: ForeignParser | None = None

    def size_bytes(self) -> int:
        rules = self.robots.body.count(b"llow")
        tdmrep = 10 * len(self.tdmrep.body) if self.tdmrep else 0
        return _BYTES_PER_ORIGIN + self.robots.size_bytes + _BYTES_PER_RULE * rules + tdmrep


def origin_table(budget_bytes: int) -> Table[OriginState]:
    """Return a table that drops idle origins, whose robots.txt must then be fetched again."""
    return Table(OriginState, OriginState.size_bytes, budget_bytes)
