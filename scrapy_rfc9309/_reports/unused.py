"""The project's limits and overrides that selected no request, and which of them look mistyped."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from .._events import Decided, GaveUp, LeftWaiting, Sent, Stopped
from .._requests import Kind
from .._robots.identity import Identity
from .._rules.agents import Agent, keys_of
from .._rules.escapes import targets_of
from .._rules.overrides import Override
from .._throttle.own.matching import CounterName
from .._throttle.scope_names import scope_of
from .ends import UNREACHABLE


class _Entry(NamedTuple):
    given: Mapping[str, Any]
    selector: Override
    domain: str
    #: An override selects all of an origin. A limit may select only some paths.
    is_override: bool

    def selects(self, agent: Agent, origin: str) -> bool:
        if self.is_override and not self.given.keys() & {"disallow", "min_delay"}:
            return self.selector.selects(agent, origin)
        return self.selector.restricts(agent, origin)


class UnusedEntries:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        #: By an entry's name, a crawled origin that the entry was probably meant for.
        self._near: dict[str, str] = {}
        self._visit = lru_cache(maxsize=4096)(self._compare_with_origin)

    @cached_property
    def _unused(self) -> dict[str, _Entry]:
        """This is first read once the spider, which may have entries of its own, is known."""
        limits = [(each.given, each.selector, False) for each in self._identity.limits]
        overrides = [(each.entry, each, True) for each in self._identity.overrides]
        return {
            selector.name: _Entry(given, selector, _domain(f"http://{selector.host}"), is_override)
            for given, selector, is_override in limits + overrides
        }

    def on_decided(self, event: Decided) -> None:
        if self._unused:
            self._unused.pop(event.decision.override or "", None)
            self._visit(event.request.agent, event.request.origin, False)

    def on_sent(self, event: Sent) -> None:
        if self._unused:
            for name, _, _ in event.limits:
                if isinstance(name, CounterName):
                    self._unused.pop(name.match.entry.name, None)
            if event.request.kind is Kind.PAGE:
                self._visit(event.request.agent, event.request.origin, True)

    def on_gave_up(self, event: GaveUp) -> None:
        self._not_sent(event.request.agent, event.request.origin, event.request.site_url)

    def on_stopped(self, event: Stopped) -> None:
        if event.verdict == UNREACHABLE:
            self._not_sent(event.request.agent, event.request.origin, event.request.site_url)

    def on_left_waiting(self, event: LeftWaiting) -> None:
        self._not_sent(self._identity.agent_of(), event.backlog.origin, None)

    def entries(self) -> dict[str, Mapping[str, Any]]:
        return {name: entry.given for name, entry in self._unused.items()}

    def warnings(self) -> Iterator[str]:
        """An entry for an unrelated host gets none, since it may be for another spider."""
        for name, entry in self._unused.items():
            if origin := self._near.get(name):
                keys = "host" if entry.is_override or "path" not in entry.given else "host and path"
                line = (
                    f"{name} selected no request, although {origin} was crawled: "
                    f"{json.dumps(entry.given, ensure_ascii=False, default=dict)}. Check its {keys}"
                )
                if keys != "host":
                    line += ". A path is a robots.txt pattern, such as /items/ or /items/*/price"
                yield line

    def _compare_with_origin(self, agent: Agent, origin: str, sent: bool) -> None:
        domain = _domain(origin)
        for name, entry in list(self._unused.items()):
            selector = entry.selector
            if entry.domain != domain and not selector.host.startswith("*"):
                continue
            selects = entry.selects(agent, origin)
            is_for_agent = not selector.agent or selector.agent in keys_of(agent)
            if selects and entry.is_override:
                del self._unused[name]
            elif sent and (selects or (entry.domain == domain and is_for_agent)):
                self._near.setdefault(name, origin)

    def _not_sent(self, agent: Agent, origin: str, url: str | None) -> None:
        """No `Sent` names the limits of such a request. Without its URL, any path may apply."""
        for name, entry in list(self._unused.items()):
            if entry.selects(agent, origin) and (
                url is None
                or "path" not in entry.given
                or any(entry.selector.decide(each) is not None for each in targets_of(url))
            ):
                del self._unused[name]


def _domain(origin: str) -> str:
    return scope_of(origin, "domain", ())
