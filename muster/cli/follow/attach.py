"""`muster attach`, and the part of `muster run` that shows one job's output and forwards input to it."""

import os
import re
import signal
from contextlib import ExitStack
from dataclasses import dataclass

import click

from muster.cli.arguments import connect, id_argument, quiet_option
from muster.cli.follow import terminal
from muster.cli.follow.keyboard import DETACH, Keyboard
from muster.cli.follow.transcript import Transcript
from muster.cli.printing import json_option, plain, print_json, tell, write
from muster.cli.printing.progress import JobProgress, headline
from muster.client.console import Console
from muster.files import atomic
from muster.messages.agent import JobStatus, Progress
from muster.states import State

_ESCAPE = b"\x1d"


class Detached(BaseException):
    """The escape key was pressed."""


def _escape_key(ctx: click.Context, parameter: click.Parameter, text: str) -> bytes:
    if not re.fullmatch(r"none|\^[@-_a-z]", text):
        raise click.BadParameter(f"{text!r}: write a control key, such as ^] or ^X, or none")
    return b"" if text == "none" else bytes([ord(text[1]) & 0x1F])


@click.command()
@id_argument
@click.option("--no-eof", is_flag=True, help="At the end of your input, leave the job's open.")
@click.option("--tail", type=click.IntRange(min=0), metavar="BYTES", help="Show only this much of its earlier output.")
@click.option(
    "--escape", default="^]", callback=_escape_key, metavar="KEY", help="The key that detaches.  [default: ^]]"
)
@quiet_option
@json_option
def attach(job_id: str, no_eof: bool, tail: int | None, escape: bytes, quiet: bool, as_json: bool) -> None:
    """Show a job's output live, and send it your input.

    \b
      muster attach 42
      printf 'stop\\n' | muster attach 42 --no-eof

    Only an interactive job takes input. Ctrl-C detaches, or Ctrl-] if the job has a terminal; the
    job goes on, and can be attached to again. If it ends, the exit code is as that of `muster run`.
    With --json the job's output goes to stderr, and its final status to stdout.
    """
    client = connect()
    console = Console(client, job_id, tail=tail)
    status = client.status(console.id)
    if console.takes_input is False and not status.state.ended:
        tell(f"job {console.id} takes no input, as it is not interactive or has a StdInput; showing its output")
    if status.settled and not status.state.ended:
        tell(f"{headline(status)}; waiting for `muster release {console.id}`")
    attachment = Attachment(console, quiet, as_json, not no_eof, escape)
    try:
        status = attachment.follow(through_hold=True)
    except KeyboardInterrupt:
        tell(_detached_message(console.id))
        raise
    if as_json:
        print_json(status)
    if status.state is not State.DONE or not quiet:
        tell(headline(status))
    click.get_current_context().exit(exit_code(status) or attachment.exit_code)


def exit_code(status: JobStatus) -> int:
    return {State.DONE: 0, State.FAILED: status.exit_code or 1}.get(status.state, 125)


def _detached_message(job_id: str) -> str:
    return f"detached from job {job_id}, which goes on; `muster attach {job_id}` returns to it"


@dataclass
class Attachment:
    """Connects this process's standard streams to one job."""

    console: Console
    quiet: bool
    stdout_is_taken: bool
    eof: bool = True
    escape: bytes = _ESCAPE

    def __post_init__(self) -> None:
        self._progress = JobProgress(self.quiet)
        self._keyboard: Keyboard | None = None
        self._raw = False
        self._stdout = Transcript(err=self.stdout_is_taken)
        self._run = 0
        self._headline = ""

    def follow(self, through_hold: bool = False) -> JobStatus:
        """Return when the job has ended, or is held for its user. The escape key ends the command.

        With `through_hold`, a hold that is already in force does not count.
        """
        try:
            with ExitStack() as cleanup:
                cleanup.callback(self._progress.clear)
                for update in self.console.follow():
                    self._show(update, cleanup)
                    through_hold = through_hold and update.status.settled
                    has_more = max(len(update.stdout), len(update.stderr)) >= atomic.CHUNK
                    if update.status.settled and not through_hold and not has_more:
                        break
        except Detached:
            write(b"\n", err=True)
            tell(_detached_message(self.console.id))
            click.get_current_context().exit(0)
        self._stdout.finish(self.console.id)
        return update.status

    @property
    def exit_code(self) -> int:
        """The exit code for a job that is done: 125 if what was printed includes an earlier attempt's output."""
        return 125 if self._stdout.is_mixed else 0

    def _show(self, update: Progress, cleanup: ExitStack) -> None:
        status = update.status
        if not self._raw:
            self._progress.show(status)
        elif headline(status) != self._headline and not status.settled:
            self._say(headline(status))
        self._headline = headline(status)
        if self._keyboard and update.run != self._run:
            self._say("warning: the job has been started again, without the input that it was sent so far")
            self._keyboard.start_over()
        elif update.run != self._run and self._stdout.start_over():
            self._progress.clear()
            self._say(
                "warning: the job has been started again, and its output begins again after what it printed so far"
            )
        self._run = update.run
        # Until the job runs, the terminal stays the user's, and Ctrl-C is for Muster.
        if not self._keyboard and self.console.takes_input and status.state.started:
            self._forward_input(cleanup)
        if update.stdout or update.stderr:
            self._progress.clear()
            self._stdout.write(update.stdout)
            write(update.stderr, err=True)

    def _forward_input(self, cleanup: ExitStack) -> None:
        def detach(*_: object) -> None:
            raise Detached

        self._progress.clear()
        self._raw = self.console.has_terminal and os.isatty(terminal.STDIN)
        keyboard = self._keyboard = Keyboard(self.console, self._raw, self.eof, self.escape, self._say)
        if self._raw:
            if self.escape and not self.quiet:
                tell(f"Ctrl-{chr(self.escape[0] | 0x40)} detaches")
            signal.signal(DETACH, detach)
            cleanup.enter_context(terminal.raw(keyboard.resized))
            cleanup.callback(signal.signal, DETACH, signal.SIG_IGN)
        cleanup.callback(keyboard.stop)
        keyboard.start()

    def _say(self, text: str) -> None:
        line = f"muster: {plain(text)}"
        os.write(2, (f"\r\n{line}\r\n" if self._raw else f"{line}\n").encode())
