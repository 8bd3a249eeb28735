"""Backups of a home: taken while its daemons run, and restored without destroying what is there.

A backup's databases are copied at slightly different moments, and jobs have moved on since. So each is marked when it
is restored, and its owner recovers as it next opens it: see `Database.after_restore`.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from muster.errors import MusterError, Refused
from muster.files import atomic
from muster.home import SHARED_BROKER, Home
from muster.runtime import launcher, lock
from muster.storage import database, inventory, snapshot, wal_check
from muster.storage.inventory import PARTS, Part

_FORMAT = 1
_MANIFEST = "backup.json"


class Manifest(msgspec.Struct):
    format: int
    time: float
    parts: list[str]
    files: dict[str, str]
    """The SHA-256 of each file, by name."""


def databases(home: Home) -> list[str]:
    """The databases that the home has, in the order in which they are copied."""
    names = [name for part in PARTS.values() for name in part.databases]
    for name in names:
        inventory.refuse_if_lost(home.path / name)
    return [name for name in names if (home.path / name).exists()]


def check(home: Home) -> int:
    """Read every database whole. Returns how many there are."""
    if launcher.other_host(home):
        return 0
    with tempfile.TemporaryDirectory(prefix=".check-", dir=home.path) as folder:
        for name in (names := databases(home)):
            snapshot.take(home.path / name, Path(folder, "copy"))
    return len(names)


def take(home: Home, target: Path) -> Manifest:
    """`target` appears only once it is whole and on disk."""
    _require_this_host(home)
    if target.exists():
        raise Refused(f"{target} exists; name a new folder for each backup")
    if any(target.resolve().is_relative_to((home.path / name).resolve()) for name in _folders()):
        raise Refused(f"{target} is among the files to be copied; name a folder elsewhere")
    if not (parts := [name for name, part in PARTS.items() if _has(home.path, part)]):
        raise Refused(f"{home.path} holds nothing to back up")
    target.parent.mkdir(parents=True, exist_ok=True)
    began = time.time()
    with tempfile.TemporaryDirectory(prefix=".muster-", dir=target.parent) as scratch:
        (draft := Path(scratch, "backup")).mkdir(0o700)
        for name in databases(home):
            (draft / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            snapshot.take(home.path / name, draft / name)
        for part in PARTS.values():  # Files are stored before the rows that name them, so they are copied after.
            for name in (*part.sandboxes, *_others(home.path, part)):
                _copy(home.path / name, draft / name, name in part.sandboxes)
        digests = {str(path.relative_to(draft)): atomic.sha256(path) for path in _within(draft) if path.is_file()}
        manifest = Manifest(_FORMAT, began, parts, digests)
        (draft / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
        _sync_tree(draft)
        draft.rename(target)
    atomic.sync(target.parent)
    return manifest


def read_manifest(source: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((source / _MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError, UnicodeError):
        raise Refused(f"{source} is not a folder that `muster backup` made: it has no readable {_MANIFEST}") from None
    if manifest.format > _FORMAT or not PARTS.keys() >= set(manifest.parts):
        raise Refused(f"{source} was made by a newer Muster; upgrade this one to restore it")
    return manifest


def restore(home: Home, source: Path | None, names: Sequence[str]) -> Path | None:
    """Replace these parts of the home with a backup's, or with nothing. Returns where the old files went.

    This process keeps the daemons' locks for the rest of its life.
    """
    _require_this_host(home)
    home.create()
    parts = [PARTS[name] for name in names]
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=home.path) as folder:
        if source:
            _unpack(source, Path(folder), names)
        _stop_and_lock(home, parts)
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=home.path))
        # Everything is moved out first, so that a crash leaves a database missing, and never two that do not match.
        for part in parts:
            _set_aside(home.path, part, aside)
        for part in parts:
            _put_in_place(Path(folder), part, home.path, aside)
    with suppress(OSError):
        aside.rmdir()
    return aside if aside.exists() else None


def _unpack(source: Path, draft: Path, names: Sequence[str]) -> None:
    manifest = read_manifest(source)
    if absent := [name for name in names if name not in manifest.parts]:
        raise Refused(f"{source} has no {absent[0]} part; it has: {', '.join(manifest.parts)}")
    for name, digest in manifest.files.items():
        if not (source / name).is_file() or atomic.sha256(source / name) != digest:
            raise Refused(f"{source / name} is missing or has changed since the backup; nothing was restored")
    for part in (PARTS[name] for name in names):
        for name in (*part.databases, *part.sandboxes, *_others(source, part)):
            _copy(source / name, draft / name, name in part.sandboxes)
    _sync_tree(draft)


def _stop_and_lock(home: Home, parts: list[Part]) -> None:
    daemons = [home.path / name for part in parts for name in part.daemons]
    if PARTS["user"] in parts:
        home.down_marker.touch()
        launcher.stop(home)
    for folder in daemons:
        launcher.stop(Home(folder.parent), [folder.name])
    for folder in filter(Path.exists, daemons):
        if not lock.acquire(Home(folder.parent).lock(folder.name)):
            raise MusterError(f"the {folder.name} was started again; end whatever starts it, and repeat this")
    for path in (home.path / name for part in parts for name in part.databases):
        if path.exists() and snapshot.in_use(path):
            raise Refused(f"{path} is in use; stop the portal, and repeat this")


def _set_aside(home: Path, part: Part, aside: Path) -> None:
    logs = (str(wal_check.beside(Path(name))) for name in part.databases)
    for name in (*part.databases, *logs, *part.sandboxes):
        _move(home / name, aside / name)


def _put_in_place(draft: Path, part: Part, home: Path, aside: Path) -> None:
    # A key that was revoked since the backup must stay revoked, so only files that the home lacks are restored.
    for name in (*part.sandboxes, *_others(draft, part)):
        if not (home / name).exists():
            _move(draft / name, home / name)
    for name in reversed(part.databases):
        if (draft / name).exists():
            (home / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic.replacing(database.restore_marker(home / name), 0o600) as marker:
                marker.write(os.fsencode(aside / name))
            _move(draft / name, home / name)
        else:
            inventory.existence_marker(home / name).unlink(missing_ok=True)
            database.restore_marker(home / name).unlink(missing_ok=True)


def _require_this_host(home: Home) -> None:
    """Another host's view of files that are being written lags behind."""
    launcher.running(home, [*PARTS["user"].daemons, SHARED_BROKER])


def _folders() -> set[str]:
    patterns = (name for part in PARTS.values() for name in (*part.databases, *part.others))
    return {name.partition("/")[0] for name in patterns}


def _has(home: Path, part: Part) -> bool:
    own = set(_others(home, part)) - {"muster.toml"}
    return bool(own) or any((home / name).exists() for name in part.databases)


def _others(root: Path, part: Part) -> Iterator[str]:
    return (str(path.relative_to(root)) for pattern in part.others for path in sorted(root.glob(pattern)))


def _copy(source: Path, target: Path, keep_links: bool) -> None:
    """A file that is missing, or is purged meanwhile, is skipped."""
    with suppress(FileNotFoundError):
        if source.is_dir():
            target.mkdir(0o700, parents=True, exist_ok=True)
            for each in source.iterdir():
                if not (keep_links and each.is_symlink()):
                    _copy(each, target / each.name, keep_links)
                elif not os.path.lexists(target / each.name):  # Not followed: a job's link may lead anywhere.
                    shutil.copy2(each, target / each.name, follow_symlinks=False)
        elif source.is_file() and not target.exists():
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.copy2(source, target)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        shutil.move(source, target)
        atomic.sync(source.parent)
        atomic.sync(target.parent)


def _sync_tree(folder: Path) -> None:
    for path in (*_within(folder), folder):
        atomic.sync(path)


def _within(folder: Path) -> Iterator[Path]:
    """The files and folders below `folder`, without links."""
    return (path for path in folder.rglob("*") if not path.is_symlink())
