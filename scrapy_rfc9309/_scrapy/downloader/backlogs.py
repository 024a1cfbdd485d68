"""How many requests wait for each origin, and why."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from ..._base.waiting import Reason, Wait
from ..._queues.buckets import Buckets, Group
from ..._reports.events import Backlog
from .download import Download


def backlogs(
    buckets: Buckets, held: Iterable[Group], waiting: Iterable[tuple[Download, Wait]] = ()
) -> list[Backlog]:
    groups = {group: group.origin for group in held}
    waits = {group.origin: group.hold.wait for group in groups if group.hold}
    counts = dict.fromkeys(waits, 0)
    for download, wait in waiting:
        counts[download.origin] = counts.get(download.origin, 0) + 1
        if download.origin not in waits or wait.until < inf:
            waits[download.origin] = wait
        if download.bucket:
            groups.setdefault(download.bucket.group, download.origin)
    for group, origin in groups.items():
        counts[origin] += buckets.queued(group)
    return [
        Backlog(origin, counts[origin], wait.cause, wait.until, wait.reason is Reason.OUTAGE)
        for origin, wait in waits.items()
        if counts[origin]
    ]
