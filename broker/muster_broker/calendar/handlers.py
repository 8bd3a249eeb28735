"""The calendar's requests: each is decided and committed here, or passed on to the owning broker."""

import asyncio
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from muster import clock
from muster.errors import MusterError, NotAuthorized, Refused
from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.storage import retention
from muster_broker.calendar.leases import Leases
from muster_broker.calendar.model import Changes, Reservation, Stored, no_reservation
from muster_broker.calendar.pacing import Pacing
from muster_broker.calendar.reservations import Reservations
from muster_broker.calendar.resources import ResourceDirectory
from muster_broker.calendar.state import CalendarState, Policy
from muster_broker.context import Context
from muster_broker.federation.handlers import Federation
from muster_broker.membership import Membership

if TYPE_CHECKING:
    from muster_broker.calendar.store import Store

T = TypeVar("T")


class CalendarHandlers:
    def __init__(
        self, context: Context, membership: Membership, federation: Federation, directory: ResourceDirectory
    ) -> None:
        self.directory = directory
        self._context = context
        self._membership = membership
        self._federation = federation
        self._path = context.lifecycle.folder / "calendar.db"
        self.state = CalendarState(self._store.load() if self._path.exists() else Stored(), self._policy())
        self._leases = Leases(self.state)
        self._reservations = Reservations(self.state, self._leases)
        self._steps = clock.Steps(clock.now())
        self._pacing = Pacing()
        self._committer = Committer(self._tick, context.lifecycle.fail)
        self._open: list[tuple[str, dict[str, int]]] = []
        self._committer.touch()

    @cached_property
    def _store(self) -> "Store":
        from muster_broker.calendar.store import Store

        return Store(self._path)

    def _policy(self) -> Policy:
        settings, directory = self._context.settings.broker, self.directory
        return Policy(directory.capacity, directory.is_unique, settings.half_life, settings.assumed_wall_time)

    def _tick(self) -> float | None:
        now, state = time.time(), self.state
        state.policy = self._policy()
        if (step := self._steps.take(clock.now())) > 0:
            self._leases.clock_set_forward(step)
        with self._pacing.round():
            wake_at = self._leases.plan(now)
        changes, state.changes = state.changes, Changes()
        if changes:
            self._store.commit(changes)
        if (current := [(each.id, each.needs) for each in state.open_reservations(now)]) != self._open:
            self._open = current
            self._context.changed()
        return wake_at and wake_at - now + time.monotonic()

    async def run_retention(self) -> None:
        async for settings in retention.rounds(self._context.lifecycle.home.config_file):
            if self._path.exists():
                with self._committer.changing():
                    now = retention.advance_clock(self._store.sql, time.time())
                    self._reservations.forget_old(now - settings.reservation_days * retention.DAY)

    def handlers(self) -> Handlers:
        return {
            m.Sync: lambda request: self.sync(self._membership.current(), request),
            m.Reserve: self._reserve,
            m.ChangeReservation: self._change,
            m.CancelReservation: self._cancel,
            m.ListReservations: self._list_reservations,
            m.ListUndeclared: self._list_undeclared,
            m.ListLeases: self._list_leases,
            m.FreeLease: self._free,
            m.ListUsage: self._list_usage,
        }

    def owning_brokers(self, member: Identity) -> tuple[str, ...]:
        """The brokers at which a member may have leases or reservations."""
        others = self._federation.owning_brokers()
        has_reservation = any(each.member == member.key for each in self.state.open_reservations(time.time()))
        return (self.directory.here, *others) if has_reservation or self.state.of_member(member.key) else others

    async def _decide(self, decision: Callable[[float], T]) -> T:
        """A decision that is refused has changed nothing."""
        answer = decision(time.time())
        await self._committer.commit()
        return answer

    # Leases.

    async def sync(self, member: Identity, request: m.Sync) -> m.LeaseReport:
        if not self.directory.is_here(request.owning_broker):
            return await self._federation.call(request.owning_broker, member, request, request.patience)
        arrived = time.time()
        await self._pacing.rested()
        with self._committer.changing():
            holder = self._leases.sync(member, request, cache(partial(self.directory.denial, member)), time.time())
        if holder.version != request.version:
            raise Refused("a later request of this agent has overtaken this one; was its clock set back?")
        await self._committer.commit()
        await self._committer.committed.until(
            lambda: holder.revision != request.known or holder.version != request.version, request.patience
        )
        await self._committer.settled()
        now = time.time()
        own = (each for each in self.state.open_reservations(now) if each.member == member.key)
        reserved = [self._reservations.describe(each, now) for each in own]
        leases = self._leases.report(holder, arrived)
        return m.LeaseReport(holder.revision, leases, holder.waiting, holder.refused, reserved)

    async def _list_leases(self, request: m.ListLeases) -> list[m.LeaseStatus]:
        self._require_admin()
        await self._committer.settled()
        return [
            m.LeaseStatus(g.id, g.name, g.job, g.needs, g.granted_at, bool(g.started_at), g.runs_out, g.reservation)
            for g in self.state.live()
        ]

    async def _free(self, request: m.FreeLease) -> None:
        self._require_admin()
        if lease := self.state.leases.get(request.id):
            await self._decide(partial(self._leases.free, lease, "the broker's administrator took its lease away"))
        elif not 0 < request.id <= self.state.last_lease:
            raise Refused(f"there is no lease {request.id}; `muster broker lease list` shows them")

    async def _list_usage(self, request: m.ListUsage) -> dict[str, float]:
        self._require_admin()
        return self.state.usage_by_name(time.time())

    async def _list_undeclared(self, request: m.ListUndeclared) -> list[str]:
        self._require_admin()
        reserved = (name for each in self.state.open_reservations(time.time()) for name in each.needs)
        return self.directory.undeclared([*reserved, *self.state.in_use()])

    def _require_admin(self) -> None:
        if not self._membership.is_admin():
            raise NotAuthorized("only the broker's administrator may do that, from the broker's home")

    # Reservations.

    def _resolve(self, member: Identity, asked: dict[str, int]) -> tuple[str, dict[str, int]]:
        """The resources' owning broker, and the resources by the names that it knows, which resolve to themselves."""
        places = {name: self.directory.resolve(member, name) for name in asked}
        if not places:
            raise Refused("name a resource")
        if len(brokers := {place.owning_broker for place in places.values()}) > 1:
            said = ", ".join(f"{name} is at {place.owning_broker}" for name, place in places.items())
            raise Refused(f"one reservation is of one broker's resources, and {said}; reserve those of one")
        broker, needs = brokers.pop(), {place.resource: asked[name] for name, place in places.items()}
        if self.directory.is_here(broker):
            for name in needs:
                if denial := self.directory.denial(member, name):
                    raise Refused(denial)
        return broker, needs

    async def _reserve(self, request: m.Reserve) -> m.Reservation:
        member, here = self._membership.current(), self.directory.here
        owning_broker, needs = self._resolve(member, request.resources)
        request = replace(request, resources=needs)
        if not self.directory.is_here(owning_broker):
            return await self._federation.call(owning_broker, member, request)
        suffix = f"@{here}" if self._federation.has_peers else ""
        made = await self._decide(partial(self._reservations.create, member, request, suffix))
        soon = made.start < time.time() + self.state.policy.assumed_wall_time
        if soon and not made.warning and (busy := self.directory.busy_sites(member, needs)):
            return replace(made, warning=f"your jobs that run at {', '.join(busy)} now are not stopped for it")
        return made

    async def _change(self, request: m.ChangeReservation) -> m.Reservation:
        member, owning_broker = self._membership.current(), owning_broker_of(request.id)
        if request.resources:
            other, needs = self._resolve(member, request.resources)
            if other != owning_broker and not all(map(self.directory.is_here, (owning_broker, other))):
                raise Refused(f"{request.id} is of another broker's resources; make a second reservation")
            request = replace(request, resources=needs)
        if not self.directory.is_here(owning_broker):
            return await self._federation.call(owning_broker, member, request)
        return await self._decide(partial(self._reservations.change, self._own(request.id), request))

    async def _cancel(self, request: m.CancelReservation) -> m.Reservation:
        if not self.directory.is_here(owning_broker := owning_broker_of(request.id)):
            return await self._federation.call(owning_broker, self._membership.current(), request)
        return await self._decide(partial(self._reservations.cancel, self._own(request.id)))

    def _own(self, name: str) -> Reservation:
        reservation = self.state.reservations.get(name)
        if not reservation or not (self._membership.is_admin() or reservation.member == self._membership.current().key):
            raise Refused(no_reservation(name))
        return reservation

    async def _list_reservations(self, request: m.ListReservations) -> m.Reservations:
        if self._context.shared and self._membership.is_admin():
            now = time.time()
            return m.Reservations([self._reservations.describe(each, now) for each in self.state.reservations.values()])
        return await self.reservations(self._membership.current(), request)

    async def reservations(self, member: Identity, request: m.ListReservations) -> m.Reservations:
        """The reservations that a member may see. One that is asked for by its id is shown only to its owner."""
        if request.id and not self.directory.is_here(owning_broker := owning_broker_of(request.id)):
            return await self._federation.call(owning_broker, member, request)
        await self._committer.settled()
        now, denial = time.time(), cache(partial(self.directory.denial, member))

        def shown(each: Reservation) -> bool:
            own = each.member == member.key
            return own and each.id == request.id if request.id else own or not all(map(denial, each.needs))

        here = filter(shown, self.state.reservations.values())
        found = m.Reservations([self._reservations.describe(each, now) for each in here])
        brokers = self._federation.owning_brokers() if request.everywhere and not request.id else ()
        calls = (self._federation.call(broker, member, m.ListReservations(everywhere=False)) for broker in brokers)
        for broker, answer in zip(brokers, await asyncio.gather(*calls, return_exceptions=True), strict=True):
            if isinstance(answer, m.Reservations):
                found.reservations += answer.reservations
            elif isinstance(answer, MusterError):
                found.unanswered.append(broker)
            else:
                raise answer
        return found


def owning_broker_of(reservation_id: str) -> str:
    return reservation_id.partition("@")[2]
