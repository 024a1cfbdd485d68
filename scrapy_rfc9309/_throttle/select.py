"""The only place that chooses which limits apply to a request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from scrapy import Request
from scrapy.http import Headers

from .._base.clock import Clock
from .._events import Events
from .._settings import Config
from .._stores.client import StoreClient
from .announced import AnnouncedQuota
from .credentials import credential_of
from .limit import Limit, Permit
from .limits import CrawlDelay, Delay, LearnedRate, Pause
from .own.entries import Entry
from .own.limits import Context
from .own.live_orders import Control
from .own.matching import OwnLimits
from .quotas import Quotas
from .scope_names import scope_of
from .scopes import Scope

_MOST_CRAWL_DELAYS = 10_000  # in one scope


class Selector:
    #: Set by `use_control`.
    control: Control | None = None

    def __init__(self, config: Config, clock: Clock, store: StoreClient) -> None:
        self._config, self._clock, self._store = config, clock, store
        self._delay = Delay(config.max_pause)
        self._default_headers = Headers(config.default_headers)
        #: None if the project has no limits of its own.
        self.own: OwnLimits | None = None

    def use_own_limits(self, entries: Sequence[Entry]) -> None:
        context = Context(self._clock, self._store, self._config.max_pause)
        self.own = OwnLimits(entries, context, self._default_headers) if entries else None

    def use_control(self, events: Events) -> Control:
        self.control = Control(Context(self._clock, self._store, self._config.max_pause), events)
        return self.control

    def limits_of(self, permit: Permit, now: float) -> tuple[Limit, ...]:
        """Return the limits that could hold the request back now. Most requests have none."""
        request, scope, pace = permit.request, permit.scope, permit.scope.pace
        limits: list[Limit] = []
        if request.cached or not self._config.enforcing:
            return ()
        if request.not_before > now:
            limits.append(self._delay)
        if pace.until > now:
            limits.append(self._pause(scope))
        if permit.spacing and permit.spacing.gap:
            limits.append(self._crawl_delay(scope, request.origin, permit.spacing.clock))
        if (pace.next_at > now or pace.interval) and permit.paced:
            limits.append(self._learned_rate(scope))
        if scope.quotas:
            limits += scope.quotas.of(permit)
        if self.own:
            limits += self.own.limits_of(request)
        if self.control and self.control.has_orders():
            limits += self.control.limits_of(request)
        return tuple(limits)

    def quotas(self, scope: Scope) -> Quotas:
        if scope.quotas is None:
            defaults, max_pause = self._default_headers, self._config.max_pause
            scope.quotas = Quotas(
                scope.name,
                lambda permit: credential_of(
                    permit.request.carrier or permit.request.source, defaults
                ),
                credential_of(Request("data:,"), defaults),
                partial(AnnouncedQuota, max_pause, self._clock, self._store),
            )
        return scope.quotas

    def _pause(self, scope: Scope) -> Pause:
        scope.pause = scope.pause or Pause(scope.pace, self._config.max_pause)
        return scope.pause

    def _learned_rate(self, scope: Scope) -> LearnedRate:
        scope.learned_rate = scope.learned_rate or LearnedRate(scope, self._clock, self._store)
        return scope.learned_rate

    def _crawl_delay(self, scope: Scope, origin: str, group: str) -> CrawlDelay:
        # Dropping these shortens no delay, because the store has their turns too.
        if scope.crawl_delays is None or len(scope.crawl_delays) >= _MOST_CRAWL_DELAYS:
            scope.crawl_delays = {}
        site = scope_of(origin, "origin", ())
        if (site, group) not in scope.crawl_delays:
            name = self.control.turns_of(site) if self.control else site
            limit = CrawlDelay(name, self._config.max_pause, self._clock, self._store)
            scope.crawl_delays[site, group] = limit
        return scope.crawl_delays[site, group]
