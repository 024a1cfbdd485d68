"""Holding back the origins whose pages fill memory while their items wait for media.

Scrapy stops the whole crawl once the responses in its scraper pass SCRAPER_SLOT_MAX_ACTIVE_SIZE.
Pages that wait for media are taken out of that count. Their origins share a second allowance of
the same size. While that is full, an origin with more than its share hands out no requests.
"""

from __future__ import annotations

from .._base.waiting import Changes, Reason, Wait


class _Share:
    __slots__ = ("cause", "changes", "size")

    def __init__(self) -> None:
        self.size, self.cause, self.changes = 0, "", Changes()


class Holds:
    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        #: The bytes of all pages that wait.
        self.size = 0
        #: By the origin of the pages.
        self.shares: dict[str, _Share] = {}

    def add(self, origin: str, size: int, cause: str) -> None:
        share = self.shares.get(origin) or self.shares.setdefault(origin, _Share())
        share.size, share.cause = share.size + size, cause
        self.size += size

    def remove(self, origin: str, size: int) -> None:
        share = self.shares[origin]
        share.size -= size
        self.size -= size
        if not self._is_used_up(share):
            share.changes.announce()
        if not share.size:
            del self.shares[origin]

    def wait(self, origin: str) -> Wait | None:
        share = self.shares.get(origin)
        if share and self._is_used_up(share):
            return Wait(Reason.BUSY, share.cause, event=share.changes.next())
        return None

    def _is_used_up(self, share: _Share) -> bool:
        return min(self.size, share.size * len(self.shares)) > self._allowance
