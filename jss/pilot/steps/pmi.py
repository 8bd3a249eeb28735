"""Version 1 of the Process Management Interface, by which the ranks of MPICH and its relatives find each other.

Every task is offered it, since such a program that is offered nothing starts a world of its own, and succeeds.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable


class Server:
    """`sizes` has the number of tasks on each node. `on_abort` is given an exit code, and the reason."""

    def __init__(
        self, sizes: list[int], send: Callable[[int, bytes], None], on_abort: Callable[[int, str], None]
    ) -> None:
        self.is_used = False
        self._size = sum(sizes)
        self._send = send
        self._on_abort = on_abort
        self._name = f"kvs_{os.urandom(4).hex()}"  # MPICH names its shared memory after this.
        self._values = {"PMI_process_mapping": _mapping(sizes)}
        self._pending: dict[int, bytes] = {}
        self._waiting: list[int] = []
        self._gone: list[int] = []

    def hear(self, rank: int, data: bytes) -> None:
        *lines, self._pending[rank] = (self._pending.get(rank, b"") + data).split(b"\n")
        for line in lines:
            pairs = (word.partition("=") for word in line.decode("latin-1").split())
            if answer := self._answer(rank, {name: value for name, _, value in pairs}):
                self._send(rank, f"cmd={answer}\n".encode("latin-1"))

    def leave(self, rank: int) -> None:
        self._gone.append(rank)
        self._check_barrier()

    def _check_barrier(self) -> None:
        if len(self._waiting) == self._size:
            while self._waiting:
                self._send(self._waiting.pop(), b"cmd=barrier_out\n")
        elif self._waiting and self._gone:
            self._on_abort(1, f"task {self._gone[0]} has ended, and the others wait for it in MPI")

    def _answer(self, rank: int, request: dict[str, str]) -> str:
        self.is_used, command = True, request.get("cmd") or request.get("mcmd", "")
        constant = {
            "get_maxes": "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum rc=0 appnum=0",
            "get_my_kvsname": f"my_kvsname rc=0 kvsname={self._name}",
            "get_universe_size": f"universe_size rc=0 size={self._size}",
            "finalize": "finalize_ack rc=0",
        }
        if command in constant:
            return constant[command]
        if command == "init" and request.get("pmi_version") == "1":
            return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
        if command == "put":
            self._values[request.get("key", "")] = request.get("value", "")
            return "put_result rc=0 msg=success"
        if command == "get":
            value = self._values.get(request.get("key", ""))
            return f"get_result {'rc=-1 msg=not_found value=unknown' if value is None else f'rc=0 value={value}'}"
        if command == "barrier_in":
            self._waiting.append(rank)
            self._check_barrier()
        elif command == "abort":
            code = request.get("exitcode", "").lstrip("-")
            self._on_abort(int(code) % 256 if code.isdecimal() else 1, f"task {rank} called MPI_Abort")
        elif command == "init":
            advice = "at a Slurm site add --mpi=pmi2, and elsewhere start it with mpirun"
            self._on_abort(1, f"the program needs Slurm's own PMI-2, on one allocation; {advice}")
        else:
            self._on_abort(1, f"task {rank} asked for `{command}`, which srun lacks; start the program with mpirun")
        return ""


def _mapping(sizes: list[int]) -> str:
    """Runs of nodes with equally many tasks: each has its first node, its length, and that number."""
    runs = ((size, [node for node, _ in same]) for size, same in itertools.groupby(enumerate(sizes), lambda x: x[1]))
    return f"(vector,{','.join(f'({nodes[0]},{len(nodes)},{size})' for size, nodes in runs)})"
