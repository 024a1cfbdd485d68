"""Foreseeing the User-Agent that a later middleware will set.

The gate decides before the project's middlewares, since one of them may send the request by itself.
So it goes by the agents that earlier requests, and the fetch of robots.txt, came out with.
"""

from __future__ import annotations

from .._base.table import Table
from .._robots.agents import Agent

_ORIGINS_KEPT, _AGENTS_KEPT = 20_000, 8


class _Seen:
    __slots__ = ("__weakref__", "agents")

    def __init__(self, origin: str) -> None:
        self.agents: dict[Agent, list[Agent]] = {}


class AgentsSent:
    def __init__(self) -> None:
        self._origins = Table(_Seen, lambda seen: 1, _ORIGINS_KEPT)

    def note(self, origin: str, before: Agent, after: Agent) -> None:
        for key in (origin, ""):
            agents = self._origins[key].agents
            if len(agents) > _AGENTS_KEPT:
                agents.clear()
            earlier = agents.get(before, [])
            if earlier[:1] != [after]:
                agents[before] = [after, *(a for a in earlier[:_AGENTS_KEPT] if a != after)]

    def expected(self, origin: str, before: Agent) -> list[Agent] | None:
        """Return the latest first. For an origin that has had no request, go by the others."""
        return self._origins[origin].agents.get(before) or self._origins[""].agents.get(before)
