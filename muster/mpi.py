"""The MPIs that Muster knows, and which of them can stand in for which. The pilot carries this module.

A flavour is one maker's MPI. A build is a flavour with its version, as in `mpich 4.2`, and with its device where that
is not libfabric, as in `mvapich 2.3 ch3:mrail`. Only equal builds can talk to each other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

TITLES = {"mpich": "MPICH", "intelmpi": "Intel MPI", "mvapich": "MVAPICH", "openmpi": "Open MPI"}
_MAKERS = {"intelmpi": "Intel(R) MPI", "mvapich": "MVAPICH", "openmpi": "Open MPI"}
_VERSION = re.compile(r"([0-9]+)(?:\.| Update )([0-9]+)")
_DEVICE = re.compile(r"Device\s*:\s*(ch[34]:\w+)([ ,]ofi)?")
_WITHOUT_TCP = (" ch3:mrail", " ch3:psm")


def flavour_of(build: str) -> str:
    return build.partition(" ")[0]


def abi_of(flavour: str) -> str:
    """The flavour whose programs this one runs. Intel MPI and MVAPICH derive from MPICH."""
    return "mpich" if flavour in ("intelmpi", "mvapich") else flavour


def builds_for(flavour: str, builds: Iterable[str]) -> list[str]:
    """The builds that serve a job which asks for `flavour`, those of that very flavour first. Any serves ""."""
    serving = (each for each in builds if flavour in ("", flavour_of(each), abi_of(flavour_of(each))))
    return sorted(serving, key=lambda each: flavour_of(each) != flavour)


def flavours_served(builds: Iterable[str]) -> list[str]:
    own = list(map(flavour_of, builds))
    return list(dict.fromkeys((*own, *map(abi_of, own))))


def can_span_sites(build: str) -> bool:
    """MVAPICH2, as centres build it, speaks only InfiniBand or Omni-Path."""
    return not build.endswith(_WITHOUT_TCP)


def needs_distinct_hosts(build: str) -> bool:
    """Open MPI 5 cannot tell two of its daemons on one host apart, and then misjudges which ranks share memory."""
    return flavour_of(build) == "openmpi" and not re.match(r"openmpi [1-4]\b", build)


def build_from(report: str) -> str:
    """The build that describes itself so, in `MPI_Get_library_version` or a command; empty if there is no version."""
    title = report.lstrip()
    flavour = next((name for name, maker in _MAKERS.items() if title.startswith(maker)), "mpich")
    version, device = _VERSION.search(report), _DEVICE.search(report)
    other = f" {device[1]}" if device and "ofi" not in device[0] else ""
    return f"{flavour} {version[1]}.{version[2]}{other}" if version else ""
