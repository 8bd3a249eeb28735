"""`muster broker submit`, `status`, `output` and `cancel`: jobs that the broker itself runs, and their logins."""

from contextlib import closing
from pathlib import Path

import click

from muster.cli.arguments import dir_option, file_argument, force_option, stderr_option, timeout_option
from muster.cli.control import exit_with_results
from muster.cli.follow.results import print_fetched, print_history, ulm_option
from muster.cli.printing import json_option, print_json, print_listing, print_stream, say, tell, warn
from muster.cli.printing.expiry import warn_of_expiry
from muster.cli.printing.job_table import HEADER, row_of
from muster.cli.printing.progress import headline
from muster.client.direct import DirectClient
from muster.config import logins
from muster.config.editor import editing, table
from muster.config.settings import load_config
from muster.config.vo import SharedBroker
from muster.errors import Refused
from muster.home import Home
from muster.messages import direct as m
from muster.states import State

_id_argument = click.argument("job_id", metavar="ID")
_ids_argument = click.argument("ids", metavar="ID...", nargs=-1, required=True)


def _connect() -> DirectClient:
    return click.get_current_context().with_resource(closing(DirectClient(Home(), warn)))


@click.command()
@file_argument
@click.option("--request-id", metavar="K", help="Submitting again with the same K gives the same id.")
@json_option
def submit(file: Path, request_id: str | None, as_json: bool) -> None:
    """Give a job to the broker itself, and print its id.

    It runs under your own login at one of the broker's sites, and needs no daemon of yours.
    """
    job = _connect().submit(file, request_id)
    if as_json:
        print_json([job.id])
    else:
        say(job.id)


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@json_option
def status(ids: tuple[str, ...], as_json: bool) -> None:
    """Show these jobs of yours at the broker, or your latest."""
    client = _connect()
    jobs = client.ask(m.DirectStatus(list(ids)))
    if_empty = "the broker has no job of yours; `muster broker submit FILE` gives it one"
    print_listing(as_json, jobs, HEADER, list(map(row_of, jobs)), if_empty)
    warn_of_expiry(client, "muster broker output")


@click.command()
@_ids_argument
@timeout_option
@json_option
def wait(ids: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait until jobs at the broker have ended.

    The exit code is 0 if all of them are done, and 1 if not.
    """
    jobs = _connect().wait(ids, timeout)
    print_listing(as_json, jobs, HEADER, list(map(row_of, jobs)))
    click.get_current_context().exit(0 if all(job.state is State.DONE for job in jobs) else 1)


@click.command()
@_id_argument
@dir_option
@force_option
@json_option
def output(job_id: str, folder: Path, force: bool, as_json: bool) -> None:
    """Fetch a job's output sandbox from the broker."""
    client = _connect()
    (job,) = client.ask(m.DirectStatus([job_id]))
    paths = print_fetched(client.output(job, folder, force).result, as_json)
    if job.state is not State.DONE:
        warn(headline(job))
    elif not paths:
        tell(f"job {job.id} has no output files; `muster broker logs {job.id}` shows what it printed")


@click.command()
@_id_argument
@stderr_option
@json_option
def logs(job_id: str, stderr: bool, as_json: bool) -> None:
    """Print what a job at the broker has printed so far."""
    print_stream(job_id, _connect().logs(job_id, stderr), stderr, as_json)


@click.command()
@_ids_argument
@json_option
def cancel(ids: tuple[str, ...], as_json: bool) -> None:
    """End jobs at the broker. One failure does not stop the rest."""
    exit_with_results(_connect().ask(m.DirectCancel(list(ids))), as_json)


@click.command()
@_id_argument
@ulm_option
@json_option
def events(job_id: str, ulm: bool, as_json: bool) -> None:
    """Show the Logging and Bookkeeping history of a job at the broker."""
    print_history(lambda: _connect().ask(m.DirectEvents(job_id)), ulm, as_json)


@click.group()
def login() -> None:
    """Set the logins under which members' direct jobs run.

    The sites are this home's own. With no login, direct submission is off. A change counts at once.
    """


@login.command("add")
@click.argument("member")
@click.argument("site")
@click.argument("account", metavar="USER@HOST")
def add_login(member: str, site: str, account: str) -> None:
    """Run MEMBER's jobs at SITE as USER@HOST, which must admit this account's ssh key."""
    home = Home()
    if member not in SharedBroker(home).members():
        raise Refused(f"there is no member {member}; `muster broker member list` shows them")
    if objection := logins.objection(load_config(home.config_file), member, site, account):
        raise Refused(objection)
    with editing(home) as document:
        broker = table(document, "broker")
        broker.setdefault("logins", {})
        broker["logins"].setdefault(member, {})
        broker["logins"][member][site] = account
    tell(f"at {site}, the direct jobs of {member} run as {account}")


@login.command("list")
@json_option
def list_logins(as_json: bool) -> None:
    """List the logins, with what is wrong with any."""
    settings = load_config(Home().config_file)
    rows = [
        (member, site, account, logins.objection(settings, member, site, account))
        for member, accounts in settings.broker.logins.items()
        for site, account in accounts.items()
    ]
    header = ("member", "site", "login", "problem")
    data = [dict(zip(header, row, strict=True)) for row in rows]
    print_listing(as_json, data, [name.upper() for name in header], rows)


@login.command("remove")
@click.argument("member")
@click.argument("site")
def remove_login(member: str, site: str) -> None:
    """Start no more of MEMBER's jobs at SITE. Those that run go on."""
    home = Home()
    if site not in load_config(home.config_file).broker.logins.get(member, {}):
        raise Refused(f"{member} has no login at {site}; `muster broker login list` shows them")
    with editing(home) as document:
        del table(document, "broker")["logins"][member][site]
    tell(f"{member} no longer has a login at {site}")


COMMANDS: list[click.Command] = [submit, status, wait, output, logs, cancel, events, login]
