"""Measuring several systems in turn, so that other load on the machine falls on all alike."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping

from muster_testbed.bench.harness.figures import Absent, Figure

MUSTER = "Muster"


class Unavailable(Exception):
    """A system cannot be run here. The text follows "not measured, as", and says what to do."""


class Interleaved:
    """A turn starts its system, returns some samples and stops it, so no system idles beside another's work."""

    def __init__(
        self, rounds: int, interleaved: Mapping[str, Callable[[], list[float]]], once: Collection[str] = ()
    ) -> None:
        """Those named in `once` take part only in the middle round."""
        samples: dict[str, list[float]] = {name: [] for name in interleaved}
        self._absent: dict[str, str] = {}
        for number in range(rounds):
            for name, turn in interleaved.items():
                if name not in self._absent and (name not in once or number == rounds // 2):
                    try:
                        samples[name] += turn()
                    except Unavailable as reason:
                        self._absent[name] = str(reason)
        self._names = list(interleaved)
        self.medians = {name: statistics.median(each) for name, each in samples.items() if name not in self._absent}

    def figures(self, unit: str, factor: float = 1) -> Iterator[Figure | Absent]:
        for name in self._names:
            if name in self._absent:
                yield Absent(name, self._absent[name])
            else:
                yield Figure(name, factor * self.medians[name], unit)

    def ratio(
        self, ours: str, theirs: str, at_most: float | None = None, at_least: float | None = None
    ) -> Iterator[Figure]:
        """Nothing, if either was absent."""
        if ours in self.medians and theirs in self.medians:
            yield Figure(f"{ours} / {theirs}", self.medians[ours] / self.medians[theirs], "times", at_most, at_least)
