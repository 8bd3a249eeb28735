"""GridWay's job templates, which its own DAGMan files have for nodes."""

import posixpath
import re
from typing import Any

from jdl.condor import words
from jdl.condor.lines import Block, Line, Lines, refusal
from jdl.description import JobDescription
from jdl.document import Document, Setting
from jdl.errors import quoted
from jdl.glite import converters
from jdl.glite.converters import InvalidValue
from jdl.reading import Reading
from jdl.templates import OWN_ID

_IGNORED = (
    *("RANK", "RESTART_FILES", "CHECKPOINT_INTERVAL", "CHECKPOINT_URL", "RESCHEDULING_INTERVAL", "DEADLINE", "MONITOR"),
    *("RESCHEDULING_THRESHOLD", "SUSPENSION_TIMEOUT", "CPULOAD_THRESHOLD", "RESCHEDULE_ON_FAILURE"),
    "NUMBER_OF_RETRIES",
)
_REFUSED = ("REQUIREMENTS", "WRAPPER", "PRE_WRAPPER", "PRE_WRAPPER_ARGUMENTS")
_OPTIONS = {"NAME", "EXECUTABLE", "ARGUMENTS", "ENVIRONMENT", "TYPE", "NP", "INPUT_FILES", "OUTPUT_FILES"}
_OPTIONS |= {"STDIN_FILE", "STDOUT_FILE", "STDERR_FILE", *_IGNORED, *_REFUSED}
_ALSO_HTCONDORS = {"EXECUTABLE", "ARGUMENTS", "ENVIRONMENT", "REQUIREMENTS", "RANK"}


def template_options(block: Block) -> dict[str, Line] | None:
    """The lines of a template by their options; None if this is not one."""
    options = {}
    for line in Lines(block):
        name, equals, value = line.text.partition("=")
        if not equals or name.strip() not in _OPTIONS:
            return None
        options[name.strip()] = line._replace(text=words.unquoted(value.strip()))
    return options if "EXECUTABLE" in options and options.keys() - _ALSO_HTCONDORS else None


def read_template(options: dict[str, Line], setting: Setting) -> Document:
    number = setting.defaults.get("Cluster", OWN_ID)
    fields: dict[str, Any] = {"input_sandbox": (), "output_sandbox": (), "input_names": {}, "output_names": {}}
    defaults = {"STDOUT_FILE": "stdout.${JOB_ID}", "STDERR_FILE": "stderr.${JOB_ID}"}
    start, warnings = options["EXECUTABLE"], []
    for name, line in ({name: start._replace(text=text) for name, text in defaults.items()} | options).items():
        value = line.text.replace("${JOB_ID}", number)
        if variable := re.search(r"\$\{\w+\}", value):
            raise line.error(refusal(f"GridWay's variable {quoted(variable[0])}", "write its value"))
        if value and name in _REFUSED:
            raise line.error(refusal(f"GridWay's {name}", "describe the job in JDL"))
        if name in _IGNORED:
            warnings.append(line.warning(f"{name} is not honoured by this version of Muster, and has no effect"))
        try:
            if value or name == "EXECUTABLE":
                _fill(fields, name, value)
        except InvalidValue as unfit:
            raise line.error(f"{name} {unfit}") from None
    attributes = {"cpunumber": str(fields.get("cpu_number", 1))}
    job = JobDescription(**fields, numbered=OWN_ID in repr(fields), attributes=attributes)
    reading = Reading(job, tuple(warnings), start.source, {"executable": start.offset})
    return Document("submit", reading, reading.warnings)


def _fill(fields: dict[str, Any], name: str, value: str) -> None:
    match name:
        case "NAME" | "ARGUMENTS":
            fields[name.lower()] = value
        case "EXECUTABLE":
            fields["executable"] = converters.nonempty_text(converters.program(value))
            fields["ships_executable"] = not fields["executable"].startswith("/")
        case "ENVIRONMENT":
            fields["environment"] = converters.environment([each.strip() for each in value.split(",")])
        case "NP":
            fields["cpu_number"] = converters.count(value)
        case "TYPE" if value.lower() != "single":
            if value.lower() not in ("mpi", "multiple"):
                raise InvalidValue(f"cannot be {quoted(value)}; use one of: single, multiple, mpi")
            fields["mpi"] = fields["same_site"] = True
        case "STDIN_FILE":
            fields["input_sandbox"] += converters.input_files(value)
            fields["stdin"] = posixpath.basename(value)
        case "STDOUT_FILE" | "STDERR_FILE":
            fields["output_sandbox"] += converters.output_files(value)
            fields[name[:6].lower()] = value
        case "INPUT_FILES" | "OUTPUT_FILES":
            side, check = ("input", converters.input_files) if name[0] == "I" else ("output", converters.output_files)
            for source, *target in filter(None, map(str.split, value.split(","))):
                fields[f"{side}_sandbox"] += (entry := check(source))
                if target:
                    fields[f"{side}_names"][entry[0]] = converters.output_files(" ".join(target))[0]
