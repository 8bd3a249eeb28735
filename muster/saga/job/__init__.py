"""Describing, running and following jobs."""

from muster.saga import constants
from muster.saga.constants import *  # noqa: F403
from muster.saga.description import Description
from muster.saga.job.container import Container
from muster.saga.job.job import Job
from muster.saga.job.service import Service

__all__ = ["Container", "Description", "Job", "Service"]
__all__ += filter(str.isupper, vars(constants))
