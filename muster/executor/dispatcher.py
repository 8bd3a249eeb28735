"""An executor's threads: one submits jobs, one cancels them, which may take seconds, and one collects their ends."""

import hashlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from jdl.groups import Column, Dependency, Run, Sweep
from jdl.templates import mark
from muster.client.client import Client
from muster.client.connection import poll_time
from muster.errors import InvalidJob, MusterError, OutputConflict, Refused
from muster.executor.files import Files
from muster.executor.future import Job, JobCancelled
from muster.executor.outcomes import inherited
from muster.home import Home
from muster.messages import agent as m
from muster.messages.calls import CollectEnds, End, FindCalls, FollowJobs
from muster.messages.jss import ReadFile
from muster.messages.work import Call, OutputFile
from muster.rpc.wire import R, Request

log = logging.getLogger("muster.executor")

_TRIES = 5
_MOST_JOBS, _MOST_BYTES = m.PAGE, 4 << 20
"""In one submission."""
_NOBODY = "-"
"""A follower for jobs that are sent while the agent is found to have forgotten ours. They are followed afterwards."""
_BACKLOG, _GAP, _LONGEST_LINGER = 16, 0.006, 0.1
"""With so many jobs under way, later ones can wait for their like, as one long sweep costs less than several."""


class Dispatcher:
    def __init__(self, home: Home, max_running: int | None) -> None:
        self.home, self.client = home, Client(home.path)
        self.on_release: Callable[[], object] = lambda: None
        self.files = Files()
        self.submitted = self.found = 0
        self._max_running = max_running or float("inf")
        self._changed = threading.Condition()
        self._unsent: deque[Job] = deque()
        self._live: dict[str, Job] = {}
        """The jobs that the agent has, by id."""
        self._open: set[Job] = set()
        """All whose `on_end` has yet to return."""
        self._to_cancel: list[str] = []
        self._is_sending = self._is_cancelling = self._is_closed = False
        self._released = threading.Event()
        self._follower = ""
        """Empty until the agent has been told of it, and of all `_live` jobs."""
        self._entering = threading.Lock()
        """Held from before jobs are submitted until they are `_live`, since their ends may come first."""
        self._threads: list[threading.Thread] = []

    # For any thread.

    def add(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            self._unsent += jobs
            self._open.update(jobs)
            if not self._threads:
                self._threads = [
                    threading.Thread(target=work, name=f"muster{work.__name__}", daemon=True)
                    for work in (self._send, self._cancel, self._collect)
                ]
                for thread in self._threads:
                    thread.start()
            if len(self._unsent) == len(jobs):
                self._changed.notify_all()

    def cancel(self, job: Job) -> None:
        with self._changed:
            if job in self._open and not job.is_cancelled:
                job.is_cancelled = True
                self._to_cancel += [job.id] if job.id in self._live else []
                self._changed.notify_all()

    def drop_held_back(self, error: Exception | None = None) -> None:
        """End the jobs that `max_running` keeps from being submitted."""
        with self._changed:
            room = max(self._max_running - len(self._live), 0) if error is None else 0
            jobs = [self._unsent.pop() for _ in range(int(max(len(self._unsent) - room, 0)))]
        for job in reversed(jobs):
            self._end(job, error or JobCancelled())

    def wait_until_sent(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._unsent or self._is_sending or self._has_cancellations))

    def wait_until_released(self) -> None:
        """After `close`."""
        if threading.current_thread() in self._threads:
            raise RuntimeError("a future's callback cannot wait for its executor to shut down")
        self._released.wait()

    def close(self) -> None:
        """The threads end once every job has."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            if not self._threads:
                self._release()

    def _release(self) -> None:
        self.files.close()
        self.client.close()
        self.on_release()
        self._released.set()

    @property
    def _has_cancellations(self) -> bool:
        return bool(self._to_cancel or self._is_cancelling)

    @property
    def _is_over(self) -> bool:
        return self._is_closed and not (self._open or self._has_cancellations)

    def _end(self, job: Job, end: End | BaseException, value: bytes = b"") -> None:
        job.is_decided.set()
        try:
            job.on_end(job, end, value)
        except BaseException:  # A future logs only a callback's `Exception`, and one may raise a call's `SystemExit`.
            log.exception("a callback of job %s failed", job.id)
        job.release()
        with self._changed:
            self._open.discard(job)
            if not self._open or self._unsent:
                self._changed.notify_all()

    def _ask(self, request: Request[R], continued: bool = False) -> R:
        return self.client.ask(request, continued=continued)

    # Sending.

    def _send(self) -> None:
        while True:
            with self._changed:
                self._is_sending = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_over or self._has_to_send())
                if self._is_over:
                    return
                self._is_sending = True
            self._linger()
            with self._changed:
                jobs = self._take()
            try:
                self._follow(continued=not jobs)
                self._submit([job for job in jobs if self._may_go(job)])
            except Exception as error:
                for job in (each for each in jobs if not each.is_decided.is_set()):
                    self._end(job, error)
                if not self._follower:
                    self._give_up(error)

    def _has_to_send(self) -> bool:
        return bool((self._unsent and len(self._live) < self._max_running) or (self._live and not self._follower))

    def _linger(self) -> None:
        deadline, count = time.monotonic() + _LONGEST_LINGER, 0
        while len(self._live) >= _BACKLOG and count < len(self._unsent) < _MOST_JOBS and time.monotonic() < deadline:
            count = len(self._unsent)
            time.sleep(_GAP)

    def _take(self) -> list[Job]:
        """A job waits for the next round if a parent of its is in this one, and so has no id yet."""
        jobs: list[Job] = []
        room, most = _MOST_BYTES, min(_MOST_JOBS, self._max_running - len(self._live))
        while self._unsent and len(jobs) < most and room > 0:
            if jobs and not all(parent.is_submitted for parent in self._unsent[0].parents):
                break
            jobs.append(job := self._unsent.popleft())
            room -= len(job.payload) + 200 * (len(job.files) + len(job.template.inputs) * bool(job.parents))
        return jobs

    def _may_go(self, job: Job) -> bool:
        is_orphan = not all(parent.job_id for parent in job.parents)
        if error := JobCancelled() if job.is_cancelled else inherited(job.parents):
            self._end(job, error)
        elif is_orphan:
            self._end(job, JobCancelled())
        return not job.is_decided.is_set()

    def _follow(self, continued: bool) -> None:
        if not self._follower:
            follower, ids = os.urandom(16).hex(), list(self._live)
            for start in range(0, len(ids) or 1, m.PAGE):
                self._ask(FollowJobs(follower, ids[start : start + m.PAGE], not start), continued)
            with self._changed:
                self._follower = follower
                self._changed.notify_all()

    def _submit(self, jobs: list[Job]) -> None:
        """One that is refused must not take the others with it, nor one that another process has just submitted."""
        try:
            self._submit_together(jobs)
        except (InvalidJob, Refused):
            for group in _in_groups(job for job in jobs if not job.id):
                for tries_left in reversed(range(_TRIES if group[0].key else 1)):
                    try:
                        self._submit_together([job for job in group if not job.id])
                        break
                    except (InvalidJob, Refused) as error:
                        for job in (each for each in group if not (tries_left or each.id)):
                            self._end(job, error)

    def _submit_together(self, jobs: list[Job]) -> None:
        self.files.send((file for job in jobs for file in job.files), self._ask)
        if named := [job for job in jobs if job.key]:
            names = self._ask(FindCalls([job.key for job in named]))
            if found := {name: job for name, job in zip(names, named, strict=True) if name}:
                self._enter(found)
                self.found += len(found)
                self._ask(FollowJobs(self._follower or _NOBODY, list(found)))
        if not (groups := _in_groups(job for job in jobs if not job.id)):
            return
        keys = [[job.key for job in group] for group in groups] if named else []
        bodies, unique = list(map(_body, groups)), os.urandom(16).hex()
        request = m.SubmitJobs(unique, "", bodies, m.Admission.ANY, follower=self._follower or _NOBODY, call_keys=keys)
        with self._entering:
            ids = self._ask(request).ids
            self.submitted += sum(map(len, groups))
            self._enter(
                {
                    f"{name}.{place}" if group[1:] else name: job
                    for name, group in zip(ids, groups, strict=True)
                    for place, job in enumerate(group)
                }
            )

    def _enter(self, jobs: dict[str, Job]) -> None:
        with self._changed:
            for name, job in jobs.items():
                job.id, self._live[name] = name, job
                self._to_cancel += [name] if job.is_cancelled else []
                job.is_decided.set()
            self._changed.notify_all()

    # Cancelling.

    def _cancel(self) -> None:
        while True:
            with self._changed:
                self._is_cancelling = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_over or self._to_cancel)
                if self._is_over:
                    return
                ids, self._to_cancel, self._is_cancelling = self._to_cancel, [], True
            try:
                self.client.cancel(ids)
            except MusterError as error:
                log.warning("job %s could not be cancelled: %s", ids[0], error)

    # Collecting.

    def _collect(self) -> None:
        follower, had = "", 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_over or (self._follower and self._live))
                if self._is_over:
                    break
                follower, had = self._follower, had if self._follower == follower else 0
            try:
                if (ends := self._ask(CollectEnds(follower, had, poll_time()), continued=True)) is None:
                    self._follow_again()
                    continue
                had += len(ends)
                for end in ends:
                    self._take_end(end)
            except Exception as error:
                self._give_up(error)
        for thread in self._threads[:-1]:
            thread.join()
        self._release()

    def _follow_again(self) -> None:
        with self._changed:
            self._follower = ""
            self._changed.notify_all()

    def _take_end(self, end: End) -> None:
        if end.id not in self._live:
            with self._entering:
                pass
        with self._changed:
            job = self._live.pop(end.id, None)
        if job:
            try:
                value = self._read(end.file) if end.file and not job.is_cancelled else end.value
                if end.has_outputs:
                    self._fetch_outputs(job)
            except (MusterError, OSError) as error:
                self._end(job, error)
            else:
                self._end(job, end, value)

    def _fetch_outputs(self, job: Job) -> None:
        """An agent on another machine cannot deliver them."""
        try:
            self.client.output(job.id, job.folder)
        except OutputConflict as conflict:
            log.warning("%s", conflict)

    def _read(self, file: OutputFile) -> bytes:
        if file.content is not None:
            return file.content
        pieces, size, digest = [], 0, hashlib.sha256()
        while size < file.size and (piece := self._ask(ReadFile(file.key, size), continued=True)):
            pieces.append(piece)
            digest.update(piece)
            size += len(piece)
        if digest.hexdigest() != file.sha256:
            raise MusterError("the stored value of a call is damaged; make the call again")
        return b"".join(pieces)

    def _give_up(self, error: Exception) -> None:
        """The jobs go on, and a named executor finds them again."""
        with self._changed:
            jobs, self._live, self._follower = self._live, {}, ""
        self.drop_held_back(error)
        for job in jobs.values():
            self._end(job, error)


def _in_groups(jobs: Iterable[Job]) -> list[list[Job]]:
    """Those that can be the members of one sweep."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job if job.parents else id(job.template), []).append(job)
    return list(groups.values())


def _body(jobs: list[Job]) -> m.Single | m.GroupSpec:
    first, template = jobs[0], jobs[0].template
    assert template.call
    common = tuple(file for file in first.files if all(file in job.files for job in jobs))
    work = replace(template, inputs=(*template.inputs, *common), submitted=time.time())
    if not jobs[1:]:
        parents = tuple(str(parent.job_id) for parent in first.parents)
        after = (*template.after, *map(Dependency, parents))
        return m.Single(replace(work, call=Call(template.call.interpreter, first.payload, parents), after=after))
    own = tuple(tuple(file for file in job.files if file not in common) for job in jobs)
    work = replace(work, call=Call(template.call.interpreter, mark(0)), member_inputs=own if any(own) else (), after=())
    payloads = Column(lines="".join(f"{job.payload}\n" for job in jobs))
    return Sweep((Run(work, len(jobs), (payloads,)),), template.description.name, after=template.after)
