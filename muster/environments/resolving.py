"""Making a recipe at submission: a trial resolution, and a copy of each package that is a file or a folder here."""

import hashlib
import os
import re
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from shutil import copyfile
from urllib.parse import unquote, urlsplit

import msgspec
import tomlkit
from msgspec.structs import replace
from packaging.version import Version

from jdl.urls import scrubbed
from muster.environments import indexes, installed
from muster.environments.indexes import Table
from muster.environments.reading import Requirements, read_text, read_toml
from muster.environments.recipe import CONSTRAINTS, LOCK, PROJECT, REQUIREMENTS, WHEELS, Recipe, UvFailed, run_uv
from muster.errors import InvalidJob
from muster.files import atomic

_OWN_PROJECT = {"name": "your-job", "version": "0"}


class Resolution:
    """`folder` is empty at first, and is left with the local packages in `WHEELS`. Its methods raise `UvFailed`."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self._folder = folder
        self._variables = variables
        (folder / WHEELS).mkdir()

    def of_requirements(self, wanted: Requirements, python: str, preferred: Mapping[str, Version]) -> Recipe:
        trial = self._recipe(wanted, wanted.sources, list(map(str, wanted.local)), [])
        packages = self._resolve(trial, python, installed.as_lock(preferred) if preferred else "")
        names, pinned = {}, []
        for package in packages:
            for path in _local_files(package, self._folder):
                copy, names[os.path.realpath(path)] = self._copy(path), package["name"]
                # One of several in a folder of wheels stays a choice among them, unless it suits every platform.
                if "wheels" not in package or (copy.endswith("-none-any.whl") and not package["wheels"][1:]):
                    pinned.append(f"{package['name']} @ file://${{PROJECT_ROOT}}/{copy}")
            if "vcs" in package:
                _pin_commit(wanted, package)
        local = [(names.get(os.path.realpath(each.path)), each) for each in wanted.local]
        lines = [f"{name}{each.extras} {each.marker}" for name, each in local if name]
        remote = {name: [each for each in given if "path" not in each] for name, given in wanted.sources.items()}
        recipe = self._recipe(wanted, {name: given for name, given in remote.items() if given}, lines, pinned)
        versions = {each["name"]: _version(each) for each in packages}
        binary = tuple(each["name"] for each in packages if "wheels" in each)
        return replace(recipe, versions=versions, binary=binary, options=("--find-links", WHEELS))

    def _recipe(self, wanted: Requirements, sources: Table, lines: list[str], constraints: list[str]) -> Recipe:
        project = _OWN_PROJECT | {"dependencies": wanted.dependencies}
        files = {
            PROJECT: tomlkit.dumps({"project": project, "tool": {"uv": wanted.settings | {"sources": sources}}}),
            REQUIREMENTS: "\n".join([*wanted.lines, *lines]),
            CONSTRAINTS: "\n".join([*wanted.constraints, *constraints]),
        }
        return Recipe(self._variables, {name: text for name, text in files.items() if text})

    def _resolve(self, trial: Recipe, python: str, preferred: str) -> list[Table]:
        """The same requirements keep the versions that they first got from an index, and then need no network."""
        inputs = [name for name in (PROJECT, REQUIREMENTS) if name in trial.files]
        command = ["pip", "compile", *inputs, *trial.write(self._folder), "--python-version", python, "-o", LOCK]

        def resolve(*options: str) -> list[Table]:
            if preferred:
                (self._folder / LOCK).write_text(preferred, "utf-8")
                with suppress(UvFailed):  # A preferred version may have only sources, which do not build.
                    return run(*options)
                (self._folder / LOCK).unlink(missing_ok=True)
            return run(*options)

        def run(*options: str) -> list[Table]:
            run_uv([*command, *options], self._folder, self._variables)
            return list(tomllib.loads((self._folder / LOCK).read_text("utf-8")).get("packages", []))

        if (kept := self._kept_versions(trial, python + preferred)).is_file():
            for options in (["--offline"], []):
                with suppress(UvFailed):
                    return resolve("--constraints", str(kept), *options)
        try:
            packages = resolve()
        except UvFailed as failure:
            try:  # What cannot be had for this machine may exist for a site's.
                packages = resolve("--universal", "--offline")
            except UvFailed:
                raise failure from None
        indexed = (each for each in packages if each.keys() & {"wheels", "sdist"} and "marker" not in each)
        remote = (each for each in indexed if not any(_local_files(each, self._folder)))
        with suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            with atomic.replacing(kept) as file:
                file.writelines(f"{each['name']}=={each['version']}\n".encode() for each in remote)
        return packages

    def _kept_versions(self, trial: Recipe, terms: str) -> Path:
        cache = self._variables.get("XDG_CACHE_HOME") or f"{self._variables.get('HOME', self._folder)}/.cache"
        return Path(cache, "muster", "versions", f"{digest_of(trial, terms)}.txt")

    def of_lock(self, path: Path, settings: Table, warn: Callable[[str], object]) -> Recipe:
        """A lock has the files for every platform, so nothing is resolved."""
        if path.name == "uv.lock":
            export = ["export", "--frozen", "--no-default-groups", "--output-file", str(self._folder / LOCK)]
            run_uv(export, path.parent, self._variables)
            if missing := _not_locked(path):
                warn(f"{path} lacks {', '.join(missing)}, which pyproject.toml requires; `uv lock` mends that")
        lock = read_toml(path, read_text(self._folder / LOCK if path.name == "uv.lock" else path))
        for package in lock.get("packages", ()):
            for entry in _entries(package):
                if local := _local_file(entry, path.parent, self._folder):
                    copy = self._copy(local)
                    if entry is package.get("directory"):
                        package["archive"] = package.pop("directory")
                    entry.clear()
                    entry |= {"path": copy, "hashes": {"sha256": atomic.sha256(self._folder / copy)}}
        project = tomlkit.dumps({"tool": {"uv": settings}})
        return Recipe(self._variables, {LOCK: tomlkit.dumps(lock), PROJECT: project})

    def _copy(self, path: Path) -> str:
        """A project's folder is built into a wheel. Returns the copy's path in the recipe's folder."""
        if not path.is_dir():
            copyfile(path, self._folder / WHEELS / path.name)
            return f"{WHEELS}/{path.name}"
        with tempfile.TemporaryDirectory(dir=self._folder) as built:
            # Built in place, a wheel by setuptools would also have whatever an earlier build left in build/.
            how = [] if _uses_setuptools(path) else ["--wheel"]
            run_uv(["build", *how, "--out-dir", built, str(path)], self._folder, self._variables)
            return self._copy(next(Path(built).glob("*.whl")))


def digest_of(recipe: Recipe, *more: object) -> str:
    """Of what decides which packages it gives: not of its credentials, nor of the submitter's `PATH`."""
    places = {name: value for name, value in recipe.variables.items() if indexes.CHOOSING.fullmatch(name)}
    texts = [(name, scrubbed(text)) for name, text in sorted((recipe.files | places).items())]
    return hashlib.sha256(msgspec.json.encode([texts, recipe.versions, more])).hexdigest()


def _pin_commit(wanted: Requirements, package: Table) -> None:
    """A branch may have moved on by the time that a site asks."""
    commit, path = package["vcs"]["commit-id"], re.escape(urlsplit(package["vcs"]["url"]).path)
    url = re.compile(rf"(git\+\S*?{path})(@[^\s#]+)?(?![^\s#])")
    for lines in (wanted.lines, wanted.dependencies):
        lines[:] = [url.sub(rf"\1@{commit}", line) for line in lines]
    for source in (each for each in wanted.sources.get(package["name"], ()) if "git" in each):
        source.pop("branch", source.pop("tag", None))
        source["rev"] = commit


def _version(package: Table) -> str:
    """What is at a URL may change while its version does not."""
    content = package.get("vcs", {}).get("commit-id") or package.get("archive", {}).get("hashes", {}).get("sha256")
    return str(content or package.get("version", ""))


def _entries(package: Table) -> Iterator[Table]:
    """Each of a package's files in a pylock.toml."""
    yield from [package[kind] for kind in ("directory", "archive", "sdist") if kind in package]
    yield from package.get("wheels", ())


def _local_files(package: Table, folder: Path) -> list[Path]:
    entries = package.get("wheels") or _entries(package)
    return [path for entry in entries if (path := _local_file(entry, folder))]


def _local_file(entry: Table, *folders: Path) -> Path | None:
    url = urlsplit(entry.get("url", ""))
    if (name := entry.get("path", unquote(url.path) if url.scheme == "file" else None)) is None:
        return None
    if not (path := next((each / name for each in folders if (each / name).exists()), None)):
        raise InvalidJob(f"the package {folders[0] / name} does not exist on this machine")
    return Path(os.path.abspath(path))


def _uses_setuptools(project: Path) -> bool:
    table = read_toml(file, read_text(file)) if (file := project / PROJECT).is_file() else {}
    return str(table.get("build-system", {}).get("build-backend", "setuptools")).startswith("setuptools")


def _not_locked(lock: Path) -> list[str]:
    """The dependencies that were added to a project after it was locked."""
    if not (file := lock.with_name(PROJECT)).is_file():
        return []
    locked = {each["name"] for each in read_toml(lock, read_text(lock)).get("package", ())}
    lines = read_toml(file, read_text(file)).get("project", {}).get("dependencies", ())
    names = (re.sub(r"[-_.]+", "-", found[0]).lower() for line in lines if (found := re.match(r"[\w.-]+", line)))
    return [name for name in names if name not in locked]
