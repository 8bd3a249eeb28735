"""Stands in for one job, under a local pilot: it sends the job to an endpoint, and ends as the job did.

Its argument is the file with its `Delegation`. It runs in the job's folder, and leaves its
verdict beside that file. It outlives the JSS as any job does, so a restart sends nothing again.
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
from muster.bes.activities import Activity, ActivityState, ActivityStatus
from muster.bes.activity_records import Errand, locked
from muster.bes.definition import define, for_the_endpoint
from muster.bes.endpoint import check_staging, client_for, staging_for
from muster.bes.soap import Fault, Malformed, NotAdmitted, PassingFault
from muster.bes.staging import Share
from muster.bes.transfer import PATTERN, Transfer, streams_of
from muster.errors import ConfigError, MusterError, Unreachable, describe
from muster.files import manifest
from muster.files.delivery import Outputs
from muster.files.fetch import land_outputs
from muster.files.landing import Lander, Replaceable
from muster.files.manifest import decode, encode
from muster.home import Home
from muster.messages.delegation import Delegation, desk_of
from muster.security.keys import scheduler_id
from muster.submission.inputs import Sandbox
from muster.submission.submitter import Submitter

_STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_POLL_INTERVAL = 10.0
_PATIENCE = 60.0
"""For an endpoint that certainly does not have the job. One that may have it is waited for without end."""
_DENIALS = 3


class Verdict(msgspec.Struct, frozen=True):
    cause: Literal["exit", "fault", "endpoint", "wall_time", "signal"]
    """As a pilot names it. After a `fault` the job may run again."""
    detail: str = ""
    exit_code: int | None = None
    notes: tuple[str, ...] = ()


class Stopped(Exception):
    pass


class Proxy:
    def __init__(self, order: Delegation, home: Home, errand: Errand) -> None:
        self._order, self._home, self._errand = order, home, errand
        self._client = client_for(order.site, home)
        self._url = order.site.url
        self._refusal = ""
        self._tag = tag = errand.record.id[-12:]
        job = for_the_endpoint(order.job)
        self._job = replace(job, stdout=job.stdout or f"muster-{tag}.out", stderr=job.stderr or f"muster-{tag}.err")
        """With a file for each stream."""
        self._outputs = [*map(posixpath.normpath, order.job.output_sandbox), *["."] * order.job.collects_new_files]
        self._inputs = self._find_inputs()
        self._transfer: Transfer | None = None
        self._activity: Activity | None = None
        self._streams_passed = dict.fromkeys(streams_of(self._job), 0)

    def run(self) -> Verdict:
        with staging_for(self._order.site, self._home) as server:
            try:
                self._send(server.share(self._errand.record.secret))
                return self._follow()
            except Stopped as stop:
                self._give_up()
                return Verdict("signal", f"{stop} ended it at {self._url}")

    def _find_inputs(self) -> Sandbox:
        """As the pilot has laid them out, among the files of the streams."""
        inputs = Sandbox()
        for top in dict.fromkeys(decode(name).partition("/")[0] for name in self._order.inputs):
            inputs.add(top, Path(top).absolute(), lambda: "the job")
        inputs.close()
        for name in streams_of(self._job):
            inputs.paths.pop(name, None)
        return inputs

    def _send(self, share: Share) -> None:
        via, began = (*self._order.job.via, scheduler_id(self._home.key_file)), time.monotonic()
        definition = None
        while True:
            try:
                factory, label = self._client.attributes(resources=False), self._errand.record.id
                check_staging(self._order.site, factory)
                if definition is None:
                    outputs = [*streams_of(self._job), *self._outputs]
                    self._transfer = Transfer.plan(
                        self._job, self._inputs, outputs, factory, self._errand.folder, self._tag
                    )
                    umask = Submitter.current().umask if factory.keeps_outputs else None
                    job = self._transfer.expose(self._job, share)
                    definition = define(job, label=label, extended=factory.is_muster, umask=umask)
                self._activity = self._errand.send(self._client, factory, definition, via)
                return
            except (Unreachable, Malformed, Fault) as error:
                waited = time.monotonic() - began
                # An endpoint that has answered, if only with its own trouble, may do so for ever.
                unsure = self._errand.record.sent and not isinstance(error, PassingFault)
                if not _is_passing(error) or (waited > _PATIENCE and not unsure):
                    raise
                _pause(min(0.5 + waited / 2, 30))

    def _follow(self) -> Verdict:
        name, limit = self._errand.record.id, self._order.job.wall_time or math.inf
        began, running_since, denials = time.monotonic(), math.inf, set[float]()
        while True:
            # A short job is seen to end soon, and a long one costs few queries.
            interval = min(0.25 + (time.monotonic() - began) / 10, self._order.site.poll_interval or _POLL_INTERVAL)
            _pause(min(interval, 1))
            poll = polling.latest(self._errand, self._client, interval)
            if poll.refusal:
                self._refused(poll.refusal)
            if status := poll.answers.get(name):
                denials.clear()
                if status.state.ended:
                    self._errand.record.activity, self._errand.record.sent = "", False
                    return self._finish(status)
                if status.state is ActivityState.RUNNING:
                    running_since = min(running_since, poll.time)
                    if poll.time - running_since > limit:
                        self._give_up()
                        return Verdict("wall_time", f"it ran past its WallTime of {limit:g} s")
            elif name in poll.answers:
                denials.add(poll.time)
                if len(denials) >= _DENIALS:
                    self._call_off()
                    return Verdict("fault", f"{self._url} no longer knows it")

    def _refused(self, why: str) -> None:
        """The job goes on there. Its user may put a new password in the site's file."""
        if why != self._refusal:
            self._refusal = why
            print(f"muster: cannot follow the job, as {self._url} refuses your credentials: {why}", file=sys.stderr)
        with suppress(MusterError, OSError):
            self._client = client_for(self._order.site, self._home)

    def _finish(self, status: ActivityStatus) -> Verdict:
        """It has run, so nothing that goes wrong from here on is a reason to run it again."""
        began = time.monotonic()
        while True:
            try:
                return self._judge(self._bring_back(status))
            except NotAdmitted as error:
                self._refused(str(error))
                _pause(_PATIENCE * 2)
            except OSError as error:
                return Verdict("endpoint", f"its outputs could not be brought from {self._url}: {describe(error)}")
            except MusterError as error:
                if not _is_passing(error):
                    return Verdict("endpoint", f"its outputs could not be brought from {self._url}: {error}")
                _pause(min(0.5 + (time.monotonic() - began) / 2, 30))

    def _judge(self, status: ActivityStatus) -> Verdict:
        code, reason = status.exit_code, f": {status.reason}" if status.reason else ""
        if status.state is ActivityState.CANCELLED:
            return Verdict("endpoint", f"it was cancelled at {self._url}{reason}")
        if code:
            return Verdict("exit", status.reason or f"the program exited with code {code}", code)
        if status.state is ActivityState.FINISHED or (code == 0 and self._lacks_outputs()):
            # The pilot names the outputs that are missing.
            is_remark = status.reason and status.state is ActivityState.FINISHED
            return Verdict("exit", exit_code=0, notes=(f"at {self._url}{reason}",) * bool(is_remark))
        return Verdict("endpoint", f"it failed at {self._url}{reason}")

    def _lacks_outputs(self) -> bool:
        return any(not os.path.lexists(decode(name)) for name in self._outputs if not PATTERN.search(name))

    def _give_up(self) -> None:
        """End it, and bring back what it has made so far."""
        self._call_off()
        with suppress(MusterError, OSError):
            if self._activity:
                self._bring_back(ActivityStatus(ActivityState.CANCELLED))

    def _call_off(self) -> None:
        """If this fails, or is cut short, the record stays for the JSS to try again."""
        for _ in range(15):
            with suppress(MusterError):
                if self._errand.call_off(self._client):
                    self._errand.record.activity, self._errand.record.sent = "", False
                    return
            time.sleep(0.25)

    def _bring_back(self, status: ActivityStatus) -> ActivityStatus:
        """Put its outputs where the pilot looks for them. That has the streams' files open."""
        assert self._transfer
        assert self._activity
        status, outputs = self._transfer.collect(self._client, self._activity, status)
        self._pass_streams(outputs)
        ours = {*self._streams_passed, "./"}
        files = [
            each for each in outputs.entries if each.name not in ours and not each.name.startswith(self._transfer.stem)
        ]
        self._remove_inputs({name for each in files for name in (each.name, *manifest.parents(each.name))})
        lander = Lander(".", self._tag, Replaceable(everything=True), durable=False)
        for error in land_outputs(files, lander, outputs.read)[1]:
            raise error
        return status

    def _pass_streams(self, outputs: Outputs) -> None:
        """From where an earlier try stopped."""
        for each in (each for each in outputs.entries if each.name in self._streams_passed):
            stream = sys.stdout if each.name == posixpath.normpath(self._job.stdout or "") else sys.stderr
            while (offset := self._streams_passed[each.name]) < each.size:
                if not (chunk := outputs.read(each.key, offset) if each.content is None else each.content[offset:]):
                    raise MusterError(f"{each.name} is cut short")
                stream.buffer.write(chunk)
                stream.flush()
                self._streams_passed[each.name] += len(chunk)

    def _remove_inputs(self, arrived: set[str]) -> None:
        """Those that would pass for outputs although the job deleted them, or that stand in the way of one."""
        declared = self._order.job.output_sandbox
        tops = {encode(path) for each in declared for path in glob.glob(decode(each), recursive=True)} | {*declared}
        doomed = {f"{posixpath.normpath(top)}/" for top in tops}
        doomed |= {f"{name.rstrip('/')}/" for name in self._inputs.paths if _twin(name) in arrived}
        for name in sorted(self._inputs.paths.keys() - arrived, reverse=True):
            if not doomed.isdisjoint(["./", *manifest.parents(name), f"{name.rstrip('/')}/"]):
                with suppress(OSError):  # A folder may hold a stream.
                    (os.rmdir if name.endswith("/") else os.unlink)(decode(name))


def _twin(name: str) -> str:
    """For the name of a file, that of a folder in its place; and the other way round."""
    return name[:-1] if name.endswith("/") else f"{name}/"


def _is_passing(error: MusterError) -> bool:
    closed = isinstance(error, Fault) and error.kind == "NotAcceptingNewActivitiesFault"
    return closed or isinstance(error, Unreachable | Malformed | PassingFault)


def _pause(seconds: float) -> None:
    if received := signal.sigtimedwait(_STOPS, seconds):
        raise Stopped(signal.Signals(received.si_signo).name)


def _attempt(order: Delegation, home: Home, errand: Errand) -> Verdict:
    try:
        return Proxy(order, home, errand).run()
    except (MusterError, OSError) as error:
        text = describe(error) if isinstance(error, OSError) else str(error)
        if isinstance(error, Fault):
            text = f"{order.site.url} refused it: {text}"
        sites_own = isinstance(error, OSError | ConfigError | NotAdmitted) or _is_passing(error)
        return Verdict("fault" if sites_own and not errand.record.sent else "endpoint", text)


def main(home: Home, file: Path) -> None:
    # Taken only between requests, so that none is left half made. BES cannot pass any other signal on.
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOPS, signal.SIGUSR1, signal.SIGUSR2})
    order = msgspec.json.decode(file.read_bytes(), type=Delegation)
    home.folder("bes")
    errand = Errand(desk_of(order.site, home) / uuid.uuid4().hex)
    errand.folder.mkdir(parents=True)
    with locked(errand.folder / "lock"):
        errand.save()
        verdict = _attempt(order, home, errand)
        Path(f"{file}.verdict").write_bytes(msgspec.json.encode(verdict))
        if not errand.record.sent:
            errand.forget()


if __name__ == "__main__":
    main(Home(), Path(sys.argv[1]))
