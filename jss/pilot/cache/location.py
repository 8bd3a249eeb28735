"""Where a site's cache lies."""

from __future__ import annotations

import os
import pwd
import re
import stat
from contextlib import suppress

from jss.pilot.process.tree import read

PREFIX = "muster-cache-"
"""The user's number follows, as several users may have one `workdir`."""
_NODE_DISKS = ("/var/tmp", "/tmp")
_LEAST_ROOM = 2 << 30


def root_in(workdir: str) -> str:
    return os.path.join(workdir, f"{PREFIX}{os.getuid()}")


def is_private(root: str) -> bool:
    """Jobs run what the cache holds, so nobody else may have made it, or be able to write there."""
    try:
        status = os.lstat(root)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022


def choose_root(spool: str, site: dict[str, str]) -> str:
    """The first that will do, from the most widely shared place to the pilot's own folder."""
    workdir = os.path.dirname(spool)
    scratch = site.get("_CONDOR_SCRATCH_DIR")
    is_passing = scratch and os.path.realpath(scratch) == os.path.realpath(workdir)
    disks = filter(_suits, _NODE_DISKS) if is_passing and _runs_as_owner(site) else ()
    for root in map(root_in, (*disks, workdir)):
        with suppress(OSError):
            os.mkdir(root, 0o700)
        if is_private(root):
            return root
    return root_in(spool)


def _runs_as_owner(site: dict[str, str]) -> bool:
    """A pool may run everybody's jobs under one account, such as `nobody`. Nothing of that account's is private."""
    owner = re.search(r'(?mi)^Owner *= *"(.*)"$', read(site.get("_CONDOR_JOB_AD", "")))
    try:
        return owner is not None and pwd.getpwnam(owner[1]).pw_uid == os.getuid()
    except KeyError:
        return False


def _suits(disk: str) -> bool:
    try:
        status = os.statvfs(disk)
    except OSError:
        return False
    has_room = status.f_bavail * status.f_frsize >= _LEAST_ROOM or is_private(root_in(disk))
    return has_room and not status.f_flag & (os.ST_NOEXEC | os.ST_RDONLY)
