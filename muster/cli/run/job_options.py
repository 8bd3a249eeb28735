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

from muster.cli.arguments import combined
from muster.cli.follow import terminal
from muster.cli.option_types import Duration, Size
from muster.submission.command import Command
from muster.submission.prepare import JobSource


class JobCommand(click.Command):
    """A command that takes job files, or after `--` a program and its arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["argv"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


job_arguments = combined(
    click.argument("files", metavar="", nargs=-1, type=click.Path(path_type=Path)),
    click.option("-n", "--cpus", type=click.IntRange(min=1), metavar="CPUS", help="How many CPUs.  [default: 1]"),
    click.option("--mpi", is_flag=True, help="Start one MPI rank on each CPU, at one site or across several."),
    click.option("--site", multiple=True, metavar="S", help="Run only at this site; may be repeated."),
    click.option("--input", multiple=True, metavar="F", type=click.Path(), help="A file, folder or URL to send."),
    click.option("--output", multiple=True, metavar="F", help="A file, folder or glob to bring back."),
    click.option("--env", multiple=True, metavar="NAME[=V]", help="Set a variable, or pass on your own."),
    click.option("-i", "--interactive", is_flag=True, help="Start it before batch work, and let it take input."),
    click.option("--tty/--no-tty", default=None, help="Give it a terminal.  [default: with -i, if you are at one]"),
    click.option("--priority", type=int, metavar="P", help="Higher runs first.  [default: 0]"),
    click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="For each process."),
    click.option("--memory", type=Size(megabytes=True), metavar="MB", help="For each process, such as 500 or 4G."),
    click.option("--walltime", type=Duration(), metavar="T", help="End it after this long, such as 90s or 2h."),
)


def jobs_from(files: Sequence[Path], options: dict[str, Any]) -> list[JobSource]:
    ctx = click.get_current_context()
    argv = ctx.meta["argv"]
    if bool(files) == bool(argv):
        raise click.UsageError("give either a job file, or -- and then a command")
    if argv:
        return [_command(argv, options)]
    if shutil.which(str(files[0])) and not files[0].exists():
        raise click.UsageError(
            f"to run a command, put -- before it: muster {ctx.info_name} -- {' '.join(map(str, files))}"
        )
    if used := [name for name, value in options.items() if value]:
        raise click.UsageError(f"--{used[0]} goes with a command after --; with a file, say it in the JDL")
    return list(files)


def _command(argv: list[str], options: dict[str, Any]) -> Command:
    has_terminal = options["tty"]
    if has_terminal is None:
        has_terminal = options["interactive"] and not options["mpi"] and terminal.is_present()
    size = terminal.window() if has_terminal else None
    window = {"LINES": str(size[0]), "COLUMNS": str(size[1])} if size else {}
    return Command(
        argv,
        options["cpus"] or 1,
        options["mpi"],
        options["site"],
        options["input"],
        options["output"],
        window | dict(map(_variable, options["env"])),
        interactive=options["interactive"],
        terminal=(os.environ.get("TERM") or "dumb") if has_terminal else "",
        priority=options["priority"] or 0,
        gpus=options["gpus"] or 0,
        memory=options["memory"],
        wall_time=options["walltime"],
        stdin=None if options["interactive"] or has_terminal else _redirected_file(),
    )


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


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
