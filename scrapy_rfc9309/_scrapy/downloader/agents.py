"""Judging a request by the User-Agent that a later middleware will give it.

The gate decides before the project's middlewares, since one of them may send the request by itself.
So it goes by the agents that earlier requests, and the fetch of robots.txt, came out with.
"""

from __future__ import annotations

from contextlib import suppress

from ..._base.lifecycle import Lifecycle
from ..._base.table import Table
from ..._requests import OutgoingRequest
from ..._robots.hop import Hop
from ..._robots.progress import Progress
from ..._rules.agents import Agent
from ..._rules.parser import ROBOTS_PATH
from .hop_downloader import HopDownloader

_ORIGINS_KEPT, _AGENTS_KEPT = 20_000, 8


class _Seen:
    __slots__ = ("__weakref__", "agents")

    def __init__(self, origin: str) -> None:
        self.agents: dict[Agent, list[Agent]] = {}


class AgentsSent:
    def __init__(self, hop_downloader: HopDownloader, lifecycle: Lifecycle) -> None:
        self._hop_downloader, self._lifecycle = hop_downloader, lifecycle
        self._origins = Table(_Seen, lambda seen: 1, _ORIGINS_KEPT)

    def note(self, origin: str, before: Agent, after: Agent) -> None:
        for key in (origin, ""):
            agents = self._origins[key].agents
            if len(agents) > _AGENTS_KEPT:
                agents.clear()
            earlier = agents.get(before, [])
            if earlier[:1] != [after]:
                agents[before] = [after, *(a for a in earlier[:_AGENTS_KEPT] if a != after)]

    def expected(self, page: OutgoingRequest) -> list[Agent]:
        """Return the latest first. For an origin that has had no request, go by the others."""
        own = self._origins[page.origin].agents.get(page.agent)
        return own or self._origins[""].agents.get(page.agent, [])

    async def probe(self, page: OutgoingRequest) -> list[Agent]:
        """Pass a request for robots.txt through the middlewares, though the store has the file."""
        url, progress = page.origin + ROBOTS_PATH, Progress(self._lifecycle)
        with suppress(Exception):
            await self._hop_downloader.download(Hop(url, page, ROBOTS_PATH, progress, probe=True))
        if not self.expected(page):
            self.note(page.origin, page.agent, page.agent)
        return self.expected(page)
