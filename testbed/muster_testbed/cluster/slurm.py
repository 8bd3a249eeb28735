"""A real Slurm on one host, with emulated nodes, which is as strict as a centre's."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from muster_testbed.cluster import cache, debian
from muster_testbed.cluster.host import Host
from muster_testbed.cluster.tools import PATH, ClusterError, call, free_port

BIN = cache.SLURM / "bin"
_SBIN = cache.SLURM / "root/usr/sbin"
_LIB = cache.SLURM / "root" / debian.LIB


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: tuple[str, ...]
    cpus: int
    memory: int
    gpus: int = 0
    rules: str = ""


PARTITIONS = (
    Partition("short", ("s1", "s2"), 2, 2000, rules="Default=YES MaxTime=10"),
    Partition("main", ("n1", "n2"), 2, 4000),
    Partition("other", ("n3", "n4"), 2, 4000),
    Partition("gpu", ("g1",), 4, 8000, gpus=2),
    Partition("whole", ("w1",), 128, 64000, rules="OverSubscribe=EXCLUSIVE"),
    Partition("whole16", ("x1", "x2"), 16, 16000, rules="OverSubscribe=EXCLUSIVE"),
)
SMALL = (Partition("batch", ("c1", "c2"), 2, 4000, rules="Default=YES"),)
CONFIGURATION = """\
ClusterName=testbed
SlurmctldHost={host}({address})
SlurmctldPort={port}
# With these, the daemons bind only to what the host's name resolves to.
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
PluginDir={lib}/slurm-wlm
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
# PMIx makes a folder here for each step, with one name on every node.
TmpFS={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
# No cgroups and no mail, and the nodes' sizes are believed.
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
GresTypes=gpu
TaskProlog={folder}/prolog
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
"""
# Open MPI names its shared memory after the host, and all nodes have one name.
PROLOG = """\
#!/bin/sh
echo export OMPI_MCA_btl_vader_backing_directory={folder}/shm/$SLURMD_NODENAME
"""
# The machine's plugins are of other versions than the libraries that would load them.
_OWN_PLUGINS = {
    "PMIX_MCA_mca_base_component_path": f"{_LIB}/pmix2/lib/pmix",
    "HWLOC_PLUGINS_PATH": "/nonexistent",
}


def environment(host: Host) -> dict[str, str]:
    return {"SLURM_CONF": str(host.folder / "slurm/slurm.conf")}


def start(host: Host, partitions: Sequence[Partition] = PARTITIONS) -> None:
    folder, nodes = host.folder / "slurm", [node for partition in partitions for node in partition.nodes]
    (folder / "state").mkdir(parents=True)
    for node in nodes:
        (folder / "spool" / node).mkdir(parents=True)
        (folder / "shm" / node).mkdir(parents=True)
        (folder / "shm" / node).chmod(0o1777)
    _configure(host, partitions)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    # Without --force, munged refuses a folder under /tmp.
    host.serve("munged", _SBIN / "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
    host.await_server("munged", (folder / "munge.sock").exists)
    start_controller(host)
    for node in nodes:
        slurmd = _SBIN / "slurmd", "-D", "-N", node, "-d", _SBIN / "slurmstepd"
        host.serve(f"slurmd-{node}", *slurmd, env=environment(host) | _OWN_PLUGINS)


def _configure(host: Host, partitions: Sequence[Partition]) -> None:
    folder, name = host.folder / "slurm", host.hostname.split(".")[0]
    lines = [CONFIGURATION.format(host=name, address=host.address, port=free_port(), folder=folder, lib=_LIB)]
    devices = []
    for each in partitions:
        size = f"CPUs={each.cpus} RealMemory={each.memory}" + (f" Gres=gpu:{each.gpus}" if each.gpus else "")
        for node in each.nodes:
            lines.append(f"NodeName={node} NodeHostname={name} NodeAddr={host.address} Port={free_port()} {size}\n")
            for number in range(each.gpus):
                # Slurm sets CUDA_VISIBLE_DEVICES only for GPUs that have device files.
                (device := folder / f"spool/{node}/gpu{number}").symlink_to(os.devnull)
                devices.append(f"NodeName={node} Name=gpu File={device}\n")
        lines.append(f"PartitionName={each.name} Nodes={','.join(each.nodes)} {each.rules}\n")
    (folder / "slurm.conf").write_text("".join(lines))
    (folder / "gres.conf").write_text("".join(devices))
    (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
    (folder / "prolog").touch(0o755)
    (folder / "prolog").write_text(PROLOG.format(folder=folder))


def start_controller(host: Host) -> None:
    host.serve("slurmctld", _SBIN / "slurmctld", "-D", env=environment(host) | _OWN_PLUGINS)


def kill_controller(host: Host) -> None:
    host.kill(lambda process: process.program.name == "slurmctld")


def _command(host: Host, program: str, *arguments: str, timeout: float = 60) -> str:
    return call(*host.inside(BIN / program, *arguments), env={"PATH": PATH, **environment(host)}, timeout=timeout)


def ready(host: Host) -> bool:
    with suppress(ClusterError):
        states = _command(host, "sinfo", "--noheader", "-o", "%t", timeout=5).split()
        # A star marks nodes that do not respond.
        return bool(states) and not any(re.search(r"unk|down|drain|inval|\*", state) for state in states)
    return False


def jobs(host: Host) -> list[str]:
    return [line for line, is_forgotten in _listing(host).items() if not is_forgotten]


def cancel_forgotten(host: Host) -> int:
    """Returns how many."""
    numbers = [line.split()[2] for line, is_forgotten in _listing(host).items() if is_forgotten]
    if numbers:
        _command(host, "scancel", *numbers)
    return len(numbers)


def _listing(host: Host) -> dict[str, bool]:
    """A controller that is killed before it has saved a job's end lists the job as running again. Such are marked."""
    lines = _command(host, "squeue", "--noheader", "-o", "Slurm job %i (%j) is %T").splitlines()
    log = (host.folder / "log/slurmctld.log").read_text()
    last = {job: step for step, job in re.findall(r"(submit_batch_job|_job_complete): JobId=(\d+)", log)}
    return {line: line.endswith("RUNNING") and last.get(line.split()[2]) == "_job_complete" for line in lines}
