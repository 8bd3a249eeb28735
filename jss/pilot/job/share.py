"""The variables by which a job knows its share of the node."""

from __future__ import annotations

import functools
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
    ranks, memory = _ranks(order), order.memory or 0
    if order.flavour == "plain":  # Its limit is for its ranks together, and the first part may start them all.
        memory //= ranks if order.part else sum(order.world)
    cpus, memory = (order.cpus, memory * ranks) if _is_batch_script(order) else (order.cpus // ranks, memory)
    return {"MUSTER_CPUS": str(max(cpus, 1))} | ({"MUSTER_MEMORY": str(memory)} if memory else {})


def thread_counts(order: Run, site: dict[str, str], threads: int) -> dict[str, str]:
    """The defaults for so many CPUs, which the site's variables and the job's replace."""
    if "_CONDOR_SLOT" in order.environment:  # A submit file's job comes with those that HTCondor would give it.
        return {}
    if is_script := _is_batch_script(order):  # Its tasks inherit them.
        threads = max(min(_stated(order, "SLURM_CPUS_PER_TASK") or threads // _tasks_here(order), threads), 1)
    return _counts(threads, is_script or _OPENMP in site or _OPENMP in order.environment or _OPENMP in order.script)


@functools.lru_cache(maxsize=16)
def _counts(threads: int, may_choose_its_own: bool) -> dict[str, str]:
    counts = dict.fromkeys((_OPENMP, *_OTHERS), str(threads))
    if not may_choose_its_own:
        counts |= dict.fromkeys(_FOLLOWERS, str(threads))
        counts["NUMEXPR_NUM_THREADS"] = str(min(threads, _MOST_FOR_NUMEXPR))
    return counts


def _ranks(order: Run) -> int:
    return order.world[order.part] if order.world else 1


def _tasks_here(order: Run) -> int:
    if order.shares:
        return order.shares[0].ranks
    return _ranks(order) if order.world else _stated(order, "SLURM_NTASKS") or 1


def _stated(order: Run, name: str) -> int:
    text = order.environment.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _is_batch_script(order: Run) -> bool:
    return bool(order.program) and "SLURM_JOB_ID" in order.environment
