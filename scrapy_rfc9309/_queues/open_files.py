"""Keeping few of a JOBDIR's queues open, however many buckets there are.

Each of Scrapy's disk queues holds a file or two open until it is closed, and a closed one can be
opened again, since that is how a job resumes. So the queue that was used longest ago is closed.
"""

from __future__ import annotations

import errno
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from queuelib.queue import FifoMemoryQueue
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler


class OpenQueues:
    """The disk queues that are open now, in the order of their last use."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: OrderedDict[_DiskQueue, Any] = OrderedDict()
        #: How many requests the queues have held when they were first opened.
        self.found = 0

    def limit(self, queue_class: Any) -> Any:
        """Return what to give ScrapyPriorityQueue in place of a disk queue class."""
        in_memory = isinstance(queue_class, type) and issubclass(queue_class, FifoMemoryQueue)
        # A project may name a memory queue for the disk, and closing that would lose requests.
        return queue_class if queue_class is None or in_memory else _Builder(self, queue_class)

    def use(self, queue: _DiskQueue) -> Any:
        """Return the project's queue behind `queue`, open."""
        if queue in self._open:
            self._open.move_to_end(queue)
            return self._open[queue]
        self.close_all_but(self._most - 1)
        try:
            opened = queue.build()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            self.close_all_but(0)
            opened = queue.build()
        self._open[queue] = opened
        return opened

    def close(self, queue: _DiskQueue) -> None:
        if queue in self._open:
            self._open.pop(queue).close()

    def close_all_but(self, count: int) -> None:
        while len(self._open) > count:
            self.close(next(iter(self._open)))


class _Builder:
    def __init__(self, queues: OpenQueues, queue_class: Any) -> None:
        self._queues, self._class = queues, queue_class

    def from_crawler(self, crawler: Crawler, key: str) -> _DiskQueue:
        return _DiskQueue(self._queues, partial(build_from_crawler, self._class, crawler, key))


class _DiskQueue:
    __slots__ = ("_length", "_queues", "build")

    def __init__(self, queues: OpenQueues, build: Callable[[], Any]) -> None:
        self._queues, self.build = queues, build
        self._length = len(queues.use(self))
        queues.found += self._length

    def push(self, request: Request) -> None:
        self._queues.use(self).push(request)
        self._length += 1

    def pop(self) -> Request | None:
        queue = self._queues.use(self)
        try:
            request: Request | None = queue.pop()
        finally:  # a request whose callback is gone raises, and has left the queue all the same
            self._length = len(queue)
        return request

    def peek(self) -> Request | None:
        request: Request | None = self._queues.use(self).peek()
        return request

    def close(self) -> None:
        self._queues.close(self)

    def __len__(self) -> int:
        return self._length
