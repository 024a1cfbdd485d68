"""The totals of a crawl: whether it was shut out, and which origins got in its way."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

#: The finish reason for each way of being shut out.
LOCKOUTS = {
    "unreachable": "robots_unreachable",
    "given up": "origin_paused",
    "disallowed": "robots_disallowed",
}
_ORIGINS_KEPT, _ORIGINS_SHOWN = 10_000, 10
_SERVED_MARK = "rfc9309.served"


class Tally:
    def __init__(self, jobdir: str | None) -> None:
        self.pages = 0
        self._totals: Counter[str] = Counter()
        self._origins: dict[str, Counter[str]] = {}
        # A resumed job may have only refused requests left, and is not shut out for that.
        self._mark = Path(jobdir, _SERVED_MARK) if jobdir else None
        self._served_before = bool(self._mark and self._mark.exists())

    def add(self, origin: str, what: str, amount: int = 1) -> None:
        self._totals[what] += amount
        if origin not in self._origins and len(self._origins) >= _ORIGINS_KEPT:
            origin = "other origins"
        self._origins.setdefault(origin, Counter())[what] += amount

    def strand(self, origin: str, heading_for: str) -> None:
        """A request still waited at the close. For a lock-out, that counts as its failure."""
        self._totals[heading_for] += 1
        self.add(origin, "still waiting at the close")

    def lockout(self) -> str | None:
        """Return the finish reason of a crawl that the gate kept from every page."""
        worst = max(LOCKOUTS, key=lambda what: self._totals[what])
        shut_out = self._totals[worst] and not self.pages and not self._served_before
        return LOCKOUTS[worst] if shut_out else None

    def summary(self) -> list[str]:
        ranked = sorted(self._origins.items(), key=lambda item: -item[1].total())
        lines = [f"{origin}: {_describe(counts)}" for origin, counts in ranked[:_ORIGINS_SHOWN]]
        if len(ranked) > _ORIGINS_SHOWN:
            lines.append(f"and {len(ranked) - _ORIGINS_SHOWN} more")
        return lines

    def close(self) -> None:
        if self._mark and self.pages:
            self._mark.touch()


def _describe(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())
