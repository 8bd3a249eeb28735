"""The files of a version that has just been made."""

from __future__ import annotations

import os
import stat
from concurrent.futures import ThreadPoolExecutor

from muster.files import landing

_SYNCS_AT_ONCE = 16
"""They share a disk's commits, or a network's round trips."""


def seal(folder: str) -> int:
    """Sync all of it, so that a node's crash cannot leave a published version short. Returns its size in bytes."""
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
    return sum(sizes.values())
