"""The MPIs that centres have, from conda-forge. Each is fetched when it is first asked for, and needs no cluster."""

import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from muster_testbed.cluster import cache
from muster_testbed.cluster.mpi import SOURCE
from muster_testbed.cluster.tools import ClusterError, call

PACKAGES = {
    "intelmpi": "impi_rt=2021.17.0",
    "mvapich": "mvapich=4.1",
    "openmpi5": "openmpi=5.0.11",
    "openmpi5-easybuild": "openmpi=5.0.11",
}


@dataclass(frozen=True)
class Installation:
    """The account can read it on every host of a cluster."""

    prefix: Path
    program: Path
    """`allreduce.c`, linked with it."""
    setup: str
    """Shell text that does what a centre's module for it would."""


def missing(name: str) -> str:
    """What this machine lacks for that MPI, or nothing."""
    if cache.complete(_prefix(name)) or (os.geteuid() == 0 and shutil.which("micromamba")):
        return ""
    return f"root and micromamba, to fetch {name}"


def get(name: str) -> Installation:
    prefix = _prefix(name)
    cache.make(prefix, partial(_install, name))
    variables = f"PATH={prefix}/bin:$PATH"
    if name == "intelmpi":
        variables += f" I_MPI_ROOT={prefix} LD_LIBRARY_PATH={prefix}/lib FI_PROVIDER_PATH={prefix}/lib"
    elif name == "openmpi5-easybuild":
        # EasyBuild's mpirun has the path of prterun compiled in.
        variables = f"PATH={prefix}/bin:{_prrte(prefix)}/bin:$PATH OMPI_PRTERUN={_prrte(prefix)}/bin/prterun"
    return Installation(prefix, prefix / "allreduce", f"export {variables}")


def _prefix(name: str) -> Path:
    if name not in PACKAGES:
        raise ClusterError(f"no MPI is called {name}; there are {', '.join(PACKAGES)}")
    return cache.FOLDER / name


def _prrte(prefix: Path) -> Path:
    return prefix.with_name("prrte")


def _install(name: str, prefix: Path) -> None:
    cache.conda(prefix, PACKAGES[name])
    # Intel's package has no headers, but it has MPICH's ABI.
    headers = cache.mpich() if name == "intelmpi" else prefix
    libraries = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"
    call("cc", SOURCE, f"-I{headers}/include", *libraries, "-o", prefix / "allreduce")
    if name == "openmpi5-easybuild":
        shutil.rmtree(prrte := _prrte(prefix), ignore_errors=True)
        (prrte / "bin").mkdir(parents=True)
        (prrte / "lib").symlink_to(prefix / "lib")
        for program in ("prte", "prte_info", "prted", "prterun", "prun", "pterm"):
            (prefix / "bin" / program).rename(prrte / "bin" / program)
