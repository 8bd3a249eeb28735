"""The JSS's queue: each dispatch from its acceptance to its end."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from jss.model import Credential, Delivery, Dispatch, Intent, Pace, Part, Pilot, Range
from jss.pilot.messages import (
    SETTLING,
    Cause,
    Conclude,
    Extend,
    Finished,
    Forget,
    Frozen,
    Kill,
    Preparing,
    Ready,
    Recall,
    Report,
    Returned,
    Run,
    Staged,
    Started,
    Surveyed,
)
from jss.resources import UNLIMITED, Capacity, Resources
from jss.scheduling import occupancy, outcome
from jss.scheduling.bandwidth import Bandwidths
from jss.scheduling.changes import Tick
from jss.scheduling.controls import Controls
from jss.scheduling.dependencies import Dependencies, StoredOutputs
from jss.scheduling.lanes import Lanes
from jss.scheduling.pilots import PilotPool
from jss.scheduling.ranges import Ranges
from jss.scheduling.rendezvous import Apart, Rendezvous
from jss.scheduling.templates import Templates
from jss.staging import checkpoints, logical_files, outputs
from jss.wrapper import run as wrapper
from jss.wrapper.checkpoint import add_checkpoint
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.data import Replica
from muster.messages.work import NO_WORK, Work
from muster.states import Code

log = logging.getLogger("queue")

_SLOWEST_SUBMISSION = 5.0
"""A job that reaches us later than this has been waiting in its agent."""
_ENDING = 15.0
"""The time in which a job is stopped at its limit, and its outputs sent."""
_WORLD_SETTLES = 2.0
_CANCEL_PATIENCE = 5.0
_LAUNCH_PATIENCE = 120.0
_RENAMING_TIME = 5.0
"""After its program has ended, a job's pilot may still be giving its outputs their names."""
_CLOCK_DRIFT, _LEASE_MARGIN = 1.01, 3.0


class JobQueue:
    def __init__(
        self,
        tick: Tick,
        pool: PilotPool,
        templates: Templates,
        dispatches: Iterable[Dispatch],
        last_id: int,
        stored_outputs: StoredOutputs,
    ) -> None:
        self.dispatches: dict[int, Dispatch] = {}
        self.by_uri: dict[str, Dispatch] = {}
        self.lanes = Lanes()
        self.yielding: dict[int, Dispatch] = {}
        self._ended_lately: deque[tuple[int, str]] = deque(maxlen=1000)
        """Dispatches with their jobs' ids, so that a late report can be logged under its job."""
        self.controls = Controls(tick, pool)
        self.credential_users: dict[Credential, set[int]] = {}
        self.bandwidths = Bandwidths(tick, pool)
        self._tick = tick
        self._pool = pool
        self.last_id = last_id
        self._templates = templates
        self.ranges = Ranges(tick, pool, self)
        self._rendezvous = Rendezvous(tick, self.bandwidths)
        self.dependencies = Dependencies(tick, pool, self, stored_outputs)
        for dispatch in dispatches:
            self._admit(dispatch)
        for dispatch in [each for each in self.dispatches.values() if each.order.after]:
            self.dependencies.add(dispatch)

    def _admit(self, dispatch: Dispatch) -> None:
        self.dispatches[dispatch.id] = self.by_uri[dispatch.order.uri] = dispatch
        for credential in dispatch.credentials:
            self.credential_users.setdefault(credential, set()).add(dispatch.id)
        if dispatch.ending:
            self._tick.changes.exports.append(dispatch)
        elif dispatch.parts:
            if dispatch.yields_to:
                self.yielding[dispatch.id] = dispatch
            for part in dispatch.open_parts:
                self._occupy(dispatch, part)
        else:
            self._line_up(dispatch)

    def _line_up(self, dispatch: Dispatch) -> None:
        if not dispatch.order.after:
            self.lanes.add(dispatch)

    def find(self, uri: str, dispatch_number: int) -> Dispatch | None:
        dispatch = self.latest(uri)
        return dispatch if dispatch and dispatch.order.dispatch_number == dispatch_number else None

    def latest(self, uri: str) -> Dispatch | None:
        """This, `find` and `dispatch` unpack a member of a range. `by_uri` and `dispatches` lack those."""
        return self.by_uri.get(uri) or self.ranges.unpack(uri)

    def dispatch(self, number: int) -> Dispatch:
        """One that is on a pilot."""
        return self.dispatches.get(number) or self.ranges.unpack_placed(number)

    def precedence(self, number: int) -> m.Precedence:
        return self.dispatches[number].order.precedence if number in self.dispatches else self.ranges.precedence(number)

    # Orders from clients.

    def accept(self, client: str, order: m.Submit, output_dir: str) -> None:
        self.last_id += 1
        dispatch = Dispatch(self.last_id, client, order, output_dir, self._not_before(order.work))
        self._admit(dispatch)
        self._save(dispatch)
        self._tick.log(order.uri, Kind.ACCEPTED, jss_job_id=dispatch.id, attempt=order.attempt)
        if order.after:
            self.dependencies.add(dispatch)

    def accept_range(self, client: str, order: m.SubmitRange) -> None:
        record = Range(self.last_id + 1, client, order, self._not_before(order.shared.work))
        self.last_id += len(order.rows)
        order.shared.work = NO_WORK
        self.ranges.accept(record, self._templates.known[order.shared.template])

    def _not_before(self, work: Work) -> float:
        if work.is_command and work.inputs and not (work.replaces_copies or work.description.interactive):
            return min(self._tick.now.wall, work.submitted + _SLOWEST_SUBMISSION) + SETTLING
        return 0

    def enter_unpacked(self, dispatch: Dispatch) -> None:
        """One that is on a pilot is counted there already."""
        self.dispatches[dispatch.id] = self.by_uri[dispatch.order.uri] = dispatch
        self._save(dispatch)
        if not dispatch.parts:
            self.lanes.add(dispatch)

    def _leave_lane(self, dispatch: Dispatch) -> None:
        self.ranges.head_left(dispatch)  # First, or the lane might be dropped, and its times with it.
        self.lanes.discard(dispatch)

    def release(self, dispatch: Dispatch) -> None:
        """Its parents are done. A follower takes over its parent's slot."""
        dispatch.order.after = ()
        self._save(dispatch)
        for part in dispatch.parts:
            occupancy.charge(self._pool.pilots[part.pilot], dispatch, part, 1)
            self._log_transfer(dispatch, part)
        if dispatch.parts:
            self.dependencies.placed(dispatch)
        else:
            self.lanes.add(dispatch)

    def reroute(self, dispatch: Dispatch, sites: tuple[str, ...]) -> None:
        waiting = not dispatch.parts and not dispatch.ending
        self._leave_lane(dispatch)
        dispatch.order.sites = sites
        self._save(dispatch)
        if waiting:
            self._line_up(dispatch)

    def amend(self, dispatch: Dispatch, order: m.Amend) -> None:
        work, changed = dispatch.order.work, order.wall_time != dispatch.order.work.description.wall_time
        dispatch.order.precedence = order.precedence
        dispatch.order.work = replace(work, description=replace(work.description, wall_time=order.wall_time))
        if values := dispatch.order.values:
            dispatch.order.values = replace(values, description=dispatch.order.work.description)
        self.reroute(dispatch, dispatch.order.sites)
        for part in dispatch.open_parts if changed else ():
            self._tick.send(part.pilot, Extend(dispatch.id, dispatch.wall_time))

    def withdraw(self, dispatch: Dispatch) -> None:
        if dispatch.started or dispatch.launched or dispatch.intent or dispatch.ending:
            return
        if dispatch.parallel or not dispatch.parts:
            self.abandon(dispatch, m.Outcome.WITHDRAWN)
        else:
            dispatch.intent = Intent.WITHDRAW
            self._save(dispatch)
            self._tick.send(dispatch.parts[0].pilot, Recall(dispatch.id))

    def cancel(self, dispatch: Dispatch) -> None:
        if dispatch.ending:
            return
        dispatch.intent = Intent.CANCEL
        self._save(dispatch)
        if not dispatch.parts:
            self.abandon(dispatch, m.Outcome.CANCELLED)
        for part in dispatch.open_parts:
            self._tick.send(part.pilot, Kill(dispatch.id))

    def abandon(self, dispatch: Dispatch, result: m.Outcome, **how: Any) -> None:
        """End a dispatch whose program has not started, and cannot."""
        for part in dispatch.open_parts:
            self._vacate(dispatch, part)
            self._tick.send(part.pilot, Forget(dispatch.id))
        self._end(dispatch, dispatch.order.ended(self._tick.now.wall, result, **how))

    # Placement.

    def assign(
        self,
        dispatch: Dispatch,
        layout: list[tuple[Pilot, int]],
        build: str = "",
        ahead: bool = False,
        after: int = 0,
        most_behind: int = 0,
    ) -> int:
        """`after` is the id of the parent that it follows. Returns how many members of its range went with it."""
        dispatch.parts = [Part(pilot.id, pilot.record.site, cpus, ahead=ahead) for pilot, cpus in layout]
        dispatch.build = build
        job = dispatch.order.work.description
        need = Resources.of_job(job)
        for part, (pilot, cpus) in zip(dispatch.parts, layout, strict=True):
            _, part.memory, part.gpus = need.share_of(pilot.capacity).times(cpus // need.cpus)
            if job.whole_nodes:
                part.cpus, part.spare = pilot.cpus, pilot.cpus - cpus
                if need.memory is None and pilot.capacity.memory < UNLIMITED:
                    part.memory = max(part.memory, pilot.capacity.memory - pilot.used.memory)
        left = min(pilot.record.expires or math.inf for pilot, _ in layout) - self._tick.now.wall
        dispatch.most_time = max(math.floor(left - _ENDING), 1) if left < (need.seconds or 0) else 0
        if (origin := dispatch.order.work.origin) and not (job.working_directory or dispatch.order.work.in_scratch):
            for part in dispatch.parts:
                traits = self._pool.sites[part.site].traits
                part.in_place = traits.runs_in_place or bool(origin.folder_id and not traits.delegates)
                if part.in_place and job.output_sandbox:
                    neighbours = filter(None, map(self.dispatches.get, self._pool.pilots[part.pilot].dispatches))
                    part.in_place = not any(outputs.would_mix(dispatch, other) for other in neighbours)
        if dispatch.order.work.leaves_scratch or any(part.in_place for part in dispatch.parts):
            dispatch.write_interval = dispatch.write_interval or [self._tick.now.wall]
        if dispatch.parallel and self._pool.sites[dispatch.parts[0].site].traits.delegates:
            dispatch.launched = True  # There is no rendezvous: the ranks may start at any time from now.
        self._save(dispatch)
        pilots = [pilot for pilot, _ in layout]
        for index, part in enumerate(dispatch.parts):
            self._occupy(dispatch, part)
            run = self.wrap(dispatch, index, pilots)
            run.after = after
            self._tick.send(part.pilot, run)
            if not after:
                self._log_transfer(dispatch, part)
        self.dependencies.placed(dispatch)
        behind = self.ranges.send_slice(dispatch, pilots[0], most_behind)
        self._leave_lane(dispatch)
        return behind

    def wrap(self, dispatch: Dispatch, index: int, pilots: list[Pilot]) -> Run:
        run = wrapper.wrap(dispatch, index, self._pool.sites, pilots, dispatch.parts[index].ahead)
        run.wall_time = run.wall_time and dispatch.wall_time
        if dispatch.order.work.description.checkpoint_files:
            add_checkpoint(run, dispatch, pilots, self._tick.now.wall)
        return run

    def _log_transfer(self, dispatch: Dispatch, part: Part) -> None:
        self._tick.log(dispatch.order.uri, Kind.TRANSFER, site=part.site, pilot=part.pilot, cpus=part.cpus)

    def recall_behind(self, pilot: Pilot, precedence: m.Precedence) -> None:
        """Work that was sent ahead comes back, if it would start before a job of a higher priority."""
        bar = precedence[0], precedence[1] + m.AGEING / 2
        for dispatch in [self.dispatch(number) for number in pilot.given_at if self.precedence(number) > bar]:
            if dispatch.parts[0].ahead and not dispatch.started:
                dispatch.parts[0].ahead = False
                self._tick.send(pilot.id, Recall(dispatch.id, only_in_line=True))

    def preempt(self, victim: Dispatch, winner: Dispatch) -> None:
        requeued = victim.is_requeued
        self._set_yielding(victim, winner.order.label or str(winner.id))
        if requeued:
            victim.intent = Intent.PREEMPT
            for part in victim.open_parts:
                self._remind(victim, part)

    def resume_victim(self, victim: Dispatch) -> None:
        self._set_yielding(victim, "")

    def _set_yielding(self, dispatch: Dispatch, label: str) -> None:
        for part in dispatch.open_parts:
            pilot = self._pool.pilots[part.pilot]
            pilot.used = pilot.used.plus(Capacity(part.cpus), -1 if label else 1)
        dispatch.yields_to = label
        if label:
            self.yielding[dispatch.id] = dispatch
        else:
            del self.yielding[dispatch.id]
        self.controls.freeze(dispatch)

    # Reports from pilots.

    def on_report(self, pilot: Pilot, report: Report) -> None:
        is_its_own = report.attempt in pilot.dispatches
        if is_its_own and report.attempt in self.ranges.placed and self.ranges.take_success(pilot, report):
            return
        dispatch = self.dispatch(report.attempt) if is_its_own else None
        part = dispatch.open_part(pilot.id) if dispatch else None
        if not dispatch or not part:
            known = self.dispatches.get(report.attempt)
            label = known.order.label if known else dict(self._ended_lately).get(report.attempt)
            about = {"job": label, "attempt": report.attempt, "pilot": pilot.id}
            if not isinstance(report, Frozen):  # That answers what is repeated at each connection.
                log.info("dropped a stale %s", type(report).__name__, extra=about)
            if isinstance(report, Finished):
                self._tick.send(pilot.id, Forget(report.attempt))
            return
        if dispatch.order.after and self.dependencies.holds(dispatch, report):
            return
        match report:
            case Finished():
                self._finished(dispatch, part, pilot, report)
            case Preparing():
                what = dispatch.order.uri, dispatch.order.dispatch_number, self._tick.now.wall
                self._tick.notify(dispatch.client, m.Preparing(*what, f"at site {part.site}, {report.what}"))
            case Started():
                self._started(dispatch, report.time + pilot.skew)
            case Staged() | Surveyed() | Ready():
                try:
                    self._rendezvous.on_report(dispatch, dispatch.parts.index(part), report)
                except Apart as apart:
                    self.bandwidths.apart(*apart.sites)
                    self.abandon(dispatch, m.Outcome.APART, reason=str(apart), silent=apart.sites)
            case Frozen():
                self.controls.confirmed(dispatch, part, report.frozen)
            case Returned():
                for pace in self._paces(dispatch, pilot):
                    pace.streak = 0
                self._never_started(dispatch, part)

    def reconcile(self, pilot: Pilot, known: Iterable[int], certain: bool) -> None:
        """Agree with a pilot, or with what it left behind, on which dispatches it has."""
        held = set(known)
        for stale in held - pilot.dispatches:
            self._tick.send(pilot.id, Forget(stale))
        for dispatch, part in self._open_parts(pilot):
            if dispatch.id in held:
                self.controls.repeat(dispatch, part)
                self._remind(dispatch, part)
            elif certain and not (dispatch.started and not dispatch.parallel):
                self._never_started(dispatch, part)
            else:
                self._lose(dispatch, part, "its pilot ended and left no result")

    def review_lease(self, pilot: Pilot, lease: float) -> None:
        """Give up a pilot's jobs at its silence limit. Its keepers have ended them, unless the node is frozen."""
        if self._tick.reached(pilot.heard_at + lease * _CLOCK_DRIFT + _LEASE_MARGIN):
            self._pool.drain(pilot)
            for dispatch, part in self._open_parts(pilot):
                self._tick.send(pilot.id, Forget(dispatch.id))
                self._lose(dispatch, part, f"its pilot was silent for longer than the site's lease of {lease:g} s")

    def _lose(self, dispatch: Dispatch, part: Part, why: str) -> None:
        if dispatch.order.after:
            self.dependencies.give_back(dispatch, why)
            return
        started = dispatch.launched or not dispatch.parallel
        self._close_part(dispatch, part, _unreported(dispatch, Cause.FAULT, why, started))

    def review_silence(self, pilot: Pilot) -> None:
        """Silence ends no job. But a cancellation does not wait for ever, nor does a world that has yet to start."""
        for dispatch, part in self._open_parts(pilot):
            if dispatch.intent is Intent.CANCEL and self._tick.reached(pilot.lost_at + _CANCEL_PATIENCE):
                doubt = f"its pilot at {part.site} is out of touch, and will end it when it is next heard from"
                self._close_part(dispatch, part, _unreported(dispatch, Cause.UNHEARD, doubt, dispatch.started))
            elif dispatch.parallel and not dispatch.launched and self._tick.reached(pilot.lost_at + _LAUNCH_PATIENCE):
                self.abandon(dispatch, m.Outcome.WITHDRAWN, reason=f"its pilot at {part.site} fell silent")

    def stored(self, dispatch: Dispatch, replicas: tuple[Replica, ...], note: str) -> None:
        """Note that the job's `OutputData` is on the storage elements. `exported` follows."""
        assert dispatch.ending
        dispatch.ending.replicas, dispatch.ending.reason = replicas, outcome.joined(dispatch.ending.reason, note)
        dispatch.outputs = logical_files.without_results(dispatch)

    def exported(self, dispatch: Dispatch, delivery: Delivery) -> None:
        assert dispatch.ending
        outcome.add_delivery(dispatch.ending, delivery)
        dispatch.copies += delivery.copies
        dispatch.exporting = False
        self._retire(dispatch, dispatch.ending)

    def _open_parts(self, pilot: Pilot) -> Iterator[tuple[Dispatch, Part]]:
        """What the caller does with one may take its followers off the pilot."""
        dispatches = (self.dispatch(number) for number in sorted(pilot.dispatches) if number in pilot.dispatches)
        return ((dispatch, part) for dispatch in dispatches if (part := dispatch.open_part(pilot.id)))

    def _paces(self, dispatch: Dispatch, pilot: Pilot) -> list[Pace]:
        template = self._templates.known.get(dispatch.order.template)
        return [pilot.pace, template.pace] if template else [pilot.pace]

    def _started(self, dispatch: Dispatch, time: float, is_announced: bool = True) -> None:
        if not dispatch.started:
            dispatch.started, dispatch.started_at = True, min(max(time, dispatch.parents_ended), self._tick.now.wall)
            self._save(dispatch)
            if is_announced:
                self.controls.announce(dispatch)

    def _finished(self, dispatch: Dispatch, part: Part, pilot: Pilot, report: Finished) -> None:
        time = min(report.time + pilot.skew, self._tick.now.wall)
        if report.started:  # A member's end tells of its start too, unless it must wait for a URL.
            is_announced = not dispatch.order.values or bool(dispatch.order.work.description.output_destinations)
            self._started(dispatch, time - report.runtime, is_announced)
        if report.cause == Cause.FAULT and (pilot.record.expires or math.inf) < self._tick.now.wall + 1:
            report.cause, report.detail = Cause.EXPIRED, "its pilot's wall time ran out"
        for pace in self._paces(dispatch, pilot):
            pace.note(report)
        self._pool.record_outcome(pilot, dispatch.order.uri, report)
        self._tick.send(pilot.id, Forget(dispatch.id))
        self._close_part(dispatch, part, report, None if report.cause in (Cause.FAULT, Cause.EXPIRED) else time)

    def _never_started(self, dispatch: Dispatch, part: Part) -> None:
        if dispatch.parallel:
            detail = "a pilot ended before its ranks started"
            self._close_part(dispatch, part, Finished(dispatch.id, Cause.STOPPED, None, detail, started=False))
        elif dispatch.intent:
            self.abandon(dispatch, m.Outcome.CANCELLED if dispatch.intent is Intent.CANCEL else m.Outcome.WITHDRAWN)
        else:
            self._vacate(dispatch, part)
            dispatch.parts, dispatch.yields_to = [], ""
            self.yielding.pop(dispatch.id, None)
            self._save(dispatch)
            self._line_up(dispatch)
            self.dependencies.unplaced(dispatch)

    def _close_part(self, dispatch: Dispatch, part: Part, report: Finished, time: float | None = None) -> None:
        if report.cause == Cause.FAULT:
            about = {"job": dispatch.order.label, "attempt": dispatch.id, "pilot": part.pilot, "site": part.site}
            log.info("lost an attempt: %s", report.detail, extra=about)
        self._vacate(dispatch, part)
        part.result = report
        self._save(dispatch)
        if others := dispatch.open_parts:
            for other in others:
                self._remind(dispatch, other)
        else:
            dispatch.outputs = outputs.final(dispatch)
            ending = outcome.ending_of(dispatch, time or self._tick.now.wall)
            if ending.outcome not in (m.Outcome.DONE, m.Outcome.CANCELLED):
                checkpoint = checkpoints.saved(dispatch) if dispatch.order.work.description.checkpoint_files else []
                dispatch.extras = checkpoint + (
                    outputs.left_behind(dispatch) if ending.outcome is not m.Outcome.LOST else []
                )
                outcome.note_checkpoint(ending, bool(checkpoint))
            if dispatch.order.work.call:
                dispatch.extras = [*dispatch.extras, *outputs.values(dispatch)]
                ending.value = outputs.small_value(dispatch.extras)
            self._end(dispatch, ending)

    def _remind(self, dispatch: Dispatch, part: Part) -> None:
        """Send a part the order that follows from the state of the whole dispatch."""
        failures = [each.result for each in dispatch.parts if each.result and not outcome.succeeded(each.result)]
        if dispatch.intent in (Intent.CANCEL, Intent.PREEMPT):
            self._tick.send(part.pilot, Kill(dispatch.id))
        elif dispatch.intent is Intent.WITHDRAW:
            self._tick.send(part.pilot, Recall(dispatch.id))
        elif failures:
            # A proxy that merely gave up is not the cause: wait for the part that knows the cause.
            delay = 2 * _WORLD_SETTLES if all(each.cause == Cause.PROXY for each in failures) else 0
            self._tick.send(part.pilot, Kill(dispatch.id, delay, stage_out=True))
        elif dispatch.parallel and (dispatch.parts[0].result or all(each.result for each in dispatch.parts[1:])):
            self._tick.send(part.pilot, Conclude(dispatch.id))

    def _end(self, dispatch: Dispatch, ending: m.Ended) -> None:
        self._leave_lane(dispatch)
        if dispatch.started and dispatch.order.values:
            ending.started_at, ending.places = dispatch.started_at, self.controls.places(dispatch)
        self._rendezvous.forget(dispatch)
        if dispatch.order.after:
            self.dependencies.remove(dispatch)
        self.yielding.pop(dispatch.id, None)
        causes = (part.result.cause for part in dispatch.parts if part.result)
        if dispatch.intent is Intent.PREEMPT and Cause.STOPPED in causes:
            ending.outcome, ending.code, ending.exit_code = m.Outcome.PREEMPTED, Code.PREEMPTED, None
            ending.reason = f"it made way for the interactive job {dispatch.yields_to}"
        dispatch.ending = ending
        self._close_write_interval(dispatch, ending)
        self._save(dispatch)
        wanted = dispatch.has_deliveries or logical_files.has_results(dispatch)
        dispatch.exporting = wanted and ending.started and ending.outcome not in (m.Outcome.LOST, m.Outcome.PREEMPTED)
        if dispatch.exporting:
            self._tick.changes.exports.append(dispatch)
        else:
            self._retire(dispatch, ending)

    def _close_write_interval(self, dispatch: Dispatch, ending: m.Ended) -> None:
        work = dispatch.order.work
        if dispatch.write_interval and (work.leaves_scratch or any(part.ran_in_place for part in dispatch.parts)):
            dispatch.write_interval[1:] = [min(self._tick.now.wall, ending.time + _RENAMING_TIME)]
            dispatch.copies = outputs.in_place(dispatch)
        else:
            dispatch.write_interval = []

    def _retire(self, dispatch: Dispatch, ending: m.Ended) -> None:
        self._save(dispatch)
        for credential in dispatch.credentials:
            self.credential_users[credential].remove(dispatch.id)
            if not self.credential_users[credential]:
                del self.credential_users[credential]
        del self.dispatches[dispatch.id], self.by_uri[ending.uri]
        self._ended_lately.append((dispatch.id, dispatch.order.label))
        if ending.outcome not in (m.Outcome.DONE, m.Outcome.FAILED):
            self._tick.log(ending.uri, Kind.ABORT, jss_job_id=dispatch.id, reason=ending.reason or ending.outcome.value)
        if ending.outcome is m.Outcome.DONE:
            self._tick.notify(dispatch.client, ending)
            self.dependencies.parent_done(dispatch)
        else:
            self.dependencies.parent_failed(dispatch)
            self._tick.notify(dispatch.client, ending)

    # Bookkeeping.

    def _save(self, dispatch: Dispatch) -> None:
        self._tick.changes.dispatches[dispatch.id] = dispatch

    def _occupy(self, dispatch: Dispatch, part: Part) -> None:
        occupancy.occupy(pilot := self._pool.pilots[part.pilot], [dispatch.id], self._tick.now.steady)
        occupancy.charge(pilot, dispatch, part, 1)

    def _vacate(self, dispatch: Dispatch, part: Part) -> None:
        occupancy.vacate(pilot := self._pool.pilots[part.pilot], dispatch.id, self._tick.now.steady)
        occupancy.charge(pilot, dispatch, part, -1)


def _unreported(dispatch: Dispatch, cause: str, why: str, started: bool) -> Finished:
    """A job with inputs may have run in scratch, so changes in its user's folder are not taken for its outputs."""
    work = dispatch.order.work
    return Finished(dispatch.id, cause, None, why, started, in_scratch=bool(work.inputs or work.description.input_data))
