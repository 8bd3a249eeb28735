"""The client, the arguments and the options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import click

from muster.cli.option_types import TimeLimit
from muster.cli.printing import warn
from muster.client.client import Client
from muster.errors import MusterError
from muster.home import AGENT, Home
from muster.runtime import launcher

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def combined(*decorators: Decorator) -> Decorator:
    """One decorator that does what these would, written in this order above a command."""
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def connect() -> Client:
    """A client that is closed when the command ends."""
    return click.get_current_context().with_resource(Client(on_warning=warn))


def _complete_ids(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        if not launcher.running(Home(), [AGENT]):  # The Tab key starts no daemon.
            return []
        with Client() as client:
            return [job.id for job in client.jobs() if job.id.startswith(start)][-100:]
    except MusterError:
        return []


id_argument = click.argument("job_id", metavar="ID", shell_complete=_complete_ids)
optional_id_argument = click.argument("job_id", metavar="[ID]", default="", shell_complete=_complete_ids)
ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=_complete_ids)
file_argument = click.argument("file", type=click.Path(path_type=Path))
dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="D",
    help="Where to put the output sandbox.  [default: .]",
)
force_option = click.option(
    "--force", is_flag=True, help="Also replace files that have changed since the job was submitted."
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
stderr_option = click.option("--stderr", is_flag=True, help="Its standard error, and not its standard output.")
timeout_option = click.option(
    "--timeout", type=TimeLimit(), metavar="T", help="Give up after this long, as 90s or 2h, with code 124."
)
