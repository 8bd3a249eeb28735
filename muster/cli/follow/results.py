"""`muster logs`, `output` and `events`: what a job printed, wrote and went through."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import click

from muster.cli.arguments import connect, dir_option, force_option, id_argument, optional_id_argument, stderr_option
from muster.cli.filters import Filter, filter_options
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
from muster.client.output_layout import Layout, Part
from muster.client.outputs import Fetcher, fetch_all
from muster.errors import OutputConflict, Refused
from muster.events import Event, ulm_lines
from muster.files.manifest import decode, leaves, stays_inside
from muster.messages.agent import JobStatus, StatedJobs
from muster.messages.work import OutputFile
from muster.states import State

ulm_option = click.option(
    "--ulm", is_flag=True, help="Print ULM lines, as the L&B services of EDG and gLite read them."
)


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job has ended.")
@stderr_option
@filter_options
@json_option
def logs(job_id: str, follow: bool, stderr: bool, only: Filter, as_json: bool) -> None:
    """Print a job's output so far, or live. For a group, that of each member in turn.

    \b
      muster logs 42 -f
      muster logs 42 --state failed --stderr

    The filters choose among the members as they are now. With a filter, or on a terminal, each
    member is named on standard error before its lines.
    """
    client = connect()
    status = client.status(job_id)
    if only:
        if not (chosen := only.select(client, [status.id])):
            tell(
                f"no member of job {status.id} passes the filter"
                if status.counts
                else f"job {status.id} does not pass the filter"
            )
        jobs: Iterable[JobStatus] = (job for job in chosen if follow or job.attempts)
    else:
        jobs = _members_in_order(client, status) if follow else client.programs(status.id)
    headings = Headings(bool(status.counts) and not as_json and (bool(only) or sys.stdout.isatty()))
    if follow and not as_json:
        mixed = [_print_live(client, job, stderr, headings) for job in jobs]
        click.get_current_context().exit(125 if any(mixed) else 0)
    pieces = (
        (job, each) for job in jobs for each in client.follow(job.id, stdout=not stderr, stderr=stderr, wait=follow)
    )
    print_stream(job_id, (headings.before(job, each.stdout + each.stderr) for job, each in pieces), stderr, as_json)
    if State.FAILED in only.states and State.ABORTED not in only.states and State.ABORTED in (status.counts or ()):
        tell("members that passed a limit are aborted, not failed; --state failed,aborted has them too")
    if stderr and not (headings.has_printed or as_json) and _has_joined_streams(client, status):
        tell("its standard error is in one file with its output; leave out --stderr")


def _has_joined_streams(client: Client, status: JobStatus) -> bool:
    jobs = (work.description for work in client.ask(StatedJobs(status.id)))
    return {bool(job.stdout) and job.stdout == job.stderr for job in jobs} == {True}


class Headings:
    """Names each member on stderr before its first bytes, so that stdout holds nothing but what members printed."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._last, self._is_mid_line = "", False
        self.has_printed = False

    def before(self, job: JobStatus, data: bytes) -> bytes:
        """Returns `data`, which the caller prints next."""
        self.has_printed |= bool(data)
        if self._is_wanted and data:
            if job.id != self._last:
                values = " ".join(f"{name}={value}" for name, value in (job.parameters or {}).items())
                label = plain(f"{job.id} {values if len(values) <= 100 else values[:97] + '...'}".rstrip())
                click.secho(("\n" if self._is_mid_line else "") + f"==> {label} <==", err=True, bold=True)
            self._last, self._is_mid_line = job.id, not data.endswith(b"\n")
        return data


def _print_live(client: Client, job: JobStatus, stderr: bool, headings: Headings) -> bool:
    """Returns whether an earlier attempt's output could not be taken back."""
    transcript, run = Transcript(), 0
    for piece in client.follow(job.id, stdout=not stderr, stderr=stderr):
        if piece.run != run:
            transcript.start_over()
        run = piece.run
        transcript.write(headings.before(job, piece.stdout + piece.stderr))
    transcript.finish(job.id)
    return transcript.is_mixed


def _members_in_order(client: Client, job: JobStatus) -> Iterator[JobStatus]:
    """A job, and then, if it proves to be a group, each of its members."""
    if not client.status(job.id).counts:
        yield job
    for member in client.members(job.id):
        yield from _members_in_order(client, member)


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
@click.option("--flat", is_flag=True, help="Put a group's outputs in one folder, where their names differ.")
@click.option("--all-files", is_flag=True, help="Also what a job that did not succeed left in its folder.")
@force_option
@json_option
def output(
    job_id: str,
    names: tuple[str, ...],
    folder: Path,
    listing: bool,
    so_far: bool,
    part: int,
    flat: bool,
    all_files: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Fetch a job's output sandbox, or any file of a running job.

    \b
      muster output 42 --dir results
      muster output 42 --flat
      muster output 42 --all-files --list
      muster output 42 progress.log 'frames/*.png'

    The files' paths are printed. A FILE may be a folder or a glob. Of a sweep, a collection or a
    DAG, each member that has ended gets a folder. With --flat, only the files whose name several
    members have go there. Outputs that a sweep has delivered to this folder stay where they are.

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
    layout = Layout(client, status, folder, flat, all_files)
    fetch = partial(fetch_all, client, status, layout, force)
    if chosen:
        fetcher = Fetcher(client, status.id, force, layout.options)
        if is_live:
            selection = _live_files(client, status.id, names, so_far, part, fetcher)
        else:
            selection = _stored_files(status, layout, names, so_far, fetcher)
        if listing:
            _print_sizes(selection.sizes, as_json)
            _tell_of_nothing_left(layout.left_nothing)
            return
        selection.fetch(folder)
    paths = print_fetched(fetcher.result if chosen else fetch, as_json)
    _tell_of_nothing_left(layout.left_nothing)
    if chosen and selection.absent:
        listed = f"muster output {status.id} --list{' --all-files' if all_files else ''}"
        raise Refused(f"job {status.id} has no file {selection.absent[0]}; `{listed}` shows what it has")
    if status.state is not State.DONE and not is_live:
        warn(headline(status))
    elif not paths:
        tell(f"job {status.id} has no output files; `muster logs {status.id}` shows what it printed")


def _tell_of_nothing_left(ids: list[str]) -> None:
    if ids:
        others = f" and {len(ids) - 1:,} more" if ids[1:] else ""
        limit = ", nor do a group's failures after the first 100" if "." in ids[0] else ""
        tell(
            f"no further files are kept of job {ids[0]}{others}: either it made none, or it ran in place and they "
            f"are in your folder. A cancelled job keeps none{limit}"
        )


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
    absent: list[str]
    """The names that were given and match nothing."""


def _live_files(
    client: Client, job_id: str, names: tuple[str, ...], declared: bool, part: int, fetcher: Fetcher
) -> _Selection:
    console = Console(client, job_id)
    patterns = (*names, *(decode(each) for each in console.outputs if declared and stays_inside(each)))
    sizes = console.files(*patterns, part=part) if patterns or not declared else {}

    def fetch(folder: Path) -> None:
        for name in sizes:
            fetcher.live(job_id, name, folder, partial(console.read_file, name, part=part))

    return _Selection(sizes, fetch, [name for name in names if not any(_matches(name, each) for each in sizes)])


def _stored_files(
    status: JobStatus, layout: Layout, names: tuple[str, ...], so_far: bool, fetcher: Fetcher
) -> _Selection:
    """A name is one that a member gave its file, or the path that the file gets here."""
    if status.counts and so_far:
        raise Refused(f"job {status.id} is a group; for --so-far, name one of its members")
    found: set[str] = set()

    def is_chosen(part: Part, file: OutputFile) -> bool:
        spellings = {decode(file.name), part.path_of(file)}
        found.update(matching := [name for name in names if any(_matches(name, each) for each in spellings)])
        return bool(matching or not names)

    def chosen(parts: list[Part]) -> list[Part]:
        narrowed = (part._replace(files=[each for each in part.files if is_chosen(part, each)]) for part in parts)
        return [part for part in narrowed if part.files]

    def fetch(folder: Path) -> None:
        for parts in layout.pages():
            fetcher.stored(chosen(parts), folder)

    listed = (part for parts in layout.pages(contents=False) for part in chosen(parts))
    sizes = {part.path_of(each): each.size for part in listed for each in leaves(part.files)}
    return _Selection(sizes, fetch, [name for name in names if name not in found])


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
