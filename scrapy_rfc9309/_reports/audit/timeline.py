"""The shapes of an origin's chart: requests a second over time, and the limit that was in force."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from math import ceil, floor, log10
from operator import itemgetter
from typing import NamedTuple

from .. import ends
from .database import Database, Row

_WIDTH, _HEIGHT = 1000, 100  # the viewBox in html.jinja
_MOST_BARS, _FEWEST_BARS, _STEP = 80, 10, 4
_TICK_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800)
_COLOURED = (ends.REFUSED, ends.BLOCKED, ends.SERVER_ERROR)
_STOPPED = (*ends.FORBIDDING, ends.GIVEN_UP)

_RATES = "SELECT time, rate FROM send WHERE origin = ? AND rate NOT NULL ORDER BY time"
_SENDS = "SELECT time FROM send WHERE origin = ?"
# A response is put at the time of its send, so that it colours a bar and does not add one.
_RESPONSES = f"""
    SELECT ended, coalesce((
        SELECT max(time) FROM send WHERE origin = step.origin AND time <= step.time - latency
    ), time - latency)
    FROM step WHERE origin = ? AND ended IN {_COLOURED}"""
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
        self._span: float = max(max(run["ended"] for run in report["runs"]) - self.start, 0.01)
        least = self._span / 7
        step = next((s for s in _TICK_SECONDS if s >= least), ceil(least / 21600) * 21600)
        ticks = [step * n for n in range(ceil(0.92 * self._span / step))]
        #: The marks on the axis: their seconds, and their place in percent.
        self.ticks = [(tick, round(100 * tick / self._span, 1)) for tick in ticks]

    def chart(self, name: str) -> Chart:
        db, origin = self._db, self._db.origins[name]
        changes = groupby(db.execute(_RATES, [origin]), itemgetter(1))
        limits = {self._column(next(sends)[0]): rate for rate, sends in changes}
        rates = list(filter(None, limits.values()))
        seconds = self._bar_seconds(min(rates, default=0))
        layers = self._layers(origin, seconds)
        peak = max(sum(layers.values(), Counter[int]()).values(), default=0) / seconds
        # A limit far above what was sent would flatten the bars, so only the lowest must show.
        highest = max(peak, min(rates, default=0), min(max(rates, default=0), 3 * peak))
        top = _round_up(1.05 * highest or 1)
        boxes = []
        for kind, query in (("outage", _OUTAGES), ("paused", _PAUSES)):
            for begin, end in db.execute(query, [origin]):
                left = min(self._x(begin), _WIDTH - 2)
                boxes.append(Box(kind, left, 0, max(self._x(end) - left, 2), _HEIGHT))
        boxes += self._bars(layers, seconds, top)
        stops = {min(self._column(time), _WIDTH - _STEP) for time in db.column(_STOPS, origin)}
        boxes += (Box("stopped", x, 0, _STEP, 8) for x in sorted(stops))
        return Chart(top, boxes, _path(limits, top))

    def _layers(self, origin: int, seconds: float) -> dict[str, Counter[int]]:
        """Count the requests in each bar, by their colour."""
        last = max(ceil(self._span / seconds) - 1, 0)

        def bar_of(time: float) -> int:
            return min(int(max(time - self.start, 0) / seconds), last)

        layers = {end: Counter[int]() for end in _COLOURED}
        for end, time in self._db.execute(_RESPONSES, [origin]):
            layers[end][bar_of(time)] += 1
        sent = Counter(map(bar_of, self._db.column(_SENDS, origin)))
        return {"sent": sent - sum(layers.values(), Counter[int]()), **layers}

    def _bars(self, layers: dict[str, Counter[int]], seconds: float, top: float) -> Iterator[Box]:
        width, tops = _WIDTH * seconds / self._span, dict[int, float]()
        for kind, counts in layers.items():
            for bar, count in counts.items():
                height = max(count / seconds / top * _HEIGHT, 1.5)
                tops[bar] = tops.get(bar, _HEIGHT) - height
                yield Box(kind, bar * width, tops[bar], width - 1.5, height)

    def _bar_seconds(self, slowest: float) -> float:
        """A bar spans whole gaps, or a single request would seem to break a low limit."""
        seconds = max(self._span / _MOST_BARS, min(1, self._span / _FEWEST_BARS))
        return ceil(seconds * slowest) / slowest if slowest else seconds

    def _x(self, time: float) -> float:
        return min(max((time - self.start) / self._span, 0), 1) * _WIDTH

    def _column(self, time: float) -> int:
        return round(self._x(time) / _STEP) * _STEP


def _path(limits: dict[int, float], top: float) -> str:
    """Return a line that steps from each limit to the next, and breaks off where there is none."""
    path, drawing = [], False
    for (x, rate), after in zip(limits.items(), [*list(limits)[1:], _WIDTH], strict=False):
        if rate:
            y = f"{max(_HEIGHT - rate / top * _HEIGHT, 1):.1f}"
            path.append(f"V{y}H{after}" if drawing else f"M{x} {y}H{after}")
        drawing = bool(rate)
    return "".join(path)


def _round_up(value: float) -> float:
    unit = 10.0 ** floor(log10(value))
    return next(
        unit * each for each in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10, 12) if unit * each >= value
    )
