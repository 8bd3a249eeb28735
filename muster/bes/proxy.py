"""Stands in for one job, under a local pilot: it sends the job to an endpoint, and ends as the job did.

Its argument is the file with its `Delegation`. It runs in the job's folder, and leaves its
verdict beside that file. It outlives the JSS as any job does, so a restart sends nothing again.
"""

import filecmp
import math
import os
import posixpath
import re
import shutil
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from jdl import JobDescription
from muster.bes import polling
from muster.bes.activities import ActivityState, ActivityStatus
from muster.bes.definition import define
from muster.bes.endpoint import check_staging, client_for, staging_for
from muster.bes.errands import Errand, locked
from muster.bes.soap import Fault, Malformed, NotAdmitted, PassingFault
from muster.bes.staging import Share
from muster.errors import ConfigError, MusterError, Unreachable, describe
from muster.home import Home
from muster.keys import scheduler_id
from muster.messages.delegation import Delegation, desk_of, in_folder

_STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_POLL_INTERVAL = 10.0
_PATIENCE = 60.0
"""For an endpoint that certainly does not have the job. One that may have it is waited for without end."""
_DENIALS = 3
_PATTERN = re.compile(r"[*?[]")


class Verdict(msgspec.Struct, frozen=True):
    cause: Literal["exit", "fault", "endpoint", "wall_time", "signal"]
    """As a pilot names it. After a `fault` the job may run again."""
    detail: str = ""
    exit_code: int | None = None


class Stopped(Exception):
    pass


class Proxy:
    def __init__(self, order: Delegation, home: Home, errand: Errand) -> None:
        self._order, self._home, self._errand = order, home, errand
        self._client = client_for(order.site, home)
        self._url = order.site.url
        self._refusal = ""
        self._inbox = errand.folder / "inbox"

    def run(self) -> Verdict:
        with staging_for(self._order.site, self._home) as server:
            try:
                self._send(server.share(self._errand.record.secret))
                verdict = self._follow()
            except Stopped as stop:
                self._call_off()
                verdict = Verdict("signal", f"{stop} ended it at {self._url}")
        self._unpack()
        return verdict

    def _expose(self, share: Share) -> tuple[JobDescription, dict[str, str], dict[str, str]]:
        """The job with a file for each stream, and the URLs of its inputs and outputs."""
        job, tag = self._order.job, self._errand.record.id[-12:]
        job = replace(job, stdout=job.stdout or f"muster-{tag}.out", stderr=job.stderr or f"muster-{tag}.err")
        targets: dict[str, str] = {}
        for stream, name in (("stdout", job.stdout), ("stderr", job.stderr)):
            if name and in_folder(name) and posixpath.normpath(name) not in targets:
                targets[posixpath.normpath(name)] = share.expect(self._inbox / stream)
        for name in map(posixpath.normpath, job.output_sandbox):
            if name not in targets:
                files = self._inbox / "files"
                many = name == "." or _PATTERN.search(name)
                targets[name] = share.expect_in(files) if many else share.expect(files / name)
        if job.collects_new_files:
            targets.setdefault("*", share.expect_in(self._inbox / "new"))
        return job, {name: share.offer(Path(name).absolute()) for name in self._order.inputs}, targets

    def _send(self, share: Share) -> None:
        job, sources, targets = self._expose(share)
        programs = [name for name in sources if os.access(name, os.X_OK)]
        via, began = (*job.via, scheduler_id(self._home.key_file)), time.monotonic()
        while True:
            try:
                factory, label = self._client.attributes(resources=False), self._errand.record.id
                check_staging(self._order.site, factory)
                definition = define(job, sources, targets, programs=programs, label=label, extended=factory.is_muster)
                self._errand.send(self._client, factory, definition, via)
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
                    return self._judge(status)
                if status.state is ActivityState.RUNNING:
                    running_since = min(running_since, poll.time)
                    if poll.time - running_since > limit:
                        self._call_off()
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

    def _judge(self, status: ActivityStatus) -> Verdict:
        code, reason = status.exit_code, f": {status.reason}" if status.reason else ""
        if status.state is ActivityState.CANCELLED:
            return Verdict("endpoint", f"it was cancelled at {self._url}{reason}")
        if code:
            return Verdict("exit", status.reason or f"the program exited with code {code}", code)
        if status.state is ActivityState.FINISHED or (code == 0 and self._lacks_outputs()):
            return Verdict("exit", exit_code=0)  # The pilot names the outputs that are missing.
        return Verdict("endpoint", f"it failed at {self._url}{reason}")

    def _lacks_outputs(self) -> bool:
        job = self._order.job
        named = (name for name in job.output_sandbox if not _PATTERN.search(name))
        return any(not (Path(name).exists() or (self._inbox / "files" / name).exists()) for name in named)

    def _call_off(self) -> None:
        """If this fails, or is cut short, the record stays for the JSS to try again."""
        for _ in range(15):
            with suppress(MusterError):
                if self._errand.call_off(self._client):
                    self._errand.record.activity, self._errand.record.sent = "", False
                    return
            time.sleep(0.25)

    def _unpack(self) -> None:
        """Put what has come back where the pilot looks for it. It has the streams' files open."""
        job = self._order.job
        for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
            with suppress(FileNotFoundError), (self._inbox / name).open("rb") as file:
                shutil.copyfileobj(file, stream.buffer)
                stream.flush()
        streams = {posixpath.normpath(name) for name in (job.stdout, job.stderr) if name}
        streams |= {f"muster-{self._errand.record.id[-12:]}.{suffix}" for suffix in ("out", "err")}
        for folder, pattern in ((self._inbox / "files", "**/*"), (self._inbox / "new", "*")):
            for path in [each for each in folder.glob(pattern) if each.is_file()]:
                target = path.relative_to(folder)
                if str(target) not in streams and not (target.is_file() and filecmp.cmp(path, target, shallow=False)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.unlink(missing_ok=True)
                    shutil.move(path, target)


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
