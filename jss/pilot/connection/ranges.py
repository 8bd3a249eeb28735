"""Filling in the members of a sweep from one `Run` that has marks in its text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from jss.pilot.messages import Run

_Row = dict[str, str]
_Filler = Callable[[_Row], Any]


def members(order: Run) -> Iterator[Run]:
    """They share the very lists and tables that have no mark."""
    template = {**vars(order), "marks": [], "members": []}
    fill = _filler(template, re.compile("|".join(order.marks))) or (lambda _: dict(template))
    for attempt, row in enumerate(order.members, order.attempt):
        member = Run.__new__(Run)
        member.__dict__ = fill(dict(zip(order.marks, row)))
        member.attempt = attempt
        yield member


def _filler(value: Any, marks: re.Pattern[str]) -> _Filler | None:
    """None for a value that has no mark."""
    if type(value) is str:
        return marks.sub(r"%(\g<0>)s", value.replace("%", "%%")).__mod__ if marks.search(value) else None
    if not value or type(value) not in (list, dict) or (type(value) is list and type(value[0]) is not str):
        return None
    pairs = value.items() if type(value) is dict else enumerate(value)
    marked = [(key, fill) for key, each in pairs if each and (fill := _filler(each, marks))]

    def filled(row: _Row) -> Any:
        copy = value.copy()
        for key, fill in marked:
            copy[key] = fill(row)
        return copy

    return filled if marked else None
