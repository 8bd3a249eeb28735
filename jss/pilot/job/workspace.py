"""What a program is given at the site: its folder, its environment and its streams."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from string import Template
from typing import TYPE_CHECKING

from jss.pilot.files.in_place import interpreter
from jss.pilot.files.names import Renaming
from jss.pilot.job import share, streams
from jss.pilot.job.scratch import STREAMS, Scratch
from jss.pilot.job.shell import Shell
from jss.pilot.messages import Run
from jss.pilot.mpi.installations import job_path
from muster.files.landing import Landed, Lander, Replaceable
from muster.files.manifest import decode, encode

if TYPE_CHECKING:
    from jss.pilot.container.command import Container

BROKER_INFO = ".BrokerInfo"
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND

_NOISE = re.compile(r"(PWD|OLDPWD|SHLVL|_)$|SSH_|MUSTER_PILOT_")
_ALLOCATION = re.compile(
    r"(?!SLURM_CONF$)(SLURM|SLURMD|SRUN|SBATCH|PBS|LSB|PMI|PMIX|_CONDOR|_CHIRP)_|(JOB_ID|PE_HOSTFILE)$"
)
"""What the batch system says of the pilot's own allocation. It would mislead a job, and above all its MPI."""


def site_environment() -> dict[str, str]:
    """The variables that the pilot was started with, before Python added its own."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in pairs if name and not _NOISE.match(name)}


class Workspace:
    """`scratch` is the job's folder unless it has one of its own; private files lie beside it."""

    def __init__(self, order: Run, scratch: Scratch, site: dict[str, str]) -> None:
        site = _with_home(site, decode(order.home))
        self._temporary = scratch.temporary()
        self._order = order
        self.scratch = scratch
        self.rank_environments: dict[int, dict[str, str]] = {}
        """The variables that differ between ranks."""
        self.write_error: OSError | None = None
        """Why the pilot could not pass on something that the job printed."""
        self.container: Container | None = None
        """For a job with an image, once that is ready."""
        self._site = site
        self._locate()

    def fall_back_to_scratch(self) -> None:
        """For a job that cannot run in place after all."""
        vars(self._order).update(self._order.fallback)
        self._locate()

    def _locate(self) -> None:
        order, site, scratch = self._order, self._site, self.scratch
        order.argv = list(map(decode, order.argv))
        self.rank_input = order.stdin or os.devnull
        """The path that rank 0 reads."""
        self.folder = scratch.path
        if order.folder:
            named_folder = os.path.expanduser(
                re.sub("^~(/+|$)", "", Template(decode(order.folder)).safe_substitute(site))
            )
            self.folder = os.path.join(site.get("HOME", "/"), named_folder)
        self.environment = _environment(
            order, site | {"TMPDIR": self._temporary}, {"PWD": self.folder, "MUSTER_SCRATCH": scratch.path}
        )
        self.bash = Shell(scratch, self.environment)
        named = (order.stdout, order.stderr) if order.part == 0 else (None, None)
        if order.renames:  # From the start, as jobs that share the folder may differ only in these names.
            final = Renaming(order.renames, order.outputs)
            named = (named[0] and final(named[0]), named[1] and final(named[1]))
        out, err = (
            os.path.normpath(os.path.join(self.folder, name)) if name else self.private(suffix)
            for name, suffix in zip(named, STREAMS)
        )
        # Opened here, these names would stand for the pilot's own streams.
        if err == "/dev/stderr":
            err = self.private(STREAMS[1])
        if out in ("/dev/stdout", "/dev/stderr"):
            out = err if out == "/dev/stderr" and err != "/dev/stdout" else self.private(STREAMS[0])
        if err == "/dev/stdout":
            err = out
        self.streams = [out, "" if err == out else err]

    @property
    def named_streams(self) -> dict[str, str]:
        """The paths of the streams, by the names that the job gave them."""
        named = zip((self._order.stdout, self._order.stderr), self.streams) if self._order.part == 0 else ()
        return {os.path.normpath(name): path or self.streams[0] for name, path in named if name}

    def input_lander(self) -> Lander:
        order = self._order
        return Lander(self.folder, order.label, Replaceable(), umask=order.umask, displace=True, durable=False)

    def claim_streams(self) -> list[Landed]:
        """Choose the files of streams that go outside the scratch folder. Returns those that got another name."""
        order, claimed = self._order, []
        if not order.replaceable:
            return []
        for index, path in enumerate(self.streams):
            is_private = self.scratch.holds(path) or path.startswith(f"{self.scratch.path}/")
            if path and not is_private and (os.path.isfile(path) or not os.path.exists(path)):
                folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)
                lander = Lander(folder, order.label, order.replaceable, umask=order.umask, durable=False)
                claimed.append(lander.claim(encode(name)))
                self.streams[index] = claimed[-1].path
        return [each for each in claimed if each.is_beside]

    def private(self, suffix: str) -> str:
        return self.scratch.private(suffix)

    def create(self) -> None:
        self.scratch.make()
        if self._order.folder:
            os.makedirs(self.folder, exist_ok=True)
        for name, text in self._order.scratch_files.items():
            with open(os.path.join(self.scratch.path, name), "w", encoding="utf-8") as file:
                file.write(text)
        if self._order.program:
            self._write_program()
        if self._order.broker_info:
            # A folder of the job's own choosing may be other jobs' too.
            path = self.private("BrokerInfo") if self._order.folder else os.path.join(self.folder, BROKER_INFO)
            with open(path, "w", encoding="utf-8") as file:
                file.write(self._order.broker_info)
            self.environment.update(dict.fromkeys(("GLITE_WMS_RB_BROKERINFO", "EDG_WL_RB_BROKERINFO"), path))

    def _write_program(self) -> None:
        """Its interpreter is called by name, as the scratch folder's disk may not allow a program to be run."""
        path, text = self.private("program"), os.fsencode(decode(self._order.program))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
            file.write(text)
        self._order.argv[:1] = [*interpreter(text.partition(b"\n")[0]), path]

    def command(self) -> list[str]:
        """The final argv of the job's program. Call it last: a container gets the variables as they are now."""
        order = self._order
        argv = [order.image.entry_point, *order.argv] if order.image and order.image.entry_point else order.argv
        return self._contained(self.bash.around(order.script, argv) if order.script else argv)

    def shell_command(self, script: str) -> list[str]:
        """The final argv of its Prologue or Epilogue."""
        return self._contained(self.bash.argv(script))

    def _contained(self, argv: list[str]) -> list[str]:
        if not self._order.image:
            return argv
        assert self.container
        return self.container.around(argv, self.environment, self.folder, self.scratch.path)

    def write_credential(self, variable: str, content: bytes) -> None:
        """Put a credential where the variable says. A job that reads it gets the old or the new, whole."""
        path = self.environment[variable] = self.private(variable)
        with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
        os.replace(f"{path}.new", path)

    def remove_credentials(self) -> None:
        for variable in self._order.credentials:
            with suppress(OSError):
                os.unlink(self.private(variable))

    @contextmanager
    def open_streams(self) -> Iterator[list[int]]:
        """Descriptors for an empty standard input, and for standard output and error."""
        descriptors = []
        try:
            for path in filter(None, self.streams):
                if self.scratch.holds(path):
                    descriptors.append(os.open(path, _WRITING, 0o666))
                else:
                    descriptors.append(streams.create(path, self._order.umask))
            yield [_empty_input(), descriptors[0], descriptors[-1]]
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    @contextmanager
    def open_input(self, name: str) -> Iterator[int]:
        # Without O_NONBLOCK, a named pipe would hold up the whole pilot.
        descriptor = os.open(os.path.join(self.folder, name), os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.set_blocking(descriptor, True)
            yield descriptor
        finally:
            os.close(descriptor)


@functools.cache
def _empty_input() -> int:
    return os.open(os.devnull, os.O_RDONLY)


def _with_home(site: dict[str, str], home: str) -> dict[str, str]:
    """A `HOME` that the site's `setup` chose stands. Another account's, as a direct job names, is not used."""
    if home not in ("", site.get("HOME")) and site.get("HOME") == os.environ.get("MUSTER_PILOT_HOME"):
        with suppress(OSError, ValueError):
            if os.stat(home).st_uid == os.getuid():
                return site | {"HOME": home}
    return site


@functools.cache
def _misleading(names: tuple[str, ...]) -> list[str]:
    return list(filter(_ALLOCATION.match, names))


def _environment(order: Run, site: dict[str, str], folders: dict[str, str]) -> dict[str, str]:
    """The job's own variables may refer to `folders`, which are not exported."""
    sizes = share.sizes(order)
    variables = share.thread_counts(order, site, int(sizes["MUSTER_CPUS"])) | site | sizes
    for name in _misleading(tuple(site)):
        del variables[name]
    variables["PATH"] = job_path(order, decode(order.path) or site.get("PATH", os.defpath), folders["MUSTER_SCRATCH"])
    for name, text in order.environment.items():
        text = decode(text)
        variables[name] = Template(text).safe_substitute(defaultdict(str, folders | variables)) if "$" in text else text
    variables.pop("MUSTER_MEMORY", None)  # A job that was submitted by another comes with that one's sizes.
    return variables | sizes
