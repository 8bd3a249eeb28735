"""Where an MPI is installed, and the `PATH` on which a job finds that MPI's compilers.

An MPI may share its folder with a Python, or with all of /usr/bin. So a job that would find another MPI's
commands gets a folder of small scripts that call the right ones, and the rest of its `PATH` keeps its order.
"""

from __future__ import annotations

import functools
import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING
from zlib import crc32

from jss.pilot.messages import Run
from jss.pilot.process.spawning import which
from muster.mpi import abi_of, flavour_of

if TYPE_CHECKING:
    from jss.pilot.mpi.linkage import Linked

PROXIES = {
    "mpich": ("hydra_pmi_proxy",),
    "intelmpi": ("hydra_bstrap_proxy",),
    "mvapich": ("hydra_pmi_proxy",),
    "openmpi": ("prted", "orted"),
}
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
_LIBRARIES = {"mpich": r"libmpi(ch)?\.so\.(12|0)", "openmpi": r"libmpi\.so\.[2-9]0"}
_SONAMES = {"mpich": ("libmpi.so.12", "libmpich.so.12", "libmpi.so.0"), "openmpi": ("libmpi.so.40",)}


def find_folder(flavour: str, path: str) -> str:
    """Where the commands are of the first such MPI on `path`, or else on the pilot's own; empty if there is none.

    Without MPICH or MVAPICH itself, any other Hydra will do.
    """
    entries = [folder for folder in f"{path}:{os.environ.get('PATH', '')}".split(":") if folder.startswith("/")]
    # A folder may hold only a link to mpiexec.
    places = (each for entry in entries for each in (entry, os.path.dirname(os.path.realpath(f"{entry}/mpiexec"))))
    usable = [place for place in places if _has(place, flavour)]
    if len(set(map(os.path.realpath, usable))) > 1:  # To tell them apart, their libraries have to be read.
        usable.sort(key=lambda place: flavour_in(place, abi_of(flavour)) != flavour)
    return next(iter(usable), "")


def _has(folder: str, flavour: str) -> bool:
    def has(*names: str) -> bool:
        return all(os.access(os.path.join(folder, name), os.X_OK) for name in names)

    if flavour == "openmpi":
        return has("orted") or has("mpiexec", "prted") or has("mpiexec", "ompi_info")
    return has(*PROXIES[flavour])


def flavour_in(folder: str, abi: str) -> str:
    """The MPI with that ABI whose commands are in the folder, if any."""
    if not _has(folder, abi):
        return ""
    if abi == "openmpi":
        return abi
    return "intelmpi" if _has(folder, "intelmpi") else "mvapich" if _is_mvapich(folder) else abi


@functools.lru_cache(maxsize=64)
def _is_mvapich(folder: str) -> bool:
    from jss.pilot.mpi.linkage import built_from  # Most pilots never need it.

    return built_from(library_of(folder, "mpich")) == "mvapich"


def library_of(folder: str, abi: str) -> str:
    """The library of the MPI whose commands are in the folder."""
    prefix = glob.escape(os.path.dirname(os.path.realpath(folder)))
    places = ("lib*", "lib/*-linux-gnu", "lib/release")
    patterns = (f"{prefix}/{place}/{name}" for name in _SONAMES[abi] for place in places)
    return next((path for pattern in patterns for path in glob.glob(pattern)), "")


def folder_beside(linked: Linked) -> str:
    """The commands that are installed with the linked library, which lies in `lib` or in a folder of that."""
    folder = os.path.dirname(os.path.realpath(linked.library))
    folder = folder if os.path.basename(folder).startswith("lib") else os.path.dirname(folder)
    folder = os.path.join(os.path.dirname(folder), "bin")
    return folder if linked.library and flavour_in(folder, abi_of(linked.flavour)) else ""


def find_proxy(flavour: str, path: str) -> str:
    """The proxy of the MPI that `find_folder` finds; empty if there is none."""
    folder = find_folder(flavour, path)
    return folder and proxy_of(folder, flavour, {"PATH": path})


def proxy_of(folder: str, flavour: str, environment: Mapping[str, str]) -> str:
    names = PROXIES[flavour_in(folder, abi_of(flavour)) or flavour]
    places = chain([folder], _places_of_prrte(folder, environment) if flavour == "openmpi" else ())
    paths = (os.path.join(place, name) for place in places for name in names)
    return next((path for path in paths if os.path.isabs(path) and os.access(path, os.X_OK)), "")


def _places_of_prrte(folder: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Open MPI 5's runtime may be a package of its own. Its mpiexec looks for it in this order."""
    known = {**os.environ, **environment}
    yield os.path.dirname(known.get("OMPI_PRTERUN", ""))
    yield os.path.join(known.get("PRTE_PREFIX", ""), "bin")
    with suppress(OSError), open(os.path.join(folder, "mpiexec"), "rb") as file:
        yield from map(os.fsdecode, re.findall(rb"\0(/[^\0]+)/prterun(?=\0)", file.read()))
    yield from known.get("PATH", "").split(":")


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
    place = {"PATH": find_folder(flavour, folder or path) if flavour in PROXIES else ""}
    for name in (*_COMPILERS, *LAUNCHER_NAMES) if place["PATH"] else ():
        # Debian keeps both MPIs in /usr/bin, and tells their commands apart by a suffix.
        ours = which(f"{name}.{flavour}", place) or which(name, place)
        theirs = which(name, {"PATH": path})
        if not ours or (theirs and os.path.samefile(ours, theirs)):
            continue
        if theirs and name in LAUNCHER_NAMES:
            words = {"libraries": _LIBRARIES[abi_of(flavour)], "ours": ours, "theirs": theirs}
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
