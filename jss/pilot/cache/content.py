"""A version's files: synced and measured when it is made, and counted again once a day."""

from __future__ import annotations

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

from jss.pilot.cache.layout import Version
from muster.files import landing

_SYNCS_AT_ONCE = 16
"""They share a disk's commits, or a network's round trips."""
_TRUSTED_FOR = 86400


def seal(folder: str) -> tuple[int, int]:
    """Sync all of it, so that a node's crash cannot leave a published version short. Returns its bytes and files."""
    paths, sizes = [folder], {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            status = os.lstat(path)
            sizes[status.st_ino] = status.st_size
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                paths.append(path)
    try:
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list(threads.map(landing.sync, paths))
    except RuntimeError:  # `ulimit -u` allows no more threads.
        for path in paths:
            landing.sync(path)
    return sum(sizes.values()), _count(folder)


def is_intact(version: Version) -> bool:
    """Centres purge their scratch disks of the files that nobody has read for weeks, one by one."""
    try:
        if time.time() - os.stat(version.facts_file).st_mtime < _TRUSTED_FOR:
            return True
    except FileNotFoundError:
        return False
    facts = version.facts()
    needs = [Version.at(os.path.join(version.key.root, each)) for each in facts.needs]
    if _count(version.path) < facts.files or not all(
        each.hold(version.as_holder) and is_intact(each) for each in needs
    ):
        return False
    os.utime(version.facts_file)
    return True


def _count(folder: str) -> int:
    """Python adds its compiled files as it runs."""
    return sum(len(files) for parent, _, files in os.walk(folder) if not parent.endswith("/__pycache__"))
