"""A job's threads and resources, as the fields of a `muster.Command`."""

import math
import re
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from snakemake_executor_plugin_muster.jobs import Job

_OWN_MEMORY = 200
"""In MB, for the Snakemake that runs the rule within the job's limit."""
_PREFIX = "muster_"
_UNKNOWN = "<TBD>"
_PARTITION = "slurm_partition"
_OF_OTHER_EXECUTORS = re.compile(
    r"(slurm|lsf|pbs|sge|htcondor)_.*|clusters?|constraint|gres|gpu_(model|manufacturer)|mpi|nodes|tasks"
    r"|(tasks|cpus|mem_mb)_per_.*|partition|queue|account|qos"
)


def needs(job: Job, default_sites: str | None) -> dict[str, Any]:
    """`muster_retry_count` is the attribute `RetryCount`, and so on."""
    given = _given(job)
    attributes = {
        name.removeprefix(_PREFIX).replace("_", "").lower(): value
        for name, value in given.items()
        if name.startswith(_PREFIX)
    }
    if partition := given.get(_PARTITION):
        attributes.setdefault("partitions", str(partition))
    sites = str(attributes.pop("sites", default_sites) or "").replace(",", " ").split()
    if sites and "requirements" in attributes:  # They would take the place of the clause for `sites`.
        attributes["site"], sites = sites, []
    memory, minutes = _amount(given, "mem_mb", "mem_mib"), _amount(given, "runtime")
    return {
        "cpus": max(job.threads, 1),
        "memory": memory + _OWN_MEMORY if memory else None,
        "wall_time": 60 * minutes or None,
        "gpus": _amount(given, "gpu", "gpus", "nvidia_gpu"),
        "sites": sites,
        "setup": str(attributes.pop("setup", "")),
        "set": attributes,
    }


def ignored(job: Job) -> list[str]:
    """Its resources that would mean something to a batch system's executor, and mean nothing to ours."""
    return [name for name in _given(job) if name != _PARTITION and _OF_OTHER_EXECUTORS.fullmatch(name)]


def _given(job: Job) -> dict[str, Any]:
    return {name: value for name, value in job.resources.items() if value is not None and value != _UNKNOWN}


def _amount(resources: dict[str, Any], *names: str) -> int:
    """That of the first of these resources that it has, or 0."""
    for name in names:
        if name in resources:
            value = resources[name]
            if isinstance(value, str) and value.isdecimal():
                return int(value)
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise WorkflowError(f"its resource {name} is {value!r}; give a number that is not negative")
            return math.ceil(value)
    return 0
