"""The process that another launcher starts in the place of a task.

An MPI may know only Slurm's `srun` or its own `mpirun`, whose processes the pilot could neither suspend nor meter. So
the launcher starts lenders. Each hands the variables and the socket that it was given to a task, and ends as that does.
"""

from __future__ import annotations

import marshal
import os
import socket


def lend(address: str, environment: dict[str, str]) -> None:
    descriptors = [int(environment["PMI_FD"])] if environment.get("PMI_FD", "").isdecimal() else []
    text = marshal.dumps(environment)
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(f"\0{address}")
        socket.send_fds(peer, [len(text).to_bytes(4, "big")], descriptors)
        peer.sendall(text)
        os.dup2(peer.fileno(), 0)
    for descriptor in descriptors:
        os.close(descriptor)
    os.execv("/bin/sh", ["sh", "-c", 'read -r code; exit "${code:-1}"'])  # A shell waits in less memory.
