"""The JSS's queue: each attempt's way from being accepted to its end."""

import logging
import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from jss.model import Attempt, Credential, Delivery, Intent, Part, Pilot
from jss.pilot.messages import (
    SETTLING,
    Cause,
    Conclude,
    Extend,
    Finished,
    Forget,
    Frozen,
    Kill,
    Ready,
    Recall,
    Report,
    Returned,
    Staged,
    Started,
    Surveyed,
)
from jss.scheduling import outcome as verdict
from jss.scheduling.bandwidth import Bandwidths
from jss.scheduling.changes import Ledger
from jss.scheduling.controls import Controls
from jss.scheduling.lanes import Lanes
from jss.scheduling.pilots import Pool
from jss.scheduling.rendezvous import Apart, Rendezvous
from jss.staging import logical_files, outputs
from jss.wrapper import run as wrapper
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.data import Replica
from muster.states import Code

log = logging.getLogger("queue")

_SLOWEST_SUBMISSION = 5.0
"""A job that reaches us later than this has been waiting in its agent."""
_QUICK = 0.1
"""A job that ran for less than this makes it worth sending its pilot work ahead."""
_WORLD_SETTLES = 2.0
_CANCEL_PATIENCE = 5.0
_LAUNCH_PATIENCE = 120.0
_HARVEST_TIME = 5.0
"""After its program has ended, a job's pilot may still be giving its outputs their names."""
_CLOCK_DRIFT, _LEASE_MARGIN = 1.01, 3.0


class JobQueue:
    def __init__(self, ledger: Ledger, pool: Pool, attempts: Iterable[Attempt], last_id: int) -> None:
        self.attempts: dict[int, Attempt] = {}
        self.by_uri: dict[str, Attempt] = {}
        self.lanes = Lanes()
        self.yielding: dict[int, Attempt] = {}
        self._ended_lately: deque[tuple[int, str]] = deque(maxlen=1000)
        """Attempts with their jobs' ids, so that a late report can be logged under its job."""
        self.controls = Controls(ledger, pool)
        self.credential_users: dict[Credential, set[int]] = {}
        self.bandwidths = Bandwidths(ledger, pool)
        self._ledger = ledger
        self._pool = pool
        self._last_id = last_id
        self._rendezvous = Rendezvous(ledger, self.bandwidths)
        for attempt in attempts:
            self._admit(attempt)

    def _admit(self, attempt: Attempt) -> None:
        self.attempts[attempt.id] = self.by_uri[attempt.order.uri] = attempt
        for credential in attempt.credentials:
            self.credential_users.setdefault(credential, set()).add(attempt.id)
        if attempt.ending:
            self._ledger.changes.exports.append(attempt)
        elif attempt.parts:
            if attempt.yields_to:
                self.yielding[attempt.id] = attempt
            for part in attempt.parts:
                if part.result is None:
                    self._occupy(attempt, part)
        else:
            self.lanes.add(attempt)

    # Orders from clients.

    def accept(self, client: str, order: m.Submit, output_dir: str) -> None:
        self._last_id += 1
        attempt = Attempt(self._last_id, client, order, output_dir)
        if (
            (work := order.work).is_command
            and work.inputs
            and not (work.replaces_copies or work.description.interactive)
        ):
            attempt.not_before = min(self._ledger.now.wall, work.submitted + _SLOWEST_SUBMISSION) + SETTLING
        self._admit(attempt)
        self._save(attempt)
        self._ledger.log(order.uri, Kind.ACCEPTED, jss_job_id=attempt.id, attempt=order.attempt)

    def reroute(self, attempt: Attempt, sites: tuple[str, ...]) -> None:
        waiting = not attempt.parts and not attempt.ending
        self.lanes.discard(attempt)
        attempt.order.sites = sites
        self._save(attempt)
        if waiting:
            self.lanes.add(attempt)

    def amend(self, attempt: Attempt, order: m.Amend) -> None:
        work, changed = attempt.order.work, order.wall_time != attempt.order.work.description.wall_time
        self.lanes.discard(attempt)
        attempt.order.precedence = order.precedence
        attempt.order.work = replace(work, description=replace(work.description, wall_time=order.wall_time))
        self.reroute(attempt, attempt.order.sites)
        for part in attempt.open_parts if changed else ():
            self._ledger.send(part.pilot, Extend(attempt.id, order.wall_time))

    def withdraw(self, attempt: Attempt) -> None:
        if attempt.started or attempt.launched or attempt.intent or attempt.ending:
            return
        if attempt.parallel or not attempt.parts:
            self.abandon(attempt, m.Outcome.WITHDRAWN)
        else:
            attempt.intent = Intent.WITHDRAW
            self._save(attempt)
            self._ledger.send(attempt.parts[0].pilot, Recall(attempt.id))

    def cancel(self, attempt: Attempt) -> None:
        if attempt.ending:
            return
        attempt.intent = Intent.CANCEL
        self._save(attempt)
        if not attempt.parts:
            self.abandon(attempt, m.Outcome.CANCELLED)
        for part in attempt.parts:
            if part.result is None:
                self._ledger.send(part.pilot, Kill(attempt.id))

    def abandon(self, attempt: Attempt, outcome: m.Outcome, **how: Any) -> None:
        """End an attempt whose program has not started, and cannot."""
        for part in attempt.parts:
            if part.result is None:
                self._vacate(attempt, part)
                self._ledger.send(part.pilot, Forget(attempt.id))
        self._end(
            attempt, m.Ended(attempt.order.uri, attempt.order.dispatch_number, self._ledger.now.wall, outcome, **how)
        )

    # Placement.

    def dispatch(self, attempt: Attempt, layout: list[tuple[Pilot, int]], build: str = "", ahead: bool = False) -> None:
        self.lanes.discard(attempt)
        attempt.parts = [Part(pilot.id, pilot.record.site, cpus, ahead=ahead) for pilot, cpus in layout]
        attempt.build = build
        job = attempt.order.work.description
        for part in attempt.parts if job.gpus else ():
            part.gpus = job.gpus * (part.cpus // job.cpus_per_rank if job.mpi else 1)
        if attempt.order.work.description.whole_nodes:
            for part, (pilot, cpus) in zip(attempt.parts, layout, strict=True):
                part.cpus, part.spare = pilot.cpus, pilot.cpus - cpus
        if attempt.order.work.origin and not attempt.order.work.description.working_directory:
            for part in attempt.parts:
                part.in_place = self._pool.sites[part.site].traits.runs_in_place
        if attempt.order.work.leaves_scratch or any(part.in_place for part in attempt.parts):
            attempt.visit = attempt.visit or [self._ledger.now.wall]
        if attempt.parallel and self._pool.sites[attempt.parts[0].site].traits.delegates:
            attempt.launched = True  # It has no rendezvous: its ranks may start at any time from now.
        self._save(attempt)
        for index, part in enumerate(attempt.parts):
            self._occupy(attempt, part)
            run = wrapper.wrap(attempt, index, self._pool.sites, self._pool.pilots[part.pilot], ahead)
            self._ledger.send(part.pilot, run)
            self._ledger.log(attempt.order.uri, Kind.TRANSFER, site=part.site, pilot=part.pilot, cpus=part.cpus)

    def recall_behind(self, pilot: Pilot, precedence: m.Precedence) -> None:
        """Work that was sent ahead comes back, if it would start before a job of a higher priority."""
        bar = precedence[0], precedence[1] + m.AGEING / 2
        for attempt in map(self.attempts.__getitem__, pilot.given_at):
            if attempt.order.precedence > bar and attempt.parts[0].ahead and not attempt.started:
                attempt.parts[0].ahead = False
                self._ledger.send(pilot.id, Recall(attempt.id, only_in_line=True))

    def make_way(self, victim: Attempt, interactive: Attempt) -> None:
        requeued = victim.is_requeued
        self._set_yielding(victim, interactive.order.label)
        if requeued:
            victim.intent = Intent.PREEMPT
            for part in victim.open_parts:
                self._remind(victim, part)

    def take_back(self, victim: Attempt) -> None:
        self._set_yielding(victim, "")

    def _set_yielding(self, attempt: Attempt, label: str) -> None:
        for part in attempt.open_parts:
            self._pool.pilots[part.pilot].used += -part.cpus if label else part.cpus
        attempt.yields_to = label
        if label:
            self.yielding[attempt.id] = attempt
        else:
            del self.yielding[attempt.id]
        self.controls.freeze(attempt)

    # Word from pilots.

    def hear(self, pilot: Pilot, report: Report) -> None:
        attempt = self.attempts.get(report.attempt) if report.attempt in pilot.attempts else None
        part = attempt.open_part(pilot.id) if attempt else None
        if not attempt or not part:
            known = self.attempts.get(report.attempt)
            label = known.order.label if known else dict(self._ended_lately).get(report.attempt)
            about = {"job": label, "attempt": report.attempt, "pilot": pilot.id}
            log.info("dropped a stale %s", type(report).__name__, extra=about)
            if isinstance(report, Finished):
                self._ledger.send(pilot.id, Forget(report.attempt))
            return
        match report:
            case Finished():
                self._finished(attempt, part, pilot, report)
            case Started():
                self._started(attempt, report.time + pilot.skew)
            case Staged() | Surveyed() | Ready():
                try:
                    self._rendezvous.hear(attempt, attempt.parts.index(part), report)
                except Apart as apart:
                    self.bandwidths.apart(*apart.sites)
                    self.abandon(attempt, m.Outcome.APART, reason=str(apart), silent=apart.sites)
            case Frozen():
                self.controls.confirmed(attempt, part, report.frozen)
            case Returned():
                pilot.quick_streak = 0
                self._never_started(attempt, part)

    def reconcile(self, pilot: Pilot, known: Iterable[int], certain: bool) -> None:
        """Agree with a pilot, or with what it left behind, on which attempts it has."""
        held = set(known)
        for stale in held - pilot.attempts:
            self._ledger.send(pilot.id, Forget(stale))
        for attempt, part in self._open_parts(pilot):
            if attempt.id in held:
                self.controls.repeat(attempt, part)
                self._remind(attempt, part)
            elif certain and not (attempt.started and not attempt.parallel):
                self._never_started(attempt, part)
            else:
                self._lose(attempt, part, "its pilot ended and left no result")

    def review_lease(self, pilot: Pilot, lease: float) -> None:
        """By now its keepers have ended its jobs, unless their whole node stands still."""
        if self._ledger.reached(pilot.heard_at + lease * _CLOCK_DRIFT + _LEASE_MARGIN):
            self._pool.drain(pilot)
            for attempt, part in self._open_parts(pilot):
                self._ledger.send(pilot.id, Forget(attempt.id))
                self._lose(attempt, part, f"its pilot was silent for longer than the site's lease of {lease:g} s")

    def _lose(self, attempt: Attempt, part: Part, why: str) -> None:
        started = attempt.launched or not attempt.parallel
        self._close_part(attempt, part, _unreported(attempt, Cause.FAULT, why, started))

    def review_silence(self, pilot: Pilot) -> None:
        """Silence ends no job. But a cancellation does not wait for ever, nor does a world that has yet to start."""
        for attempt, part in self._open_parts(pilot):
            if attempt.intent is Intent.CANCEL and self._ledger.reached(pilot.lost_at + _CANCEL_PATIENCE):
                doubt = f"its pilot at {part.site} is out of touch, and will end it when it is next heard from"
                self._close_part(attempt, part, _unreported(attempt, Cause.UNHEARD, doubt, attempt.started))
            elif attempt.parallel and not attempt.launched and self._ledger.reached(pilot.lost_at + _LAUNCH_PATIENCE):
                self.abandon(attempt, m.Outcome.WITHDRAWN, reason=f"its pilot at {part.site} fell silent")

    def stored(self, attempt: Attempt, replicas: tuple[Replica, ...], note: str) -> None:
        """Its `OutputData` is on the storage elements. `exported` follows."""
        assert attempt.ending
        attempt.ending.replicas, attempt.ending.reason = replicas, verdict.joined(attempt.ending.reason, note)
        attempt.outputs = logical_files.without_results(attempt)

    def exported(self, attempt: Attempt, delivery: Delivery) -> None:
        assert attempt.ending
        verdict.add_delivery(attempt.ending, delivery)
        attempt.copies += delivery.copies
        attempt.exporting = False
        self._retire(attempt, attempt.ending)

    def _open_parts(self, pilot: Pilot) -> list[tuple[Attempt, Part]]:
        attempts = (self.attempts[number] for number in sorted(pilot.attempts))
        return [(attempt, part) for attempt in attempts if (part := attempt.open_part(pilot.id))]

    def _started(self, attempt: Attempt, time: float) -> None:
        if not attempt.started:
            attempt.started, attempt.started_at = True, min(time, self._ledger.now.wall)
            self._save(attempt)
            self.controls.announce(attempt)

    def _finished(self, attempt: Attempt, part: Part, pilot: Pilot, report: Finished) -> None:
        time = min(report.time + pilot.skew, self._ledger.now.wall)
        if report.started:
            self._started(attempt, time - report.runtime)
        if report.cause == Cause.FAULT and (pilot.record.expires or math.inf) < self._ledger.now.wall + 1:
            report.cause, report.detail = Cause.EXPIRED, "its pilot's wall time ran out"
        pilot.quick_streak = pilot.quick_streak + 1 if report.started and report.runtime < _QUICK else 0
        pilot.pace += (min(report.runtime, _QUICK) - pilot.pace) / 8
        self._pool.record_outcome(pilot, attempt.order.uri, report)
        self._ledger.send(pilot.id, Forget(attempt.id))
        self._close_part(attempt, part, report, None if report.cause in (Cause.FAULT, Cause.EXPIRED) else time)

    def _never_started(self, attempt: Attempt, part: Part) -> None:
        if attempt.parallel:
            detail = "a pilot ended before its ranks started"
            self._close_part(attempt, part, Finished(attempt.id, Cause.STOPPED, None, detail, started=False))
        elif attempt.intent:
            self.abandon(attempt, m.Outcome.CANCELLED if attempt.intent is Intent.CANCEL else m.Outcome.WITHDRAWN)
        else:
            self._vacate(attempt, part)
            attempt.parts, attempt.yields_to = [], ""
            self.yielding.pop(attempt.id, None)
            self._save(attempt)
            self.lanes.add(attempt)

    def _close_part(self, attempt: Attempt, part: Part, report: Finished, time: float | None = None) -> None:
        if report.cause == Cause.FAULT:
            about = {"job": attempt.order.label, "attempt": attempt.id, "pilot": part.pilot, "site": part.site}
            log.info("lost an attempt: %s", report.detail, extra=about)
        self._vacate(attempt, part)
        part.result = report
        self._save(attempt)
        if others := [each for each in attempt.parts if each.result is None]:
            for other in others:
                self._remind(attempt, other)
        else:
            attempt.outputs = outputs.final(attempt)
            self._end(attempt, verdict.judge(attempt, time or self._ledger.now.wall))

    def _remind(self, attempt: Attempt, part: Part) -> None:
        """Tell a part what follows for it from the state of the whole."""
        failures = [each.result for each in attempt.parts if each.result and not verdict.succeeded(each.result)]
        if attempt.intent in (Intent.CANCEL, Intent.PREEMPT):
            self._ledger.send(part.pilot, Kill(attempt.id))
        elif attempt.intent is Intent.WITHDRAW:
            self._ledger.send(part.pilot, Recall(attempt.id))
        elif failures:
            # A proxy that merely gave up is not the cause: let the part that knows it speak.
            delay = 2 * _WORLD_SETTLES if all(each.cause == Cause.PROXY for each in failures) else 0
            self._ledger.send(part.pilot, Kill(attempt.id, delay, stage_out=True))
        elif attempt.parallel and (attempt.parts[0].result or all(each.result for each in attempt.parts[1:])):
            self._ledger.send(part.pilot, Conclude(attempt.id))

    def _end(self, attempt: Attempt, ending: m.Ended) -> None:
        self.lanes.discard(attempt)
        self._rendezvous.forget(attempt)
        self.yielding.pop(attempt.id, None)
        if attempt.intent is Intent.PREEMPT and any(
            part.result and part.result.cause == Cause.STOPPED for part in attempt.parts
        ):
            ending.outcome, ending.code, ending.exit_code = m.Outcome.PREEMPTED, Code.PREEMPTED, None
            ending.reason = f"it made way for the interactive job {attempt.yields_to}"
        attempt.ending = ending
        self._close_visit(attempt, ending)
        self._save(attempt)
        wanted = attempt.has_deliveries or logical_files.has_results(attempt)
        attempt.exporting = bool(
            wanted and ending.started and ending.outcome not in (m.Outcome.LOST, m.Outcome.PREEMPTED)
        )
        if attempt.exporting:
            self._ledger.changes.exports.append(attempt)
        else:
            self._retire(attempt, ending)

    def _close_visit(self, attempt: Attempt, ending: m.Ended) -> None:
        work = attempt.order.work
        if attempt.visit and (work.leaves_scratch or any(part.ran_in_place for part in attempt.parts)):
            attempt.visit = [attempt.visit[0], min(self._ledger.now.wall, ending.time + _HARVEST_TIME)]
            attempt.copies = outputs.in_place(attempt)
        else:
            attempt.visit = []

    def _retire(self, attempt: Attempt, ending: m.Ended) -> None:
        self._save(attempt)
        for credential in attempt.credentials:
            self.credential_users[credential].remove(attempt.id)
            if not self.credential_users[credential]:
                del self.credential_users[credential]
        del self.attempts[attempt.id], self.by_uri[ending.uri]
        self._ended_lately.append((attempt.id, attempt.order.label))
        if ending.outcome not in (m.Outcome.DONE, m.Outcome.FAILED):
            self._ledger.log(
                ending.uri, Kind.ABORT, jss_job_id=attempt.id, reason=ending.reason or ending.outcome.value
            )
        self._ledger.notify(attempt.client, ending)

    # Bookkeeping.

    def _save(self, attempt: Attempt) -> None:
        self._ledger.changes.attempts[attempt.id] = attempt

    def _occupy(self, attempt: Attempt, part: Part) -> None:
        pilot = self._pool.pilots[part.pilot]
        pilot.attempts.add(attempt.id)
        pilot.given_at[attempt.id] = self._ledger.now.steady
        self._charge(attempt, part, 1)

    def _vacate(self, attempt: Attempt, part: Part) -> None:
        pilot = self._pool.pilots[part.pilot]
        pilot.attempts.remove(attempt.id)
        del pilot.given_at[attempt.id]
        self._charge(attempt, part, -1)
        pilot.since = self._ledger.now.steady

    def _charge(self, attempt: Attempt, part: Part, sign: int) -> None:
        """A job that has yielded its CPUs keeps its GPUs, as its data is in their memory."""
        pilot = self._pool.pilots[part.pilot]
        pilot.used += sign * part.cpus * (not attempt.yields_to)
        pilot.pinned += sign * part.cpus * (not attempt.order.work.description.preemptible)
        pilot.gpus_used += sign * part.gpus


def _unreported(attempt: Attempt, cause: str, why: str, started: bool) -> Finished:
    """One with inputs may have run in scratch, so what changed in its user's folder is not taken for its own."""
    work = attempt.order.work
    return Finished(attempt.id, cause, None, why, started, in_scratch=bool(work.inputs or work.description.input_data))
