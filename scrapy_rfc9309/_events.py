"""What happens in a crawl, as the add-on tells it to its listeners."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from ._base.spacing import Spacing
from ._requests import OutgoingRequest
from ._rules.parser import Decision
from ._rules.policy import Policy
from ._rules.status import FetchError, RobotsFile
from .exceptions import OriginPaused


class Counted(NamedTuple):
    stat: str


class Fetched(NamedTuple):
    """One attempt at robots.txt or tdmrep.json."""

    origin: str
    path: str
    result: RobotsFile | FetchError
    redirects: tuple[str, ...] = ()
    #: Set if the result comes from the store.
    age: float | None = None


class Outage(NamedTuple):
    origin: str
    cause: str
    retry_in: float
    #: What becomes of the origin's requests: "old copy", "abandoned", "dead", "holding",
    #: "keeping" or "failing".
    course: str


class Recovered(NamedTuple):
    origin: str
    status: int


class PolicyRead(NamedTuple):
    origin: str
    policy: Policy
    truncated: bool
    #: Why the agent's group is closed, if that looks like a mistake of the site's.
    trap: str | None


class Decided(NamedTuple):
    request: OutgoingRequest
    #: "allowed", "bypassed", "disallowed", "unreachable" or "reserved".
    verdict: str
    decision: Decision
    error: Exception | None
    #: The page had been fetched, and is kept from its callback.
    withheld: bool = False


class Stopped(NamedTuple):
    """Follows a `Decided` that has an error, for the listeners that need no other."""

    request: OutgoingRequest
    verdict: str
    error: Exception
    withheld: bool


class Sent(NamedTuple):
    request: OutgoingRequest
    at: float
    spacing: Spacing | None
    #: The tightest rate in force when the request left, in requests a second; 0 if none.
    rate: float = 0
    #: The project's own limits that the request counts against: name, requests and seconds.
    limits: tuple[tuple[str, int, float], ...] = ()
    #: How many requests of those limits the request uses.
    cost: int = 1


class Answered(NamedTuple):
    request: OutgoingRequest
    status: int
    blocked: bool
    refused: bool = False
    cached: bool = False


class Delivered(NamedTuple):
    """A request has ended in a response, after all retries."""

    request: OutgoingRequest
    status: int
    blocked: bool


class Dropped(NamedTuple):
    """Another middleware ended a request that had been allowed."""

    request: OutgoingRequest


class Paused(NamedTuple):
    """A pause, which was to end at `before`, has begun or grown."""

    origin: str
    scope: str
    at: float
    until: float
    before: float
    cause: str
    #: This crawl has it from the store.
    stored: bool = False


class KeepsForbidding(NamedTuple):
    """Several requests in a row got a plain 403, and the crawl slows down."""

    origin: str


class QuotaUsed(NamedTuple):
    """A quota that a site announced is used up. A `Paused` comes with it."""

    origin: str
    scope: str
    seconds: float
    limit: int | None = None


class GaveUp(NamedTuple):
    request: OutgoingRequest
    error: OriginPaused


class Controlled(NamedTuple):
    """An operator or a spider has given an order, or one was in force at the crawl's start."""

    origin: str
    #: "pause", "limit", "resume" or "forget".
    action: str
    seconds: float | None = None
    rate: str | None = None
    reason: str | None = None


class Gauges(NamedTuple):
    origins_paused: int
    requests_waiting: int
    #: For how long origins have had requests waiting, summed over the origins.
    seconds_waited: float


class Backlog(NamedTuple):
    """The requests of one origin that wait, and why."""

    origin: str
    requests: int
    cause: str
    until: float
    outage: bool
    #: The rate in force, in requests a second; 0 if none.
    rate: float = 0
    #: The project's own limit or an operator holds the requests, and not the site.
    own: bool = False
    #: When the last of them is likely to go.
    done_at: float = float("inf")


class StillWaiting(NamedTuple):
    backlogs: list[Backlog]
    #: The crawl has nothing to do but wait.
    nothing_else: bool = False


class LeftQueued(NamedTuple):
    """What a persistent queue keeps for the next run."""

    backlogs: list[Backlog]


class LeftWaiting(NamedTuple):
    """Requests that were still waiting when the crawl closed."""

    backlog: Backlog
    #: "unreachable" in an outage, "given-up" in a pause, and None if they waited for their turn.
    outcome: str | None
    #: A persistent queue has them.
    kept: bool


class Events:
    """Calls a listener's method `on_sent` for each `Sent`, `on_gave_up` for a `GaveUp`, etc."""

    #: Whether a listener needs an `Answered` that is neither a block nor a refusal.
    every_answer = False

    def __init__(self) -> None:
        self._methods: defaultdict[str, list[Callable[[Any], None]]] = defaultdict(list)

    def add(self, listener: object) -> None:
        for name in dir(listener):
            if name.startswith("on_"):
                self._methods[name[3:].title().replace("_", "")].append(getattr(listener, name))

    def emit(self, event: tuple[Any, ...]) -> None:
        for method in self._methods[type(event).__name__]:
            method(event)
