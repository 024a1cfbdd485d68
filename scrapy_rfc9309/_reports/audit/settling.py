"""From an origin's events to its counts, and to those of each crawl that came there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import inf

from . import outcomes
from .crawls import Crawl
from .origins import Origin
from .outcomes import FAILURES, End
from .reader import Record
from .runs import Run

_DOWNLOAD_TIMEOUT = 180  # Scrapy's default
#: A redirect counts, since an origin may only ever lead to its twin.
_MENDING = (End.SERVED, End.REDIRECTED, End.UNRECORDED)
_WAITED = {"given-up": End.GIVEN_UP, "unreachable": End.UNREACHABLE}


class Settler:
    def __init__(self, runs: Sequence[Run], crawls: Sequence[Crawl]) -> None:
        self._runs, self._crawls = runs, crawls
        self._in_flight_after = [inf if r.closed else r.ended - _DOWNLOAD_TIMEOUT for r in runs]

    def settle(self, origin: Origin) -> Counter[str]:
        """Return the origin's distinct requests by kind, as in `outcomes.kinds`."""
        events, runs = origin.take_events(), self._runs
        last_seen: dict[Run, float] = {}
        serving: set[Run] = set()
        for time, number, end in outcomes.each_event(events):
            run = runs[number]
            last_seen[run] = max(time, last_seen.get(run, 0))
            if end in _MENDING and run.got_pages:
                serving.add(run)
        reports = [*origin.kept("queued"), *origin.kept("waiting")]
        visitors = {*last_seen, *(run for run, _ in reports)}
        _follow_up(visitors, serving)
        origin.forget_queued(last_seen)

        states = outcomes.settle(events, self._in_flight_after)
        counts, ends = outcomes.kinds(states), outcomes.ends(states)
        crawls = {run.crawl for run in visitors}
        places = outcomes.by_group(events, lambda n: runs[n].crawl) if len(crawls) > 1 else None
        newest = {run.spider: run.crawl for run in sorted(serving, key=lambda run: run.crawl)}
        for number in crawls:
            crawl, own = self._crawls[number], ends.copy()
            if places is not None:
                found = places.get(number, ())
                own = outcomes.ends(outcomes.settle(events, self._in_flight_after, found))
            mended = newest.get(crawl.spider, -1) > number
            if left := [record for run, record in reports if run.crawl == number]:
                added = _add_left(crawl, own, left, mended)
                _count_left(origin, counts, added, ends, mended)
            crawl.add(own, mended)

        origin.urls, origin.blocked, origin.lost = counts["urls"], counts["blocked"], counts["lost"]
        origin.failed = sum(ends[end] for end in FAILURES) + counts["subresources given up"]
        counts["failed"] = origin.failed
        return counts


def _follow_up(visitors: set[Run], serving: set[Run]) -> None:
    """Note which runs have carried on another's work at this origin."""
    for run in visitors:
        run.has_requests = True
        if not run.closed:
            run.mended |= any(each.closed and each.follows(run) for each in serving)
        elif run.queued:
            for each in visitors:
                run.offer_successor(each)


def _add_left(crawl: Crawl, ends: Counter[End], left: list[Record], mended: bool) -> Counter[End]:
    """Count the requests that a crawl's runs left behind. Return how that has changed `ends`."""
    added: Counter[End] = Counter()
    # Workers that share a queue report the same requests.
    queued = max((each["requests"] for each in left if each["type"] == "queued"), default=0)
    crawl.queued += 0 if mended else queued
    waiting = [each for each in left if each["type"] == "waiting"]
    for each in waiting:
        if end := _WAITED.get(each.get("outcome", "")):
            added[end] += each["requests"]
        else:
            crawl.waiting += each["requests"]
    # A refused request that waits for its next try is among those.
    added[End.REFUSED] -= min(ends[End.REFUSED], queued + sum(each["requests"] for each in waiting))
    ends.update(added)
    return added


def _count_left(
    origin: Origin, counts: Counter[str], added: Counter[End], ends: Counter[End], mended: bool
) -> None:
    # A later run may have got the refused requests, which are then no longer counted as blocked.
    retried = min(-added[End.REFUSED], ends[End.REFUSED])
    ends[End.REFUSED] -= retried
    counts.subtract({"blocked": retried, "urls": retried, "pages": retried})
    origin.given_up += added[End.GIVEN_UP]
    origin.unreachable += added[End.UNREACHABLE]
    for kind, end in _WAITED.items():
        counts.update({kind: added[end], "urls": added[end], "pages": added[end]})
        ends[end] += 0 if mended else added[end]
