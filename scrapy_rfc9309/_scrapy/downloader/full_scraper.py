"""Keeping pages that wait for media from stopping the whole crawl.

Scrapy sends nothing more once the responses in its scraper pass SCRAPER_SLOT_MAX_ACTIVE_SIZE. While
a request that skipped the scheduler waits, that holds only the origins which have pages in the
scraper.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from scrapy.core.scraper import Slot

from ..._base import internals
from ..._base.bounds import Bounds
from ..._base.clock import Event
from ..._base.log import Log
from ..._base.origins import origin_of
from ..._base.waiting import Reason, Wait
from ..._queues.requeue import site_url_of
from .waiting import Waiting

_CAUSE = "has pages that wait for media, and SCRAPER_SLOT_MAX_ACTIVE_SIZE is reached"


class FullScraper:
    _slot: Slot  # set by `attach`
    _has_warned = False

    def __init__(self, waiting: Waiting, bounds: Bounds, log: Log) -> None:
        self._waiting, self._bounds, self._log = waiting, bounds, log
        #: The origins that are held, each with the event of its release.
        self.held: dict[str, Event] = {}
        self._contents = 0, 0  # of the scraper, when `held` was last worked out

    def attach(self, slot: Slot) -> None:
        self._slot = slot
        internals.wrap(slot, "needs_backout", self._needs_backout)

    def wait_for(self, origin: str) -> Wait | None:
        event = self.held.get(origin)
        return Wait(Reason.BUSY, _CAUSE, event=event) if event else None

    def _needs_backout(self, is_full: Callable[[], bool]) -> bool:
        """The engine asks this after each page has left the scraper."""
        slot, full = self._slot, is_full()
        if not (full and self._waiting.unscheduled):
            if self.held:
                self._hold(set(), (0, 0))
            return full
        if (contents := (len(slot.active), slot.active_size)) != self._contents:
            origins = set()
            for request in slot.active:
                with suppress(ValueError):
                    origins.add(str(origin_of(str(site_url_of(request)))))
            self._hold(origins, contents)
        full = slot.active_size > slot.max_active_size + self._bounds.waiting_pages_bytes
        if full and not self._has_warned:
            self._has_warned = True
            self._log.warning("So many pages wait for their media that the whole crawl waits.")
        return full

    def _hold(self, origins: set[str], contents: tuple[int, int]) -> None:
        earlier, self._contents = self.held, contents
        self.held = {origin: earlier.pop(origin, Event()) for origin in origins}
        for event in earlier.values():
            event.set()
