"""The templates of sweeps, from which ranges of members are filled in."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from jss.scheduling.changes import Tick
from muster.messages import jss as m
from muster.submission.members import Expander


class Templates:
    def __init__(self, tick: Tick, stored: Iterable[Expander]) -> None:
        self._tick = tick
        self._known = {each.template.key: each for each in stored}
        """The last was used last."""
        self.objections: dict[str, str] = {}
        """Why no member of a template may run."""

    def __contains__(self, key: str) -> bool:
        return key in self._known

    def expand(self, orders: list[m.Order]) -> list[m.Order]:
        """With a `Submit` for each member of a range. A range that cannot be filled in stays as it is."""
        expanded: list[m.Order] = []
        for order in orders:
            if type(order) is m.SubmitRange and (members := self._members(order)):
                expanded += members
                continue
            if type(order) is m.Template and order.key not in self._known:
                self._known[order.key] = Expander(order)
            elif type(order) is m.Submit:  # Its `work` is whole, and must be stored.
                order.template, order.values = "", None
            expanded.append(order)
        return expanded

    def _members(self, order: m.SubmitRange) -> list[m.Submit]:
        shared = order.shared
        if not (expander := self._known.pop(shared.template, None)):
            return []
        self._known[shared.template] = expander
        try:
            return [member_order(shared, member, expander.work(member.values)) for member in order.members]
        except (msgspec.ValidationError, LookupError):
            return []

    def keep(self, key: str, check: Callable[[m.Template], str]) -> None:
        if objection := check(template := self._known[key].template):
            self.objections[key] = objection
        else:
            self._tick.changes.templates[key] = template

    def evict(self, in_use: Callable[[], set[str]]) -> None:
        """Only between batches of orders, since those of a batch are filled in before any is applied."""
        if len(self._known) > 2 * m.TEMPLATES_KEPT and any(self._tick.changes.templates.values()):
            for key in set(list(self._known)[: -m.TEMPLATES_KEPT]) - in_use():
                del self._known[key]
                self.objections.pop(key, None)
                self._tick.changes.templates[key] = None


def member_order(shared: m.Submit, member: m.RangeMember, work: m.Work) -> m.Submit:
    uri, label = f"{shared.uri}.{member.place}", f"{shared.label}.{member.values.key}"
    return replace(shared, uri=uri, label=label, work=work, precedence=member.precedence, values=member.values)
