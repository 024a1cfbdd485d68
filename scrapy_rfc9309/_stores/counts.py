"""Counting the project's rates while the store cannot, from the last count that it gave."""

from __future__ import annotations

from collections.abc import Callable

from .base import Command, Entry, hold
from .memory import MemoryStore, units_in

WINDOW_KEYS = "window:"
_STORE = "store"  # holds the units that the store had, of which each may last a whole window


class LastCounts:
    def __init__(self, now: Callable[[], float]) -> None:
        self._memory = MemoryStore(now)

    def note_answer(self, command: Command, result: Entry | None) -> None:
        """Remember the count that a claim has left in the store."""
        _, units, capacity, _ = command.value.split()
        if result and int(capacity) >= 0:
            total = min(int(result[0]) + int(units), max(int(result[0]), int(capacity)))
            self._memory.run([hold(command.key, _STORE, total, command.seconds)])

    def run(self, command: Command, stored: Entry | None = None) -> Entry | None:
        """Run a HOLD in place of the store. `stored` is its entry, if it can still be read."""
        if stored:
            # Units count as spent, and so give a time to wait for, only within their window.
            seconds = min(stored[1], int(command.value.split()[-1]) / 1000 or stored[1])
            self._memory.run([hold(command.key, _STORE, units_in(stored[0]), seconds)])
        return self._memory.run([command])[0]

    def restore(self) -> list[Command]:
        """Return the commands that bring a store up to date when it is back."""
        commands = []
        for key in self._memory.keys():  # noqa: SIM118
            entry, others = self._memory.run([Command.read(key), hold(key, _STORE, 0, 0)])
            if entry and others:
                total, missed, seconds = units_in(entry[0]), int(others[0]), entry[1]
                known = total - missed
                # With this capacity the known units fit only if the store has lost its count.
                commands.append(hold(key, _STORE, known, seconds, known, seconds + 1))
                commands.append(hold(key, _STORE, missed, seconds, -1, seconds + 1))
                self._memory.run([Command.delete(key), hold(key, _STORE, total, seconds)])
        return commands
