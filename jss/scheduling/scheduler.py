"""The JSS's logic as a whole. Events come in with the time; `plan` gives what to store and to do.

It knows no socket, disk or clock: `jss.daemon` is the shell around it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from jss.model import Credential, Delivery, Dispatch, Pilot, PilotRecord, PilotState, SitePlan, SiteRecord
from jss.pilot.eviction import memory_complaint
from jss.pilot.messages import Closing, Exit, Hello, Ping, Renewed, Report
from jss.resources import Resources
from jss.scheduling import metering, placement, quarantine
from jss.scheduling.changes import Changes, Tick
from jss.scheduling.claims import Claims
from jss.scheduling.dependencies import StoredOutputs
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.pilots import PilotPool
from jss.scheduling.templates import Templates
from muster.clock import Now, Steps
from muster.events import Kind, MemberEvents
from muster.files.manifest import stays_inside
from muster.messages import jss as m
from muster.messages.work import NO_WORK, Work
from muster.runtime import log_handler
from muster.states import Code
from muster.submission.members import Expander
from muster.submission.ranges import is_plain


@dataclass
class Stored:
    """What a restart begins from."""

    dispatches: list[Dispatch] = field(default_factory=list)
    templates: list[Expander] = field(default_factory=list)
    claims: list[tuple[str, m.Claim]] = field(default_factory=list)
    pilots: list[PilotRecord] = field(default_factory=list)
    sites: dict[str, SiteRecord] = field(default_factory=dict)
    cursors: dict[str, int] = field(default_factory=dict)
    last_id: int = 0
    faulty: dict[str, str] = field(default_factory=dict)
    """The dispatches at which the JSS met a fault in its own code, each with the reason. Their orders come again."""
    outputs: StoredOutputs = lambda uri, dispatch_number: None


class Scheduler:
    def __init__(self, stored: Stored, new_tag: Callable[[], str], now: Now) -> None:
        self._tick = tick = Tick(now)
        self._cursors = stored.cursors
        self._faulty = stored.faulty
        self.pool = PilotPool(tick, stored.pilots, stored.sites, new_tag)
        self.templates = Templates(tick, stored.templates)
        self.queue = JobQueue(tick, self.pool, self.templates, stored.dispatches, stored.last_id, stored.outputs)
        self.claims = Claims(tick, self.pool, self.queue, stored.claims)
        self._steps = Steps(now)
        self._closing = False
        self._reservations: tuple[m.ReservedSlots, ...] | None = None
        tick.log("", Kind.COMPONENT_STATUS, status="started", jobs=len(stored.dispatches))

    def plan(self, now: Now) -> Changes:
        self._tick.now = now
        if (step := self._steps.take(now)) < 0:
            self._clock_set_back(-step)
        if not self._closing:
            placement.place(self._tick, self.pool, self.queue, self.claims, self._reservations)
        self.templates.evict(self._templates_in_use)
        metering.note_times(self._tick.changes, self.pool.pilots, now.wall)
        return self._tick.take()

    def _templates_in_use(self) -> set[str]:
        return {each.order.template for each in self.queue.dispatches.values()} | self.queue.ranges.templates()

    def _clock_set_back(self, seconds: float) -> None:
        """No job may start later than its lease allows, and no pause grows longer."""
        self.pool.bring_forward(seconds)
        changes = self._tick.changes
        for dispatch in self.queue.dispatches.values():
            if dispatch.order.start_by:
                dispatch.order.start_by -= seconds
                changes.dispatches[dispatch.id] = dispatch
            if dispatch.started_at and not dispatch.ending:
                dispatch.started_at -= seconds
                dispatch.yielded_at = dispatch.yielded_at and dispatch.yielded_at - seconds
                changes.dispatches[dispatch.id] = dispatch
        for uri, claim in self.claims.open.items():
            if claim.order.start_by:
                claim.order.start_by -= seconds
                changes.claims[uri] = claim

    def configure(self, sites: Mapping[str, SitePlan], now: Now) -> None:
        self._tick.now = now
        before = {name: site.launch for name, site in self.pool.sites.items()}
        self.pool.configure(sites)
        if before and before != {name: site.launch for name, site in self.pool.sites.items()}:
            self._tick.log("", Kind.COMPONENT_STATUS, status="reconfigured")

    def close(self, now: Now) -> None:
        """Dismiss the pilots that have no work. The others finish theirs, and spool the results."""
        self._tick.now, self._closing = now, True
        self._tick.log(
            "", Kind.COMPONENT_STATUS, status="stopped", jobs=len(self.queue.dispatches) + len(self.queue.ranges)
        )
        self.pool.save_signs_of_life()
        for group in self.pool.allocations():
            for pilot in group:
                if pilot.connected:
                    pilot.record.note_alive(now.wall)
                if any(each.dispatches for each in group):
                    self._tick.send(pilot.id, Closing())
                else:
                    self.pool.dismiss(pilot)

    # From clients.

    def deliver(self, client: str, number: int, orders: list[m.Order], now: Now) -> None:
        """Apply a numbered batch of orders, unless it has been applied. They have been through `templates.fill_in`."""
        if number > self._cursors.get(client, 0):
            self._cursors[client] = self._tick.changes.cursors[client] = number
            events = self._tick.changes.events
            for order in orders:
                if type(order) is m.Log:
                    events += [order.event] if math.isfinite(order.event.time) else []
                elif type(order) is MemberEvents:
                    events += [order] if order.is_sound else []
                else:
                    self.apply_order(client, order, now)

    def applied(self, client: str) -> int:
        return self._cursors.get(client, 0)

    def apply_order(self, client: str, order: m.Order, now: Now, output_dir: str = "") -> None:
        self._tick.now = now
        if reason := (self._faulty and self._faulty.get(quarantine.name(order) or "")) or self._unusable(order):
            if isinstance(order, m.Submit | m.Claim):
                self._tick.notify(client, order.ended(now.wall, m.Outcome.ABORTED, Code.REFUSED, reason))
            return
        match order:
            case m.Submit():
                self._submit(client, order, output_dir)
            case m.Template():
                self.templates.keep(order.key, _unstorable)
            case m.DropTemplates():
                self.templates.drop(order.group)
            case m.SubmitRange():
                self._submit_range(client, order, now)
            case m.Claim():
                self.claims.place(client, order)
            case m.Reroute() if dispatch := self.queue.find(order.uri, order.dispatch_number):
                dispatch.order.start_by = order.start_by
                self.queue.reroute(dispatch, order.sites)
            case m.Expect():
                self._reservations = order.reservations
            case m.Withdraw():
                self.claims.release_places(order.uri)
                if self.claims.find(order.uri, order.dispatch_number):
                    self.claims.drop(order.uri)
                if dispatch := self.queue.find(order.uri, order.dispatch_number):
                    self.queue.withdraw(dispatch)
            case m.Cancel():
                self.claims.release_places(order.uri)
                self.claims.drop(order.uri)
                if dispatch := self.queue.latest(order.uri):
                    self.queue.cancel(dispatch)
            case m.Pause() if dispatch := self.queue.find(order.uri, order.dispatch_number):
                self.queue.controls.pause(dispatch, order.paused)
            case m.Signal() if dispatch := self.queue.find(order.uri, order.dispatch_number):
                self.queue.controls.signal(dispatch, order.number)
            case m.Amend():
                self.claims.amend(order)
                if dispatch := self.queue.find(order.uri, order.dispatch_number):
                    self.queue.amend(dispatch, order)
            case m.Probe():
                for uri, dispatch_number in order.jobs.items():
                    self._probe(client, uri, dispatch_number)

    def refuse(self, uri: str, reason: str, now: Now, label: str | None = None) -> None:
        self._tick.now = now
        self._tick.log(uri, Kind.REFUSED, reason=reason)
        log_handler.log_problem(label, uri, Kind.REFUSED, {"reason": reason})

    def _unusable(self, order: m.Order) -> str:
        for name in ("dispatch_number", "attempt"):
            if not 0 <= getattr(order, name, 0) < 1 << 62:
                return f"its {name.replace('_', ' ')} is out of range"
        if isinstance(order, m.Submit) and (order.template or order.values):
            if not (template := self.templates.known.get(order.template)):
                return ""  # It goes back.
            if order.work is NO_WORK or not order.values:
                return "its values do not fit its sweep's template"
            return template.objection or _unstorable(replace(order, work=NO_WORK))
        return _unstorable(order) if isinstance(order, m.Submit | m.Claim | m.Amend) else ""

    def _submit_range(self, client: str, order: m.SubmitRange, now: Now) -> None:
        """If anything is amiss, each member is taken by itself, and so gets its own answer."""
        if self._is_sound(order):
            self.queue.accept_range(client, order)
            return
        members: list[m.Order] = list(map(order.member, range(len(order.rows))))
        for member in self.templates.fill_in(members):
            self.apply_order(client, member, now)

    def _is_sound(self, order: m.SubmitRange) -> bool:
        shared, template = order.shared, self.templates.known.get(order.shared.template)
        if not (template and template.expander.suits_ranges) or template.objection or shared.after or shared.start_by:
            return False
        width = 1 + len(template.expander.template.names)
        if not all(len(row) == width and is_plain(row) for row in order.rows):
            return False
        if any(shared.uri in name for name in self._faulty) or self._unusable(
            replace(shared, work=NO_WORK, template="")
        ):
            return False
        is_known = self.queue.ranges.overlap(order) or not self.queue.by_uri.keys().isdisjoint(order.uris())
        return not (is_known or _permanent_error(shared.work) or self._objection(shared))

    def _submit(self, client: str, order: m.Submit, output_dir: str) -> None:
        if order.work is NO_WORK:
            self.claims.drop(order.uri)
            self._tick.notify(client, order.ended(self._tick.now.wall, m.Outcome.WITHDRAWN, m.NO_TEMPLATE))
            return
        if error := _permanent_error(order.work):
            self.claims.drop(order.uri)
        if objection := error or self._objection(order):
            outcome = m.Outcome.ABORTED if error else m.Outcome.LOST
            self.refuse(order.uri, objection, self._tick.now, order.label)
            self._tick.notify(client, order.ended(self._tick.now.wall, outcome, Code.REFUSED, objection))
        else:
            self.queue.accept(client, order, output_dir)

    def _objection(self, order: m.Submit) -> str:
        if order.uri in self.queue.by_uri or order.uri in self.queue.ranges:
            return "an earlier attempt of the job has not ended"
        if order.work.description.mpi:
            return "" if self.claims.find(order.uri, order.dispatch_number) else "its slots are no longer held"
        need, sites = Resources.of_job(order.work.description), map(self.pool.sites.get, order.sites)
        if not any(site and site.offers_for(need) for site in sites):
            return f"no node at {', '.join(order.sites)} has {need.stated}"
        return ""

    def _probe(self, client: str, uri: str, dispatch_number: int) -> None:
        """If the job has ended, that notice is ahead of this one, which the client will find stale."""
        if uri in self.queue.ranges:
            return
        dispatch = self.queue.find(uri, dispatch_number)
        if dispatch and dispatch.started:
            self.queue.controls.announce(dispatch)
        elif not dispatch and not self.claims.find(uri, dispatch_number):
            time, reason = self._tick.now.wall, "the JSS has no record of it"
            lost = m.Ended(uri, dispatch_number, time, m.Outcome.LOST, Code.SITE_FAULT, reason, started=True)
            self._tick.notify(client, lost)

    def exported(self, dispatch: Dispatch, delivery: Delivery, now: Now) -> None:
        self._tick.now = now
        self.queue.exported(dispatch, delivery)

    def credential_renewed(self, credential: Credential, now: Now) -> None:
        self._tick.now = now
        for number in self.queue.credential_users.get(credential, ()):
            for part in self.queue.dispatches[number].parts:
                self._tick.send(part.pilot, Renewed(number))

    def credential_failed(self, credential: Credential, reason: str, now: Now) -> None:
        """Jobs that wait are held. Those that run go on with the credential that they have."""
        self._tick.now = now
        for number in sorted(self.queue.credential_users.get(credential, ())):
            dispatch = self.queue.dispatches[number]
            if not (dispatch.parts or dispatch.ending):
                self.claims.drop(dispatch.order.uri)
                self.queue.abandon(dispatch, m.Outcome.HELD, code=Code.CREDENTIAL, reason=reason)

    # From pilots.

    def pilot_connected(self, pilot: Pilot, hello: Hello, now: Now) -> None:
        self._tick.now = now
        if hello.role == "collector":
            pilot.skew = now.wall - hello.clock
        else:
            self.pool.connected(pilot, hello)
        # The journal of a pilot that was started twice says nothing of its first run.
        self.queue.reconcile(pilot, hello.attempts, hello.certain and hello.incarnation == pilot.record.incarnation)
        self.pilot_said(pilot, Ping(), now)

    def pilot_said(self, pilot: Pilot, message: Report | Ping, now: Now) -> None:
        self._tick.now, pilot.heard_at = now, now.steady
        if pilot.connected:  # Else this is its collector.
            pilot.record.note_alive(now.wall)
        if isinstance(message, Ping):
            self._tick.send(pilot.id, message)
        else:
            self.queue.on_report(pilot, message)
        if pilot.record.state is PilotState.GONE and not pilot.dispatches:
            self._tick.send(pilot.id, Exit())

    def may_echo(self, pilot: Pilot, now: Now) -> bool:
        """Take a `Ping` with no round of placement. Its echo resets the silence limit, so must overtake no order."""
        pilot.heard_at = now.steady
        if pilot.connected:
            pilot.record.note_alive(now.wall)
        return pilot.record.state is PilotState.RUNNING and pilot.id not in self._tick.changes.to_pilots

    def pilot_disconnected(self, pilot: Pilot, now: Now) -> None:
        self._tick.now = now
        self.pool.disconnected(pilot)

    # From sites.

    def pilots_submitted(self, pilots: list[Pilot], native_id: str | None, complaint: str, now: Now) -> None:
        self._tick.now = now
        for pilot in pilots:
            self.pool.submitted(pilot, native_id, complaint)

    def pilot_stuck(self, pilot: Pilot, note: str, now: Now) -> None:
        """Remove a pilot that its batch system will never run, or has stopped."""
        self._tick.now = now
        self.pool.set_aside(pilot, f"a pilot cannot run: {note}")
        self.pool.dismiss(pilot)

    def pilot_gone(self, pilot: Pilot, now: Now) -> None:
        self._tick.now = now
        self.pool.gone(pilot)

    def pilot_collected(self, pilot: Pilot, last_output: str, now: Now) -> None:
        """The pilot's spool has been collected, or no longer exists. Only now may its jobs run again."""
        self._tick.now = now
        self.queue.reconcile(pilot, (), certain=False)
        if pilot.record.never_connected:
            words = last_output or pilot.note or "it printed nothing"
            self.pool.set_problem(pilot, pilot.complaint or f"a pilot ended before it reached home: {words}")
        elif complaint := memory_complaint(last_output):
            self.pool.set_problem(pilot, f"a pilot's jobs took more memory than they asked for: {complaint}")
        self.pool.forget(pilot)


def _unstorable(order: m.Order) -> str:
    """Why the order could not be stored and read back, as JSON has no infinity and no NaN, or be given to a program."""
    record = msgspec.json.encode(order)
    if rb"\u0000" in record.replace(rb"\\", b""):
        return "it has text with a NUL character"
    try:
        if b"null" in record:
            msgspec.json.decode(record, type=type(order))
    except msgspec.ValidationError as error:
        return f"it has a value that cannot be stored: {error}"
    return ""


def _permanent_error(work: Work) -> str:
    """Why no dispatch of this job could succeed; empty if one could."""
    if work.deliver_to and not work.deliver_to.startswith("/"):
        return f"the folder for its outputs, {work.deliver_to}, is not an absolute path"
    for entry, name in work.description.output_names.items():
        if not stays_inside(name):
            return f'its output "{entry}" would come back as "{name}", outside its folder'
    return ""
