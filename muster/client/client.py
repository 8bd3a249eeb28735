"""`Client`: all that the command line does, from Python.

What only some calls need is imported by those calls: `muster status` pays for all that is imported here.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import jdl
from muster.client.connection import Caller, Connection, deadline_after, poll_time
from muster.errors import InvalidJob, Timeout, UnknownJob
from muster.events import Event
from muster.home import Home
from muster.messages import agent as m
from muster.messages import jss
from muster.messages.broker import Matches
from muster.messages.retention import Fetched
from muster.messages.site_cache import CacheReport, InspectCache
from muster.messages.watch import Change
from muster.messages.work import Work
from muster.rpc.wire import Request

if TYPE_CHECKING:
    from datetime import datetime

    from muster.client.console import Console
    from muster.client.replicas import ReplicaCatalogue
    from muster.client.reservations import ReservationCalendar
    from muster.messages.accounting import SiteUsage
    from muster.submission.prepare import JobSource, Preparation

T = TypeVar("T")
Ids = str | int | Iterable[str | int]
Folder = str | os.PathLike[str]

_REPLY_MARGIN = 10.0
"""How long after a wait's deadline the agent's reply may still come."""


class Client:
    """One user's jobs. The first call starts the daemons; they stay up when the client is closed.

    A job is named by its id or its uri. Errors derive from `MusterError`. A client can be shared
    between threads. `on_warning` is told of what is odd about a job but does not stop it.
    A `connection` takes the place of the home's, for a program that calls other users' agents.
    """

    def __init__(
        self,
        home: Folder | None = None,
        *,
        on_warning: Callable[[str], None] | None = None,
        connection: Caller | None = None,
    ) -> None:
        self._connection = connection or Connection(Home(home))
        self._call = self._connection.call
        self._warn = on_warning or (lambda text: warnings.warn(text, stacklevel=3))

    @cached_property
    def reservations(self) -> ReservationCalendar:
        from muster.client.reservations import ReservationCalendar

        return ReservationCalendar(self)

    @cached_property
    def replicas(self) -> ReplicaCatalogue:
        from muster.client.replicas import ReplicaCatalogue

        return ReplicaCatalogue(self)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Submitting.

    def submit(
        self,
        job: JobSource,
        *,
        base_dir: Folder | None = None,
        hold: bool = False,
        request_id: str | None = None,
        require_match: bool = False,
        replace_copies: bool = False,
    ) -> str:
        """Queue a job, a sweep, a collection or a DAG, and return its id once it is on disk.

        A `Path` or a `JobFile` is a job file, a `str` a description, and a `Command` needs neither. Input files
        are looked for in `base_dir`: by default beside the file, or in the current folder.
        The same `request_id` gives the same id again. A job that is larger than all the sites is
        refused; with `require_match`, so is any that no known site could take. With `replace_copies`,
        outputs that are delivered also replace those of other jobs, as when they are fetched.
        """
        return self.submit_many(
            [job],
            base_dir=base_dir,
            hold=hold,
            request_id=request_id,
            require_match=require_match,
            replace_copies=replace_copies,
        )[0]

    def submit_many(
        self,
        jobs: Iterable[JobSource],
        *,
        base_dir: Folder | None = None,
        hold: bool = False,
        request_id: str | None = None,
        require_match: bool = False,
        replace_copies: bool = False,
    ) -> list[str]:
        """As `submit`, in bulk. If any job is refused, none is queued."""
        from muster.submission.prepare import abridged

        preparation = self.preparation(base_dir, replace_copies)
        work = [preparation.work(job) for job in jobs]
        for warning in abridged(list(preparation.warnings)):
            self._warn(warning)
        return self.submit_prepared(
            work, preparation, self._warn, hold=hold, request_id=request_id, require_match=require_match
        )

    def preparation(self, base_dir: Folder | None, replaces_copies: bool = False) -> Preparation:
        """For `submit_prepared`."""
        from muster.submission.prepare import Preparation

        is_here = not self._connection.has_profile()
        return Preparation(base_dir, agent_is_here=is_here, replaces_copies=replaces_copies, sites=self.resources)

    def submit_prepared(
        self,
        work: list[Work | m.GroupSpec],
        preparation: Preparation,
        warn: Callable[[str], None],
        *,
        hold: bool = False,
        request_id: str | None = None,
        require_match: bool = False,
    ) -> list[str]:
        """Send and queue what `preparation` has read. `warn` is given the agent's warnings."""
        from muster.submission import upload

        admission = m.Admission.MATCHED if require_match else m.Admission.ANY if hold else m.Admission.PLAUSIBLE
        # Check the jobs first if `SubmitJobs` could refuse one only after others were queued, or files were sent.
        check_first = len(work) > m.PAGE or (preparation.sources and request_id is None)
        firsts = [job for each in work for job in upload.first_descriptions(each)] if check_first else []
        for part in _pages(preparation.previews + firsts):
            self._call(m.Admit(part, admission))
        key = os.urandom(16).hex() if request_id is None else f"user:{request_id}"
        digest = upload.digest_of(work)  # Before any download, whose content may differ when the request is repeated.
        work = upload.send_inputs(work, preparation.sources, self._call)
        pages = list(_pages([m.Single(each) if isinstance(each, Work) else each for each in work]))
        ids: list[str] = []
        for number, page in enumerate(pages):
            reply = self._call(m.SubmitJobs(f"{key}/{number}", digest, page, admission, hold))
            ids += reply.ids
            for warning in dict.fromkeys(filter(None, reply.warnings)):  # Each once, for the first job that has it.
                warn(f"job {reply.ids[reply.warnings.index(warning)]}: {warning}")
        if any(not isinstance(each, Work) or each.shares_a_folder or each.description.output_sandbox for each in work):
            preparation.submitter.wait_for_file_clock()
        return ids

    # Following.

    def status(self, job_id: str | int) -> m.JobStatus:
        return self.statuses([job_id])[0]

    def statuses(self, ids: Ids) -> list[m.JobStatus]:
        names, found = _names(ids), []
        for name, status in zip(names, self.find(names), strict=True):
            if status is None:
                raise UnknownJob(f"there is no job {name}; `muster status` lists yours")
            found.append(status)
        return found

    def find(self, ids: Ids) -> list[m.JobStatus | None]:
        """As `statuses`, with None for an id that names no job."""
        return [status for page in _pages(_names(ids)) for status in self._call(m.Status(page))]

    def jobs(self, *, active_only: bool = False) -> list[m.JobStatus]:
        """Every job, or every one that has not ended, oldest first."""
        found = page = self._call(m.ListJobs(0, active_only))
        while len(page) == m.PAGE:
            page = self._call(m.ListJobs(int(page[-1].id), active_only))
            found = found + page
        return found

    def members(self, job_id: str | int, which: str = m.Which.ALL, limit: int | None = None) -> Iterator[m.JobStatus]:
        """The members of a sweep, a collection or a DAG, in order. A member may have members itself.

        `which` may also be "begun", or "notable" for those that failed, were aborted, are held or have started.
        """
        start: int | None = 0
        left = math.inf if limit is None else limit
        while start is not None and left > 0:
            page = self._call(m.ListMembers(str(job_id), m.Which(which), start, int(min(left, m.PAGE))))
            yield from page.statuses
            start, left = page.next, left - len(page.statuses)

    def programs(self, job_id: str | int) -> Iterator[m.JobStatus]:
        """A single job; or of a group, the members at any depth whose program has started."""
        status = self.status(job_id)
        return iter([status]) if status.counts is None else self._programs_in(status.id)

    def _programs_in(self, group: str) -> Iterator[m.JobStatus]:
        for member in self.members(group, m.Which.BEGUN):
            if member.counts is not None:
                yield from self._programs_in(member.id)
            elif member.attempts:
                yield member

    def wait(
        self, ids: Ids, timeout: float | None = None, *, on_progress: Callable[[int], None] | None = None
    ) -> list[m.JobStatus]:
        """The jobs' statuses, once each has ended or is held until its user acts; else `Timeout`.

        `on_progress` is told now and then how many are left.
        """
        names = _names(ids)
        deadline = deadline_after(timeout)
        pending, continued = names, False
        while pending:
            limit = None if deadline == math.inf else max(deadline - time.monotonic(), 0) + _REPLY_MARGIN
            left = self._call(m.Wait(pending[: m.PAGE], poll_time(deadline)), continued, limit)
            pending, continued = left + pending[m.PAGE :], True
            if on_progress:
                on_progress(len(pending))
            if left and time.monotonic() >= deadline:
                raise Timeout(f"job {left[0]} has not ended after {timeout:g} s; `muster why {left[0]}` says why")
        return self.statuses(names)

    def follow(
        self, job_id: str | int, *, stdout: bool = True, stderr: bool = True, wait: bool = True
    ) -> Iterator[m.Progress]:
        """A job's changes of state and its output from the top, until it has ended or is held for its user.

        Without `wait`, only what there is now. If the job is run again, its output starts over.
        """
        from muster.files.atomic import CHUNK

        run, offsets, seen, patience = 0, (0, 0), None, 0.0
        while True:
            wanted = (offsets[0] if stdout else None, offsets[1] if stderr else None)
            progress = self._call(m.Follow(str(job_id), run, wanted, seen, patience), seen is not None)
            status, out, err = progress.status, len(progress.stdout), len(progress.stderr)
            if out or err or (status.state, status.reason) != seen:
                yield progress
            offsets = (offsets[0] + out, offsets[1] + err) if progress.run == run else (out, err)
            run, seen = progress.run, (status.state, status.reason)
            patience = poll_time() if wait and not status.settled else 0
            if not patience and max(out, err) < CHUNK:
                return

    def attach(self, job_id: str | int) -> Console:
        """A console for a job's input, output and folder."""
        from muster.client.console import Console

        return Console(self, str(job_id))

    def watch(
        self, ids: Ids | None = None, *, after: int | None = None, timeout: float | None = None
    ) -> Iterator[Change]:
        """The changes of state of these jobs and their members, from their submission until all have settled.

        Raises `Timeout` if that takes too long. With no `ids`, every job's changes from now until the `timeout`.
        `after` is the `cursor` of the last change that was handled.
        """
        from muster.client.watch import watch_pages

        pages = watch_pages(self, None if ids is None else _names(ids), after, timeout)
        return (change for page in pages for change in page)

    def logs(self, job_id: str | int, *, stderr: bool = False) -> bytes:
        """What a job has printed so far; for a group, each member in turn."""
        jobs = (self.follow(job.id, stdout=not stderr, stderr=stderr, wait=False) for job in self.programs(job_id))
        return b"".join(piece.stdout + piece.stderr for pieces in jobs for piece in pieces)

    def output(
        self, job_id: str | int, dir: Folder = ".", *, force: bool = False, flat: bool = False, all_files: bool = False
    ) -> list[Path]:
        """Fetch the output sandbox of a job that has ended, and return the files' paths.

        Of a group, each member that has ended gets a folder: that of `42.B` is `B`. With `flat`, only files whose name
        another member has too go there. `all_files` adds what a job that did not succeed left in its folder.
        A file that has changed since the job was submitted is replaced only with `force`. Else the job's goes beside
        it, and `OutputConflict` is raised.
        """
        from muster.client.outputs import fetch_outputs

        return fetch_outputs(self, str(job_id), Path(dir), force=force, flat=flat, all_files=all_files)

    def mark_fetched(self, job_id: str | int) -> None:
        """Let a job that has ended be removed once it is old, whether or not its files and streams were read."""
        self._call(Fetched(str(job_id), streams=True))

    def events(self, job_id: str | int = "") -> list[Event]:
        """A job's Logging and Bookkeeping history. With no id, the history of the JSS itself."""
        return self._call(m.JobEvents(str(job_id)))

    def why(self, job_id: str | int) -> m.Explanation:
        return self._call(m.Why(str(job_id)))

    # Controlling. One job's failure does not stop the rest: each has its own result.

    def cancel(self, ids: Ids) -> list[m.ActionResult]:
        """End jobs, and return once their processes are gone."""
        return self._control(m.Action.CANCEL, ids)

    def hold(self, ids: Ids) -> list[m.ActionResult]:
        """Set aside jobs that have not started."""
        return self._control(m.Action.HOLD, ids)

    def release(self, ids: Ids) -> list[m.ActionResult]:
        """Let held jobs go on, with all their trials and retries afresh."""
        return self._control(m.Action.RELEASE, ids)

    def resubmit(
        self,
        ids: Ids,
        *,
        force: bool = False,
        refresh: bool = False,
        afresh: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> list[m.ActionResult]:
        """Run again, under the same ids, jobs that did not succeed; of a group, only such members.

        With `force`, the attempt of a job that has not ended is ended first. `refresh` reads the input files again;
        without it there is a warning if they have changed. `afresh` drops checkpoints. `settings` are as for `modify`.
        """
        from muster.client import resubmit
        from muster.submission.settings import as_text

        texts = {name: as_text(name, value) for name, value in (settings or {}).items()}
        if refresh:
            requests = (
                m.Control(m.Action.RESUBMIT, p, "", force, 0, texts, afresh=afresh) for p in _pages(_names(ids))
            )
            return [each for request in requests for each in resubmit.with_fresh_files(self, request, self._warn)]
        results = self._control(m.Action.RESUBMIT, ids, force=force, afresh=afresh, settings=texts)
        resubmit.warn_of_changes(self, results, self._warn)
        return results

    def suspend(self, ids: Ids) -> list[m.ActionResult]:
        """Stop running jobs where they are. They keep their slots."""
        return self._control(m.Action.SUSPEND, ids)

    def resume(self, ids: Ids) -> list[m.ActionResult]:
        return self._control(m.Action.RESUME, ids)

    def signal(self, ids: Ids, signal: str | int) -> list[m.ActionResult]:
        """Send running jobs a signal, given by its name or its number."""
        from muster.signals import signal_number

        return self._control(m.Action.SIGNAL, ids, signal=signal_number(signal))

    def modify(self, ids: Ids, settings: Mapping[str, object] | None = None, /, **more: object) -> list[m.ActionResult]:
        """Change attributes: `modify(42, Priority=5)`. A `str` is read as JDL, and None takes an attribute away."""
        from muster.submission.settings import as_text

        texts = {name: as_text(name, value) for name, value in {**(settings or {}), **more}.items()}
        return self._control(m.Action.MODIFY, ids, settings=texts)

    def purge(self, ids: Ids) -> list[m.ActionResult]:
        """Remove jobs and whole groups that have ended, with their outputs and their histories."""
        return self._control(m.Action.PURGE, ids)

    def _control(self, action: m.Action, ids: Ids, **how: Any) -> list[m.ActionResult]:
        requests = (m.Control(action, page, os.urandom(16).hex(), **how) for page in _pages(_names(ids)))
        return [result for request in requests for result in self._call(request)]

    # The grid.

    def match(self, description: JobSource) -> Matches:
        """Where a job could run, best first. For a group, its first job. Nothing is submitted."""
        from muster.submission.command import Command
        from muster.submission.job_file import JobFile
        from muster.submission.prepare import Preparation
        from muster.submission.upload import first_descriptions

        preparation = Preparation(lenient=True, sites=self.resources)
        if isinstance(description, Command | JobFile):
            jobs = first_descriptions(preparation.work(description))
        else:
            jobs = [reading.description for reading in islice(preparation.read(description).samples(), 1)]
        for warning in preparation.warnings:
            self._warn(warning)
        if not jobs:
            raise InvalidJob("none of this DAG's nodes has a job that can be read yet")
        return self._call(m.MatchJob(jobs[0]))

    def resources(self) -> dict[str, jdl.ClassAd]:
        """The ads that the broker holds for this user, by name."""
        return {name: jdl.parse(text) for name, text in self._call(m.Resources()).items()}

    def usage(self, since: datetime | float | str | None = None) -> list[SiteUsage]:
        """CPU-hours allocated, claimed and used at each site. Text for `since` is read as `muster usage` reads it."""
        from muster.client.usage import read_usage

        return read_usage(self, since).sites

    def export(self, path: Folder) -> dict[str, int]:
        """Write the history to a new SQLite file, or the jobs to a `.csv`. Returns each table's number of rows."""
        from muster.client.export import export

        return export(self, Path(path))

    def inspect_site(self, name: str, *, forgive: bool = False) -> list[jss.Finding]:
        """Ask a site about itself now, step by step. With `forgive`, a good answer ends its pause."""
        return self._call(jss.InspectSite(name, forgive))

    def site_cache(self, name: str, *, clear: bool = False) -> CacheReport:
        """What a site keeps of environments and images. With `clear`, all that is not in use is removed first."""
        request = InspectCache(os.urandom(16).hex(), name, clear)
        report = self._call(request)
        while not report:
            report = self._call(request, True)
        return report

    def ask(self, request: Request[T], *, continued: bool = False, timeout: float | None = None) -> T:
        """Send one of `muster.messages`' requests to the agent, which passes on those that are for the broker.

        `continued` marks the later requests of one long command, which must not undo a `muster down`.
        """
        return self._call(request, continued, timeout)

    def pilots(self) -> list[jss.PilotStatus]:
        return self._call(jss.ListPilots())


def _names(ids: Ids) -> list[str]:
    return [str(ids)] if isinstance(ids, str | int) else [str(each) for each in ids]


def _pages(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + m.PAGE] for start in range(0, len(items), m.PAGE))
