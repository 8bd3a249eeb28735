"""A priority queue from which any item can be removed. Removed items stay in the heap until they reach its top."""

import heapq
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PriorityQueue(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[int, tuple[Any, T]] = {}
        self._heap: list[tuple[Any, int]] = []

    def __len__(self) -> int:
        return len(self._items)

    def add(self, number: int, key: Any, item: T) -> None:
        self._items[number] = key, item
        heapq.heappush(self._heap, (key, number))

    def discard(self, number: int) -> None:
        if self._items.pop(number, None) and len(self._heap) > 2 * len(self._items) + 64:
            self._heap = sorted((key, each) for each, (key, _) in self._items.items())

    def head(self, count: int) -> list[T]:
        """The first `count` items, in order, at a cost that does not grow with the queue."""
        found: dict[int, T] = {}
        if not self._items:
            return []
        self.first()  # Drops removed items from the top.
        frontier = [(self._heap[0], 0)]
        while frontier and len(found) < count:
            (key, number), index = heapq.heappop(frontier)
            if (entry := self._items.get(number)) and entry[0] == key:
                found[number] = entry[1]
            for child in range(2 * index + 1, min(2 * index + 3, len(self._heap))):
                heapq.heappush(frontier, (self._heap[child], child))
        return list(found.values())

    def first(self) -> T:
        while True:
            key, number = self._heap[0]
            if (entry := self._items.get(number)) and entry[0] == key:
                return entry[1]
            heapq.heappop(self._heap)
