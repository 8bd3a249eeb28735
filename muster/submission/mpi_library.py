"""Choosing a job's MPI by the program that it is sent with, so that it is matched only to sites that have it.

The pilot looks again, and further: at the libraries that the site resolves, and at what a script starts.
"""

import mmap
import posixpath
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from jdl import JobDescription, disk
from muster.errors import InvalidJob
from muster.mpi import TITLES, abi_of

_MARKS = {
    "mpich": (b"\0libmpi.so.12\0", b"\0libmpich.so.12\0", b"\0libmpifort.so.12\0", b"\0libmpichfort.so.12\0"),
    "mvapich": (b"\0libmpi.so.0\0", b"\0libmpifort.so.0\0"),
    "openmpi": (b"\0libmpi.so.40\0", b"\0libmpi_mpifh.so.40\0", b"\0ompi_mpi_comm_world\0"),
}


def with_linked_mpi(job: JobDescription, inputs: Mapping[str, Path]) -> JobDescription:
    """`inputs` are the job's files, by the names under which they arrive."""
    if not job.mpi or job.flavour == "plain" or posixpath.isabs(job.executable):
        return job
    program = inputs.get(posixpath.normpath(job.executable)) or inputs.get(posixpath.basename(job.executable))
    if not program or not disk.is_file(program) or not (linked := _linked_mpi(program)):
        return job
    if abi_of(job.flavour) not in ("", abi_of(linked)):
        raise InvalidJob(
            f"{job.executable} is linked with {TITLES[linked]}, but the job asks for {TITLES[job.flavour]}; "
            "leave the choice out, or build the program again"
        )
    return replace(job, flavour=job.flavour or linked)


def _linked_mpi(program: Path) -> str:
    """The MPI whose libraries the program names, or "" unless there is exactly one.

    Intel MPI's have the names of MPICH's, as do MVAPICH's before version 4.
    """
    with disk.open_file(program) as file:
        if file.read(4) != b"\x7fELF":
            return ""
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            found = [name for name, marks in _MARKS.items() if any(content.find(mark) >= 0 for mark in marks)]
    return found[0] if len(found) == 1 else ""
