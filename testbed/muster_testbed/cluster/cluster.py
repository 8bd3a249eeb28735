"""The cluster as a whole. Its state is in one folder and in the kernel, so any process can take it over."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from muster_testbed.cluster import cache, gridengine, htcondor, modules, mpi, network, slurm, sshd
from muster_testbed.cluster.host import ADDRESSES, CAMPUS, GRIDENGINE, LOGIN, SSH_HOSTS, Host, unpin
from muster_testbed.cluster.tools import PATH, ClusterError, absent_packages, call, readable_files

# Slurm's sockets lie deep in the folder, and a socket's path holds 107 bytes.
LONGEST_FOLDER = 60


def missing() -> str:
    """What this machine lacks for a cluster, or nothing."""
    absent = [] if os.geteuid() == 0 else ["root"]
    if packages := absent_packages():
        absent.append(f"Debian's {' '.join(packages)}")
    return ", ".join(absent or cache.absent_sources())


def check_folder(folder: Path) -> None:
    """Refuse a folder in which the servers could not work."""
    # The path goes unquoted into the settings of four servers.
    if not re.fullmatch(rf"[\w/.+-]{{1,{LONGEST_FOLDER}}}", str(folder), re.ASCII):
        raise ClusterError(f"{folder}: use a path of at most {LONGEST_FOLDER} letters, digits and /._+-")
    for parent in folder.parents:
        if parent.exists() and not parent.stat().st_mode & 0o001:
            raise ClusterError(f"{parent} is closed to the account that runs jobs; use a folder outside it")


class Cluster:
    def __init__(self, dir: Path) -> None:
        self.dir = dir.resolve()
        self.ssh_config = self.dir / "ssh_config"
        self.shared = self.dir / "shared"
        self._hosts = {name: Host(self.dir, name) for name in (LOGIN, *ADDRESSES)}
        self._login = self._hosts[LOGIN]
        self._isolated = [host for host in self._hosts.values() if host.isolated]
        self._batch_systems = {
            "slurm": (slurm, self._login),
            "htcondor": (htcondor, self._login),
            CAMPUS: (slurm, self._hosts[CAMPUS]),
            GRIDENGINE: (gridengine, self._hosts[GRIDENGINE]),
        }
        self._hub = self.dir / "namespaces/hub.net"
        self._mark = self.dir / ".muster-testbed"

    def up(self) -> None:
        """Start afresh, with empty homes and queues, unless the cluster is up already."""
        if absent := missing():
            raise ClusterError(f"the testbed needs {absent}")
        if self._is_up():
            return
        with readable_files():
            self._claim_folder()
            cache.fill()
            self.down()
            try:
                self._start()
            except BaseException:
                self.down()
                raise
        self._mark.write_text("up")

    def _is_up(self) -> bool:
        started = self._mark.exists() and self._mark.read_text() == "up"
        return started and all(host.holder() for host in self._hosts.values())

    def _claim_folder(self) -> None:
        check_folder(self.dir)
        self.dir.mkdir(parents=True, exist_ok=True)
        if self.dir.stat().st_uid != 0 or (not self._mark.exists() and any(self.dir.iterdir())):
            raise ClusterError(f"{self.dir} is not a testbed's; use a new folder, or an empty one of root's")
        self.dir.chmod(0o755)
        self._mark.touch()

    def _start(self) -> None:
        for name in ("hosts", "namespaces", "programs", "shared"):
            shutil.rmtree(self.dir / name, ignore_errors=True)
            (self.dir / name).mkdir()
        login, campus = self._login, self._hosts[CAMPUS]
        login.start()
        os.chown(self.shared, login.uid, login.uid)
        htcondor.start(login)
        slurm.start(login)
        for host in self._isolated:
            host.start({CAMPUS: cache.LMOD, GRIDENGINE: cache.GRIDENGINE}.get(host.name))
        network.build(self._hub, self._isolated)
        slurm.start(campus, slurm.SMALL)
        gridengine.start(self._hosts[GRIDENGINE])
        sshd.configure(self.dir, self._hub, self._hosts.values(), self._offer_commands())
        for host in self._hosts.values():
            sshd.start(host)
        for prefix in self._mpich_prefixes().values():
            mpi.install(prefix)
        mpi.build(self.dir / "programs")
        for name, (system, host) in self._batch_systems.items():
            host.await_server(name, partial(system.ready, host))

    def _offer_commands(self) -> dict[str, dict[str, str]]:
        """Write the hosts' profiles, and return the variables that their ssh servers are to set."""
        login, campus = self._login, self._hosts[CAMPUS]
        commands = f"{slurm.BIN}:{htcondor.BIN}"
        login.add_to_profile(f"PATH={commands}:$PATH")
        offered = {
            "slurm/24.11": {"PATH": str(slurm.BIN), **slurm.environment(campus)},
            "GCC/12.2.0": {"EBROOTGCC": "/usr", "CC": "gcc"},
        }
        modules.install(campus, offered)
        return {
            LOGIN: {"PATH": f"{commands}:/usr/bin:/bin", **slurm.environment(login), **htcondor.environment(login)},
            GRIDENGINE: gridengine.environment(self._hosts[GRIDENGINE]),
            "fortress": {"PATH": f"{cache.PYTHON}/bin:/usr/bin:/bin"},
        }

    def down(self) -> None:
        """End every server, job and stray process. Homes and logs stay until the next `up`."""
        self._require_root()
        if self._mark.exists():
            self._mark.write_text("")
            for host in self._hosts.values():
                host.stop()
            htcondor.clear_node_cache(self._login)
            unpin(self._hub)

    def status(self) -> dict[str, Any]:
        self._require_root()
        live = [host for host in self._isolated if host.holder()]
        return {
            "dir": str(self.dir),
            "up": self._is_up(),
            "batch": {name: system.ready(host) for name, (system, host) in self._batch_systems.items()},
            "ssh": {name: sshd.listening(host) for name, host in self._hosts.items()},
            "cut": [[host.name, other] for host in live for other in network.cut_from(host) if host.name < other],
        }

    def sites(self) -> dict[str, dict[str, Any]]:
        """The `sites` table of a `muster.toml` that uses the cluster."""
        sites: dict[str, dict[str, Any]] = {
            "slurm": {"kind": "slurm", "login": LOGIN, "nodes": 2, "queue": "main", "addresses": ["127.0.0.1"]},
            "htcondor": {"kind": "htcondor", "login": LOGIN, "nodes": 2, "addresses": ["127.0.0.1"]},
            **{name: {"kind": "ssh", "login": name, "nodes": 1} for name in SSH_HOSTS},
            CAMPUS: {"kind": "slurm", "login": CAMPUS, "nodes": 2},
            GRIDENGINE: {"kind": "gridengine", "login": GRIDENGINE, "nodes": 2},
        }
        for site in sites.values():
            site.update(cpus=2, ssh_options=["-F", str(self.ssh_config)], poll_interval=1)
        for name, prefix in self._mpich_prefixes().items():
            loopback = f" {mpi.ON_LOOPBACK}" if sites[name]["login"] == LOGIN else ""
            sites[name].update(
                mpi=[f"{prefix}/bin", "/usr/bin"], setup=f"export LD_LIBRARY_PATH={prefix}/lib{loopback}"
            )
        sites[CAMPUS]["setup"] = f"module load slurm; {sites[CAMPUS]['setup']}"
        return sites

    def _mpich_prefixes(self) -> dict[str, Path]:
        hosts = {
            "slurm": LOGIN,
            "htcondor": LOGIN,
            **{name: name for name in ("alpha", "beta", "gamma", CAMPUS, GRIDENGINE)},
        }
        return {site: self._hosts[host].folder / f"mpich-{site}" for site, host in hosts.items()}

    def program(self, flavour: str) -> Path:
        """The MPI program of `allreduce.c`, which is at this path on every host."""
        if flavour not in mpi.FLAVOURS:
            raise ClusterError(f"no MPI is called {flavour}; there are {', '.join(mpi.FLAVOURS)}")
        return self.dir / "programs" / f"allreduce-{flavour}"

    def batch_environment(self) -> dict[str, str]:
        """With these variables the caller can use Slurm without ssh, and as itself."""
        return {"PATH": f"{slurm.BIN}:{os.environ.get('PATH', PATH)}:{PATH}", **slurm.environment(self._login)}

    def run(self, host: str, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run shell text as the account, over a connection of its own."""
        options = ["-F", str(self.ssh_config), "-oControlPath=none", "-oBatchMode=yes"]
        command = ["ssh", *options, self._host(host).name, script]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150)
        if check and result.returncode:
            raise ClusterError(f"`{script}` exited with {result.returncode} on {host}: {result.stderr.strip()}")
        return result

    def user_processes(self) -> dict[int, str]:
        """The command lines of the account's processes on all hosts, but for the servers."""
        return {
            pid: process.command
            for host in self._hosts.values()
            for pid, process in host.processes().items()
            if process.uid == host.uid and not sshd.is_server(process) and not htcondor.is_server(process)
        }

    def cut(self, a: str, b: str) -> None:
        """Drop every packet between two hosts."""
        if a == b or not {a, b} <= ADDRESSES.keys():
            raise ClusterError(f"a link joins two of {', '.join(ADDRESSES)}")
        network.cut(self._host(a), self._host(b))

    def cut_ssh(self, host: str) -> None:
        """End a host's ssh connections and refuse new ones."""
        sshd.stop(self._host(host))

    def restore(self) -> None:
        """Undo every cut."""
        self.restore_links()
        for host in self._hosts:
            self.restore_ssh(host)

    def restore_links(self) -> None:
        for host in map(self._host, ADDRESSES):
            network.restore(host)

    def restore_ssh(self, host: str) -> None:
        if not sshd.listening(self._host(host)):
            sshd.start(self._host(host))

    @contextmanager
    def slurm_controller_killed(self) -> Iterator[None]:
        """Its successor has only what it had saved."""
        slurm.kill_controller(self._host(LOGIN))
        try:
            yield
        finally:
            slurm.start_controller(self._login)

    def cancel_forgotten_jobs(self) -> int:
        """Those whose end a killed Slurm controller has forgotten, as an administrator would. Returns how many."""
        return slurm.cancel_forgotten(self._host(LOGIN))

    def shrink_home(self, host: str, megabytes: int) -> None:
        """Put a host's home on an empty disk of that size."""
        there = self._host(host)
        options = f"size={megabytes}m,mode=755,uid={there.uid},gid={there.uid}"
        call(*there.inside("mount", "-t", "tmpfs", "-o", options, "tmpfs", there.home))

    def home(self, host: str) -> Path:
        """The path by which the caller can reach a host's home, whatever is mounted there."""
        there = self._host(host)
        return Path(f"/proc/{there.holder()}/root{there.home}")

    def batch_jobs(self) -> list[str]:
        """A line for each job that a batch system has queued or running."""
        return [job for system, host in self._batch_systems.values() for job in system.jobs(self._host(host.name))]

    def _host(self, name: str) -> Host:
        self._require_root()
        if name not in self._hosts:
            raise ClusterError(f"no host is called {name}; there are {', '.join(self._hosts)}")
        if not self._hosts[name].holder():
            raise ClusterError(f"no testbed is up in {self.dir}; start one with `muster testbed up`")
        return self._hosts[name]

    def _require_root(self) -> None:
        if os.geteuid() != 0:
            raise ClusterError("the testbed needs root")
