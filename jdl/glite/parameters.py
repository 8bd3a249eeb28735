"""The parameters of a sweep, as gLite, DIRAC and Muster itself state them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final, Literal, TypeVar

import msgspec

from jdl.classad.evaluator import ClassAd
from jdl.classad.syntax import (
    IDENTIFIER,
    Binding,
    Expression,
    List,
    Record,
    Reference,
    Select,
    Word,
    by_name,
    from_value,
    literal,
)
from jdl.classad.values import UNDEFINED, Value
from jdl.errors import Source, quoted
from jdl.glite import converters as to
from jdl.glite.reader import convert, value_of
from jdl.groups import MAX_MEMBERS, MAX_SWEEP, Column, Size

T = TypeVar("T")

GLITE_PLACEHOLDER: Final = "_PARAM_"
SEPARATOR: Final = "\x1f"
"""Follows each item of a parameter's value that is itself a list."""

_PARTS = ("parameters", "parameterstart", "parameterstep", "parameterfactor")
_DIRAC_PLACEHOLDER = re.compile(r"%[sn]|%\([\w.]+\)s")


@dataclass(frozen=True, slots=True)
class Parameters:
    dialect: Literal["glite", "dirac", "muster"]
    count: int
    columns: Mapping[str, Column]
    """The column for each placeholder."""
    rest: Sequence[Binding] = field(repr=False)
    """The attributes that are left for each job."""
    offset: int


def find_parameters(bindings: Sequence[Binding], source: Source) -> Parameters | None:
    """The sweep that a job's attributes describe, if they do."""
    names = by_name(bindings)
    if "sweepsize" in names:
        return _Finder(bindings, source).muster()
    kind = names.get("jobtype")
    parametric = kind and "parametric" in str(kind.expression).lower()
    # Old DIRAC files keep a record of their own under this name.
    lists = [
        key
        for key, b in names.items()
        if key.partition(".")[0] == "parameters" and not isinstance(b.expression, Record)
    ]
    if not lists:
        if kind and parametric:
            raise source.error(kind.offset, "a parametric job needs Parameters; give a number or a list of values")
        return None
    finder, text = _Finder(bindings, source), " ".join(map(str, bindings))
    if lists != ["parameters"] or "parameterfactor" in names:
        return finder.dirac(text)
    if GLITE_PLACEHOLDER in text or (parametric and ("ParameterValue" in text or not _DIRAC_PLACEHOLDER.search(text))):
        return finder.glite()
    return finder.dirac(text)


class _Finder:
    def __init__(self, bindings: Sequence[Binding], source: Source) -> None:
        self._bindings = bindings
        self._names = by_name(bindings)
        self._ad = ClassAd(Record(self._names))
        self._source = source

    def glite(self) -> Parameters:
        """A number is a bound that the values stay below. In a list, start and step choose among the items."""
        binding = self._names["parameters"]
        start, step = self._get("parameterstart", _whole, 0), self._get("parameterstep", _whole, 1)
        if step < 1:
            given = self._names["parameterstep"]
            raise self._source.error(given.offset, f"{given.name} must be 1 or more, not {step}")
        listed = self._listed("parameters")
        if listed is None:
            bound = self._get("parameters", _whole, 0)
            count = -((start - bound) // step)
            column = Column(start=start, step=step, length=min(max(count, 1), MAX_SWEEP))
            lack = f"its values start at {start} and must be below {bound}"
        else:
            items = [item for value in listed for item in value.removesuffix(SEPARATOR).split(SEPARATOR)]
            column = Column(tuple(items[start::step]) if start >= 0 else ())
            count, lack = len(column.values), f"it lists {len(items)} values, and ParameterStart is {start}"
        if count < 1:
            raise self._source.error(binding.offset, f"{binding.name} makes no job: {lack}")
        return Parameters("glite", count, {GLITE_PLACEHOLDER: column}, self._rest(), binding.offset)

    def dirac(self, text: str) -> Parameters:
        """A number counts the jobs. There may be many sequences, each with a name after a dot."""
        parts = [(key, b) for key, b in self._names.items() if key.partition(".")[0] in _PARTS]
        lists = {key: self._listed(key) for key, _ in parts if key.partition(".")[0] == "parameters"}
        counts = {key: self._get(key, _whole, 0) if each is None else len(each) for key, each in lists.items()}
        first = self._names[next(iter(counts))]
        count = counts[first.name.lower()]
        for key, other in counts.items():
            if other != count:
                message = f"{self._names[key].name} makes {other:,} jobs, but {first.name} {count:,}"
                raise self._source.error(self._names[key].offset, f"{message}; give each list a value for every job")
        if not 0 < count <= MAX_SWEEP:
            raise self._source.error(first.offset, f"{first.name} makes {count:,} jobs; use from 1 to {MAX_SWEEP:,}")
        columns = {}
        for name in dict.fromkeys(key.partition(".")[2] for key, _ in parts):
            suffix = name and f".{name}"
            values = lists.get(f"parameters{suffix}")
            placeholder = f"%({name})s" if name else "%s"
            columns[placeholder] = Column(tuple(values)) if values else self._progression(suffix, count, first)
        if "%s" not in text and len(columns) > 1 and lists.get("parameters") is None:
            columns.pop("%s", None)  # It only counts the values of the others.
        if "%n" in text:
            columns["%n"] = Column(length=count, width=len(str(count - 1)))
        if "%j" in text:
            columns["%j"] = Column(length=count)
        return Parameters("dirac", count, columns, self._rest(), first.offset)

    def muster(self) -> Parameters:
        """Columns that repeat, each with its own stride, so that combinations need not be listed."""
        columns = self._get("sweepcolumns", _columns, dict[str, Column]())
        rest = [binding for binding in self._bindings if binding.name.lower() not in ("sweepsize", "sweepcolumns")]
        return Parameters("muster", self._get("sweepsize", _size, 1), columns, rest, self._names["sweepsize"].offset)

    def _progression(self, suffix: str, count: int, where: Binding) -> Column:
        usual: tuple[int | float, ...] = (1, 0, 1)
        start, step, factor = (self._get(part + suffix, _number, n) for part, n in zip(_PARTS[1:], usual, strict=True))
        if isinstance(start, int) and isinstance(step, int) and factor == 1 and isinstance(factor, int):
            return Column(start=start, step=step, length=count)
        if count > MAX_MEMBERS:
            message = f"a sweep with a ParameterFactor or with fractions may have {MAX_MEMBERS:,} jobs, not {count:,}"
            raise self._source.error(where.offset, f"{message}; count in whole numbers, and compute in the job")
        if not all(isinstance(each, int) for each in (start, step, factor)):
            start = float(start)
        values: list[str] = []
        for value in accumulate(range(1, count), lambda previous, _: previous * factor + step, initial=start):
            if not abs(value) < (2**63 if isinstance(value, int) else math.inf):
                raise self._source.error(where.offset, f"the value for job {len(values):,} is too large for 64 bits")
            values.append(str(value))
        return Column(tuple(values))

    def _listed(self, key: str) -> list[str] | None:
        """The values of a list, as text."""
        binding = self._names[key]
        if isinstance(binding.expression, List):
            return [self._text(item, binding) for item in binding.expression.items]
        value = self._value(key)
        return (
            convert(lambda items: list(map(_text, value)), binding, value, self._source)
            if isinstance(value, list)
            else None
        )

    def _text(self, item: Expression, binding: Binding) -> str:
        if isinstance(item, List):
            return "".join(self._text(each, binding).removesuffix(SEPARATOR) + SEPARATOR for each in item.items)
        value = value_of(item, self._ad)
        if value is UNDEFINED and isinstance(item, Reference | Select):  # A bare word, within a node.
            return str(item)
        return convert(_text, binding, value, self._source)

    def _value(self, key: str) -> Value:
        expression = self._names[key].expression
        if isinstance(expression, Word) and expression.value in self._ad:
            expression = Reference(expression.value)
        return value_of(expression, self._ad)

    def _get(self, key: str, conversion: Callable[[Value], T], default: T) -> T:
        return convert(conversion, self._names[key], self._value(key), self._source) if key in self._names else default

    def _rest(self) -> list[Binding]:
        rest = []
        for binding in self._bindings:
            if binding.name.lower() == "jobtype":
                kinds = convert(to.names, binding, value_of(binding.expression, self._ad), self._source)
                others = [kind for kind in kinds if kind.lower() != "parametric"]
                rest += [binding._replace(expression=from_value(others))] if others else []
            elif binding.name.lower().partition(".")[0] not in _PARTS:
                rest.append(binding)
        return rest


def _text(value: Value) -> str:
    return literal(value) if isinstance(value, bool) else to.word(value)


def _number(value: Value) -> int | float:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", value):
        return int(value)
    return value if type(value) is int else to.score(value)


def _size(value: Value) -> int:
    return int(to.number(Size)(value))


def _whole(value: Value) -> int:
    number = _number(value)
    if not isinstance(number, int) and not (abs(number) < 2**63 and number.is_integer()):
        raise to.InvalidValue(f"must be a whole number, not {number}")
    return int(number)


def _columns(value: Value) -> dict[str, Column]:
    if not isinstance(value, ClassAd):
        raise to.InvalidValue('must be a record of columns: [_SIZE_ = [Values = {"S", "L"}]; _N_ = [Length = 9]]')
    columns = {}
    for name in value:
        column = value.evaluate(name)
        if not IDENTIFIER.fullmatch(name):
            raise to.InvalidValue(f"has a column {quoted(name)}; name it with letters, digits and _")
        if not isinstance(column, ClassAd):
            raise to.InvalidValue(f"must have a record for {quoted(name)}, with Values, or with Start, Step and Length")
        parts = {part.lower(): value_of(column[part], column) for part in column}
        if unknown := parts.keys() - Column.__struct_fields__:
            known = ", ".join(part.title() for part in Column.__struct_fields__)
            raise to.InvalidValue(f"has {quoted(min(unknown))} in {quoted(name)}; a column has only {known}")
        if isinstance(listed := parts.get("values"), list):
            parts["values"] = [_text(item) for item in listed]
        try:
            columns[name] = msgspec.convert(parts, Column)
        except msgspec.ValidationError as error:
            raise to.InvalidValue(f"has a faulty column {quoted(name)}: {error}") from None
    return columns
