"""The commands that act on jobs. Each takes many, and one failure does not stop the rest."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import click

from muster.cli.arguments import combined, connect, ids_argument
from muster.cli.filters import Filter, filter_options
from muster.cli.needs import read_pairs, resource_options, take_needs
from muster.cli.printing import json_option, print_json, say, tell
from muster.client.client import Client
from muster.errors import Refused
from muster.messages.agent import ActionResult, JobStatus
from muster.signals import is_signal_name, signal_number
from muster.states import ENDED, Code, State

_ACTIVE = set(State) - ENDED
_STARTED = {State.RUNNING, State.SUSPENDED}
_USUAL_SIGNALS = 31

_all_option = click.option("--all", "every", is_flag=True, help="Every job that it applies to.")
_on_jobs = combined(ids_argument, _all_option, filter_options, json_option)


def _in_states(states: Collection[State]) -> Callable[[JobStatus], bool]:
    """A test of whether a job, or any member of a group, is in one of these states."""
    return lambda job: any(state in states for state in (job.state, *(job.counts or ())))


def _act(
    act: Callable[[Client, list[str]], list[ActionResult]],
    applies_to: Callable[[JobStatus], bool],
    ids: Sequence[str],
    every: bool,
    only: Filter,
    as_json: bool,
    active_only: bool = True,
) -> None:
    """`--all` and filters skip the jobs that a command does not apply to, unless `--state` asks for just those."""
    if (ids and every) or not (ids or every or only):
        raise click.UsageError("give either job ids or --all, or a filter such as --state")
    ctx, client, names = click.get_current_context(), connect(), list(ids)
    if only:
        found = dict(zip(ids, client.find(ids), strict=True))
        known, unknown = [name for name in ids if found[name]], [name for name in ids if not found[name]]
        chosen = only.select(client, known) if known or not ids else []
        names = [job.id for job in chosen if only.states or applies_to(job)] + unknown
    elif every:
        names = [job.id for job in client.jobs(active_only=active_only) if applies_to(job)]
    results = act(client, names)
    if not results and not as_json:
        tell(f"there is no job to {ctx.info_name}")
    exit_with_results(results, as_json)


def exit_with_results(results: list[ActionResult], as_json: bool) -> None:
    ctx = click.get_current_context()
    if as_json:
        print_json(results)
    for result in results:
        if not result.ok:
            tell(f"cannot {ctx.info_name} job {result.id}: {result.message}")
        elif not as_json:
            say(f"{result.id} {result.message}")
    ctx.exit(0 if all(result.ok for result in results) else 1)


@click.command()
@_on_jobs
def cancel(**jobs: Any) -> None:
    """End jobs, and every process that they started."""
    _act(Client.cancel, _in_states(_ACTIVE), **jobs)


@click.command()
@_on_jobs
def hold(**jobs: Any) -> None:
    """Set aside jobs that have not started."""
    _act(Client.hold, _in_states(_ACTIVE - _STARTED), **jobs)


@click.command()
@_on_jobs
def release(**jobs: Any) -> None:
    """Let held jobs go on, with their trials and retries afresh."""
    _act(Client.release, _in_states({State.HELD}), **jobs)


def _has_started(job: JobStatus) -> bool:
    return not _STARTED.isdisjoint(job.counts or [job.state])


@click.command()
@_on_jobs
def suspend(**jobs: Any) -> None:
    """Stop running jobs where they are.

    They keep their slots, and their WallTime stands still.
    """
    _act(Client.suspend, _has_started, **jobs)


@click.command()
@_on_jobs
def resume(**jobs: Any) -> None:
    """Let jobs that you suspended go on."""
    _act(Client.resume, lambda job: _in_states({State.SUSPENDED})(job) and job.reason_code != Code.PREEMPTED, **jobs)


class _LikeKill(click.Command):
    """Accepts `-USR1` and `-10`, as `kill` does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def spelt_out(word: str) -> str:
            names_one = word.startswith("-") and (word[1:].isdecimal() or is_signal_name(word[1:]))
            return f"--signal={word[1:]}" if names_one else word

        return super().parse_args(ctx, list(map(spelt_out, args)))


@click.command(cls=_LikeKill)
@click.option("-s", "--signal", "given", metavar="SIGNAL", help="Its name or its number.")
@_on_jobs
def signal(given: str | None, ids: tuple[str, ...], **jobs: Any) -> None:
    """Send a signal to running jobs.

    \b
      muster signal 42 43 USR1
      muster signal -s 10 --all
    """
    names = list(ids)
    if given is None:
        if not names or (len(names) == 1 and names[0].isdecimal() and not (jobs["every"] or jobs["only"])):
            raise click.UsageError("name the jobs and the signal, as in `muster signal 42 USR1`")
        given = names.pop(next((place for place, word in enumerate(names) if is_signal_name(word)), -1))
        if given.isdecimal() and len(given) < 10 and int(given) > _USUAL_SIGNALS:
            raise click.UsageError(f"is {given} a job or the signal? Give the signal with -s")
    try:
        number = signal_number(given)
    except Refused as error:
        raise click.UsageError(str(error)) from None
    _act(lambda client, names: client.signal(names, number), _has_started, names, **jobs)


@click.command()
@_on_jobs
def modify(ids: tuple[str, ...], **jobs: Any) -> None:
    """Change the priority, the lifetime or the needs of jobs.

    After the ids come attributes of JDL, as NAME=VALUE. Priority and WallTime can be changed until a job
    ends, and its needs until it starts. The value NULL takes an attribute away.

    \b
      muster modify 42 Priority=5 WallTime=2h
      muster modify --state waiting 'Requirements=other.Memory >= 4096'
    """
    if not (settings := read_pairs(word for word in ids if "=" in word)):
        raise click.UsageError("say what to change, and each attribute once, as in `muster modify 42 Priority=5`")
    names = [word for word in ids if "=" not in word]
    _act(lambda client, names: client.modify(names, settings), _in_states(_ACTIVE), names, **jobs)


@click.command()
@click.option("--force", is_flag=True, help="End the attempt of a job that has not ended, and run it again.")
@click.option("--refresh", is_flag=True, help="Read its input files and its script again first.")
@click.option("--afresh", is_flag=True, help="Start from the beginning, and not from its checkpoint.")
@resource_options
@_on_jobs
def resubmit(force: bool, refresh: bool, afresh: bool, **jobs: Any) -> None:
    """Run again what did not succeed.

    \b
      muster resubmit 42 --refresh       with the script that you have mended
      muster resubmit 42 --memory 8G

    Jobs keep their ids. Of a group, the members that are done stay so. --all leaves out cancelled jobs.
    """
    settings = take_needs(jobs)
    applies_to = _in_states({State.FAILED, State.ABORTED, *(_STARTED if force else ())})
    act = partial(Client.resubmit, force=force, refresh=refresh, afresh=afresh, settings=settings)
    _act(act, applies_to, active_only=False, **jobs)


@click.command()
@_on_jobs
def purge(**jobs: Any) -> None:
    """Remove jobs that have ended, with their outputs and histories."""
    _act(Client.purge, lambda job: job.state.ended, active_only=False, **jobs)
