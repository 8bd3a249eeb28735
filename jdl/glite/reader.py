"""Reads JDL into a `JobDescription`, as the table of attributes directs, with located errors and warnings."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, TypeVar

from jdl import urls
from jdl.classad.evaluator import ClassAd
from jdl.classad.parser import MAX_AD_CHARACTERS, parse_bindings
from jdl.classad.syntax import Binding, Expression, List, Literal, Record, Word, from_value
from jdl.classad.values import UNDEFINED, Value
from jdl.description import JobDescription
from jdl.errors import JDLError, Source, quoted, suggestion
from jdl.files import check_characters
from jdl.glite import converters, dialects, staging
from jdl.glite.attributes import BY_NAME, CROSSGRID_NAMES, SPELLINGS, TEXTUAL, Attribute, Support
from jdl.glite.bare_words import is_null, resolve_words
from jdl.glite.job_types import SEVERAL_JOBS
from jdl.glite.lint import check_expressions
from jdl.reading import Reading

MAX_ATTRIBUTES: Final = 1000
RANK_PATIENCE: Final = 60.0

_ONE_CPU = Binding("CPUNumber", Literal(1))
_URL_ATTRIBUTES = ("InputSandbox", "InputSandboxBaseURI", "OutputSandboxBaseDestURI", "OutputSandboxDestURI")
_PRIVATE = (*_URL_ATTRIBUTES, "InputRenames")
_CRITICAL = (*_URL_ATTRIBUTES, "OutputSandbox", "InputData", "OutputData", "Arguments", "Environment", "StdInput")
_PREREQUISITES = (
    ("warning_time", "wall_time", "there is no WallTime"),
    ("warning_signal", "warning_time", "there is no WarningTime"),
    ("myproxy_server", "proxy", "there is no proxy to renew; name one with X509UserProxy"),
    ("prologue_arguments", "prologue", "there is no Prologue"),
    ("epilogue_arguments", "epilogue", "there is no Epilogue"),
)

T = TypeVar("T")


def read_job(text: str, file: str = "<string>") -> Reading:
    """Read one job's JDL. The files that it names are not looked at."""
    source = Source(text.removeprefix("\ufeff"), file)
    if len(text) > MAX_AD_CHARACTERS:  # The Job Submission Service reads it while others wait.
        raise JDLError(f"the text is too long: one job may have {MAX_AD_CHARACTERS:,} characters", file)
    check_characters(source)
    return read_bindings(parse_bindings(source, TEXTUAL), source)


def prefers_some_sites(attributes: Container[str], input_data: Sequence[str]) -> bool:
    """Whether a job prefers some sites to others, and so by default waits for them."""
    return "rank" in attributes or "setrank" in attributes or bool(input_data)


def read_bindings(written: Sequence[Binding], source: Source) -> Reading:
    return _Reader(source).read(written)


def convert(conversion: Callable[[Value], T], binding: Binding, value: Value, source: Source) -> T:
    try:
        return conversion(value)
    except converters.InvalidValue as unfit:
        raise source.error(binding.offset, f"{binding.name} {unfit}") from None


class _Reader:
    """The reading of one job: the fields filled so far, where each came from, and the warnings."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._warnings: list[tuple[int, str]] = []
        self._fields: dict[str, Any] = {}
        self._origins: dict[str, Binding] = {}
        self._bindings: dict[str, Binding] = {}
        """The job's attributes as the author spelt them, by lower-case name."""

    def read(self, written: Sequence[Binding]) -> Reading:
        self._collect(written)
        ad = ClassAd(record := self._record())
        if resolved := resolve_words(self._bindings, record):
            self._bindings.update(resolved)
            ad = ClassAd(self._record())
        used = check_expressions(self._bindings, self._source)

        known = [
            (
                attribute,
                binding,
                UNDEFINED if _is_for_the_broker(attribute, binding) else value_of(binding.expression, ad),
            )
            for key, binding in self._bindings.items()
            if (attribute := BY_NAME.get(key))
        ]
        stated = {attribute.name: (binding, value) for attribute, binding, value in known}
        for attribute, binding, value in known:
            self._fill(attribute, binding, value)
        for attribute, binding, value in known:
            self._imply(attribute, binding, value)
        self._stage(stated)
        self._combine(stated, crossgrid_style=any(b.name.lower() in CROSSGRID_NAMES for b in written))
        self._warn_of_unused_attributes(known, used)

        description = JobDescription(**self._fields, attributes=self._attributes())
        warnings = (f"{self._source.place(offset)}: {message}" for offset, message in sorted(self._warnings))
        offsets = {name: binding.offset for name, binding in self._origins.items()}
        folder = converters.text(stated["InitialDirectory"][1]) if "InitialDirectory" in stated else ""
        return Reading(description, tuple(warnings), self._source, offsets, folder)

    def _collect(self, written: Sequence[Binding]) -> None:
        if len(written) > MAX_ATTRIBUTES:
            message = f"a job may have at most {MAX_ATTRIBUTES:,} attributes; remove some"
            raise self._source.error(written[MAX_ATTRIBUTES].offset, message)
        for binding in written:
            key = binding.name.lower()
            earlier = self._bindings.pop(key, None)
            if earlier and earlier.expression != binding.expression:
                message = f"{quoted(binding.name)} replaces the value given on line {self._line(earlier)}"
                self._warnings.append((binding.offset, f"{message}; remove one of the two"))
            if not (key in BY_NAME and is_null(binding.expression)):
                self._bindings[key] = binding

    def _record(self) -> Record:
        """The job as expressions see it: with gLite's name for each attribute, and always a `CPUNumber`."""
        implied = {"cpunumber": _ONE_CPU}
        for key, binding in self._bindings.items():
            if key in BY_NAME:
                implied[BY_NAME[key].name.lower()] = binding
        return Record(implied | self._bindings)

    def _fill(self, attribute: Attribute, binding: Binding, value: Value) -> None:
        """Fill the fields that an attribute states."""
        if attribute.support is Support.REFUSED and value not in converters.NOTHING:
            message = f"{converters.unsupported(binding.name)}; remove it if the job can do without"
            raise self._source.error(binding.offset, message)
        if (
            attribute.name in ("Nodes", "Parameters", "SweepSize")
            and not isinstance(value, ClassAd)
            and value not in converters.NOTHING
        ):
            raise self._source.error(binding.offset, f"{binding.name} {SEVERAL_JOBS}")
        if _is_for_the_broker(attribute, binding):
            return
        plain = self._convert(attribute.check, binding, value) if attribute.check else None
        for name, conversion in attribute.fields.items():
            plain = self._convert(conversion, binding, value)
            if plain is converters.UNSTATED:
                continue
            origin = self._origins.setdefault(name, binding)
            if self._fields.setdefault(name, plain) != plain:
                message = f"{binding.name} disagrees with {origin.name} on line {self._line(origin)}"
                raise self._source.error(binding.offset, f"{message}; keep one of the two")
        if isinstance(value, str) and not attribute.textual and plain not in (None, converters.UNSTATED):
            # A quoted number must be a number to the broker too.
            self._bindings[binding.name.lower()] = binding._replace(expression=from_value(plain))

    def _imply(self, attribute: Attribute, binding: Binding, value: Value) -> None:
        """Fill what follows from an attribute, once everything that was stated is in."""
        for name, conversion in attribute.defaults.items():
            if name not in self._fields and (implied := conversion(value)):
                self._fields[name], self._origins[name] = implied, binding
        if attribute.sandbox and binding.name.lower() in CROSSGRID_NAMES:
            for name, conversion in BY_NAME[attribute.sandbox.lower()].fields.items():
                files = self._fields.get(name, ()) + self._convert(conversion, binding, value)
                self._fields[name] = tuple(dict.fromkeys(files))
                self._origins.setdefault(name, binding)

    def _stage(self, stated: Mapping[str, tuple[Binding, Value]]) -> None:
        """Apply the attributes that say where the sandboxes come from and go to."""
        fields = self._fields
        given = {name: stated[name] for name in _URL_ATTRIBUTES if name in stated and converters.names(stated[name][1])}
        if base := given.get("InputSandboxBaseURI"):
            inputs = fields.get("input_sandbox", ())
            fields["input_sandbox"] = self._convert(lambda value: staging.based_inputs(value, inputs), *base)

        base, listed = given.get("OutputSandboxBaseDestURI"), given.get("OutputSandboxDestURI")
        if base and listed:
            message = f"{listed[0].name} cannot be used with {base[0].name} on line {self._line(base[0])}"
            raise self._source.error(listed[0].offset, f"{message}; keep one of the two")
        if base:
            outputs = fields.get("output_sandbox", ())
            fields["output_destinations"] = self._convert(lambda url: staging.based_destinations(url, outputs), *base)
            self._origins["output_destinations"] = base[0]
        if listed:
            written = stated["OutputSandbox"][1] if "OutputSandbox" in stated else []
            fields["output_destinations"] = self._convert(lambda to: staging.listed_destinations(to, written), *listed)
            self._origins["output_destinations"] = listed[0]

        for name, (binding, value) in given.items():
            remarks = staging.remarks(value, inputs=name.startswith("Input"))
            self._warnings += [(binding.offset, f"{binding.name} {remark}") for remark in remarks]

    def _combine(self, stated: dialects.Stated, crossgrid_style: bool) -> None:
        """Fill what depends on several attributes."""
        fields = self._fields
        if "executable" not in fields:
            raise self._no_executable()
        try:
            dialects.combine(fields, stated)
        except dialects.Conflict as conflict:
            binding, _ = stated[conflict.attribute]
            raise self._source.error(binding.offset, f"{binding.name} {conflict}") from None
        if crossgrid_style or isinstance(self._origins["executable"].expression, Word):
            fields.setdefault("ships_executable", not fields["executable"].startswith("/"))
        if prefers_some_sites(self._bindings, fields.get("input_data", ())) and not fields.get("interactive"):
            fields.setdefault("rank_patience", RANK_PATIENCE)
        if fields.get("interactive") and not fields.get("stdin"):  # A second attempt would lack the input so far.
            fields.setdefault("retry_count", 0)
        if requirements := dialects.requirements(stated):
            self._bindings["requirements"] = Binding("Requirements", requirements)

    def _warn_of_unused_attributes(self, known: Sequence[tuple[Attribute, Binding, Value]], used: set[str]) -> None:
        for name, needed, lack in _PREREQUISITES:
            is_for_checkpoints = name.startswith("warning") and self._fields.get("checkpoint_files")
            if self._fields.get(name) and not (self._fields.get(needed) or is_for_checkpoints):
                binding = self._origins[name]
                self._warnings.append((binding.offset, f"{binding.name} has no effect: {lack}"))
        for attribute, binding, value in known:
            if remark := _remark(attribute, value):
                self._warnings.append((binding.offset, f"{binding.name} {remark}"))
        for key in self._bindings.keys() - BY_NAME.keys() - used:
            binding = self._bindings[key]
            if _misspelt(key) and _misspelt(key) not in {attribute.name for attribute, _, _ in known}:
                raise self._source.error(binding.offset, _unknown(binding.name))
            self._warnings.append((binding.offset, _unknown(binding.name)))

    def _attributes(self) -> dict[str, str]:
        attributes = {key: str(binding.expression) for key, binding in self._record().bindings.items()}
        for key in attributes.keys() & BY_NAME.keys():
            if BY_NAME[key].name in _PRIVATE:  # A broker, which may be someone else's, sees the attributes.
                attributes[key] = urls.redacted(attributes[key])
        attributes.pop("notify", None)  # A webhook's URL is its password.
        attributes["cpunumber"] = str(self._fields.get("cpu_number", 1))
        return attributes

    def _convert(self, conversion: Callable[[Value], T], binding: Binding, value: Value) -> T:
        return convert(conversion, binding, value, self._source)

    def _no_executable(self) -> JDLError:
        for key, binding in self._bindings.items():
            if key not in BY_NAME and suggestion(key, ["Executable"]):
                return self._source.error(binding.offset, _unknown(binding.name))
        start = min((binding.offset for binding in self._bindings.values()), default=0)
        return self._source.error(start, 'the job has no Executable; name its program: Executable = "my-program";')

    def _line(self, binding: Binding) -> int:
        return self._source.position(binding.offset)[0]


def _is_for_the_broker(attribute: Attribute, binding: Binding) -> bool:
    """Whether its value may depend on the resource."""
    return attribute.support is Support.MATCHED and not isinstance(binding.expression, Literal | List)


def _remark(attribute: Attribute, value: Value) -> str:
    if attribute.name == "Parameters" and isinstance(value, ClassAd):
        return "has no effect as a record; for a sweep give a number or a list"
    if attribute.support is Support.GROUP and value not in converters.NOTHING:
        return "has no effect here: it belongs in a sweep, a collection or a DAG"
    if attribute.support is Support.IGNORED and not (attribute.instead and value in converters.NOTHING):
        ending = f": {attribute.instead}" if attribute.instead else ", and has no effect"
        return f"is not honoured by this version of Muster{ending}"
    return attribute.remark(value) if attribute.remark else ""


@lru_cache(maxsize=256)
def _misspelt(key: str) -> str:
    """The attribute that an unknown one is a misspelling of, if the job would give a wrong result without it."""
    from difflib import get_close_matches

    close = get_close_matches(key[:60], BY_NAME, n=1, cutoff=0.85)
    return name if close and (name := BY_NAME[close[0]].name) in _CRITICAL else ""


@lru_cache(maxsize=256)  # The nodes of a DAG repeat their faults.
def _unknown(name: str) -> str:
    return f"unknown attribute {quoted(name)}{suggestion(name, SPELLINGS)}"


def value_of(expression: Expression, ad: ClassAd) -> Value:
    """Most values are written out, and need no evaluator."""
    if isinstance(expression, Literal):
        return expression.value
    if isinstance(expression, List) and all(isinstance(item, Literal) for item in expression.items):
        return [value_of(item, ad) for item in expression.items]
    return ad.evaluate_expression(expression)
