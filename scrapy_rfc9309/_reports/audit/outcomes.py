"""What became of each URL of an origin. A URL that was retried has many records and one outcome."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable

#: What can be true of a URL. These stay true once they are. A PAGE is no subresource.
DISALLOWED, RESERVED, UNREACHABLE, GIVEN_UP, BYPASSED, PAGE = (1 << n for n in range(6))
#: Its last response turned it away; it was let through and nothing has come of that yet.
BLOCKED, UNANSWERED = 1 << 6, 1 << 7
#: In an event only: it is a response.
RESPONSE = 1 << 8
_FLAGS = (1 << 9) - 1
_NAMES = {
    "disallowed": DISALLOWED,
    "reserved": RESERVED,
    "unreachable": UNREACHABLE,
    "given-up": GIVEN_UP,
    "bypassed": BYPASSED,
    "blocked": PAGE | BLOCKED,
    "lost": PAGE | UNANSWERED,
    "pages": PAGE,
    "urls": 0,
}


def note(events: array[int], time: float, url: str, flags: int) -> None:
    """Append an event in 16 bytes, since a log may have millions of URLs."""
    events.append(int(time * 10_000))
    events.append(hash(url.partition("#")[0]) & ~_FLAGS | flags)


def count_urls(events: array[int], in_order: bool) -> Counter[str]:
    """Count the distinct URLs by kind. "urls" is all of them, "pages" all but subresources."""
    places: Iterable[int] = range(0, len(events), 2)
    states: dict[int, int] = {}
    for place in places if in_order else sorted(places, key=events.__getitem__):
        event = events[place + 1]
        url, ended = event & ~_FLAGS, UNANSWERED | (BLOCKED if event & RESPONSE else 0)
        states[url] = states.get(url, 0) & ~ended | event & (RESPONSE - 1)
    counts: Counter[str] = Counter()
    for state, count in Counter(states.values()).items():
        for name, flags in _NAMES.items():
            if state & flags == flags:
                counts[name] += count
    return counts
