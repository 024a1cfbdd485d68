"""A wait as a value, and queues of waiters."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from .clock import Event


class Reason(Enum):
    FETCH = auto()  # robots.txt is on its way
    OUTAGE = auto()  # robots.txt is unreachable
    PAUSE = auto()
    TURN = auto()  # a Crawl-delay or a rate
    BUSY = auto()  # other requests are ahead, or in flight


class Wait(NamedTuple):
    """Why a request cannot go yet. Ask again at `until` or at the event, whichever comes first."""

    reason: Reason
    #: Completes "the origin ...", but for a wait for robots.txt.
    cause: str
    until: float = inf
    event: Event | None = None
    #: Names the limit, if it holds back only some of an origin's requests.
    key: str = ""
    #: The wait is longer than this run accepts.
    too_long: bool = False
    #: The project or an operator asked for the wait, so it never costs a page.
    own: bool = False
    #: For a request that is queued behind others, when the limit lets the first of them go.
    first_at: float = -inf

    @property
    def known_end(self) -> bool:
        return self.until < inf and self.reason not in (Reason.FETCH, Reason.BUSY)


class Changes:
    """Gives waiters an event that is set at the next change."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: Event | None = None

    def next(self) -> Event:
        self._event = self._event or Event()
        return self._event

    def announce(self) -> None:
        if event := self._event:
            self._event = None
            event.set()


class TurnedBack(Exception):
    """The last check has stopped a request, which is to be admitted again.

    This is raised only because a download handler has no other way to give no response.
    """

    def __init__(self, not_before: float = 0) -> None:
        self.not_before = not_before


class Ticket:
    __slots__ = ("event", "key", "left", "order")

    def __init__(self, key: Hashable, order: tuple[float, int]) -> None:
        self.key, self.order, self.left = key, order, False
        self.event = Event()

    def __lt__(self, other: Ticket) -> bool:
        return self.order < other.order


class WaitQueues(dict[Hashable, list[Ticket]]):
    """A queue of waiters for each key, by priority. Only the first of each is ever woken."""

    def join(self, key: Hashable, order: tuple[float, int]) -> Ticket:
        """A lower `order` goes first."""
        ticket = Ticket(key, order)
        heappush(self.setdefault(key, []), ticket)
        return ticket

    def has_earlier(self, key: Hashable, order: tuple[float, int]) -> bool:
        return key in self and self[key][0].order < order

    def is_first(self, ticket: Ticket) -> bool:
        """Also clears the ticket's event, which is set when it is worth asking again."""
        ticket.event.is_set = False
        return self[ticket.key][0] is ticket

    def leave(self, ticket: Ticket) -> None:
        ticket.left, queue = True, self[ticket.key]
        while queue and queue[0].left:
            heappop(queue)
        if queue:
            queue[0].event.set()
        else:
            del self[ticket.key]

    def wake(self, key: Hashable) -> None:
        if queue := self.get(key):
            queue[0].event.set()
