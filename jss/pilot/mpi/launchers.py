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
from functools import cached_property
from typing import NamedTuple

from jss.pilot.job.streams import write_all
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.mpi import pipes, settings
from jss.pilot.mpi.installations import PROXIES, write_script
from jss.pilot.mpi.network import LOOPBACK, interfaces
from jss.pilot.process.spawning import which

RANK_COMMAND = ["/bin/sh", "-c", 'exec "$MUSTER_RANK_SHELL" "$MUSTER_RANK_SCRIPT"']


class Mpiexec(NamedTuple):
    """How to run mpiexec."""

    argv: list[str]
    environment: dict[str, str]
    stdout: int


class Launcher(ABC):
    """`address` is the one at which the other pilots reach this one, and `folder` has the MPI's commands.

    Within a site, the site's fabric is the best there is, and its settings stand. Across sites only ours do.
    """

    rank_variable: str
    choosers: re.Pattern[str]
    """The settings by which a site chooses a transport."""

    def __init__(
        self,
        order: Run,
        workspace: Workspace,
        address: str,
        proxy: str,
        folder: str = "",
        build: str = "",
        shares_host: bool = False,
    ) -> None:
        self.proxy = proxy
        self.folder = folder or os.path.dirname(proxy)
        self.build = build
        self.order = order
        self.workspace = workspace
        self.address = address
        self.interface = interfaces().get(address, "lo")
        self.hosts = ",".join(f"part{number}:{ranks}" for number, ranks in enumerate(order.world))
        self.shares_host = shares_host or (address == LOOPBACK and len(order.world) > 1)
        crowd = sum(order.world) if address == LOOPBACK else order.world[order.part]
        self.shares_cores = crowd > len(os.sched_getaffinity(0)) or self.shares_host or order.spans_sites

    def command(self, *names: str) -> str:
        paths = [os.path.join(self.folder, name) for name in names]
        return next(filter(os.path.exists, paths), paths[-1])

    def environment(self, of_mpiexec: bool = False) -> dict[str, str]:
        """The job's variables, less those that would mislead the proxy or mpiexec."""
        return {
            name: value
            for name, value in self.workspace.environment.items()
            if self._stands(name) and not (of_mpiexec and settings.NOT_FOR_MPIEXEC.match(name))
        }

    def _stands(self, name: str) -> bool:
        return not settings.OF_LAUNCHER.match(name) and not (self.order.spans_sites and settings.is_of_fabric(name))

    def variables(self) -> dict[str, str]:
        """The variables for this pilot's proxy and ranks."""
        site = {name: value for name, value in self.site_settings().items() if self._stands(name)}
        defaults = self.when_crowded() if self.shares_cores else {}
        if self.order.spans_sites or self.address == LOOPBACK:
            defaults |= self.on_interface(site) | ({} if any(map(self.choosers.match, site)) else self.over_tcp())
        return {name: site.get(name, value) for name, value in defaults.items()} | self.required()

    def site_settings(self) -> dict[str, str]:
        return self.workspace.environment

    def rank_command(self) -> list[str]:
        """The job's command. Its `Setup` may load modules too, so across sites our settings follow that."""
        command, order = self.workspace.command(), self.order
        if order.script and order.spans_sites and (bash := which("bash", self.workspace.environment)):
            write_script(script := self.workspace.private("fabric"), settings.imposing(self.variables()))
            command[-len(order.argv) :] = [bash, script, *order.argv]
        return command

    def proxy_command(self, arguments: list[str]) -> list[str]:
        return [self.proxy, *arguments]

    @abstractmethod
    def required(self) -> dict[str, str]:
        """The variables that hold whatever the site says."""

    @abstractmethod
    def over_tcp(self) -> dict[str, str]:
        """The variables that choose TCP between pilots."""

    @abstractmethod
    def on_interface(self, site: dict[str, str]) -> dict[str, str]:
        """The variables that keep TCP to our interface."""

    @abstractmethod
    def when_crowded(self) -> dict[str, str]:
        """The variables that keep ranks from spinning while they wait."""

    @abstractmethod
    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        """`on_proxies` is called with each part's proxy arguments."""


class Hydra(Launcher):
    """Any Hydra starts the programs of MPICH, Intel MPI and MVAPICH, so the variables are those of all three."""

    rank_variable = "PMI_RANK"
    choosers = re.compile(r"(FI_PROVIDER|UCX_TLS|I_MPI_FABRICS|\w+_(CH4_NETMOD|OFI(_USE)?_PROVIDER))$")

    def required(self) -> dict[str, str]:
        # Each would pin its ranks to the host's first cores, whatever other jobs run there.
        unpinned = {"I_MPI_PIN": "off", "MV2_ENABLE_AFFINITY": "0", "MVP_ENABLE_AFFINITY": "0"}
        # The older devices would otherwise look up the part's label.
        return unpinned | {"MPIR_CVAR_CH3_INTERFACE_HOSTNAME": self.address}

    def over_tcp(self) -> dict[str, str]:
        variables = {"FI_PROVIDER": "tcp", "UCX_TLS": "tcp,self,sm", "UCX_NET_DEVICES": self.interface}
        if not self.build.endswith("ucx"):
            variables |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "MVP_CH4_NETMOD": "ofi"}
        if self.order.spans_sites:  # Intel MPI picks algorithms by each host's processor, unless told to agree on one.
            variables |= {"I_MPI_FABRICS": "shm:ofi", "I_MPI_PLATFORM": "auto"}
        return variables

    def on_interface(self, site: dict[str, str]) -> dict[str, str]:
        return {"FI_TCP_IFACE": self.interface}

    def when_crowded(self) -> dict[str, str]:
        throttle = "MPIR_CVAR_CH4_PROGRESS_THROTTLE"
        return {
            throttle: "1",
            f"{throttle}_NO_PROGRESS_COUNT": "10",
            "I_MPI_THREAD_YIELD": "2",
            "I_MPI_SPIN_COUNT": "1",
        }


class Mpich(Hydra):
    """MVAPICH has the same mpiexec."""

    _END = b"HYDRA_LAUNCH_END\n"

    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        argv = [self.command("mpiexec.hydra", "mpiexec"), "-launcher", "manual", "-localhost", self.address]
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


# Stands in for ssh, and is given a host and a command.
_AGENT = """\
host=$1; shift
printf '%s\\0' "$@" > "${0%/*}/$host"
echo "$host" > "${0%/*}/mailbox"
"""
_LINGER = "while kill -0 $PPID 2>/dev/null; do sleep 1; done >/dev/null 2>&1\n"
"""Open MPI takes the agent's end for its proxy's. Intel MPI does not, and waits for that end before its own."""


def _make_agent(
    folder: str, text: str, parts: int, on_commands: Callable[[list[list[str]]], None], cleanup: ExitStack
) -> str:
    """`on_commands` is called with the words that the agent was given for each part."""
    write_script(agent := os.path.join(folder, "muster-agent"), text)
    commands: dict[str, list[str]] = {}

    def on_data(words: list[str]) -> None:
        with open(os.path.join(folder, words[0]), "rb") as command:
            commands[words[0]] = os.fsdecode(command.read()).split("\0")[:-1]
        if len(commands) == parts:
            on_commands([commands[f"part{number}"] for number in range(parts)])

    pipes.mailbox(os.path.join(folder, "mailbox"), on_data, cleanup)
    return agent


class IntelMpi(Hydra):
    """Its Hydra has no `manual` launcher, and starts each proxy through another, `hydra_bstrap_proxy`."""

    def environment(self, of_mpiexec: bool = False) -> dict[str, str]:
        return super().environment(of_mpiexec) | {"MUSTER_RANK_FOLDER": self.workspace.folder}

    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        def on_commands(commands: list[list[str]]) -> None:
            for words in commands:  # It ignores `-localhost`, and gives a name that other sites may not know.
                words[words.index("--upstream-host") + 1] = self.address
            on_proxies(commands)

        os.mkdir(folder := self.workspace.private("hydra"))
        with open(hosts := os.path.join(folder, "hosts"), "w") as file:  # `-hosts` takes a lone "a:2" for a name.
            file.write(self.hosts.replace(",", "\n") + "\n")
        agent = _make_agent(folder, _AGENT, len(self.order.world), on_commands, cleanup)
        argv = [self.command("mpiexec.hydra"), "-launcher", "rsh", "-launcher-exec", agent]
        argv += ["-machinefile", hosts, "-n", str(sum(self.order.world)), "-genvnone", "-wdir", "/"]
        # It resolves `-wdir` on its own host, so each rank finds its folder by itself.
        argv += [*RANK_COMMAND[:-1], f'cd "$MUSTER_RANK_FOLDER" && unset MUSTER_RANK_FOLDER && {RANK_COMMAND[-1]}']
        return Mpiexec(argv, self.required() | {"I_MPI_HYDRA_BRANCH_COUNT": "0"}, stdout)

    def proxy_command(self, arguments: list[str]) -> list[str]:
        """The arguments have the paths of the first pilot's installation."""
        theirs = arguments[arguments.index("--base-path") + 1]
        return [f"{self.folder}/{word[len(theirs) :]}" if word.startswith(theirs) else word for word in arguments]


class OpenMpi(Launcher):
    rank_variable = "OMPI_COMM_WORLD_RANK"
    choosers = re.compile("OMPI_MCA_(pml|btl|mtl)$")

    @property
    def _prte(self) -> bool:
        """Version 5 has another runtime than 4, with other names."""
        return self.proxy.endswith("prted")

    @cached_property
    def _own_folder(self) -> str:
        os.makedirs(folder := self.workspace.private("ompi"), exist_ok=True)
        return folder

    @cached_property
    def _parameters(self) -> dict[str, str]:
        return settings.mca_parameters(self.folder, self.workspace.environment)

    def site_settings(self) -> dict[str, str]:
        """A file that only rules components out, as Debian's does, has chosen no fabric."""
        chosen = {name: value for name, value in self._parameters.items() if not value.startswith("^")}
        return chosen | self.workspace.environment

    def _runtime_variables(self) -> dict[str, str]:
        prefix = "PRTE_MCA_prte" if self._prte else "OMPI_MCA_orte"
        variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        # It refuses a list to include beside a file's list to exclude. Version 5's proxies refuse loopback.
        excludes = not self.order.spans_sites and "OMPI_MCA_oob_tcp_if_exclude" in self._parameters
        if not excludes and not (self._prte and self.address == LOOPBACK):
            variables["PRTE_MCA_prte_if_include" if self._prte else "OMPI_MCA_oob_tcp_if_include"] = self.interface
        variables[f"{prefix}_tmpdir_base"] = self._own_folder  # Two pilots on one host must not share it.
        if self.order.spans_sites:
            variables["OMPI_MCA_mca_base_param_files"] = "none"
        return variables

    def required(self) -> dict[str, str]:
        variables = self._runtime_variables()
        if self.order.spans_sites:  # The files are not read then, but not all that they say is of the fabric.
            kept = ((name, value) for name, value in self._parameters.items() if self._stands(name))
            variables |= {name: self.workspace.environment.get(name, value) for name, value in kept}
        return variables

    def variables(self) -> dict[str, str]:
        variables = super().variables()
        if self.shares_host:  # It takes two pilots for two hosts, whose shared memory then collides.
            chosen = self._parameters | self.workspace.environment | variables
            for name, components in (("OMPI_MCA_btl", {"sm", "vader", "smcuda"}), ("OMPI_MCA_coll", {"han"})):
                variables[name] = settings.without(chosen.get(name, ""), components)
            variables |= {f"OMPI_MCA_osc_{each}_backing_directory": self._own_folder for each in ("sm", "rdma")}
        return variables

    def over_tcp(self) -> dict[str, str]:
        btl = f"self,{'sm' if self._prte else 'vader'},tcp"
        chosen = {"pml": "ob1", "btl": btl, "coll": "^han,hcoll,ucc", "osc": "^ucx"}
        return {f"OMPI_MCA_{name}": value for name, value in chosen.items()}

    def on_interface(self, site: dict[str, str]) -> dict[str, str]:
        return {} if "OMPI_MCA_btl_tcp_if_exclude" in site else {"OMPI_MCA_btl_tcp_if_include": self.interface}

    def when_crowded(self) -> dict[str, str]:
        return {"OMPI_MCA_mpi_yield_when_idle": "1"}

    def mpiexec(self, stdout: int, on_proxies: Callable[[list[list[str]]], None], cleanup: ExitStack) -> Mpiexec:
        def on_commands(commands: list[list[str]]) -> None:
            on_proxies([self._arguments(" ".join(words)) for words in commands])

        agent = _make_agent(self._own_folder, _AGENT + _LINGER, len(self.order.world), on_commands, cleanup)
        option, plm = ("--prtemca", "plm_ssh") if self._prte else ("--mca", "plm_rsh")
        options = {f"{plm}_agent": os.path.basename(agent), f"{plm}_no_tree_spawn": "1"}
        options[f"{plm}_num_concurrent"] = "100000"
        # A site's own defaults may name its batch system as the launcher, or deal ranks out to the hosts in turn.
        options.update({"plm": plm.partition("_")[2], "routed": "direct", "if_base_do_not_resolve": "1"})
        argv = [self.command("mpiexec.openmpi", "mpiexec")]
        argv += [word for name, value in options.items() for word in (option, name, value)]
        argv += ["--leave-session-attached", "--map-by", "slot", "--rank-by", "slot", "--bind-to", "none"]
        argv += ["--host", self.hosts]
        argv += ["-n", str(sum(self.order.world)), "--wdir", "/proc/self/cwd", *RANK_COMMAND]
        path = f"{self._own_folder}:{self.workspace.environment['PATH']}"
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


LAUNCHERS: dict[str, type[Launcher]] = {"mpich": Mpich, "intelmpi": IntelMpi, "mvapich": Mpich, "openmpi": OpenMpi}
