"""Each order of an operator or a spider, in the log."""

from __future__ import annotations

from .._base.log import Log
from .._base.text import duration
from .._events import Controlled


class ControlLines:
    def __init__(self, log: Log) -> None:
        self._log = log

    def on_controlled(self, event: Controlled) -> None:
        line = {
            "pause": f"paused by the project for {duration(event.seconds or 0)}",
            "limit": f"limited by the project to {event.rate}",
            "resume": "the project has lifted its own pause and rates",
            "forget": "forgetting what the site has asked for, by the project's order",
        }.get(event.action, event.action)
        self._log.info(f"{event.origin}: {line}" + f" ({event.reason})" * bool(event.reason))
