"""Sidings for scrapy-redis: a queue in Redis for each waiting lane, shared by all workers.

A request moves there once and is taken when its lane is ready, so it neither circles through
Redis nor sits in a worker. These calls use the scheduler's connection, and block as its own do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.utils.asyncio import create_looping_call

from .internals import wake
from .lanes import Traffic
from .sidings import Sidings

_LOOK_EVERY = 1.0
_UNLIST = "if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('SREM', KEYS[2], ARGV[1]) end"
_MERGE = """
if redis.call('TYPE', KEYS[1]).ok == 'zset' then
    redis.call('ZUNIONSTORE', KEYS[2], 2, KEYS[2], KEYS[1], 'AGGREGATE', 'MIN')
    redis.call('DEL', KEYS[1])
else
    while redis.call('RPOPLPUSH', KEYS[1], KEYS[2]) do end
end"""


def is_scrapy_redis(scheduler: object) -> bool:
    classes = type(getattr(scheduler, "queue", None)).__mro__
    return any(
        each.__module__ == "scrapy_redis.queue" and each.__name__ != "Base" for each in classes
    )


class _ListedQueue:
    """One of the scheduler's own queues, which keeps its name on the list that workers read."""

    def __init__(self, queue: Any, list_key: str, name: str) -> None:
        self.queue, self._list_key, self._name = queue, list_key, name

    def push(self, request: Request) -> None:
        self.queue.push(request)
        self.queue.server.sadd(self._list_key, self._name)

    def pop(self) -> Request | None:
        request: Request | None = self.queue.pop()
        return request

    def __len__(self) -> int:
        return len(self.queue)


class RedisSidings(Sidings):
    def __init__(self, engine: ExecutionEngine, traffic: Traffic, scheduler: Any) -> None:
        super().__init__(engine, traffic, scheduler)
        self._main, self._redis = scheduler.queue, scheduler.queue.server
        self._list_key = f"{self._main.key}:rfc9309:1:lanes"
        if scheduler.flush_on_start:
            for name in self._listed():
                self._open(name).queue.clear()
        self._looking = create_looping_call(self._look)
        self._looking.start(_LOOK_EVERY)

    def _next(self, take: Callable[[], Request | None]) -> Request | None:
        request = super()._next(take)
        # A RedisSpider reads start URLs only when idle, which a waiting origin would prevent.
        read_more = getattr(self._engine.spider, "schedule_next_requests", None)
        if request is None and read_more and not self._engine.downloader.active:
            read_more()
        return request

    def _look(self) -> None:
        """Take up the queues of other workers, living or not, and drop those they have emptied."""
        try:
            listed = self._listed()
            for lane in [lane for lane in self._lanes.queues if lane.key not in listed]:
                self._lanes.remove(lane)
                self._traffic.changed(lane)
        except Exception:  # the scheduler's own calls report a lost Redis
            return
        for lane in map(self._traffic.lane, listed):
            if lane not in self._lanes.queues:
                self._lanes.add(lane, self._open(lane.key))
        wake(self._engine)

    def _listed(self) -> set[str]:
        names = self._redis.smembers(self._list_key)
        return {name.decode() if isinstance(name, bytes) else name for name in names}

    def _has_room(self) -> bool:
        return True

    def _open(self, key: str) -> _ListedQueue:
        main = self._main
        queue = type(main)(
            server=main.server,
            spider=main.spider,
            key=f"{self._list_key}:{key}".replace("%", "%%"),
            serializer=main.serializer,
        )
        return _ListedQueue(queue, self._list_key, key)

    def _discard(self, key: str, queue: _ListedQueue) -> None:
        self._redis.eval(_UNLIST, 2, queue.queue.key, self._list_key, key)

    def _give_back(self) -> None:
        """Leave everything in the main queue, where scrapy-redis expects it."""
        self._looking.stop()
        for name in self._listed():
            queue = self._open(name)
            self._redis.eval(_MERGE, 2, queue.queue.key, self._main.key)
            self._discard(name, queue)
