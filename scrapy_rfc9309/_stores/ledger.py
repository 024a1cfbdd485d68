"""The keys and values that we keep in a store. All are JSON or plain bytes, never pickles."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from math import inf
from typing import Any

from .._core.status import Copy, Failure
from .base import Store

LEASE = 5.0
_RATE_MEMORY = 600.0
# What a damaged value can raise. It then counts as absent.
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


@dataclass(frozen=True)
class PaceNote:
    """A pause and a learned rate, as one worker tells them to the others."""

    origin: str
    seconds: float = 0
    cause: str = ""
    #: The arguments of `RateFinder.adopt`.
    rate: tuple[float, float, float] | None = None


@dataclass(frozen=True)
class Found:
    """What the store knows of a robots.txt, each with its age in seconds."""

    copy: tuple[Copy, float] | None = None
    failure: tuple[Failure, float] | None = None


class Ledger:
    def __init__(self, store: Store, worker: str) -> None:
        self.store = store
        self._worker = worker

    def find_robots(self, origin: str) -> Found:
        return Found(self._find_copy(origin), self._find_failure(origin))

    def keep_copy(self, origin: str, copy: Copy) -> None:
        fields = asdict(copy) | {"kept": self.store.retention}
        del fields["body"]
        self.store.write(
            f"robots:{origin}", _dump(fields) + b"\n" + copy.body, self.store.retention
        )

    def keep_failure(self, origin: str, failure: Failure, seconds: float) -> None:
        self.store.write(f"outage:{origin}", _dump(asdict(failure) | {"kept": seconds}), seconds)

    def lease(self, origin: str) -> bool:
        """Take or renew the right to fetch an origin's robots.txt."""
        return not self.store.claim(f"lease:{origin}", self._worker.encode(), LEASE)

    def release(self, origin: str) -> None:
        self.store.release(f"lease:{origin}", self._worker.encode())

    def find_pace(self, origin: str) -> PaceNote | None:
        pause, rate = self.store.read(f"pause:{origin}"), self.store.read(f"rate:{origin}")
        if not pause and not rate:
            return None
        cause, seconds = pause or (b"", 0)
        try:
            learned = _read_rate(json.loads(rate[0])) if rate else None
        except _DAMAGE:
            learned = None
        return PaceNote(origin, seconds, cause.decode(errors="replace"), learned)

    def keep_pace(self, note: PaceNote) -> None:
        if note.seconds > 0:
            self.store.extend(f"pause:{note.origin}", note.cause.encode(), note.seconds)
        if note.rate:
            self.store.write(f"rate:{note.origin}", _dump(note.rate), _RATE_MEMORY)

    def tell_pace(self, note: PaceNote) -> None:
        self.keep_pace(note)
        self.store.announce(_dump(asdict(note) | {"worker": self._worker}))

    def hear_paces(self) -> list[PaceNote]:
        notes = []
        for message in self.store.news():
            try:
                note = json.loads(message)
                if note["worker"] != self._worker:
                    rate = _read_rate(note["rate"]) if note["rate"] else None
                    seconds = float(note["seconds"])
                    notes.append(PaceNote(str(note["origin"]), seconds, str(note["cause"]), rate))
            except _DAMAGE:
                continue
        return notes

    def take_turn(self, clock: str, ticket: int, gap: float) -> float:
        """Return 0 if the turn is ours, or else the seconds until the next."""
        return self.store.claim(f"turn:{clock}", f"{self._worker}:{ticket}".encode(), gap)

    def restart_turn(self, clock: str, gap: float) -> None:
        """Count the gap from now, when the request has really left."""
        self.store.extend(f"turn:{clock}", b"sent", gap)

    def _find_copy(self, origin: str) -> tuple[Copy, float] | None:
        entry = self.store.read(f"robots:{origin}")
        if entry is None:
            return None
        head, _, body = entry[0].partition(b"\n")
        try:
            fields = json.loads(head)
            age = max(fields.pop("kept") - entry[1], 0)
            copy = Copy(**fields, body=body)
            copy.lifetime(inf)
            return (copy, age) if 200 <= copy.status < 500 else None
        except _DAMAGE:
            return None

    def _find_failure(self, origin: str) -> tuple[Failure, float] | None:
        entry = self.store.read(f"outage:{origin}")
        if entry is None:
            return None
        try:
            fields = json.loads(entry[0])
            age = max(fields.pop("kept") - entry[1], 0)
            return Failure(**fields), age
        except _DAMAGE:
            return None


def paused_origins(keys: list[str]) -> list[str]:
    return [key.removeprefix("pause:") for key in keys if key.startswith("pause:")]


def _read_rate(value: Any) -> tuple[float, float, float] | None:
    rate, ceiling, pause = map(float, value)
    return (rate, ceiling, pause) if rate > 0 and ceiling > 0 and pause >= 0 else None


def _dump(value: object) -> bytes:
    return json.dumps(value).encode()
