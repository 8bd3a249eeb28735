"""A folder with all that staging by URL does not carry, and a way to compare it with its copy."""

import os
import stat

LATIN = os.fsdecode(b"caf\xe9")


def make_tree(top):
    for folder in ("empty", "private", "sub/deep"):
        (top / folder).mkdir(parents=True)
    names = [LATIN, "café", "two\nlines", " -a 'b' $c *", ".hidden", "private/key", "sub/deep/run"]
    for number, name in enumerate(names):
        (top / name).write_text(f"{number}\n")
    (top / "big").write_bytes(os.urandom(2_500_000))
    for name, target in {"best": "sub/deep/run", "latest": "sub", "dangling": f"gone/{LATIN}"}.items():
        (top / name).symlink_to(target)
    for name, mode in {"private/key": 0o600, "private": 0o700, "sub/deep/run": 0o750}.items():
        (top / name).chmod(mode)
    for number, path in enumerate(sorted(top.rglob("*"))):
        os.utime(path, ns=(0, 10**18 + number * 1_000_000_007), follow_symlinks=False)
    return top


def described(top):
    def state(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else None if path.is_dir() else hash(path.read_bytes())
        return stat.filemode(status.st_mode), status.st_mtime_ns, content

    return {str(path.relative_to(top)): state(path) for path in top.rglob("*")}
