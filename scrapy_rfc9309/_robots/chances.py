"""How many requests a host that seems dead may cost.

Scrapy tries robots.txt, then each page, and puts a page that failed at the back of the queue. So
no page is lost until all have used their retries, and a host that restarts has that long to come
back. Here the same tries are spent on robots.txt, and pages are lost at the same point.
"""

from __future__ import annotations

from weakref import WeakSet


class Chances:
    def __init__(self) -> None:
        self._tries = 0  # made for the requests that still wait
        #: How many more requests may fail before the host is asked again.
        self.to_fail = 0
        self._failed: WeakSet[object] = WeakSet()

    def spend(self, tries: int, waiting: int, retries: int) -> None:
        """Count a failed fetch as `tries` downloads, among `waiting` requests."""
        self._tries += tries
        self.to_fail = max(min(self._tries - retries * waiting, waiting), 0)
        self._tries = min(self._tries - self.to_fail * (retries + 1), retries * waiting)

    def fails(self, request: object) -> bool:
        """Whether the request has had its tries. It may be judged more than once."""
        if self.to_fail and request not in self._failed:
            self.to_fail -= 1
            self._failed.add(request)
        return request in self._failed
