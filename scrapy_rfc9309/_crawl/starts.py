"""Reading `Spider.start()` while requests wait in the scheduler.

Scrapy goes by a full downloader. That is when it reads `start()` without a break, and when a
lazy `start()` holds back. Lanes keep the downloader from filling, so a stuck queue stands in.
"""

from __future__ import annotations

from scrapy.core.engine import ExecutionEngine

from .internals import end_start, start_goes_on, wrap, wrap_start_reader
from .sidings import Sidings
from .timing import Timing, now

_BATCH = 50  # a turn of the event loop for each start request would add a sixth to its cost


def pace_start(engine: ExecutionEngine, sidings: Sidings, timing: Timing) -> None:
    needs_backout = engine.needs_backout

    async def read_batch() -> None:
        for _ in range(_BATCH):
            await read_one()
            if not (sidings.is_stuck() and start_goes_on(engine)):
                return
        if sidings.is_full():  # the engine will take no break, and other origins need one
            await timing.wait(now())
            if timing.closing:  # the scheduler may have closed meanwhile
                end_start(engine)

    read_one = wrap_start_reader(engine, read_batch)
    wrap(engine, "needs_backout", lambda: needs_backout() or sidings.is_full())
