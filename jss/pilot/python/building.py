"""Filling an entry of the site's cache with an interpreter, or with a virtual environment. These functions block."""

from __future__ import annotations

import os
import re
import stat
import tarfile
import threading
from contextlib import suppress

from jss.pilot.errors import SoftwareError
from jss.pilot.python.interpreters import Interpreter, output_of

COMPILED = "compiled.txt"
"""In an archive of packages: the libraries that were compiled on the user's machine, and may not load here."""
_BYTECODE = "__pycache__"
_LACKING = re.compile(r"^\s*(\S+) => not found|version `(\S+)' not found", re.MULTILINE)


def unpack(archive: str, folder: str, stop: threading.Event) -> None:
    with tarfile.open(archive, "r:gz") as packed:
        packed.extraction_filter = lambda member, _: member  # The JSS made it, and an old Python has no filters.
        for member in packed:
            if stop.is_set():
                return
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
            packed.extract(member, folder)
    os.unlink(archive)


def make_virtual(folder: str, base: Interpreter) -> None:
    """As `venv` does, which some systems leave out."""
    name = f"python3.{base.minor}"
    for inner in ("bin", f"lib/{name}/site-packages"):
        os.makedirs(os.path.join(folder, inner), exist_ok=True)
    links = {"bin/python": base.path, "bin/python3": "python", f"bin/{name}": "python", "lib64": "lib"}
    for link, target in links.items():
        if not os.path.lexists(path := os.path.join(folder, link)):
            os.symlink(target, path)
    settings = f"home = {os.path.dirname(base.path)}\ninclude-system-site-packages = false\nversion = {base.version}\n"
    with open(os.path.join(folder, "pyvenv.cfg"), "wb") as file:
        file.write(os.fsencode(settings))


def check_libraries(folder: str, site: dict[str, str]) -> None:
    if not os.path.exists(listing := os.path.join(folder, COMPILED)):
        return
    with open(listing, encoding="utf-8") as file:
        libraries = file.read().splitlines()
    own = {name for _, _, names in os.walk(folder) for name in names}  # Their packages load these first.
    for library in libraries:
        found = _LACKING.finditer(output_of(["ldd", os.path.join(folder, library)], site))
        if lacking := sorted({each[1] or each[2] for each in found} - own):
            raise SoftwareError(
                f"{library.partition('site-packages/')[2] or library} was compiled on your machine, and needs "
                f"{', '.join(lacking)}, which this site lacks; require a manylinux wheel of that package"
            )


def protect(folder: str, stop: threading.Event) -> None:
    """Make it read-only, so that no job changes it for the others. Python can still keep the code that it compiles."""
    for parent, _, files in os.walk(folder, topdown=False):
        if stop.is_set():
            return
        if os.path.basename(parent) == _BYTECODE:
            continue
        if any(name.endswith(".py") for name in files):
            os.makedirs(os.path.join(parent, _BYTECODE), exist_ok=True)
        for path in (*(os.path.join(parent, name) for name in files), parent):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                with suppress(OSError):  # Some filesystems have no modes.
                    os.chmod(path, stat.S_IMODE(mode) & ~0o222)
