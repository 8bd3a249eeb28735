"""Packing the `Submit`s of a sweep's members into ranges, which the JSS fills in from the sweep's template."""

from msgspec.structs import replace

from muster.messages.jss import NO_WORK, TEMPLATES_KEPT, Log, Order, RangeMember, Submit, SubmitRange, Template

_MOST_MEMBERS = 1000


class Ranges:
    def __init__(self) -> None:
        self._sent: dict[str, None] = {}
        """The templates that the JSS still has, unless it has lost them. The last was used last."""

    def note_lost(self) -> None:
        self._sent.clear()

    def pack(self, orders: list[Order], templates: dict[str, Template]) -> list[Order]:
        """A member's `Submit` may move behind later events, but behind no other order."""
        packed: list[Order] = []
        current: SubmitRange | None = None
        for order in orders:
            if type(order) is Log:
                packed.append(order)
                continue
            shared = _shared(order) if type(order) is Submit and order.values else None
            if current and (shared != current.shared or len(current.members) >= _MOST_MEMBERS):
                packed.append(current)
                current = None
            if not shared:
                packed.append(order)
                continue
            if not current:
                current = SubmitRange(shared, [])
                if self._is_new(shared.template):
                    packed.append(templates[shared.template])
            assert isinstance(order, Submit)
            assert order.values
            current.members.append(RangeMember(int(order.uri.rpartition(".")[2]), order.precedence, order.values))
        return [*packed, current] if current else packed

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._sent
        self._sent[key] = self._sent.pop(key, None)
        if len(self._sent) > TEMPLATES_KEPT:
            del self._sent[next(iter(self._sent))]
        return is_new


def _shared(order: Submit) -> Submit:
    group, label = order.uri.rpartition(".")[0], order.label.rpartition(".")[0]
    return replace(order, uri=group, label=label, work=NO_WORK, precedence=(0, 0), values=None)
