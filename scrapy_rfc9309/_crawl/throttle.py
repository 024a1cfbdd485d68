"""The throttle: when a request may leave, and what its answer means for the next."""

from __future__ import annotations

import time
from itertools import count
from math import inf

from scrapy.http import Headers

from .._core.pace import is_refusal
from .._core.retry_after import retry_after
from .._core.state import Origins, OriginState
from .._core.text import duration
from .._settings import Config
from .._stores.client import StoreClient
from .._stores.schema import PaceUpdate
from ..exceptions import OriginPaused
from .asker import Asker
from .reporter import Reporter
from .timing import OutOfPatience, now

REDIRECTS = frozenset({301, 302, 303, 307, 308})


def header(headers: Headers, name: str) -> str | None:
    values = headers.getlist(name)
    return b", ".join(values).decode("latin-1") if values else None


def retry_after_in(headers: Headers) -> float | None:
    values = [value.decode("latin-1") for value in headers.getlist("Retry-After")]
    if not values:
        return None
    date = headers.get("Date")
    return retry_after(values, date.decode("latin-1") if date else None, time.time())


def why_waiting(asker: Asker) -> str:
    pace, spacing = asker.state.pace, asker.spacing
    if pace.paused_until > now():
        return pace.cause
    if spacing and spacing.gap >= pace.interval:
        return f"takes one request every {duration(spacing.gap)}"
    return f"is slowed to {1 / max(pace.interval, 1e-4):.3g} requests a second"


class Throttle:
    def __init__(self, config: Config, origins: Origins, sharing: StoreClient, reporter: Reporter):
        self._config, self._origins = config, origins
        self._sharing, self._reporter = sharing, reporter
        self._tickets = count()
        sharing.on_update = self._heard

    def is_free(self, asker: Asker) -> bool:
        """Whether requests like this one may leave now, and any number of them at once."""
        state, spacing = asker.state, asker.spacing
        if state.synced != self._sharing.connection:
            return False
        if spacing and (spacing.gap or state.pace.interval):
            return False
        return state.pace.ready_at(spacing) <= now()

    async def sync(self, state: OriginState) -> None:
        """Learn what the store knows, once. After that its news keeps us up to date."""
        connection = self._sharing.connection
        if state.synced != connection:
            notes = await self._sharing.find_paces(state.origin)
            if state.synced != connection:
                state.synced = connection
                for note in notes:
                    self._adopt(state, note)

    async def wait(self, asker: Asker) -> None:
        """Wait until the origin is ready for the asker, or raise OriginPaused."""
        pace, limit = asker.state.pace, self._config.max_pause
        await self.sync(asker.state)
        while (ready_at := pace.ready_at(asker.spacing)) > (moment := now()):
            if pace.too_long(moment, asker.spacing, limit):
                raise self.give_up(
                    asker,
                    f"the origin {why_waiting(asker)}; another {duration(ready_at - moment)} "
                    f"would pass RFC9309_MAX_PAUSE ({duration(limit)})",
                )
            try:
                await asker.wait(ready_at)
            except OutOfPatience as why:
                raise self.give_up(asker, f"the origin {why_waiting(asker)}, and {why}") from None

    async def delay(self, asker: Asker, until: float) -> None:
        """Wait out the Retry-After of the redirect that led here, or raise OriginPaused."""
        cause = f"a redirect leads to a wait of {duration(max(until - now(), 0))}"
        if until - now() > self._config.max_pause:
            raise self.give_up(asker, f"{cause}, more than RFC9309_MAX_PAUSE")
        try:
            while now() < until:
                await asker.wait(until)
        except OutOfPatience as why:
            raise self.give_up(asker, f"{cause}, and {why}") from None

    async def claim(self, asker: Asker) -> bool:
        """The last check. If it returns True, the request counts as sent and must leave at once."""
        state, spacing = asker.state, asker.spacing
        if not self.is_free(asker):
            await self.sync(state)
            if state.pace.ready_at(spacing) > now() or not await self._take_turns(asker):
                return False
        asker.sent_at = now()
        state.pace.sent(asker.sent_at, spacing)
        self._reporter.sent(asker)
        return True

    async def take_turn(self, asker: Asker) -> None:
        await self.wait(asker)
        while not await self.claim(asker):
            await self.wait(asker)

    def answered(self, asker: Asker, status: int, headers: Headers) -> bool:
        """Take in a response, and return whether it is a refusal."""
        state, finder = asker.state, asker.state.pace.finder
        wait = retry_after_in(headers) if status in (429, 503) else None
        before = state.pace.paused_until
        if state.pace.answered(now(), asker.sent_at, status, wait):
            rate = (finder.rate, finder.ceiling, finder.pause) if finder.rate < inf else None
            self._announce(state, before, rate)
        refused = is_refusal(status, wait)
        if refused:
            self._reporter.refused_by_site(asker)
        return refused

    def pause(self, state: OriginState, seconds: float, cause: str) -> None:
        before = state.pace.paused_until
        if state.pace.pause(now(), seconds, cause):
            self._announce(state, before, None)

    def give_up(self, asker: Asker, cause: str) -> OriginPaused:
        error = OriginPaused(asker.url, asker.state.origin, cause)
        self._reporter.gave_up(asker, error)
        return error

    async def _take_turns(self, asker: Asker) -> bool:
        """Reserve the turn in the store, where other workers may be after the same one."""
        origin, pace, spacing = asker.state.origin, asker.state.pace, asker.spacing
        if spacing is None:
            return True
        interval, ticket = 1 / pace.finder.rate, next(self._tickets)
        shared = interval > spacing.gap and self._sharing.connected
        if shared and (wait := await self._sharing.take_turn(origin, interval, ticket)):
            pace.postpone(now() + wait)
            return False
        if spacing.gap:
            # A turn taken under an older, longer Crawl-delay must not outlast it.
            clock, asked_at = f"{origin}:{spacing.clock}:{spacing.gap:g}", now()
            if wait := await self._sharing.take_turn(clock, spacing.gap, ticket):
                pace.postpone(now() + wait, spacing)
                return False
            # If our loop was so busy that the turn has lapsed, another worker may have the next.
            # Try again, but only once: a distant store is always this slow.
            if now() - asked_at > spacing.gap and not asker.missed_turn:
                asker.missed_turn = True
                return False
            self._sharing.restart_turn(clock, spacing.gap)
        return pace.ready_at(spacing) <= now()

    def _announce(
        self, state: OriginState, before: float, rate: tuple[float, float, float] | None
    ) -> None:
        seconds = state.pace.paused_until - now()
        self._sharing.publish(PaceUpdate(state.origin, seconds, state.pace.cause, rate))
        self._reporter.paused(state, before)

    def _heard(self, note: PaceUpdate) -> None:
        if state := self._origins.find(note.scope):
            self._adopt(state, note)

    def _adopt(self, state: OriginState, note: PaceUpdate) -> None:
        before = state.pace.paused_until
        if note.rate:
            state.pace.finder.adopt(*note.rate)
        if state.pace.pause(now(), note.seconds, note.cause):
            self._sharing.remember(note)
            self._reporter.paused(state, before)
