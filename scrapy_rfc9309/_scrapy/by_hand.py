"""Telling the user of `scrapy shell`, `fetch` or `parse` why a request did not go."""

from __future__ import annotations

import sys

from scrapy.commands import ScrapyCommand

from .._events import GaveUp, Stopped


class ByHand:
    """These commands swallow an `IgnoreRequest`, and may have their log off."""

    def __init__(self, command: ScrapyCommand) -> None:
        self._command = command

    def on_stopped(self, event: Stopped) -> None:
        print(event.error, file=sys.stderr)
        if event.verdict == "unreachable":
            self._command.exitcode = 1

    def on_gave_up(self, event: GaveUp) -> None:
        print(event.error, file=sys.stderr)
        self._command.exitcode = 1
