"""State by key, in bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")


class Table(Generic[_T]):
    """Keeps the most recently used values up to a budget, and any that is still referred to."""

    def __init__(self, make: Callable[[str], _T], size: Callable[[_T], int], budget: int) -> None:
        self._make, self._size, self._room = make, size, budget
        self._recent: OrderedDict[str, _T] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._evicted: WeakValueDictionary[str, _T] = WeakValueDictionary()

    def __getitem__(self, key: str) -> _T:
        value = self._recent.get(key)
        if value is None:
            value = self._evicted.get(key) or self._make(key)
            self.resize(key, value)
        else:
            self._recent.move_to_end(key)
        return value

    def find(self, key: str) -> _T | None:
        return self._recent.get(key) or self._evicted.get(key)

    def __len__(self) -> int:
        return len(self._recent) + len(self._evicted)

    def resize(self, key: str, value: _T) -> None:
        """Account for a value that is new or has changed."""
        self._evicted.pop(key, None)
        size = self._size(value)
        self._room += self._sizes.get(key, 0) - size
        self._recent[key], self._sizes[key] = value, size
        self._recent.move_to_end(key)
        while self._room < 0 and len(self._recent) > 1:
            oldest, self._evicted[oldest] = self._recent.popitem(last=False)
            self._room += self._sizes.pop(oldest)
