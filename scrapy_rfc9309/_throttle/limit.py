"""What every limit does, and the permit by which a request holds its limits."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from .._base.requests import Kind, OutgoingRequest
from .._base.waiting import Ticket, Wait
from .pace import Spacing

if TYPE_CHECKING:
    from .scopes import Scope


class Permit:
    """One request's dealings with the throttle, from its first question to its response."""

    #: The limits that it has reserved: all of its own, or none.
    limits: tuple[Limit, ...] = ()
    #: Its place in the queue for the limit that holds it back.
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
    check. A middleware may hold a request back for another, so a reservation must lapse.
    """

    #: Whether requests compete for it. If so they queue, and only the first watches the clock.
    scarce = True

    def wait(self, permit: Permit, now: float) -> Wait | None:
        """Return what holds the request back, as far as this worker knows. Change nothing."""
        raise NotImplementedError

    def reserve(self, permit: Permit, now: float) -> None:
        """Keep room for the request, which may have some already."""

    async def claim(self, permit: Permit) -> bool:
        """Ask the store for the same room. After False, `wait` says for how long there is none."""
        return True

    def sent(self, permit: Permit, now: float) -> None:
        """The request is leaving."""

    def release(self, permit: Permit, now: float) -> None:
        """The request has ended, or was not sent after all."""

    def has_plenty(self) -> bool:
        """Whether more requests could go at once, so that they need not come one at a time."""
        return False

    def rate(self, permit: Permit) -> float:
        """Return the requests a second that it allows in the long run, for reports."""
        return inf
