"""The shapes of an origin's chart: requests a second over time, and the limit that was in force."""

from __future__ import annotations

from itertools import groupby
from math import ceil
from operator import itemgetter
from typing import NamedTuple

from .. import ends
from .database import Database, Row

_WIDTH, _HEIGHT = 1000, 100  # the viewBox in html.jinja
_MOST_BARS, _FEWEST_BARS, _STEP = 80, 10, 4
_COLOURED = (ends.REFUSED, ends.BLOCKED, ends.SERVER_ERROR)
_STOPPED = (*ends.FORBIDDING, ends.GIVEN_UP)

_RATES = "SELECT time, rate FROM send WHERE origin = ? AND rate NOT NULL ORDER BY time"
# The lower bars come last, so that they are drawn in front of the taller ones.
_BARS = f"""
    SELECT kind, min(CAST((time - ?2) / ?3 AS INTEGER), ?4), count(*) / ?3 FROM (
        SELECT 'sent' AS kind, time FROM send WHERE origin = ?1
        UNION ALL SELECT ended, time - latency FROM step WHERE origin = ?1 AND ended IN {_COLOURED}
    ) GROUP BY 1, 2 ORDER BY 3 DESC, kind != 'sent'"""
_STOPS = f"SELECT time FROM step WHERE origin = ? AND ended IN {_STOPPED}"
_PAUSES = """
    SELECT max(time, coalesce(before, time)) AS begin, until FROM period
    WHERE origin = ? AND until > begin LIMIT 2000"""
_OUTAGES = """
    SELECT time, next FROM (
        SELECT time, result, lead(time, 1, 1e12) OVER (ORDER BY time) AS next
        FROM fetch WHERE origin = ?
    ) WHERE result = 'unreachable' LIMIT 2000"""


class Box(NamedTuple):
    kind: str
    x: float
    y: float
    width: float
    height: float


class Chart(NamedTuple):
    #: The requests a second at the chart's upper edge.
    top: float
    boxes: list[Box]
    #: The SVG path of the limit, or empty.
    limit: str


class Timeline:
    """One scale of time for all origins, so that they can be compared."""

    def __init__(self, db: Database, report: Row) -> None:
        self._db = db
        for table in ("send", "step", "period", "fetch"):
            db.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_origin ON {table} (origin, time)")
        self.start: float = min(run["started"] for run in report["runs"])
        self.span: float = max(max(run["ended"] for run in report["runs"]) - self.start, 0.01)

    def chart(self, name: str) -> Chart:
        db, origin = self._db, self._db.origins[name]
        changes = groupby(db.execute(_RATES, [origin]), itemgetter(1))
        limits = {self._column(next(sends)[0]): rate for rate, sends in changes}
        rates = list(filter(None, limits.values()))
        seconds = self._bar_seconds(min(rates, default=0))
        last = ceil(self.span / seconds) - 1
        bars = db.execute(_BARS, [origin, self.start, seconds, last]).fetchall()
        peak = max((rate for *_, rate in bars), default=0)
        # A limit far above what was sent would flatten the bars, so only the lowest must show.
        top = max(peak, min(rates, default=0), min(max(rates, default=0), 3 * peak)) or 1
        boxes = []
        for kind, query in (("outage", _OUTAGES), ("paused", _PAUSES)):
            for begin, end in db.execute(query, [origin]):
                left = min(self._x(begin), _WIDTH - 2)
                boxes.append(Box(kind, left, 0, max(self._x(end) - left, 2), _HEIGHT))
        width = _WIDTH * seconds / self.span
        for kind, bar, rate in bars:
            height = max(rate / top * _HEIGHT, 1.5)
            boxes.append(Box(kind, bar * width, _HEIGHT - height, width - 1.5, height))
        stops = {min(self._column(time), _WIDTH - _STEP) for time in db.column(_STOPS, origin)}
        boxes += (Box("stopped", x, 0, _STEP, 8) for x in sorted(stops))
        return Chart(top, boxes, _path(limits, top))

    def _bar_seconds(self, slowest: float) -> float:
        """A bar spans whole gaps, or a single request would seem to break a low limit."""
        seconds = max(self.span / _MOST_BARS, min(1.0, self.span / _FEWEST_BARS))
        return ceil(seconds * slowest) / slowest if slowest else seconds

    def _x(self, time: float) -> float:
        return min(max((time - self.start) / self.span, 0), 1) * _WIDTH

    def _column(self, time: float) -> int:
        return round(self._x(time) / _STEP) * _STEP


def _path(limits: dict[int, float], top: float) -> str:
    """Return a line that steps from each limit to the next, and breaks off where there is none."""
    path, drawing = [], False
    for (x, rate), after in zip(limits.items(), [*list(limits)[1:], _WIDTH], strict=False):
        if rate:
            y = f"{max(_HEIGHT - rate / top * _HEIGHT, 0):.1f}"
            path.append(f"V{y}H{after}" if drawing else f"M{x} {y}H{after}")
        drawing = bool(rate)
    return "".join(path)
