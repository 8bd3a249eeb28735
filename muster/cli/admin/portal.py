"""`muster portal`: the portal imports a web framework, so it runs as a program of its own."""

import os
import sys

import click

from muster.runtime.inheritance import with_own_python_path


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def portal(arguments: tuple[str, ...]) -> None:
    """Open the web portal, or serve it to many users."""
    os.execve(sys.executable, [sys.executable, "-P", "-m", "muster_portal", *arguments], with_own_python_path())
