"""Growing a limit that a job has passed, for `--retry`."""

import math
from collections.abc import Iterable

import jdl
from muster.messages.jss import Ended, SiteReport
from muster.states import Code
from muster.submission.settings import Settings

_LONGEST = 1e9


def grown(job: jdl.JobDescription, ended: Ended, sites: Iterable[SiteReport]) -> Settings:
    """Twice the limit, or the most that one of the sites allows. Empty if that is no more than the job had.

    A job that stated no memory, and was stopped for its pilot's sake, starts from what it had come to use.
    """
    memory = job.memory or math.ceil((ended.usage and ended.usage.peak_memory) or 0)
    if ended.code == Code.MEMORY and memory:
        name, limit, most = "Memory", float(memory), _most(sites, "Memory")
    elif ended.code == Code.WALL_TIME and job.wall_time:
        name, limit, most = (
            "WallTime",
            job.wall_time,
            _most(sites, "MaxWallTime") if job.time_in_one_piece else _LONGEST,
        )
    else:
        return {}
    return {name: f"{min(2 * limit, most):.15g}"} if most > limit else {}


def _most(sites: Iterable[SiteReport], attribute: str) -> float:
    values = (jdl.parse(site.ad).evaluate(attribute) for site in sites)
    return max((value if isinstance(value, int | float) else _LONGEST for value in values), default=_LONGEST)
