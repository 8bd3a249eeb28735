"""Folders as values that can be compared, and random ones. As a script, it is the job of the tests that send them."""

import os
import random
import stat
import sys
from pathlib import Path

NAMES = [b"a", b"b.txt", b"two words", b"-n", b".hidden", b"caf\xe9", b"caf\xc3\xa9", b"caf\\xe9", b"new\nline", b"*"]
NAMES += [b"[x]", b"$HOME", b"'\"", b"\xf4\x8f\xbf\xa9", b"\xff\xfe", b"x" * 255]


def texts(top):
    return {str(path.relative_to(top)): path.read_text() for path in Path(top).rglob("*") if path.is_file()}


def snapshot(top):
    """For each name under `top`: its kind, its mode, its time, and its content or target."""
    found, top = {}, os.fsencode(top)
    for parent, folders, names in os.walk(top):
        for path in (os.path.join(parent, name) for name in folders + names):
            status = os.lstat(path)
            kind = stat.filemode(status.st_mode)[0]
            content = os.readlink(path) if kind == "l" else Path(os.fsdecode(path)).read_bytes() if kind == "-" else b""
            found[os.path.relpath(path, top)] = (kind, stat.S_IMODE(status.st_mode), status.st_mtime_ns, content)
    return found


def grow(top, dice):
    """Make a tree. Its links lead within it, or nowhere."""
    top = os.fsencode(top)
    os.mkdir(top)
    paths, folders = [], [top]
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
            near = os.path.relpath(dice.choice([top, *paths]), parent)
            os.symlink(dice.choice([near, near, b"nowhere\xe9", b"/no/where"]), path)
        paths.append(path)
    for path in folders[1:]:
        os.chmod(path, dice.choice([0o700, 0o755, 0o775, 0o555]))
    for path in paths:
        os.utime(path, ns=(0, dice.randrange(10**18, 15 * 10**17)), follow_symlinks=False)


if __name__ == "__main__":
    print(ascii(snapshot("in")))
    grow("made", random.Random(sys.argv[1]))
    Path("result").write_text(sys.argv[1])
    print(ascii(snapshot("made")))
