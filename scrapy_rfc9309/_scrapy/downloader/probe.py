"""Judging a request by the User-Agent that a later middleware will give it."""

from __future__ import annotations

from contextlib import suppress

from scrapy import Request

from ..._base.requests import OutgoingRequest
from ..._robots.agents import Agent
from ..._robots.hop import Hop
from ..._robots.progress import Progress
from ..._robots.rules.parser import ROBOTS_PATH
from .queued import QueuedDownload


class ProbingDownload(QueuedDownload):
    async def _decide_for_the_agent_to_be_sent(self) -> Request | None:
        """A later middleware may set the User-Agent. Forbid only what every one seen would."""
        if requeued := await self._decide():
            return requeued
        first, downloads = self.attempt, self._all
        assert first and first.verdict
        outgoing = first.request
        if not (downloads.foreign and first.verdict.policy) or downloads.is_named(self.request):
            return None
        agents = downloads.agents.expected(outgoing.origin, outgoing.agent)
        if agents is None and self._admission.enforcing:
            if not downloads.cache_answers(self.request):
                # A middleware may send the probe, so a pause holds whatever the verdict will be.
                self._begin(outgoing._replace(bypass=True, purposes=()))
                if requeued := await self._reserve():
                    return requeued
                self._begin(outgoing)
                if requeued := await self._decide():
                    return requeued
            agents = await self._probe(outgoing)
        # If all are forbidden, the error is that of the latest.
        for agent in [*agents, agents[0]] if agents else ():
            assert self.attempt
            if agent != self.attempt.request.agent:
                self._begin(outgoing._replace(agent=agent))
                if requeued := await self._decide():
                    return requeued
            if self.attempt.verdict and not self.attempt.verdict.error:
                break
        return None

    async def _probe(self, page: OutgoingRequest) -> list[Agent] | None:
        """robots.txt came from the store. Pass a request for it through the middlewares anyway."""
        agents, progress = self._all.agents, Progress(self._admission.lifecycle)
        with suppress(Exception):
            hop = Hop(page.origin + ROBOTS_PATH, page, ROBOTS_PATH, progress, probe=True)
            await self._all.files.download(hop)
        if agents.expected(page.origin, page.agent) is None:
            agents.note(page.origin, page.agent, page.agent)
        return agents.expected(page.origin, page.agent)
