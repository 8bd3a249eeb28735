"""Stands in for one job, under a local pilot: it sends the job to an endpoint, and ends as the job did.

Its argument is the file with its `Delegation`. It runs in the job's folder, and leaves its
`Outcome` beside that file. It outlives the JSS as any job does, so a restart sends nothing again.
"""

import glob
import math
import os
import posixpath
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from muster.bes import polling
from muster.bes.activities import ActivityState, ActivityStatus
from muster.bes.activity_records import ActivityRecord, locked
from muster.bes.definition import for_the_endpoint
from muster.bes.driver import JobDriver, gather_inputs
from muster.bes.endpoint import check_staging, client_for, staging_for
from muster.bes.soap import CredentialsRefused, Fault, Malformed, TransientFault
from muster.bes.staging import StagingServer
from muster.bes.transfer import PATTERN, streams_of
from muster.errors import ConfigError, MusterError, Unreachable, describe
from muster.files import manifest
from muster.files.delivery import Outputs
from muster.files.fetch import land_outputs
from muster.files.landing import Lander, Replaceable
from muster.files.manifest import decode, encode
from muster.home import Home
from muster.messages.delegation import Delegation, records_folder
from muster.security.keys import scheduler_id
from muster.submission.inputs import Sandbox

_STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_POLL_INTERVAL = 10.0
_SEND_TIMEOUT = 60.0
"""How long to try an endpoint that certainly does not have the job. One that may have it is tried without end."""
_DENIALS = 3


class Outcome(msgspec.Struct, frozen=True):
    cause: Literal["exit", "fault", "endpoint", "wall_time", "signal"]
    """The names are the pilot's. After a `fault` the job may run again."""
    detail: str = ""
    exit_code: int | None = None
    notes: tuple[str, ...] = ()


class Stopped(Exception):
    pass


class Proxy:
    def __init__(self, order: Delegation, home: Home, record: ActivityRecord) -> None:
        self._order, self._home, self._record = order, home, record
        tag = record.data.id[-12:]
        self._driver = JobDriver(client_for(order.site, home), record, tag)
        self._url = order.site.url
        self._refusal = ""
        job = for_the_endpoint(order.job)
        self._job = replace(job, stdout=job.stdout or f"muster-{tag}.out", stderr=job.stderr or f"muster-{tag}.err")
        """The job, with a file for each stream."""
        self._outputs = [posixpath.normpath(each) for each in order.job.output_sandbox]
        if order.job.collects_new_files:
            self._outputs.append(".")
        self._inputs = self._find_inputs()
        self._streams_passed = dict.fromkeys(streams_of(self._job), 0)

    def run(self) -> Outcome:
        with staging_for(self._order.site, self._home) as server:
            try:
                self._send(server)
                return self._follow()
            except Stopped as stop:
                self._give_up()
                return Outcome("signal", f"{stop} ended it at {self._url}")

    def _find_inputs(self) -> Sandbox:
        """The pilot has laid the inputs out in the job's folder, among the files of the streams."""
        tops = (decode(name).partition("/")[0] for name in self._order.inputs)
        inputs = gather_inputs({top: Path(top).absolute() for top in tops}, "the job")
        for name in streams_of(self._job):
            inputs.paths.pop(name, None)
        return inputs

    def _send(self, server: StagingServer) -> None:
        via, began = (*self._order.job.via, scheduler_id(self._home.key_file)), time.monotonic()
        driver, exposed = self._driver, None
        while True:
            try:
                factory = driver.client.attributes(resources=False)
                check_staging(self._order.site, factory)
                if exposed is None:
                    driver.plan(self._job, self._inputs, [*streams_of(self._job), *self._outputs], factory, copy=False)
                    exposed = driver.expose(self._job, lambda: server)
                driver.send(exposed, factory, via)
                return
            except (Unreachable, Malformed, Fault) as error:
                waited = time.monotonic() - began
                # An endpoint that has answered, if only with its own trouble, may do so for ever.
                unsure = self._record.data.sent and not isinstance(error, TransientFault)
                if not _is_transient(error) or (waited > _SEND_TIMEOUT and not unsure):
                    raise
                _pause(min(0.5 + waited / 2, 30))

    def _follow(self) -> Outcome:
        name, limit = self._record.data.id, self._order.job.wall_time or math.inf
        began, running_since, denials = time.monotonic(), math.inf, set[float]()
        while True:
            # A short job is seen to end soon, and a long one costs few queries.
            interval = min(0.25 + (time.monotonic() - began) / 10, self._order.site.poll_interval or _POLL_INTERVAL)
            _pause(min(interval, 1))
            poll = polling.latest(self._record, self._driver.client, interval)
            if poll.refusal:
                self._refused(poll.refusal)
            if status := poll.answers.get(name):
                denials.clear()
                if status.state.ended:
                    self._record.data.sent = False
                    return self._finish(status)
                if status.state is ActivityState.RUNNING:
                    running_since = min(running_since, poll.time)
                    if poll.time - running_since > limit:
                        self._give_up()
                        return Outcome("wall_time", f"it ran past its WallTime of {limit:g} s")
            elif name in poll.answers:
                denials.add(poll.time)
                if len(denials) >= _DENIALS:
                    self._cancel()
                    return Outcome("fault", f"{self._url} no longer knows it")

    def _refused(self, why: str) -> None:
        """The job goes on at the endpoint. Its user may put a new password in the site's file."""
        if why != self._refusal:
            self._refusal = why
            print(f"muster: cannot follow the job, as {self._url} refuses your credentials: {why}", file=sys.stderr)
        with suppress(MusterError, OSError):
            self._driver.client = client_for(self._order.site, self._home)

    def _finish(self, status: ActivityStatus) -> Outcome:
        """The job has run, so nothing that goes wrong from here on is a reason to run it again."""
        began = time.monotonic()
        while True:
            try:
                return self._outcome_of(self._land_outputs(status))
            except CredentialsRefused as error:
                self._refused(str(error))
                _pause(polling.AFTER_A_REFUSAL)
            except OSError as error:
                return Outcome("endpoint", f"its outputs could not be brought from {self._url}: {describe(error)}")
            except MusterError as error:
                if not _is_transient(error):
                    return Outcome("endpoint", f"its outputs could not be brought from {self._url}: {error}")
                _pause(min(0.5 + (time.monotonic() - began) / 2, 30))

    def _outcome_of(self, status: ActivityStatus) -> Outcome:
        code, reason = status.exit_code, f": {status.reason}" if status.reason else ""
        if status.state is ActivityState.CANCELLED:
            return Outcome("endpoint", f"it was cancelled at {self._url}{reason}")
        if code:
            return Outcome("exit", status.reason or f"the program exited with code {code}", code)
        if status.state is ActivityState.FINISHED or (code == 0 and self._lacks_outputs()):
            # The pilot names the outputs that are missing.
            has_note = status.reason and status.state is ActivityState.FINISHED
            return Outcome("exit", exit_code=0, notes=(f"at {self._url}{reason}",) if has_note else ())
        return Outcome("endpoint", f"it failed at {self._url}{reason}")

    def _lacks_outputs(self) -> bool:
        return any(not os.path.lexists(decode(name)) for name in self._outputs if not PATTERN.search(name))

    def _give_up(self) -> None:
        """End the job, and bring back what it has made so far."""
        self._cancel()
        with suppress(MusterError, OSError):
            if self._record.activity:
                self._land_outputs(ActivityStatus(ActivityState.CANCELLED))

    def _cancel(self) -> None:
        """If this fails, or is cut short, the record stays for the JSS to try again."""
        for _ in range(15):
            with suppress(MusterError):
                if self._driver.cancel():
                    self._record.data.sent = False
                    return
            time.sleep(0.25)

    def _land_outputs(self, status: ActivityStatus) -> ActivityStatus:
        """Put the outputs where the pilot looks for them. The pilot has the streams' files open."""
        status, outputs = self._driver.collect(status)
        self._pass_streams(outputs)
        ours, transfer = {*self._streams_passed, "./"}, self._driver.transfer
        files = [each for each in outputs.entries if each.name not in ours and not each.name.startswith(transfer.stem)]
        self._remove_inputs({name for each in files for name in (each.name, *manifest.parents(each.name))})
        lander = Lander(".", transfer.tag, Replaceable(everything=True), durable=False)
        for error in land_outputs(files, lander, outputs.read)[1]:
            raise error
        return status

    def _pass_streams(self, outputs: Outputs) -> None:
        """Print the job's streams, from where an earlier try stopped."""
        for each in (each for each in outputs.entries if each.name in self._streams_passed):
            stream = sys.stdout if each.name == posixpath.normpath(self._job.stdout or "") else sys.stderr
            while (offset := self._streams_passed[each.name]) < each.size:
                if not (chunk := outputs.read(each.key, offset) if each.content is None else each.content[offset:]):
                    raise MusterError(f"{each.name} is cut short")
                stream.buffer.write(chunk)
                stream.flush()
                self._streams_passed[each.name] += len(chunk)

    def _remove_inputs(self, arrived: set[str]) -> None:
        """Remove inputs that would pass for outputs although the job deleted them, or are in an output's way."""
        declared = self._order.job.output_sandbox
        tops = {encode(path) for each in declared for path in glob.glob(decode(each), recursive=True)} | {*declared}
        removable = {f"{posixpath.normpath(top)}/" for top in tops}
        removable |= {f"{name.rstrip('/')}/" for name in self._inputs.paths if _other_kind(name) in arrived}
        for name in sorted(self._inputs.paths.keys() - arrived, reverse=True):
            if not removable.isdisjoint(["./", *manifest.parents(name), f"{name.rstrip('/')}/"]):
                with suppress(OSError):  # A folder may hold a stream.
                    (os.rmdir if name.endswith("/") else os.unlink)(decode(name))


def _other_kind(name: str) -> str:
    """The name of a folder in a file's place, or of a file in a folder's."""
    return name[:-1] if name.endswith("/") else f"{name}/"


def _is_transient(error: MusterError) -> bool:
    closed = isinstance(error, Fault) and error.kind == "NotAcceptingNewActivitiesFault"
    return closed or isinstance(error, Unreachable | Malformed | TransientFault)


def _pause(seconds: float) -> None:
    if received := signal.sigtimedwait(_STOPS, seconds):
        raise Stopped(signal.Signals(received.si_signo).name)


def _attempt(order: Delegation, home: Home, record: ActivityRecord) -> Outcome:
    try:
        return Proxy(order, home, record).run()
    except (MusterError, OSError) as error:
        text = describe(error) if isinstance(error, OSError) else str(error)
        if isinstance(error, Fault):
            text = f"{order.site.url} refused it: {text}"
        sites_own = isinstance(error, OSError | ConfigError | CredentialsRefused) or _is_transient(error)
        return Outcome("fault" if sites_own and not record.data.sent else "endpoint", text)


def main(home: Home, file: Path) -> None:
    # Taken only between requests, so that none is left half made. BES cannot pass any other signal on.
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOPS, signal.SIGUSR1, signal.SIGUSR2})
    order = msgspec.json.decode(file.read_bytes(), type=Delegation)
    home.folder("bes")
    record = ActivityRecord(records_folder(order.site, home) / uuid.uuid4().hex)
    record.folder.mkdir(parents=True)
    with locked(record.folder / "lock"):
        record.save()
        outcome = _attempt(order, home, record)
        Path(f"{file}.verdict").write_bytes(msgspec.json.encode(outcome))
        if not record.data.sent:
            record.forget()


if __name__ == "__main__":
    main(Home(), Path(sys.argv[1]))
