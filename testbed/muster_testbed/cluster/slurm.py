"""A real Slurm on the login host's loopback, with emulated nodes."""

import os
import socket
from contextlib import suppress

from muster_testbed.cluster.host import Host
from muster_testbed.cluster.tools import PATH, ClusterError, call, free_port

NODES = ("n1", "n2", "n3", "n4")
CONFIGURATION = """\
ClusterName=testbed
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
# With these, the daemons bind to what the host's name resolves to, which is loopback.
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
# No cgroups and no mail, and the nodes' sizes are believed.
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
{nodes}
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=other Nodes=n[3-4]
"""


def environment(login: Host) -> dict[str, str]:
    return {"SLURM_CONF": str(login.folder / "slurm/slurm.conf")}


def start(login: Host) -> None:
    folder, host = login.folder / "slurm", socket.gethostname().split(".")[0]
    for name in ("state", *(f"spool/{node}" for node in NODES)):
        (folder / name).mkdir(parents=True)
    nodes = "\n".join(
        f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=2 RealMemory=4000"
        for node in NODES
    )
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, port=free_port(), folder=folder, nodes=nodes))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    # Without --force, munged refuses a folder under /tmp.
    login.serve("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
    login.await_server("munged", (folder / "munge.sock").exists)
    start_controller(login)
    for node in NODES:
        login.serve(f"slurmd-{node}", "slurmd", "-D", "-N", node, env=environment(login))


def start_controller(login: Host) -> None:
    login.serve("slurmctld", "slurmctld", "-D", env=environment(login))


def kill_controller(login: Host) -> None:
    login.kill(lambda process: process.program.name == "slurmctld")


def ready(login: Host) -> bool:
    with suppress(ClusterError):
        command = login.inside("sinfo", "--noheader", "--Node", "--responding", "-t", "idle,mix,alloc", "-o", "%N")
        return set(call(*command, env={"PATH": PATH, **environment(login)}, timeout=5).split()) == set(NODES)
    return False


def jobs(login: Host) -> list[str]:
    command = login.inside("squeue", "--noheader", "-o", "Slurm job %i (%j) is %T")
    return call(*command, env={"PATH": PATH, **environment(login)}).splitlines()
