"""Everything that a crawl knows of each origin, in bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from weakref import WeakValueDictionary

from .agents import Agent
from .pace import Pace
from .policy import ForeignParser, Policy
from .robots_state import RobotsState

IDLE_BUDGET = 64 << 20
_BYTES_PER_ORIGIN = 2000
_BYTES_PER_OCTET = 10  # of robots.txt, with its parsed rules


class OriginState:
    """The one record that the gate and the throttle share."""

    __slots__ = (
        "__weakref__",
        "origin",
        "pace",
        "parser",
        "policies",
        "robots",
        "synced",
        "told",
        "weight",
    )

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.robots = RobotsState()
        self.pace = Pace()
        self.policies: dict[Agent, Policy] = {}
        self.parser: ForeignParser | None = None
        self.synced = -1  # the store connection that its pace was last read over
        self.told: frozenset[str] = frozenset()  # what the log has already said of it
        self.weight = 0


class Origins:
    """Keeps the states in use, and the most recently used ones up to a budget in bytes.

    Dropping one costs a fetch of robots.txt. Its pause and turns live on in the store.
    """

    def __init__(self, budget: int = IDLE_BUDGET) -> None:
        self._alive: WeakValueDictionary[str, OriginState] = WeakValueDictionary()
        self._recent: OrderedDict[str, OriginState] = OrderedDict()
        self._room = budget

    def __getitem__(self, origin: str) -> OriginState:
        state = self._recent.get(origin)
        if state is None:
            state = self._alive.get(origin) or self._alive.setdefault(origin, OriginState(origin))
            self.weigh(state)
        else:
            self._recent.move_to_end(origin)
        return state

    def find(self, origin: str) -> OriginState | None:
        return self._alive.get(origin)

    def __len__(self) -> int:
        return len(self._alive)

    def weigh(self, state: OriginState) -> None:
        """Account for a new state, or for its new robots.txt."""
        if self._recent.pop(state.origin, None):
            self._room += state.weight
        copy = state.robots.copy
        state.weight = _BYTES_PER_ORIGIN + _BYTES_PER_OCTET * len(copy.body if copy else b"")
        self._recent[state.origin] = state
        self._room -= state.weight
        while self._room < 0 and len(self._recent) > 1:
            self._room += self._recent.popitem(last=False)[1].weight
