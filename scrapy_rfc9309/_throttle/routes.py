"""Which routes of a site announce which quotas.

A route that has been seen has the quotas that it announced. Any other is expected to have those
that its neighbours agree on, which is an inference until a refusal confirms it. While only one
route has been seen, the next one counts against its quotas but never waits for their reset.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from zlib import crc32

#: The first segments of a path, each hashed, because a path may hold a key.
Route = tuple[int, ...]

_DEPTH, _MOST_ROUTES = 4, 2000
_PATH = re.compile(r"\w+://[^/?#]*/?([^?#]*)").match
_IS_ID = re.compile(r"\d+|(?=.*\d).{8,}").fullmatch


def route_of(url: str) -> Route:
    segments = found[1].split("/")[:_DEPTH] if (found := _PATH(url)) else [""]
    return tuple(crc32(b"*" if _IS_ID(each) else each.encode()) for each in segments)


@dataclass(slots=True)
class _Prefix:
    policies: frozenset[str]  # that every route below has announced
    first_child: Route
    several: bool = False  # one child says nothing of the next
    confirmed: bool = False


class Routes:
    def __init__(self) -> None:
        self.seen: dict[Route, frozenset[str]] = {}
        self._prefixes: dict[Route, _Prefix] = {}

    def learn(self, route: Route, policies: frozenset[str]) -> None:
        if len(self.seen) >= _MOST_ROUTES and route not in self.seen:
            self.seen.clear()
            self._prefixes = {key: each for key, each in self._prefixes.items() if len(key) <= 1}
            if len(self._prefixes) > _MOST_ROUTES:
                self._prefixes.clear()
        self.seen[route] = policies
        for depth in range(len(route)):
            child = route[depth : depth + 1]
            prefix = self._prefixes.setdefault(route[:depth], _Prefix(policies, child))
            prefix.policies &= policies
            prefix.several |= child != prefix.first_child

    def policies_of(self, route: Route) -> frozenset[str]:
        if route in self.seen:
            return self.seen[route]
        prefix = self._neighbours(route) or self._prefixes.get(())
        return prefix.policies if prefix else frozenset()

    def is_guess(self, route: Route) -> bool:
        """Whether all that is known of the route comes from one other."""
        return route not in self.seen and not self._neighbours(route)

    def is_sure(self, route: Route) -> bool:
        return route in self.seen or bool((prefix := self._neighbours(route)) and prefix.confirmed)

    def refused(self, route: Route, policy: str) -> None:
        """A route that was only expected to have this quota has been refused for it."""
        if route not in self.seen and (prefix := self._neighbours(route)):
            prefix.confirmed |= policy in prefix.policies

    def _neighbours(self, route: Route) -> _Prefix | None:
        prefixes = (self._prefixes.get(route[:depth]) for depth in range(len(route), -1, -1))
        return next((each for each in prefixes if each and each.several), None)
