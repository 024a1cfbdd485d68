"""Telling a URL that is always refused from a site that refuses everything.

The request that began a pause is the first to go after it. If it is refused again while the next
few are served, the site has URLs that always refuse. That belief lasts until a refused request is
served after all.
"""

from __future__ import annotations

from .rate import RateFinder

_SUCCESSES_TO_BLAME_URL = 2
_MOST_IN_A_ROW = 8


class BadUrls:
    __slots__ = ("_believed", "_successes_due", "finder_before", "in_a_row")

    def __init__(self) -> None:
        #: Refusals of first tries since the last page that was served.
        self.in_a_row = 0
        #: The rate to restore if one URL caused the 429s.
        self.finder_before: RateFinder | None = None
        self._believed = False
        self._successes_due = 0

    @property
    def explain_refusal(self) -> bool:
        return self._believed and self.in_a_row <= _MOST_IN_A_ROW

    @property
    def on_trial(self) -> bool:
        return self._successes_due > 0

    def suspect(self, suspected: bool = True) -> None:
        self._successes_due = _SUCCESSES_TO_BLAME_URL if suspected else 0

    def served(self, refused_before: bool) -> RateFinder | None:
        """Return the rate to restore, if this page puts the blame on a URL."""
        self.in_a_row = 0
        if refused_before:
            self._believed, self._successes_due, self.finder_before = False, 0, None
        elif self._successes_due:
            self._successes_due -= 1
            if not self._successes_due:
                self._believed, finder, self.finder_before = True, self.finder_before, None
                return finder
        return None
