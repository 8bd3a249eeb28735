"""A pool of resources as columns, with a row for each of their ads. It takes over all it can from an earlier table."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster_broker.information.announcements import Resource
from muster_broker.matching.columns.column import Column
from muster_broker.matching.columns.values import Rows

_MOST_COLUMNS = 64


class Table:
    """A column is made when it is first read. Nothing else changes, so threads may share a table."""

    def __init__(self, resources: list[Resource], earlier: "Table | None" = None) -> None:
        self.resources = resources
        self._columns: dict[str, Column] = {}
        sources = earlier._find(resources) if earlier else np.full(len(resources), -1)
        if len(new := np.flatnonzero(sources < 0)) > len(resources) // 2:
            earlier, new = None, np.arange(len(resources))
        fresh = [resources[place] for place in new.tolist()]

        def carried(name: str, dtype: type, places: Rows, rows: Rows, values: Iterable[object]) -> NDArray[Any]:
            array = getattr(earlier, name).take(places) if earlier else np.empty(len(places), dtype)
            array[rows] = np.fromiter(values, dtype, len(rows))
            return array

        # These have an entry for each resource.
        self.names = carried("names", object, sources, new, (each.name for each in fresh))
        self.usable = carried("usable", bool, sources, new, (each.usable for each in fresh))
        self.barred = carried("barred", bool, sources, new, (bool(each.barred) for each in fresh))
        self._sizes = carried("_sizes", np.intp, sources, new, (len(each.variants) or 1 for each in fresh))
        self.starts: Rows = np.cumsum(self._sizes) - self._sizes
        """Each resource's first row."""
        # These have an entry for each row.
        self.owners: Rows = np.arange(len(resources)).repeat(self._sizes)
        self.rows = new_rows = origins = np.arange(len(self.owners))
        if earlier:
            new_rows = np.flatnonzero(sources.take(self.owners) < 0)
            origins = self.rows + (earlier.starts.take(sources) - self.starts).take(self.owners)
            origins[new_rows] = 0
        ads = [ad for each in fresh for ad in each.variants or (each.ad,)]
        self.ads = carried("ads", object, origins, new_rows, ads)
        for name, column in earlier._columns.copy().items() if earlier else ():
            if not column.mostly_unused:
                self._columns[name] = Column(name, ads, new_rows, (column, origins))

    def is_of(self, resources: list[Resource]) -> bool:
        own = self.resources
        return own is resources or (len(own) == len(resources) and all(map(operator.is_, own, resources)))

    def column(self, name: str) -> Column:
        """An attribute's column, by its name in lower case."""
        if (column := self._columns.get(name)) is None:
            column, kept = Column(name, self.ads, self.rows, None), self._columns.copy()
            self._columns = dict([*kept.items(), (name, column)][-_MOST_COLUMNS:])
        return column

    def _find(self, resources: list[Resource]) -> Rows:
        """The place here of each of these very objects, or -1."""
        if len(resources) == len(self.resources):
            kept = np.frombuffer(bytes(map(operator.is_, resources, self.resources)), bool)
            if np.count_nonzero(kept) > 0.99 * len(resources):
                return np.where(kept, np.arange(len(resources)), -1)
        places = [self._places.get(each, -1) for each in map(id, resources)]
        return np.array(places, np.intp)

    @cached_property
    def _places(self) -> dict[int, int]:
        return dict(zip(map(id, self.resources), range(len(self.resources)), strict=True))
