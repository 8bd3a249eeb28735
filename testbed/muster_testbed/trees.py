"""Folders as values that can be compared, and random ones. It runs at sites too, on a bare Python 3.9."""

from __future__ import annotations

import os
import random
import stat
from pathlib import Path

NAMES = [b"a", b"b.txt", b"two words", b"-n", b".hidden", b"caf\xe9", b"caf\xc3\xa9", b"caf\\xe9", b"new\nline", b"*"]
NAMES += [b"[x]", b"$HOME", b"'\"", b"\xf4\x8f\xbf\xa9", b"\xff\xfe", b"x" * 255]

Snapshot = dict[bytes, tuple[str, int, int, bytes]]
"""For each name in a folder, at any depth: its kind as `ls` shows it, its mode, its time, and its content or target."""


def snapshot(top: str | Path, only: str = "") -> Snapshot:
    """With `only`, nothing else in `top` is looked at."""
    found, root = {}, os.fsencode(top)
    for parent, folders, names in os.walk(root):
        if only and parent == root:
            folders[:], names = ([name for name in each if name == os.fsencode(only)] for each in (folders, names))
        for path in (os.path.join(parent, name) for name in folders + names):
            status = os.lstat(path)
            kind = stat.filemode(status.st_mode)[0]
            content = os.readlink(path) if kind == "l" else Path(os.fsdecode(path)).read_bytes() if kind == "-" else b""
            found[os.path.relpath(path, root)] = (kind, stat.S_IMODE(status.st_mode), status.st_mtime_ns, content)
    return found


def within(whole: Snapshot, name: str) -> Snapshot:
    """That entry, and all below it."""
    return {path: each for path, each in whole.items() if path.split(b"/")[0] == os.fsencode(name)}


def difference(wanted: Snapshot, found: Snapshot) -> str:
    """The first, in words; empty if there is none."""
    for path in sorted(wanted.keys() | found.keys()):
        name = repr(path.decode(errors="backslashreplace"))
        if path not in found or path not in wanted:
            return f"{name} is missing" if path in wanted else f"{name} should not be there"
        for index, what in enumerate(("kind", "mode", "time", "content")):
            if found[path][index] != wanted[path][index]:
                return f"{name} has another {what}"
    return ""


def grow(top: str | Path, dice: random.Random) -> None:
    """Make a tree. Its links lead within it, or nowhere."""
    root = os.fsencode(top)
    os.mkdir(root)
    paths: list[bytes] = []
    folders = [root]
    for _ in range(dice.randint(5, 14)):
        parent = dice.choice(folders)
        path, kind = os.path.join(parent, dice.choice(NAMES)), dice.choice("fffddll")
        if os.path.lexists(path):
            continue
        if kind == "f":
            Path(os.fsdecode(path)).write_bytes(dice.randbytes(dice.choice([0, 10, 3000])))
            os.chmod(path, dice.choice([0o600, 0o644, 0o400, 0o755, 0o666, 0o710]))
        elif kind == "d":
            os.mkdir(path)
            folders.append(path)
        else:
            near = os.path.relpath(dice.choice([root, *paths]), parent)
            os.symlink(dice.choice([near, near, b"nowhere\xe9", b"/no/where"]), path)
        paths.append(path)
    for path in folders[1:]:
        os.chmod(path, dice.choice([0o700, 0o755, 0o775, 0o555]))
    for path in paths:
        os.utime(path, ns=(0, dice.randrange(10**18, 15 * 10**17)), follow_symlinks=False)
