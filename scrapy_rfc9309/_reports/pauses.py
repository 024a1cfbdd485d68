"""Following each pause to its end, for the log and the signals."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial

from scrapy.crawler import Crawler

from .. import signals
from .._base.clock import Clock, Timer
from .._base.log import Log
from .._base.text import duration
from .._events import Backlog, Counted, Events, Paused
from .._settings import Config
from .phrases import moment

_LONG = 60.0  # seconds from which a pause's line says when it ends
_WORTH_A_LINE = 1.0  # seconds by which a pause must grow to be announced again
_IS_SERVER_ERROR = re.compile(r"answered 5(?!03)").search  # rate limiters send 503 too


class Pauses:
    def __init__(
        self, crawler: Crawler, clock: Clock, log: Log, events: Events, config: Config
    ) -> None:
        self._crawler, self._clock, self._log, self._events = crawler, clock, log, events
        self._config = config
        self._timers: dict[str, tuple[str, Timer]] = {}  # by scope, with the origin that began it
        self._causes: dict[str, str] = {}  # by scope
        self._closed = False

    def on_paused(self, event: Paused) -> None:
        if self._closed:
            return
        origin, earlier = self._timers.get(event.scope, (event.origin, None))
        self._end_at(event.scope, origin, event.until)
        self._causes[event.scope] = event.cause
        if earlier is None:
            self._events.emit(Counted("rfc9309/pauses"))
        else:
            earlier.cancel()
            if event.until - event.before < _WORTH_A_LINE:
                return
        seconds = event.until - self._clock.now()
        whose = "its requests" if event.scope == event.origin else f"the requests of {event.scope}"
        line = f"{event.origin}: {event.cause}; pausing {whose} for {duration(seconds)}"
        self._log.info(line + self._way_out(event, seconds))
        self._signal(signals.origin_paused, origin=origin, seconds=seconds, cause=event.cause)

    def holding(self) -> Callable[[Backlog], bool]:
        """Return a test of whether a pause holds a backlog. Another origin may have begun it."""
        origins, causes = self.origins(), set(self._causes.values())
        return lambda backlog: backlog.origin in origins or backlog.cause in causes

    def origins(self) -> set[str]:
        return {origin for origin, _ in self._timers.values()}

    def lift(self, scopes: Collection[str]) -> None:
        """End the pauses of these scopes, and of their quotas, now."""
        endings = tuple(f" of {scope}" for scope in scopes)
        for scope, (origin, timer) in list(self._timers.items()):
            if not self._closed and (scope in scopes or scope.endswith(endings)):
                timer.cancel()
                self._end(scope, origin, 0)

    def close(self) -> None:
        self._closed = True
        for _, timer in self._timers.values():
            timer.cancel()

    def _way_out(self, event: Paused, seconds: float) -> str:
        until = f", until {moment(event.until)}"
        if event.stored:
            return (
                f"{until}. An earlier run or another worker was given this pause. After a change "
                f"of key or server, `scrapy robots resume {event.origin} --forget` drops it"
            )
        if seconds < _LONG and not _IS_SERVER_ERROR(event.cause):
            return ". A lower rate in RFC9309_LIMITS may avoid such pauses"
        if seconds > self._config.max_pause:
            return f"{until}. Raise RFC9309_MAX_PAUSE to wait for so long"
        return f"{until}. Lower RFC9309_MAX_PAUSE if the crawl should not wait for so long"

    def _end_at(self, scope: str, origin: str, until: float) -> None:
        timer = self._clock.call_at(until, partial(self._end, scope, origin, until))
        self._timers[scope] = origin, timer

    def _end(self, scope: str, origin: str, until: float) -> None:
        if until > self._clock.now():
            return self._end_at(scope, origin, until)
        del self._timers[scope], self._causes[scope]
        self._events.emit(Counted("rfc9309/resumes"))
        self._log.debug(f"{origin}: the pause is over")
        self._signal(signals.origin_resumed, origin=origin)

    def _signal(self, signal: object, **arguments: object) -> None:
        if self._config.enforcing:
            self._crawler.signals.send_catch_log(signal, spider=self._crawler.spider, **arguments)
