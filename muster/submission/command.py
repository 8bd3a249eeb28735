"""A job with no file: a program, its arguments, and the options of `muster run`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

import jdl
from muster.errors import InvalidJob
from muster.files.manifest import encode
from muster.submission.options import Options, inside, texts, with_settings

OUTSIDE = "muster-inputs"


@dataclass(frozen=True)
class Command(Options):
    """A job with no file. On a `local` site it runs in the current folder, with the current `PATH`."""

    argv: Sequence[str] = ()
    """The program and its arguments. No shell reads them."""
    cpus: int = 1
    mpi: bool | str = False
    """A name, as `SubJobType` takes it, also chooses the MPI."""
    sites: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    interactive: bool = False
    """The job goes before batch work and takes input. Input cannot be given twice, so it is started at most once."""
    terminal: str = ""
    """The `TERM` of a terminal for the job, which makes it interactive. `LINES` and `COLUMNS` give its first size."""
    priority: int = 0
    gpus: int = 0
    memory: int | str | None = None
    """In MB, or as "4G". Like `gpus`, for each process."""
    wall_time: float | str | timedelta | None = None
    """In seconds, or as "2h"."""
    dir: str | os.PathLike[str] | None = None
    """Where the outputs are delivered, if not to the folder of the submission."""
    stdin: str | os.PathLike[str] | None = None
    """A file for the job's standard input, which is sent with its other inputs."""

    _: KW_ONLY
    each: str | os.PathLike[str] | Iterable[object] | None = None
    """Makes a sweep with a member for each line of this file, or for each of these values."""
    csv: str | os.PathLike[str] | None = None
    """Makes a sweep with a member for each row of this table."""
    decimal_comma: Literal["point", "keep"] | None = None
    """What to do with that table's numbers such as 0,5, which are otherwise refused."""
    commands: str | os.PathLike[str] | None = None
    """Makes a sweep with a member for each line of shell text in this file. There is then no `argv`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.argv, str):
            object.__setattr__(self, "argv", texts(self.argv))
        if not (self.each is None or isinstance(self.each, str | os.PathLike)):
            object.__setattr__(self, "each", texts(self.each))


def description_of(command: Command, base: Path) -> jdl.JobDescription:
    if not command.argv or isinstance(command.argv, str):
        raise InvalidJob("a command is a list of words: the program, then its arguments")
    program = encode(command.argv[0])
    ad: dict[str, object] = {
        "Executable": program,
        "Arguments": [],  # A list, so that the program's name is not split into words.
        "JobName": encode(command.name) or Path(program).name,
        "CPUNumber": command.cpus,
    }
    ad["OutputSandbox"] = [encode(inside(name, base) or name) for name in command.outputs]
    ad["InputSandbox"] = [entry for entry in command.inputs if jdl.is_url(entry)]
    needs = {
        "Priority": command.priority,
        "GPUs": command.gpus,
        "Memory": command.memory,
        "WallTime": command.wall_time,
    }
    ad |= {name: value for name, value in needs.items() if value is not None}
    if command.interactive or command.terminal:
        ad |= {"Interactive": True, "RetryCount": 0}
    if command.mpi and command.terminal:
        raise InvalidJob("an MPI job cannot have a terminal; without one, its rank 0 still gets your input")
    if command.mpi:
        ad["JobType"] = "MPI"
    if command.mpi and isinstance(command.mpi, str):
        ad["SubJobType"] = command.mpi
    if command.sites:
        ad["Requirements"] = jdl.parse_expression(" || ".join(f"other.Name == {jdl.literal(s)}" for s in command.sites))
    try:
        job = jdl.read_job(str(jdl.ClassAd.from_values(ad))).description
    except jdl.JDLError as error:
        raise InvalidJob(error.message) from None
    environment = {name: encode(value).replace("$", "$$") for name, value in command.environment.items()}
    job = replace(job, argv=tuple(map(encode, command.argv[1:])), environment=environment, terminal=command.terminal)
    job = with_settings(job, command.settings(base))
    if local := [entry for entry in job.input_sandbox if not jdl.is_url(entry)]:
        raise InvalidJob(f"a command's files keep their places, so give {local[0]} with --input, not in InputSandbox")
    return job


def name_from_outside(command: Command, path: Path, source: str, base: Path) -> str:
    """The name in a scratch folder of an input from outside `base`: its last part.

    If the command names it by its path and another file has that last part, it goes under `OUTSIDE`.
    """
    last = Path(os.path.abspath(path)).name
    others = {os.path.normpath(word.rpartition("=")[2]).split("/")[0] for word in (*command.argv, *command.outputs)}
    is_argument = any(word.rpartition("=")[2].rstrip("/") == source for word in command.argv[1:])
    return f"{OUTSIDE}/{last}" if source and is_argument and (last in others or os.path.lexists(base / last)) else last


def path_as_typed(command: Command, entry: str, path: Path, base: Path) -> str:
    """The input's path as the command's own words have it, or "" if they do not name it."""
    typed = str(path.relative_to(base)) if not entry.startswith(("/", "~")) else str(path)
    return typed if any(typed in word or entry in word for word in command.argv) else ""


def awaited_by_command(entries: Iterable[str], base: Path) -> dict[str, str]:
    """For `Work.awaited`."""
    paths = (os.path.abspath(base / os.path.expanduser(entry)) for entry in entries)
    return {encode(inside(path, base) or os.path.basename(path)): encode(path) for path in paths}


def delivers_elsewhere(command: Command, base: Path) -> bool:
    target = base / (command.dir or ".")
    return not (target.exists() and target.samefile(base))
