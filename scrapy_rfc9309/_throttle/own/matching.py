"""Which of the project's entries select a request, and the limits that they set for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from scrapy import Request
from scrapy.http import Headers

from ..._base.origins import host_and_port, origin_of, without_www
from ..._base.table import Table
from ..._requests import OutgoingRequest
from ..._rules.agents import Agent
from ..._rules.escapes import targets_of
from ..._rules.patterns import Patterns
from ..credentials import digest
from ..limit import Limit
from ..scope_names import scope_of
from .entries import Entry
from .limits import Concurrency, Context, OpenHours, Window

_IDLE_COUNTERS = 30_000


class Match(NamedTuple):
    entry: Entry
    #: The origin, or a hash of the value, that has a counter of its own.
    value: str

    @property
    def counter(self) -> str:
        return f"{self.entry.id}:{self.value}"

    @property
    def key(self) -> str:
        """A `Wait.key`. An entry that holds back whole origins needs none."""
        if self.entry.per[0] in ("", "origin"):
            return f"limit {self.entry.id}" if self.entry.paths else ""
        return f"limit {self.entry.id}{self.value}"


class CounterName(str):
    """Names a counter in a `Sent`, and leads the audit log to the counter's entry."""

    __slots__ = ("match",)
    match: Match


class _Limits:
    __slots__ = ("__weakref__", "limits")

    def __init__(self, name: str) -> None:
        self.limits: list[Limit] = []


class OwnLimits:
    def __init__(
        self, entries: Sequence[Entry], context: Context, default_headers: Headers
    ) -> None:
        self.entries, self._context, self._default_headers = entries, context, default_headers
        self._by_host: dict[str, list[Entry]] = {}
        for entry in entries:
            self._by_host.setdefault(without_www(entry.selector.host), []).append(entry)
        # A request that matches none of the paths need not be compared with each entry.
        paths = [(path.encode(), False, 0) for entry in entries for path in entry.paths]
        self._paths = Patterns(paths)
        self._at_origin = lru_cache(maxsize=4096)(self._find_at_origin)
        self._at = lru_cache(maxsize=1024)(self._find)  # a request is looked up at each check
        self._counters = Table(_Limits, lambda each: 1, _IDLE_COUNTERS)

    def limits_of(self, request: OutgoingRequest) -> Iterator[Limit]:
        for match in self.matches(request):
            kept = self._counters[f"{match.entry.name} {match.value}"]
            kept.limits = kept.limits or list(self._make(match))
            yield from kept.limits

    def matches(self, request: OutgoingRequest) -> list[Match]:
        """A request to a scraping API is selected by the page's URL, and by the API's too."""
        entries = self._at(request.agent, request.origin, request.site_url)
        if not entries and request.url == request.site_url:
            return []
        found = dict.fromkeys(entries, request.origin)
        if request.url != request.site_url and (origin := origin_of(request.url)):
            at_api = self._at(request.agent, origin, request.url)
            found = dict.fromkeys(at_api, origin) | found
        sent = request.carrier or request.source
        matches = []
        for entry, origin in found.items():
            value = self._value(entry, request.url, origin, sent)
            if value is not None or not request.credential_not_yet_known:
                matches.append(Match(entry, value or ""))
        return matches

    def counted_against(self, request: OutgoingRequest) -> tuple[tuple[str, int, float], ...]:
        """Return each counter's name, requests and seconds.

        A concurrency has 0 seconds, and hours have 0 requests too.
        """
        found: list[tuple[str, int, float]] = []
        for match in self.matches(request):
            entry, value = match.entry, self._context.store.concealed(match.value)
            name = CounterName(f"{entry.name} {value}".rstrip())
            name.match = Match(entry, value)
            found += [(name, rate.requests, rate.seconds) for rate in entry.rates]
            found += [(name, entry.concurrency, 0)] if entry.concurrency else []
            found += [(name, 0, 0)] if entry.hours else []
        return tuple(found)

    def keys(self, request: Request, url: str, origin: str, agent: Agent) -> set[str]:
        """Return the keys of the limits that a queued request is known to have."""
        if not (entries := self._at(agent, origin, url)):
            return set()
        values = ((entry, self._value(entry, request.url, origin, request)) for entry in entries)
        return {Match(entry, value).key for entry, value in values if value is not None} - {""}

    def _find(self, agent: Agent, origin: str, url: str) -> Sequence[Entry]:
        everywhere, on_paths = self._at_origin(agent, origin)
        if not on_paths:
            return everywhere
        targets = [each for each in targets_of(url) if self._paths.match(each) >= 0]
        if not targets:
            return everywhere
        return everywhere + [
            entry
            for entry in on_paths
            if any(entry.selector.decide(target) is not None for target in targets)
        ]

    def _find_at_origin(self, agent: Agent, origin: str) -> tuple[list[Entry], list[Entry]]:
        """Return the entries without paths, and those with."""
        host = host_and_port(origin)[0].removesuffix(".")
        labels = host.split(".")
        wildcards = [".".join(["*", *labels[n:]]) for n in range(1, len(labels) + 1)]
        named = (e for name in (without_www(host), *wildcards) for e in self._by_host.get(name, ()))
        entries = [each for each in named if each.selector.restricts(agent, origin)]
        on_paths = [each for each in entries if each.paths]
        return [each for each in entries if not each.paths], on_paths

    def _value(self, entry: Entry, url: str, origin: str, request: Request) -> str | None:
        """Return None if the request lacks what the entry counts by."""
        kind, name = entry.per
        value: object
        if kind in ("", "origin"):
            return scope_of(origin, "origin", ()) if kind else ""
        if kind == "header":
            value = request.headers.get(name) or self._default_headers.get(name)
        elif kind == "query":
            value = parse_qs(urlsplit(url).query).get(name, [None])[0]
        else:
            value = request.meta.get(name)
        return None if value is None else digest([value])

    def _make(self, match: Match) -> Iterator[Limit]:
        entry, context = match.entry, self._context
        if entry.hours:
            yield OpenHours(context, match.key, entry.name, entry.hours)
        if entry.concurrency:
            yield Concurrency(context, match.key, entry.name, match.counter, entry.concurrency)
        for rate in entry.rates:
            yield Window(context, match.key, entry.name, match.counter, rate)
