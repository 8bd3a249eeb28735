"""The code that goes with calls: the worker, and the modules of the user's own that they import, at any remove."""

import ast
import hashlib
import importlib.util
import io
import os
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from muster.errors import InvalidJob, describe

_WORKER = ("muster_worker", "cloudpickle")
_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = os.path.dirname(os.__file__) + "/"
_CODE = (".py", ".so")
_LARGEST_DATA, _LARGEST_PROJECT, _MOST_FILES = 10 << 20, 256 << 20, 20_000
_QUICK_LOOK, _SHARE_OF_TIME = 0.002, 0.1
"""The most that is spent on looking for edits in a large project."""
_MAIN = """\
import os, sys
if sys.version_info[:2] != {version}:
    sys.exit("the calls need Python %d.%d, as where they were made, but %s is %d.%d" % (
        {version} + (sys.executable,) + sys.version_info[:2]))
from muster_worker.serving import serve
serve()
os._exit(0)
"""

_Stamps = dict[str, tuple[str, int, int]]
"""By its name in the archive: each file's path, size and time."""


@cache
def worker_archive() -> bytes:
    contents = {name: Path(path).read_bytes() for top in _WORKER for name, (path, *_) in _files_of(top, False).items()}
    return _archive(contents | {"__main__.py": _MAIN.format(version=sys.version_info[:2]).encode()})


@dataclass(frozen=True, slots=True)
class _Module:
    """A top-level one, or a package."""

    stamps: _Stamps
    contents: dict[str, bytes]
    digest: str
    """Comments and layout do not count."""
    imports: frozenset[str]


class Project:
    """It only grows, so that functions which need different modules can share their interpreters."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self.archive = b""
        self._warn = warn
        self._own: dict[str, _Module] = {}
        self._archived: dict[str, _Stamps] = {}
        self._digests: dict[frozenset[str], str] = {}
        self._others = {"", "__main__", *_WORKER}
        self._absent: set[str] = set()
        """Not found, or installed and not loaded. Either may be otherwise by the next look."""
        self._left_out: set[str] = set()
        self._look_at = 0.0

    def include(self, names: frozenset[str]) -> str:
        """Bring the archive up to date. Returns a digest of the modules that these names lead to."""
        try:
            if time.monotonic() >= self._look_at:
                self._look_for_edits()
            if names not in self._digests:
                reached = self._reach(names)
                self._reach(self._archived)
                self._pack()
                self._digests[names] = "".join(self._own[name].digest for name in sorted(reached))
        except OSError as error:
            raise InvalidJob(f"cannot read the module {describe(error)}") from None
        return self._digests[names]

    def _look_for_edits(self) -> None:
        began = time.monotonic()
        known: dict[str, _Stamps] = {name: {} for name in self._absent}
        known |= {name: each.stamps for name, each in self._own.items()}
        for name in [name for name, stamps in known.items() if stamps != self._stamps(name)]:
            self._own.pop(name, None)
            self._absent.discard(name)
            self._digests.clear()
        took = time.monotonic() - began
        self._look_at = began + took / _SHARE_OF_TIME if took > _QUICK_LOOK else 0

    def _pack(self) -> None:
        if (present := {name: each.stamps for name, each in self._own.items()}) != self._archived:
            self.archive = _archive({name: text for each in self._own.values() for name, text in each.contents.items()})
            self._archived = present

    def _reach(self, names: Iterable[str]) -> set[str]:
        reached, due = set[str](), set(names) - self._others
        while due:
            if (name := due.pop()) in self._own or (name not in self._absent and self._read(name)):
                reached.add(name)
                due |= self._own[name].imports - self._others - reached
        return reached

    def _read(self, name: str) -> bool:
        if not (stamps := self._stamps(name)):
            (self._others if name in sys.modules else self._absent).add(name)
            return False
        contents = {each: Path(path).read_bytes() for each, (path, *_) in stamps.items()}
        trees = {each: tree for each, source in contents.items() if each.endswith(".py") and (tree := _parse(source))}
        meaning = contents | {each: ast.dump(tree).encode() for each, tree in trees.items()}
        digest = hashlib.sha256(_archive(meaning, zipfile.ZIP_STORED)).hexdigest()
        self._own[name] = _Module(stamps, contents, digest, frozenset().union(*map(_imports, trees.values())))
        return True

    def _stamps(self, name: str) -> _Stamps:
        stamps = _files_of(name, only_own=True)
        for each, (path, size, _) in list(stamps.items()):
            if size > _LARGEST_DATA and not each.endswith(_CODE):
                del stamps[each]
                if path not in self._left_out:
                    self._left_out.add(path)
                    self._warn(f"{path} is over {_LARGEST_DATA >> 20} MB, so it is not sent with its package")
        if len(stamps) > _MOST_FILES or sum(size for _, size, _ in stamps.values()) > _LARGEST_PROJECT:
            limits = f"{_MOST_FILES:,} files or {_LARGEST_PROJECT >> 20} MB"
            raise InvalidJob(f"your package {name} has over {limits}; move its data out, and send that with inputs=")
        return stamps


def _files_of(name: str, only_own: bool) -> _Stamps:
    """Any folder beside a script can be imported, so one with no `__init__.py` gives only its code."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # It was made by hand.
        return {}
    if not spec:
        return {}
    places = list(spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))
    found = {}
    for place in (each for each in places if not (only_own and _is_installed(each))):
        is_package = spec.submodule_search_locations is not None
        for each, path in _walk(name, place) if is_package else [(os.path.basename(place), place)]:
            with suppress(FileNotFoundError):  # A broken link.
                if spec.has_location or path.endswith(_CODE):
                    status = os.stat(path)
                    found[each] = path, status.st_size, status.st_ctime_ns
            if len(found) > _MOST_FILES:
                return found
    return found


def _is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or bool(_INSTALLED.intersection(path.split("/")))


def _walk(name: str, top: str) -> Iterator[tuple[str, str]]:
    for folder, folders, files in os.walk(top):
        folders[:] = [each for each in folders if each[0] != "." and each != "__pycache__"]
        for each in files:
            if each[0] != "." and os.path.isfile(path := f"{folder}/{each}"):
                yield name + path[len(top) :], path


def _parse(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # Whoever imports it will hear of that.
        return None


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _archive(contents: Mapping[str, bytes], compression: int = zipfile.ZIP_DEFLATED) -> bytes:
    """The same files give the same bytes."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in sorted(contents):
            archive.writestr(zipfile.ZipInfo(name), contents[name], compression)
    return packed.getvalue()
