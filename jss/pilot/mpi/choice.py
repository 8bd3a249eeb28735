"""Choosing the MPI that starts a job's ranks: the one whose library its program links.

Under another MPI's launcher each rank would start a world of its own, and succeed. What cannot be seen
beforehand is caught as the ranks run; see `ranks`.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from jss.pilot.errors import Fault
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.mpi.installations import (
    LAUNCHER_NAMES,
    find_folder,
    flavour_in,
    folder_beside,
    library_of,
    proxy_of,
    tools_folder,
)
from jss.pilot.mpi.linkage import Linked, Search
from muster.mpi import TITLES, abi_of, can_span_sites, flavour_of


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
    folder: str = ""
    """Where the MPI's commands are."""
    build: str = ""
    """Of the library that the ranks load, if the world spans sites and it can be asked; otherwise the site's."""

    @property
    def mark(self) -> str:
        """What the parts of a world must agree on."""
        return f"{self.flavour}/{self.build}"

    def check(self, first: str, program: str) -> None:
        """`first` is the first part's `mark`."""
        if first != self.mark:
            there = first.partition("/")[2]
            which = f"{self.build}, not {there}" if there != self.build else TITLES[self.flavour]
            raise WrongMpi(f"{program} is linked with another MPI than at the job's first site: {which}")


def choose(order: Run, workspace: Workspace) -> Choice:
    """This runs other programs, and blocks."""
    name, size = order.argv[0], sum(order.world)
    if size > 1 and os.path.basename(name).partition(".")[0] in LAUNCHER_NAMES:
        raise WrongMpi(f"each of its {size} ranks would run {name}; name the program itself, and Muster starts it")
    search = Search(workspace.folder, workspace.environment)
    offered = list(dict.fromkeys((order.flavour, *map(flavour_of, order.mpis))))
    own = search.in_program(name)
    if own and not _starter(own.flavour, offered) and size > 1:
        raise WrongMpi(
            f"{name} is linked with {TITLES[own.flavour]}, but the job can have only {TITLES[order.flavour]} there;"
            " build it with that MPI's mpicc, or check the job's SubJobType and the site's `mpi`"
        )
    found = [own] if own else search.in_command(order.argv, order.script)
    linked = next((each for each in found if _starter(each.flavour, offered)), Linked(name, order.flavour))
    flavour = _starter(linked.flavour, offered)
    build, folder, variables = _installation(order, workspace, flavour, linked)
    flavour, library = flavour_in(folder, abi_of(flavour)), linked.library
    if not (proxy := proxy_of(folder, flavour, workspace.environment)):
        raise Fault(f"the Open MPI in {folder} has no prted on {os.uname().nodename}; load PRRTE in the site's `setup`")
    if sites_own := library_of(folder, abi_of(flavour)):
        if found and found[0].program == "mpi4py" and found[0].flavour != flavour:
            library = variables["MPI4PY_LIBMPI"] = sites_own  # mpi4py's wheels work with any MPI.
        if linked.is_missing or variables.get("MPI4PY_LIBMPI", "").endswith(".so.0"):  # Those wheels ask for .so.12.
            library, variables["LD_LIBRARY_PATH"] = sites_own, _library_path(workspace, sites_own, flavour)
    if order.spans_sites and not can_span_sites(build := search.build_of(library) or build):
        raise WrongMpi(f"{name} is linked with {build}, which has no TCP to reach other sites; set SameSite = true")
    foreign = bool(found) and all(abi_of(each.flavour) != abi_of(flavour) for each in found)
    return Choice(flavour, proxy, variables, foreign, linked.doubt, folder, build)


def _starter(flavour: str, offered: list[str]) -> str:
    """The MPI that starts a program of that flavour: its own, or else one with its ABI."""
    return flavour if flavour in offered else next((each for each in offered if abi_of(each) == abi_of(flavour)), "")


def _installation(order: Run, workspace: Workspace, flavour: str, linked: Linked) -> tuple[str, str, dict[str, str]]:
    """The build and its folder, and the `PATH` if that is not of the MPI with which the job was matched."""
    path = workspace.environment.get("PATH", os.defpath)
    named = [each for each in order.mpis.items() if flavour_of(each[0]) == flavour] or [(flavour, order.mpi_folder)]
    listed = [(build, find_folder(flavour, folder or path)) for build, folder in named]
    (build, folder), beside = listed[0], folder_beside(linked)
    # Any Hydra can start MPICH's programs, but Intel's library crashes on several hosts under any but its own.
    # Open MPI's versions do not mix, and sites must agree on theirs.
    if same := [each for each in listed if beside and _same(beside, each[1])]:
        build, folder = same[0]
    elif beside and (linked.flavour == "intelmpi" or (flavour == "openmpi" and not order.spans_sites)):
        folder = beside
    if not folder:
        raise Fault(f"{TITLES[flavour]} is not on {os.uname().nodename}; check the site's `mpi` and `setup`")
    if flavour == order.flavour and folder == listed[0][1]:
        return build, folder, {}
    tools = tools_folder(flavour, folder, path, workspace.scratch.path)
    return build, folder, {"PATH": f"{tools}:{path}"} if tools else {}


def _same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _library_path(workspace: Workspace, library: str, flavour: str) -> str:
    """An `LD_LIBRARY_PATH` that ends with the site's MPI, under all the names that its ABI goes by."""
    folder = os.path.dirname(library)
    os.mkdir(links := workspace.private("libmpi"))
    for language in ("", "fort", "cxx") if abi_of(flavour) == "mpich" else ():
        target = os.path.join(folder, os.path.basename(library).replace(".so", f"{language}.so"))
        for name in (f"libmpi{language}.so.12", f"libmpich{language}.so.12", f"libmpi{language}.so.0"):
            os.symlink(target, os.path.join(links, name))
    return ":".join(filter(None, (workspace.environment.get("LD_LIBRARY_PATH"), folder, links)))
