"""`muster portal`: the portal imports a web framework, so it runs as a program of its own."""

import os
import sys

import click


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def portal(arguments: tuple[str, ...]) -> None:
    """Open the web portal, or serve it to many users."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "muster_portal", *arguments])
