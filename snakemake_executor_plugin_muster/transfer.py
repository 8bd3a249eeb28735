"""Jobs that do not share the workflow's folder: what is sent with them, and putting what they made in its place."""

import glob
import hashlib
import json
import os
import shutil
import stat
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from snakemake_interface_common.exceptions import WorkflowError

from snakemake_executor_plugin_muster import run_job
from snakemake_executor_plugin_muster.jobs import File, Job, flag, members
from snakemake_executor_plugin_muster.sources import absolute, config_files, find_sources, is_within


@dataclass(frozen=True)
class Delivery:
    """Muster delivers to a folder apart, since Snakemake replaces outputs by other rules than Muster's own."""

    folder: Path
    outputs: dict[str, File]
    """By their names in `folder`, each after those that it was made from."""
    logs: dict[str, File]

    def install(self, succeeded: bool, keep_incomplete: bool) -> None:
        wanted = self.logs | self.outputs if succeeded or keep_incomplete else self.logs
        arrived = {name: file for name, file in wanted.items() if os.path.lexists(self.folder / name)}
        if succeeded and (missing := [str(file) for name, file in self.outputs.items() if name not in arrived]):
            raise WorkflowError(f"it ended well, but {missing[0]} did not come back")
        for name in sorted(arrived):
            if os.path.lexists(self.folder / name):  # A log may have moved with its folder.
                _replace(self.folder / name, absolute(arrived[name]))
        if succeeded:
            for file in self.outputs.values():
                file.touch()  # The site's clock may be behind ours.
        shutil.rmtree(self.folder, ignore_errors=True)


class Packed(NamedTuple):
    program: list[str]
    """By the names that its files have at the site."""
    fields: dict[str, Any]
    """Those of its `Command`, with `Transfer.top` as the folder of the submission."""
    sent: dict[str, Any]
    """What `run_job` needs to know."""
    delivery: Delivery


class Transfer:
    """A job's scratch folder stands for `top`, the nearest folder above all the workflow's files."""

    def __init__(self, workflow: Any, named_sources: list[str], tmpdir: Path) -> None:
        self._workflow, self._tmpdir = workflow, tmpdir
        self._snakefile = str(workflow.main_snakefile)
        self._homes = [Path.cwd(), Path(workflow.workdir_init)]
        if os.path.exists(self._snakefile):
            self._homes.append(absolute(self._snakefile).parent)
        sources = find_sources(workflow, named_sources, self._homes)
        relative = (file for job in workflow.dag.jobs for file in (*job.input, *job.products()))
        above = (absolute(file).parent for file in relative if file.startswith("../"))
        self.top = Path(os.path.commonpath([*self._homes, *above, *sources]))
        with zipfile.ZipFile(tmpdir / "sources.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for path in sorted(sources):
                archive.write(path, self._name(path))
        self._surveyed = -1

    def source_arguments(self) -> list[str]:
        """They follow Snakemake's own, which they override."""
        words = ["--directory", "."]
        if os.path.exists(self._snakefile):
            words += ["--snakefile", os.path.relpath(self._snakefile)]
        if files := config_files(self._workflow):
            words += ["--configfiles", *map(os.path.relpath, files)]
        return words

    def pack(self, job: Job, program: list[Path], folder: Path) -> Packed:
        """`program` has the files that its Python is to be given, and `folder` is for this job alone."""
        self._workflow.async_run(_check_protected(job))
        self._survey()
        unneeded = set(self._workflow.dag.get_unneeded_temp_files(job)) if job.is_group() else set()
        made = [file for each in members(job) for file in each.products(include_logfiles=False)]
        kept = [file for file in made if not (flag(file, "pipe", "service", "nodelocal") or file in unneeded)]
        delivery = Delivery(folder / "outputs", self._coming_back(kept), self._coming_back(job.log))
        words = list(map(self._name, program))
        sources, names = self._name(self._tmpdir / "sources.zip"), self._name(self._names)
        inputs = dict.fromkeys([*words, sources, names, *self._inputs(job, set(made))])
        outputs = list(delivery.outputs | delivery.logs) or words[-1:]  # With none, all that it wrote would come back.
        fields = {
            "inputs": [f"./{name}" for name in inputs],
            "outputs": list(map(glob.escape, outputs)),
            "dir": delivery.folder,
        }
        expected = {run_job.job_key(each): run_job.input_names(each) for each in members(job)}
        sent = {"sources": sources, "names": names, "folder": self._name("."), "inputs": expected}
        return Packed([f"./{word}" for word in words], fields, sent, delivery)

    def _survey(self) -> None:
        """List the workflow's raw data and its finished checkpoints, at first and whenever one has finished."""
        dag, finished = self._workflow.dag, self._workflow.checkpoints.created_output
        if self._surveyed == len(finished):
            return
        self._surveyed = len(finished)
        self._checkpoints = [job for job in dag.jobs if job.is_checkpoint and finished.issuperset(job.output)]
        made = {file for job in dag.jobs for file in job.products()}
        raw = {file for job in dag.jobs for file in job.input if file not in made and self._travels(file)}
        listing = json.dumps(sorted(self._name(file) for file in raw if absolute(file).is_relative_to(self.top)))
        self._names = self._tmpdir / f"names-{hashlib.sha256(listing.encode()).hexdigest()[:16]}.json"
        self._names.write_text(listing)

    def _inputs(self, job: Job, made: set[File]) -> Iterator[str]:
        for each in members(job):
            files = [file for file in each.input if file not in made]
            files += [file for file in each.output if flag(file, "update") and os.path.exists(file)]
            if each.is_updated:  # Its input functions look at checkpoints' outputs.
                related = (other for other in self._checkpoints if _agree(each.wildcards_dict, other.wildcards_dict))
                files += [file for other in related for file in other.output if os.path.exists(file)]
            yield from (self._name(file) for file in files if self._travels(file))

    def _coming_back(self, files: list[File]) -> dict[str, File]:
        for file in files:
            if not (file.is_storage or self._travels(file)):
                raise WorkflowError(
                    f"{file} is outside the workflow's folder, so it could not be brought back; use a relative path"
                )
        return {self._name(file): file for file in files if not file.is_storage}

    def _travels(self, file: File) -> bool:
        """An absolute path outside the workflow's folders means that path at the site."""
        if file.is_storage or flag(file, "sourcecache_entry"):
            return False
        return not os.path.isabs(file) or is_within(absolute(file), self._homes)

    def _name(self, path: str | Path) -> str:
        if not absolute(path).is_relative_to(self.top):
            raise WorkflowError(f"{path} lies above {self.top}, and became known only after the workflow had started")
        return os.path.relpath(path, self.top)


async def _check_protected(job: Job) -> None:
    for each in members(job):
        await each.check_protected_output()


def _agree(ours: dict[str, str], theirs: dict[str, str]) -> bool:
    return all(theirs.get(name, value) == value for name, value in ours.items())


def _replace(new: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = new.lstat().st_mode
    if path.is_dir() and not path.is_symlink():
        if stat.S_ISDIR(mode):
            shutil.rmtree(path)
        else:
            path.rmdir()  # As in Snakemake, only a `directory()` replaces a folder that holds something.
    else:
        path.unlink(missing_ok=True)
    if stat.S_ISDIR(mode):
        new.chmod(mode | stat.S_IWUSR)  # A protected folder could not be moved.
    shutil.move(new, path)
    if stat.S_ISDIR(mode):
        path.chmod(mode)
