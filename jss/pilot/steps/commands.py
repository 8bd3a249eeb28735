"""The commands that run outside the pilot: `srun`, and the `rsh`, `serve` and `lend` that work for it.

Each imports only what it needs. A script may have hundreds of `srun` waiting for a slot, all counted in its memory.
"""

from __future__ import annotations

import os
import signal
import sys
from typing import TYPE_CHECKING

from jss.pilot.process.tree import strings

if TYPE_CHECKING:
    from jss.pilot.steps.job import Job


def main() -> None:
    """The first argument is the caller's `LD_LIBRARY_PATH` after `=`, since Python was given the pilot's."""
    libraries, command, *words = sys.argv[1:]
    pairs = (entry.partition("=") for entry in strings(os.getpid(), "environ"))  # Python adds to `os.environ`.
    given = {name: value for name, _, value in pairs if name not in ("", "LD_LIBRARY_PATH")}
    given |= {"LD_LIBRARY_PATH": libraries[1:]} if libraries else {}
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if command == "lend":
        from jss.pilot.steps.lender import lend

        lend(words[0], given)
    if command == "srun-with-parent":  # The script has the id of that subshell, which cannot pass SIGKILL on.
        from jss.pilot.steps.parent import die_with_parent

        die_with_parent()
        command = "srun"
    from jss.pilot.steps.job import VARIABLE, Job, Refusal

    try:
        if VARIABLE not in given:
            raise Refusal(f"this is Muster's srun, and the job's {VARIABLE} is unset; pass the job's variables on")
        if command == "srun":
            _leave_to_slurm(words, given)
        sys.exit({"srun": _srun, "rsh": _rsh, "serve": _serve}[command](Job.read(given[VARIABLE]), words, given))
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        sys.exit(f"srun: error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
    except Refusal as error:
        sys.exit(f"srun: error: {error}")


def _leave_to_slurm(words: list[str], given: dict[str, str]) -> None:
    """A job that calls `sbatch` or `salloc` passes its `PATH` on to one of Slurm's own, which has these variables."""
    if "SLURM_JOB_GID" in given or "SLURM_JOB_START_TIME" in given:
        folders = (each for each in os.get_exec_path(given) if not os.path.exists(os.path.join(each, "../run")))
        for path in (os.path.join(folder, "srun") for folder in folders):
            if os.access(path, os.X_OK):
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                os.execve(path, [path, *words], given)


def _srun(job: Job, words: list[str], given: dict[str, str]) -> int:
    from jss.pilot.steps.job import NESTED, Refusal
    from jss.pilot.steps.layout import Request
    from jss.pilot.steps.options import HELP, Options
    from jss.pilot.steps.slots import Slots

    options, slurm = Options(words, given), job.allocation()
    if slurm and ("version" in options or options.get("mpi") == "list"):
        os.execve(slurm.srun, [slurm.srun, "--version" if "version" in options else "--mpi=list"], slurm.environment)
    if options.keys() & {"help", "usage", "version"} or options.get("mpi") == "list":
        print("none\npmi2\npmix\n" if options.get("mpi") == "list" else HELP, end="")
        return 0
    if not options.argv:
        raise Refusal("no program was given; write srun [OPTION...] PROGRAM [ARGUMENT...]")
    if options.get("jobid", job.number) != job.number:
        raise Refusal(f"--jobid can name only the job that srun is called in, which is {job.number}")
    request, slots = Request(options, job.shares, given), Slots(job)
    patience = [options.number("immediate")] if "immediate" in options else []
    # A task's own step has the slots that it would wait for.
    blocks = slots.take(request, "overlap" in options or NESTED in given, *patience)

    import asyncio

    from jss.pilot.steps.step import Step

    async def run() -> int:
        return await Step(job, options, request, blocks, slots.next_step(), given).run()

    return asyncio.run(run())


def _rsh(job: Job, words: list[str], given: dict[str, str]) -> int:
    import asyncio

    from jss.pilot.steps import remote_shell

    return asyncio.run(remote_shell.run(job, words, given))


def _serve(job: Job, words: list[str], given: dict[str, str]) -> int:
    import asyncio

    from jss.pilot.steps.server import Server

    asyncio.run(Server(job).run())
    return 0
