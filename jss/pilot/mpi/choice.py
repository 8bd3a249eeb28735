"""Choosing the MPI that starts a job's ranks: the one whose library its program links.

Under another MPI's launcher each rank would start a world of its own, and succeed. What cannot be seen
beforehand is caught as the ranks run; see `ranks`.
"""

from __future__ import annotations

import glob
import os
from typing import NamedTuple

from jss.pilot.errors import Fault
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.mpi.installations import LAUNCHER_NAMES, TITLES, find_proxy, flavour_of, proxy_in, tools_folder
from jss.pilot.mpi.linkage import Linked, Search

_SONAMES = {"mpich": "libmpi.so.12", "openmpi": "libmpi.so.40"}


class WrongMpi(Exception):
    """The ranks would not be one world."""


class Choice(NamedTuple):
    flavour: str
    proxy: str
    variables: dict[str, str]
    """What the job's environment needs for this MPI."""
    foreign: bool = False
    """All the MPI programs that the job mentions are another MPI's."""
    doubt: str = ""
    """Why the program may start a world of its own and leave no sign. A rank that never joins has then failed."""


def choose(order: Run, workspace: Workspace) -> Choice:
    """This runs other programs, and blocks."""
    name, size = order.argv[0], sum(order.world)
    if size > 1 and os.path.basename(name).partition(".")[0] in LAUNCHER_NAMES:
        raise WrongMpi(f"each of its {size} ranks would run {name}; name the program itself, and Muster starts it")
    search = Search(workspace.folder, workspace.environment)
    offered = {flavour_of(build) for build in order.mpis} | {order.flavour}
    own = search.in_program(name)
    if own and own.flavour not in offered and size > 1:
        raise WrongMpi(
            f"{name} is linked with {TITLES[own.flavour]}, but the job can have only {TITLES[order.flavour]} there;"
            " build it with that MPI's mpicc, or check the job's SubJobType and the site's `mpi`"
        )
    found = [own] if own else search.in_command(order.argv, order.script)
    usable = [each for each in found if each.flavour in offered]
    linked = usable[0] if usable else Linked(name, order.flavour)
    proxy, variables = _installation(order, workspace, linked)
    if found and not usable and found[0].program == "mpi4py" and (library := _library_beside(proxy, linked.flavour)):
        variables["MPI4PY_LIBMPI"] = library  # mpi4py's wheels work with either MPI.
    foreign = bool(found) and all(each.flavour != linked.flavour for each in found)
    return Choice(linked.flavour, proxy, variables, foreign, linked.doubt)


def _installation(order: Run, workspace: Workspace, linked: Linked) -> tuple[str, dict[str, str]]:
    """The proxy to run, and the `PATH` if that is not of the MPI with which the job was matched."""
    flavour, path = linked.flavour, workspace.environment.get("PATH", os.defpath)
    folders = [folder for build, folder in order.mpis.items() if flavour_of(build) == flavour] or [order.mpi_folder]
    listed = [find_proxy(flavour, folder or path) for folder in folders]
    proxy, beside = listed[0], _proxy_beside(linked)
    # Any MPICH can start another's programs, but Open MPI's versions do not mix. Sites must agree on theirs.
    if beside and (any(_same(beside, each) for each in listed) or (flavour == "openmpi" and not order.spans_sites)):
        proxy = beside
    if not proxy:
        raise Fault(f"{TITLES[flavour]} is not on {os.uname().nodename}; check the site's `mpi` and `setup`")
    if flavour == order.flavour and _same(proxy, listed[0]):
        return listed[0], {}
    tools = tools_folder(flavour, os.path.dirname(proxy), path, workspace.scratch.path)
    return proxy, {"PATH": f"{tools}:{path}"} if tools else {}


def _same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _proxy_beside(linked: Linked) -> str:
    """The proxy that is installed with the linked library, which lies in `lib` or, on Debian, in a folder of that."""
    folder = os.path.dirname(os.path.realpath(linked.library))
    folder = folder if os.path.basename(folder).startswith("lib") else os.path.dirname(folder)
    return linked.library and proxy_in(os.path.join(os.path.dirname(folder), "bin"), linked.flavour)


def _library_beside(proxy: str, flavour: str) -> str:
    prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.realpath(proxy))))
    patterns = (f"{prefix}/{place}/{_SONAMES[flavour]}" for place in ("lib*", "lib/*-linux-gnu"))
    return next((path for pattern in patterns for path in glob.glob(pattern)), "")
