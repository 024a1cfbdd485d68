"""`report --format urls`: what to crawl again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import ends
from ..phrases import counted
from .conditions import Condition
from .database import Database

#: The ends that each kind of `--fail-on` keeps in the list.
_ENDS = {
    "given-up": (ends.GIVEN_UP,),
    "lost": (ends.LOST, ends.IN_FLIGHT),
    "blocked": (ends.BLOCKED, ends.REFUSED),
    "unreachable": (ends.UNREACHABLE,),
}
_FAILED = """
    SELECT url, method, request.page, sum(requests)
    FROM request LEFT JOIN step ON step.rowid = request.step
    WHERE request.ended IN ({}) AND (request.page OR request.ended = 'given-up')
    GROUP BY 1, 2, 3 ORDER BY min(request.origin), min(request.time)"""


class Line(NamedTuple):
    text: str
    #: Otherwise the text says why something is not listed.
    is_url: bool = False


def failed_urls(db: Database, fail_on: Sequence[Condition]) -> Iterator[Line]:
    wanted = [end for each in fail_on for end in _ENDS.get(each.kind, ())]
    if not fail_on:
        wanted = [*ends.FAILURES, ends.IN_FLIGHT]
    query = _FAILED.format(",".join("?" * len(wanted)))
    for url, method, is_page, requests in db.execute(query, wanted):
        if not url:
            unsent = counted(requests, "request")
            yield Line(f"Not listed, because the log has no URL for what a stop cut off: {unsent}")
        elif method != "GET":
            yield Line(f"Not listed, because it is no GET: {method} {url}")
        elif "MASKED-" in url:
            yield Line(f"Not listed, because it has a masked value: {url}")
        elif not is_page:
            yield Line(f"Not listed, because a rendered page asked for it: {url}")
        else:
            yield Line(url, is_url=True)
    if not all(run.start.get("methods") for run in db.runs):
        yield Line("An older release wrote this log, so a listed request may not have been a GET.")
