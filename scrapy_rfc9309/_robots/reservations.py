"""What a site says about the use of a page, and whether that stops a request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from scrapy.http import HtmlResponse, Response

from .._requests import OutgoingRequest
from .._rules.agents import Agent
from .._rules.escapes import targets_of
from .._rules.overrides import Override
from .._rules.parser import ROBOTS_PATH, Decision
from .._rules.usage import TDMREP_PATH, Preference, RobotsUsage, TdmRep, combine, page_preferences
from .._rules.usage.directives import read_directives
from .._rules.usage.vocabulary import LABELS, ROBOTS_TAG, TDM_RESERVATION
from ..exceptions import UsageReserved
from .state import OriginState

_WORDS_IN_TAGS = (*LABELS[TDM_RESERVATION], *LABELS[ROBOTS_TAG])


def needs_tdmrep(purposes: Iterable[str]) -> bool:
    return any(each in LABELS[TDM_RESERVATION][TDM_RESERVATION] for each in purposes)


def site_preferences(state: OriginState, agent: Agent, url: str, robots: bool) -> list[Preference]:
    """Return what tdmrep.json says of a URL, after what robots.txt says if `robots` is true."""
    found: list[Preference] = []
    if robots and state.robots.copy:
        parsed = state.robots.parsed = state.robots.parsed or {}
        if agent not in parsed:
            parsed[agent] = RobotsUsage.parse(state.robots.body, agent)
        found += cast(RobotsUsage, parsed[agent]).preferences(url)
    if state.tdmrep and state.tdmrep.copy:
        if not state.tdmrep.parsed:
            state.tdmrep.parsed = {TdmRep: TdmRep.parse(state.tdmrep.body)}
        found += cast(TdmRep, state.tdmrep.parsed[TdmRep]).preferences(url)
    return found


def response_preferences(response: Response, agent: Agent) -> list[Preference]:
    headers = {
        name: [value.decode("latin-1") for value in response.headers.getlist(name)]
        for name in LABELS
    }
    # Few pages have such a tag, and a search of the text costs far less than parsing it.
    text = response.text.lower() if isinstance(response, HtmlResponse) else ""
    tags = _meta_tags(response) if any(word in text for word in _WORDS_IN_TAGS) else []
    return page_preferences(headers, tags, agent)


def page_directives(response: Response, agent: Agent) -> dict[str, str | None]:
    headers = [value.decode("latin-1") for value in response.headers.getlist("X-Robots-Tag")]
    return read_directives(headers, _meta_tags(response), agent)


def _meta_tags(response: Response) -> list[tuple[str, str]]:
    tags = response.xpath("//meta[@name][@content]") if isinstance(response, HtmlResponse) else []
    return [(tag.attrib["name"], tag.attrib["content"]) for tag in tags]


def apply_preferences(
    request: OutgoingRequest,
    allowed: Decision,
    preferences: Iterable[Preference],
    overrides: list[Override],
) -> tuple[Decision, UsageReserved | None]:
    """Return the verdict for a URL that may be fetched, given what is said about its use."""
    said = combine(preferences)
    reserved = [said[each] for each in request.purposes if each in said and not said[each].allowed]
    if not reserved:
        return allowed, None
    targets = targets_of(request.site_url)
    lifts = [_lift(overrides, each.purpose, targets) for each in reserved]
    first = next((each for each, lift in zip(reserved, lifts, strict=True) if not lift), None)
    if first is None:
        assert lifts[0]
        return replace(lifts[0], group=allowed.group), None
    where = {
        "robots.txt": f"line {first.line} of {request.origin}{ROBOTS_PATH}",
        "tdmrep.json": request.origin + TDMREP_PATH,
    }.get(first.source, f"the page's {first.source}")
    reason = f"reserved against {first.purpose} by {first.source}"
    decision = Decision(
        allowed=False, rule=first.rule, line=first.line, group=allowed.group, reason=reason
    )
    cause = f"not for {first.purpose}: {first.rule!r}, {where}"
    if allowed.override and allowed.rule:
        cause += f"; the override {allowed.override} allows the fetch, but not this purpose"
    error = UsageReserved(request.site_url, request.origin, cause, decision)
    error.purpose, error.source = first.purpose, first.source
    error.rule, error.line = first.rule, first.line
    return decision, error


def _lift(overrides: list[Override], purpose: str, targets: list[str]) -> Decision | None:
    """Return the override that permits a purpose, if every form of the URL has one."""
    lift = None
    for target in targets:
        lift = next(filter(None, (each.lift(purpose, target) for each in overrides[::-1])), None)
        if lift is None:
            break
    return lift
