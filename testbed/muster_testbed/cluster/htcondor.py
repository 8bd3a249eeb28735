"""A real HTCondor pool on the login host's loopback, which runs wholly as the account."""

import os
from contextlib import suppress
from pathlib import Path

from jss.pilot.cache import location, upkeep
from muster_testbed.cluster import cache
from muster_testbed.cluster.host import ACCOUNT, Host, Process
from muster_testbed.cluster.tools import PATH, ClusterError, call, free_port

BIN = cache.HTCONDOR / "bin"
CONFIGURATION = """\
RELEASE_DIR = {release}
LIBEXEC = {release}/libexec/condor
LOCAL_DIR = {folder}
LOG = {logs}
LOCK = {folder}/lock
LOCAL_DISK_LOCK_DIR = {folder}/lock
DAEMON_SOCKET_DIR = auto
CONDOR_IDS = {uid}.{uid}
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
# Loopback only: no reports to the developers, no mail, no URL or GPU probes.
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
SHARED_PORT_PORT = {port}
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
ENABLE_URL_TRANSFERS = false
FILETRANSFER_PLUGINS =
STARTD_DETECT_GPUS =
DOCKER =
SINGULARITY =
BASE_CGROUP =
RUNBENCHMARKS = false
# Clients prove who they are through the file system.
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = {account}@*
ALLOW_DAEMON = {account}@* condor@*
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 0
NEGOTIATOR_CYCLE_DELAY = 0
SCHEDD_MIN_INTERVAL = 0
SCHEDD_INTERVAL_TIMESLICE = 0.5
MASTER_BACKOFF_CONSTANT = 1
"""
PARTITIONABLE = """\
NUM_CPUS = 4
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
# A finished job's CPUs go back to the partitionable slot at once, where a job of another size can have them.
CLAIM_WORKLIFE = 0
UPDATE_INTERVAL = 2
"""


def environment(login: Host) -> dict[str, str]:
    return {"CONDOR_CONFIG": str(login.folder / "htcondor/condor_config")}


def start(login: Host, slots: str = PARTITIONABLE) -> None:
    folder, logs, uid = login.folder / "htcondor", login.folder / "log/htcondor", login.uid
    for path in (logs, folder, folder / "spool", folder / "execute", folder / "lock"):
        path.mkdir()
        os.chown(path, uid, uid)
    release = cache.HTCONDOR / "root/usr"
    (folder / "condor_config").write_text(
        CONFIGURATION.format(release=release, folder=folder, logs=logs, uid=uid, port=free_port(), account=ACCOUNT)
        + slots
    )
    variables = {"HOME": str(login.home), "USER": ACCOUNT, **environment(login)}
    login.serve("condor_master", BIN / "condor_master", "-f", env=variables, as_account=True)


def command(login: Host, program: str, *arguments: object, stdin: str = "", timeout: float = 60) -> str:
    """The output of one of HTCondor's commands, run as the account."""
    words = login.inside(BIN / program, *arguments, as_account=True)
    return call(*words, stdin=stdin, env={"PATH": PATH, **environment(login)}, timeout=timeout)


def ready(login: Host) -> bool:
    with suppress(ClusterError):
        kinds = command(login, "condor_status", "-any", "-af", "MyType", timeout=5).split()
        return {"Machine", "Scheduler", "Negotiator"} <= set(kinds)
    return False


def jobs(login: Host) -> list[str]:
    rows = map(str.split, command(login, "condor_q", "-allusers", "-af", "ClusterId", "JobStatus").splitlines())
    return [f"HTCondor job {number} has status {status}" for number, status in rows]


def clear_node_cache(login: Host) -> None:
    """The pool's node is this machine, where pilots keep the site's cache. Another cluster may be using it."""
    with suppress(OSError):
        root = Path("/var/tmp", f"{location.PREFIX}{login.uid}")
        if root.lstat().st_uid == login.uid and not root.is_symlink():
            upkeep.trim(str(root), 0)
            for folder in (*root.iterdir(), root):
                folder.rmdir()


def is_server(process: Process) -> bool:
    return process.program.is_relative_to(cache.HTCONDOR) and process.program.parent.name != "bin"
