"""The faults. Each is a context: entering it breaks something, and leaving it ends the fault."""

import ctypes
import os
import random
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jss.pilot.process import tree
from muster.files.landing import DRAFT
from muster.home import AGENT, BROKER, JSS, SUPERVISOR
from muster.runtime import lock
from muster_testbed.chaos import crashes, software
from muster_testbed.chaos.processes import Process
from muster_testbed.chaos.tree_job import MADE
from muster_testbed.chaos.workspace import Workspace
from muster_testbed.cluster import Cluster
from muster_testbed.grid import until

_RESTART_PATIENCE = 180
_BUSY_SHARE = 0.9
_DRAFT_PATIENCE, _RECENT = 1.0, 10.0
_IN_CREATE = 0x100


class Missed(Exception):
    """There is nothing to hit just now."""


class StaysDown(Exception):
    """A daemon that was killed has not come back."""


@dataclass(frozen=True)
class Fault:
    name: str
    strike: Callable[[random.Random], AbstractContextManager[str]]
    """It gives the name of what it hit."""
    weight: int = 1
    lasts: bool = True
    may_be_long: bool = False
    """Now and then it outlasts every heartbeat's patience."""
    occupies: tuple[str, ...] = ()
    """Faults that have a word in common here never overlap."""


def repertoire(workspace: Workspace) -> list[Fault]:
    # If the supervisor and all its daemons are dead at once, only the next command or systemd can start them.
    spared = (SUPERVISOR, BROKER, "home")
    faults = [Fault("kill supervisor", partial(_kill_supervisor, workspace), lasts=False, occupies=spared)]
    for name, weight in {AGENT: 2, JSS: 2, BROKER: 1}.items():
        faults.append(
            Fault(f"kill {name}", partial(_kill_daemon, workspace, name), weight, lasts=False, occupies=(name,))
        )
    ambush = partial(_kill_daemon, workspace, JSS, cue=partial(_await_draft, workspace.folders))
    faults.append(Fault("kill jss in a delivery", ambush, lasts=False, occupies=(JSS,)))
    for name in (SUPERVISOR, AGENT, JSS, BROKER):
        stop = partial(_stop_daemon, workspace, name)
        faults.append(Fault(f"stop {name}", stop, may_be_long=name in (JSS, BROKER), occupies=(name,)))
    for role, weight in {"pilot": 4, "keeper": 1, **({"relay": 2} if workspace.cluster else {})}.items():
        faults.append(Fault(f"kill {role}", partial(_kill, workspace, role), weight, lasts=False))
        faults.append(Fault(f"stop {role}", partial(_stop, workspace, role), (weight + 1) // 2, may_be_long=True))
    for kind, where in {"pipeline": "chain", "burst": "range"}.items():
        faults.append(Fault(f"crash node in a {where}", partial(_crash_node, workspace, kind), lasts=False))
    faults += [
        Fault("kill pilot in a build", partial(_kill_builder, workspace), lasts=False),
        Fault("clear cache", partial(_clear_cache, workspace), lasts=False),
    ]
    if cluster := workspace.cluster:
        faults += [
            Fault("cut link", partial(_cut_link, cluster), may_be_long=True, occupies=("links",)),
            Fault("cut ssh", partial(_cut_ssh, cluster), may_be_long=True, occupies=("ssh",)),
            Fault("restart Slurm", partial(_restart_slurm, cluster), occupies=("Slurm",)),
        ]
    if workspace.home_disk:
        faults.append(Fault("fill home", partial(_fill, [workspace.home_disk]), occupies=("home",)))
    if workspace.site_disks:
        faults.append(Fault("fill site", partial(_fill, workspace.site_disks), occupies=("site",)))
    return faults


def _daemon(workspace: Workspace, name: str) -> Process | None:
    holder = lock.holder(workspace.grid.home.lock(name))
    return holder and next((process for process in workspace.processes() if process.pid == holder.pid), None)


def _any(workspace: Workspace, role: str, dice: random.Random) -> Process | None:
    """Mostly one that has a job beneath it, as an idle one has less to lose."""
    processes = workspace.processes()
    candidates = [process for process in processes if process.role == role]
    if role != "relay" and dice.random() < _BUSY_SHARE:
        jobs = {process.pid for process in processes if workspace.is_job(process)}
        candidates = [each for each in candidates if jobs.intersection(tree.descendants(of=[each.pid]))]
    return dice.choice(candidates) if candidates else None


def _hit(process: Process | None, number: int, cue: Callable[[], bool] = lambda: True) -> str:
    name = str(process)
    if not (process and process.send(number, cue)):
        raise Missed
    return name


@contextmanager
def _kill(workspace: Workspace, role: str, dice: random.Random) -> Iterator[str]:
    yield _hit(_any(workspace, role, dice), signal.SIGKILL)


@contextmanager
def _crash_node(workspace: Workspace, kind: str, dice: random.Random) -> Iterator[str]:
    name = _hit(pilot := crashes.find_pilot(workspace, kind), signal.SIGSTOP)
    assert pilot
    crashes.crash(workspace, pilot, dice)
    yield name


@contextmanager
def _kill_builder(workspace: Workspace, _: random.Random) -> Iterator[str]:
    yield _hit(software.find_builder(workspace), signal.SIGKILL)


@contextmanager
def _clear_cache(workspace: Workspace, dice: random.Random) -> Iterator[str]:
    if not (root := software.clear_a_cache(workspace, dice)):
        raise Missed
    yield str(root)


@contextmanager
def _kill_daemon(
    workspace: Workspace, name: str, _: random.Random, cue: Callable[[], bool] = lambda: True
) -> Iterator[str]:
    """The fault lasts until Muster has mended it."""
    victim, path = _daemon(workspace, name), workspace.grid.home.lock(name)
    yield _hit(victim, signal.SIGKILL, cue)
    try:
        until(
            lambda: workspace.abandoned.is_set() or (victim and (new := lock.holder(path)) and new.pid != victim.pid),
            _RESTART_PATIENCE,
        )
    except TimeoutError:
        raise StaysDown(f"the {name} was not back {_RESTART_PATIENCE} s after it was killed") from None


def _await_draft(folders: Path) -> bool:
    """Return as one appears in a command's folder: a moment that other faults seldom hit."""
    due = [
        each
        for each in folders.iterdir()
        if each.stat().st_mtime > time.time() - _RECENT and not (each / MADE).exists()
    ]
    libc, deadline = ctypes.CDLL(None), time.monotonic() + _DRAFT_PATIENCE
    if not due or (watch := libc.inotify_init1(os.O_CLOEXEC)) < 0:
        return False
    with open(watch, "rb", buffering=0) as events:
        for folder in due:
            libc.inotify_add_watch(watch, os.fsencode(folder), _IN_CREATE)
        while select.select([events], [], [], max(deadline - time.monotonic(), 0))[0]:
            if DRAFT.encode() in events.read(1 << 16):
                return True
    return False


def _kill_supervisor(workspace: Workspace, dice: random.Random) -> AbstractContextManager[str]:
    if not _daemon(workspace, BROKER):
        raise Missed
    return _kill_daemon(workspace, SUPERVISOR, dice)


def _stop(workspace: Workspace, role: str, dice: random.Random) -> AbstractContextManager[str]:
    return _frozen(_any(workspace, role, dice))


def _stop_daemon(workspace: Workspace, name: str, _: random.Random) -> AbstractContextManager[str]:
    return _frozen(_daemon(workspace, name))


@contextmanager
def _frozen(process: Process | None) -> Iterator[str]:
    name = _hit(process, signal.SIGSTOP)
    assert process
    try:
        yield name
    finally:
        process.send(signal.SIGCONT)


@contextmanager
def _cut_link(cluster: Cluster, dice: random.Random) -> Iterator[str]:
    a, b = dice.sample(["alpha", "beta", "gamma"], 2)
    cluster.cut(a, b)
    try:
        yield f"{a} and {b}"
    finally:
        cluster.restore_links()


@contextmanager
def _cut_ssh(cluster: Cluster, dice: random.Random) -> Iterator[str]:
    host = dice.choice([site["login"] for site in cluster.sites().values()])
    cluster.cut_ssh(host)
    try:
        yield host
    finally:
        cluster.restore_ssh(host)


@contextmanager
def _restart_slurm(cluster: Cluster, _: random.Random) -> Iterator[str]:
    with cluster.slurm_controller_killed():
        yield "slurmctld"


@contextmanager
def _fill(disks: list[Path], dice: random.Random) -> Iterator[str]:
    """Whatever is freed meanwhile is soon taken too, as on a disk that someone else is filling."""
    ballast, over = dice.choice(disks) / "ballast", threading.Event()

    def top_up() -> None:
        while not over.is_set():
            space = os.fstatvfs(file.fileno())
            with suppress(OSError):  # Nothing is free, or another writer was first.
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, space.f_bfree * space.f_frsize)
            over.wait(0.05)

    with open(ballast, "wb") as file:
        ballast.unlink()
        filler = threading.Thread(target=top_up)
        filler.start()
        try:
            yield str(ballast.parent)
        finally:
            over.set()
            filler.join()
