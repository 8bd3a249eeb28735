"""What the attributes of gLite, CREAM and DIRAC mean when taken together.

The dialects seldom give one name two meanings, so a description is not sorted into one of them:
each rule here applies wherever its attributes are found.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from jdl import urls
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import Binary, Binding, Expression, Group, literal
from jdl.classad.values import Value
from jdl.description import DEFAULTS
from jdl.glite import converters as to
from jdl.glite import data

Fields = dict[str, Any]
Stated = Mapping[str, tuple[Binding, Value]]
"""The attributes that Muster knows, under their canonical names."""

_FIRST_WORD = re.compile(r"""\s*((?>(?:[^\s'"\\]++|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+))(?:\s+(.*))?""", re.DOTALL)
_VARIABLE = re.compile(r"\$[A-Za-z_{(]")
_QUOTING = re.compile(r"""['"\\]""")
_HERE = re.compile(r"^\$(?:PWD|\{PWD\})/")
_DIRAC_STREAMS = {"stdout": "std.out", "stderr": "std.err"}
_CONDITIONS = ("Site", "BannedSites", "SubmitTo", "CPUTime")
_DEFAULT_SI00 = 2500
"""The speed of a CPU that DIRAC counts as 10, for a site that publishes none."""


class Conflict(Exception):
    """An attribute does not fit the others. The message is a sentence that lacks only its name."""

    def __init__(self, attribute: str, message: str) -> None:
        super().__init__(message)
        self.attribute = attribute


def combine(fields: Fields, stated: Stated) -> None:
    """Change the fields that single attributes have filled to what they mean together."""
    if "Arguments" not in stated or not isinstance(stated["Arguments"][1], list):
        _split_command(fields)
    _place(fields)
    if "ShallowRetryCount" in stated and "shallow_retry_count" not in fields:
        # Its value is -1, and gLite then counts every failure against RetryCount.
        fields["shallow_retry_count"] = fields.get("retry_count", DEFAULTS.retry_count)
    if fields.get("wall_time") and (fields.get("warning_time") or 0) >= fields["wall_time"]:
        raise Conflict("WarningTime", "counts back from the end of WallTime, so it must be less than that")
    if fields.get("checkpoint_exit_code") is not None and not fields.get("checkpoint_files"):
        fields["checkpoint_files"] = (".",)
    outputs = fields.get("output_sandbox", ())
    if "JobName" in stated:  # Only DIRAC has JobName, and there the streams have names by default.
        fields.update({f: name for f, name in _DIRAC_STREAMS.items() if name in outputs and f not in fields})
    data.combine(fields, {name: value for name, (_, value) in stated.items()})
    if fault := data.input_fault(fields):
        sources = ("InputData", "DataRequirements", "InputSandbox")
        raise Conflict(next((name for name in sources if name in stated), "Executable"), fault)


def _split_command(fields: Fields) -> None:
    """gLite and DIRAC hand `Executable` to a shell, so it may hold arguments and variables."""
    command: str = fields["executable"]
    words = _FIRST_WORD.fullmatch(command)
    if not words or posixpath.basename(command) in map(urls.file_name, fields.get("input_sandbox", ())):
        return
    program, rest = _HERE.sub("./", words[1]), [words[2], fields.get("arguments")]
    if "$" in program and _VARIABLE.search(re.sub(r"'[^']*'|\\.", "", program)):
        # Only arguments are evaluated, and `env` runs its first as a program.
        fields.setdefault("name", posixpath.basename(program))
        fields["executable"], rest = "env", [program, *rest]
    elif not _QUOTING.search(program):
        fields["executable"] = program
    elif len(unquoted := shlex.split(program)) == 1 and unquoted[0].strip():
        fields["executable"] = unquoted[0]
    else:
        raise Conflict("Executable", "names no program; fill it in")
    fields["arguments"] = " ".join(filter(None, rest))


def _place(fields: Fields) -> None:
    """CREAM's `HostNumber`, `SMPGranularity` and `WholeNodes`."""
    hosts, each = fields.get("hosts"), fields.get("cpus_per_host")
    if not hosts and not each:
        return
    per_rank = fields.get("cpus_per_rank", 1)
    ranks_each = -(-(each or 1) // per_rank)
    least = (hosts or 1) * ranks_each
    if "cpu_number" not in fields or (fields.get("whole_nodes") and not fields.get("mpi") and hosts):
        fields["cpu_number"] = max(fields.get("cpu_number", 1), least)
    ranks = fields["cpu_number"]
    if ranks > to.MOST_CPUS:
        raise Conflict("HostNumber", f"times SMPGranularity is more than the {to.MOST_CPUS:,} CPUs that a job may have")
    if hosts and ranks <= (hosts - 1) * (1 if fields.get("whole_nodes") else ranks_each):
        raise Conflict("HostNumber", f"asks for {hosts} hosts, but CPUNumber is only {ranks}; make it {least}")
    if not fields.get("mpi") and (hosts > 1 if hosts else ranks_each < ranks):
        fields.update(mpi=True, flavour="plain")
        fields.setdefault("same_site", True)


def requirements(stated: Stated) -> Expression | None:
    """The job's `Requirements` joined with the conditions that other attributes stand for, if there are any."""
    if stated.keys().isdisjoint(_CONDITIONS) or not (conditions := " && ".join(_conditions(stated))):
        return None
    added = parse_expression(conditions)
    return Binary("&&", Group(stated["Requirements"][0].expression), added) if "Requirements" in stated else added


def _conditions(stated: Stated) -> Iterator[str]:
    values = {name: stated[name][1] for name in _CONDITIONS if name in stated}
    if sites := to.site_names(values.get("Site", "")):
        yield f"Member(other.Name, {literal(sites)})"
    if sites := to.site_names(values.get("BannedSites", "")):
        yield f"!Member(other.Name, {literal(sites)})"
    if queues := to.names(values.get("SubmitTo", "")):
        yield f"Member(other.GlueCEUniqueID, {literal(queues)})"
    if seconds := int(to.score(values.get("CPUTime", 0))):
        # DIRAC's seconds are those of a CPU of 250 SI00. A site with no time limit passes.
        yield f"(other.MaxWallTime * (other.GlueHostBenchmarkSI00 ?: {_DEFAULT_SI00}) / 250 >= {seconds}) =!= false"
