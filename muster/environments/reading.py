"""Reading what a job requires from a requirements.txt, a pyproject.toml or a script's block."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from jdl.text import decode, plain_lines
from jdl.urls import scrubbed
from muster.environments import indexes
from muster.environments.indexes import Table
from muster.errors import InvalidJob, describe

WANTS_A_FILE = "give the requirements as a file that lists the packages, such as a requirements.txt"
_LARGEST = 16 << 20
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_HASHES = re.compile(r"\s--hash\b")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_PATH = re.compile(r"(?:[\w.-]+(?P<named>\[[^]]*\])? ?@ ?)?(?P<path>[^;[]+)(?P<extras>\[[^]]*\])? ?(?P<marker>;.*)?")
_LOOKS_LIKE_PATH = re.compile(r"file:|[.~/]|[^:]*(/|\.(whl|zip|tar\.gz)$)")
_PLACES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_KEPT = ("--no-index", "--no-binary", "--only-binary")


class LocalPackage(NamedTuple):
    """A folder or an archive of the submitter's, whose name is yet to be learnt."""

    path: Path
    extras: str = ""
    marker: str = ""

    def __str__(self) -> str:
        return f"{self.path.as_uri()}{self.extras} {self.marker}"


@dataclass
class Requirements:
    lines: list[str] = field(default_factory=list)
    """Those of a requirements.txt that includes no other and names no local package."""
    local: list[LocalPackage] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    sources: Table = field(default_factory=dict)
    """These two are as in a pyproject.toml."""
    settings: Table = field(default_factory=dict)
    python: str = ""
    """Its `requires-python`."""


class _Project(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str = ""
    dynamic: list[str] = []


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise InvalidJob(f"cannot read the requirements {describe(error)}") from None
    if len(data) > _LARGEST:
        raise InvalidJob(f"{path} has over {_LARGEST >> 20} MB, so it is no list of requirements")
    return plain_lines(decode(data))


def read_toml(path: Path, text: str, what: str = "this") -> Table:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidJob(f"{path}: {what} is not valid TOML: {error}") from None


def from_block(path: Path, block: str) -> Requirements:
    table = read_toml(path, block, 'its "# /// script" block')
    return _from_tables(path, table, table)


def from_project(path: Path) -> Requirements:
    """A project that can be built is installed too, as `uv run` would."""
    whole = read_toml(path, read_text(path))
    if "project" not in whole and "build-system" not in whole:
        raise InvalidJob(f"{path} has no [project] table, so it names no requirements")
    found = _from_tables(path, whole.get("project", {}), whole)
    is_package = whole.get("tool", {}).get("uv", {}).get("package", "build-system" in whole)
    if is_package or "dependencies" in whole.get("project", {}).get("dynamic", ()):
        found.local.append(LocalPackage(path.parent))
    return found


def _from_tables(path: Path, table: Table, whole: Table) -> Requirements:
    try:
        project, own = msgspec.convert(table, _Project), whole.get("tool", {}).get("uv", {})
        settings = indexes.project_settings(path.parent) | indexes.portable(own, path.parent)
        found = Requirements(settings=settings, python=project.requires_python)
        for name, given in own.get("sources", {}).items():
            choices = given if isinstance(given, list) else [given]
            found.sources[name] = [_located_source(name, each, path) for each in choices]
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError) as error:
        raise InvalidJob(f"{path}: its dependencies or its settings for uv are malformed: {error}") from None
    for line in project.dependencies:
        if local := _local(line, [path.parent], str(path)):
            found.local.append(local)
        else:
            found.dependencies.append(_checked(line, str(path)))
    return found


def _located_source(name: str, source: Table, path: Path) -> Table:
    if source.get("workspace"):
        raise InvalidJob(f"{path}: {name} is a member of a workspace; run `uv lock`, and give its uv.lock instead")
    return source | {"path": os.path.abspath(path.parent / source["path"])} if "path" in source else source


def from_list(path: Path, base: Path, variables: Mapping[str, str]) -> Requirements:
    """A local package is looked for beside the file that names it, and then in `base`."""
    found = Requirements(settings=indexes.project_settings(path.parent))

    def read(file: Path, lines: list[str], within: tuple[str, ...]) -> None:
        if (real := os.path.realpath(file)) in within:
            raise InvalidJob(f"{file} includes itself")
        for where, written in _logical_lines(file):
            line = _VARIABLE.sub(lambda name: variables.get(name[1], name[0]), written)
            option, value = parts.groups() if (parts := _OPTION.fullmatch(line)) else ("", line)
            value = value.strip("\"'") if option else value
            if option in ("-r", "--requirement", "-c", "--constraint"):
                if not (included := file.parent / value).is_file():
                    raise InvalidJob(f"{where}: {scrubbed(value)} is not a file on this machine")
                read(included, found.constraints if option.lstrip("-")[0] == "c" else lines, (*within, real))
            elif option in _PLACES:
                folder = file.parent if (file.parent / value).exists() else base
                found.lines.append(f"{option} {indexes.located(value, folder)}")
            elif option in _KEPT:
                found.lines.append(line)
            elif option == "--pre":
                found.settings["prerelease"] = "allow"
            elif option == "--trusted-host":
                found.settings.setdefault("allow-insecure-host", []).append(value)
            elif option in ("", "-e", "--editable"):
                if lines is found.lines and (local := _local(value, [file.parent, base], where)):
                    found.local.append(local)
                else:
                    lines.append(_checked(value, where))
            elif option not in ("--prefer-binary", "--require-hashes"):  # Both are done anyway.
                raise InvalidJob(f"{where}: the option {option} is not supported; remove it")

    read(path, found.lines, ())
    return found


def _logical_lines(path: Path) -> Iterator[tuple[str, str]]:
    pending: list[str] = []
    for number, line in enumerate([*read_text(path).split("\n"), ""], 1):
        pending.append((text := _COMMENT.sub("", line).strip()).removesuffix("\\"))
        if not text.endswith("\\"):
            if whole := " ".join("".join(pending).split()):
                yield f"{path}:{number - len(pending) + 1}", whole
            pending = []


def _local(line: str, folders: list[Path], where: str) -> LocalPackage | None:
    parts = _PATH.fullmatch(_HASHES.split(line)[0])
    if not (parts and _LOOKS_LIKE_PATH.match(written := parts["path"].strip())):
        return None
    name = unquote(urlsplit(written).path) if written.startswith("file:") else os.path.expanduser(written)
    if not (path := next((each / name for each in folders if os.path.exists(each / name)), None)):
        raise InvalidJob(f"{where}: the package {name} does not exist on this machine")
    return LocalPackage(Path(os.path.abspath(path)), parts["named"] or parts["extras"] or "", parts["marker"] or "")


def _checked(line: str, where: str) -> str:
    try:
        if "://" not in line:
            Requirement(_HASHES.split(line)[0])
    except InvalidRequirement:
        raise InvalidJob(f"{where}: {line[:80]!r} is not a requirement; write one such as numpy>=2") from None
    return line
