"""`muster gahp`: BES endpoints for HTCondor's grid manager."""

import sys

import click

from muster.home import Home


@click.command()
def gahp() -> None:
    """Speak the GAHP line protocol, to run jobs at BES endpoints.

    Commands come on standard input. COMMANDS lists them, and QUIT ends.
    """
    from muster.bes.gahp.jobs import GridJobs
    from muster.bes.gahp.protocol import Session

    Session(GridJobs(Home()).commands(), sys.stdout.buffer).serve(sys.stdin.buffer)
