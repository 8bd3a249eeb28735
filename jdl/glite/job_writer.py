"""A job or a sweep as a JDL record. Each is read back as it is written, so that none changes unnoticed."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from string import Template

from msgspec import structs

from jdl.classad.parser import MAX_AD_CHARACTERS, parse_bindings, parse_expression
from jdl.classad.scoping import scoped, with_references
from jdl.classad.syntax import Binding, Expression, Group, Literal, Record, Reference, from_value
from jdl.description import ATTRS, DEFAULTS, JobDescription, OutputData
from jdl.errors import JDLError, Source, quoted
from jdl.glite.attributes import ATTRIBUTES, BY_NAME, TEXTUAL, Support, canonical
from jdl.glite.converters import MEGABYTE
from jdl.glite.parameters import GLITE_PLACEHOLDER
from jdl.glite.parametric import read_job_or_sweep
from jdl.glite.reader import RANK_PATIENCE, prefers_some_sites
from jdl.groups import Column, Run, Sweep
from jdl.reading import Reading
from jdl.templates import OWN_ID, mark, member

_DEEPEST = 10
_HTCONDOR_NAMES = ("requestcpus", "requestmemory", "requestgpus")
"""These attributes restate fields, for the sake of expressions that read them."""
_BY_FIELD = [attribute for field in ATTRS for attribute in ATTRIBUTES if field in attribute.fields]
_ORDER = {
    name: place for place, name in enumerate(dict.fromkeys(each.name.lower() for each in (*_BY_FIELD, *ATTRIBUTES)))
}


def statements(reading: Reading) -> list[Binding]:
    """A job's attributes in the order of their fields, then those that fill none, then the author's own."""
    job = reading.description
    values = _fields(job) | _program(job) | _files(job, reading.folder) | _data(job) | _placement(job)
    stated = {name.lower(): Binding(name, from_value(value)) for name, value in values.items() if value is not None}
    stated |= {key: Binding(_spelling(key), expression) for key, expression in _for_matching(reading, stated)}
    return [stated[key] for key in sorted(stated, key=lambda key: _ORDER.get(canonical(key), len(_ORDER)))]


def _fields(job: JobDescription) -> dict[str, object]:
    """The plain attributes whose fields do not have their defaults."""
    values = {
        attr.name: getattr(job, field)
        for field, attr in ATTRS.items()
        if attr.name and getattr(job, field) != getattr(DEFAULTS, field)
    }
    usual_patience = RANK_PATIENCE if prefers_some_sites(job.attributes, job.input_data) and not job.interactive else 0
    values["RankPatience"] = None if job.rank_patience == usual_patience else job.rank_patience
    if job.interactive and not job.stdin:
        values["RetryCount"] = job.retry_count or None
    if job.output_limit and job.output_limit % MEGABYTE == 0:
        values |= {"MaxOutputSandboxSize": None, "MaxOutputSize": job.output_limit // MEGABYTE}
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value for name, value in values.items()
    }


def _program(job: JobDescription) -> dict[str, object]:
    values: dict[str, object] = {"Environment": [_variable(*each) for each in job.environment.items()] or None}
    values["SlurmVariables"] = [_variable(*each) for each in job.slurm.items()] or None
    if job.arguments:
        values["Arguments"] = shell_arguments(job)
        values["Executable"] = shlex.quote(job.executable) if _needs_quotes(job) else job.executable
    elif job.argv or _needs_quotes(job):
        values["Arguments"] = job.argv
    return values | {"Executable": values.get("Executable", job.executable)}


def shell_arguments(job: JobDescription) -> str:
    return f"{shlex.join(job.argv)} {job.arguments}" if job.argv else job.arguments


def _needs_quotes(job: JobDescription) -> bool:
    return re.search(r"""[\s'"\\$]""", job.executable) is not None


def _variable(name: str, template: str) -> str:
    if not Template(template).get_identifiers():
        text = Template(template).safe_substitute()
        return f"{name}='{text}'" if re.search(r"""[$`]|\A['"]""", text) else f"{name}={text}"
    text = re.sub(r"(?<!\\)(\\*+)(\$\$?)", lambda m: m[1] * 2 + ("\\$" if m[2] == "$$" else "$"), template)
    return f'{name}="{text}"' if text[0] in "'\"" else f"{name}={text}"


def _files(job: JobDescription, folder: str) -> dict[str, object]:
    values: dict[str, object] = {
        "InputRenames": list(job.input_names.items()) or None,
        "OutputRenames": list(job.output_names.items()) or None,
        "InitialDirectory": folder or None,
    }
    if job.output_destinations:
        values["OutputSandboxDestURI"] = [job.output_destinations.get(entry, "") for entry in job.output_sandbox]
    # These files would otherwise be taken for DIRAC's streams.
    if job.name and not job.stdout and "std.out" in job.output_sandbox:
        values["StdOutput"] = ""
    if job.name and not job.stderr and "std.err" in job.output_sandbox:
        values["StdError"] = ""
    return values


def _data(job: JobDescription) -> dict[str, object]:
    def record(each: OutputData) -> dict[str, str]:
        lfn = each.lfn and f"lfn:{each.lfn}"
        parts = {"OutputFile": each.file, "LogicalFileName": lfn, "StorageElement": each.storage}
        return {name: text for name, text in parts.items() if text}

    return {
        "InputData": [f"lfn:{name}" for name in job.input_data] or None,
        "OutputData": list(map(record, job.output_data)) or None,
    }


def _placement(job: JobDescription) -> dict[str, object]:
    values: dict[str, object] = {"JobType": "mpi", "SubJobType": job.flavour or None} if job.mpi else {}
    values["UniqueResources"] = [f"{name}:{count}" for name, count in job.unique_resources.items()] or None
    if job.hosts or job.cpus_per_host:
        values["CPUNumber"] = job.cpu_number
    return values


def _for_matching(reading: Reading, stated: Mapping[str, Binding]) -> Iterator[tuple[str, Expression]]:
    """The attributes that no field stands for, and those others that they read."""
    own = reading.description.attributes
    pending = [key for key in own if _is_no_field(key)]
    seen, written_out = set(pending), 0

    def restated(key: str, under_way: tuple[str, ...]) -> Expression:
        def change(reference: Reference) -> Expression | None:
            nonlocal written_out
            if (read := reference.name.lower()) not in own or read in seen or read == "cpunumber":
                return None
            if read not in BY_NAME:
                seen.add(read)
                pending.append(read)
                return None
            if read in stated and str(stated[read].expression) == own[read]:
                return None
            # In JDL this name would have another value, or would ask for something.
            written_out += len(own[read])
            if read in under_way or len(under_way) > _DEEPEST or written_out > MAX_AD_CHARACTERS:
                raise reading.source.error(0, f"JDL has another use for the name {quoted(reference.name)}; change it")
            value = restated(read, (*under_way, read))
            return value if isinstance(value, Literal) else Group(value)

        return with_references(scoped(parse_expression(own[key]), own, BY_NAME), change)

    for key in pending:
        yield key, restated(key, ())


def _is_no_field(key: str) -> bool:
    if key not in BY_NAME:
        return key not in _HTCONDOR_NAMES
    kept = BY_NAME[key].support in (Support.MATCHED, Support.IGNORED)
    return kept and key == canonical(key)


def _spelling(key: str) -> str:
    return next((name for name in BY_NAME[key].spellings if name.lower() == key), key) if key in BY_NAME else key


def record_of(**values: object) -> Record:
    return Record.of(Binding(name, from_value(value)) for name, value in values.items() if value is not None)


def job_record(reading: Reading) -> Record:
    record, (back,) = _written([], reading, {})
    _compare(reading, back.template)
    return record


def sweep_record(run: Run[Reading]) -> Record:
    """A sweep in gLite's form if that has exactly its meaning, and otherwise in Muster's."""
    text = str(Record.of(statements(run.template))) + str(run.columns)
    if GLITE_PLACEHOLDER not in text and (sweep := _as_in_glite(run)):
        template, words = _without_additions(run.template), [GLITE_PLACEHOLDER]
    else:
        template, words = run.template, list(islice(_fresh_words("P", text), len(run.columns)))
        sweep = record_of(
            SweepSize=run.count, SweepColumns=dict(zip(words, map(_column, run.columns), strict=True)) or None
        )
    record, runs = _written(list(sweep.bindings.values()), template, {mark(n): word for n, word in enumerate(words)})
    for index in sorted({0, run.count // 2, run.count - 1}):
        _compare(member(run, index), member(runs[0], index) if len(runs) == 1 else runs[index].template)
    return record


def _written(
    first: Sequence[Binding], reading: Reading, words: Mapping[str, str]
) -> tuple[Record, Sequence[Run[Reading]]]:
    """The record, with `words` in place of a template's marks, and what reading it gives."""
    bindings = [each for each in statements(reading) if all(each.name != other.name for other in first)]
    if reading.description.numbered:
        words = {**words, OWN_ID: next(_fresh_words("ID", str(Record.of([*first, *bindings]))))}
        first = [*first, Binding("IdPlaceholder", from_value(words[OWN_ID]))]
    text = "; ".join(map(str, bindings))
    if words:
        text = re.sub("|".join(words), lambda found: words[found[0]], text)
    source = Source("; ".join([*map(str, first), text]), reading.source.file)
    try:
        written = parse_bindings(source, TEXTUAL)
        back = read_job_or_sweep(written, source)
    except JDLError as error:
        raise reading.source.error(0, f"JDL cannot say this job: in JDL, {error.message}") from None
    return Record.of([*first, *written[len(first) :]]), back.runs if isinstance(back, Sweep) else [Run(back)]


def _compare(reading: Reading, back: Reading) -> None:
    job = reading.description
    if job.arguments:
        job = structs.replace(job, arguments=shell_arguments(job), argv=())
    for field in job.__struct_fields__:
        if field != "attributes" and getattr(job, field) != getattr(back.description, field):
            what = f"{field.replace('_', ' ')} {quoted(str(getattr(job, field)))}"
            message = f"JDL cannot say a job with {what}; change that, or submit the original"
            raise reading.source.error(reading.offsets.get(field, 0), message)


def _as_in_glite(run: Run[Reading]) -> Record | None:
    job = run.template.description
    if len(run.columns) != 1 or job.environment.get("ParameterValue") != mark(0) or not job.name:
        return None
    (column,) = run.columns
    if column.stride > 1 or column.width or column.step < 1 or run.count != (len(column.values) or column.length):
        return None
    kind = ["Parametric", "mpi"] if job.mpi else "Parametric"
    if column.values:
        return record_of(JobType=kind, Parameters=column.values)
    bound = column.start + (run.count - 1) * column.step + 1
    step = column.step if column.step > 1 else None
    return record_of(JobType=kind, Parameters=bound, ParameterStart=column.start or None, ParameterStep=step)


def _without_additions(template: Reading) -> Reading:
    """The template without the name and the variable that gLite's sweeps give each member."""
    job = template.description
    environment = {name: value for name, value in job.environment.items() if name != "ParameterValue"}
    name = "" if job.name == f"Node_{mark(0)}" else job.name
    return replace(template, description=structs.replace(job, name=name, environment=environment))


def _column(column: Column) -> dict[str, object]:
    usual = Column()
    parts = (part for part in column.__struct_fields__ if getattr(column, part) != getattr(usual, part))
    return {part.title(): getattr(column, part) for part in parts}


def _fresh_words(stem: str, text: str) -> Iterator[str]:
    return (word for number in count(1) if (word := f"_{stem}{number}_")[1:-1] not in text)
