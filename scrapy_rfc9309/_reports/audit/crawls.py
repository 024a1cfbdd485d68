"""The default verdict on each crawl."""

from __future__ import annotations

from collections import Counter, defaultdict

from .. import ends
from .conditions import BY_OUTAGE, BY_RULES
from .database import Database
from .runs import Run

_ERRORS = (*ends.FAILURES, ends.CLIENT_ERROR)
_ENDS = """
    SELECT crawl, ended, recovered, sum(requests)
    FROM crawl_request LEFT JOIN recovered_by_later_crawl USING (crawl, origin)
    WHERE page AND ended != 'unsent' GROUP BY 1, 2, 3"""
_UNSENT = """
    SELECT crawl, sum(in_turn), sum(queued * (recovered IS NULL))
    FROM unsent LEFT JOIN recovered_by_later_crawl USING (crawl, origin) GROUP BY crawl"""


class Crawl:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        #: How its requests for pages ended.
        self.ends: ends.Ends = Counter()
        #: The same, without the origins from which a later crawl has got pages.
        self.standing: ends.Ends = Counter()
        #: The requests that waited for their turn at the close, and those that stay queued.
        self.waiting = self.queued = 0
        #: Whether a whole run of the spider came after all of its runs.
        self.followed = False

    def lockout(self) -> str | None:
        """Return the finish reason for a crawl that was shut out, unless that has been cleared."""
        stands = self.queued or ends.count(self.standing, ends.LOCKOUTS) or not self.followed
        if not stands or any(run.got_pages for run in self.runs):
            return None
        # A run that closed has applied `ends.lockout` itself, and knew more of its job.
        if recorded := [run.close["lockout"] for run in self.runs if run.close.get("lockout")]:
            reason: str = min(recorded, key=lambda each: each == ends.LOCKOUTS[ends.DISALLOWED])
            return reason
        if all(run.close and not run.trial for run in self.runs):
            return None
        return ends.lockout(self.ends, bool(self._earlier_pages()))

    def failure(self, by_share: bool) -> tuple[str, int] | None:
        """Return why the crawl fails, and the exit code."""
        if lockout := self.lockout():
            code = BY_RULES if lockout == ends.LOCKOUTS[ends.DISALLOWED] else BY_OUTAGE
            return f"the crawl was shut out and got no page ({lockout})", code
        if cause := self._why_no_page():
            return f"the crawl got no page: {cause}", BY_OUTAGE
        queued = max(self.queued, *(run.close.get("queued", 0) for run in self.runs))
        total = ends.total(self.ends) + self.waiting + queued + self._earlier_pages()
        if by_share and ends.are_most(self.standing, ends.LOSSES, total):
            lost = ends.count(self.standing, ends.LOSSES)
            share = f"{lost:,} of {total:,} requests ({100 * lost / max(total, 1):.3g}%)"
            return f"the crawl lost {share}: {self._listed(*ends.LOSSES)}", BY_OUTAGE
        return None

    def _why_no_page(self) -> str | None:
        runs = self.runs
        if self._earlier_pages() or any(run.got_pages or not run.has_responses for run in runs):
            return None
        if errors := self._listed(*_ERRORS):
            return errors
        if self.queued or any(not run.close or run.close.get("pages") for run in runs):
            return None
        if self.waiting and not self.followed:
            return f"{self.waiting:,} still waiting at the close"
        # What is left is a loop of redirects, or a redirect that the spider would not follow.
        is_forbidden = self.ends[ends.DISALLOWED] or self.ends[ends.RESERVED]
        return None if is_forbidden else self._listed(ends.REDIRECTED)

    def _earlier_pages(self) -> int:
        return max(0, *(run.start.get("earlier_pages", 0) for run in self.runs))

    def _listed(self, *among: str) -> str:
        return ", ".join(ends.in_words(self.standing, among))


def read_crawls(db: Database) -> dict[int, Crawl]:
    crawls: defaultdict[int, Crawl] = defaultdict(Crawl)
    for run in db.runs:
        crawls[run.crawl].runs.append(run)
    followed = set(db.column("SELECT run FROM followed"))
    for crawl in crawls.values():
        crawl.followed = all(run.number in followed for run in crawl.runs)
    for number, ended, recovered, requests in db.execute(_ENDS):
        crawls[number].ends[ended] += requests
        if not recovered:
            crawls[number].standing[ended] += requests
    for number, waiting, queued in db.execute(_UNSENT):
        crawls[number].waiting, crawls[number].queued = waiting, queued
    return crawls
