"""How the admission has its caller wait. It says why, and the caller chooses where."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

from .clock import Event
from .lifecycle import CannotWait, Lifecycle


class Reason(Enum):
    FETCH = auto()  # robots.txt is on its way
    OUTAGE = auto()  # robots.txt is unreachable
    PAUSE = auto()
    TURN = auto()  # a Crawl-delay, a learned rate, or another request that is ahead
    OWN = auto()  # a delay of this one request, which says nothing of its origin


class Wait(NamedTuple):
    """Ends at `until` or at the event, whichever comes first."""

    reason: Reason
    cause: str
    until: float = inf
    event: Event | None = None


class Requeue(Exception):
    """The request has not been sent, and goes back to the scheduler."""


class NotYet(Exception):
    """The last check turned the request back. It has not been sent, and is admitted again."""

    def __init__(self, not_before: float = 0) -> None:
        self.not_before = not_before


class Refused(Exception):
    """The site refused a rendered request, and its page closed without making a response."""


class Waiter:
    """Waits in place. A download and a browser's request each extend this."""

    waits_out_outages = True
    deadline = inf

    def __init__(self, lifecycle: Lifecycle) -> None:
        self.lifecycle = lifecycle
        self._since = lifecycle.clock.now()

    async def wait(self, wait: Wait) -> None:
        """May return early, so the caller checks again. Raises CannotWait if it is futile."""
        lifecycle = self.lifecycle
        deadline = min(self.deadline, lifecycle.deadline(self._since))
        if lifecycle.clock.now() >= deadline or deadline < wait.until < inf:
            raise CannotWait(
                "the crawl is closing" if lifecycle.closing else "the page cannot wait"
            )
        await lifecycle.sleep(min(wait.until, deadline), wait.event)

    async def resume(self) -> None:
        """Return when the caller may cause traffic again, after a wait."""

    def postpone(self, wait: Wait) -> None:
        """The wait is too long for this run. Raise Requeue if a later run can have the request."""


class Ticket:
    __slots__ = ("event", "key", "left", "order")

    def __init__(self, key: Hashable, order: tuple[int, int]) -> None:
        self.key, self.order, self.left = key, order, False
        self.event = Event()

    def __lt__(self, other: Ticket) -> bool:
        return self.order < other.order


class WaitQueues:
    """A queue of waiters for each key, by priority. Only the first of each is ever woken."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, list[Ticket]] = {}
        self._serials = count()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._queues

    def join(self, key: Hashable, priority: int) -> Ticket:
        ticket = Ticket(key, (-priority, next(self._serials)))
        heappush(self._queues.setdefault(key, []), ticket)
        return ticket

    def is_first(self, ticket: Ticket) -> bool:
        """Also clears the ticket's event, which is set when it is worth asking again."""
        ticket.event.is_set = False
        return self._queues[ticket.key][0] is ticket

    def leave(self, ticket: Ticket) -> None:
        ticket.left, queue = True, self._queues[ticket.key]
        while queue and queue[0].left:
            heappop(queue)
        if queue:
            queue[0].event.set()
        else:
            del self._queues[ticket.key]

    def wake(self, key: Hashable) -> None:
        if queue := self._queues.get(key):
            queue[0].event.set()
