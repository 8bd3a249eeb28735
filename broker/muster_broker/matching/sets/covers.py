"""Choosing a given number of sites that hold enough between them and may all share a set.

Sites are numbered from the largest down, and a group of them is an integer with a bit for each.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence


def group_of(sites: Iterable[int]) -> int:
    return sum(1 << site for site in sites)


def sites_in(group: int) -> Iterator[int]:
    while group:
        lowest = group & -group
        yield lowest.bit_length() - 1
        group ^= lowest


class StepBudget:
    """The steps that a search may still take."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    @property
    def spent(self) -> bool:
        return self.steps <= 0


class Covers:
    def __init__(self, rooms: Sequence[int], need: int, stop_when_full: bool) -> None:
        self._rooms, self._need, self._stop_when_full = rooms, need, stop_when_full
        self._ascending = rooms[::-1]

    def fewest(self, group: int) -> int:
        """How many of these it takes at the least, whatever their links; 0 if all of them are too little."""
        taken, need = 0, self._need
        for room, count in self._by_room(group):
            if room * count >= need:
                return taken - (-need // room)
            taken, need = taken + count, need - room * count
        return 0

    def of_size(
        self, size: int, group: int, peers: Sequence[int], order: Sequence[int], budget: StepBudget
    ) -> Iterator[tuple[int, ...]]:
        """Every choice from the group, depth first in this order, until the budget is spent."""
        place = {site: at for at, site in enumerate(order)}
        chosen: list[int] = []
        stack = [(group, 0, 0)]
        while stack and not budget.spent:
            budget.steps -= 1
            group, at, held = stack.pop()
            del chosen[len(stack) :]
            if not (group := self._large_enough(group, size - len(chosen), self._need - held)):
                continue
            if group.bit_count() ** 2 < len(order):  # Among so few, looking at each is quicker than passing the rest.
                at = min(place[site] for site in sites_in(group))
            while not group >> (site := order[at]) & 1:
                at += 1
            group ^= 1 << site
            stack.append((group, at + 1, held))
            chosen.append(site)
            held += self._rooms[site]
            if len(chosen) == size:
                budget.steps -= size
                yield tuple(chosen)
            elif held < self._need or not self._stop_when_full:
                stack.append((group & peers[site], at + 1, held))

    def _large_enough(self, group: int, wanted: int, need: int) -> int:
        """The sites that could be among `wanted` of the group that hold `need` between them."""
        for room, count in self._by_room(group):
            if count >= wanted:
                least = need - room * (wanted - 1)
                return group & self._at_least(least) if least <= room else 0
            wanted, need = wanted - count, need - room * count
        return 0

    def _by_room(self, group: int) -> Iterator[tuple[int, int]]:
        """Each room in the group, the largest first, and how many sites have it."""
        while group:
            room = self._rooms[(group & -group).bit_length() - 1]
            alike = group & self._at_least(room)
            yield room, alike.bit_count()
            group ^= alike

    def _at_least(self, room: int) -> int:
        return (1 << len(self._rooms) - bisect.bisect_left(self._ascending, room)) - 1
