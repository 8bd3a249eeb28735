"""Reads a job that may be parametric: puts each member's values in place of the placeholders, and reads that."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from jdl.classad.evaluator import ClassAd
from jdl.classad.parser import MAX_CHARACTERS
from jdl.classad.syntax import Binding, Expression, List, Literal, Record, Reference, Word, by_name, rewrite
from jdl.errors import Source
from jdl.glite import converters as to
from jdl.glite.parameters import GLITE_PLACEHOLDER, SEPARATOR, Parameters, find_parameters
from jdl.glite.reader import convert, read_bindings, value_of
from jdl.groups import Sweep
from jdl.reading import Reading
from jdl.templates import OWN_ID, read_runs

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_MAX_EXPANSION = 4 * MAX_CHARACTERS


def read_job_or_sweep(bindings: Sequence[Binding], source: Source) -> Reading | Sweep[Reading]:
    names = by_name(bindings)
    if own_id := names.get("idplaceholder"):
        word = convert(to.nonempty_text, own_id, value_of(own_id.expression, ClassAd(Record(names))), source)
        others = [binding for binding in bindings if binding.name.lower() != "idplaceholder"]
        bindings = _Placeholders(others, [word], source).filled({word: OWN_ID})
    parameters = find_parameters(bindings, source)
    if parameters is None:
        reading = read_bindings(bindings, source)
        return _changed(reading, numbered=True) if own_id else reading

    with_placeholders = _Placeholders(parameters.rest, list(parameters.columns), source)

    def read_member(values: Sequence[str]) -> Reading:
        given = dict(zip(parameters.columns, values, strict=True))
        if "%j" in given:  # DIRAC's job id.
            given["%j"] = f"{OWN_ID}.{given['%j']}"
        reading = _as_member(read_bindings(with_placeholders.filled(given), source), given, parameters)
        return _changed(reading, numbered=True) if own_id or "%j" in given else reading

    columns, titles = list(parameters.columns.values()), list(map(_title, parameters.columns))
    runs = read_runs(parameters.count, columns, read_member, source, parameters.offset, titles)
    name = names.get("jobname")
    fixed = name and isinstance(name.expression, Literal) and not with_placeholders.has_any(name)
    return Sweep(tuple(runs), runs[0].template.description.name if fixed else "")


def _title(placeholder: str) -> str:
    """A parameter's name as its user is shown it. DIRAC's counters are no parameters."""
    if placeholder in (GLITE_PLACEHOLDER, "%s"):
        return "item"
    return "" if placeholder in ("%n", "%j") else placeholder.removeprefix("%(").removesuffix(")s").strip("_")


def _as_member(reading: Reading, given: Mapping[str, str], parameters: Parameters) -> Reading:
    """Add what a member has beyond its description."""
    value, job = given.get(GLITE_PLACEHOLDER if parameters.dialect == "glite" else "%s"), reading.description
    if parameters.dialect == "dirac":  # It is usual to copy a sequence to an attribute of the same name.
        copies = tuple(f'unknown attribute "{placeholder[2:-2]}"' for placeholder in given)
        kept = (each for each in reading.warnings if not any(copy in each.lower() for copy in copies))
        reading = replace(reading, warnings=tuple(kept))
    if value is None:
        return reading
    environment = {"ParameterValue": _joined(value).replace("$", "$$")} | job.environment
    name = job.name or (f"Node_{value}" if parameters.dialect == "glite" else "")
    return _changed(reading, environment=environment, name=name)


def _changed(reading: Reading, **fields: object) -> Reading:
    return replace(reading, description=structs.replace(reading.description, **fields))


def _joined(value: str) -> str:
    """A list of values within longer text, as DIRAC writes it."""
    return "{" + value.removesuffix(SEPARATOR).replace(SEPARATOR, ",") + "}" if SEPARATOR in value else value


class _Placeholders:
    """Attributes with placeholders in them. Only a name between parentheses ignores case."""

    def __init__(self, bindings: Sequence[Binding], placeholders: Sequence[str], source: Source) -> None:
        self._fixed = frozenset(each for each in placeholders if not re.fullmatch(r"%\([^A-Z]*\)s", each))
        self._pattern = re.compile("|".join([*map(re.escape, sorted(self._fixed, reverse=True)), r"%\([\w.]+\)s"]))
        self._bindings = [(binding, self.has_any(binding)) for binding in bindings]
        self._size = sum(len(str(binding)) for binding in bindings)
        self._source = source
        self._written = 0

    def has_any(self, binding: Binding) -> bool:
        return self._pattern.search(str(binding)) is not None

    def filled(self, values: Mapping[str, str]) -> list[Binding]:
        self._spend(self._size, self._bindings[0][0] if self._bindings else Binding("", Literal("")))
        return [
            self._fill(binding, values) if has_placeholder else binding for binding, has_placeholder in self._bindings
        ]

    def _fill(self, binding: Binding, values: Mapping[str, str]) -> Binding:
        def value(placeholder: str) -> str:
            found = values.get(placeholder if placeholder in self._fixed else placeholder.lower(), placeholder)
            self._spend(len(found), binding)
            return found

        def text(old: str) -> str:
            return self._pattern.sub(lambda found: _joined(value(found[0])), old)

        def items(part: Expression) -> Iterator[Expression]:
            if isinstance(part, Literal) and isinstance(part.value, str) and self._pattern.fullmatch(part.value):
                yield from map(Literal, value(part.value).removesuffix(SEPARATOR).split(SEPARATOR))
            else:
                yield rewrite(part, change)

        def change(part: Expression) -> Expression | None:
            match part:
                case List():
                    return List([item for each in part.items for item in items(each)])
                case Word(word) if self._pattern.fullmatch(word) and SEPARATOR in value(word):
                    return List(list(items(part)))
                case Literal(str(old)) if self._pattern.fullmatch(old):
                    return Literal(text(old))  # Not a word, which could be taken for a reference.
                case Literal(str(old)):
                    return replace(part, value=text(old))
                case Reference(name, "") if self._pattern.search(name):
                    number = _NUMBER.fullmatch(new := text(name))
                    return Literal(new if not number else float(new) if number[1] else int(new))
                case Reference(name) if self._pattern.search(name):
                    return replace(part, name=text(name))
            return None

        return Binding(text(binding.name), rewrite(binding.expression, change), binding.offset)

    def _spend(self, characters: int, binding: Binding) -> None:
        self._written += characters
        if self._written > _MAX_EXPANSION:
            message = f"the jobs of this sweep that must be read one by one exceed {_MAX_EXPANSION:,} characters"
            raise self._source.error(binding.offset, f"{message}; split it, or use shorter values")
