"""A thread-safe cache that drops its least recently used values when their sizes add up to too much."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def get_or_make(self, key: K, make: Callable[[], V], size: int = 1) -> V:
        with self._lock:
            value = self.get(key)
            if value is None:
                self.put(key, value := make(), size)
            return value

    def put(self, key: K, value: V, size: int = 1) -> None:
        """Keep the value. The newest one stays even if it alone is over the capacity."""
        with self._lock:
            self.drop(key)
            self._items[key] = value, size
            self._size += size
            while self._size > self._capacity and len(self._items) > 1:
                self.drop(next(iter(self._items)))

    def drop(self, key: K) -> None:
        with self._lock:
            if key in self._items:
                self._size -= self._items.pop(key)[1]

    def values(self) -> list[V]:
        with self._lock:
            return [value for value, _ in self._items.values()]
