"""Running the system's programs, and knowing which of them are absent."""

import glob
import os
import random
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from muster.errors import MusterError

# The caller's PATH may lead to another MPI or Python, and to folders that the account cannot read.
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PACKAGES = {
    "cc": "gcc",
    "ip": "iproute2",
    "mpicc.openmpi": "openmpi-bin",
    "mount": "mount",
    "nc.openbsd": "netcat-openbsd",
    "nft": "nftables",
    "nsenter": "util-linux",
    "patchelf": "patchelf",
    "python3": "python3",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
}


class ClusterError(MusterError):
    """The cluster cannot do what was asked of it."""


def absent_packages() -> list[str]:
    absent = [package for program, package in PACKAGES.items() if not shutil.which(program, path=PATH)]
    if not glob.glob("/usr/lib/*/openmpi/include/mpi.h"):
        absent.append("libopenmpi-dev")
    return absent


def call(*command: object, stdin: str = "", env: Mapping[str, str] | None = None, timeout: float = 60) -> str:
    """The output of a command that has to succeed."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words, input=stdin, env=env or {"PATH": PATH}, capture_output=True, text=True, timeout=timeout, umask=0o022
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"`{' '.join(words)}` did not end in {timeout:g} s") from None
    if result.returncode:
        raise ClusterError(f"`{' '.join(words)}` failed: {result.stderr.strip() or result.stdout.strip()}")
    return result.stdout


@contextmanager
def readable_files() -> Iterator[None]:
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


def free_port() -> int:
    """A loopback port below those that the kernel hands out, so that it stays free while its server is away."""
    for port in random.sample(range(15000, 32000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise ClusterError("no loopback port is free")
