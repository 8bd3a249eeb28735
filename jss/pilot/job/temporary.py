"""Jobs' `TMPDIR`s. They lie on the node's disk, outside the spool, and a note there tells how their paths begin."""

from __future__ import annotations

import os
from contextlib import suppress

from jss.pilot.process.tree import read

_NOTE = "temporary"


def choose_prefix(spool: str, site: dict[str, str]) -> str:
    """It is short, as the whole path of a Unix socket may have only 107 bytes."""
    places = (site.get("TMPDIR", ""), "/tmp")
    usable = (each for each in places if os.path.isabs(each) and os.access(f"{each}/", os.W_OK | os.X_OK))
    prefix = os.path.join(next(usable, spool), f"muster-{os.urandom(4).hex()}")
    with suppress(OSError), open(os.path.join(spool, _NOTE), "wb") as note:
        note.write(os.fsencode(f"{prefix}\0"))
    return prefix


def noted_prefix(spool: str) -> str:
    """Empty unless the note is whole."""
    return read(os.path.join(spool, _NOTE)).rpartition("\0")[0]


def remove_all(prefix: str) -> None:
    parent, start = os.path.split(prefix)
    if not start:  # Every name begins so.
        return
    with suppress(OSError):
        for path in (os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(start)):
            remove(path)


def remove(path: str) -> None:
    """Anyone may have made something of that name, in a folder such as /tmp."""
    with suppress(OSError):
        if os.lstat(path).st_uid != os.getuid():
            return
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        if os.listdir(path):
            from muster.files.landing import remove_tree  # A keeper is smaller without it.

            remove_tree(path)
        else:
            os.rmdir(path)
