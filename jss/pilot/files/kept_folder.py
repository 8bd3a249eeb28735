"""A folder of staged inputs that serves one job after another, and is put right in between.

While a job has it, it stands in the place of the job's scratch folder. Afterwards all that the job has touched is
moved to the real scratch folder, under the same paths, and the next job gets new copies of the inputs among that.

A name here is a decoded path in the folder, with no final slash. The folder's own is empty. Methods block on the disk.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from jss.pilot.files import watch
from jss.pilot.files.stamps import TICK, Stamp, stamp_of
from jss.pilot.messages import CHUNK, Input
from muster.files import manifest
from muster.files.landing import finish_folder, mode_of, remove_tree
from muster.files.manifest import decode, encode

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class KeptFolder:
    """To prepare it for a job, call `turn_to`, then `put` for each entry that that returns, and then `finish`."""

    def __init__(self, path: str, filesystem: watch.Filesystem, inotify: watch.Inotify) -> None:
        self.inputs: list[Input] = []
        self.stamps: dict[str, Stamp] = {}
        """Of what it holds, by the names of a manifest, as an `OutputFinder` takes them."""
        self.touched: list[str] | None = None
        """The names under which lies all that its last job made, changed or removed. None if that may be anything."""
        self._path = self._home = path
        self._aside = f"{path}.aside"
        self._filesystem = filesystem
        self._inotify = inotify
        self._watch: watch.Watch | None = None
        self._entries: dict[str, Input] = {}
        self._children: dict[str, set[str]] = {}
        """The names in each folder that it holds. A folder above an entry need not be an entry."""
        self._traits: dict[str, object] = {}
        self._lacking: dict[str, Input] = {}
        self._unfinished: set[str] = set()
        """Folders whose modes and times are yet to be set."""
        self._newest = self._settled = 0
        """The latest ctime in it, and a time of the filesystem's clock before its last job began."""
        self._newest_mtime = 0
        self._umask: int | None = None

    @property
    def is_watched(self) -> bool:
        return bool(self._watch and self._watch.is_whole)

    @property
    def has_changed(self) -> bool:
        """Whether it is known to have been touched while no job had it."""
        return bool(self._watch and self._watch.touched() != set())

    # Preparing.

    def turn_to(self, inputs: list[Input], gone: list[Input], added: list[Input], umask: int | None) -> list[Input]:
        """`gone` and `added` are how `inputs` differ from its own. Raises `OSError` if their names clash."""
        self.inputs, self._umask = inputs, umask
        if not self._children:
            os.mkdir(self._path)
            self._children[""] = set()
            self._traits[""] = _traits(self._path)
        names = [_name(each) for each in gone]
        for name in names:
            del self._entries[name]
            self._lacking.pop(name, None)
        for each in added:
            if (name := _name(each)) in self._entries or not manifest.stays_inside(each.name):
                raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), name)
            self._entries[name] = self._lacking[name] = each
        needed = {each[:-1] for name in self._lacking for each in manifest.parents(name)} if names else set()
        for name in sorted(names, reverse=True):
            self._remove(name, needed)
        lacking, self._lacking = list(self._lacking.values()), {}
        return lacking

    def _remove(self, name: str, needed: set[str]) -> None:
        """Remove what is no longer an entry, and the folders above that were there only for it."""
        while name:
            if self._children.get(name):
                if name not in self._entries or self._entries[name].mode is None:
                    raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), name)  # It would keep its old mode.
                return
            if name in self._children.get(parent := _parent(name), ()):
                self._open(parent)
                (os.rmdir if name in self._children else os.unlink)(f"{self._path}/{name}")
                self._forget(name)
            entry = self._entries.get(parent)
            if self._children.get(parent) or (manifest.is_folder(entry) if entry else parent in needed):
                return
            name = parent

    def put(self, entry: Input, content: str) -> None:
        name = _name(entry)
        if manifest.is_folder(entry):
            self._open(name, entry.mode)
            return
        self._open(parent := _parent(name))
        path = f"{self._path}/{name}"
        if entry.link:
            os.symlink(decode(entry.link), path)
        else:
            self._copy(entry, content, path)
        if entry.mtime is not None:
            os.utime(path, ns=(time.time_ns(), entry.mtime), follow_symlinks=False)
        self._children[parent].add(name)
        self.stamps[encode(name)] = stamp_of(status := os.lstat(path))
        self._newest = max(self._newest, status.st_ctime_ns)
        if status.st_mtime_ns <= time.time_ns():
            self._newest_mtime = max(self._newest_mtime, status.st_mtime_ns)
        if self._watch:
            self._watch.add(path, name, watch.FILE)

    def _copy(self, entry: Input, content: str, path: str) -> None:
        usual = (0o777 if entry.executable else 0o666) & ~(self._umask or 0)
        source = os.open(content, os.O_RDONLY)
        try:
            with open(os.open(path, _CREATING, usual if entry.mode is None else 0o600), "wb") as file:
                for _ in range(0, entry.size, CHUNK):
                    file.write(os.read(source, min(CHUNK, entry.size)))
                if file.tell() != entry.size:
                    raise OSError(errno.EIO, os.strerror(errno.EIO), content)
                if entry.mode is not None or self._umask is not None:
                    os.fchmod(file.fileno(), mode_of(entry, usual))
        finally:
            os.close(source)

    def _open(self, name: str, mode: int | None = None) -> None:
        """Have a folder there, and writable until `finish`."""
        if name in self._unfinished or not name:
            return
        path = f"{self._path}/{name}"
        if name not in self._children:
            self._open(_parent(name))
            os.mkdir(path, usual := 0o777 & ~(self._umask or 0) | stat.S_IRWXU)
            if mode is None and self._umask is not None:
                os.chmod(path, usual | os.stat(path).st_mode & stat.S_ISGID)
            self._children[name] = set()
            self._children[_parent(name)].add(name)
            if self._watch:
                self._watch.add(path, name, watch.DATED_FOLDER)
        elif (held := self.stamps[f"{encode(name)}/"][1]) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path, held | stat.S_IRWXU)
        self._unfinished.add(name)

    def finish(self, patience: float) -> None:
        """`patience` is how long it is worth waiting for the filesystem's clock to move on."""
        # With no watch, the last job may have changed the time of any folder.
        for name in sorted(self._unfinished if self._watch else self._children.keys() - {""}, reverse=True):
            path = f"{self._path}/{name}"
            if name in self._entries:
                finish_folder(path, self._entries[name])
            self.stamps[f"{encode(name)}/"], self._traits[name] = stamp_of(os.lstat(path)), _traits(path)
        self._unfinished.clear()
        if not self._watch and self._filesystem.is_local and self._inotify.has_room(len(self.stamps) + 1):
            self._begin_watch()
        deadline = time.monotonic() + (0 if self.is_watched else patience)
        while self._settled <= self._newest:
            os.utime(self._path)
            self._settled = os.lstat(self._path).st_ctime_ns
            if self._settled > self._newest or time.monotonic() >= deadline:
                break
            time.sleep(min(TICK, patience))

    @property
    def pause(self) -> float:
        """For how long a write might leave a file's time of modification as it is."""
        return min(self._newest_mtime / 1e9 + TICK - time.time(), TICK)

    def _begin_watch(self) -> None:
        self._watch = watch.Watch(self._inotify)
        self._watch.add(self._path, "", watch.FOLDER)
        for names in self._children.values():
            for name in names:
                events = watch.DATED_FOLDER if name in self._children else watch.FILE
                self._watch.add(f"{self._path}/{name}", name, events)

    # With a job.

    def lend(self, scratch: str) -> None:
        """What is in `scratch` stays there, and counts as the job's work."""
        if not self._children[""].isdisjoint(present := os.listdir(scratch)):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), scratch)
        os.rename(scratch, self._aside)
        try:
            os.rename(self._path, scratch)
        except OSError:
            os.rename(self._aside, scratch)
            raise
        self._path, self.touched = scratch, None
        self._ignore_own_changes()
        for name in present:
            os.rename(f"{self._aside}/{name}", f"{scratch}/{name}")

    def _ignore_own_changes(self) -> None:
        if self._watch:
            self._watch.touched()

    def inspect_watch(self) -> bool:
        """Set `touched` at once, if the watch can tell. Call this only when no process of the job is left."""
        if not self._watch or (names := self._watch.touched()) is None:
            return False
        self.touched = None if "" in names else _outermost(names)
        return True

    def inspect_files(self) -> None:
        """Set `touched` by a look at every file."""
        if self._watch:
            self._watch.close()
            self._watch = None
        with suppress(OSError):
            if self._filesystem.dates_changes and _traits(self._path) == self._traits[""]:
                self.touched = self._changes_in("")

    def _changes_in(self, folder: str) -> list[str]:
        listed = {f"{folder}/{each}" if folder else each for each in os.listdir(f"{self._path}/{folder}")}
        changes = list(listed ^ self._children[folder])
        for name in listed & self._children[folder]:
            try:
                if name not in self._children:
                    changes += [] if self._is_intact(name) else [name]
                elif _traits(f"{self._path}/{name}") == self._traits[name]:
                    changes += self._changes_in(name)
                else:
                    changes.append(name)
            except OSError:
                changes.append(name)
        return changes

    def _is_intact(self, name: str) -> bool:
        """A file that was made in the tick in which the job began may have been changed with no trace."""
        path = f"{self._path}/{name}"
        status = os.lstat(path) if self._entries[name].link else watch.fresh_status(path, os.O_NOFOLLOW)
        return stamp_of(status) == self.stamps[encode(name)] and status.st_ctime_ns < self._settled

    def take_back(self, results: Iterable[str]) -> bool:
        """Leave the job what it touched and the files at these paths, and return whether the rest could be kept.

        If not, the job keeps all. `OSError` means that its files may no longer be at their paths.
        """
        scratch, names = self._path, self._names_of(results)
        if self.touched is None or names is None:
            return False
        leaving, moves = _outermost({*self.touched, *names}), []
        try:
            for name in leaving:
                self._open(parent := _parent(name))
                if os.path.lexists(path := f"{scratch}/{name}"):
                    if parent:
                        os.makedirs(f"{self._aside}/{parent}", exist_ok=True)
                    os.rename(path, aside := f"{self._aside}/{name}")
                    moves.append((path, aside))
            for move in (scratch, self._home), (self._aside, scratch):
                os.rename(*move)
                moves.append(move)
        except OSError:
            for source, target in reversed(moves):
                os.rename(target, source)
            return False
        self._path = self._home
        for name in leaving:
            if name in self._children[_parent(name)]:
                self._forget(name)
        self._ignore_own_changes()
        return True

    def _names_of(self, paths: Iterable[str]) -> list[str] | None:
        """None if one is reached through a link, and so would be lost if only it were moved."""
        inside = [path for path in paths if path.startswith(f"{self._path}/")]
        folders = set(map(os.path.dirname, inside)) - {self._path}
        if any(map(os.path.islink, inside)) or any(os.path.realpath(each) != each for each in folders):
            return None
        return [path[len(self._path) + 1 :] for path in inside]

    def _forget(self, name: str) -> None:
        """It no longer holds this, or anything under it."""
        for child in list(self._children.get(name, ())):
            self._forget(child)
        is_folder = self._children.pop(name, None) is not None
        self._children[_parent(name)].remove(name)
        self.stamps.pop(encode(name) + ("/" if is_folder else ""), None)
        self._traits.pop(name, None)
        self._unfinished.discard(name)
        if name in self._entries:
            self._lacking[name] = self._entries[name]
        if self._watch:
            self._watch.remove(name)

    def discard(self) -> None:
        """If a job has it, it stays as that job's scratch folder."""
        if self._watch:
            self._watch.close()
        remove_tree(self._home)
        remove_tree(self._aside)


def _name(entry: Input) -> str:
    name = os.path.normpath(decode(entry.name))
    return "" if name == "." else name


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _outermost(names: set[str]) -> list[str]:
    return [name for name in names if "/" not in name or names.isdisjoint(each[:-1] for each in manifest.parents(name))]


def _traits(folder: str) -> object:
    """All of a folder that a new file in it does not change."""
    status, attributes = watch.fresh_status(folder, os.O_NOFOLLOW | os.O_DIRECTORY), {}
    with suppress(OSError):
        attributes = {name: os.getxattr(folder, name) for name in os.listxattr(folder)}
    return status.st_ino, status.st_mode, status.st_uid, status.st_gid, attributes
