"""Python environments that take a while to build, and that some sites cannot build until some time has passed."""

import asyncio
import random
from collections.abc import Callable

from jss.pilot import messages
from jss.pilot.errors import SoftwareError
from jss.pilot.python.environments import Environment
from muster.messages.agent import GroupSpec
from muster.messages.work import PythonEnvironment, Work
from muster.submission.members import with_each_job
from muster.submission.python_environment import with_environment
from muster_testbed.simulation.work import SITES, Submission

_ODDS = 0.15


def added_now_and_then(body: Work | GroupSpec, submission: Submission, note: Callable[[str], None]) -> Work | GroupSpec:
    """Its key is `SECONDS UNTIL SITE...`. A DAG always has one site, as its nodes would be aborted and not held."""
    chance = random.Random(submission.folder.submitted)
    if chance.random() > _ODDS:
        return body
    failing = chance.sample(SITES, chance.randint(0, len(SITES) - submission.is_dag))
    key = " ".join(
        [f"{chance.uniform(0, 4):.2f}", f"{asyncio.get_running_loop().time() + chance.uniform(5, 40):.0f}", *failing]
    )
    note(f"the next job has the environment {key}")
    return with_each_job(body, lambda work: with_environment(work, PythonEnvironment(key, ((11, 0, 99),), ())))


async def build(_: object, environment: Environment, order: messages.Run) -> None:
    assert order.python
    seconds, until, *failing = order.python.key.split()
    await asyncio.sleep(float(seconds))
    if order.environment["MUSTER_SITE"] in failing and asyncio.get_running_loop().time() < float(until):
        raise SoftwareError("a package is missing")
    environment.python = "/environment/bin/python"
