"""A cache's folders, and the steps by which pilots on many nodes agree about them.

Each try at making an entry is a *version*, with a name that is never used again. In `KIND/KEY/`:

    VERSION/                the content
    VERSION.json            its `Facts`
    making/VERSION/PILOT    the claim to make it
    VERSION.holds/PILOT     who uses it. This folder is the claim, renamed, so it exists only for a whole version

There are no locks. Each step is one `rename`, `rmdir` or creation, which the file server decides: a folder cannot be
renamed over, or removed, while it holds anything, and nothing can be put in one that has been removed. So a maker that
was given up for dead, and wakes, writes only to its own version, and cannot publish it.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from muster.files import landing

KINDS = ("environments", "pythons", "images", "files")
_MAKING, _HOLDS, _DRAFT, _FACTS = "making", ".holds", ".draft", ".json"
_NEEDED_BY = "for="
_ABSENT = (errno.ENOENT, errno.ESTALE)
_OCCUPIED = (errno.ENOTEMPTY, errno.EEXIST)


def names(folder: str) -> list[str]:
    """Unlike a look at one name, a listing is never answered from an NFS client's memory."""
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        if error.errno in (*_ABSENT, errno.ENOTDIR):
            return []
        raise


def _create(path: str) -> bool:
    """False if its folder has gone."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    except OSError as error:
        if error.errno in _ABSENT:
            return False
        raise
    return True


def _remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True


class Facts(NamedTuple):
    label: str = ""
    size: int = 0
    files: int = 0
    needs: Sequence[str] = ()
    """The paths of other versions, from the cache's root."""


class Key(NamedTuple):
    root: str
    kind: str
    digest: str

    @property
    def folder(self) -> str:
        return os.path.join(*self)

    def whole(self) -> list[Version]:
        return [Version(self, name.removesuffix(_HOLDS)) for name in names(self.folder) if name.endswith(_HOLDS)]

    def claimed(self) -> list[Version]:
        return [Version(self, name) for name in names(os.path.join(self.folder, _MAKING))]

    def abandoned(self) -> list[Version]:
        """Versions that have left something behind. They are looked for in the order in which a version moves."""
        traces = [name for name in names(self.folder) if name != _MAKING and not name.endswith(_DRAFT)]
        versions = {Version(self, name.partition(".")[0]) for name in traces}
        return sorted(versions - set(self.claimed()) - set(self.whole()))

    def claim(self, holder: str) -> Version | None:
        """None if another has the claim, or something else came between."""
        version = Version(self, os.urandom(5).hex())
        try:
            os.makedirs(os.path.join(version.draft, version.name))
            _create(os.path.join(version.draft, version.name, holder))
            os.rename(version.draft, os.path.join(self.folder, _MAKING))
        except OSError as error:
            landing.remove_tree(version.draft)
            if error.errno not in (*_ABSENT, *_OCCUPIED):
                raise
        return version if holder in names(version.claim) else None  # NFS may repeat a rename, which then fails.

    def remove_drafts(self) -> None:
        """Those of pilots that died while they claimed. One that is alive gets no claim, and tries again."""
        for name in names(self.folder):
            if name.endswith(_DRAFT):
                with suppress(OSError):  # Renamed first, so that nothing is removed from what has become the claim.
                    os.rename(os.path.join(self.folder, name), os.path.join(self.folder, os.urandom(5).hex()))

    def tidy(self) -> None:
        _remove_if_empty(os.path.join(self.folder, _MAKING))
        _remove_if_empty(self.folder)


class Version(NamedTuple):
    key: Key
    name: str

    @classmethod
    def at(cls, path: str) -> Version:
        root, kind, digest, name = path.rsplit("/", 3)
        return cls(Key(root, kind, digest), name)

    @property
    def path(self) -> str:
        return os.path.join(self.key.folder, self.name)

    @property
    def draft(self) -> str:
        return self.path + _DRAFT

    @property
    def claim(self) -> str:
        return os.path.join(self.key.folder, _MAKING, self.name)

    @property
    def holds(self) -> str:
        return self.path + _HOLDS

    @property
    def facts_file(self) -> str:
        return self.path + _FACTS

    @property
    def as_holder(self) -> str:
        """The name under which it holds the entries that it needs."""
        return _NEEDED_BY + "=".join((self.key.kind, self.key.digest, self.name))

    def dependant(self, holder: str) -> Version | None:
        """The version that a holder of this one stands for, unless it is a pilot."""
        if not holder.startswith(_NEEDED_BY) or len(parts := holder.split("=")) != 4:
            return None
        return Version(Key(self.key.root, parts[1], parts[2]), parts[3])

    def exists(self) -> bool:
        return self in self.key.claimed() or self in self.key.whole()

    def describe(self, facts: Facts) -> None:
        with open(self.facts_file, "w") as file:
            json.dump(facts._asdict(), file)
            file.flush()
            os.fsync(file.fileno())

    def facts(self) -> Facts:
        try:
            with open(self.facts_file) as file:
                stored = json.load(file)
            return Facts(*(stored[name] for name in Facts._fields))
        except (OSError, ValueError, KeyError, TypeError):
            return Facts()

    def publish(self) -> bool:
        """False if the claim has been taken away."""
        try:
            os.rename(self.claim, self.holds)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
        return self in self.key.whole()

    def hold(self, holder: str) -> bool:
        """False if it has been evicted."""
        return _create(os.path.join(self.holds, holder))

    def let_go(self, holder: str) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self.holds, holder))

    def revoke_claim(self) -> None:
        for holder in names(self.claim):
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self.claim, holder))
        _remove_if_empty(self.claim)

    def evict(self) -> bool:
        """False if anybody holds it. Its content is then for `erase`."""
        return _remove_if_empty(self.holds)

    def erase(self) -> None:
        """Only for a version that no longer exists, which it then never will."""
        with suppress(OSError):
            os.chmod(self.path, 0o700)
        landing.remove_tree(self.path)
        with suppress(OSError):
            os.unlink(self.facts_file)
        self.key.tidy()


def keys(root: str) -> Iterator[Key]:
    return (Key(root, kind, digest) for kind in KINDS for digest in names(os.path.join(root, kind)))
