"""Taking what the lenders on one part bring for their tasks; see `lender`."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from jss.pilot.process.channel import receive

_LENT = re.compile(
    r"(PMI[X2]?|OMPI|OPAL|ORTE|PRTE|PALS|SLINGSHOT|PSM2?|HFI|IPATH)_"
    r"|SLURM_(PMI|MPI_|SRUN_COMM_|LAUNCH_NODE_|STEP_(LAUNCHER_PORT|RESV_PORTS))"
)
"""What an MPI needs of a launcher's variables. The others describe the pilot's allocation, and not the job."""


class Loan(NamedTuple):
    variables: dict[str, str]
    sockets: list[int]
    lender: socket.socket

    def repay(self, code: int) -> None:
        with self.lender, suppress(OSError):
            self.lender.sendall(b"%d\n" % code)


class Loans:
    def __init__(self) -> None:
        self.address = f"muster-step-{os.urandom(12).hex()}"
        self.by_rank: dict[int, list[Loan]] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)

    async def gather(self, count: int) -> None:
        while sum(map(len, self.by_rank.values())) < count:
            lender, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            _, user, _ = struct.unpack("iII", lender.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            lender.setblocking(True)
            given, sockets = receive(lender) if user == os.getuid() else (None, [])
            if not given:
                lender.close()
                continue
            variables = {name: value for name, value in given.items() if _LENT.match(name)}
            if not (rank := given.get("OMPI_COMM_WORLD_RANK")):
                rank, variables["MUSTER_SLURM_STEP"] = (
                    given["SLURM_PROCID"],
                    "{SLURM_JOB_ID}.{SLURM_STEP_ID}".format_map(given),
                )
            self.by_rank.setdefault(int(rank), []).append(Loan(variables, sockets, lender))
        self._listener.close()

    def close(self) -> None:
        self._listener.close()
        for loan in (loan for loans in self.by_rank.values() for loan in loans):
            loan.lender.close()
