"""Many users' worlds around the real logic of one or more calendars, under one made-up clock."""

import itertools
from collections import Counter

from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster_broker.calendar.leases import Leases
from muster_broker.calendar.model import Changes
from muster_broker.calendar.reservations import Reservations
from muster_broker.calendar.state import CalendarState, Policy
from muster_broker.calendar.store import Store
from tests.support.world import World


class Calendar:
    def __init__(self, sizes, **policy):
        """A name that begins with "ce" is a computing element, and any other a unique resource."""
        self.sizes, self.away = sizes, False
        self.policy = Policy(sizes.get, lambda name: not name.startswith("ce"), **policy)
        self.store = Store(":memory:")
        self.restart()

    def restart(self):
        self.book = CalendarState(self.store.load(), self.policy)
        self.leases = Leases(self.book)
        self.reservations = Reservations(self.book, self.leases)

    def tick(self, now):
        self.leases.plan(now)
        changes, self.book.changes = self.book.changes, Changes()
        self.store.commit(changes)
        used = sum((Counter(grant.needs) for grant in self.book.live() if not grant.urgent), Counter())
        assert all(amount <= self.sizes[name] for name, amount in used.items())

    def sync(self, member, request, now):
        holder = self.leases.sync(member, request, lambda name: "", now)
        self.tick(now)
        own = [each for each in self.book.reservations.values() if each.member == member.key and each.is_open(now)]
        booked = [self.reservations.describe(each, now) for each in own]
        return m.LeaseReport(holder.revision, self.leases.report(holder, now), holder.waiting, holder.refused, booked)


class Member(World):
    def __init__(self, vo, name, **sites):
        self.vo, self.identity, self._versions = vo, Identity(name, name), itertools.count()
        super().__init__(**{site: {"ce": site * site.startswith("ce"), "cpus": cpus} for site, cpus in sites.items()})
        self.time = vo.time

    def match(self, question):
        matches = super().match(question)
        matches.leased = {name: self.vo.place(site.ce) for name, site in self.sites.items() if site.ce}
        matches.unique = {name: self.vo.place(name) for name, _ in question.demand.unique}
        return matches

    def sync(self):
        """Returns each statement that the agent sent, with the edition of its answer."""
        self.settle()
        leases, now, heard = self.agent.leases, self.now.wall, []
        leases.owning_brokers = set(self.vo.calendars)
        for owning_broker, statement in leases.statements().items():
            if self.vo.calendars[owning_broker].away:
                leases.on_unreachable(owning_broker, statement, "its broker is away")
            else:
                report = self.vo.calendars[owning_broker].sync(
                    self.identity, m.Sync("agent", (0, next(self._versions)), *statement), now
                )
                leases.on_report(owning_broker, statement, report, now, now)
                heard.append((statement, report.revision))
        self.settle()
        return heard


class VO:
    def __init__(self, *owning_brokers, **policy):
        self.calendars = {"h" * number: Calendar(sizes, **policy) for number, sizes in enumerate(owning_brokers)}
        self.calendar = self.calendars[""]
        self.members, self.dead, self.time = [], set(), 1000.0

    @property
    def now(self):
        return 1e9 + self.time

    def place(self, name):
        return next(
            m.Place(name, owning_broker) for owning_broker, calendar in self.calendars.items() if name in calendar.sizes
        )

    def join(self, **sites):
        self.members.append(Member(self, f"user{len(self.members)}", **sites))
        return self.members[-1]

    def reserve(self, member, resources, start, duration):
        request = m.Reserve(f"{resources}{start}", resources, self.now + start, duration)
        return self.calendar.reservations.create(member.identity, request, "", self.now)

    def settle(self):
        before = None
        for _ in range(50):
            if (heard := [member.sync() for member in self.members if member not in self.dead]) == before:
                return self._check()
            before = heard
        raise AssertionError("the agents and the calendar do not come to rest")

    def advance(self, seconds, steps=1):
        for _ in range(steps):
            self.time += seconds / steps
            for member in self.members:
                member.advance(seconds / steps)
            self.settle()

    def _check(self):
        """What really runs on a shared computing element is within its size."""
        used = Counter()
        for pilot in (pilot for member in self.members for pilot in member.pilots.values()):
            used[pilot.site] += sum(order.cpus for order in pilot.running())
        sizes = {name: size for calendar in self.calendars.values() for name, size in calendar.sizes.items()}
        assert all(used[name] <= size for name, size in sizes.items())
