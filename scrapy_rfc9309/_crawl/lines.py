"""Waiting lines, by key, that admit a number of places at a time."""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush

from .timing import Bell

Order = tuple[int, int]  # lower goes first


class Place(Bell):
    """Rings when it is admitted."""

    __slots__ = ("key", "left", "order")

    def __init__(self, key: Hashable, order: Order) -> None:
        super().__init__()
        self.key, self.order, self.left = key, order, False

    def __lt__(self, other: Place) -> bool:
        return self.order < other.order


class Lines:
    def __init__(self) -> None:
        self._admitted: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, list[Place]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._admitted

    def join(self, key: Hashable, capacity: int, order: Order) -> Place:
        place, admitted = Place(key, order), self._admitted.get(key, 0)
        if admitted < capacity:
            self._admitted[key], place.rung = admitted + 1, True
        else:
            heappush(self._waiting.setdefault(key, []), place)
        return place

    def leave(self, place: Place) -> None:
        """Give up a place, admitted or not. Leaving again does nothing."""
        frees_room, place.left = place.rung and not place.left, True
        if not frees_room:
            return
        waiting = self._waiting.get(place.key)
        while waiting:
            following = heappop(waiting)
            if not waiting:
                del self._waiting[place.key]
            if not following.left:
                following.ring()
                return
        self._admitted[place.key] -= 1
        if not self._admitted[place.key]:
            del self._admitted[place.key]
