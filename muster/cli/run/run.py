"""`muster run`: submit one job, follow it, and exit with its exit code."""

import dataclasses
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import click

from muster.cli.arguments import connect, quiet_option
from muster.cli.follow.attach import Attachment, exit_code
from muster.cli.follow.why import cause_lines
from muster.cli.printing import json_option, print_json, tell, warn, write
from muster.cli.printing.progress import headline, progress_bar
from muster.cli.run.job_options import JobCommand, has_unread_pipe, is_batch_script, job_arguments, jobs_from
from muster.client.client import Client
from muster.client.console import Console
from muster.errors import MusterError, OutputConflict
from muster.files import manifest
from muster.messages.agent import JobOutputs, JobStatus
from muster.states import Code, State
from muster.submission.command import Command

_MOST_SHOWN = 100


@click.command(cls=JobCommand, options_metavar="[OPTIONS] FILE | [OPTIONS] -- COMMAND...")
@job_arguments
@quiet_option
@json_option
def run(files: tuple[Path, ...], quiet: bool, as_json: bool, **options: Any) -> None:
    """Run a job, show its output, and fetch its results.

    \b
      muster run job.jdl --dir results
      muster run -- hostname
      muster run -i -- bash
      muster run --each files.txt --input {} --output {}.gz -- gzip -k {}
      muster run -n 4 --mpi --input data.txt --output sum.txt -- python sum.py

    No shell reads COMMAND. On a local site it runs in your folder with your PATH; elsewhere in a
    scratch folder, with the files given by --input. Either way its outputs end up in your folder:
    those named by --output, or else all that it made. With `< FILE` it reads that file.

    Ctrl-C cancels the job. The exit code is the job's own (128+N for signal N), or 125 if the
    failure is on Muster's side; it is 1 if an output had to go beside a file that you have changed.
    With --json the job's output goes to stderr, and its final status
    to stdout.

    An interactive job gets your input. With -i at a terminal it has a terminal of its own: then
    Ctrl-C goes to the job, and Ctrl-] detaches.

    In a sweep, {} is the member's number or line, {COLUMN} a cell, and {#} its index from 0. Its
    outputs land side by side; where names are the same, each member gets a folder. The exit code is
    1 if a member failed.
    """
    job, *others = jobs_from(files, options)
    if others:
        raise click.UsageError("run takes one file; `muster submit` takes many")
    folder = Path(job.dir or ".")
    is_fetched = job.dir is not None and not isinstance(job, Command) and not is_batch_script(Path(job.path))
    if is_fetched:
        job = dataclasses.replace(job, dir=None)
    client, job_id, own_code = connect(), None, 0
    try:
        with _interrupt_deferred():
            job_id = client.submit(job, require_match=True, replace_copies=True)
        if client.status(job_id).counts:
            status = _follow_group(client, job_id, quiet, as_json)
        else:
            attachment = Attachment(Console(client, job_id), quiet, as_json)
            status, own_code = attachment.follow(), attachment.exit_code
    except (KeyboardInterrupt, BrokenPipeError):
        if job_id:
            tell(f"job {job_id}: {client.cancel(job_id)[0].message}")
        raise
    saved, conflict = [], ""
    try:
        if status.state.ended:
            is_delivered, is_flat = status.folder and not is_fetched, isinstance(job, Command)
            saved = _delivered(client, status) if is_delivered else client.output(job_id, folder, flat=is_flat)
    except OutputConflict as error:
        saved, conflict = error.paths, str(error)
    if as_json:
        print_json(status)
    if not status.state.ended:
        raise MusterError(f"{headline(status)}\n{client.why(job_id).advice}")
    is_beside = status.reason_code == Code.OUTPUT_BESIDE
    if status.state is not State.DONE or is_beside or not quiet or (status.reason and not status.counts):
        shown = f"{len(saved)} files in {folder}"
        if len(saved) <= 5:
            shown = ", ".join(manifest.shown(str(path)) for path in saved)
        tell(headline(status) + (f"; fetched {shown}" if saved else ""))
    if status.counts and status.state is not State.DONE:
        answer = client.why(job_id)
        write("".join(f"{line}\n" for line in (*cause_lines(answer.causes), "")).encode(), err=True)
        tell(answer.advice or f"`muster status {job_id}` shows its members")
    if isinstance(job, Command) and not (job.interactive or job.terminal) and has_unread_pipe():
        warn("the job was not given what is piped to muster; -i sends it, and < /dev/null silences this")
    if conflict:
        tell(conflict)
    click.get_current_context().exit(exit_code(status) or own_code or int(bool(conflict or is_beside)))


def _delivered(client: Client, status: JobStatus) -> list[Path]:
    """The outputs that a single job has in its folder, each under its own name."""
    if status.counts or not status.folder or status.reason_code in (Code.OUTPUT_BESIDE, Code.OUTPUT_UNDELIVERED):
        return []
    outputs = manifest.leaves(client.ask(JobOutputs(status.id)))
    paths = (Path(manifest.decode(status.folder), manifest.decode(each.name)) for each in outputs)
    here = Path.cwd()
    return [path.relative_to(here) if path.is_relative_to(here) else path for path in paths if os.path.lexists(path)]


def _follow_group(client: Client, job_id: str, quiet: bool, stdout_is_taken: bool) -> JobStatus:
    """Wait, and then show what the members printed, so that their lines do not mix. A terminal is not flooded."""
    with progress_bar(client, [job_id], quiet) as on_progress:
        [status] = client.wait(job_id, on_progress=on_progress)
    is_watched = stdout_is_taken or sys.stdout.isatty()
    if is_watched and any(islice(client.programs(job_id), _MOST_SHOWN, None)):
        if not quiet:
            tell(f"`muster logs {job_id}` shows what its members printed")
        return status
    for member in client.programs(job_id):
        for piece in client.follow(member.id, stderr=False, wait=False):
            write(piece.stdout, err=stdout_is_taken)
        for piece in client.follow(member.id, stdout=False, wait=False):
            write(piece.stderr, err=True)
    return status


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Put off one Ctrl-C until the job has an id to cancel. From here on, SIGTERM is a Ctrl-C too."""
    interrupted = False

    def defer(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt
