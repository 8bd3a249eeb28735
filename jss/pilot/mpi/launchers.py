"""How each MPI is started across pilots without ssh.

The first pilot runs mpiexec in a mode in which it starts nothing itself, but tells what it would
have run on each host. Only the arguments travel: each pilot has its own path to its MPI.
"""

from __future__ import annotations

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from jss.pilot.job.streams import write_all
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.mpi import pipes
from jss.pilot.mpi.installations import PROXIES, write_script
from jss.pilot.mpi.network import LOOPBACK, interfaces

RANK_COMMAND = ["/bin/sh", "-c", 'exec "$MUSTER_RANK_SHELL" "$MUSTER_RANK_SCRIPT"']


class Mpiexec(NamedTuple):
    """How to run mpiexec."""

    argv: list[str]
    environment: dict[str, str]
    stdout: int


class Launcher(ABC):
    """`address` is the one at which the other pilots reach this one."""

    rank_variable: str

    def __init__(self, order: Run, workspace: Workspace, address: str, proxy: str) -> None:
        self.proxy = proxy
        self.order = order
        self.workspace = workspace
        self.address = address
        self.interface = interfaces().get(address, "lo")
        self.hosts = ",".join(f"part{number}:{ranks}" for number, ranks in enumerate(order.world))
        # Inside one site of many hosts, the site's own fabric is the best there is.
        self.over_tcp = address == LOOPBACK or order.spans_sites
        crowd = sum(order.world) if address == LOOPBACK else order.world[order.part]
        self.shares_cores = crowd > len(os.sched_getaffinity(0)) or (self.over_tcp and len(order.world) > 1)

    def beside_proxy(self, *names: str) -> str:
        paths = [os.path.join(os.path.dirname(self.proxy), name) for name in names]
        return next(filter(os.path.exists, paths), paths[-1])

    def can_run(self, arguments: list[str]) -> bool:
        """Whether the first part, whose mpiexec gave these for our proxy, has chosen the same MPI."""
        return ("--control-port" in arguments) == isinstance(self, Mpich)

    @abstractmethod
    def variables(self) -> dict[str, str]:
        """The variables for this pilot's proxy and ranks."""

    @abstractmethod
    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        """`on_proxies` is called with each part's proxy arguments."""


class Mpich(Launcher):
    rank_variable = "PMI_RANK"
    _END = b"HYDRA_LAUNCH_END\n"

    def variables(self) -> dict[str, str]:
        variables = {}
        if self.over_tcp:
            variables.update({"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": self.interface})
            variables.update({"UCX_TLS": "tcp,self,sm", "UCX_NET_DEVICES": self.interface})
        if self.shares_cores:  # Ranks must then not spin while they wait.
            variables["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
            variables["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "10"
        return variables

    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        argv = [self.beside_proxy("mpiexec.hydra", "mpiexec"), "-launcher", "manual", "-localhost", self.address]
        argv += ["-hosts", self.hosts, "-n", str(sum(self.order.world)), "-genvnone", "-wdir", "/proc/self/cwd"]
        header: bytes | None = b""

        def on_data(data: bytes) -> None:
            """The proxy commands lead mpiexec's output, and the ranks' output follows."""
            nonlocal header
            if header is not None:
                header, found, data = (header + data).partition(self._END)
                if found:
                    lines = (line for line in os.fsdecode(header).splitlines() if line.startswith("HYDRA_LAUNCH:"))
                    on_proxies([line[line.index(" --") :].split() for line in lines])
                    header = None
            try:
                write_all(stdout, data)
            except OSError as error:  # The ranks wrote to a pipe, and cannot know.
                self.workspace.write_error = OSError(error.errno, error.strerror, self.workspace.streams[0])

        reader, writer = os.pipe()
        cleanup.callback(os.close, writer)
        pipes.listen(reader, on_data, cleanup)
        return Mpiexec(argv + RANK_COMMAND, {}, writer)


# Stands in for ssh. Open MPI gives it a host and a command, and expects it to last as long as that.
_AGENT = """\
host=$1; shift
printf '%s' "$*" > "${0%/*}/$host"
echo "$host" > "${0%/*}/mailbox"
while kill -0 $PPID 2>/dev/null; do sleep 1; done >/dev/null 2>&1
"""


class OpenMpi(Launcher):
    rank_variable = "OMPI_COMM_WORLD_RANK"

    def __init__(self, order: Run, workspace: Workspace, address: str, proxy: str) -> None:
        super().__init__(order, workspace, address, proxy)
        self._prte = self.proxy.endswith("prted")  # Version 5 has another runtime than 4, with other names.
        self._folder = workspace.private("ompi")
        os.mkdir(self._folder)

    def _runtime_variables(self) -> dict[str, str]:
        prefix = "PRTE_MCA_prte" if self._prte else "OMPI_MCA_orte"
        variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        if not self._prte:
            variables["OMPI_MCA_oob_tcp_if_include"] = self.interface
        elif self.address != LOOPBACK:  # Its proxies refuse loopback, and on one host any other interface will do.
            variables["PRTE_MCA_prte_if_include"] = self.interface
        variables[f"{prefix}_tmpdir_base"] = self._folder  # Two pilots on one host must not share it.
        return variables

    def variables(self) -> dict[str, str]:
        variables = self._runtime_variables()
        if self.over_tcp:
            # Shared memory crashes when two pilots are on one host, as Open MPI takes them for two.
            shared = "" if len(self.order.world) > 1 else "sm," if self._prte else "vader,"
            variables.update({"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": f"self,{shared}tcp", "OMPI_MCA_coll": "^han"})
            variables.update({"OMPI_MCA_btl_tcp_if_include": self.interface, "OMPI_MCA_osc": "^ucx"})
        if self.shares_cores:
            variables["OMPI_MCA_mpi_yield_when_idle"] = "1"
        return variables

    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        write_script(os.path.join(self._folder, "muster-agent"), _AGENT)
        commands: dict[str, list[str]] = {}

        def on_data(words: list[str]) -> None:
            with open(os.path.join(self._folder, words[0])) as command:
                commands[words[0]] = self._arguments(command.read())
            if len(commands) == len(self.order.world):
                on_proxies([commands[f"part{number}"] for number in range(len(commands))])

        pipes.mailbox(os.path.join(self._folder, "mailbox"), on_data, cleanup)
        option, plm = ("--prtemca", "plm_ssh") if self._prte else ("--mca", "plm_rsh")
        settings = {f"{plm}_agent": "muster-agent", f"{plm}_no_tree_spawn": "1", f"{plm}_num_concurrent": "100000"}
        # A site's own defaults may name its batch system as the launcher, or deal ranks out to the hosts in turn.
        settings.update({"plm": plm.partition("_")[2], "routed": "direct", "if_base_do_not_resolve": "1"})
        argv = [self.beside_proxy("mpiexec.openmpi", "mpiexec")]
        argv += [word for name, value in settings.items() for word in (option, name, value)]
        argv += ["--leave-session-attached", "--map-by", "slot", "--rank-by", "slot", "--bind-to", "none"]
        argv += ["--host", self.hosts]
        argv += ["-n", str(sum(self.order.world)), "--wdir", "/proc/self/cwd", *RANK_COMMAND]
        path = f"{self._folder}:{self.workspace.environment['PATH']}"
        return Mpiexec(argv, {**self._runtime_variables(), "PATH": path}, stdout)

    def _arguments(self, command: str) -> list[str]:
        """The proxy's arguments in a shell command, less the settings that hold only for the first pilot."""
        words = shlex.split(command)
        start = max(index for index, word in enumerate(words) if re.split("[/;]", word)[-1] in PROXIES["openmpi"])
        rest, kept = words[start + 1 :], []
        while rest:
            if rest[0].endswith("mca") and rest[1].endswith(("if_include", "tmpdir_base", "_agent")):
                del rest[:3]
            else:
                kept.append(rest.pop(0))
        return kept


LAUNCHERS: dict[str, Callable[[Run, Workspace, str, str], Launcher]] = {"mpich": Mpich, "openmpi": OpenMpi}
