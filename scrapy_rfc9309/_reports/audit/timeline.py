"""An origin's requests over time as SVG, in requests a second, with the limit that was in force."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from math import ceil, floor, log10

from ..._base.text import duration
from ..phrases import figure
from .origins import Origin

_WIDTH, _HEIGHT = 1000, 100
_MOST_BARS, _FEWEST_BARS, _MOST_PAUSES, _STEP = 80, 10, 2000, 4
_TICK_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800)
#: Each class of shape, with its words in the legend.
LEGEND = {
    "sent": "sent",
    "blocked": "blocked by the site",
    "error": "server error",
    "paused": "paused",
    "outage": "robots.txt down",
    "limit": "limit in force",
    "stopped": "forbidden or given up",
}


class Timeline:
    """One scale of time for all origins, so that they can be compared."""

    def __init__(self, start: float, end: float) -> None:
        self._start, self._span = start, max(end - start, 0.01)
        least = self._span / 7
        step = next((s for s in _TICK_SECONDS if s >= least), ceil(least / 21600) * 21600)
        ticks = (step * n for n in range(ceil(0.92 * self._span / step)))
        self._axis = "".join(
            f'<span style="left:{100 * tick / self._span:.1f}%">{duration(tick)}</span>'
            for tick in ticks
        )

    def draw(self, origin: Origin) -> str:
        limits = origin.limits()
        rates = [rate for _, rate in limits if rate]
        seconds = self._bar_seconds(min(rates, default=0))
        sent = self._bars(origin.sends, seconds)
        blocked = self._bars(origin.kept("turned away"), seconds)
        errors = self._bars(origin.kept("server errors"), seconds)
        layers = {"sent": sent - blocked - errors, "blocked": blocked, "error": errors}
        totals = sum(layers.values(), Counter[int]())
        peak = max(totals.values(), default=0) / seconds
        # A limit far above what was sent would flatten the bars, so only the lowest must show.
        highest = max(peak, min(rates, default=0), min(max(rates, default=0), 3 * peak))
        top = _round_up(1.05 * highest or 1)
        shapes = []
        for kind, periods in (("outage", origin.outages()), ("paused", origin.pauses())):
            for begin, end in periods[:_MOST_PAUSES]:
                left = self._x(begin)
                shapes.append(_rect(kind, left, max(self._x(end) - left, 2), _HEIGHT, 0))
        width = _WIDTH * seconds / self._span
        for bar in totals:
            base = 0.0
            for kind, counts in layers.items():
                if counts[bar]:
                    height = max(counts[bar] / seconds / top * _HEIGHT, 1.5)
                    shapes.append(_rect(kind, bar * width, width - 1.5, height, base))
                    base += height
        marks = {
            min(int(self._x(time) / _STEP) * _STEP, _WIDTH - _STEP)
            for time in origin.kept("stopped")
        }
        shapes += (_rect("stopped", x, _STEP, 8, _HEIGHT - 8) for x in sorted(marks))
        if rates:
            shapes.append(f'<path class="limit" d="{self._line(limits, top)}"/>')
        labels = "".join(f"<span>{figure(value)}</span>" for value in (top, top / 2, 0))
        return (
            f'<figure><figcaption>requests a second</figcaption><div class="rates">{labels}</div>'
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" '
            f'aria-label="Requests a second, their limit and pauses over time">{"".join(shapes)}'
            f'</svg><div class="axis">{self._axis}</div></figure>'
        )

    def _bar_seconds(self, slowest: float) -> float:
        """A bar spans whole gaps, or a single request would seem to break a low limit."""
        seconds = max(self._span / _MOST_BARS, min(1, self._span / _FEWEST_BARS))
        return ceil(seconds * slowest) / slowest if slowest else seconds

    def _line(self, limits: list[tuple[float, float]], top: float) -> str:
        steps = {round(self._x(time) / _STEP) * _STEP: rate for time, rate in limits}
        path = []
        drawing = False
        for (x, rate), after in zip(steps.items(), [*list(steps)[1:], _WIDTH], strict=True):
            if rate:
                y = f"{max(_HEIGHT - rate / top * _HEIGHT, 1):.1f}"
                path.append(f"{f'V{y}' if drawing else f'M{x} {y}'}H{after}")
            drawing = bool(rate)
        return "".join(path)

    def _x(self, time: float) -> float:
        return min(max((time - self._start) / self._span, 0), 1) * _WIDTH

    def _bars(self, times: Iterable[float], seconds: float) -> Counter[int]:
        last = max(ceil(self._span / seconds) - 1, 0)
        return Counter(min(int(max(time - self._start, 0) / seconds), last) for time in times)


def _round_up(value: float) -> float:
    unit = 10.0 ** floor(log10(value))
    return next(
        unit * each for each in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10, 12) if unit * each >= value
    )


def _rect(kind: str, x: float, width: float, height: float, base: float) -> str:
    size = f'y="{_HEIGHT - base - height:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{x:.1f}" {size}/>'
