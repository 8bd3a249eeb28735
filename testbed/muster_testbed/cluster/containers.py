"""Apptainer from conda-forge, and a small image for it. Each is fetched when first asked for, and needs no cluster."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from muster_testbed.cluster import cache, debian
from muster_testbed.cluster.tools import call

APPTAINER = cache.FOLDER / "apptainer"
_BUSYBOX = cache.FOLDER / "busybox"

SETUP = f"export PATH=$PATH:{APPTAINER}/bin"
"""What a centre's module for it would do."""
IMAGE = _BUSYBOX / "image"
"""A folder with BusyBox and nothing else, not even bash. The account can read it on every host of a cluster."""


def missing() -> str:
    """What this machine lacks for them, or nothing."""
    is_there = cache.complete(APPTAINER) and cache.complete(_BUSYBOX)
    return (
        "" if is_there or (os.geteuid() == 0 and shutil.which("micromamba")) else "root and micromamba, for Apptainer"
    )


def fill() -> None:
    cache.make(APPTAINER, partial(cache.conda, package="apptainer=1.4"))
    cache.make(_BUSYBOX, _busybox)


def _busybox(_: Path) -> None:
    (programs := IMAGE / "bin").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        debian.unpack(root := Path(scratch, "root"), "bookworm", "busybox-static")
        shutil.copy(root / "bin/busybox", programs)
    for name in set(call(programs / "busybox", "--list").split()) - {"busybox"}:
        (programs / name).symlink_to("busybox")
    for name in ("dev", "etc", "proc", "sys", "tmp"):
        (IMAGE / name).mkdir()
