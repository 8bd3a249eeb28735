"""Starting a site's scripts on this machine as a fresh login would, whatever shell started the daemons.

What keeps the daemons within a batch allocation, such as CPU affinity and GPU variables, is passed on.
"""

import os
import pwd
import resource
import signal
import sysconfig
from contextlib import suppress

PILOT_PATH = "MUSTER_PILOT_PATH"
"""Set where commands need another `PATH` than pilots are to have. Jobs do not see it."""

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BATCH_VARIABLES = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "CONDOR_CONFIG", "PBS_CONF_FILE", "PBS_DEFAULT", "KRB5CCNAME"),
    *("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "LSF_ENVDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_SERVERDIR"),
)
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_ALLOCATION_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "FLUX_URI", "_CONDOR_SLOT")
_SOFT_LIMITS = {
    **dict.fromkeys(("AS", "CPU", "DATA", "FSIZE", "MEMLOCK", "NPROC", "RSS"), resource.RLIM_INFINITY),
    "CORE": 0,
    "STACK": 8 << 20,
    "NOFILE": 65536,
}
"""As far as the hard limits allow. A pilot has descriptors open for each of its jobs."""


def _in_allocation() -> bool:
    """A batch system may have given the daemons their CPUs and GPUs by affinity and variables alone."""
    return any(name in os.environ for name in _ALLOCATION_VARIABLES)


def environment(batch: bool, gpus: bool) -> dict[str, str]:
    """`HOME` is the one in which Muster finds the user's ssh settings and keeps a site's files."""
    try:
        account = pwd.getpwuid(os.getuid())
        user, home = account.pw_name, account.pw_dir
    except KeyError:  # A container may run as a user that has no name.
        user, home = str(os.getuid()), "/"
    home, ours = os.environ.get("HOME") or home, sysconfig.get_path("scripts")
    theirs = f"{home}/.local/bin:{home}/bin:{_SYSTEM_PATH}"
    if batch:  # Batch commands may come from a module. The cluster's own Python and MPI go before Muster's.
        path = {"PATH": f"{os.environ.get('PATH') or theirs}:{_SYSTEM_PATH}", PILOT_PATH: f"{theirs}:{ours}"}
    else:
        path = {"PATH": f"{ours}:{theirs}", "MUSTER_PILOT_HOME": home}
    kept = _BATCH_VARIABLES if batch else _GPU_VARIABLES if gpus or _in_allocation() else ()
    return {"HOME": home, "USER": user, **path} | {name: os.environ[name] for name in kept if name in os.environ}


def without_locale() -> dict[str, str]:
    """The environment for ssh, whose usual settings would send the locale to the site."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_"))}


def _cpus() -> set[int]:
    """The CPUs of a fresh login. The kernel keeps a process within its cgroup's, whatever it asks for."""
    allowed = os.sched_getaffinity(0)
    with suppress(OSError):
        allowed |= set() if _in_allocation() else os.sched_getaffinity(1)
    return allowed


def reset_process() -> None:
    """Runs in a child, between fork and exec. Only root can raise a hard limit or take back niceness."""
    os.umask(0o022)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for name, soft in _SOFT_LIMITS.items():
        hard = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name}"))[1]
        least = min({soft, hard} - {resource.RLIM_INFINITY}, default=resource.RLIM_INFINITY)
        resource.setrlimit(kind, (least, hard))
    with suppress(OSError):
        os.sched_setaffinity(0, _cpus())
    if not _in_allocation():
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, 0)
