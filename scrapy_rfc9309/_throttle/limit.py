"""The interface of every limit, and the permit that records which limits a request holds."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from .._base.spacing import Spacing
from .._base.waiting import Ticket, Wait
from .._requests import Kind, OutgoingRequest

if TYPE_CHECKING:
    from .scopes import Scope


class Permit:
    """One request's state in the throttle, from its first look until its response."""

    #: The limits that the request has reserved, which is all that apply to it or none.
    limits: tuple[Limit, ...] = ()
    #: The request's place in the queue for the limit that holds it back.
    ticket: Ticket | None = None
    #: This is the last check, so the request leaves at once if it passes.
    leaving = False
    sent_at = inf

    def __init__(
        self, request: OutgoingRequest, spacing: Spacing | None, scope: Scope, serial: int
    ) -> None:
        #: A `spacing` of None is for requests that owe no Crawl-delay, like a page's images.
        self.request, self.spacing, self.scope, self.serial = request, spacing, scope, serial

    @property
    def paced(self) -> bool:
        """Whether the request takes a turn of its scope's learned rate."""
        return self.request.kind is not Kind.SUBRESOURCE

    @property
    def order(self) -> tuple[int, int]:
        return -self.request.source.priority, self.serial


class Limit:
    """One reason for which a request may have to wait. `select.py` says which apply to it.

    The throttle calls `wait`, `reserve` and `claim` before the middlewares, and again at the last
    check. A reservation must expire, because a middleware may hold its request until another
    request has been answered.
    """

    serves_one_at_a_time = True

    def queues(self, permit: Permit, now: float) -> bool:
        """Whether the request joins a queue for the limit, in which only the first sets a timer."""
        return self.serves_one_at_a_time

    def wait(self, permit: Permit, now: float) -> Wait | None:
        """Return what holds the request back, as far as this worker knows. Change nothing."""
        raise NotImplementedError

    def reserve(self, permit: Permit, now: float) -> None:
        """Reserve the limit for the request. It may be called again for the same request."""

    async def claim(self, permit: Permit) -> bool:
        """Reserve the limit in the store too. If that fails, `wait` then says for how long."""
        return True

    def sent(self, permit: Permit, now: float) -> None:
        """The request is leaving."""

    def release(self, permit: Permit, now: float) -> None:
        """The request has ended, or was not sent after all."""

    def has_plenty(self) -> bool:
        """Whether the limit would let many more requests go at once."""
        return False

    def rate(self, permit: Permit) -> float:
        """Return the requests a second that it allows in the long run, for reports."""
        return inf
