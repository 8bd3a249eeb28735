"""The bandwidth between sites, as pilots have measured it.

A measurement is kept in the records of both its sites, and counts only while both have it. So it goes when
either is given new settings or has its failures cleared.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import Final

from jss.model import Measurement
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from muster.config.broker import Link

RECENT: Final = 3600.0
"""A younger measurement is not measured again."""
LIFETIME: Final = 7 * 86400.0
LIFETIME_OF_FAILURE: Final = 300.0
_MOST_EACH = 3
"""How many others one site measures before one launch, which has to wait for that."""


class Bandwidths:
    def __init__(self, tick: Tick, pool: PilotPool) -> None:
        self._tick = tick
        self._pool = pool

    def due(self, sites: Iterable[str]) -> dict[str, list[str]]:
        """Which of these sites should measure which, with the work spread among them."""
        targets: dict[str, list[str]] = {name: [] for name in sites if name in self._pool.sites}
        for pair in combinations(targets, 2):
            one, other = sorted(pair, key=lambda name: len(targets[name]))
            if len(targets[one]) < _MOST_EACH and not self._is_recent(one, other):
                targets[one].append(other)
        return {name: others for name, others in targets.items() if others}

    def measured(self, one: str, other: str, bandwidth: float) -> None:
        if 0 < bandwidth <= 1e12 and not self._is_recent(one, other):  # A pilot repeats itself when it reconnects.
            self._note(one, other, float(f"{bandwidth:.3g}"))

    def apart(self, one: str, other: str) -> None:
        self._note(one, other, 0)

    def links(self, now: float) -> tuple[Link, ...]:
        sites = self._pool.sites.values()
        pairs = ((site.name, other) for site in sites for other in site.record.links if site.name < other)
        return tuple(Link(pair, found.bandwidth) for pair in sorted(pairs) if (found := self._measurement(*pair, now)))

    def _is_recent(self, one: str, other: str) -> bool:
        now = self._tick.now.wall
        measurement = self._measurement(one, other, now)
        return bool(measurement and measurement.bandwidth and now < measurement.time + RECENT)

    def _measurement(self, one: str, other: str, now: float) -> Measurement | None:
        here, there = self._pool.sites.get(one), self._pool.sites.get(other)
        measurement = here.record.links.get(other) if here else None
        if not measurement or not there or there.record.links.get(one) != measurement:
            return None
        lifetime = LIFETIME if measurement.bandwidth else LIFETIME_OF_FAILURE
        return measurement if now < measurement.time + lifetime else None

    def _note(self, one: str, other: str, bandwidth: float) -> None:
        if one != other and {one, other} <= self._pool.sites.keys():
            for here, there in (one, other), (other, one):
                record = self._tick.changes.sites[here] = self._pool.sites[here].record
                record.links[there] = Measurement(bandwidth, self._tick.now.wall)
