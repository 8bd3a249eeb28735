"""The `SLURM_*` variables of a job that was written for `sbatch`."""

from collections.abc import Mapping

from jss.model import Dispatch, Pilot, Site


def variables(dispatch: Dispatch, index: int, sites: Mapping[str, Site], pilots: list[Pilot]) -> dict[str, str]:
    """For one part of the dispatch, as `string.Template` text. `pilots` are those of all its parts."""
    return dispatch.order.work.description.slurm
