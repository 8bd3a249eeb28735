"""Rewrites a job in terms that JSDL has, without changing what it does."""

import fnmatch
import posixpath
import re
import shlex
import shutil
from pathlib import Path

from msgspec.structs import replace

from jdl import urls
from jdl.description import JobDescription
from jdl.jsdl.names import SCHEME
from jdl.reading import Reading

_ONLY_WORDS = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")*""")


def is_remote(entry: str) -> bool:
    return SCHEME.match(entry) is not None


def arrival(job: JobDescription, entry: str) -> str:
    """The name of an input in the job's folder."""
    return job.input_names.get(entry) or urls.file_name(entry)


def own_folder(reading: Reading) -> str:
    """Where the job's paths start, if more depends on that than its inputs, which can be named from elsewhere."""
    job = reading.description
    counts = job.in_place or job.htcondor_ad or job.prologue or job.epilogue or job.proxy or job.token_file
    return reading.folder if counts or job.container_image else ""


def portable(reading: Reading, in_shell: bool = False) -> JobDescription:
    """The job with an argument vector only, and all its inputs listed. `in_shell` leaves shell text unsplit."""
    job = _with_inputs(reading)
    setup = "" if job.prologue or job.epilogue else job.setup  # Those need it too, so it then stays a field.
    if not setup and not (in_shell and job.arguments) and _ONLY_WORDS.fullmatch(job.arguments):
        return replace(job, argv=(*job.argv, *shlex.split(job.arguments)), arguments="")
    # Whoever runs it makes only the Executable executable, and that is now the shell.
    staged = _staged_as(job, job.executable)
    script = "\n".join(filter(None, (setup, f'"$@" {job.arguments}' if job.arguments else '"$@"')))
    options = "-lc" if "module" in setup else "-c"  # Often only a login shell knows `module`.
    program = job.executable
    if staged:
        script, program = f'chmod +x "$1"; {script}', f"./{staged}"
    argv = (options, script, "job", program)
    shell = "/bin/sh" if job.container_image else "/bin/bash"  # An image may have no bash.
    return replace(job, executable=shell, argv=argv + job.argv, arguments="", setup="" if setup else job.setup)


def _with_inputs(reading: Reading) -> JobDescription:
    job = reading.description
    entries, program = job.input_sandbox, job.executable
    if job.ships_executable and not (program.startswith("/") or job.working_directory or _is_listed(job, program)):
        beside = Path(reading.source.file).parent / reading.folder / program
        if "/" in program or not (job.container_image or shutil.which(program)) or posixpath.isfile(beside):
            entries += (program,)

    def rebased(entry: str) -> str:
        is_fixed = is_remote(entry) or entry.startswith("~") or own_folder(reading)
        return entry if is_fixed else posixpath.join(reading.folder, entry)

    names = {rebased(entry): name for entry, name in job.input_names.items() if name != urls.file_name(entry)}
    job = replace(job, input_sandbox=tuple(map(rebased, entries)), input_names=names, ships_executable=False)
    stdin = job.stdin and (_staged_as(job, job.stdin) or job.stdin)
    return replace(job, executable=_staged_as(job, program) or program, stdin=stdin)


def _is_listed(job: JobDescription, program: str) -> bool:
    return bool(_staged_as(replace(job, in_place=False), program))


def _staged_as(job: JobDescription, path: str) -> str:
    """The name under which a file arrives, if it is an input. One listed as `bin/run.sh` arrives as `run.sh`."""
    if job.in_place and "/" in posixpath.normpath(path):  # In the submitter's folder it has only its own path.
        return ""
    arrivals = [arrival(job, entry) for entry in job.input_sandbox]
    for name in () if path.startswith("/") else (posixpath.normpath(path), posixpath.basename(path)):
        if any(name == each or name.startswith(f"{each}/") for each in arrivals):
            return name
    # What a pattern matches cannot be known here, but it is no command of the system.
    name = posixpath.basename(path)
    globbed = not path.startswith("/") and any(fnmatch.fnmatchcase(name, each) for each in arrivals)
    return name if globbed and not shutil.which(name) else ""
