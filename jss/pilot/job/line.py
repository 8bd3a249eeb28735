"""The attempts that wait for a slot. There may be hundreds for each, so nothing here costs more for a longer line."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

from jss.pilot.deadline import Timeouts
from jss.pilot.job.execution import Execution
from jss.pilot.messages import Run

AHEAD_TIMEOUT = 0.5
"""Work that was sent ahead goes back after this long: another slot may be free by now."""
_PREPARED = 16


class Line:
    """`on_overdue` is given those that were sent ahead and have waited too long."""

    def __init__(self, on_overdue: Callable[[list[Execution]], None]) -> None:
        # Unlike a plain dict, these find their first key at once, however many went before.
        self._all: OrderedDict[Execution, None] = OrderedDict()
        self._placed: OrderedDict[Execution, None] = OrderedDict()
        self._ahead = Timeouts(AHEAD_TIMEOUT, on_overdue)

    def __len__(self) -> int:
        return len(self._all)

    def __contains__(self, execution: Execution) -> bool:
        return execution in self._all

    def append(self, execution: Execution) -> None:
        self._all[execution] = None
        if execution.order.ahead:
            self._ahead.add(execution)
        else:
            self._placed[execution] = None

    def remove(self, execution: Execution) -> None:
        del self._all[execution]
        self._placed.pop(execution, None)
        self._ahead.discard(execution)

    def orders(self) -> Iterator[Run]:
        return (each.order for each in self._all)

    def first(self) -> Execution | None:
        return next(iter(self._all), None)

    def first_placed(self) -> Execution | None:
        """The first that was sent for a slot which the JSS took to be free."""
        return next(iter(self._placed), None)

    def prepare(self) -> None:
        """Get the next few ready while the slots are busy.

        Each program leaves the processor's caches cold, so this costs much less for several at once.
        """
        for execution in islice(self._all, _PREPARED):
            if not execution.is_prepared:
                execution.prepare()

    def sent_ahead(self) -> list[Execution]:
        return [each for each in self._all if each not in self._placed]
