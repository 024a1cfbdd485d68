"""How many requests wait for each origin, and why."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from ..._base.waiting import Reason, Wait
from ..._events import Backlog
from ..._queues.buckets import Buckets, Group
from ..._queues.page_again import MEDIA_OF

#: A request that waits in place: its origin, its group if it has one, and its wait.
InPlace = tuple[str, Group | None, Wait]


def backlogs(
    buckets: Buckets, asleep: Iterable[Group], in_place: Iterable[InPlace] = ()
) -> list[Backlog]:
    groups = {group: _awaited_origin(group) for group in asleep}
    waits = {origin: group.sleep.wait for group, origin in groups.items() if group.sleep}
    counts = dict.fromkeys(waits, 0)
    rates: dict[str, float] = {}
    for origin, own_group, wait in in_place:
        counts[origin] = counts.get(origin, 0) + 1
        if origin not in waits or waits[origin].until == inf:
            waits[origin] = wait
        if own_group:
            groups.setdefault(own_group, origin)
    for group, origin in groups.items():
        counts[origin] += max(buckets.queued(group), group.files)
        rates[origin] = group.rate or rates.get(origin, 0.0)
    return [
        Backlog(
            origin,
            counts[origin],
            wait.cause,
            wait.until,
            wait.reason is Reason.OUTAGE,
            rates.get(origin, 0.0),
            wait.own,
        )
        for origin, wait in waits.items()
        if counts[origin]
    ]


def _awaited_origin(group: Group) -> str:
    """Items and pages that are queued again stand for their files, at another origin."""
    key = group.sleep.wait.key if group.sleep else ""
    return key.removeprefix(MEDIA_OF) if key.startswith(MEDIA_OF) else group.origin
