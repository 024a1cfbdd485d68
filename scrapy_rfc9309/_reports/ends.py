"""How requests end. The finish reason and the report both count by these rules.

A request counts once, by the last that is known of it, however often it was sent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from .._rules.policy import is_robots_txt

Ends = Counter[str]

SERVED = "served"
REDIRECTED = "redirected"
MISSING = "missing"  # 404 or 410
CLIENT_ERROR = "client-error"
SERVER_ERROR = "server-error"
BLOCKED = "blocked"
REFUSED = "refused"  # the site said "not now", and the request did not go again
ROBOTS_TXT = "robots-txt"  # the spider asked for robots.txt itself, and got an answer
SUBRESOURCE = "subresource"  # a rendered page asked for it, and it was not forbidden or given up
LOST = "lost"  # allowed, and never answered
IN_FLIGHT = "in-flight"  # not yet answered when its run was killed or its log was read
UNRECORDED = "unrecorded"  # allowed, by a release that recorded no responses
DROPPED = "dropped"  # by another middleware
GIVEN_UP = "given-up"
# These three are also the names of verdicts.
DISALLOWED = "disallowed"
RESERVED = "reserved"
UNREACHABLE = "unreachable"

FORBIDDING = (DISALLOWED, RESERVED, UNREACHABLE)
#: The add-on itself did not send the request, though no rule forbids it.
NOT_SENT = (UNREACHABLE, GIVEN_UP)
#: A crawl fails if more than half of its requests end in one of these.
LOSSES = (GIVEN_UP, LOST, BLOCKED, REFUSED, UNREACHABLE)
#: The page may exist and may be crawled, but it did not come.
FAILURES = (*LOSSES, SERVER_ERROR)
#: A redirect counts as its target does, and robots.txt is no page.
UNCOUNTED = (REDIRECTED, ROBOTS_TXT)
#: The finish reason for each way of getting no page. In a tie, the first is given.
LOCKOUTS = {
    UNREACHABLE: "robots_unreachable",
    GIVEN_UP: "origin_paused",
    BLOCKED: "site_blocked",
    REFUSED: "site_blocked",
    DISALLOWED: "robots_disallowed",
    RESERVED: "robots_disallowed",
}
LOCKOUT_WORDS = {
    "robots_unreachable": "robots.txt could not be fetched",
    "origin_paused": "a wait was too long for the run",
    "site_blocked": "the site turned it away",
    "robots_disallowed": "rules forbid its URLs",
}
#: What follows a number of requests that ended so.
WORDS = {
    SERVED: "served",
    MISSING: "not found",
    CLIENT_ERROR: "rejected as bad",
    DROPPED: "dropped by a middleware",
    UNRECORDED: "allowed",
    IN_FLIGHT: "not yet answered",
    SUBRESOURCE: "from rendered pages",
    DISALLOWED: "disallowed",
    RESERVED: "reserved",
    GIVEN_UP: "given up",
    LOST: "never answered",
    BLOCKED: "blocked by the site",
    REFUSED: "refused by the site",
    UNREACHABLE: "with robots.txt unreachable",
    SERVER_ERROR: "with a server error",
    REDIRECTED: "redirected",
    ROBOTS_TXT: "for robots.txt",
}
COUNTED = [end for end in WORDS if end not in UNCOUNTED]


def end_of_response(url: str, status: int, blocked: bool, refused: bool = False) -> str:
    if is_robots_txt(url) and (status >= 500 or status == 429):
        return UNREACHABLE
    if blocked:
        return REFUSED if refused or status == 429 else BLOCKED
    if is_robots_txt(url):
        return ROBOTS_TXT
    if status < 400:
        return SERVED if status < 300 or status == 304 else REDIRECTED
    if status >= 500:
        return SERVER_ERROR
    return MISSING if status in (404, 410) else CLIENT_ERROR


def count(ends: Mapping[str, int], among: Iterable[str]) -> int:
    return sum(ends.get(end, 0) for end in among)


def total(ends: Mapping[str, int]) -> int:
    return sum(ends.values()) - count(ends, UNCOUNTED)


def are_most(ends: Ends, among: Iterable[str], requests: int) -> bool:
    """Return whether more than half of a job's `requests` ended so."""
    return 2 * count(ends, among) > requests


def lockout(ends: Ends, job_had_pages: bool) -> str | None:
    """Return why a crawl that got no page was shut out, or None if it was not."""
    reasons: Counter[str] = Counter()
    for end, reason in LOCKOUTS.items():
        reasons[reason] += ends[end]
    if reasons.total() < max(ends[MISSING], 1):
        return None
    if (ends[IN_FLIGHT] or ends[UNRECORDED]) and not reasons[LOCKOUTS[BLOCKED]]:
        return None  # those may be pages
    commonest = max(reasons, key=reasons.__getitem__)
    # A resumed job may have only forbidden requests left, and is not shut out for that.
    return None if job_had_pages and commonest != LOCKOUTS[BLOCKED] else commonest


def in_words(ends: Mapping[str, int], among: Iterable[str]) -> list[str]:
    return [f"{ends[end]:,} {WORDS[end]}" for end in among if ends.get(end)]
