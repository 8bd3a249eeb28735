"""`muster portal`, `gahp` and `testbed`: the commands that turn into another of Muster's programs."""

import os
import sys
from typing import NoReturn

import click

from muster.home import Home
from muster.runtime.inheritance import with_own_python_path


def _execute(module: str, arguments: tuple[str, ...]) -> NoReturn:
    """The portal imports a web framework and the testbed the daemons, so neither is imported here."""
    os.execve(sys.executable, [sys.executable, "-P", "-m", module, *arguments], with_own_python_path())


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def portal(arguments: tuple[str, ...]) -> None:
    """Open the web portal, or serve it to many users."""
    _execute("muster_portal", arguments)


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def testbed(arguments: tuple[str, ...]) -> None:
    """Run the demonstration, a benchmark or a chaos run on a throwaway grid."""
    _execute("muster_testbed", arguments)


@click.command()
def gahp() -> None:
    """Speak the GAHP line protocol, to run jobs at BES endpoints.

    Commands come on standard input. COMMANDS lists them, and QUIT ends.
    """
    from muster.bes.gahp.jobs import GridJobs
    from muster.bes.gahp.protocol import Session

    Session(GridJobs(Home()).commands(), sys.stdout.buffer).serve(sys.stdin.buffer)
