"""The `muster` command. Each module holds a few related commands, and is loaded only when one is used."""

# ruff: noqa: E402

import gc

# Most commands are short, and would spend a tenth of their time searching their modules for garbage as they load.
gc.set_threshold(100_000)

import os
import sys
from importlib import import_module
from typing import Any

import click

from muster.errors import InvalidJob, MusterError, Timeout, describe

# For each section of `--help`: its commands, and the module that defines each.
_SECTIONS = {
    "Run jobs": {
        "run": "run.run",
        "submit": "run.submit",
        "check": "run.submit",
        "match": "run.match",
        "convert": "run.submit",
    },
    "Follow them": {
        **dict.fromkeys(("status", "wait"), "follow.status"),
        "why": "follow.why",
        **dict.fromkeys(("logs", "output", "events"), "follow.results"),
        "attach": "follow.attach",
        **dict.fromkeys(("usage", "export"), "follow.accounting"),
    },
    "Control them": dict.fromkeys(
        ("cancel", "hold", "release", "suspend", "resume", "signal", "modify", "resubmit", "purge"), "control"
    ),
    "See the grid": {"site": "grid.site", **dict.fromkeys(("resources", "sources", "pilots"), "grid.resources")},
    "Share it": {"reserve": "share.reserve", "replica": "share.replica"},
    "Administer": {
        **dict.fromkeys(("up", "down", "ps"), "admin.daemons"),
        **dict.fromkeys(("backup", "restore"), "admin.backup"),
        "doctor": "admin.doctor",
        "agent": "admin.agent",
        "broker": "admin.broker.broker",
        **dict.fromkeys(("portal", "gahp", "testbed"), "admin.programs"),
        "completion": "admin.completion",
    },
}
_MODULES = {name: module for commands in _SECTIONS.values() for name, module in commands.items()}
_RUN_FAILED = 125


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(import_module(f"muster.cli.{module}"), cmd_name) if module else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            close = difflib.get_close_matches(args[0], _MODULES, n=1)
            ctx.fail(f"there is no command {args[0]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                commands = ((name, self.get_command(ctx, name)) for name in names)
                formatter.write_dl([(f"{name:10}", each.get_short_help_str(66)) for name, each in commands if each])

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where errors become messages and exit codes."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except KeyboardInterrupt:
            ctx.exit(130)
        except click.UsageError as error:
            from muster.cli.printing import harmless

            error.message = harmless(error.message)  # type: ignore[misc]
            if ctx.invoked_subcommand == "run":
                error.exit_code = _RUN_FAILED  # type: ignore[misc]
            raise
        except (MusterError, OSError) as error:
            from muster.cli.printing import tell

            tell(describe(error))
            code = 2 if isinstance(error, InvalidJob) else 124 if isinstance(error, Timeout) else 1
            ctx.exit(_RUN_FAILED if ctx.invoked_subcommand == "run" else code)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="muster-grid", prog_name="muster")
def muster() -> None:
    """One queue over every cluster and machine you can log in to.

    \b
      muster run -- hostname             run a command
      muster run -n 4 --mpi -- ./solver  run it as four MPI ranks
      muster submit job.jdl              queue a job, and print its id

    Settings and state are in $MUSTER_HOME (default ~/.muster). The daemons start by themselves.
    """


def main() -> None:
    if os.name != "posix":  # No command could even be imported.
        sys.exit("muster: Muster needs Linux; on Windows, install it in WSL")
    try:
        muster(prog_name="muster")
    finally:
        gc.freeze()  # So that the interpreter does not search everything for garbage as it exits.
