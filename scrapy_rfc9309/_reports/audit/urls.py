"""`report --format urls`: what to crawl again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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


def failed_urls(db: Database, fail_on: Sequence[Condition]) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it is a URL. The others say why something is not listed."""
    wanted = [end for each in fail_on for end in _ENDS.get(each.kind, ())]
    if not fail_on:
        wanted = [*ends.FAILURES, ends.IN_FLIGHT]
    query = _FAILED.format(",".join("?" * len(wanted)))
    for url, method, is_page, requests in db.execute(query, wanted):
        if not url:
            unsent = counted(requests, "request")
            yield f"Not listed, because the log has no URL for what a stop cut off: {unsent}", False
        elif method != "GET":
            yield f"Not listed, because it is no GET: {method} {url}", False
        elif "MASKED-" in url:
            yield f"Not listed, because it has a masked value: {url}", False
        elif not is_page:
            yield f"Not listed, because a rendered page asked for it: {url}", False
        else:
            yield url, True
    if not all(run.start.get("methods") for run in db.runs):
        yield "An older release wrote this log, so a request may not have been a GET.", False
