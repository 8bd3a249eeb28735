"""The variables by which a job knows its share of the node."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `srun` imports the names at each of its starts.
    from jss.pilot.messages import Run

_OPENMP = "OMP_NUM_THREADS"
_FOLLOWERS = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
"""Each outranks OpenMP's variable, which its library follows otherwise."""
_OTHERS = (
    *("GOMAXPROCS", "JULIA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"),
    *("PYTHON_CPU_COUNT", "RAYON_NUM_THREADS", "ROOT_MAX_THREADS", "TF_NUM_INTRAOP_THREADS"),
)
_MOST_FOR_NUMEXPR = 64

THREAD_VARIABLES = (
    *(_OPENMP, *_FOLLOWERS, *_OTHERS),
    *("CUBACORES", "OMP_THREAD_LIMIT", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)
"""A batch system may set these to the CPUs of the whole pilot, so its script unsets them before the site's `setup`."""


def sizes(order: Run) -> dict[str, str]:
    """Those of a rank, in a parallel job. A batch script is told of all that it has on this node."""
    ranks = order.world[order.part] if order.world else 1
    memory = order.memory or 0
    if order.flavour == "plain":  # Its limit is for all its ranks together.
        memory //= sum(order.world)
    cpus, memory = (order.cpus, memory * ranks) if _is_batch_script(order) else (order.cpus // ranks, memory)
    return {"MUSTER_CPUS": str(max(cpus, 1))} | ({"MUSTER_MEMORY": str(memory)} if memory else {})


def thread_counts(order: Run, site: dict[str, str]) -> dict[str, str]:
    """The defaults, which the site's variables and the job's replace."""
    threads = int(sizes(order)["MUSTER_CPUS"])
    if is_script := _is_batch_script(order):  # Its tasks inherit them.
        tasks = order.environment.get("SLURM_NTASKS", "")
        by_tasks = threads * (len(order.world) or 1) // max(int(tasks), 1) if tasks.isdecimal() else threads
        stated = order.environment.get("SLURM_CPUS_PER_TASK", "")
        threads = max(min(int(stated) if stated.isdecimal() else by_tasks, threads), 1)
    counts = dict.fromkeys((_OPENMP, *_OTHERS), str(threads))
    if not (is_script or _OPENMP in site or _OPENMP in order.environment or _OPENMP in order.script):
        counts |= dict.fromkeys(_FOLLOWERS, str(threads))
        counts["NUMEXPR_NUM_THREADS"] = str(min(threads, _MOST_FOR_NUMEXPR))
    return counts


def _is_batch_script(order: Run) -> bool:
    return bool(order.program) and "SLURM_JOB_ID" in order.environment
