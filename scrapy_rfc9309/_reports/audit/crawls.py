"""The default verdict. A crawl is one run, or the runs of a spider that overlap in time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .conditions import BY_OUTAGE, BY_RULES
from .outcomes import FAILURES, LOSSES, End
from .runs import Run

_ERRORS = (*FAILURES, End.CLIENT_ERROR)
_LOCKOUTS = {
    End.UNREACHABLE: "robots_unreachable",
    End.GIVEN_UP: "origin_paused",
    End.BLOCKED: "site_blocked",
    End.REFUSED: "site_blocked",
    End.FORBIDDEN: "robots_disallowed",
}
_WORDS = {
    End.GIVEN_UP: "given up",
    End.UNANSWERED: "never answered",
    End.BLOCKED: "blocked by the site",
    End.REFUSED: "refused by the site",
    End.UNREACHABLE: "with robots.txt unreachable",
    End.SERVER_ERROR: "with a server error",
    End.CLIENT_ERROR: "rejected as bad requests",
    End.REDIRECTED: "redirected",
}


class Crawl:
    def __init__(self, first: Run) -> None:
        self.runs, self.spider, self.ended = [first], first.spider, first.ended
        #: How the requests ended; and the same without the origins that a later run has mended.
        self.ends: Counter[End] = Counter()
        self.unmended: Counter[End] = Counter()
        #: The requests that waited at the close through no fault of a site's, or stay queued.
        self.waiting = self.queued = 0

    def add(self, ends: Counter[End], mended: bool) -> None:
        """Take the requests of one origin."""
        self.ends.update(ends)
        if not mended:
            self.unmended.update(ends)

    def lockout(self) -> str | None:
        """Return the finish reason for a crawl that a site shut out, unless that is mended."""
        ends, runs = self.ends, self.runs
        if any(run.got_pages for run in runs):
            return None
        is_open = self.queued or any(self.unmended[end] for end in _LOCKOUTS)
        if not is_open and all(run.superseded for run in runs):
            return None
        if recorded := [run.lockout for run in runs if run.lockout]:
            return min(recorded, key=lambda reason: reason == _LOCKOUTS[End.FORBIDDEN])
        # A closed run has judged this itself, and knew whether its job had got pages before.
        if all(run.closed and not run.trial for run in runs) or self._earlier_pages():
            return None
        worst = max(_LOCKOUTS, key=ends.__getitem__)
        may_yet_succeed = ends[End.IN_FLIGHT] or ends[End.UNRECORDED]
        if may_yet_succeed and not ends[End.BLOCKED] + ends[End.REFUSED]:
            return None
        return _LOCKOUTS[worst] if ends[worst] >= max(ends[End.MISSING], 1) else None

    def fault(self, by_share: bool) -> tuple[str, int] | None:
        """Return why the crawl fails, and the exit code."""
        if lockout := self.lockout():
            code = BY_RULES if lockout == _LOCKOUTS[End.FORBIDDEN] else BY_OUTAGE
            return f"the crawl was shut out and got no page ({lockout})", code
        if nothing := self._got_nothing():
            return f"the crawl got no page: {nothing}", BY_OUTAGE
        lost = sum(self.unmended[end] for end in LOSSES)
        # A redirect and its target are one request.
        total = self.ends.total() - self.ends[End.REDIRECTED] - self.ends[End.ROBOTS_TXT]
        total += self.waiting + max(self.queued, *(run.queued or 0 for run in self.runs))
        total += self._earlier_pages()
        if by_share and 2 * lost > total:
            share = f"{lost:,} of {total:,} requests ({100 * lost / total:.3g}%)"
            return f"the crawl lost {share}: {self._listed(LOSSES)}", BY_OUTAGE
        return None

    def _got_nothing(self) -> str | None:
        runs = self.runs
        if self._earlier_pages() or any(run.got_pages or not run.responses for run in runs):
            return None
        if errors := self._listed(_ERRORS):
            return errors
        if any(not run.closed or run.pages for run in runs) or self.queued:
            return None
        if self.waiting and not all(run.superseded for run in runs):
            return f"{self.waiting:,} still waiting at the close"
        # What is left is a loop of redirects, or a redirect that the spider would not follow.
        return None if self.ends[End.FORBIDDEN] else self._listed([End.REDIRECTED])

    def _earlier_pages(self) -> int:
        return max(run.earlier_pages for run in self.runs)

    def _listed(self, ends: Iterable[End]) -> str:
        found = [end for end in ends if self.unmended[end]]
        return ", ".join(f"{self.unmended[end]:,} {_WORDS[end]}" for end in found)


def group_runs(runs: Iterable[Run]) -> list[Crawl]:
    """Return the crawls, oldest first, and tell each run its crawl's place among them."""
    crawls: list[Crawl] = []
    last: dict[str, int] = {}  # by spider
    for run in sorted(runs, key=lambda run: run.started):
        if run.spider in last and run.started < (crawl := crawls[last[run.spider]]).ended:
            crawl.runs.append(run)
            crawl.ended = max(crawl.ended, run.ended)
        else:
            last[run.spider] = len(crawls)
            crawls.append(Crawl(run))
        run.crawl = last[run.spider]
    return crawls
