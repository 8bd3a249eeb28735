"""The templates of sweeps, from which their members' work is filled in."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from jss.model import Pace
from jss.scheduling.changes import Tick
from muster.messages import jss as m
from muster.messages.work import NO_WORK, Values, Work
from muster.submission.members import Expander

_MOST_FUNCTIONS = 64


@dataclass
class KnownTemplate:
    expander: Expander
    objection: str = ""
    """Why none of its members may run."""
    pace: Pace = field(default_factory=Pace)


class Templates:
    def __init__(self, tick: Tick, stored: Iterable[Expander]) -> None:
        self._tick = tick
        self.known = {each.template.key: KnownTemplate(each) for each in stored}
        self._paces_of_calls = lru_cache(_MOST_FUNCTIONS)(lambda interpreter, name: Pace())
        self._dropped: set[str] = set()
        """The sweeps whose templates go once no dispatch needs them."""

    def fill_in(self, orders: list[m.Order]) -> list[m.Submit]:
        """Give members their work, and ranges their template's. Where that cannot be done it is `NO_WORK`.

        Returns the `Submit`s, among them those that ranges share.
        """
        submits = []
        for order in orders:
            if type(order) is m.Submit:
                submits.append(order)
                if order.template or order.values:
                    self._fill_in(order, order.values)
            elif type(order) is m.SubmitRange:
                submits.append(order.shared)
                self._fill_in(order.shared, None)
            elif type(order) is m.Template and order.key not in self.known:
                self.known[order.key] = KnownTemplate(Expander(order), pace=self._pace_of(order.work))
        return submits

    def _pace_of(self, work: Work) -> Pace:
        """An executor sends one function's calls as many sweeps, and what is known of one holds for the next."""
        return self._paces_of_calls(work.call.interpreter, work.description.name) if work.call else Pace()

    def _fill_in(self, order: m.Submit, values: Values | None) -> None:
        order.work = NO_WORK
        if known := self.known.get(order.template):
            with suppress(msgspec.ValidationError, LookupError):
                order.work = known.expander.work(values) if values else known.expander.template.work

    def keep(self, key: str, check: Callable[[m.Template], str]) -> None:
        known = self.known[key]
        known.objection = check(template := known.expander.template)
        self._dropped.discard(template.group)
        if not known.objection:
            self._tick.changes.templates[key] = template

    def drop(self, group: str) -> None:
        self._dropped.add(group)

    def evict(self, in_use: Callable[[], set[str]]) -> None:
        """Only between batches of orders, since those of a batch are filled in before any is applied."""
        if not self._dropped:
            return
        groups = {
            key: group for key, each in self.known.items() if (group := each.expander.template.group) in self._dropped
        }
        used = in_use() if groups else set()
        for key in groups.keys() - used:
            del self.known[key]
            self._tick.changes.templates[key] = None
        self._dropped = {group for key, group in groups.items() if key in used}
