"""What pilots have found the bandwidth between sites to be.

A figure is kept in the records of both its sites, and counts only while both have it. So it goes when
either is given new settings or is forgiven.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import Final

from jss.model import Figure
from jss.scheduling.changes import Ledger
from jss.scheduling.pilots import Pool
from muster.config.broker import Link

RECENT: Final = 3600.0
"""A younger figure is not measured again."""
LIFETIME: Final = 7 * 86400.0
LIFETIME_OF_FAILURE: Final = 300.0
_MOST_EACH = 3
"""How many others one site measures before one launch, which has to wait for that."""


class Bandwidths:
    def __init__(self, ledger: Ledger, pool: Pool) -> None:
        self._ledger = ledger
        self._pool = pool

    def due(self, sites: Iterable[str]) -> dict[str, list[str]]:
        """Which of these sites should measure which, with the work spread among them."""
        duties: dict[str, list[str]] = {name: [] for name in sites if name in self._pool.sites}
        for pair in combinations(duties, 2):
            one, other = sorted(pair, key=lambda name: len(duties[name]))
            if len(duties[one]) < _MOST_EACH and not self._is_recent(one, other):
                duties[one].append(other)
        return {name: others for name, others in duties.items() if others}

    def measured(self, one: str, other: str, bandwidth: float) -> None:
        if 0 < bandwidth <= 1e12 and not self._is_recent(one, other):  # A pilot repeats itself when it reconnects.
            self._note(one, other, float(f"{bandwidth:.3g}"))

    def apart(self, one: str, other: str) -> None:
        self._note(one, other, 0)

    def links(self, now: float) -> tuple[Link, ...]:
        pairs = (
            (name, other) for name, site in self._pool.sites.items() for other in site.record.links if name < other
        )
        return tuple(Link(pair, figure.bandwidth) for pair in sorted(pairs) if (figure := self._figure(*pair, now)))

    def _is_recent(self, one: str, other: str) -> bool:
        now = self._ledger.now.wall
        figure = self._figure(one, other, now)
        return bool(figure and figure.bandwidth and now < figure.time + RECENT)

    def _figure(self, one: str, other: str, now: float) -> Figure | None:
        here, there = self._pool.sites.get(one), self._pool.sites.get(other)
        figure = here.record.links.get(other) if here else None
        if not figure or not there or there.record.links.get(one) != figure:
            return None
        return figure if now < figure.time + (LIFETIME if figure.bandwidth else LIFETIME_OF_FAILURE) else None

    def _note(self, one: str, other: str, bandwidth: float) -> None:
        if one != other and {one, other} <= self._pool.sites.keys():
            for here, there in (one, other), (other, one):
                record = self._ledger.changes.sites[here] = self._pool.sites[here].record
                record.links[there] = Figure(bandwidth, self._ledger.now.wall)
