"""The JSS's logic as a whole. Events come in with the time; `plan` gives what to store and to do.

It knows no socket, disk or clock: `jss.daemon` is the shell around it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from jss.model import Attempt, Credential, Delivery, Pilot, PilotRecord, PilotState, SitePlan, SiteRecord
from jss.pilot.messages import Closing, Exit, Hello, Ping, Renewed, Report
from jss.scheduling import placement, quarantine
from jss.scheduling.changes import Changes, Ledger
from jss.scheduling.claims import Claims
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.pilots import Pool
from muster.clock import Now, Steps
from muster.events import Kind
from muster.files.manifest import stays_inside
from muster.messages import jss as m
from muster.runtime import log_handler
from muster.states import Code


@dataclass
class Stored:
    """What a restart begins from."""

    attempts: list[Attempt] = field(default_factory=list)
    claims: list[tuple[str, m.Claim]] = field(default_factory=list)
    pilots: list[PilotRecord] = field(default_factory=list)
    sites: dict[str, SiteRecord] = field(default_factory=dict)
    cursors: dict[str, int] = field(default_factory=dict)
    last_id: int = 0
    faulty: dict[str, str] = field(default_factory=dict)
    """The dispatches at which the JSS met a fault in its own code, each with the reason. Their orders come again."""


class Service:
    def __init__(self, stored: Stored, new_tag: Callable[[], str], now: Now) -> None:
        self._ledger = ledger = Ledger(now)
        self._cursors = stored.cursors
        self._faulty = stored.faulty
        self.pool = Pool(ledger, stored.pilots, stored.sites, new_tag)
        self.queue = JobQueue(ledger, self.pool, stored.attempts, stored.last_id)
        self.claims = Claims(ledger, self.pool, self.queue, stored.claims)
        self._steps = Steps(now)
        self._closing = False
        self._booked: tuple[m.ReservedSlots, ...] | None = None
        ledger.log("", Kind.COMPONENT_STATUS, status="started", jobs=len(stored.attempts))

    def plan(self, now: Now) -> Changes:
        self._ledger.now = now
        if (step := self._steps.take(now)) < 0:
            self._clock_set_back(-step)
        if not self._closing:
            placement.place(self._ledger, self.pool, self.queue, self.claims, self._booked)
        return self._ledger.take()

    def _clock_set_back(self, seconds: float) -> None:
        """No job may start later than its lease allows, and no pause grows longer."""
        self.pool.bring_forward(seconds)
        changes = self._ledger.changes
        for attempt in self.queue.attempts.values():
            if attempt.order.start_by:
                attempt.order.start_by -= seconds
                changes.attempts[attempt.id] = attempt
        for uri, claim in self.claims.open.items():
            if claim.order.start_by:
                claim.order.start_by -= seconds
                changes.claims[uri] = claim

    def configure(self, sites: Mapping[str, SitePlan], now: Now) -> None:
        self._ledger.now = now
        before = {name: site.launch for name, site in self.pool.sites.items()}
        self.pool.configure(sites)
        if before and before != {name: site.launch for name, site in self.pool.sites.items()}:
            self._ledger.log("", Kind.COMPONENT_STATUS, status="reconfigured")

    def close(self, now: Now) -> None:
        """Send away the pilots that have no work. The others finish theirs, and spool the results."""
        self._ledger.now, self._closing = now, True
        self._ledger.log("", Kind.COMPONENT_STATUS, status="stopped", jobs=len(self.queue.attempts))
        for group in self.pool.allocations():
            for pilot in group:
                if any(each.attempts for each in group):
                    self._ledger.send(pilot.id, Closing())
                else:
                    self.pool.dismiss(pilot)

    # From clients.

    def deliver(self, client: str, number: int, orders: list[m.Order], now: Now) -> None:
        """Apply a numbered batch of orders, unless it has been applied."""
        if number > self._cursors.get(client, 0):
            self._cursors[client] = self._ledger.changes.cursors[client] = number
            for order in orders:
                self.obey(client, order, now)

    def applied(self, client: str) -> int:
        return self._cursors.get(client, 0)

    def obey(self, client: str, order: m.Order, now: Now, output_dir: str = "") -> None:
        self._ledger.now = now
        if reason := (self._faulty and self._faulty.get(quarantine.name(order) or "")) or _absurdity(order):
            if isinstance(order, m.Submit | m.Claim):
                self._ledger.notify(client, quarantine.ending(order, reason, now.wall))
            return
        match order:
            case m.Log():
                self._ledger.changes.events.append(order.event)
            case m.Submit():
                self._submit(client, order, output_dir)
            case m.Claim():
                self.claims.place(client, order)
            case m.Reroute():
                if attempt := self._attempt(order.uri, order.dispatch_number):
                    attempt.order.start_by = order.start_by
                    self.queue.reroute(attempt, order.sites)
            case m.Expect():
                self._booked = order.reservations
            case m.Withdraw():
                self.claims.release_places(order.uri)
                if (claim := self.claims.open.get(order.uri)) and claim.order.dispatch_number == order.dispatch_number:
                    self.claims.drop(order.uri)
                if attempt := self._attempt(order.uri, order.dispatch_number):
                    self.queue.withdraw(attempt)
            case m.Cancel():
                self.claims.release_places(order.uri)
                self.claims.drop(order.uri)
                if attempt := self.queue.by_uri.get(order.uri):
                    self.queue.cancel(attempt)
            case m.Pause():
                if attempt := self._attempt(order.uri, order.dispatch_number):
                    self.queue.controls.pause(attempt, order.paused)
            case m.Signal():
                if attempt := self._attempt(order.uri, order.dispatch_number):
                    self.queue.controls.signal(attempt, order.number)
            case m.Amend():
                self.claims.amend(order)
                if attempt := self._attempt(order.uri, order.dispatch_number):
                    self.queue.amend(attempt, order)
            case m.Probe():
                for uri, dispatch_number in order.jobs.items():
                    self._probe(client, uri, dispatch_number)

    def refuse(self, uri: str, reason: str, now: Now, label: str | None = None) -> None:
        self._ledger.now = now
        self._ledger.log(uri, Kind.REFUSED, reason=reason)
        log_handler.note(label, uri, Kind.REFUSED, {"reason": reason})

    def _attempt(self, uri: str, dispatch_number: int) -> Attempt | None:
        attempt = self.queue.by_uri.get(uri)
        return attempt if attempt and attempt.order.dispatch_number == dispatch_number else None

    def _submit(self, client: str, order: m.Submit, output_dir: str) -> None:
        if flaw := _flaw(order.work):
            self.claims.drop(order.uri)
        if objection := flaw or self._objection(order):
            outcome = m.Outcome.ABORTED if flaw else m.Outcome.LOST
            self.refuse(order.uri, objection, self._ledger.now, order.label)
            ended = m.Ended(order.uri, order.dispatch_number, self._ledger.now.wall, outcome, Code.REFUSED, objection)
            self._ledger.notify(client, ended)
        else:
            self.queue.accept(client, order, output_dir)

    def _objection(self, order: m.Submit) -> str:
        if order.uri in self.queue.by_uri:
            return "an earlier attempt of the job has not ended"
        if order.work.description.mpi:
            claim = self.claims.open.get(order.uri)
            return (
                "" if claim and claim.order.dispatch_number == order.dispatch_number else "its slots are no longer held"
            )
        job, sites = order.work.description, (self.pool.sites.get(name) for name in order.sites)
        if not any(site and site.cpus >= job.cpus and site.config.gpus >= job.gpus for site in sites):
            return f"no node at {', '.join(order.sites)} has {job.cpus} CPUs" + f" and {job.gpus} GPUs" * bool(job.gpus)
        return ""

    def _probe(self, client: str, uri: str, dispatch_number: int) -> None:
        """If the job has ended, that notice is ahead of this one, which the client will find stale."""
        attempt, claim, time = self._attempt(uri, dispatch_number), self.claims.open.get(uri), self._ledger.now.wall
        if attempt and attempt.started:
            self.queue.controls.announce(attempt)
        elif not attempt and not (claim and claim.order.dispatch_number == dispatch_number):
            reason = "the JSS has no record of it"
            self._ledger.notify(
                client, m.Ended(uri, dispatch_number, time, m.Outcome.LOST, Code.SITE_FAULT, reason, started=True)
            )

    def exported(self, attempt: Attempt, delivery: Delivery, now: Now) -> None:
        self._ledger.now = now
        self.queue.exported(attempt, delivery)

    def credential_renewed(self, credential: Credential, now: Now) -> None:
        self._ledger.now = now
        for number in self.queue.credential_users.get(credential, ()):
            for part in self.queue.attempts[number].parts:
                self._ledger.send(part.pilot, Renewed(number))

    def credential_failed(self, credential: Credential, reason: str, now: Now) -> None:
        """Jobs that wait are held. Those that run go on with the credential that they have."""
        self._ledger.now = now
        for number in sorted(self.queue.credential_users.get(credential, ())):
            attempt = self.queue.attempts[number]
            if not (attempt.parts or attempt.ending):
                self.claims.drop(attempt.order.uri)
                self.queue.abandon(attempt, m.Outcome.HELD, code=Code.CREDENTIAL, reason=reason)

    # From pilots.

    def pilot_connected(self, pilot: Pilot, hello: Hello, now: Now) -> None:
        self._ledger.now = now
        if hello.role == "collector":
            pilot.skew = now.wall - hello.clock
        else:
            self.pool.connected(pilot, hello)
        # The journal of a pilot that was started twice says nothing of its first run.
        self.queue.reconcile(pilot, hello.attempts, hello.certain and hello.incarnation == pilot.record.incarnation)
        self.pilot_said(pilot, Ping(), now)

    def pilot_said(self, pilot: Pilot, message: Report | Ping, now: Now) -> None:
        self._ledger.now, pilot.heard_at = now, now.steady
        if isinstance(message, Ping):
            self._ledger.send(pilot.id, message)
        else:
            self.queue.hear(pilot, message)
        if pilot.record.state is PilotState.GONE and not pilot.attempts:
            self._ledger.send(pilot.id, Exit())

    def may_echo(self, pilot: Pilot, now: Now) -> bool:
        """Take a `Ping` that needs no round of placement. Its echo renews a lease, so it must overtake no order."""
        pilot.heard_at = now.steady
        return pilot.record.state is PilotState.RUNNING and pilot.id not in self._ledger.changes.mail

    def pilot_disconnected(self, pilot: Pilot, now: Now) -> None:
        self._ledger.now = now
        self.pool.disconnected(pilot)

    # From sites.

    def pilots_submitted(self, pilots: list[Pilot], native_id: str | None, complaint: str, now: Now) -> None:
        self._ledger.now = now
        for pilot in pilots:
            self.pool.submitted(pilot, native_id, complaint)

    def pilot_stuck(self, pilot: Pilot, note: str, now: Now) -> None:
        """Its batch system will never run it, or has stopped it: it is no coming capacity, and is removed."""
        self._ledger.now = now
        self.pool.set_aside(pilot, f"a pilot cannot run: {note}")
        self.pool.dismiss(pilot)

    def pilot_gone(self, pilot: Pilot, now: Now) -> None:
        self._ledger.now = now
        self.pool.gone(pilot)

    def pilot_buried(self, pilot: Pilot, last_words: str, now: Now) -> None:
        """Its spool has been collected, or is no more. Only now may its jobs run again."""
        self._ledger.now = now
        self.queue.reconcile(pilot, (), certain=False)
        if pilot.record.stillborn:
            words = last_words or pilot.note or "it printed nothing"
            self.pool.complain(pilot, pilot.complaint or f"a pilot ended before it reached home: {words}")
        self.pool.forget(pilot)


def _absurdity(order: m.Order) -> str:
    """What the database could not take, or not give back: JSON has no infinity and no NaN."""
    if isinstance(order, m.Log):
        return "" if math.isfinite(order.event.time) else "its time is no number"
    if not 0 <= getattr(order, "dispatch_number", 0) < 1 << 62:
        return "its serial is out of range"
    try:
        if isinstance(order, m.Submit | m.Claim | m.Amend) and b"null" in (record := msgspec.json.encode(order)):
            msgspec.json.decode(record, type=type(order))
    except msgspec.ValidationError as error:
        return f"it has a value that cannot be stored: {error}"
    return ""


def _flaw(work: m.Work) -> str:
    """What no other attempt could mend."""
    if work.deliver_to and not work.deliver_to.startswith("/"):
        return f"the folder for its outputs, {work.deliver_to}, is not an absolute path"
    for entry, name in work.description.output_names.items():
        if not stays_inside(name):
            return f'its output "{entry}" would come back as "{name}", outside its folder'
    return ""
