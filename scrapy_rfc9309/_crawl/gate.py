"""The gate. Crawl, browser, spiders' questions and commands all get their verdicts here."""

from __future__ import annotations

from .._core.policy import ROBOTS_TXT_ITSELF, Policy, is_robots_txt, spacing_for
from .._core.rules import ROBOTS_PATH, Decision
from .._settings import Config
from ..exceptions import RobotsDisallowed, RobotsUnreachable
from .asker import Asker
from .identity import Identity
from .refresher import Refresher
from .reporter import Reporter
from .timing import OutOfPatience, now

_BYPASSED = Decision(allowed=True, reason="dont_obey_robotstxt")
_SWITCHED_OFF = Decision(allowed=True, reason="ROBOTSTXT_OBEY is False")


def explain(decision: Decision, origin: str) -> str:
    if decision.override:
        reason = f": {decision.reason}" if decision.reason else ""
        return f"{decision.rule!r} of the override {decision.override}{reason}"
    if decision.rule:
        where = f"line {decision.line} of {origin}{ROBOTS_PATH}"
        return f"{decision.rule!r}, {where}, group {decision.group!r}"
    return decision.reason or "no rule matches"


class Gate:
    def __init__(
        self, config: Config, identity: Identity, refresher: Refresher, reporter: Reporter
    ) -> None:
        self._config, self._identity = config, identity
        self._refresher, self._reporter = refresher, reporter

    async def check(self, asker: Asker) -> None:
        """Return if the URL may be fetched. Raise RobotsDisallowed or RobotsUnreachable if not."""
        if asker.bypass or not self._config.obey:
            overrides = self._identity.overrides_for(asker.agent, asker.state.origin)
            asker.spacing = spacing_for(asker.agent, overrides)
            self._enforce(asker, _BYPASSED if asker.bypass else _SWITCHED_OFF, bypassed=True)
        else:
            self._enforce(asker, await self.decide(asker))

    def recheck(self, asker: Asker) -> None:
        """Check again, if robots.txt has changed since `check`."""
        if asker.policy and asker.policy is not self._policy(asker):
            self._enforce(asker, self._judge(asker))

    async def decide(self, asker: Asker) -> Decision:
        """Return the verdict, after waiting for robots.txt as far as the asker can."""
        robots = asker.state.robots
        try:
            while robots.due_at <= now() or self._should_wait(asker):
                if robots.due_at > now():
                    await asker.wait(robots.due_at)
                    continue
                fetched = self._refresher.refresh(asker)
                # During an outage the last good copy serves, and nobody waits for the next try.
                while not fetched.rung and not (robots.failure and robots.known):
                    await asker.wait(bell=fetched)
                if not self._should_wait(asker):
                    break
        except OutOfPatience as why:
            if not robots.known and not robots.failure and not is_robots_txt(asker.url):
                reason = f"robots.txt has not answered yet, and {why}"
                return Decision(allowed=False, unreachable=True, reason=reason)
        return self._judge(asker)

    def _should_wait(self, asker: Asker) -> bool:
        return (
            asker.state.robots.worth_waiting(self._config.unreachable_wait)
            and asker.waits_out_outages
            and not is_robots_txt(asker.url)
            and self._policy(asker).decide(asker.url).unreachable
        )

    def _judge(self, asker: Asker) -> Decision:
        policy = asker.policy = self._policy(asker)
        asker.spacing = policy.spacing
        return ROBOTS_TXT_ITSELF if is_robots_txt(asker.url) else policy.decide(asker.url)

    def _policy(self, asker: Asker) -> Policy:
        state, agent = asker.state, asker.agent
        policy = state.policies.get(agent)
        if policy is None:
            overrides = self._identity.overrides_for(agent, state.origin)
            policy = state.policies[agent] = Policy(agent, state.robots, overrides, state.parser)
            self._reporter.read_policy(state, policy)
        return policy

    def _enforce(self, asker: Asker, decision: Decision, bypassed: bool = False) -> None:
        origin = asker.state.origin
        error: RobotsDisallowed | RobotsUnreachable | None = None
        if decision.unreachable:
            error = RobotsUnreachable(asker.url, origin, explain(decision, origin))
        elif not decision.allowed:
            error = RobotsDisallowed(asker.url, origin, explain(decision, origin), decision)
        # A request that waited is checked again, which is news only if the verdict differs.
        if asker.decision is None or error:
            asker.decision = decision
            self._reporter.decided(asker, decision, error, bypassed)
        if error:
            raise error
