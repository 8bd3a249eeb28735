"""Reading a job on the submitter's side: its description, and the files that go with it."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

import jdl
from jdl import disk, urls
from jdl.description import arrival
from muster import inputs, units
from muster.composition import Composer, Promised
from muster.errors import InvalidJob, describe
from muster.messages.agent import Plan
from muster.messages.jss import InputFile, Origin, Work
from muster.mpi_library import with_linked_mpi
from muster.submitter import Submitter

_MOST_WARNINGS = 100


@dataclass(frozen=True)
class Command:
    """A job with no file. On a `local` site it runs in the current folder, with the current `PATH`."""

    argv: Sequence[str]
    """The program and its arguments. No shell reads them."""
    cpus: int = 1
    mpi: bool = False
    sites: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    interactive: bool = False
    """It goes before batch work and takes input. Input cannot be given twice, so it is started at most once."""
    terminal: str = ""
    """The `TERM` of a terminal for it, which makes it interactive. `LINES` and `COLUMNS` are then the first size."""
    priority: int = 0
    gpus: int = 0
    memory: int | str | None = None
    """In MB, or as "4G". Like `gpus`, for each process."""
    wall_time: float | str | timedelta | None = None
    """In seconds, or as "2h"."""

    def __post_init__(self) -> None:
        """One name stands for a list of one, a `Path` or a number for its text, and "4G" or "2h" for its number."""
        plain: dict[str, object] = {name: _texts(getattr(self, name)) for name in ("sites", "inputs", "outputs")}
        plain["environment"] = {name: _text(value) for name, value in self.environment.items()}
        if not isinstance(self.argv, str):
            plain["argv"] = _texts(self.argv)
        if isinstance(self.wall_time, timedelta):
            plain["wall_time"] = self.wall_time.total_seconds()
        for name, read, forms in (
            ("memory", units.megabytes, units.MEGABYTES_FORMS),
            ("wall_time", units.seconds, units.DURATION_FORMS),
        ):
            if isinstance(text := getattr(self, name), str):
                plain[name] = read(text)
                if plain[name] is None:
                    raise InvalidJob(f"{name}={text!r}: {forms}")
        for name, value in plain.items():
            object.__setattr__(self, name, value)


def _texts(given: str | os.PathLike[str] | Iterable[object]) -> list[str]:
    return [_text(given)] if isinstance(given, str | bytes | os.PathLike) else list(map(_text, given))


def _text(given: object) -> str:
    if isinstance(given, str | bytes | os.PathLike):
        return os.fsdecode(given)
    if isinstance(given, int | float):
        return str(given)
    raise InvalidJob(f"a command takes text, paths and numbers, not {given!r:.80}")


JobSource = str | os.PathLike[str] | Command
"""A description in any language that Muster reads, the path of a file with one, or a command."""


class Preparation:
    """Turns the jobs of one submission into `Work`, and its groups into plans, reading each input file only once.

    With `lenient`, an input that is missing is a warning and not an error. Within `jdl.disk.confined`,
    the paths of credentials, scripts and node files are left for the agent, which alone may allow them.
    """

    def __init__(
        self,
        base_dir: str | os.PathLike[str] | None = None,
        lenient: bool = False,
        agent_is_here: bool = True,
        submitter: Submitter | None = None,
    ) -> None:
        self._agent_is_here = agent_is_here
        self._digests = inputs.Digests()
        self.sources = self._digests.sources
        self.warnings: dict[str, None] = {}
        self.previews: list[jdl.JobDescription] = []
        """The jobs of nodes that will be read only when their turn comes, as their files read now."""
        self._base = Path(base_dir) if base_dir is not None else None
        self._lenient = lenient
        self._submitter = submitter or Submitter.current()
        self._prepared: dict[str, Work | Plan] = {}

    def work(self, source: JobSource) -> Work | Plan:
        if isinstance(source, Command):
            with _reading_inputs():
                return self._command(source)
        if not isinstance(source, str):
            body = self.body(self.read(source), self._folder(source))
            return body if isinstance(body, Work) or body.name else replace(body, name=Path(source).name)
        if source not in self._prepared:
            self._prepared[source] = self.body(self.read(source), self._folder(source))
        return self._prepared[source]

    def _folder(self, source: str | os.PathLike[str]) -> Path:
        return self._base or (Path() if isinstance(source, str) else Path(source).parent)

    def read(self, source: str | os.PathLike[str]) -> "jdl.Document":
        if isinstance(source, str) and "=" not in source and disk.is_file(source):
            raise InvalidJob(f'a str is read as a description; for the file, pass Path("{source}")')
        setting = jdl.Setting(self._folder(source))
        try:
            document = jdl.read(source, setting=setting) if isinstance(source, str) else jdl.read_file(source, setting)
        except jdl.JDLError as error:
            raise InvalidJob(str(error)) from error
        self.warnings.update(dict.fromkeys(document.warnings))
        self.previews += [reading.description for reading in document.previews]
        return document

    def body(
        self, document: "jdl.Document", base: Path, promised: Promised = lambda entry: False, deliver: bool = False
    ) -> Work | Plan:
        """With `deliver`, outputs go to the job's folder by themselves, as those of a submit file always do."""
        deliver = (deliver or document.language == "submit") and self._agent_is_here
        work = partial(self._job, base, deliver)
        with _reading_inputs():
            if isinstance(document.body, jdl.Reading):
                return work(document.body, promised)
            composer = Composer(base, self._submitter, work, lambda text: self.warnings.update({text: None}))
            plan = composer.plan(document.body, promised)
        if composer.works_here and not self._agent_is_here and not disk.is_confined():
            raise InvalidJob(
                "this DAG has scripts or node files, which are used while it runs, and your agent is on another "
                "machine; copy its folder there and submit it there"
            )
        return plan

    def _job(self, top: Path, deliver: bool, reading: jdl.Reading, promised: Promised) -> Work:
        job, base = reading.description, top / reading.folder
        self._check_urls(reading)
        found = self._find_inputs(reading, base, promised)
        fetched = [job.input_names.get(url) or jdl.file_name(url) for url in job.input_sandbox if jdl.is_url(url)]
        fetched += [arrival(name, job.input_names) for name in job.input_data]
        if twice := [name for name, count in Counter([*found, *fetched]).items() if count > 1]:
            raise InvalidJob(f'{reading.locate("input_sandbox")}: two inputs would both arrive as "{twice[0]}"')
        if job.stdin and not (job.stdin.startswith("/") or job.working_directory or promised(job.stdin)):
            known = {*found, *fetched, *map(jdl.file_name, job.input_sandbox)}
            if not {str(PurePosixPath(job.stdin)), PurePosixPath(job.stdin).name} & known:
                where = reading.locate("stdin")
                self._missing(f'{where}: StdInput is "{job.stdin}", which is not in InputSandbox; add it')
        work = self._work(self._locate_credentials(reading, base), found)
        if not (deliver or job.in_place) or disk.is_confined():  # A stranger has no folder here to run in.
            return work
        folder = os.path.abspath(base)
        if not disk.is_folder(folder):
            self._missing(f"{reading.source.file}: the job's folder, {folder}, does not exist; make it")
        origin = Origin(folder, self._submitter.path) if job.in_place else None
        return replace(work, origin=origin, deliver_to=folder * deliver)

    def _check_urls(self, reading: jdl.Reading) -> None:
        """Readers only warn of the URLs of other grids, since such a file is well written. But it cannot run."""
        job = reading.description
        sources = [(url, "input_sandbox") for url in job.input_sandbox if jdl.is_url(url)]
        for url, field_name in (*sources, *((url, "output_destinations") for url in job.output_destinations.values())):
            if not self._lenient and (fault := urls.fault(url)):
                raise InvalidJob(f"{reading.locate(field_name)}: cannot use {urls.redacted(url)}: {fault}")

    def _find_inputs(self, reading: jdl.Reading, base: Path, promised: Promised) -> dict[str, Path]:
        job = reading.description
        entries = [(entry, "input_sandbox") for entry in job.input_sandbox if not jdl.is_url(entry)]
        listed = {PurePosixPath(job.input_names.get(each) or jdl.file_name(each)).name for each in job.input_sandbox}
        listed |= {arrival(name, job.input_names) for name in job.input_data}
        for attribute, script in (("prologue", job.prologue), ("epilogue", job.epilogue)):
            unlisted = script and PurePosixPath(script).name not in listed and not script.startswith("/")
            if unlisted and disk.is_file(base / script):
                entries.append((script, attribute))
        unlisted = PurePosixPath(job.executable).name not in listed and not job.executable.startswith("/")
        if unlisted and not job.working_directory and self._ships(job, base):
            entries.append((job.executable, "executable"))
        found: dict[str, Path] = {}
        for entry, attribute in entries:
            where = partial(reading.locate, attribute)
            # As in gLite, a file arrives under its own name, wherever it came from.
            for path in inputs.expand(entry, base) if promised(entry) else self._expand(entry, base, where):
                inputs.add(found, job.input_names.get(entry) or Path(os.path.abspath(path)).name, path, where)
        return found

    def _locate_credentials(self, reading: jdl.Reading, base: Path) -> jdl.JobDescription:
        """The JSS reads them where they lie, for as long as the job lasts."""
        job, paths = reading.description, {}
        for attribute, given in (("proxy", job.proxy), ("token_file", job.token_file)):
            if given and disk.is_confined():
                if not given.startswith("/"):
                    raise InvalidJob(f"{reading.locate(attribute)}: give its full path on your agent's machine")
            elif given:
                paths[attribute] = os.path.abspath(base / os.path.expanduser(os.path.expandvars(given)))
                if self._agent_is_here and not disk.is_file(paths[attribute]):
                    self._missing(f"{reading.locate(attribute)}: the credential {paths[attribute]} does not exist")
        return replace(job, **paths) if paths else job

    @staticmethod
    def _ships(job: jdl.JobDescription, base: Path) -> bool:
        """The specification's spellings send the executable too, unless it is a command such as `ls`."""
        if not job.ships_executable:
            return False
        return disk.is_file(base / job.executable) or "/" in job.executable or not disk.is_command(job.executable)

    def _command(self, command: Command) -> Work:
        if not command.argv or isinstance(command.argv, str):
            raise InvalidJob("a command is a list of words: the program, then its arguments")
        program, base = command.argv[0], self._base or Path.cwd()
        ad: dict[str, object] = {
            "Executable": program,
            "Arguments": [],  # A list, so that the program's name is not split into words.
            "JobName": Path(program).name,
            "CPUNumber": command.cpus,
        }
        ad["OutputSandbox"] = [_inside(name, base) or name for name in command.outputs]
        ad["InputSandbox"] = [entry for entry in command.inputs if jdl.is_url(entry)]
        needs = {"Priority": command.priority, "GPUs": command.gpus, "Memory": command.memory}
        ad |= {name: value for name, value in (*needs.items(), ("WallTime", command.wall_time)) if value is not None}
        if command.interactive or command.terminal:
            ad |= {"Interactive": True, "RetryCount": 0}
        if command.mpi and command.terminal:
            raise InvalidJob("an MPI job cannot have a terminal; without one, its rank 0 still gets your input")
        if command.mpi:
            ad["JobType"] = "MPI"
        if command.sites:
            ad["Requirements"] = jdl.parse_expression(
                " || ".join(f"other.Name == {jdl.literal(s)}" for s in command.sites)
            )
        try:
            job = jdl.read_job(str(jdl.ClassAd.from_values(ad))).description
        except jdl.JDLError as error:
            raise InvalidJob(error.message) from None
        environment = {name: value.replace("$", "$$") for name, value in command.environment.items()}
        found: dict[str, Path] = {}
        # A command names its files as they lie in the caller's folder, so they keep those places.
        entries = [entry for entry in command.inputs if not jdl.is_url(entry)]
        for entry in entries + [program] * ("/" in program and not program.startswith("/")):
            for path in self._expand(entry, base, lambda: "the command"):
                inputs.add(found, _inside(path, base) or Path(os.path.abspath(path)).name, path, lambda: "the command")
        origin = Origin(str(base.absolute()), self._submitter.path)
        job = replace(job, argv=tuple(command.argv[1:]), environment=environment, terminal=command.terminal)
        return replace(self._work(job, found), origin=origin)

    def _work(self, job: jdl.JobDescription, found: dict[str, Path]) -> Work:
        job = with_linked_mpi(job, found)
        who = self._submitter
        return Work(job, self.describe(found), umask=who.umask, limits=who.limits, home=who.home)

    def _expand(self, entry: str, base: Path, where: Callable[[], str]) -> list[Path]:
        if not (paths := inputs.expand(entry, base)):
            if disk.is_confined():
                self._missing(f'{where()}: the input file "{entry}" is not among the files that were sent; upload it')
                return []
            sought = (base / os.path.expanduser(entry)).absolute()
            self._missing(f'{where()}: the input file "{entry}" does not exist (looked for {sought})')
        return paths

    def _missing(self, message: str) -> None:
        if not self._lenient:
            raise InvalidJob(message)
        self.warnings[message] = None

    def describe(self, found: dict[str, Path]) -> tuple[InputFile, ...]:
        """Files as the inputs of these names. They join `sources`."""
        if self._lenient or not found:
            return ()
        with _reading_inputs():
            return self._digests.describe(found)


def abridged(warnings: list[str]) -> list[str]:
    """A large group can have one for every member."""
    spare = len(warnings) - _MOST_WARNINGS
    return [*warnings[:_MOST_WARNINGS], f"and {spare:,} more warnings"] if spare > 1 else warnings


@contextmanager
def _reading_inputs() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        subject = "the input" if error.filename else "the current folder:"
        raise InvalidJob(f"cannot read {subject} {describe(error)}") from None


def _inside(path: str | Path, base: Path) -> str:
    """`path` as seen from `base`, if it lies in it."""
    relative = os.path.relpath(base / path, base)
    return "" if relative.split("/")[0] == ".." else relative
