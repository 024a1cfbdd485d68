"""What became of each request of an origin. One that was retried has many records and one end.

A log may have millions of requests, so each record is kept as an event of three integers: its
time, its run's number, and a word that holds the request's hash, its flags and how it has ended.
"""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum, auto

#: What can be true of a request. These stay true once they are. A PAGE is no subresource.
DISALLOWED, RESERVED, UNREACHABLE, GIVEN_UP, BYPASSED, PAGE = (1 << n for n in range(4, 10))
#: Its last response turned it away.
BLOCKED = 1 << 10
_END, _STATE = (1 << 4) - 1, (1 << 11) - 1
_WORDS, _TICKS = 3, 10_000
_AT_ONCE = 100_000  # events whose requests are in one table
_FLAGS = {
    "disallowed": DISALLOWED,
    "reserved": RESERVED,
    "unreachable": UNREACHABLE,
    "given-up": GIVEN_UP,
    "bypassed": BYPASSED,
    "blocked": PAGE | BLOCKED,
    "pages": PAGE,
    "urls": 0,
}


class End(IntEnum):
    """The last that is known of a request."""

    # Responses:
    SERVED = auto()
    REDIRECTED = auto()
    MISSING = auto()
    CLIENT_ERROR = auto()
    SERVER_ERROR = auto()
    BLOCKED = auto()
    REFUSED = auto()  # a block, after which the request may have gone back to the queue
    ROBOTS_TXT = auto()  # the spider asked for robots.txt itself
    # No response:
    UNANSWERED = auto()
    IN_FLIGHT = auto()  # unanswered when its run was killed or its log was read
    UNRECORDED = auto()  # allowed, in a run that recorded no responses
    DROPPED = auto()
    FORBIDDEN = auto()
    UNREACHABLE = auto()
    GIVEN_UP = auto()


#: The ends that the default verdict holds against a crawl.
LOSSES = (End.GIVEN_UP, End.UNANSWERED, End.BLOCKED, End.REFUSED, End.UNREACHABLE)
#: The ends of a request whose page exists, may be crawled, and did not come.
FAILURES = (*LOSSES, End.SERVER_ERROR)


def note(events: array[int], time: float, run: int, request: str, state: int) -> None:
    events.extend((int(time * _TICKS), run, hash(request) & ~_STATE | state))


def each_event(events: array[int]) -> Iterator[tuple[float, int, int]]:
    """Yield the time, run and end of each event that is about a page."""
    for place in range(0, len(events), _WORDS):
        if events[place + 2] & PAGE:
            yield events[place] / _TICKS, events[place + 1], events[place + 2] & _END


def by_group(events: array[int], group_of: Callable[[int], int]) -> dict[int, array[int]]:
    """Return the places of the events, apart by the group of their run."""
    places: defaultdict[int, array[int]] = defaultdict(lambda: array("L"))
    for place in range(0, len(events), _WORDS):
        places[group_of(events[place + 1])].append(place)
    return places


def settle(
    events: array[int], in_flight_after: Sequence[float], places: Sequence[int] | None = None
) -> Counter[int]:
    """Count distinct requests by their last state. `in_flight_after` has a time for each run."""
    counts: Counter[int] = Counter()
    for part in _parts(events, range(0, len(events), _WORDS) if places is None else places):
        states: dict[int, int] = {}
        for place in sorted(part, key=events.__getitem__):
            time, run, word = events[place : place + _WORDS]
            request, end = word & ~_STATE, word & _END
            if end == End.UNANSWERED and time > in_flight_after[run] * _TICKS:
                end = End.IN_FLIGHT
            ended = _END | (BLOCKED if end <= End.ROBOTS_TXT else 0)
            states[request] = states.get(request, 0) & ~ended | word & _STATE & ~_END | end
        counts.update(states.values())
    return counts


def kinds(states: Counter[int]) -> Counter[str]:
    """Count by the kinds of `--fail-on`. "urls" is all requests, "pages" all but subresources."""
    counts: Counter[str] = Counter()
    for state, count in states.items():
        for name, flags in _FLAGS.items():
            if state & flags == flags:
                counts[name] += count
        if state & PAGE and state & _END in (End.UNANSWERED, End.IN_FLIGHT):
            counts["lost"] += count
        elif state & PAGE and state & _END == End.SERVER_ERROR:
            counts["server errors"] += count
        elif not state & PAGE and state & _END == End.GIVEN_UP:
            counts["subresources given up"] += count
    return counts


def ends(states: Counter[int]) -> Counter[End]:
    """Count the requests for pages by their end."""
    counts: Counter[End] = Counter()
    for state, count in states.items():
        if state & PAGE:
            counts[End(state & _END)] += count
    return counts


def _parts(events: array[int], places: Sequence[int]) -> Iterable[Sequence[int]]:
    """Divide the events so that all those of a request are in one part."""
    if len(places) <= _AT_ONCE:
        return [places]
    parts = [array("L") for _ in range(len(places) // _AT_ONCE + 1)]
    for place in places:
        parts[(events[place + 2] >> 11) % len(parts)].append(place)
    return parts
