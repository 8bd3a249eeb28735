"""The signal of `#SBATCH --signal`, on its way from the pilot to each running `srun`, which gives it to its tasks."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from jss.pilot.mpi import pipes
from jss.pilot.steps.job import Job

FOR_TASKS = "SLURM_SIGNAL"
"""A job has this variable if its warning is for its tasks, and not for its program."""


def listen(job: Job, on_signal: Callable[[int], None], cleanup: ExitStack) -> None:
    pipes.mailbox(path := job.path(f"warning-{os.urandom(4).hex()}"), lambda words: on_signal(int(words[0])), cleanup)
    cleanup.callback(os.unlink, path)


def send(job: Job, number: int) -> None:
    for path in glob.glob(f"{glob.escape(job.private)}/warning-*"):
        # The pipe of an srun that was killed has no reader.
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write(b"%d\n" % number)
