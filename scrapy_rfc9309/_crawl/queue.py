"""The SCHEDULER_PRIORITY_QUEUE that hands out only requests whose origin is ready."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import ScrapyPriorityQueue

from .extension import crawl_of
from .internals import queue_directory
from .lanes import KEY_PREFIX, LaneQueues
from .returns import back_in_front


class ReadyQueue:
    """Lays out a JOBDIR like DownloaderAwarePriorityQueue, with lanes where that has slots."""

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: dict[str, list[int]] | Iterable[int] | None = None,
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self._crawler, self._root = crawler, key
        self._queue_class, self._start_queue_class = downstream_queue_cls, start_queue_cls
        traffic = crawl_of(crawler).traffic
        traffic.queues.append(self)
        self._lanes = LaneQueues(traffic, self._open, self._discard)
        saved = startprios if isinstance(startprios, dict) else {}
        for name, priorities in saved.items():
            if name.startswith(KEY_PREFIX):
                self._lanes.add(traffic.lane(name), self._open(name, priorities))
        self._length = sum(map(len, self._lanes.queues.values()))
        for name, priorities in saved.items():
            if not name.startswith(KEY_PREFIX):
                self._take_over(name, self._open(name, priorities))
        if startprios and not saved:  # from a ScrapyPriorityQueue, which has no slots
            self._take_over("", self._open("", startprios))  # type: ignore[arg-type]

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> ReadyQueue:
        return cls(crawler, *args, **kwargs)

    def push(self, request: Request) -> None:
        back_in_front(request)
        self._lanes.push(request)
        self._length += 1

    def pop(self) -> Request | None:
        request = self._lanes.pop()
        self._length -= request is not None
        return request

    def can_pop(self) -> bool:
        return self._lanes.next_lane() is not None

    def peek(self) -> Request | None:
        lane = self._lanes.next_lane()
        return self._lanes.queues[lane].peek() if lane else None

    def close(self) -> dict[str, list[int]]:
        return {lane.key: queue.close() for lane, queue in self._lanes.queues.items()}

    def __len__(self) -> int:
        return self._length

    def _open(self, name: str, priorities: Iterable[int] = ()) -> ScrapyPriorityQueue:
        path = f"{self._root}/{queue_directory(name)}" if self._root and name else self._root
        return ScrapyPriorityQueue(
            self._crawler,
            self._queue_class,
            path,
            priorities,
            start_queue_cls=self._start_queue_class,
        )

    def _discard(self, name: str, queue: ScrapyPriorityQueue) -> None:
        queue.close()
        if self._root:
            with suppress(OSError):
                Path(self._root, queue_directory(name)).rmdir()

    def _take_over(self, name: str, theirs: ScrapyPriorityQueue) -> None:
        """Sort a queue of Scrapy's into lanes. Moving it twice keeps a stack in its order."""
        interim = self._open(f"moving {name}")
        while (request := theirs.pop()) is not None:
            interim.push(request)
        while (request := interim.pop()) is not None:
            self.push(request)
        self._discard(name, theirs)
        self._discard(f"moving {name}", interim)
