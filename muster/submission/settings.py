"""Applies `modify` and `--set` to a description. New values go through the JDL reader, so they mean the same."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

import jdl
from jdl.classad.parser import parse_bindings
from jdl.description import ATTRS, Modify, plain_type
from jdl.errors import Source, quoted, suggestion
from jdl.glite.attributes import ATTRIBUTES, BY_NAME, SPELLINGS, TEXTUAL, Support
from jdl.glite.bare_words import is_null
from jdl.glite.reader import prefers_some_sites
from muster import units
from muster.errors import InvalidJob

Settings = dict[str, str]
"""Values as JDL text, under their attributes' canonical names."""

AT_ANY_TIME = frozenset(attribute.name for attribute in ATTRIBUTES if attribute.modify is Modify.ANY_TIME)
_CHANGEABLE = (*sorted(AT_ANY_TIME), *(each.name for each in ATTRIBUTES if each.modify is Modify.BEFORE_START))

# The reader takes the attributes of each of these sets together.
_TIMES = ("WallTime", "WarningTime")
_SHAPE = ("CPUNumber", "CPUsPerRank", "HostNumber", "SMPGranularity", "WholeNodes")
_DESTINATIONS = ("OutputSandboxBaseDestURI", "OutputSandboxDestURI")
_CONDITIONS = ("Site", "BannedSites", "SubmitTo", "CPUTime")

_NULL = "NULL"
_SIZES = ("memory", "maxoutputsize")
_HTCONDOR_NAMES = {"CPUNumber": "requestcpus", "Memory": "requestmemory"}
_SITE_OPTION_CLAUSE = re.compile(r'other\.Name == "[^"]*"(?: \|\| other\.Name == "[^"]*")*')


def as_text(name: str, value: object) -> str:
    """A value as JDL text. Times and sizes may be written as for options, and None takes the attribute away."""
    if not isinstance(value, str):
        return _NULL if value is None else jdl.literal(value)
    if _is_duration(name) and (seconds := units.seconds(value)) is not None:
        return f"{seconds:.15g}"
    if name.lower() in _SIZES and (megabytes := units.megabytes(value)) is not None:
        return str(megabytes)
    return value


def _is_duration(name: str) -> bool:
    """Every attribute that is a plain float is a number of seconds."""
    fields = (field for field, attr in ATTRS.items() if attr.name.lower() == name.lower() and not attr.read)
    return name.lower() == "lifetime" or any(plain_type(field)[0] is float for field in fields)


def read_settings(given: Mapping[str, str], *, at_submission: bool = False) -> Settings:
    """Check and normalise the NAME=VALUE pairs that a user typed. Raises `InvalidJob`."""
    settings: Settings = {}
    for typed, text in given.items():
        if (name := _canonical_name(typed, at_submission)) in settings:
            raise InvalidJob(f"{name} is given twice; keep one of the two")
        try:
            settings[name] = _value(name, text)
        except jdl.JDLError as error:
            try:  # A shell takes the quotes off text.
                settings[name] = _value(name, jdl.literal(text))
            except jdl.JDLError:
                raise InvalidJob(f"{typed}={text[:80]}: {error.message}") from None
    if not settings:
        raise InvalidJob("say what to change, as NAME=VALUE")
    return settings


def _canonical_name(typed: str, at_submission: bool) -> str:
    attribute = BY_NAME.get("walltime" if typed.lower() == "lifetime" else typed.lower())
    if not attribute:
        raise InvalidJob(f"unknown attribute {quoted(typed)}{suggestion(typed, (*SPELLINGS, 'Lifetime'))}")
    if at_submission:
        if attribute.support is Support.IGNORED:
            raise InvalidJob(f"{attribute.name} has no effect in Muster; leave it out")
        if not (attribute.fields or attribute.name in (*_CHANGEABLE, *_DESTINATIONS)):
            raise InvalidJob(f"{attribute.name} cannot be set apart from the rest of a job; write it in a JDL file")
    elif attribute.name not in _CHANGEABLE:
        raise InvalidJob(f"{attribute.name} cannot be changed; submit a new job. These can: {', '.join(_CHANGEABLE)}")
    return attribute.name


def _value(name: str, text: str) -> str:
    source = Source(f"{name} = {text}", name)
    first, *others = parse_bindings(source, TEXTUAL)
    if others:
        raise source.error(0, "this is more than one value; give each NAME=VALUE by itself")
    if is_null(first.expression):
        return _NULL
    if name in _DESTINATIONS:  # They are checked against the job's outputs.
        return str(first.expression)
    job = _read(source.text)
    # A time such as `time() + 60` is meant from now, and not from when a group's member is created.
    return jdl.literal(job.start_time) if name == "StartTime" and job.start_time else str(first.expression)


def amended(job: jdl.JobDescription, settings: Settings) -> jdl.JobDescription:
    """The job with the settings applied. Raises `InvalidJob` if they do not fit the rest of it."""
    stated = _context(job, settings) | settings
    try:
        read = _read("".join(f"{name} = {text};\n" for name, text in stated.items()))
    except jdl.JDLError as error:
        raise InvalidJob(error.message) from None
    fields: dict[str, Any] = {}
    attributes = dict(job.attributes)
    for name in stated.keys() - {"JobType", "OutputSandbox"} | settings.keys():
        attribute, text = BY_NAME[name.lower()], read.attributes.get(name.lower())
        fields |= {field: getattr(read, field) for field in attribute.fields}
        # Expressions may read the attribute by any name under which the job had it.
        names = [each.lower() for each in (*attribute.spellings, _HTCONDOR_NAMES.get(name, name))]
        had = [each for each in names if attributes.pop(each, None) is not None]
        if text and (had or name in settings or name == "Requirements"):
            attributes |= dict.fromkeys((name.lower(), *had), text)
    if settings.keys() & _DESTINATIONS:
        fields["output_destinations"] = read.output_destinations
    if "CheckpointExitCode" in settings and "CheckpointFiles" not in settings:
        fields["checkpoint_files"] = job.checkpoint_files or read.checkpoint_files
    if "Environment" in settings:
        fields["environment"] = job.environment | read.environment
    if "Interactive" in settings and "RetryCount" not in settings:
        fields["retry_count"] = min(job.retry_count, read.retry_count)
    if read.mpi and not job.mpi:  # The job now spans several hosts.
        fields |= {"mpi": True, "flavour": read.flavour, "same_site": read.same_site}
    if (
        not job.rank_patience
        and "rankpatience" not in attributes
        and not prefers_some_sites(job.attributes, job.input_data)
    ):
        fields["rank_patience"] = read.rank_patience
    return replace(job, **fields, attributes=attributes)


@lru_cache(maxsize=256)  # The members of a group are mostly alike.
def _read(text: str) -> jdl.JobDescription:
    return jdl.read_job(f'Executable = "x";\n{text}').description


def _context(job: jdl.JobDescription, settings: Settings) -> Settings:
    """The attributes that the reader takes together with those that change."""
    context: Settings = {}
    for names in (_SHAPE, _TIMES):
        if settings.keys() & names:
            values = {name: getattr(job, field) for name in names for field in BY_NAME[name.lower()].fields}
            context |= {name: jdl.literal(value) for name, value in values.items() if value}
    if job.mpi and settings.keys() & _SHAPE:
        context["JobType"] = '"MPI"'
    if settings.keys() & _DESTINATIONS:
        context["OutputSandbox"] = jdl.literal(job.output_sandbox)
    if settings.keys() & {"Requirements", *_CONDITIONS}:
        conditions = {name: text for name in _CONDITIONS if (text := job.attributes.get(name.lower()))}
        context |= conditions | {"Requirements": _own_requirements(job, conditions, "Site" in settings)}
    return context


def _own_requirements(job: jdl.JobDescription, conditions: Settings, site_changes: bool) -> str:
    """The job's `Requirements` without the clauses that other attributes have added."""

    def clauses(description: jdl.JobDescription) -> list[str]:
        text = description.attributes.get("requirements")
        return [str(each) for each in jdl.clauses(jdl.parse_expression(text))] if text else []

    added = clauses(_read("".join(f"{name} = {text};\n" for name, text in conditions.items())))
    own = (
        each for each in clauses(job) if not (each in added or (site_changes and _SITE_OPTION_CLAUSE.fullmatch(each)))
    )
    return " && ".join(f"({each})" for each in own) or _NULL
