"""The quotas that a scope has announced, and which requests each of them applies to.

A quota belongs to the credential that it was announced to. A named quota applies to the routes
that announce it. An unnamed one applies to all routes, except those that announce only others.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any

from .._requests import Kind
from .announced import AnnouncedQuota
from .answers import Answer
from .limit import Permit
from .quota_headers import Quota
from .routes import Routes, route_of

_MOST_CREDENTIALS, _MOST_POLICIES = 256, 64
_MOST_QUOTAS_SHARED, _MOST_ROUTES_SHARED = 64, 16
_TOKENS_TO_MERGE = 3


class _Account:
    """What was announced to one credential."""

    def __init__(self) -> None:
        self.quotas: dict[str, AnnouncedQuota] = {}
        self.routes = Routes()
        self.first_policies: frozenset[str] = frozenset()


class Quotas:
    def __init__(
        self,
        scope: str,
        credential_of: Callable[[Permit], str],
        usual_credential: str,
        make: Callable[[str, Routes | None], AnnouncedQuota],
    ) -> None:
        self._scope, self._credential_of, self._make = scope, credential_of, make
        self._usual = ("", usual_credential)  # credentials that every request may have
        self._accounts: dict[str, _Account] = {}
        #: `describe` has changed in a way that other workers need to know.
        self.has_news = False
        #: A middleware sends the requests by itself, so their keys are seen too late to count.
        self.ignores_credentials = False
        # Some projects make a new token for each request, and all of them share one quota. This
        # counts new credentials in a row, each with less remaining than the one before. It is -inf
        # once a credential has been used twice.
        self._tokens_in_a_row = 0.0
        self._last_remaining = -1

    def of(self, permit: Permit) -> list[AnnouncedQuota]:
        credential = self._credential(permit)
        account = self._accounts.get(credential)
        if account is None or (credential and permit.request.credential_not_yet_known):
            return []
        route = route_of(permit.request.site_url)
        policies = account.routes.policies_of(route)
        unnamed_too = not account.routes.seen.get(route)
        return [
            quota
            for policy, quota in account.quotas.items()
            if (policy in policies or (unnamed_too and not quota.routes))
            and quota.balance.remaining is not None
        ]

    def answered(
        self, permit: Permit, now: float, answer: Answer
    ) -> Iterator[tuple[AnnouncedQuota, Quota]]:
        """Take in a response. Yield each quota that it states, with the limit that it has set."""
        if answer.quotas:
            self._detect_one_time_tokens(permit, answer.quotas[0].remaining)
        credential, route = self._credential(permit), route_of(permit.request.site_url)
        served = not (answer.refusal or answer.failure or answer.block or answer.cached)
        if not answer.quotas and not (served and credential in self._accounts):
            return
        account = self._account(credential)
        policies = frozenset(each.policy for each in answer.quotas)
        held = {policy: each for policy, each in account.quotas.items() if each in permit.limits}
        # Sites omit the headers now and then, so only a check can take a quota from a route.
        checked = any(each.is_checked_by(permit) for each in held.values())
        for stated in answer.quotas[:_MOST_POLICIES]:
            quota = self._quota(credential, stated.policy, stated.named)
            refused = answer.refusal and not stated.remaining
            if refused:
                account.routes.refused(route, stated.policy)
            quota.stated(permit, now, stated, refused, served)
            self.has_news |= refused
            yield quota, stated
        known = account.routes.seen.get(route)
        # Only a page that would have announced a quota shows that the site has dropped it.
        if served and permit.request.kind is not Kind.ROBOTS:
            for policy in held.keys() - policies:
                if not held[policy].routes or policy in (known or ()):
                    held[policy].not_stated(permit)
        if known != policies and (policies or known is None or checked):
            account.routes.learn(route, policies)
        if policies and policies.isdisjoint(account.first_policies or policies):
            # Routes announce different quotas, so none of them applies to the whole scope.
            for policy, quota in account.quotas.items():
                quota.key = f"quota {credential}{policy}"
        account.first_policies = account.first_policies or policies

    def is_shared_by_all(self, permit: Permit, quota: AnnouncedQuota) -> bool:
        """Whether every request to the scope draws on the quota, whoever sends it."""
        return not quota.key and not self._credential(permit)

    def describe(self) -> str:
        """Return what another worker needs to tell which requests the quotas apply to."""
        described = [
            [credential, policy, bool(quota.routes), _some_routes(account.routes, policy)]
            for credential, account in self._accounts.items()
            for policy, quota in account.quotas.items()
        ]
        self.has_news = False
        return json.dumps(described[-_MOST_QUOTAS_SHARED:])

    def adopt(self, description: str) -> None:
        """Take in another worker's `describe`. The store or a response then says what remains."""
        with suppress(ValueError, TypeError, RecursionError):
            # Release 0.2.0 stored the one policy that was the tightest.
            old = [["", description, False, []]]
            listed: Any = json.loads(description) if description.startswith("[") else old
            for credential, policy, named, routes in listed:
                self._quota(credential, policy, bool(named))
                known = self._account(credential).routes
                for route in (tuple(map(int, route)) for route in routes):
                    known.learn(route, known.seen.get(route, frozenset()) | {policy})
        self.has_news = False

    def _credential(self, permit: Permit) -> str:
        merged = self.ignores_credentials or self._tokens_in_a_row >= _TOKENS_TO_MERGE
        return "" if merged else self._credential_of(permit)

    def _detect_one_time_tokens(self, permit: Permit, remaining: int) -> None:
        if self._tokens_in_a_row == -inf or not (credential := self._credential_of(permit)):
            return
        if credential in self._accounts:
            self._tokens_in_a_row = -inf
        elif self._tokens_in_a_row < _TOKENS_TO_MERGE:
            fell = remaining < self._last_remaining or (self._tokens_in_a_row and not remaining)
            self._tokens_in_a_row = self._tokens_in_a_row + 1 if fell else 0
        self._last_remaining = remaining

    def _account(self, credential: str) -> _Account:
        if credential not in self._accounts:
            if len(self._accounts) >= _MOST_CREDENTIALS:
                del self._accounts[next(iter(self._accounts))]
            self._accounts[credential] = _Account()
        return self._accounts[credential]

    def _quota(self, credential: str, policy: str, named: bool) -> AnnouncedQuota:
        account = self._account(credential)
        if policy not in account.quotas:
            if len(account.quotas) >= _MOST_POLICIES:
                del account.quotas[next(iter(account.quotas))]
            name = f"{self._scope}:{credential}{policy}"
            quota = account.quotas[policy] = self._make(name, account.routes if named else None)
            if named or credential not in self._usual:
                quota.key = f"quota {credential}{policy}"
            self.has_news = True
        return account.quotas[policy]


def _some_routes(routes: Routes, policy: str) -> list[tuple[int, ...]]:
    having = (route for route, policies in reversed(routes.seen.items()) if policy in policies)
    return list(islice(having, _MOST_ROUTES_SHARED))
