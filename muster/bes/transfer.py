"""How one job's files get from this machine to an endpoint and back, with their links, modes, times and names.

Inputs are staged one by one, with a script that restores the rest. Outputs are fetched from an endpoint that keeps
them. Any other is made to send an archive, or on Windows plain files.
"""

import dataclasses
import os
import posixpath
import re
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from jdl import JobDescription, Reading
from jdl.errors import Source
from jdl.jsdl.portable import portable
from muster.bes import scripts
from muster.bes.activities import Activity, ActivityState, ActivityStatus, FactoryAttributes
from muster.bes.client import BESClient
from muster.bes.outputs import Received, kept_at
from muster.bes.staging import Share
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.delivery import Outputs
from muster.files.manifest import decode, encode, shown
from muster.messages.work import InputFile
from muster.submission.inputs import Sandbox

PATTERN = re.compile(r"[*?[]")
INBOX = "out"
"""The subfolder for what the endpoint sends."""
_CODES = re.compile(rb"^([0-9]{1,3}) ([0-9]{1,3})$", re.MULTILINE)


class Transfer(Struct, kw_only=True):
    """The plan for one job's files. It can be stored, and gives the same URLs again. Names and paths are encoded."""

    folder: str
    """A folder on this machine, for this transfer alone."""
    tag: str
    sources: dict[str, str] = {}
    """The path of each file that the endpoint fetches, by its name there."""
    stdin: str = ""
    """The name in `sources` that holds the standard input, if the job knows it by another."""
    kept: list[str] = []
    """Outputs that are fetched from the endpoint."""
    sent: list[str] = []
    """Outputs that the endpoint sends one by one."""
    packed: list[str] = []
    """Outputs that the endpoint sends in the archive."""
    reports: bool = False
    """The job leaves its exit code in a file, since BES need not tell it."""

    def plan(self, job: JobDescription, inputs: Sandbox, outputs: Sequence[str], factory: FactoryAttributes) -> None:
        """`outputs` are the names and patterns that are to come here. Raises `InvalidJob` for what cannot travel."""
        outputs = list(dict.fromkeys(outputs))
        self._plan_inputs(job, inputs, factory.is_windows)
        if factory.keeps_outputs:
            self.kept = outputs
        elif factory.is_windows:
            if many := next((each for each in outputs if each == "." or PATTERN.search(each)), ""):
                what = "the files that a job does not name" if many == "." else f"the files that fit {many}"
                raise InvalidJob(f"a Windows endpoint cannot send {what}; name each output")
            self.sent = outputs
        elif outputs or self.sources:
            self.packed = [each for each in outputs if each not in streams_of(job)]
            self.sent = [*(each for each in outputs if each not in self.packed), f"{self.stem}.code"]
            if self.packed:
                self.sent.append(f"{self.stem}.tar")
            self.reports = True

    @property
    def stem(self) -> str:
        """The prefix of the transfer's own files in the job's folder."""
        return f".muster-job-{self.tag}"

    @property
    def needs_staging(self) -> bool:
        return bool(self.sources or self.sent)

    @property
    def inbox(self) -> Path:
        return Path(decode(self.folder), INBOX)

    # To the endpoint.

    def _plan_inputs(self, job: JobDescription, inputs: Sandbox, is_windows: bool) -> None:
        entries, staged_names = [], dict[str, str]()
        for name, path in inputs.paths.items():
            status = os.stat(path, follow_symlinks=name not in inputs.links)
            entries.append(entry := InputFile(name, "", 0, **manifest.attributes_at(str(path), status)))
            if manifest.is_file(entry):
                if not name.isprintable() or name != name.strip():  # XML would not carry it.
                    staged_names[name] = f"{self.stem}.in{len(staged_names)}"
                self.sources[staged_names.get(name, name)] = encode(str(path))
        stdin = manifest.Tree(entries).resolve(job.stdin) if job.stdin and job.stdin in inputs.paths else None
        self.stdin = staged_names.get(stdin, stdin) if stdin else ""
        if is_windows:
            if odd := next((each for each in manifest.leaves(entries) if each.name not in self.sources), None):
                what = f"the input {shown(decode(odd.name))!r}"
                raise InvalidJob(f"a Windows endpoint takes only files with plain names, and {what} is none")
        elif entries:
            script = Path(decode(self.folder), "in", "restore")
            script.parent.mkdir(parents=True, exist_ok=True)
            script.write_bytes(scripts.restore_script(entries, staged_names, self.tag, bool(job.working_directory)))
            self.sources[f"{self.stem}.sh"] = encode(str(script))

    def copy_inputs(self) -> None:
        """Copy the inputs, for an endpoint that may fetch them after their user has gone on to change them."""
        for number, (name, path) in enumerate(self.sources.items()):
            os.makedirs(f"{decode(self.folder)}/in", exist_ok=True)
            self.sources[name] = encode(shutil.copyfile(decode(path), f"{decode(self.folder)}/in/{number}"))

    def expose(self, job: JobDescription, share: Share | None) -> JobDescription:
        """`job` has only the inputs and outputs that have URLs of their own. `share` serves the rest."""
        sources = {share.offer(Path(decode(path))): name for name, path in self.sources.items()} if share else {}
        targets = dict(job.output_destinations)
        for number, name in enumerate(self.sent):
            assert share
            targets[f"./{name}" if name in targets else name] = share.expect(self.inbox / str(number))
        job = replace(
            job,
            stdin=self.stdin or job.stdin,
            input_sandbox=(*job.input_sandbox, *sources),
            input_names=job.input_names | sources,
            output_sandbox=tuple(dict.fromkeys((*targets, *self.kept))),
            output_destinations=targets,
        )
        lines = []
        if self.reports:  # The job's own shell text gets a shell of its own, where it may `cd`, `trap` and `exec`.
            job = portable(Reading(job, (), Source("", "the job"), {}))
            lines.append(
                scripts.exit_trap(self.stem, self.packed, streams_of(job), bool(job.working_directory), job.mpi)
            )
        if (script := f"{self.stem}.sh") in self.sources:
            lines.append(scripts.run_once(script))
        return replace(job, setup="\n".join(filter(None, (*lines, job.setup))))

    # Back from it.

    def collect(self, client: BESClient, activity: Activity, status: ActivityStatus) -> tuple[ActivityStatus, Outputs]:
        """The true status of an activity that has ended, and its outputs."""
        if self.kept:
            return status, kept_at(client, activity)
        received, problem = Received(), ""
        paths = {name: self.inbox / str(number) for number, name in enumerate(self.sent)}
        report, archive = (paths.pop(f"{self.stem}.{suffix}", None) for suffix in ("code", "tar"))
        codes = _codes(report) if report else []
        if archive:
            try:
                received.add_archive(archive)
                if not codes or codes[-1][1]:
                    problem = "some of its outputs could not be packed; its standard error names them"
            except (tarfile.TarError, FileNotFoundError):
                problem = "the archive of its outputs did not come back whole; it needs `tar` there"
        for name, path in paths.items():
            received.add(name, path)
        if report and status.state is ActivityState.FINISHED and not status.exit_code:
            code = max((code for code, _ in codes), default=status.exit_code)
            status = dataclasses.replace(status, exit_code=code)
            if code is None:
                problem = "it ended without an exit code"
            if problem and not code:
                status = dataclasses.replace(status, state=ActivityState.FAILED, reason=problem, exit_code=None)
        return status, received.outputs()

    def discard(self, keep_outputs: bool = False) -> None:
        shutil.rmtree(Path(decode(self.folder), "in"), ignore_errors=True)
        if not keep_outputs:
            shutil.rmtree(self.inbox, ignore_errors=True)


def streams_of(job: JobDescription) -> list[str]:
    """The files of the job's standard output and error that lie in its folder."""
    names = (posixpath.normpath(name) for name in (job.stdout, job.stderr) if name and manifest.stays_inside(name))
    return list(dict.fromkeys(names))


def _codes(report: Path) -> list[tuple[int, int]]:
    """For each process of the job, its exit code and that of `tar`."""
    with suppress(OSError), report.open("rb") as file:
        return [(int(code), int(packing)) for code, packing in _CODES.findall(file.read(manifest.CHUNK))]
    return []
