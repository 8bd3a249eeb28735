"""Each site's own copy of MPICH, and a program built for each MPI."""

import os
import shutil
from pathlib import Path

from muster_testbed.cluster import cache
from muster_testbed.cluster.tools import call

FLAVOURS = ("mpich", "openmpi")
SOURCE = Path(__file__).with_name("allreduce.c")
# For sites that share the machine's network, where an MPI would otherwise pick the real interface.
ON_LOOPBACK = "FI_TCP_IFACE=lo UCX_NET_DEVICES=lo OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo"


def install(prefix: Path) -> None:
    shutil.copytree(cache.mpich(), prefix, copy_function=_link_or_copy)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def build(folder: Path) -> None:
    """MPICH's mpicc would record where its library is; this program has to find it at each site."""
    mpich = cache.mpich()
    call("cc", SOURCE, f"-I{mpich}/include", f"-L{mpich}/lib", "-lmpi", "-o", folder / "allreduce-mpich")
    call("mpicc.openmpi", SOURCE, "-o", folder / "allreduce-openmpi")
