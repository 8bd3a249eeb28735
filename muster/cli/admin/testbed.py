"""`muster testbed`: the testbed imports the daemons, so it runs as a program of its own."""

import os
import sys

import click

from muster.runtime.inheritance import with_own_python_path


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def testbed(arguments: tuple[str, ...]) -> None:
    """Run the demonstration, a benchmark or a chaos run on a throwaway grid."""
    os.execve(sys.executable, [sys.executable, "-P", "-m", "muster_testbed", *arguments], with_own_python_path())
