"""Taking a job's Python environment as it is now, to be kept with the job."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from muster.environments import indexes, installed, reading, script_block
from muster.environments.recipe import RECIPE, WHEELS, Recipe, UvFailed
from muster.environments.resolving import Resolution, digest_of
from muster.errors import InvalidJob, describe
from muster.files import atomic
from muster.files.manifest import encode
from muster.messages.work import InputFile, PythonEnvironment, PythonVersions

OWN_VERSION = f"3.{sys.version_info.minor}"
_MINORS, _PATCHES = range(8, 25), range(100)


class Snapshots:
    """Each file is read once. What must reach the JSS is added to `sources`, and lasts as long as this object."""

    def __init__(
        self, sources: dict[str, tuple[Path, int]], variables: Mapping[str, str], warn: Callable[[str], object]
    ) -> None:
        self._sources = sources
        self._environment = variables
        self._warn = warn
        self._folder = tempfile.TemporaryDirectory(prefix="muster-")
        self._taken: dict[tuple[Path | None, Path, str, bool], PythonEnvironment] = {}

    def take(self, path: Path | None, base: Path, version: str = "", *, like_ours: bool = False) -> PythonEnvironment:
        """Of a requirements file or a script, or with no packages. `version`, as 3.12, is the only one that will do.

        With no packages and our own version, our own interpreter is used wherever it is found.
        `like_ours` prefers the versions of packages that this process has, and warns of those that differ.
        """
        key = path and Path(os.path.abspath(base / path)), Path(os.path.abspath(base)), version, like_ours
        if key not in self._taken:
            try:
                self._taken[key] = self._take(*key)
            except UvFailed as failure:
                raise InvalidJob(f"{path}: its requirements cannot be met: {failure}") from None
            except OSError as error:
                raise InvalidJob(f"{path}: its packages cannot be copied: {describe(error)}") from None
        return self._taken[key]

    def _take(self, path: Path | None, base: Path, version: str, like_ours: bool) -> PythonEnvironment:
        folder = Path(tempfile.mkdtemp(dir=self._folder.name))
        variables = indexes.variables(self._environment, base)
        resolution, recipe = Resolution(folder, variables), Recipe(variables)
        wanted = self._read(path, base) if path else reading.Requirements()
        wanted.settings = indexes.from_pip(self._environment, wanted.settings, base) | wanted.settings
        versions = _versions(wanted.python, version, path)
        ours = installed.versions() if path and like_ours else {}
        if path and _is_lock(path):
            recipe = resolution.of_lock(path, wanted.settings, self._warn)
        elif wanted.lines or wanted.local or wanted.dependencies:
            minor, first, last = versions[0]
            python = f"3.{minor}.{min(max(sys.version_info.micro, first), last)}"
            recipe = resolution.of_requirements(wanted, python, ours)
        for difference in installed.differences(ours, recipe) if ours else ():
            self._warn(difference)
        (folder / RECIPE).write_bytes(msgspec.json.encode(recipe))
        files = tuple(self._file(folder, each) for each in (folder / RECIPE, *sorted((folder / WHEELS).iterdir())))
        key = digest_of(recipe, [(each.name, each.sha256) for each in files[1:]]) if recipe.files else ""
        interpreter = sys.executable if not path and version == OWN_VERSION else ""
        identity = _identity(interpreter) if interpreter else ()
        return PythonEnvironment(key, versions, files, encode(str(path or "")), version, encode(interpreter), identity)

    def _read(self, path: Path, base: Path) -> reading.Requirements:
        if not os.path.exists(path):
            raise InvalidJob(f"there is no file {path}; {reading.WANTS_A_FILE}")
        if path.is_dir():
            raise InvalidJob(f"{path} is a folder; name a requirements.txt, a pyproject.toml or a uv.lock in it")
        if _is_lock(path):
            python = reading.read_toml(path, reading.read_text(path)).get("requires-python", "")
            return reading.Requirements(settings=indexes.project_settings(path.parent), python=str(python))
        if path.suffix.lower() == ".toml":
            return reading.from_project(path)
        if path.suffix.lower() in (".yml", ".yaml", ".lock") or path.name in ("Pipfile", "setup.py", "setup.cfg"):
            raise InvalidJob(f"{path}: Muster reads a requirements.txt, a pyproject.toml or a uv.lock; export one")
        if not (script := script_block.head_of(path)):
            return reading.from_list(path, base, self._environment)
        try:
            if (block := script_block.block_in(script)) is None:
                raise InvalidJob(f'{path} has no "# /// script" block, so it names no requirements')
        except ValueError as error:
            raise InvalidJob(f"{path}:{error}") from None
        return reading.from_block(path, block)

    def _file(self, folder: Path, path: Path) -> InputFile:
        file = InputFile(str(path.relative_to(folder)), atomic.sha256(path), path.stat().st_size, source="")
        self._sources[file.sha256] = path, file.size
        return file


def _is_lock(path: Path) -> bool:
    return path.name == "uv.lock" or (path.name.startswith("pylock.") and path.suffix == ".toml")


def _identity(interpreter: str) -> tuple[int, ...]:
    """Another machine may have a Python at the same path, with other packages."""
    status = os.lstat(interpreter)
    return status.st_ino, status.st_ctime_ns


def _versions(required: str, only: str, path: Path | None) -> tuple[PythonVersions, ...]:
    """Ours, or the nearest to it, comes first. Unless the job says which it can do with, no other will do."""
    try:
        allowed = SpecifierSet(required)
    except InvalidSpecifier:
        raise InvalidJob(f'{path}: requires-python is {required!r}; write it as in ">=3.11"') from None
    ours, found = sys.version_info.minor, []
    for minor in [int(only[2:])] if only else _MINORS if required else [ours]:
        if patches := [patch for patch in _PATCHES if not required or f"3.{minor}.{patch}" in allowed]:
            found.append((minor, patches[0], patches[-1]))
    if not found:
        which = f"and the job must run on Python {only}" if only else f"which no Python from 3.{_MINORS[0]} on meets"
        raise InvalidJob(f'{path}: requires-python is "{required}", {which}')
    return tuple(sorted(found, key=lambda each: (abs(each[0] - ours), -each[0])))
