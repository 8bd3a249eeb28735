"""The arguments of `run` and `submit`: a job given as files, or as options and `-- COMMAND`."""

import fcntl
import os
import shutil
import stat
import termios
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from jdl.errors import JDLError
from muster.cli.arguments import combined
from muster.cli.follow import terminal
from muster.cli.needs import resource_options
from muster.mpi import TITLES
from muster.submission.command import Command
from muster.submission.job_file import JobFile


class JobCommand(click.Command):
    """A command that takes job files, or after `--` a program and its arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["argv"] = args[split + 1 :]
        # Only `=` gives --mpi a value: the word after it may be a job file.
        words = [word.replace("--mpi=", "--mpi-flavour=", 1) if word.startswith("--mpi=") else word for word in args]
        try:
            return super().parse_args(ctx, words[:split])
        except click.NoSuchOption as error:
            if advice := _SBATCH_OPTIONS.get(error.option_name):
                raise click.UsageError(f"{error.option_name} is an option of sbatch; {advice}", ctx) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {each.name: record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))}
        sections = {title: [records.pop(name) for name in names] for title, names in _SECTIONS.items()}
        for title, rows in (sections | {"Other options": list(records.values())}).items():
            with formatter.section(title):
                formatter.write_dl(rows)


_SWEEPS = ("each", "csv", "commands")
_SBATCH_OPTIONS = {
    **dict.fromkeys(("--dependency", "-d"), "write --after ID for afterok, and --after-any ID for afterany"),
    **dict.fromkeys(("--time", "-t"), "write --walltime with a unit, as in 30m or 2:00:00"),
    **dict.fromkeys(("--partition", "-p"), "use --set Partitions=NAME, or write it in the script"),
    **dict.fromkeys(("--account", "-A"), "choose with --site, or write it in the script"),
    **dict.fromkeys(("--job-name", "-J"), "write --name"),
    **dict.fromkeys(("--cpus-per-task", "-c", "--ntasks"), "write --cpus"),
    "--parsable": "`muster submit` prints only the id",
    "--mem": "write --memory",
    "--export": "write --env for each variable",
    "--wrap": "write -- sh -c 'TEXT'",
}
_SECTIONS = {
    "Many at once": ("array", *_SWEEPS, "max_running", "decimal_comma"),
    "Files": ("inputs", "outputs", "dir", "cwd"),
    "Needs": ("cpus", "mpi", "gpus", "memory", "wall_time", "sites", "priority"),
    "After other jobs, and after a failure": ("after", "after_any", "retry", "checkpoint"),
}

job_arguments = combined(
    click.argument("files", metavar="", nargs=-1, type=click.Path(path_type=Path)),
    click.option("--array", metavar="RANGES", help="A member for each number of 1-300, 0-99:2 or 1,5,9; %N limits."),
    click.option("--each", metavar="FILE", help="A member for each line; - is standard input."),
    click.option("--csv", metavar="FILE", help="A member for each row of a table."),
    click.option("--decimal-comma", type=click.Choice(["point", "keep"]), help="What to make of a table's 0,5."),
    click.option("--commands", metavar="FILE", help="A member for each line of shell text; there is no COMMAND."),
    click.option("--max-running", type=click.IntRange(min=1), metavar="N", help="At most N members at once."),
    click.option(
        "--input", "inputs", multiple=True, metavar="F", type=click.Path(), help="A file, folder or URL to send."
    ),
    click.option("--output", "outputs", multiple=True, metavar="F", help="A file, folder or glob to bring back."),
    click.option(
        "--dir",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="D",
        help="Where outputs go.  [default for a command or a script: .]",
    ),
    click.option("--cwd", metavar="D", help="Run in this folder of the site."),
    resource_options,
    click.option("--mpi", is_flag=True, help="Start one MPI rank on each CPU. --mpi=NAME also chooses the MPI."),
    click.option("--mpi-flavour", hidden=True),
    click.option("--site", "sites", multiple=True, metavar="S", help="Run only at this site; may be repeated."),
    click.option("--after", multiple=True, metavar="ID", help="Start when that job is done, with its outputs."),
    click.option("--after-any", multiple=True, metavar="ID", help="Start when that job has ended in any way."),
    click.option("--checkpoint", multiple=True, metavar="PATH", help="Carry this from each attempt to the next."),
    click.option("--requirements", metavar="FILE", help="Python packages: requirements.txt, pyproject.toml, uv.lock."),
    click.option("--name", default="", metavar="TEXT", help="The job's name."),
    click.option("--env", multiple=True, metavar="NAME[=V]", help="Set a variable, or pass on your own."),
    click.option("--image", metavar="URI", help="Run in a container: docker://NAME, a SIF file or a folder."),
    click.option("--setup", default="", metavar="TEXT", help="Shell text to run first, such as 'module load R'."),
    click.option("-i", "--interactive", is_flag=True, help="Start it before batch work, and let it take input."),
    click.option("--tty/--no-tty", default=None, help="Give it a terminal.  [default: with -i, if you are at one]"),
)


def jobs_from(files: Sequence[Path], options: dict[str, Any]) -> list[JobFile | Command]:
    ctx = click.get_current_context()
    argv, options = ctx.meta["argv"], dict(options)
    options["environment"] = dict(map(_variable, options.pop("env")))
    if (flavour := options.pop("mpi_flavour")) is not None:
        if flavour.lower() not in TITLES:
            raise click.UsageError(f"--mpi={flavour} names no MPI; use one of: {', '.join(TITLES)}")
        options["mpi"] = flavour.lower()
    for name in ("after", "after_any"):
        options[name] = [job.strip() for word in options[name] for job in word.split(",")]
    if not files:
        if not argv and options["commands"] is None:
            raise click.UsageError("give either a job file, or -- and then a command")
        return [_command(argv, options)]
    if shutil.which(str(files[0])) and (not files[0].exists() or _is_program(files[0])):
        raise click.UsageError(
            f"to run a command, put -- before it: muster {ctx.info_name} -- {' '.join(map(str, files))}"
        )
    if used := [name for name in (*_SWEEPS, "decimal_comma", "interactive", "tty") if options.pop(name)]:
        raise click.UsageError(f"--{used[0].replace('_', '-')} goes with a command after --, not with a file")
    if files[1:] and is_batch_script(files[0]) and not all(map(is_batch_script, files[1:])):
        words = " ".join(map(str, files[1:]))
        raise click.UsageError(f"put -- before a script's arguments: muster {ctx.info_name} {files[0]} -- {words}")
    return [JobFile(file, argv, **options) for file in files]


def _command(argv: list[str], options: dict[str, Any]) -> Command:
    has_terminal = options.pop("tty")
    if has_terminal is None:
        has_terminal = options["interactive"] and not options["mpi"] and terminal.is_present()
    if size := terminal.window() if has_terminal else None:
        options["environment"] = {"LINES": str(size[0]), "COLUMNS": str(size[1])} | options["environment"]
    is_taken = options["interactive"] or has_terminal or any(options[name] in ("-", "/dev/stdin") for name in _SWEEPS)
    return Command(
        argv,
        terminal=(os.environ.get("TERM") or "dumb") if has_terminal else "",
        stdin=None if is_taken else _redirected_file(),
        **{name: value for name, value in options.items() if value is not None},
    )


def is_batch_script(path: Path) -> bool:
    from jdl.files import read_text  # These load the parser.
    from jdl.recognition import language_of

    try:
        return path.is_file() and language_of(read_text(path)) == "sbatch"
    except JDLError:
        return False


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix != ".jdl" and file.read(4).startswith((b"#!", b"\x7fELF")) and not is_batch_script(path)


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not given and name not in os.environ:
        raise click.UsageError(f"--env {name}: you have no such variable; give its value, as {name}=VALUE")
    return name, value if given else os.environ[name]


def _redirected_file() -> str | None:
    """The path of the file in `< FILE`, unless something has begun to read it.

    Nothing is consumed, since our standard input may also be that of a shell loop around us.
    """
    with suppress(OSError):
        status, path = os.fstat(terminal.STDIN), os.readlink(f"/proc/self/fd/{terminal.STDIN}")
        is_unread = stat.S_ISREG(status.st_mode) and status.st_size and os.lseek(terminal.STDIN, 0, os.SEEK_CUR) == 0
        if is_unread and os.path.samestat(status, os.stat(path)):
            return path
    return None


def has_unread_pipe() -> bool:
    """Whether data waits in a pipe, or in a long here-document, which is a file with no name."""
    with suppress(OSError):
        status = os.fstat(terminal.STDIN)
        if stat.S_ISFIFO(status.st_mode) or (stat.S_ISREG(status.st_mode) and not status.st_nlink):
            return any(fcntl.ioctl(terminal.STDIN, termios.FIONREAD, bytes(4)))
    return False
