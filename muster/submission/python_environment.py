"""Which Python environment a job is to have: that of its `PythonRequirements`, or else that of its own script."""

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jdl import JobDescription, disk
from jdl.templates import MARK, as_glob
from muster.environments import script_block
from muster.errors import InvalidJob
from muster.files.manifest import decode, encode
from muster.messages.work import PythonEnvironment, Work
from muster.submission.members import every_input

if TYPE_CHECKING:
    from muster.environments.snapshot import Snapshots


class PythonEnvironments:
    """For one submission. What must reach the JSS is added to `sources`, and lasts as long as this object."""

    def __init__(
        self, sources: dict[str, tuple[Path, int]], variables: Mapping[str, str], warn: Callable[[str], object]
    ) -> None:
        self._arguments = sources, variables, warn
        self._heads: dict[Path, tuple[bool, bool]] = {}

    @cached_property
    def snapshots(self) -> "Snapshots":
        from muster.environments.snapshot import Snapshots  # Slow to import, and few jobs need it.

        return Snapshots(*self._arguments)

    def script_with_block(self, job: JobDescription, base: Path) -> str:
        """The path, as the job has it, of the script whose block it is to follow; empty if there is none."""
        script = _deciding_script(job)
        return script.word if script and self._look_at(base / script.word)[1] else ""

    def check_template(self, work: Work) -> None:
        """Members that share a template share its environment, so they cannot each follow their own script's block."""
        if not ((script := _deciding_script(work.description)) and MARK.search(script.word)):
            return
        names = as_glob(Path(script.word).name)
        for path in (Path(decode(file.path)) for file in every_input(work) if file.path):
            if fnmatchcase(path.name, names) and self._look_at(path)[1]:
                raise InvalidJob(
                    f'{path} has a "# /// script" block, but the members of this sweep run different scripts in one '
                    "environment; name that with --requirements, which may be one of the scripts"
                )

    def for_job(self, work: Work, paths: Mapping[str, Path], base: Path) -> Work:
        """`paths` are those of its inputs, by the names under which they arrive."""
        job = work.description
        if job.container_image or not (job.python_requirements or (_script(job) and not job.script)):
            return work
        self.check_template(work)
        script = None if job.script else _script(job)
        path = script and _sent_file(script.word, work, paths)
        is_python, has_block = self._look_at(path) if path else (False, False)
        if not (job.python_requirements or has_block):
            return work
        if script and script_block.is_python_by_path(script.word) and script.is_program:
            raise InvalidJob(
                f"{script.word} would run without the packages of {decode(job.python_requirements)}; "
                f"write {Path(script.word).name} with no folder, or leave the requirements out"
            )
        if script and not path:  # Its first line may name an interpreter by its path.
            is_python = "/" in script.word and script.word.endswith(".py")
        if disk.is_confined():
            what = "PythonRequirements" if job.python_requirements else 'a script with a "# /// script" block'
            raise InvalidJob(f"a job from the portal cannot have {what}; use `muster submit`")
        named = Path(disk.with_home(decode(job.python_requirements))) if job.python_requirements else path
        environment = self.snapshots.take(named, base, script_block.named_version(job.executable))
        return with_environment(work, replace(environment, runs_program=bool(script and script[1] and is_python)))

    def _look_at(self, path: Path) -> tuple[bool, bool]:
        """Whether it is a Python script, and whether it has a block."""
        if path not in self._heads:
            head = script_block.head_of(path)
            self._heads[path] = bool(head), bool(re.search(r"^# /// script *$", head, re.MULTILINE))
        return self._heads[path]


def with_environment(work: Work, environment: PythonEnvironment) -> Work:
    """Its description names the file too, so that it matches only the sites that can give it one."""
    name = work.description.python_requirements or environment.path or encode("python")
    return replace(work, python=environment, description=replace(work.description, python_requirements=name))


def _deciding_script(job: JobDescription) -> script_block.Script | None:
    """None if something else says what the job runs in."""
    return None if job.python_requirements or job.container_image or job.script else _script(job)


def _script(job: JobDescription) -> script_block.Script | None:
    words = [decode(job.executable), *map(decode, job.argv)]
    if job.arguments and job.executable.startswith("python"):
        with suppress(ValueError):
            words += shlex.split(job.arguments)
    return script_block.script_in(words)


def _sent_file(word: str, work: Work, paths: Mapping[str, Path]) -> Path | None:
    """Only a script that goes with the job is known to be the one that runs."""
    if not paths or (word.startswith("/") and not work.is_command):
        return None
    named = (path for path in paths.values() if word.startswith("/") and str(path) == word)
    name = Path(encode(word))
    return paths.get(str(name)) or next(named, None) or (paths.get(name.name) if not name.is_absolute() else None)
