"""Which routes of a site announce which quotas.

A route that has been seen has the quotas that it announced. A new route is expected to have those
that all routes under its longest known prefix have announced. The first segment alone would not
do: /api/v1/search and /api/v1/repos often have different quotas.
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
    #: The policies that every route under the prefix has announced.
    policies: frozenset[str]
    first_child: Route
    #: A prefix with one child says nothing about the next child.
    has_several_children: bool = False
    #: A new route under the prefix was refused for one of these policies.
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
            prefix.has_several_children |= child != prefix.first_child

    def policies_of(self, route: Route) -> frozenset[str]:
        if route in self.seen:
            return self.seen[route]
        prefix = self._longest_prefix(route) or self._prefixes.get(())
        return prefix.policies if prefix else frozenset()

    def is_guess(self, route: Route) -> bool:
        """Whether the route is new, and the site has shown only one other."""
        return route not in self.seen and not self._longest_prefix(route)

    def is_sure(self, route: Route) -> bool:
        """Whether the route has announced its quotas, or a refusal has confirmed its prefix."""
        return route in self.seen or bool(
            (prefix := self._longest_prefix(route)) and prefix.confirmed
        )

    def refused(self, route: Route, policy: str) -> None:
        """Confirm the prefix of a new route that was refused for an expected quota."""
        if route not in self.seen and (prefix := self._longest_prefix(route)):
            prefix.confirmed |= policy in prefix.policies

    def _longest_prefix(self, route: Route) -> _Prefix | None:
        prefixes = (self._prefixes.get(route[:depth]) for depth in range(len(route), -1, -1))
        return next((each for each in prefixes if each and each.has_several_children), None)
