"""The JDL attributes that state one job, whichever language it was read from."""

import re
import shlex
from collections.abc import Iterator, Mapping
from string import Template

from jdl.attributes import ATTRIBUTES, BY_NAME, Support, canonical
from jdl.description import JobDescription, OutputData
from jdl.errors import quoted
from jdl.parser import MAX_AD_CHARACTERS, parse_expression
from jdl.reader import RANK_PATIENCE, is_choosy
from jdl.reading import Reading
from jdl.scheduling import MEGABYTE
from jdl.scoping import scoped, with_references
from jdl.syntax import Binding, Expression, Group, Literal, Reference, from_value

_USUAL = JobDescription(executable="-")
_DEEPEST = 10
_OF_HTCONDOR = ("requestcpus", "requestmemory", "requestgpus")
"""They restate fields, for the sake of expressions that read them."""


def statements(reading: Reading) -> list[Binding]:
    """In the order of the table of attributes, with any of the author's own at the end."""
    job = reading.description
    values = _fields(job) | _program(job) | _files(job, reading.folder) | _data(job) | _placement(job)
    stated = {name.lower(): Binding(name, from_value(value)) for name, value in values.items() if value is not None}
    stated |= {key: Binding(_spelling(key), expression) for key, expression in _for_matching(reading, stated)}
    order = {attribute.name.lower(): place for place, attribute in enumerate(ATTRIBUTES)}
    return [stated[key] for key in sorted(stated, key=lambda key: order.get(canonical(key), len(order)))]


def _fields(job: JobDescription) -> dict[str, object]:
    """The fields that are not as usual, each under the first attribute that fills it and nothing else."""
    names = {field: each.name for each in reversed(ATTRIBUTES) if len(each.fields) == 1 for field in each.fields}
    values = {
        name: getattr(job, field) for field, name in names.items() if getattr(job, field) != getattr(_USUAL, field)
    }
    usual_patience = RANK_PATIENCE if is_choosy(job.attributes, job.input_data) and not job.interactive else 0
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
    # These would otherwise be taken for DIRAC's streams.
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
        return key not in _OF_HTCONDOR
    kept = BY_NAME[key].support in (Support.MATCHED, Support.IGNORED)
    return kept and key == canonical(key)


def _spelling(key: str) -> str:
    return next((name for name in BY_NAME[key].spellings if name.lower() == key), key) if key in BY_NAME else key
