"""Inputs in a folder that is not a job's own, which one member of a group has checked for the next ones.

What was found holds for as long as a watch reports nothing. A program that keeps a file mapped can change it with no
report, and so can a mount, so it also holds only for a short while.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Container

from jss.pilot.files import in_place, watch
from jss.pilot.files.in_place import Stamp
from jss.pilot.files.stage_in import difference
from jss.pilot.messages import Input, Run
from muster.files import manifest

_SHORTEST_LIFE, _LONGEST_LIFE = 1.0, 60.0
_LIFE_PER_COST = 20
"""So checking takes no more than a twentieth of the time."""


class KnownInputs:
    """Call `begin` before the first look at the inputs, and `confirm` if they were found in order."""

    def __init__(self, order: Run, folder: str, inotify: watch.Inotify) -> None:
        self.stamps: dict[str, Stamp] = {}
        self._order, self._folder = order, folder
        self._watch = watch.Watch(inotify)
        self._names: dict[str, str] = {}
        """The inputs' names, by their paths."""
        self._folders: set[str] = set()
        """The paths of the folders that are watched."""
        self._anchors: dict[str, tuple[int, int] | None] = {}
        """What the paths led to which could come to lead elsewhere with no report."""
        self._not_executable: list[Input] = []
        self._touched: set[str] = set()
        self._began, self._expires = time.monotonic(), 0.0

    @property
    def has_expired(self) -> bool:
        return time.monotonic() >= self._expires

    def begin(self) -> None:
        """This blocks on the disk."""
        order = self._order
        for each in order.inputs:
            path = in_place.path_of(order, each, self._folder).rstrip("/").removesuffix("/.")
            self._folders.add(path if manifest.is_folder(each) else os.path.dirname(path))
            if self._names.setdefault(path, each.name) != each.name:
                self.close()
            if each.executable and not os.access(path, os.X_OK):
                self._not_executable.append(each)
        local_devices: set[int] = set()
        for path in sorted(self._folders.union(self._names)):  # A folder is watched before what it holds.
            if self._watch.is_whole:
                self._add(path, local_devices)

    def _add(self, path: str, local_devices: set[int]) -> None:
        try:
            status, real = os.lstat(path), path
        except OSError:
            self._anchors[path] = None
            return
        device = status.st_dev
        if os.path.dirname(path) not in self._folders or stat.S_ISLNK(status.st_mode):
            self._anchors[path] = _target(path)
            if target := self._anchors[path]:
                device, real = target[0], os.path.realpath(path)
        if device in local_devices or watch.filesystem(real).is_local:
            local_devices.add(device)
            self._watch.add(real, path, watch.FOLDER if path in self._folders else watch.FILE)
        else:
            self.close()

    def confirm(self, stamps: dict[str, Stamp]) -> None:
        self.stamps, now = stamps, time.monotonic()
        self._expires = now + min(max(_LIFE_PER_COST * (now - self._began), _SHORTEST_LIFE), _LONGEST_LIFE)

    def compare(self, order: Run, folder: str) -> tuple[set[str], list[Input]] | None:
        """The names of the inputs that a job does not share, and those of its own that it must check by itself.

        None if it must check them all.
        """
        if (folder, order.in_place, order.group) != (self._folder, self._order.in_place, self._order.group):
            return None
        gone, added = difference(self._order.inputs, order.inputs)
        names, known = {each.name for each in gone}, manifest.by_name(self._order.inputs)
        for each in (*gone, *added) if order.in_place else ():
            if (parent := in_place.parent_of(each)) in known and parent not in names and known[parent].source != "":
                return None  # Whether that folder is as submitted depends on it.
        if 2 * len(gone) > len(known) or not self.holds(names):
            return None
        return names, [each for each in self._not_executable if each.name not in names] + added

    def holds(self, but_for: Container[str]) -> bool:
        if self.has_expired or (paths := self._watch.touched()) is None:
            return False
        for path in paths:
            if path in self._names or path in self._folders:
                self._touched.add(self._names.get(path, ""))
            elif self._order.in_place and (parent := self._names.get(os.path.dirname(path))):
                self._touched.add(parent)
        is_quiet = all(name in but_for for name in self._touched)
        return is_quiet and all(_target(path) == target for path, target in self._anchors.items())

    def close(self) -> None:
        self._watch.close()


def _target(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
