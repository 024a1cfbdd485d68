"""The crawl's side of its store: never blocking, and carrying on alone when the store is lost."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import TypeVar

from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from .._stores import open_store
from .._stores.ledger import LEASE, Found, Ledger, PaceNote, paused_origins
from .._stores.memory import MemoryStore
from .._stores.thread import StoreThread
from .log import Log
from .timing import from_any_thread, now

_T = TypeVar("_T")


class Sharing:
    """Pauses always go to a memory store too, where they outlive an origin's state."""

    on_note: Callable[[PaceNote], None]

    def __init__(self, url: str, log: Log) -> None:
        worker = secrets.token_hex(8)
        store = open_store(url)
        self._log = log
        self._memory = MemoryStore(now)
        self._local = Ledger(self._memory, worker)
        self._remote = Ledger(store, worker) if store else None
        self._thread: StoreThread | None = None
        self._tickets = count()
        self.connected = store is not None
        #: Counts connections. What was read over an earlier one may have missed news.
        self.connection = 0

    async def find_robots(self, origin: str) -> Found:
        return await self._ask(lambda ledger: ledger.find_robots(origin)) or Found()

    @asynccontextmanager
    async def lease(self, origin: str) -> AsyncIterator[bool]:
        """Try to be the one worker that fetches. The lease lapses soon after a crash."""
        if not self.connected:
            yield True
        elif await self._ask(lambda ledger: ledger.lease(origin)) is False:
            yield False
        else:
            renewal = create_looping_call(self.tell, lambda ledger: ledger.lease(origin))
            renewal.start(LEASE / 4, now=False)
            try:
                yield True
            finally:
                renewal.stop()
                self.tell(lambda ledger: ledger.release(origin))

    async def find_paces(self, origin: str) -> list[PaceNote]:
        remote = await self._ask(lambda ledger: ledger.find_pace(origin))
        return [note for note in (self._local.find_pace(origin), remote) if note]

    def remember(self, note: PaceNote) -> None:
        self._local.keep_pace(note)

    def share(self, note: PaceNote) -> None:
        self.remember(note)
        self.tell(lambda ledger: ledger.tell_pace(note))

    async def take_turn(self, clock: str, gap: float) -> float:
        """Return 0 if the turn is ours, or else the seconds until the next."""
        ticket = next(self._tickets)
        wait = await self._ask(lambda ledger: ledger.take_turn(clock, ticket, gap))
        return self._local.take_turn(clock, ticket, gap) if wait is None else wait

    def tell(self, job: Callable[[Ledger], object]) -> None:
        if self.connected:
            self.start().submit(job)

    def start(self) -> StoreThread:
        if self._thread is None:
            assert self._remote
            self._thread = StoreThread(self._remote, self, from_any_thread())
            self._thread.start()
        return self._thread

    async def close(self) -> None:
        """Wait for what is still to be written."""
        if self._remote:
            thread, self._remote, self.connected = self.start(), None, False
            done: Deferred[None] = Deferred()
            thread.finish(done.callback)
            await maybe_deferred_to_future(done)

    async def _ask(self, job: Callable[[Ledger], _T]) -> _T | None:
        if not self.connected:
            return None
        answer: Deferred[_T | None] = Deferred()
        self.start().submit(job, answer.callback)
        return await maybe_deferred_to_future(answer)

    def heard(self, note: PaceNote) -> None:
        self.on_note(note)

    def lost(self, error: Exception) -> None:
        self.connected = False
        if self._remote:
            self._log.warning(
                f"Lost the store {self._remote.store.name} ({error}). Going on from this "
                "worker's own state, and rejoining when the store returns."
            )

    def rejoined(self) -> None:
        if self._remote:
            self.connected = True
            self.connection += 1
            self._log.info(f"Rejoined the store {self._remote.store.name}")
            for origin in paused_origins(self._memory.keys()):
                if note := self._local.find_pace(origin):
                    self.share(note)
