"""Sending `Run`s as a template and the changes to it, so that what a group's members share crosses a connection once.

Each end of a connection has one `Variants`, and both see the same `Run`s in the same order.
"""

from __future__ import annotations

from typing import Any

from jss.pilot.framing import build, nested_kinds
from jss.pilot.messages import Run, Variant

_MOST_TEMPLATES = 8
_FEW = 4
"""A list or a table with no more entries is sent whole."""

_Fields = dict[str, Any]


class Variants:
    def __init__(self) -> None:
        self._by_group: dict[str, _Fields] = {}

    def pack(self, message: object) -> object:
        if type(message) is not Run:
            return message
        if (template := self._by_group.get(message.group)) and not _has_other_inputs(message, template):
            return _variant(template, vars(message))
        self._keep(message)
        return message

    def unpack(self, message: object) -> object:
        """The `Run`s share the very lists and tables of their template, so none may be changed in place."""
        if type(message) is Variant:
            return _whole(self._by_group[message.group], message)
        if type(message) is Run:
            self._keep(message)
        return message

    def _keep(self, order: Run) -> None:
        self._by_group.pop(order.group, None)
        self._by_group[order.group] = dict(vars(order))
        if len(self._by_group) > _MOST_TEMPLATES:
            del self._by_group[next(iter(self._by_group))]


def _has_other_inputs(order: Run, template: _Fields) -> bool:
    """Then it is the template for the next, as when a DAG comes to another sweep."""
    return (
        order.inputs is not template["inputs"]
        and order.inputs[:1] != template["inputs"][:1]
        and len(order.inputs) > _FEW
    )


def _variant(template: _Fields, order: _Fields) -> Variant:
    fields = {name: new for name, new in order.items() if new is not template[name] and new != template[name]}
    entries: _Fields = {}
    for name in [name for name, new in fields.items() if type(new) in (dict, list) and len(new) > _FEW]:
        old, new = template[name], fields[name]
        if type(new) is dict and list(old) == list(new):  # The order of variables matters, as one may use another.
            entries[name] = [(key, value) for key, value in new.items() if value != old[key]]
        elif type(new) is list and len(old) == len(new):
            pairs = enumerate(zip(old, new))
            entries[name] = [(index, value) for index, (was, value) in pairs if value is not was and value != was]
        else:
            continue
        del fields[name]
    return Variant(order["group"], fields, entries)


def _whole(template: _Fields, variant: Variant) -> Run:
    order, kinds, fields = Run.__new__(Run), nested_kinds(Run), variant.fields
    if not kinds.keys().isdisjoint(fields):
        built = vars(build(Run, {"attempt": 0, "cpus": 0, "argv": [], **fields}))
        fields = {name: built[name] for name in fields}
    order.__dict__ = values = {**template, **fields}
    for name, pairs in variant.entries.items():
        values[name] = own = template[name].copy()
        for key, value in pairs:
            own[key] = build(kinds[name]["of"], value) if name in kinds else value
    return order
