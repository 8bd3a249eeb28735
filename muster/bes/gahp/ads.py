"""HTCondor's job ads, in XML or in the bracketed syntax, as jobs; and the ads that give a job's status."""

import math
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from lxml import etree

import jdl
from jdl.condor import words
from jdl.glite.converters import InvalidValue
from muster.bes import soap
from muster.bes.activities import ActivityState, ActivityStatus
from muster.errors import InvalidJob

_CODES = {
    ActivityState.PENDING: 1,
    ActivityState.RUNNING: 2,
    ActivityState.CANCELLED: 3,
    ActivityState.FINISHED: 4,
    ActivityState.FAILED: 4,
}
_MOST = 1_000_000


@dataclass(frozen=True)
class GridJob:
    url: str
    identity: str
    """HTCondor's id for the job, if the ad says."""
    description: jdl.JobDescription
    inputs: dict[str, Path | str]
    """The source of each name in the job's folder: a local file or folder, or a URL."""
    outputs: dict[str, Path | str]


def read_ad(text: str) -> GridJob:
    try:
        return _Reader(_from_xml(text) if text.lstrip().startswith("<") else jdl.parse(text, "the ClassAd")).job()
    except (jdl.JDLError, soap.Malformed) as error:
        raise InvalidJob(str(error)) from None


def _from_xml(text: str) -> jdl.ClassAd:
    record = soap.descendant(soap.parse(re.sub(r"<!DOCTYPE[^>\[]*>", "", text.strip()).encode()), "c")
    if record is None:
        raise InvalidJob("the XML holds no ClassAd, which is a <c> element")
    values = {each.get("n", ""): _expression(each[0]) for each in soap.children(record, "a") if len(each)}
    return jdl.ClassAd.from_values({name: jdl.parse_expression(value) for name, value in values.items() if name})


def _expression(element: soap.Element) -> str:
    match soap.local_name(element):
        case "s":
            return jdl.literal(element.text or "")
        case "b":
            return str(element.get("v", "").lower() in ("t", "true"))
        case "i" | "r" | "n" | "e":
            return element.text or "undefined"
        case "l":
            return "{" + ", ".join(map(_expression, element)) + "}"
    return "undefined"


class _Reader:
    def __init__(self, ad: jdl.ClassAd) -> None:
        self._ad = ad
        self._folder = Path(self._text("Iwd")).absolute()
        self._inputs: dict[str, Path | str] = {}
        self._outputs: dict[str, Path | str] = {}

    def job(self) -> GridJob:
        resource = (self._text("GridResource") or self._text("Grid_Resource")).split()
        if len(resource) < 2 or resource[0].lower() != "jsdl":
            raise InvalidJob('GridResource must be "jsdl URL", which the endpoint\'s type may follow')
        if not (program := self._text("Cmd")):
            raise InvalidJob("the ClassAd has no Cmd; name the program")
        shipped = [self._stage_in(program)] if self._transfers("Executable") else []
        for entry in self._list("TransferInput"):
            self._stage_in(entry)
        remaps = (each.partition("=") for each in self._text("TransferOutputRemaps").split(";"))
        places = {name.strip(): place.strip() for name, _, place in remaps}
        for name in self._list("TransferOutput"):
            self._outputs[posixpath.normpath(name)] = self._place(
                places.get(name) or posixpath.basename(name.rstrip("/"))
            )
        arguments = self._words("Arguments", "Args")
        try:
            argv, variables = words.arguments(arguments), words.environment(self._words("Environment", "Env"))
        except InvalidValue as error:
            raise InvalidJob(f"Arguments or Environment {error}") from None
        stdin = self._stream("In")
        description = jdl.JobDescription(
            executable=f"./{shipped[0]}" if shipped else program,
            setup=f"chmod +x ./{shlex.quote(shipped[0])}" if shipped else "",
            name=self._text("JobBatchName"),
            argv=tuple(argv),
            environment={name: value.replace("$", "$$") for name, value in variables.items()},
            stdin=self._stage_in(stdin) if stdin and self._transfers("In") else stdin,
            stdout=self._stage_out("Out", "_condor_stdout"),
            stderr=self._stage_out("Err", "_condor_stdout" if self._joins_streams() else "_condor_stderr"),
            cpus_per_rank=self._count("RequestCpus") or 1,
            memory=self._count("RequestMemory"),
        )
        return GridJob(resource[1], self._identity(), description, self._inputs, self._outputs)

    def _identity(self) -> str:
        numbers = [self._ad.evaluate(name) for name in ("ClusterId", "ProcId", "QDate")]
        return self._text("GlobalJobId") or (".".join(map(str, numbers)) if type(numbers[0]) is int else "")

    def _text(self, name: str) -> str:
        value = self._ad.evaluate(name)
        if not isinstance(value, str) and value is not jdl.UNDEFINED:
            raise InvalidJob(f"{name} must be a string")
        return value if isinstance(value, str) else ""

    def _words(self, new: str, old: str) -> str:
        """Arguments or variables as a submit file has them. An ad holds the new syntax without its double quotes."""
        if text := self._text(new):
            return '"' + text.replace('"', '""') + '"'
        return self._text(old).replace('"', '\\"') if old == "Args" else self._text(old)

    def _list(self, name: str) -> list[str]:
        return [each.strip() for each in self._text(name).split(",") if each.strip()]

    def _count(self, name: str) -> int | None:
        value = self._ad.evaluate(name)
        return math.ceil(min(value, _MOST)) if isinstance(value, int | float) and value > 0 else None

    def _transfers(self, what: str) -> bool:
        return self._ad.evaluate(f"Transfer{what}") is not False

    def _stream(self, name: str) -> str | None:
        return None if (path := self._text(name)) in ("", "/dev/null") else path

    def _joins_streams(self) -> bool:
        return self._stream("Out") == self._stream("Err")

    def _place(self, entry: str) -> Path | str:
        if not jdl.is_url(entry):
            return self._folder / entry
        try:
            urlsplit(entry)
        except ValueError:
            raise InvalidJob(f'the host of "{entry[:200]}" is malformed') from None
        return entry

    def _stage_in(self, entry: str) -> str:
        place = self._place(entry)
        if isinstance(place, Path) and entry.endswith("/") and place.is_dir():
            self._inputs |= {each.name: each for each in sorted(place.iterdir())}
            return place.name
        self._inputs[name := jdl.file_name(entry)] = place
        return name

    def _stage_out(self, stream: str, name: str) -> str | None:
        if not (path := self._stream(stream)) or not self._transfers(stream):
            return path
        self._outputs[name] = self._place(path)
        return name


def status_ad(status: ActivityStatus) -> str:
    """HTCondor has no state for a job that failed: it is completed, and the other attributes say how."""
    values: dict[str, int | str | None] = {"JobStatus": _CODES[status.state], "GridJobStatus": status.state.value}
    values |= {"ExitCode": status.exit_code, "ExitReason": status.reason or None}
    if status.state in (ActivityState.FINISHED, ActivityState.FAILED) and not status.exit_code:
        values["ExitCode"] = int(status.state is ActivityState.FAILED)
    record = etree.Element("c")
    for name, value in values.items():
        if value is not None:
            soap.add(soap.add(record, "a", n=name), "i" if isinstance(value, int) else "s", value)
    return etree.tostring(record, encoding="unicode")
