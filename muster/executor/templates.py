"""From an executor's options to the `Work` that its calls share."""

import dataclasses
import difflib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import jdl
from muster.client.client import Client
from muster.environments import script_block
from muster.environments.snapshot import OWN_VERSION
from muster.errors import InvalidJob
from muster.executor.fingerprint import fingerprint
from muster.files import manifest
from muster.messages.agent import Admission, Admit
from muster.messages.work import Work
from muster.submission import inputs, upload
from muster.submission.command import Command
from muster.submission.python_environment import with_environment

_TRUSTED_FOR = 12 * 3600.0
"""The JSS keeps for a day an input that no job needs."""
_FOR_MANY = "use `map`"
_REFUSED = {
    **dict.fromkeys(("array", "each", "csv", "decimal_comma", "commands"), _FOR_MANY),
    **dict.fromkeys(("argv", "mpi", "interactive", "terminal", "stdin"), "submit a `muster.Command` for that"),
}
_ELSEWHERE = {
    **dict.fromkeys(("mem", "mem_gb"), 'memory="4G"'),
    **dict.fromkeys(("time", "timeout_min", "walltime"), 'wall_time="2h"'),
    **dict.fromkeys(("partition", "queue", "slurm_partition"), 'set={"Partitions": ["gpu"]}'),
    **dict.fromkeys(("cores", "cpus_per_task"), "cpus"),
    "env": "environment",
    "max_workers": "max_running",
}
"""What other executors call our options."""


class Template:
    """It is read when it is first needed, and again whenever its files have changed."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        known = {each.name for each in dataclasses.fields(Command)}
        for name in options:
            if name not in known:
                raise TypeError(f"an executor has no option {name!r}; {_advice(name, sorted(known - {*_REFUSED}))}")
            if name in _REFUSED:
                raise InvalidJob(f"an executor's calls cannot have `{name}`; {_REFUSED[name]}")
        if isinstance(listed := options.get("requirements"), list | tuple):
            self._folder = tempfile.TemporaryDirectory(prefix="muster-")
            (path := Path(self._folder.name, "executor.txt")).write_text("".join(f"{each}\n" for each in listed))
            options = {**options, "requirements": path}
        self.command = Command(["python3"], **options)
        self.identity = b""
        """A digest of all that may bear on a call's result. Its resources and sites do not."""
        self.version = 0
        self.base = Path.cwd()
        self.folder = self.base / (self.command.dir or ".")
        """Where the files that its calls write are to go."""
        self._read_at = 0.0
        self._work: Work | None = None
        self._stamps: list[tuple[Path, int, int]] = []

    def work(self, client: Client, warn: Callable[[str], object]) -> Work:
        stamps = list(self._input_stamps()) if self.command.inputs or self.command.requirements else []
        if not self._work or stamps != self._stamps or time.time() - self._read_at > _TRUSTED_FOR:
            self._work, self._stamps = self._read(client, warn), stamps
            self.version, self._read_at = self.version + 1, time.time()
        return self._work

    def _input_stamps(self) -> Iterator[tuple[Path, int, int]]:
        entries = [each for each in self.command.inputs if not jdl.is_url(each)]
        entries += [os.fspath(self.command.requirements)] if self.command.requirements else []
        for top in (path for entry in entries for path in inputs.expand(entry, self.base)):
            for path in (top, *top.rglob("*")):
                if path.is_file():
                    yield path, (status := path.stat()).st_size, status.st_ctime_ns

    def _read(self, client: Client, warn: Callable[[str], object]) -> Work:
        command, preparation = self.command, client.preparation(self.base)
        work = preparation.work(dataclasses.replace(command, requirements=None, max_running=None))
        assert isinstance(work, Work)
        job = work.description
        source = command.requirements or (None if job.container_image else _script_with_block())
        if source and job.container_image:
            raise InvalidJob("give either `image` or `requirements`; an image must have its packages itself")
        if source or not (job.container_image or job.setup):
            path = Path(source) if source else None
            snapshot = preparation.pythons.snapshots.take(path, self.base, OWN_VERSION, like_ours=True)
            work = with_environment(work, snapshot)
        work = replace(work, description=replace(work.description, gives_up=True), in_scratch=command.cwd is None)
        for warning in preparation.warnings:
            warn(warning)
        self.identity = _identity(work, self.folder if command.dir or command.outputs else None)
        for warning in filter(None, client.ask(Admit([replace(work.description, name="a call")], Admission.MATCHED))):
            warn(warning)
        [sent] = upload.send_inputs([work], preparation.sources, lambda request, continued=False: client.ask(request))
        assert isinstance(sent, Work)
        return sent


def _advice(wrong: str, known: list[str]) -> str:
    meant = _ELSEWHERE.get(wrong) or next(iter(difflib.get_close_matches(wrong, known, 1)), "")
    return f"did you mean {meant}?" if meant else f"it has {', '.join(known)}"


def _script_with_block() -> str | None:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    is_named = script and os.path.isfile(script) and "# /// script" in script_block.head_of(Path(script))
    return os.path.abspath(script) if script and is_named else None


def _identity(work: Work, folder: Path | None) -> bytes:
    """Of requirements and of an image's tag, what the user wrote: a new release must not make every call anew."""
    job, path = work.description, work.python and work.python.path
    files = [(each.name, manifest.identity(each)) for each in work.inputs]
    text = Path(manifest.decode(path)).read_bytes() if path else b""
    requirements = script_block.block_in(script) if path and (script := script_block.head_of(Path(path))) else text
    software = requirements, job.container_image, work.image and work.image.sha256, job.setup, job.environment
    folders = job.working_directory, job.output_sandbox, folder
    others = job.input_sandbox, job.input_data, [(each.job, each.until) for each in work.after]
    return fingerprint((files, software, folders, others))
