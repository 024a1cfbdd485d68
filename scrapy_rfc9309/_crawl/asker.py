"""Who asks the gate, and how long they can wait for it."""

from __future__ import annotations

from math import inf

from scrapy import Request

from .._core.agents import Agent
from .._core.pace import Spacing
from .._core.policy import Policy
from .._core.rules import Decision
from .._core.state import OriginState
from .timing import Bell, OutOfPatience, Timing, now


class Asker:
    """One URL on its way out, from a Scrapy request, a browser or a spider's question."""

    via = "http"
    waits_out_outages = True
    deadline = inf
    # What the gate and the throttle have found:
    missed_turn = False
    spacing: Spacing | None = None
    policy: Policy | None = None
    decision: Decision | None = None

    def __init__(
        self, timing: Timing, url: str, state: OriginState, request: Request, agent: Agent = ()
    ) -> None:
        self.timing, self.url, self.state, self.agent = timing, url, state, agent
        #: Lends its proxy and User-Agent to a fetch of robots.txt.
        self.request = request
        self.bypass = bool(request.meta.get("dont_obey_robotstxt"))
        self.since = self.sent_at = now()

    async def wait(self, until: float = inf, bell: Bell | None = None) -> None:
        """Wait for a time or a bell, perhaps waking early. Raise OutOfPatience if it is futile."""
        deadline = min(self.deadline, self.timing.last_moment(self.since))
        if now() >= deadline or deadline < until < inf:
            closing = self.timing.closing
            raise OutOfPatience("the crawl is closing" if closing else "the page cannot wait")
        await self.timing.wait(min(until, deadline), bell)
