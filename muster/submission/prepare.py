"""Reading a job on the submitter's side: its description, and the files that go with it."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from msgspec.structs import replace

import jdl
from jdl import disk, urls
from jdl.classad.parser import Statements
from jdl.description import arrival
from jdl.groups import Sweep, with_jobs
from jdl.templates import MARK, OWN_KEY
from muster.errors import InvalidJob, describe
from muster.files import manifest
from muster.files.manifest import decode, encode
from muster.messages.agent import GroupSpec
from muster.messages.work import InputFile, Origin, ScriptSource, Work
from muster.submission import inputs, named_paths
from muster.submission.command import (
    OUTSIDE,
    Command,
    awaited_by_command,
    delivers_elsewhere,
    description_of,
    name_from_outside,
    path_as_typed,
)
from muster.submission.command_sweep import CommandSweep, is_sweep
from muster.submission.groups import GroupBuilder, IsInherited
from muster.submission.job_file import JobFile, delivered_to
from muster.submission.members import with_each_job
from muster.submission.mpi_library import with_linked_mpi
from muster.submission.options import inside, texts
from muster.submission.python_environment import PythonEnvironments
from muster.submission.submitter import Submitter, Variables

if TYPE_CHECKING:
    from muster.submission.container_image import LocalImages

_MOST_WARNINGS = 100
_HERE = Path()

JobSource = str | os.PathLike[str] | JobFile | Command
"""A description in any language that Muster reads, the path of a file with one, or a command."""


class Preparation:
    """Turns the jobs of one submission into `Work` and its groups into `GroupSpec`s, reading each input only once.

    With `lenient`, an input that is missing is a warning and not an error. Within `jdl.disk.confined`,
    the paths of credentials, scripts and node files are left for the agent, which alone may allow them.
    """

    def __init__(
        self,
        base_dir: str | os.PathLike[str] | None = None,
        lenient: bool = False,
        agent_is_here: bool = True,
        submitter: Submitter | None = None,
        replaces_copies: bool = False,
        sites: Callable[[], Mapping[str, "jdl.ClassAd"]] | None = None,
    ) -> None:
        self._sites = sites and cache(sites)
        self._agent_is_here = agent_is_here
        self._digests = inputs.Digests()
        self.sources = self._digests.sources
        self.warnings: dict[str, None] = {}
        self.previews: list[jdl.JobDescription] = []
        """The jobs of nodes whose files are read only when they are ready to run, as those files are now."""
        self._base = Path(base_dir) if base_dir is not None else None
        self._lenient = lenient
        self.submitter = submitter or Submitter.current()
        self._variables = Variables(self.submitter.environment)
        self._home = encode(self.submitter.environment.get("HOME", ""))
        self.pythons = PythonEnvironments(self.sources, self.submitter.environment, self.warnings.setdefault)
        self._replaces_copies = replaces_copies
        self._prepared: dict[str, Work | GroupSpec] = {}
        self._statements: Statements = {}
        self._images: LocalImages | None = None

    def work(self, source: JobSource) -> Work | GroupSpec:
        if isinstance(source, Command):
            with _reading_inputs():
                return self._command(source)
        if not isinstance(source, str):
            return self._file(source if isinstance(source, JobFile) else JobFile(source))
        if source not in self._prepared:
            self._prepared[source] = self.body(self.read(source), self._folder(source))
        return self._prepared[source]

    def _file(self, file: JobFile) -> Work | GroupSpec:
        path, here = Path(file.path), Path(os.path.abspath(self._base or "."))
        document = file.applied(self.read(path, file.for_a_script(), file.script_arguments), here)
        body = self.body(document, self._folder(path))
        if document.language == "sbatch" and not disk.is_confined():
            origin = ScriptSource(
                encode(os.path.abspath(path)), encode(str(here)), file.for_a_script(), file.script_arguments
            )
            body = with_each_job(body, lambda work: replace(work, script_source=origin))
        if file.dir is not None and self._agent_is_here:
            body = delivered_to(body, encode(os.path.abspath(here / file.dir)))
        return body if isinstance(body, Work) or body.name else replace(body, name=path.name)

    def _folder(self, source: str | os.PathLike[str]) -> Path:
        return self._base or (_HERE if isinstance(source, str) else Path(source).parent)

    def read(
        self, source: str | os.PathLike[str], options: Mapping[str, str] | None = None, arguments: tuple[str, ...] = ()
    ) -> "jdl.Document":
        """`options` and `arguments` are for a batch script."""
        if isinstance(source, str) and "=" not in source and disk.is_file(source):
            raise InvalidJob(f'a str is read as a description; for the file, pass Path("{source}")')
        setting = jdl.Setting(
            self._folder(source),
            environment=self._variables,
            options=options or {},
            arguments=arguments,
            sites=self._sites,
            statements=self._statements,
        )
        try:
            document = jdl.read(source, setting=setting) if isinstance(source, str) else jdl.read_file(source, setting)
        except jdl.JDLError as error:
            raise InvalidJob(str(error)) from error
        self.warnings.update(dict.fromkeys(document.warnings))
        self.previews += [reading.description for reading in document.previews]
        return document

    def body(
        self,
        document: "jdl.Document",
        base: Path,
        is_inherited: IsInherited = lambda entry: False,
        deliver: bool = False,
    ) -> Work | GroupSpec:
        """With `deliver`, outputs go to the job's folder by themselves, as those of a submit file always do."""
        deliver = deliver or document.language in ("submit", "sbatch")
        if document.language == "sbatch":
            base = self._base or Path()
        work = partial(self._job, base, deliver, bool(document.after))
        with _reading_inputs():
            if isinstance(document.body, jdl.Reading):
                return replace(work(document.body, is_inherited), after=document.after)
            builder = GroupBuilder(base, self.submitter, self._variables, work, self.warnings.setdefault)
            group = replace(builder.build(document.body, is_inherited), after=document.after)
        if document.language == "sbatch" and isinstance(group, Sweep):
            group = with_jobs(group, lambda each: replace(each, member_folder=OWN_KEY, in_array=True))
        if builder.uses_local_files and not self._agent_is_here and not disk.is_confined():
            raise InvalidJob(
                "this DAG has scripts or node files, which are used while it runs, and your agent is on another "
                "machine; copy its folder there and submit it there"
            )
        return group

    def _job(self, top: Path, deliver: bool, waits: bool, reading: jdl.Reading, is_inherited: IsInherited) -> Work:
        """A job that `waits` for others may name inputs that they have yet to write."""
        job, base = reading.description, top / reading.folder if reading.folder else top
        self._check_urls(reading)
        entries = self._entries(job, base)
        awaited = {name: path for name, path in _awaited(job, entries, base) if not is_inherited(name)} if waits else {}
        found = self._find_inputs(reading, entries, base, (lambda _: True) if waits else is_inherited)
        fetched = self._check_arrivals(job, found, partial(reading.locate, "input_sandbox"))
        if job.stdin and not (job.stdin.startswith("/") or job.working_directory or is_inherited(job.stdin)):
            known = {*found.paths, *fetched, *map(jdl.file_name, job.input_sandbox)}
            if not {str(PurePosixPath(job.stdin)), PurePosixPath(job.stdin).name} & known:
                where = reading.locate("stdin")
                self._missing(f'{where}: StdInput is "{job.stdin}", which is not in InputSandbox; add it')
        work = replace(self._work(self._locate_credentials(job, base, reading.locate), found, base), awaited=awaited)
        work = self._with_image(work, base, lambda: f"{reading.locate('container_image')}: ")
        deliver = (deliver or bool(job.htcondor_ad)) and self._agent_is_here  # A converted submit file has that ad.
        if work.inputs and not (job.in_place or disk.is_confined()):
            work = replace(work, folder=encode(os.path.abspath(base)))
        if not (deliver or job.in_place) or disk.is_confined():  # A portal's user has no folder here to run in.
            return work
        folder = os.path.abspath(base)
        if not disk.is_folder(folder):
            self._missing(f"{reading.source.file}: the job's folder, {folder}, does not exist; make it")
        origin = Origin(encode(folder), encode(self.submitter.path)) if job.in_place else None
        if origin and job.slurm and disk.is_folder(folder):
            environment = self.submitter.exported() if reading.inherits_environment else {}
            status = os.stat(folder)
            origin = replace(origin, folder_id=(status.st_ino, status.st_ctime_ns), environment=environment)
            unsent = named_paths.unsent_by_script(decode(job.script), work.inputs, Path(folder))
            work = replace(work, unsent=tuple(map(encode, unsent)))
        deliver_to = encode(folder) if self._agent_is_here else ""
        return replace(work, origin=origin, deliver_to=deliver_to, inode=inode_of(folder))

    @staticmethod
    def _check_arrivals(job: jdl.JobDescription, found: inputs.Sandbox, where: Callable[[], str]) -> list[str]:
        """Refuse two inputs of one name. Returns the names of those that come from URLs and logical files."""
        fetched = [job.input_names.get(url) or jdl.file_name(url) for url in job.input_sandbox if jdl.is_url(url)]
        fetched += [arrival(name, job.input_names) for name in job.input_data]
        if fetched and (twice := [name for name, count in Counter([*found.paths, *fetched]).items() if count > 1]):
            raise InvalidJob(f'{where()}: two inputs would both arrive as "{twice[0]}"')
        return fetched

    def _check_urls(self, reading: jdl.Reading) -> None:
        """Refuse the URLs of other grids. Readers only warn of them, as such a job is valid although it cannot run."""
        job = reading.description
        sources = [(url, "input_sandbox") for url in job.input_sandbox if jdl.is_url(url)]
        for url, field_name in (*sources, *((url, "output_destinations") for url in job.output_destinations.values())):
            check = urls.source_fault if field_name == "input_sandbox" else urls.fault
            if not self._lenient and (fault := check(url)):
                raise InvalidJob(f"{reading.locate(field_name)}: cannot use {urls.redacted(url)}: {fault}")

    def _entries(self, job: jdl.JobDescription, base: Path) -> list[tuple[str, str]]:
        """The names of the files to send, each with the field that names it."""
        entries = [(entry, "input_sandbox") for entry in job.input_sandbox if not jdl.is_url(entry)]
        listed = {PurePosixPath(job.input_names.get(each) or jdl.file_name(each)).name for each in job.input_sandbox}
        listed |= {arrival(name, job.input_names) for name in job.input_data}
        for attribute, script in (("prologue", job.prologue), ("epilogue", job.epilogue)):
            unlisted = script and PurePosixPath(script).name not in listed and not script.startswith("/")
            if unlisted and disk.is_file(base / script):
                entries.append((script, attribute))
        unlisted = not job.executable.startswith("/") and PurePosixPath(job.executable).name not in listed
        if unlisted and not job.working_directory and self._ships(job, base):
            entries.append((job.executable, "executable"))
        return entries

    def _find_inputs(
        self, reading: jdl.Reading, entries: list[tuple[str, str]], base: Path, is_inherited: IsInherited
    ) -> inputs.Sandbox:
        job, found = reading.description, inputs.Sandbox(base=base)
        for entry, attribute in entries:
            where = partial(reading.locate, attribute)
            # As in gLite, a file arrives under its own name, wherever it came from.
            paths = inputs.expand(entry, base) if is_inherited(entry) else self._expand(entry, base, where)
            for path in paths:
                name = job.input_names.get(entry) or Path(os.path.abspath(path)).name
                found.add(name, path, where, os.path.relpath(path, base) if job.in_place else "")
        found.close()
        return found

    def _locate_credentials(
        self, job: jdl.JobDescription, base: Path, locate: Callable[[str], str]
    ) -> jdl.JobDescription:
        """Make the credentials' paths absolute. The JSS reads them in place, for as long as the job lasts."""
        paths = {}
        for attribute, given in (("proxy", job.proxy), ("token_file", job.token_file)):
            if given and disk.is_confined():
                if not given.startswith("/"):
                    raise InvalidJob(f"{locate(attribute)}: give its full path on your agent's machine")
            elif given:
                paths[attribute] = os.path.abspath(base / os.path.expanduser(os.path.expandvars(given)))
                if self._agent_is_here and not disk.is_file(paths[attribute]):
                    self._missing(f"{locate(attribute)}: the credential {paths[attribute]} does not exist")
        return replace(job, **paths) if paths else job

    @staticmethod
    def _ships(job: jdl.JobDescription, base: Path) -> bool:
        """The specification's spellings send the executable too, unless it is a command such as `ls`."""
        if not job.ships_executable:
            return False
        if disk.is_file(base / job.executable) or "/" in job.executable:
            return True
        return not (job.container_image or disk.is_command(job.executable))

    def _command(self, command: Command) -> Work | GroupSpec:
        base = Path(os.path.abspath(self._base or Path.cwd()))
        if is_sweep(command):
            sweep = CommandSweep(command, base, self, self.warnings.setdefault).build()
            self.pythons.check_template(sweep.runs[0].template)
            return sweep
        is_apart = bool(command.checkpoint) or (delivers_elsewhere(command, base) and not self._replaces_copies)
        if command.cwd is not None or not is_apart:
            return replace(self.command_work(command, base), after=command.dependencies)
        # In this folder, jobs with `--dir` would meet, and what a lost attempt wrote after its checkpoint would stay.
        written = [*command.outputs, *texts(command.checkpoint)]
        named = named_paths.read_paths(command.argv, written)
        entries = [*command.inputs, *(path for path in named if os.path.isfile(base / path))]
        work = self.command_work(dataclasses.replace(command, inputs=entries), base)
        unsent = named_paths.first_unsent(command.argv, work.inputs, [*written, *work.awaited], base)
        return replace(work, after=command.dependencies, in_scratch=not unsent)

    def sites(self) -> Mapping[str, "jdl.ClassAd"]:
        return self._sites() if self._sites else {}

    def command_work(self, command: Command, base: Path) -> Work:
        job = description_of(command, base)
        program, entries = command.argv[0], [entry for entry in command.inputs if not jdl.is_url(entry)]
        if "/" in program and not program.startswith("/") and not MARK.search(program):
            entries.append(program)
        elif command.cwd is None and (script := self.pythons.script_with_block(job, base)):
            entries.append(script)
        found = self._command_files(command, entries, base, may_lack=bool(command.dependencies))
        if command.stdin:
            if not (path := base / command.stdin).is_file():
                raise InvalidJob(f"the command's standard input, {path}, is not a file")
            name = inside(path, base)
            name, source = (name, "") if name else (f"{OUTSIDE}/{path.name}", os.path.abspath(path))
            found.add(name, path, lambda: "the command", source)
            job = replace(job, stdin=encode(name))
        found.close()
        # A file that this process prints to keeps changing, which must not stop the job from running in place.
        found.sources |= dict.fromkeys(inputs.own_streams(found), "")
        self._check_arrivals(job, found, lambda: "the command")
        origin = Origin(encode(str(base)), encode(self.submitter.path))
        target = os.path.abspath(base / (command.dir or ".")) if delivers_elsewhere(command, base) else str(base)
        deliver_to = encode(target) if self._agent_is_here else ""
        work = self._work(self._locate_credentials(job, base, lambda _: "the command"), found, base)
        work = self._with_image(work, base, str)
        awaited = awaited_by_command(entries, base) if command.dependencies else {}
        return replace(
            work, origin=origin, deliver_to=deliver_to, is_command=True, inode=inode_of(base), awaited=awaited
        )

    def command_inputs(self, argv: list[str], entries: list[str], base: Path, may_lack: bool) -> tuple[InputFile, ...]:
        """The inputs of one member of a sweep, apart from those that all have."""
        found = self._command_files(Command(argv), entries, base, may_lack)
        found.close()
        return self.describe(found)

    def _command_files(self, command: Command, entries: list[str], base: Path, may_lack: bool) -> inputs.Sandbox:
        found = inputs.Sandbox(base=base)
        for entry in entries:
            for path in inputs.expand(entry, base) if may_lack else self._expand(entry, base, lambda: "the command"):
                # A command names its files as they lie in the caller's folder, so they keep those places.
                name = inside(path, base)
                source = "" if name else path_as_typed(command, entry, path, base)
                found.add(name or name_from_outside(command, path, source, base), path, lambda: "the command", source)
        return found

    def _work(self, job: jdl.JobDescription, found: inputs.Sandbox, base: Path) -> Work:
        who = self.submitter
        job = with_linked_mpi(job, found.paths)
        work = Work(job, self.describe(found), umask=who.umask, limits=who.limits, home=self._home, submitted=who.time)
        if not self._lenient:
            work = self.pythons.for_job(work, found.paths, base)
        if disk.is_confined():
            return work
        linked = found.followed | _linked_folders(job, base)
        return replace(work, linked=linked, replaces_copies=self._replaces_copies)

    def _with_image(self, work: Work, base: Path, where: Callable[[], str]) -> Work:
        if not work.description.container_image:
            return work
        from muster.submission import container_image  # Few jobs need what it loads.

        self._images = self._images or container_image.LocalImages(self.sources)
        try:
            container_image.check(work.description)
            path = self._images.find(work.description, base, self.sites)
            return replace(work, image=self._images.describe(path)) if path and not self._lenient else work
        except InvalidJob as error:
            self._missing(f"{where()}{error}")
            return work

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

    def describe(self, found: inputs.Sandbox) -> tuple[InputFile, ...]:
        """The manifest of these inputs. Their contents are added to `sources`."""
        if self._lenient or not found.paths:
            return ()
        with _reading_inputs():
            return self._digests.describe(found)


def _awaited(job: jdl.JobDescription, entries: list[tuple[str, str]], base: Path) -> Iterator[tuple[str, str]]:
    for entry, _ in entries:
        path = os.path.abspath(base / disk.with_home(entry))
        yield encode(job.input_names.get(entry) or Path(path).name), "" if disk.is_confined() else encode(path)


def inode_of(folder: str | Path) -> int:
    try:
        return os.stat(folder).st_ino
    except OSError:
        return 0


def abridged(warnings: list[str]) -> list[str]:
    """The first warnings and a count of the rest, since a large group can have one for every member."""
    spare = len(warnings) - _MOST_WARNINGS
    return [*warnings[:_MOST_WARNINGS], f"and {spare:,} more warnings"] if spare > 1 else warnings


@contextmanager
def _reading_inputs() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        subject = "the input" if error.filename else "the current folder:"
        raise InvalidJob(f"cannot read {subject} {describe(error)}") from None


def _linked_folders(job: jdl.JobDescription, base: Path) -> dict[str, str]:
    if not job.output_sandbox:
        return {}
    names = (job.output_names.get(entry, entry) for entry in job.output_sandbox)
    paths = {os.path.abspath(base / decode(each)) for name in names for each in (name, *manifest.parents(name))}
    links = (path for path in sorted(paths) if os.path.islink(path) and os.path.isdir(path))
    return {encode(path): encode(os.path.realpath(path)) for path in links}
