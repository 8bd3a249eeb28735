"""Where an MPI is installed, and the `PATH` on which a job finds that MPI's compilers.

An MPI may share its folder with a Python, or with all of /usr/bin. So a job that would find another MPI's
commands gets a folder of small scripts that call the right ones, and the rest of its `PATH` keeps its order.
"""

from __future__ import annotations

import functools
import os
import shlex
import shutil
from contextlib import suppress
from zlib import crc32

from jss.pilot.messages import Run
from jss.pilot.process.spawning import which

TITLES = {"mpich": "MPICH", "openmpi": "Open MPI"}
PROXIES = {"mpich": ("hydra_pmi_proxy",), "openmpi": ("prted", "orted")}
LAUNCHER_NAMES = ("mpiexec", "mpirun")
_COMPILERS = ("mpicc", "mpicxx", "mpic++", "mpiCC", "mpifort", "mpif77", "mpif90")

# A job that calls mpiexec itself may run what it has just compiled, or a program of the MPI on its own PATH.
# The last two variables make a program of the wrong one fail, where it would start worlds of one rank.
_LAUNCHER = """\
for word; do
    program=$(command -v -- "$word") && ldd "$program" 2>/dev/null | grep -qE {libraries} && exec {ours} "$@"
done
PMI_FD=-2 OMPI_MCA_ess=^singleton exec {theirs} "$@"
"""
_LIBRARIES = {"mpich": r"libmpi(ch)?\.so\.12", "openmpi": r"libmpi\.so\.[2-9]0"}


def flavour_of(build: str) -> str:
    return build.partition(" ")[0]


def find_proxy(flavour: str, path: str) -> str:
    """The proxy of the first such MPI on `path`, or else on the pilot's own; empty if there is none."""
    folders = [folder for folder in f"{path}:{os.environ.get('PATH', '')}".split(":") if folder.startswith("/")]
    return next(filter(None, (proxy_in(folder, flavour) for folder in folders)), "")


def proxy_in(folder: str, flavour: str) -> str:
    """The folder may hold only a link to mpiexec."""
    places = (folder, os.path.dirname(os.path.realpath(os.path.join(folder, "mpiexec"))))
    paths = (os.path.join(place, name) for place in places for name in PROXIES[flavour])
    return next((path for path in paths if os.access(path, os.X_OK)), "")


def job_path(order: Run, path: str, scratch: str) -> str:
    """`path`, led by the commands of the job's MPI. For an ordinary job that is the site's default."""
    whole = ":".join(filter(None, (order.mpi_folder, path)))
    build, folder = next(iter(order.mpis.items()), ("", ""))
    # The second gives an MPI job the very commands that an ordinary job with that `path` has.
    for each in dict.fromkeys((whole, path)):
        if tools := tools_folder(flavour_of(build), folder, each, scratch):
            return f"{tools}:{whole}"
    return whole


def tools_folder(flavour: str, folder: str, path: str, scratch: str) -> str:
    """The folder of scripts, if one is needed. It outlives the pilot: build systems remember a compiler's path."""
    scripts, name = _scripts(flavour, folder, path)
    if not scripts:
        return ""
    spool = os.path.dirname(os.path.dirname(scratch))
    for parent in (os.path.dirname(spool), spool):
        with suppress(OSError):
            tools = os.path.join(parent, name)
            if not os.path.lexists(tools):
                _write(scripts, os.path.join(spool, f"{name}.new"), tools)
            if os.lstat(tools).st_uid == os.getuid():  # Others may be able to write in a `workdir`.
                return tools
    return ""


@functools.lru_cache(maxsize=64)
def _scripts(flavour: str, folder: str, path: str) -> tuple[dict[str, str], str]:
    """Scripts for the commands that `path` gets wrong, by name; and a name for their folder."""
    scripts = {}
    proxy = find_proxy(flavour, folder or path) if flavour in PROXIES else ""
    for name in (*_COMPILERS, *LAUNCHER_NAMES) if proxy else ():
        # Debian keeps both MPIs in /usr/bin, and tells their commands apart by a suffix.
        ours = which(f"{name}.{flavour}", place := {"PATH": os.path.dirname(proxy)}) or which(name, place)
        theirs = which(name, {"PATH": path})
        if not ours or (theirs and os.path.samefile(ours, theirs)):
            continue
        if theirs and name in LAUNCHER_NAMES:
            words = {"libraries": _LIBRARIES[flavour], "ours": ours, "theirs": theirs}
            scripts[name] = _LAUNCHER.format_map({key: shlex.quote(word) for key, word in words.items()})
        else:
            scripts[name] = f'exec {shlex.quote(ours)} "$@"\n'
    return scripts, f"mpi-{crc32(os.fsencode(repr((os.getuid(), scripts)))):08x}"


def write_script(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(os.fsencode(f"#!/bin/sh\n{text}"))


def _write(scripts: dict[str, str], draft: str, folder: str) -> None:
    os.makedirs(draft, 0o700, exist_ok=True)
    for name, text in scripts.items():
        write_script(os.path.join(draft, name), text)
    try:
        os.rename(draft, folder)
    except OSError:  # Another pilot was first.
        shutil.rmtree(draft)
