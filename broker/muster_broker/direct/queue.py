"""The state of each direct job, from submission to its end. `take` gives the changes to store."""

from collections.abc import Iterable

from jdl import JobDescription
from muster.config.logins import paired_name
from muster.events import Detail, Event, Kind
from muster.messages import jss as m
from muster.messages.calendar import HeldLease
from muster.messages.federation import Identity
from muster.policy import retries
from muster.runtime import log_handler
from muster.states import Code, State
from muster.storage.retention import StreamsRead
from muster_broker.direct.model import Account, Changes, Job, JobLease, Result

CANCELLED = Result(State.CANCELLED, "cancelled by its user", Code.CANCELLED)


def rename_sites(job: Job, text: str, sites: Iterable[str]) -> str:
    """A text from the JSS, with the names by which the member knows the sites."""
    for site in sorted(sites, key=len, reverse=True):
        text = text.replace(paired_name(job.owner.name, site), site)
    return text


class DirectQueue:
    def __init__(self, stem: str, jobs: Iterable[Job], accounts: Iterable[Account], last_number: int) -> None:
        self.by_uri: dict[str, Job] = {}
        self.by_owner: dict[str, dict[int, Job]] = {}
        """Both indexes hold only the jobs that have not ended."""
        self.accounts = {account.owner.key: account for account in accounts}
        self.stem = stem
        self._last_number = last_number
        self._changes = Changes()
        for job in jobs:
            self._admit(job)

    def take(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes

    def of(self, owner: str) -> list[Job]:
        """A member's jobs, in order of precedence."""
        return sorted(self.by_owner.get(owner, {}).values(), key=lambda job: (-job.description.priority, job.number))

    def _admit(self, job: Job) -> None:
        self.by_uri[job.uri] = self.by_owner.setdefault(job.owner.key, {})[job.number] = job

    # From members.

    def submit(
        self, owner: Identity, request: str, content: str, description: JobDescription, input_bytes: int, now: float
    ) -> Job:
        number = self._last_number = self._last_number + 1
        job = Job(number, f"{self.stem}/{number}", owner, request, content, description, input_bytes, now)
        self._admit(job)
        self._log(job, Kind.REGISTERED, now, member=owner.name)
        return job

    def stop(self, job: Job, result: Result, now: float) -> None:
        """End a job: at once, or when the JSS has let go of it."""
        if job.pending_result or job.state.ended:
            return
        self._log(job, Kind.CANCEL, now, reason=result.reason)
        if job.with_the_jss:
            job.pending_result, job.reason, job.code = result, f"being stopped: {result.reason}", Code.CANCELLING
        else:
            self._end(job, result, now)

    def note_read(self, job: Job, read: StreamsRead) -> None:
        job.read = read
        self._save(job)

    def abort_faulty(self, job: Job, reason: str, now: float) -> None:
        """End a job that met a fault in this code. The JSS is asked to stop it first, unless the fault recurs there."""
        end = self._end if job.pending_result else self.stop
        end(job, Result(State.ABORTED, reason, Code.REFUSED), now)

    def abort_all(self, now: float) -> None:
        """Abort every job after a restore. A direct job cannot be held for its member to decide."""
        reason = "the broker was restored from a backup, since which it may have run; submit it again if it has not"
        for job in list(self.by_uri.values()):
            self._end(job, Result(State.ABORTED, reason, Code.RESTORED), now)

    # From matching.

    def explain(self, job: Job, reason: str, code: str) -> None:
        if (job.reason, job.code) != (reason, code):
            job.reason, job.code = reason, code
            self._save(job)

    def await_retry(self, job: Job, now: float) -> bool:
        """For a job that matches only sites at which it failed. Returns whether they may be tried again now."""
        if job.retry_at is None:
            job.retry_at = now + job.description.hold_retry_interval
            self._save(job)
        if now < job.retry_at:
            return False
        job.avoided, job.retry_at = (), None
        self._save(job)
        return True

    def assign(self, job: Job, sites: tuple[str, ...], lease: JobLease | None, now: float) -> None:
        """This must be on disk before the JSS is called, so that a restart knows to ask it."""
        job.dispatch_number, job.confirmed, job.sites, job.lease = job.dispatch_number + 1, False, sites, lease
        job.state, job.reason, job.code, job.retry_at = State.SCHEDULED, "", "", None
        self._log(job, Kind.MATCH, now, sites=",".join(sites))

    def open_account(self, owner: Identity, broker: str) -> None:
        """This must be on disk before that broker's calendar is asked for anything."""
        account = self.accounts.setdefault(owner.key, Account(owner))
        if broker not in account.owning_brokers:
            account.owning_brokers[broker] = []
            self._changes.accounts[owner.key] = account

    def close_account(self, owner: Identity, broker: str) -> None:
        account = self._changes.accounts[owner.key] = self.accounts[owner.key]
        del account.owning_brokers[broker]
        if not account.owning_brokers:
            del self.accounts[owner.key]

    def forget_unheard(self, owner: Identity, broker: str, key: str) -> None:
        account = self._changes.accounts[owner.key] = self.accounts[owner.key]
        account.owning_brokers[broker] = [each for each in account.owning_brokers[broker] if each.key != key]

    # From the JSS.

    def answered(self, job: Job, dispatch_number: int, taken: bool, refusal: str, now: float) -> None:
        """The JSS has taken a dispatch, or never will: because it refused, or else because the call was lost."""
        if job.dispatch_number != dispatch_number or job.confirmed or not job.with_the_jss:
            return
        if taken:
            job.confirmed = True
            self._save(job)
        elif job.pending_result:
            self._end(job, job.pending_result, now)
        elif refusal:
            self._retry(job, rename_sites(job, refusal, job.sites), False, Code.REFUSED, job.sites, now)
        else:
            self._requeue(job)

    def hear(self, notice: m.AnyNotice, now: float) -> None:
        """Notices come again after a restart, and one that has been acted on changes nothing."""
        job = self.by_uri.get(notice.uri)
        if not job or job.dispatch_number != notice.dispatch_number or not job.with_the_jss:
            return
        job.confirmed = True
        self._save(job)
        if job.state is State.SCHEDULED and isinstance(notice, m.Running):
            job.state, job.started_at, job.attempts = State.RUNNING, notice.time, job.attempts + 1
            self._log(job, Kind.RUNNING, now, sites=",".join(job.sites), attempt=job.attempts)
        elif isinstance(notice, m.Ended):
            if notice.started and job.state is State.SCHEDULED:
                job.attempts += 1
            self._ended(job, retries.as_it_counts(notice), now)

    def _ended(self, job: Job, notice: m.Ended, now: float) -> None:
        outcome, reason = notice.outcome, rename_sites(job, notice.reason, job.sites)
        if not job.pending_result and retries.charge_failure(job, job.description, notice):
            self._log(job, Kind.RESUBMISSION, now, result="WILLRESUB", reason=reason)
            self._requeue(job, f"to be run again: {reason}")
        elif outcome in retries.FINAL_STATES:
            job.exit_code = notice.exit_code
            self._end(job, Result(retries.FINAL_STATES[outcome], reason, notice.code), now)
        elif job.pending_result or outcome is m.Outcome.CANCELLED:
            result, doubt = job.pending_result or CANCELLED, reason if outcome is m.Outcome.CANCELLED else ""
            if doubt and (lease := job.lease):  # The job may still run, so nobody else may have its lease.
                account = self._changes.accounts[job.owner.key] = self.accounts[job.owner.key]
                held = HeldLease(lease.key, lease.needs, job.description.wall_time, started=True, unheard=True)
                account.owning_brokers[lease.owning_broker].append(held)
            self._end(job, Result(result.state, "; ".join(filter(None, (result.reason, doubt))), result.code), now)
        elif outcome is m.Outcome.WITHDRAWN:
            self._requeue(job)
        else:
            silent = [site for site in job.sites if paired_name(job.owner.name, site) in notice.silent]
            to_avoid = () if notice.code == Code.PILOT_EXPIRED else silent or job.sites  # That is no site's fault.
            self._retry(job, reason, notice.started, notice.code, to_avoid, now)

    def _retry(self, job: Job, reason: str, started: bool, code: str, to_avoid: Iterable[str], now: float) -> None:
        result, used_up = retries.charge(job, job.description, started, code)
        self._log(job, Kind.RESUBMISSION, now, result=result, reason=reason)
        if used_up:
            self._end(job, Result(State.ABORTED, f"{reason}, and {used_up}", Code.RETRIES_EXHAUSTED), now)
        else:
            job.avoided = tuple(dict.fromkeys((*job.avoided, *to_avoid)))
            self._requeue(job, f"to be matched again: {reason}")

    def _requeue(self, job: Job, reason: str = "") -> None:
        job.state, job.lease = State.WAITING, None
        job.reason, job.code = reason, Code.RESUBMITTED if reason else ""
        self._save(job)

    def _end(self, job: Job, result: Result, now: float) -> None:
        job.state, job.reason, job.code = result.state, result.reason, result.code
        job.ended_at, job.lease, job.retry_at = now, None, None
        del self.by_uri[job.uri], self.by_owner[job.owner.key][job.number]
        if not self.by_owner[job.owner.key]:
            del self.by_owner[job.owner.key]
        self._log(job, Kind.DONE, now, state=job.state.value, exit_code=job.exit_code, reason=job.reason)

    def _log(self, job: Job, kind: Kind, now: float, **details: Detail) -> None:
        self._changes.events.append(Event(job.uri, now, "broker", kind.value, details))
        log_handler.log_problem(str(job.number), job.uri, kind, details)
        self._save(job)

    def _save(self, job: Job) -> None:
        self._changes.jobs[job.number] = job
