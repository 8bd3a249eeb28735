"""Where a chaos run takes place: a new folder with a home, sites, and small disks that can be filled."""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from importlib import metadata
from pathlib import Path
from threading import Event
from typing import Any, Self

from jss.pilot.process.tree import adopt_orphans
from muster import Client
from muster.files.landing import remove_tree
from muster.home import AGENT, BROKER
from muster.messages.calendar import ListLeases
from muster.rpc.blocking import BlockingChannel
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.runtime import launcher
from muster_testbed import trees
from muster_testbed.chaos import tree_job
from muster_testbed.chaos.processes import Process, detached
from muster_testbed.chaos.work import UNIQUE, Mix
from muster_testbed.cluster import Cluster, missing
from muster_testbed.cluster.tools import call
from muster_testbed.grid import Grid, until

_CLONE_NEWNS = 0x20000
_SITE_DISK = 128
_SITE = {"cpus": 2, "idle": 3}
_TREE_JOB = "tree_job.py"
_ALLREDUCE = "from mpi4py import MPI; MPI.COMM_WORLD.allreduce(1)"


class _Bystander(BlockingChannel):
    """A line to the agent that, unlike a user's, never starts a daemon: they must come back by themselves."""

    def call(self, request: Request[R], continued: bool = False, timeout: float | None = None) -> R:  # type: ignore[override]
        return super().call(request, timeout or 60)

    def has_profile(self) -> bool:
        return False


class Workspace:
    def __init__(self, jobs: int, local: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="muster-")).resolve()
        self.keep = False
        self.abandoned = Event()
        """Set to end every wait and every fault early."""
        self.cluster: Cluster | None = None
        self.home_disk: Path | None = None
        self.site_disks: list[Path] = []
        self.left_out: list[str] = []
        self.timetable: defaultdict[str, list[float]] = defaultdict(list)
        """When each kind of work is due to be submitted, and has been, on the steady clock."""
        self._home_size = 128 + jobs // 4
        self._lack = "it was asked to use local sites" if local else missing() and f"the cluster needs {missing()}"
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        with self._exit:
            self._exit.callback(self._remove)
            self._build()
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _remove(self) -> None:
        if not self.keep:
            remove_tree(self.folder)

    def _build(self) -> None:
        adopt_orphans()
        os.environ["XDG_CACHE_HOME"] = str(self.folder / "cache")  # The run's packages stay out of its user's.
        self._workdir = self.folder / "scratch"
        self._workdir.mkdir()
        sites: dict[str, dict[str, Any]] = {"here": {"workdir": str(self._workdir)}}
        sites |= self._local_sites() if self._lack else self._cluster_sites()
        self._mount_disks()
        self._install_jobs()
        self.folders = self.folder / "folders"
        """Holds one for each command."""
        self.folders.mkdir()
        self.grid = Grid(self.folder / "home")
        sites = {name: site | _SITE for name, site in sites.items()}
        if self.cluster:  # Here pilots are sized for the work.
            sites["slurm"] = {key: value for key, value in sites["slurm"].items() if key not in ("cpus", "memory")}
            sites["slurm"] |= {"nodes": 4, "queue": ["main", "other"]}
        self.grid.configure(sites, broker={"unique": {UNIQUE: {}}})
        self.client = Client(connection=_Bystander(Peer("the agent", self.grid.home.socket(AGENT))))
        self._exit.callback(self._end_processes)
        launcher.ensure(self.grid.home)

    def _install_jobs(self) -> None:
        witness = self.witness
        self.script, self.ledger = witness / "job.sh", witness / "ledger"
        for name, mode in {"locks": 0o755, "muster_testbed": 0o755, "trees": 0o777}.items():
            (witness / name).mkdir()
            (witness / name).chmod(mode)
        for source, target in {
            str(Path(__file__).with_name("job.sh")): self.script,
            tree_job.__file__: witness / _TREE_JOB,
            trees.__file__: witness / "muster_testbed/trees.py",
        }.items():
            shutil.copyfile(source, target).chmod(0o755)
        self.ledger.touch()
        self.ledger.chmod(0o666)

    def _tree_program(self, python: str) -> tuple[str, ...]:
        return python, "-BES", str(self.witness / _TREE_JOB)

    def _local_sites(self) -> dict[str, dict[str, Any]]:
        self.left_out.append(f"relays, links, ssh and Slurm, as {self._lack}")
        self.witness = self.folder / "shared"
        self.witness.mkdir()
        names = ["here", "north", "south"]
        has_mpi = all(any(metadata.distributions(name=name)) for name in ("mpich", "mpi4py"))
        if not has_mpi:
            self.left_out.append("MPI jobs, which need Muster's mpi extra")
        self.mix = Mix(
            names, names if has_mpi else [], (sys.executable, "-c", _ALLREDUCE), self._tree_program(sys.executable)
        )
        return {name: {} for name in names[1:]}

    def _cluster_sites(self) -> dict[str, dict[str, Any]]:
        self.folder.chmod(0o755)
        cluster = self.cluster = Cluster(self.folder / "cluster")
        self._exit.callback(cluster.down)
        cluster.up()
        self.witness = cluster.shared
        self.witness.chmod(0o700)
        cluster.shrink_home("alpha", _SITE_DISK)
        self.site_disks.append(cluster.home("alpha"))
        sites = {name: site for name, site in cluster.sites().items() if name != "campus"}
        programs = (str(cluster.program("mpich")),), self._tree_program("python3")
        self.mix = Mix(["here", *sites], ["alpha", "beta", "gamma"], *programs)
        return sites

    def _mount_disks(self) -> None:
        """In a mount namespace of this process's own, so the machine never sees them and no crash leaves them."""
        if ctypes.CDLL(None).unshare(_CLONE_NEWNS):
            self.left_out.append("full disks on this machine, which need root")
            return
        call("mount", "--make-rprivate", "/")
        self.home_disk = self.folder / "home"
        self.site_disks.append(self._workdir)
        for path, megabytes in ((self.home_disk, self._home_size), (self._workdir, _SITE_DISK)):
            path.mkdir(exist_ok=True)
            call("mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", path)
            self._exit.callback(self._unmount, path)

    def _unmount(self, path: Path) -> None:
        copy = path.with_suffix(".kept")
        if self.keep:
            call("cp", "--archive", path, copy)
        call("umount", "--lazy", path)
        if self.keep:
            copy.replace(path)

    def _end_processes(self) -> None:
        def sweep() -> bool:
            found = self.processes()
            for process in found:
                process.send(signal.SIGKILL)
            return not found

        self.client.close()
        until(sweep)

    def processes(self) -> list[Process]:
        """Muster's and the jobs', but not the cluster's servers."""
        remote = self.cluster.user_processes() if self.cluster else {}
        return [each for each in detached() if each.pid in remote or each.on_this_host]

    def desks(self) -> list[Path]:
        """The folders in which pilots keep their files."""
        hosts = {site["login"] for site in self.cluster.sites().values()} if self.cluster else ()
        remote = [self.cluster.home(host) / ".muster-site" for host in sorted(hosts) if self.cluster]
        return [self.grid.home.path / "work", self._workdir, *remote]

    def leftovers(self) -> list[str]:
        """What should be gone soon after the last job, while the daemons are still up."""
        found = [
            f"pilot {each.id} at {each.site} is {each.state}, with {each.claimed} slots claimed. {each.note}"
            for each in self.client.pilots()
        ]
        with closing(BlockingChannel(Peer("the broker", self.grid.home.socket(BROKER)))) as broker:
            found += [f"lease {each.id} is held for {each.job}" for each in broker.call(ListLeases(), 60)]
        found += self.cluster.batch_jobs() if self.cluster else []
        with suppress(FileNotFoundError):  # It is being removed just now.
            found += [f"{path} is left" for desk in self.desks() for path in desk.glob("pilot-*")]
        return found + [f"{each} is alive" for each in self.processes() if each.role or self.is_job(each)]

    def is_job(self, process: Process) -> bool:
        return os.fspath(self.script) in process.words
