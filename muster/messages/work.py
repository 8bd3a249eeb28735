"""All that it takes to run a job, and the files that go in and come out."""

import posixpath
from typing import Annotated

from msgspec import Meta, Struct

from jdl.description import JobDescription
from jdl.groups import Dependency, Limits, Umask
from muster.files import manifest

Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
SandboxName = Annotated[str, Meta(pattern=r"\A(?!/)(?!(?:[\s\S]*/)?\.\.(?:/|\Z))[^\x00]+\Z")]
Folder = Annotated[str, Meta(pattern=r"\A/[^\x00]*\Z")]

IMAGE_FILE, IMAGE_FOLDER = "image.sif", "image.tar"
"""The names of `Work.image`. A folder travels as an archive."""


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What inputs and outputs have in common as manifest entries. `muster.files.manifest` describes those."""

    mode: Annotated[int, Meta(ge=0, le=0o7777)] | None = None
    mtime: Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)] | None = None
    link: Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")] = ""


class InputFile(Entry, frozen=True):
    name: SandboxName
    sha256: Digest
    size: int
    executable: bool = False
    fetched: bool = False
    """The file came from a URL or from another job, so it is in no folder of the submitter's."""
    source: str | None = None
    """The file's path for a job that runs in place, if that is not `name`. Empty if such a job does not need it."""
    path: str = ""
    """Where the submitter has it, to be read again from. Only what was named has this, and not a folder's contents."""
    ignore: tuple[tuple[str, str, bool], ...] = ()
    """For a folder, the `.musterignore` rules that begin to hold in it. See `muster.submission.ignore.Rule`."""


class OutputFile(Entry, frozen=True):
    name: str
    sha256: str
    size: int
    executable: bool
    key: str
    """Names the content in a `ReadFile`."""
    content: bytes | None = None
    """The whole of a small file, which then exists nowhere else."""
    role: str = ""
    """For a file that is kept but is not in the output sandbox: `manifest.LEFT_BEHIND`, `CHECKPOINT` or `VALUE`."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a bare command was typed. On a `local` site it runs there."""

    folder: str
    path: str
    folder_id: tuple[int, ...] = ()
    """The folder's inode and ctime. With them the job runs there at any site that has that very folder."""
    environment: dict[str, str] = {}
    """The submitter's variables, for a job that runs in the folder at a site that is reached with no login."""


class ScriptSource(Struct, frozen=True):
    """How a batch script was read, so that it can be read again."""

    path: str
    folder: str
    options: dict[str, str]
    arguments: tuple[str, ...]


PythonVersions = tuple[int, int, int]
"""A minor version of Python 3, with the first and the last patch release that will do."""


class PythonEnvironment(Struct, frozen=True, omit_defaults=True):
    """A job's Python and packages, as they were asked for at submission. See `muster.environments`."""

    key: str
    """Equal for environments that have the same packages; empty for one that has none."""
    versions: Annotated[tuple[PythonVersions, ...], Meta(min_length=1)]
    """Those that a site's own Python may have, best first. A site that has none is sent the first."""
    files: tuple[InputFile, ...]
    """Its recipe, and the submitter's own packages. They go no further than the JSS."""
    path: str = ""
    only_version: str = ""
    """These two are what it was taken from, and can be taken again from."""
    interpreter: str = ""
    interpreter_id: tuple[int, ...] = ()
    """The submitter's own Python, with its inode and ctime. It is used as it is wherever that very file is found."""
    runs_program: bool = False
    """The job's program is a script for this Python, whatever its first line says."""


class Call(Struct, frozen=True, omit_defaults=True):
    """What an executor's job is to do. Its own files are among its inputs, under `manifest.CALL_FOLDER`."""

    interpreter: str
    """Calls with the same name here may be made by one process."""
    payload: str
    """Pickles, as `muster_worker.calls` reads them. No daemon does."""
    parents: tuple[str, ...] = ()
    """The ids of the calls whose values it takes. They are among those that it waits for."""


class Work(Struct, frozen=True, omit_defaults=True):
    """All that it takes to run a job."""

    description: JobDescription
    inputs: tuple[InputFile, ...] = ()
    origin: Origin | None = None
    deliver_to: str = ""
    """A folder of the JSS's host. Unless the job ran there, its outputs are put there before it counts as ended.

    Outputs that go to a URL are left out.
    """
    inode: int = 0
    """The inode of the submission folder, which tells whether another host has the same folder at that path."""
    umask: Umask | None = None
    limits: Limits = {}
    """The submitter's resource limits. They apply only on the submitter's machine."""
    home: str = ""
    """The submitter's `HOME`, which also applies only there."""
    submitted: float = 0
    """When the submitter began to read the job, on the submitter's clock."""
    is_command: bool = False
    """The job is a bare command: if it declares no outputs, it brings back whatever it makes."""
    linked: dict[str, str] = {}
    """The submitter's links to folders that its inputs or outputs are named through, each with its real path."""
    replaces_copies: bool = False
    """The user waits to fetch the job, so its outputs also replace other jobs' outputs of which the JSS has a copy."""
    public_only: bool = False
    """The job came from an untrusted portal, so its outputs are sent to public addresses only."""
    folder: str = ""
    """Where the submitter's inputs were looked for, if the job has some and no `origin`."""
    script_source: ScriptSource | None = None
    unsent: tuple[str, ...] = ()
    """Some files of the submitter's folder that a batch script names, and that it has only if it runs there."""
    values_path: str = ""
    """Where the submitter has the list or the table of its sweep."""
    after: tuple[Dependency, ...] = ()
    awaited: dict[str, str] = {}
    """Inputs that the jobs it waits for may write: the name that each arrives under, and its path; or globs."""
    ancestors: tuple[str, ...] = ()
    """The uris of those jobs, and of the ones before them. Its outputs may replace what they wrote."""
    member_folder: str = ""
    """For a member of a sweep: the folder in `deliver_to` for those of its outputs whose names others have too."""
    common_outputs: tuple[str, ...] = ()
    """The entries of its output sandbox that are known to be such."""
    in_array: bool = False
    """That folder is named for its value, so a later array's member of that name is the same one again."""
    in_scratch: bool = False
    """It does not run in place, where it and other members might overwrite each other's files."""
    member_inputs: tuple[tuple[InputFile, ...], ...] = ()
    """Only in a sweep's template: for each member, the inputs that are its own."""
    call: Call | None = None
    image: InputFile | None = None
    """The content of `ContainerImage`, if that is the submitter's or was downloaded."""
    python: PythonEnvironment | None = None

    @property
    def software(self) -> object:
        """Equal for jobs that a site either can or cannot give what they run in."""
        return (self.python.key, self.python.versions) if self.python else self.description.container_image

    @property
    def software_files(self) -> tuple[InputFile, ...]:
        """They are stored as inputs are, but are for what the job runs in and do not go to its folder."""
        return (self.image,) if self.image else self.python.files if self.python else ()

    @property
    def shares_a_folder(self) -> bool:
        """Whether the job writes where its user, or other jobs, may write too."""
        job = self.description
        return bool(self.deliver_to or self.origin or job.output_destinations or self.leaves_scratch)

    @property
    def may_have_outputs(self) -> bool:
        job = self.description
        return bool(job.collects_new_files or job.output_sandbox or self.is_command or self.call)

    @property
    def may_write_unseen(self) -> bool:
        """Whether it may run in its user's folder, and write files there that it has not declared."""
        job = self.description
        return bool(self.origin) and not (self.in_scratch or (self.is_command and job.output_sandbox))

    @property
    def leaves_scratch(self) -> bool:
        """Whether the job's folder, or the file of a stream, is one of the site's own, wherever it runs."""
        job = self.description
        streams = (name for name in (job.stdout, job.stderr) if name and not name.startswith("/dev/"))
        return bool(job.working_directory) or not all(map(manifest.stays_inside, streams))

    def unchanged_inputs(self, folder: str) -> dict[str, list[str]]:
        """For `Replaceable.copies`. A file that is as the job was given it has not changed, whatever its times say."""
        files = (each for each in self.inputs if folder and not manifest.is_folder(each))
        return {posixpath.join(folder, each.name): [manifest.identity(each)] for each in files}


NO_WORK = Work(JobDescription(executable="-"))
"""Stands for a member's `Work` where its template and its values are given instead."""


class Values(Struct, frozen=True, omit_defaults=True, gc=False):
    """What sets one member of a sweep apart."""

    key: str
    """The end of its id."""
    columns: tuple[str, ...]
    inputs: tuple[InputFile, ...] = ()
    """Those that are its own."""
    description: JobDescription | None = None
    """If it has been modified."""


class Producer(Struct, frozen=True):
    """An attempt whose outputs may be inputs of a later node."""

    key: str
    """The node's id within the DAG."""
    uri: str
    dispatch_number: int
    streams: tuple[str, ...]
    folder: str
    """Where its outputs were delivered, if anywhere."""
    is_flawless: bool = True
    """It is done, and none of them had to go beside another file."""


class Inheritance(Struct, frozen=True):
    """Where a DAG's node gets inputs from, by the rules of `muster.submission.inheritance`."""

    parents: tuple[Producer, ...]
    imports: tuple[tuple[str, tuple[Producer, ...]], ...]
    """Each pattern that the node asks for, with the attempts to search."""


Parent = tuple[str, int]
"""The uri and the number of a dispatch."""
