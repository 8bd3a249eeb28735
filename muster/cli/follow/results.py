"""`muster logs`, `output` and `events`: what a job printed, wrote and went through."""

import os
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import click

from muster.cli.arguments import connect, dir_option, force_option, id_argument, optional_id_argument, stderr_option
from muster.cli.follow.transcript import Transcript
from muster.cli.printing import (
    json_option,
    plain,
    print_json,
    print_listing,
    print_stream,
    print_table,
    say,
    tell,
    warn,
)
from muster.cli.printing.progress import headline
from muster.client.client import Client
from muster.client.console import Console
from muster.client.outputs import Fetcher
from muster.errors import OutputConflict, Refused
from muster.events import Event, ulm_lines
from muster.files.manifest import decode, leaves, stays_inside
from muster.messages.agent import JobOutputs, JobStatus
from muster.states import State

ulm_option = click.option(
    "--ulm", is_flag=True, help="Print ULM lines, as the L&B services of EDG and gLite read them."
)


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job has ended.")
@stderr_option
@json_option
def logs(job_id: str, follow: bool, stderr: bool, as_json: bool) -> None:
    """Print a job's output so far, or live. For a group, that of each member in turn."""
    client = connect()
    jobs = _members_in_order(client, job_id) if follow else (job.id for job in client.programs(job_id))
    if follow and not as_json:
        mixed = [_print_live(client, job, stderr) for job in jobs]
        click.get_current_context().exit(125 if any(mixed) else 0)
    pieces = (piece for job in jobs for piece in client.follow(job, stdout=not stderr, stderr=stderr, wait=follow))
    chunks = (piece.stdout + piece.stderr for piece in pieces)
    print_stream(job_id, chunks, stderr, as_json)


def _print_live(client: Client, job_id: str, stderr: bool) -> bool:
    """Returns whether an earlier attempt's output could not be taken back."""
    transcript, run = Transcript(), 0
    for piece in client.follow(job_id, stdout=not stderr, stderr=stderr):
        if piece.run != run:
            transcript.start_over()
        run = piece.run
        transcript.write(piece.stdout + piece.stderr)
    transcript.finish(job_id)
    return transcript.is_mixed


def _members_in_order(client: Client, job_id: str) -> Iterator[str]:
    """A job, and then, if it proves to be a group, each of its members."""
    if not client.status(job_id).counts:
        yield job_id
    for member in client.members(job_id):
        yield from _members_in_order(client, member.id)


@click.command()
@id_argument
@click.argument("names", metavar="[FILE]...", nargs=-1)
@dir_option
@click.option("--list", "listing", is_flag=True, help="Print the files' names and sizes, and fetch nothing.")
@click.option("--so-far", is_flag=True, help="Of a running job, the outputs that it declared, as they are now.")
@click.option(
    "--part",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Of a running parallel job, look in the folder of its Nth pilot, from 0.",
)
@force_option
@json_option
def output(
    job_id: str,
    names: tuple[str, ...],
    folder: Path,
    listing: bool,
    so_far: bool,
    part: int,
    force: bool,
    as_json: bool,
) -> None:
    """Fetch a job's output sandbox, or any file of a running job.

    \b
      muster output 42 --dir results
      muster output 42 --list
      muster output 42 progress.log 'frames/*.png'

    The files' paths are printed. A FILE may be a folder or a glob. Of a sweep, a collection or a
    DAG, each member that has ended gets a folder.

    A file of yours that has changed since the job was submitted stays. The job's copy is put beside
    it as NAME.muster-ID, and the exit code is 1.
    """
    client = connect()
    status = client.status(job_id)
    is_live = status.state.started and not status.counts
    chosen = bool(names or listing or so_far)
    if is_live and not chosen:
        raise Refused(
            f"job {status.id} is {status.state}, and has no output yet; `muster wait {status.id}` waits for it, "
            f"`muster output {status.id} --so-far` fetches what there is, and `--list` shows its folder"
        )
    if chosen:
        fetcher = Fetcher(client, status.id, force)
        if is_live:
            selection = _live_files(client, status.id, names, so_far, part, fetcher)
        else:
            selection = _stored_files(client, status, names, fetcher)
        if listing:
            _print_sizes(selection.sizes, as_json)
            return
        selection.fetch(folder)
    paths = print_fetched(fetcher.result if chosen else lambda: client.output(job_id, folder, force=force), as_json)
    if chosen and (absent := [name for name in names if not any(_matches(name, each) for each in selection.sizes)]):
        raise Refused(f"job {status.id} has no file {absent[0]}; `muster output {status.id} --list` shows what it has")
    if status.state is not State.DONE and not is_live:
        warn(headline(status))
    elif not paths:
        tell(f"job {status.id} has no output files; `muster logs {status.id}` shows what it printed")


def print_fetched(fetch: Callable[[], list[Path]], as_json: bool) -> list[Path]:
    """Fetch, and print the paths: also before an `OutputConflict` is raised."""
    paths: list[Path] = []
    try:
        paths = fetch()
    except OutputConflict as conflict:
        paths = conflict.paths
        raise
    finally:
        if as_json and (paths or not sys.exception()):
            print_json([_text(path) for path in paths])
        elif paths:
            say("\n".join(plain(_text(path)) for path in paths))
    return paths


class _Selection(NamedTuple):
    sizes: dict[str, int]
    fetch: Callable[[Path], None]


def _live_files(
    client: Client, job_id: str, names: tuple[str, ...], declared: bool, part: int, fetcher: Fetcher
) -> _Selection:
    console = Console(client, job_id)
    patterns = (*names, *(decode(each) for each in console.outputs if declared and stays_inside(each)))
    sizes = console.files(*patterns, part=part) if patterns or not declared else {}

    def fetch(folder: Path) -> None:
        for name in sizes:
            fetcher.live(job_id, name, folder, partial(console.read_file, name, part=part))

    return _Selection(sizes, fetch)


def _stored_files(client: Client, status: JobStatus, names: tuple[str, ...], fetcher: Fetcher) -> _Selection:
    if status.counts:
        raise Refused(f"job {status.id} is a group; to list or choose files, name one of its members")
    every = client.ask(JobOutputs(status.id))
    outputs = [each for each in every if any(_matches(name, decode(each.name)) for name in names or (".",))]
    sizes = {decode(each.name): each.size for each in leaves(outputs)}
    return _Selection(sizes, partial(fetcher.stored, status.id, outputs))


def _matches(pattern: str, name: str) -> bool:
    """Whether `pattern` is, or matches, the file or a folder above it."""
    pattern, path = os.path.normpath(pattern), PurePosixPath(name)
    forms = pattern, pattern.replace("**/", "")
    return any(str(each) == form or fnmatchcase(str(each), form) for each in (path, *path.parents) for form in forms)


def _text(name: str | Path) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _print_sizes(sizes: dict[str, int], as_json: bool) -> None:
    data = [{"name": _text(name), "size": size} for name, size in sizes.items()]
    print_listing(as_json, data, ("BYTES", "NAME"), [(size, _text(name)) for name, size in sizes.items()])


@click.command()
@optional_id_argument
@ulm_option
@json_option
def events(job_id: str, ulm: bool, as_json: bool) -> None:
    """Show a job's Logging and Bookkeeping history.

    With no ID, show when the Job Submission Service started, stopped and was reconfigured.
    """
    print_history(lambda: connect().events(job_id), ulm, as_json)


def print_history(read: Callable[[], list[Event]], ulm: bool, as_json: bool) -> None:
    if ulm and as_json:
        raise click.UsageError("give either --ulm or --json")
    history = read()
    if as_json:
        print_json([event.as_dict() for event in history])
    elif ulm:
        say("\n".join(ulm_lines(history, os.uname().nodename)))
    else:
        print_table(("#", "TIME", "SOURCE", "EVENT", "DETAILS"), map(_event_row, history))


def _event_row(event: Event) -> tuple[object, ...]:
    details = " ".join(f"{name}={value}" for name, value in event.details.items() if value not in (None, ""))
    time = datetime.fromtimestamp(event.time).isoformat(" ", "milliseconds")
    return event.sequence, time, event.source, event.event, details
