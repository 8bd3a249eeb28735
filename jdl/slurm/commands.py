"""The commands in a script that would talk to Slurm about a job that Slurm does not have."""

import re
from typing import Final

from jdl.slurm.directives import Directives

NO_SRUN: Final = (
    "srun cannot start tasks in a job of Muster's; for one task remove the word srun, for several on one node use "
    "mpirun or &, and for an MPI program on several nodes use `muster run --mpi`"
)

_QUOTED = r"""\\.|'[^'\n]*'|"(?:\\.|[^"\\\n])*\""""
_COMMENT = re.compile(rf"{_QUOTED}|(?<![^\s;])(#.*)")
_MESSAGE = re.compile(rf"(?<![\w./-])(?:echo|printf|print\(|which|command -v)(?:{_QUOTED}|[^\n;|&<>)`'\"\\])*")
_STRING = re.compile(_QUOTED)
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_SUBSTITUTION = re.compile(r"\$\(|`")


def _command(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.$])(?<![\w-]-)(?<!\$\{{)(?:{pattern})(?![\w./=-])")


_SRUN = _command("srun")
_MPIRUN = _command("mpirun|mpiexec(?:\\.hydra)?")
_CONTROL = _command(r"scancel|scontrol[ \t]+(?:requeue\w*|update|hold|release|suspend|resume|notify)|sbcast|sattach")
_QUERY = _command(r"squeue|sacct|sstat|seff|scontrol[ \t]+(?:-\w+[ \t]+)?show[ \t]+job\w*")
_SBATCH = _command("sbatch|salloc")


def without_comments(script: str) -> str:
    """Each comment is blanked, so that offsets hold."""
    return _COMMENT.sub(lambda found: " " * len(found[0]) if found[1] else found[0], script)


def check_commands(directives: Directives, code: str, nodes: int) -> None:
    """Refuse those that would fail or act on another job, and warn of those that would only report on one."""
    if space := _NO_BREAK_SPACE.search(_STRING.sub(lambda found: "_" * len(found[0]), code)):
        message = "this is a no-break space, as web pages have, and it does not part words; type a plain one"
        directives.warn_at(space.start(), message)
    code = _MESSAGE.sub(_blanked_message, code)
    source = directives.source
    if found := _SRUN.search(code):
        raise source.error(found.start(), NO_SRUN)
    if nodes > 1 and (found := _MPIRUN.search(code)):
        advice = "ask for one node, or start the program with `muster run --mpi -n RANKS`"
        raise source.error(found.start(), f"{found[0]} cannot reach the other nodes of a job of Muster's; {advice}")
    if found := _CONTROL.search(code):
        advice = "end the job with `exit`, and have it run again with `muster submit --retry` or --checkpoint"
        message = f"{' '.join(found[0].split())} would act on a job of Slurm's, and this one is Muster's; {advice}"
        raise source.error(found.start(), message)
    if found := _SBATCH.search(code):
        message = "works only at a Slurm site, and its job is not Muster's; chain jobs with `muster submit --after`"
        directives.warn_at(found.start(), f"{found[0]} {message}")
    if found := _QUERY.search(code):
        message = "cannot report on this job, which Slurm does not know; use `muster status`"
        directives.warn_at(found.start(), f"{found[0].split()[0]} {message}")


def _blanked_message(found: re.Match[str]) -> str:
    """What is only printed is no command, unless one is substituted in it."""
    inner = _SUBSTITUTION.search(found[0])
    end = inner.start() if inner else len(found[0])
    return " " * end + found[0][end:]
