"""The real logic of the agent, the JSS and the broker under one made-up clock, with make-believe pilots."""

import itertools
import random
from collections import Counter

import msgspec

import jdl
from jss import store as jss_store
from jss.model import PilotState, SitePlan, SiteTraits
from jss.pilot import messages as p
from jss.pilot.connection.ranges import members
from jss.pilot.followers import Followers
from jss.provisioning import ads
from jss.scheduling.scheduler import Scheduler as JSSScheduler
from jss.sites.adaptor import Facts
from muster.clock import Now
from muster.config.settings import SiteConfig
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.messages.work import Work
from muster.submission.settings import read_settings
from muster_agent.scheduler import Scheduler
from muster_agent.storage import store as agent_store
from muster_broker.information.announcements import Resource, variants_of
from muster_broker.matching.matchmaker import Matchmaker

TRAITS = SiteTraits(coallocation_timeout=10, submission_timeout=600)
QUEUE = SiteTraits(coallocation_timeout=300, submission_timeout=1e6, rate=30, queues=True)
"""The traits of a site that has a `queue`."""


def id_of(order):
    name = order.environment["MUSTER_JOB_ID"]
    return name if "." in name else int(name)


class FakePilot:
    """Starts what fits, and repeats its reports on reconnecting, as the real one does."""

    def __init__(self, world, tag, site, cpus):
        self.world, self.tag, self.site, self.cpus = world, tag, site, cpus
        self.frozen, self.yielding, self.signals = set(), set(), []
        self.orders, self.news, self.started, self.finished = {}, {}, set(), set()
        self.followers = Followers(self.accept, lambda report: world.from_pilot(tag, report))

    def accept(self, order):
        self.orders[order.attempt] = order

    def say(self, message):
        self.news.setdefault(message.attempt, []).append(message)
        self.world.from_pilot(self.tag, message)

    def hear(self, message):
        order = self.orders.get(getattr(message, "attempt", None))
        if getattr(message, "attempt", None) in self.followers.waiting:
            self.followers.give_back([message.attempt])
        elif isinstance(message, p.Run) and message.after:
            reports = self.news.get(message.after, []) if message.after in self.orders else None
            self.followers.add(message, reports)
        elif isinstance(message, p.Run):
            self.accept(message)
            if message.world:
                self.say(p.Ready(message.attempt, [["proxy"]] * len(message.world) * (message.part == 0)))
        elif isinstance(message, p.Exit):
            self.world.end_pilot(self.tag)
        elif order and isinstance(message, p.Launch):
            self.start(order)
        elif order and isinstance(message, p.Freeze):
            self.freeze(message)
            return  # The job that it makes way for comes next.
        elif order and isinstance(message, p.Signal):
            self.signals.append((id_of(order), message.number))
        elif order and isinstance(message, p.Forget):
            self.forget(order.attempt)
        elif order and isinstance(message, p.Kill | p.Recall) and order.attempt not in self.started:
            self.forget(order.attempt)
            self.world.from_pilot(self.tag, p.Returned(order.attempt))
        elif order and isinstance(message, p.Kill):
            self.finish(order.attempt, p.Cause.STOPPED, None)
        self.fill()

    def freeze(self, message):
        attempt = message.attempt
        if message.frozen and attempt not in self.started and not self.orders[attempt].world:
            self.forget(attempt)
            self.world.from_pilot(self.tag, p.Returned(attempt))
            return
        (self.frozen.add if message.frozen else self.frozen.discard)(attempt)
        (self.yielding.add if message.yields else self.yielding.discard)(attempt)
        self.world.from_pilot(self.tag, p.Frozen(attempt, message.frozen))

    def forget(self, attempt):
        self.followers.give_back_after(attempt)
        del self.orders[attempt]
        self.news.pop(attempt, None)
        self.started.discard(attempt)
        self.finished.discard(attempt)

    def running(self):
        return [order for order in self.orders.values() if order.attempt in self.started - self.finished - self.frozen]

    def fill(self):
        for order in list(self.orders.values()):
            placed = self.started | {each.attempt for each in self.orders.values() if each.world}
            busy = sum(self.orders[each].cpus for each in placed - self.finished - self.yielding)
            if not order.world and order.cpus <= self.cpus - busy:
                self.start(order)

    def start(self, order):
        if order.attempt not in self.started:
            self.started.add(order.attempt)
            self.world.starts[id_of(order)] += order.part == 0
            self.say(p.Started(order.attempt, self.world.now.wall))

    def finish(self, attempt, cause=p.Cause.EXIT, code=0, runtime=1.0, **more):
        if attempt not in self.finished:
            self.finished.add(attempt)
            report = p.Finished(attempt, cause, code, "why", time=self.world.now.wall, runtime=runtime, **more)
            self.followers.parent_ended(report)
            self.say(report)
            self.fill()


class World:
    def __init__(self, **sites):
        """Each site is its number of CPUs, or its settings, among which may be the `node_types` found there."""
        self.node_types = {name: s.pop("node_types", ()) for name, s in sites.items() if isinstance(s, dict)}
        self.delay, self.refuses = lambda record: 0, lambda size: False
        """How long a pilot waits in its queue, and which the batch system throws out."""
        self.builds = {"x": ""}
        self.measure = lambda size: {}
        """What a pilot of a size says that it was given."""
        self.time, self.offset = 1000.0, 1e9
        """The steady clock, and how far the wall clock is ahead of it."""
        self.silent, self.away = set(), set()
        """Sites and queues that start no pilot; and which of "agent", "jss" and "broker" hear nothing for now."""
        self.pilots, self.spools, self.starts, self.questions = {}, {}, Counter(), []
        self.agent_store, self.jss_store = agent_store.Store(":memory:"), jss_store.Store(":memory:")
        self._tags = map("pilot-{}".format, itertools.count())
        self._keys = itertools.count()
        self.sites = {name: SiteConfig(**(s if isinstance(s, dict) else {"cpus": s})) for name, s in sites.items()}
        self.restart_jss()
        self.restart_agent()

    @property
    def now(self):
        return Now(self.offset + self.time, self.time)

    def restart_agent(self):
        self.agent = Scheduler(self.agent_store, random.Random(0))
        self._unanswered, self._delivered, self._agent_wake = [], 0, None
        self.node_tasks = []
        self._tell_sites()
        self.agent.monitor.probe()

    def restart_jss(self):
        self.jss, self._jss_wake = JSSScheduler(self.jss_store.load(), lambda: next(self._tags), self.now), None
        self.jss.configure(self._plans(), self.now)

    def reconfigure(self, name, **settings):
        self.sites[name] = SiteConfig(**settings)
        self.jss.configure(self._plans(), self.now)
        self._tell_sites()
        self.settle()

    def _plans(self):
        plans = {}
        for name, site in self.sites.items():
            types = tuple(self.node_types.get(name, ()))
            plans[name] = SitePlan(site, QUEUE if site.queue or types else TRAITS, self.builds, node_types=types)
        return plans

    def _tell_sites(self):
        self.resources, reports = [], []
        for name, site in self.sites.items():
            known, facts = self.jss.pool.sites[name], Facts(builds=self.builds)
            cpus = ads.condition(self.jss.pool, known, facts, "", self.now).total
            ad = ads.ad(known, facts, ads.Condition(cpus, cpus, 0, ""), site.attributes)
            self.resources.append(Resource(name, str(ad), ad, variants=variants_of(ad)))
            timeout = self._plans()[name].traits.submission_timeout
            reports.append(m.SiteReport(name, str(ad), cpus, timeout, ce=site.ce, node_cpus=known.cpus))
        self.agent.sites_changed(m.Sites(repr(self.sites), repr(self.sites), tuple(reports)))

    # What the user does.

    def submit(self, attributes="", count=1, ranks=0, **fields):
        text = 'Executable = "x";' + attributes + (f'JobType = "MPI"; CPUNumber = {ranks};' if ranks else "")
        return self.add([Work(msgspec.structs.replace(jdl.read_job(text).description, **fields))] * count)

    def add(self, bodies, hold=False):
        receipt = self.agent.queue.add(str(next(self._keys)), "", bodies, hold, self.now.wall)
        self.settle()
        return receipt.first

    def control(self, action, job, **how):
        objection = self.agent.commands.apply(Action(action), str(job), self.now.wall, **how)
        self.settle()
        return objection

    def modify(self, job, **typed):
        return self.control("modify", job, settings=read_settings({name: str(text) for name, text in typed.items()}))

    def description(self, job):
        return self.agent.queue.work(self.job(job)).description

    def job(self, number):
        return self.agent.find(str(number))

    def status(self, number):
        return self.agent.status(self.job(number))

    def states(self, *numbers):
        return [self.job(number).state for number in numbers]

    def events(self, job):
        return self.jss_store.log.history(self.agent.queue.uri(self.job(job)))

    def sizes(self):
        """What the pilots that are queued or running asked for, the oldest first."""
        pilots = self.jss.pool.pilots.values()
        return [each.record.size for each in pilots if each.record.state in (PilotState.QUEUED, PilotState.RUNNING)]

    def claimed(self):
        return sum(pilot.used.cpus + pilot.held for pilot in self.jss.pool.pilots.values())

    # What happens at the sites.

    def finish(self, job, **how):
        for pilot in list(self.pilots.values()):
            for order in pilot.running():
                if order.environment["MUSTER_JOB_ID"] == str(job):
                    pilot.finish(order.attempt, **how)
        self.settle()

    def running(self):
        orders = (order for pilot in self.pilots.values() for order in pilot.running())
        return sorted(set(map(id_of, orders)), key=lambda name: (isinstance(name, str), name))

    def pilot_at(self, site):
        return next(tag for tag, pilot in self.pilots.items() if pilot.site == site)

    def end_pilot(self, tag, certain=True):
        """Without `certain`, its node crashed and the spool cannot be trusted."""
        if pilot := self.pilots.pop(tag, None):
            self.spools[tag] = pilot, certain
            self.cut(tag)

    def cut(self, tag):
        if (known := self.jss.pool.pilots.get(tag)) and known.connected:
            self.jss.pilot_disconnected(known, self.now)

    def from_pilot(self, tag, message):
        if (known := self.jss.pool.pilots.get(tag)) and known.connected and "jss" not in self.away:
            self.jss.pilot_said(known, message, self.now)

    def _tend_pilots(self):
        for tag, known in list(self.jss.pool.pilots.items()):
            record = known.record
            if tag not in self.pilots and tag not in self.spools and record.state is PilotState.QUEUED:
                if self.refuses(record.size):
                    self.spools[tag] = None, False
                    self._pilot_gone(tag, known)
                    continue
                if self.silent & {record.site, record.size.queue} or self.time < known.since + self.delay(record):
                    continue
                self.pilots[tag] = FakePilot(self, tag, record.site, self.measure(record.size).get("cpus", known.cpus))
            if tag not in self.pilots:
                self._pilot_gone(tag, known)
            elif not known.connected and tag not in self.away:
                pilot = self.pilots[tag]
                self.jss.pilot_connected(
                    known, self._hello(tag, "control", [*pilot.orders, *pilot.followers.waiting]), self.now
                )
                for message in [message for news in pilot.news.values() for message in news]:
                    self.from_pilot(tag, message)

    def _pilot_gone(self, tag, known):
        self.jss.pilot_gone(known, self.now)
        pilot, certain = self.spools.get(tag, (None, False))
        if pilot and certain:
            self.jss.pilot_connected(known, self._hello(tag, "collector", pilot.started), self.now)
            for attempt in sorted(pilot.started):
                cut_off = p.Finished(attempt, p.Cause.FAULT, None, "its pilot ended while it ran")
                self.jss.pilot_said(known, pilot.news[attempt][-1] if attempt in pilot.finished else cut_off, self.now)
        self.jss.pilot_collected(known, "", self.now)

    def _hello(self, tag, role, attempts):
        size = self.jss.pool.pilots[tag].record.size
        fields = {"attempts": list(attempts), "remaining": size.walltime, **self.measure(size)}
        return p.Hello(p.PROTOCOL, tag, "", role, clock=self.now.wall, **fields)

    # The passing of time.

    def settle(self):
        """Run every part until none has anything left to do at this instant."""
        for _ in range(1000):
            if not any([self._agent_tick(), self._jss_tick()]):
                return self._check()
        raise AssertionError("the logic does not come to rest")

    def advance(self, seconds):
        """Let time pass. The logic runs only when it has asked to, so a forgotten timer shows."""
        end = self.time + seconds
        while (wake := min(filter(None, (self._agent_wake, self._jss_wake)), default=end + 1)) <= end:
            self.time = max(wake, self.time) + 1e-6
            self._agent_wake = self._jss_wake = None
            self.settle()
        self.time = max(self.time, end)

    def set_clock(self, seconds):
        self.offset += seconds
        if seconds < 0:
            self.agent.clock_set_back(-seconds)
        self.settle()

    def match(self, question):
        return Matchmaker(question.demand).match(self.resources, question.silent)

    def _agent_tick(self):
        if "agent" not in self.away and "jss" not in self.away:
            for batch in self.jss_store.outbox.read("agent", self.agent_store.cursor.number):
                notices = msgspec.msgpack.decode(batch.items, type=list[m.AnyNotice])
                self.agent.on_notices(notices, m.Cursor("", batch.number), self.now.wall)
        while self._unanswered and "broker" not in self.away:
            question = self._unanswered.pop(0)
            self.questions.append(question)
            self.agent.broker_answered(question, self.match(question), self.now.wall)
        changes = self.agent.plan(self.now.wall)
        self.agent_store.commit(changes)
        self._unanswered += changes.questions
        self.node_tasks += changes.node_tasks
        self._agent_wake = changes.wake_at and changes.wake_at - self.offset
        queue = self.agent.queue
        return changes.durable or bool(changes.questions or queue.dirty_groups or queue.dependents.dirty)

    def _jss_tick(self):
        if "jss" in self.away:
            return False
        for batch in self.agent_store.orders(self._delivered):
            self.jss.templates.fill_in(orders := msgspec.msgpack.decode(batch.items, type=list[m.Order]))
            self.jss.deliver("agent", batch.number, orders, self.now)
            self._delivered = batch.number
        self._tend_pilots()
        changes = self.jss.plan(self.now)
        self.jss_store.commit(changes)
        self._jss_wake = changes.wake_at
        for tag, mail in changes.to_pilots.items():
            for message in mail:
                if tag in self.pilots and self.jss.pool.pilots[tag].connected:
                    for each in members(message) if getattr(message, "members", None) else [message]:
                        self.pilots[tag].hear(each)
        return changes.durable or bool(changes.to_pilots) or (changes.wake_at or self.time + 1) <= self.time

    def _check(self):
        used = Counter(
            sent.part.pilot for each in set(self.jss.queue.ranges.placed.values()) for sent in each.placed.values()
        )
        for attempt in self.jss.queue.dispatches.values():
            used.update(
                {part.pilot: part.cpus for part in attempt.open_parts if not (attempt.yields_to or attempt.order.after)}
            )
        for tag, pilot in self.jss.pool.pilots.items():
            assert pilot.used.cpus == used[tag]
            assert pilot.used.gpus <= pilot.gpus
            assert pilot.used.memory <= pilot.capacity.memory or pilot.used.cpus > pilot.cpus
            assert not pilot.held or pilot.pinned + pilot.held <= pilot.cpus
        staying = [each.record for each in self.jss.pool.pilots.values() if each.record.state is not PilotState.LEAVING]
        for name, site in self.sites.items():
            assert sum(record.site == name for record in staying) <= (site.nodes or 1)
        assert {job.id: job for job in self.agent_store.active_jobs()} == self.agent.queue.active
