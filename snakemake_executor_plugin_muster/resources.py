"""A job's threads and resources, as the fields of a `muster.Command`."""

import math
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from snakemake_executor_plugin_muster.jobs import Job

_OWN_MEMORY = 200
"""In MB, for the Snakemake that runs the rule within the job's limit."""
_PREFIX = "muster_"
_UNKNOWN = "<TBD>"


def needs(job: Job, default_sites: str | None) -> dict[str, Any]:
    """`muster_retry_count` is the attribute `RetryCount`, and so on."""
    given = {name: value for name, value in job.resources.items() if value is not None and value != _UNKNOWN}
    attributes = {
        name.removeprefix(_PREFIX).replace("_", "").lower(): value
        for name, value in given.items()
        if name.startswith(_PREFIX)
    }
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
