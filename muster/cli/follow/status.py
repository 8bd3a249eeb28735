"""`muster status` and `wait`: what has become of jobs."""

import os
import sys
from collections import Counter

import click

from muster.cli.arguments import connect, ids_argument, timeout_option
from muster.cli.filters import Filter, filter_options
from muster.cli.printing import json_option, print_headed, print_json, print_table, say, tell
from muster.cli.printing.expiry import warn_of_expiry
from muster.cli.printing.job_table import HEADER, row_of, size_of, tree_table, with_members
from muster.client.client import Client
from muster.states import State

_MOST_LISTED = 20
_MEMBERS_IN_TABLE, _MEMBERS_IN_JSON = 100, 100_000
_NO_JOBS = "no jobs; try `muster run -- hostname`"
_PROMPT_LINES = 2
"""The command stays on the screen, and the next prompt has room."""


@click.command()
@ids_argument
@click.option("--all", "every", is_flag=True, help="List every job, also on a terminal.")
@click.option("--active", is_flag=True, help="List only the jobs that have not ended.")
@click.option(
    "--members",
    "most",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Show up to N members of a group.  [default: {_MEMBERS_IN_TABLE}; with --json, {_MEMBERS_IN_JSON:,}]",
)
@filter_options
@click.option("--tree", is_flag=True, help="Show where each job runs, by site and host, and what its attempts took.")
@click.option("--watch", is_flag=True, help="Go on showing changes; with ids, until those jobs have ended.")
@json_option
def status(
    ids: tuple[str, ...],
    every: bool,
    active: bool,
    most: int | None,
    only: Filter,
    tree: bool,
    watch: bool,
    as_json: bool,
) -> None:
    """Show these jobs, or all of them.

    On a terminal, bare `muster status` fits the screen: totals, active jobs and recent failures. `--all`, `--json` and
    a pipe list every job.

    The id of a sweep, a collection or a DAG also shows its members; with a filter, only those that pass it.
    """
    if every and (ids or active):
        raise click.UsageError("--all lists every job; leave it out to give job ids or --active")
    client, is_bare = connect(), not (ids or every or active or only or tree or as_json)
    if watch:
        from muster.cli.follow.watch import View, watch_jobs

        watch_jobs(View(client, ids, only, active, tree, most or _MEMBERS_IN_TABLE, is_bare), as_json)
    elif is_bare and sys.stdout.isatty():
        _print_overview(client)
    else:
        _print_jobs(client, ids, active, most, only, tree, as_json)


def _print_overview(client: Client) -> None:
    from muster.cli.printing.overview import overview

    columns, lines = os.get_terminal_size(sys.stdout.fileno())
    width, height = columns or _from_environment("COLUMNS", 80), lines or _from_environment("LINES", 24)
    if warning := warn_of_expiry(client):
        height -= len(f"muster: warning: {warning}") // width + 1
    if shown := overview(client, width, max(height - _PROMPT_LINES, 1)):
        print_headed(shown)
    else:
        tell(_NO_JOBS)


def _from_environment(name: str, default: int) -> int:
    """For a terminal that does not know its size."""
    given = os.environ.get(name, "")
    return (given.isdecimal() and int(given)) or default


def _print_jobs(
    client: Client, ids: tuple[str, ...], active: bool, most: int | None, only: Filter, tree: bool, as_json: bool
) -> None:
    found = client.find(ids) if ids else [] if only else client.jobs(active_only=active)
    jobs = [job for job in found if job]
    if only and (jobs or not ids):
        jobs = [job for job in only.select(client, [job.id for job in jobs]) if not (active and job.state.ended)]
    if only and not jobs and not as_json:
        tell("no job passes that filter")
    elif tree and jobs and not as_json:
        from muster.cli.printing.site_tree import place_lines

        say("\n".join(place_lines(client, jobs, most or _MEMBERS_IN_TABLE)))
    elif as_json and ids:
        limit = most or _MEMBERS_IN_JSON
        print_json(shown := [each for job in jobs for each in with_members(client, job, limit)])
        for job in (job for job in shown if size_of(job) > limit and not most):
            tell(f"job {job.id} has {size_of(job):,} members, of which {limit:,} are listed; --members N lists more")
    elif as_json:
        print_json(jobs)
    elif jobs and ids:
        print_table(*tree_table(client, jobs, most or _MEMBERS_IN_TABLE))
    elif jobs:
        print_table(HEADER, map(row_of, jobs))
    elif not ids:
        tell("no active jobs" if active else _NO_JOBS)
    warn_of_expiry(client)
    if unknown := [name for name, job in zip(ids, found, strict=False) if not job]:
        tell(f"there is no job {', '.join(unknown)}; `muster status` lists yours")
        click.get_current_context().exit(1)


@click.command()
@ids_argument
@click.option("--all", "every", is_flag=True, help="Every job, those that have already ended too.")
@timeout_option
@filter_options
@json_option
def wait(ids: tuple[str, ...], every: bool, timeout: float | None, only: Filter, as_json: bool) -> None:
    """Wait until jobs have ended, or are held until you act.

    The exit code is 0 if all of them are done, and 1 if not. A filter chooses among the jobs as they are at the start.
    """
    from muster.cli.printing.progress import progress_bar  # Not at the top, where `muster status` would load it.

    if (ids and every) or not (ids or every or only):
        raise click.UsageError("give either job ids or --all")
    client = connect()
    names = [job.id for job in only.select(client, ids)] if only or every else list(ids)
    if only and not names:
        tell("no job passes that filter")
    with progress_bar(client, names) as on_progress:
        jobs = client.wait(names, timeout, on_progress=on_progress)
    unsuccessful = [job for job in jobs if job.state is not State.DONE]
    if as_json:
        print_json(jobs)
    elif listed := (jobs if len(jobs) <= _MOST_LISTED else unsuccessful[:_MOST_LISTED]):
        print_table(*tree_table(client, listed, _MOST_LISTED))
    if len(jobs) > _MOST_LISTED:
        tell(", ".join(f"{count} {state}" for state, count in Counter(job.state for job in jobs).items()))
    click.get_current_context().exit(1 if unsuccessful else 0)
