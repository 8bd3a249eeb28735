"""Keeping large pools as columns from one match to the next. Until there is one, NumPy is not loaded."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

from muster_broker.information.announcements import Resource

if TYPE_CHECKING:
    from muster_broker.matching.columns.table import Table

LARGE_POOL = 300
_MOST_KEPT = 8


class ColumnCache:
    def __init__(self, large: int = LARGE_POOL) -> None:
        self._large = large
        self._kept: dict[Hashable, Table] = {}
        """The most recently used comes last."""
        self._lock = threading.Lock()

    def of(self, caller: Hashable, resources: list[Resource]) -> "Table | None":
        """The pool as a table, or None if it is small. `resources` must not be changed afterwards.

        A new table starts from the caller's last one, or else from anyone's: members mostly see the same ads.
        """
        if len(resources) < self._large:
            return None
        from muster_broker.matching.columns.table import Table

        with self._lock:
            table = self._kept.get(caller) or next(reversed(self._kept.values()), None)
        if not table or not table.is_of(resources):
            table = Table(resources, table)
        with self._lock:
            self._kept.pop(caller, None)
            self._kept[caller] = table
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return table
