"""The commands in a script that start tasks, or would talk to Slurm about a job that Slurm does not have."""

import re

from jdl.slurm.directives import Directives

_QUOTED = r"""\\.|'[^'\n]*'|"(?:\\.|[^"\\\n])*\""""
_COMMENT = re.compile(rf"{_QUOTED}|(?<![^\s;])(#.*)")
_MESSAGE = re.compile(rf"(?<![\w./-])(?:echo|printf|print\(|which|command -v)(?:{_QUOTED}|[^\n;|&<>)`'\"\\])*")
_STRING = re.compile(_QUOTED)
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_SUBSTITUTION = re.compile(r"\$\(|`")


def _command(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.$])(?<![\w-]-)(?<!\$\{{)(?:{pattern})(?![\w./=-])")


_LAUNCHER = _command(r"srun|(?:mpirun|mpiexec)(?:\.hydra|\.mpich|\.openmpi)?")
_SLURMS_SRUN = re.compile(r"(?<![^\s;|&(`'\"=])(?:/usr(?:/local)?|(?:/[\w.+-]+)*?/slurm[\w.+/-]*)?/bin/srun(?![\w./-])")
_CONTROL = _command(r"scancel|scontrol[ \t]+(?:requeue\w*|update|hold|release|suspend|resume|notify)|sbcast|sattach")
_QUERY = _command(r"squeue|sacct|sstat|seff|scontrol[ \t]+(?:-\w+[ \t]+)?show[ \t]+job\w*")
_SBATCH = _command("sbatch|salloc")


def without_comments(script: str) -> str:
    """Each comment is blanked, so that offsets hold."""
    return _COMMENT.sub(lambda found: " " * len(found[0]) if found[1] else found[0], script)


def starts_tasks(code: str) -> bool:
    """Whether a script can use more nodes than the one that it runs on, as far as its own text shows."""
    return bool(_LAUNCHER.search(_MESSAGE.sub(_blanked_message, code)))


def calls_srun(script: str) -> bool:
    return "srun" in script and bool(_command("srun").search(_MESSAGE.sub(_blanked_message, without_comments(script))))


def srun_by_name(text: str) -> str:
    """The text with `srun` for each path at which Slurm's may be installed."""
    return _SLURMS_SRUN.sub("srun", text)


def check_commands(directives: Directives, code: str) -> None:
    """Refuse those that would fail or act on another job, and warn of those that would only report on one."""
    if space := _NO_BREAK_SPACE.search(_STRING.sub(lambda found: "_" * len(found[0]), code)):
        message = "this is a no-break space, as web pages have, and it does not part words; type a plain one"
        directives.warn_at(space.start(), message)
    code = _MESSAGE.sub(_blanked_message, code)
    source = directives.source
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
