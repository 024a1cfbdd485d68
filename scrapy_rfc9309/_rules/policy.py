"""What one agent may do at one origin: the site's rules, and the project's overrides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from .._base.spacing import Spacing
from .agents import Agent
from .escapes import targets_of
from .extensions import FOREVER
from .overrides import Override, override_decisions
from .parser import ROBOTS_PATH, Decision, Rules, gap_of, group_of
from .robots_state import RobotsState
from .status import Meaning, meaning_of

ROBOTS_TXT_ITSELF = Decision(allowed=True, reason="robots.txt itself is always allowed")


class ForeignParser(Protocol):
    """A ROBOTSTXT_PARSER of the user's."""

    def allowed(self, url: str, user_agent: str) -> bool: ...


def is_robots_txt(url: str) -> bool:
    return ROBOTS_PATH in url and targets_of(url) == [ROBOTS_PATH]


class Policy:
    """The verdicts for one agent, which hold until the origin's robots.txt is next fetched."""

    __slots__ = ("_overrides", "_site", "closed", "rules", "spacing")

    def __init__(
        self,
        agent: Agent,
        robots: RobotsState,
        overrides: list[Override],
        parser: ForeignParser | None = None,
    ) -> None:
        self._overrides = [override for override in overrides if override.patterns]
        self.rules = Rules.parse(robots.body, agent)
        group, gap = group_of(self.rules), gap_of(self.rules)
        for_every_url = _verdict_for_every_url(robots, overrides)
        #: Whether every URL is refused until robots.txt can be reached.
        self.closed = for_every_url is not None and for_every_url.unreachable
        self._site: Callable[[str], Decision] = self.rules.decide
        if for_every_url is not None:
            self._site = lambda url: for_every_url
        elif parser is not None:
            token = group if group and group != "*" else agent[0] if agent else "*"
            reason = f"decided by {type(parser).__name__}"
            self._site = lambda url: Decision(
                allowed=bool(parser.allowed(url, token)), reason=reason
            )
            asked = getattr(parser, "crawl_delay", lambda token: None)(token)
            gap = max(gap, min(asked or 0, FOREVER))
        self.spacing = spacing_for(agent, overrides, gap, group or "*")

    def decide(self, url: str) -> Decision:
        if not self._overrides:
            return self._site(url)
        forms = override_decisions(self._overrides, url)
        # The project's own disallow comes first, so that its verdict never waits for robots.txt.
        forms.sort(key=lambda form: form[1] is None or form[1].allowed)
        for target, ours in forms:
            if ours is None or (ours.allowed and self.closed):
                decision = self._site(
                    url if len(forms) == 1 else getattr(target, "escaped", target)
                )
            else:
                decision = replace(ours, group=group_of(self.rules))
            if not decision.allowed:
                break
        return decision


def spacing_for(
    agent: Agent, overrides: list[Override], gap: float = 0, group: str = "*"
) -> Spacing:
    """Agents that one group addresses take turns together, unless an override sets one apart."""
    replaced = [each.crawl_delay for each in overrides if each.crawl_delay is not None]
    floors = [each.min_delay for each in overrides if each.min_delay is not None]
    ours = max([replaced[-1] if replaced else gap, *floors[-1:]])
    if ours != gap and any(each.agent for each in overrides):
        group = agent[0]
    return Spacing(ours, group.lower())


def _verdict_for_every_url(robots: RobotsState, overrides: list[Override]) -> Decision | None:
    """Return the verdict for every URL, if the outcome of the fetch gives one."""
    copy, failure = robots.copy, robots.failure
    # A last good copy says more than the status of the fetch that failed to replace it.
    status = copy.status if copy else failure.status if failure else None
    for override in reversed(overrides):
        if status and (decision := override.decide_status(status)) is not None:
            return decision
    if copy:
        if meaning_of(copy.status) is Meaning.RULES:
            return None
        return Decision(allowed=True, reason=f"robots.txt answered {copy.status}: no rules")
    if robots.counts_as_absent:
        return Decision(allowed=True, reason="robots.txt has been unreachable for 30 days")
    cause = failure.cause if failure else "has not been fetched"
    return Decision(allowed=False, unreachable=True, reason=f"robots.txt {cause}")
