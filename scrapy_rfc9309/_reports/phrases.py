"""Numbers in words, for the log and the report."""

from __future__ import annotations

from datetime import datetime, timezone


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{round(seconds, 2):g} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if seconds < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60)).removesuffix(" 0 s")
    return f"{hours:,} h {minutes} min".removesuffix(" 0 min")


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(max(time, 0), timezone.utc):%Y-%m-%d %H:%M:%S} UTC"


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def per_second(rate: float) -> str:
    return f"{figure(rate)} request{'s' * (figure(rate) != '1')} a second"
