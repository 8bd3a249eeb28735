"""The broker's decisions on directly submitted jobs. A restart goes through the real database."""

import pytest

from jdl import JobDescription
from jss.pilot.messages import Cause
from muster.messages.broker import Matches, Member, ResourceSet
from muster.messages.calendar import Lease, LeaseReport, Place
from muster.messages.federation import Identity
from muster.messages.jss import Ended, Outcome, Running
from muster_broker.direct.queue import CANCELLED, DirectQueue
from muster_broker.direct.selection import Selection, Site
from muster_broker.direct.store import Store
from tests.support.world import World

ALICE = Identity("key", "alice")


def offer(*sites, ranks=(), **more):
    sets = [ResourceSet(rank, (Member(site, 1),)) for site, rank in zip(sites, ranks or [0] * len(sites), strict=True)]
    return Matches(sets, **more)


class Broker:
    def __init__(self, path):
        self.store, self.now, self.count = Store(path), 1000.0, 0
        self.queue = None
        self.restart()

    def restart(self):
        if self.queue:
            self.store.commit(self.queue.take())
        self.queue = DirectQueue("https://rb", *self.store.load())
        self.selection = Selection(self.queue, ALICE.key)
        self.selection.sites = {"a": Site(1, 60), "b": Site(1, 60)}
        return self.queue.of(ALICE.key)

    def submit(self, **fields):
        self.count += 1
        return self.queue.submit(ALICE, str(self.count), "", JobDescription(executable="x", **fields), 0, self.now)

    def round(self, matches, grant=lambda want: None):
        """Returns what was wanted. `grant` is the calendar."""
        self.now += 1
        waiting = [(job, matches) for job in self.queue.of(ALICE.key) if job.state == "waiting"]
        wants = self.selection.wants(waiting, self.now)
        for owning_broker, wanted in wants.items():
            self.queue.open_account(ALICE, owning_broker)
            leases = list(filter(None, map(grant, wanted)))
            self.selection.hear(
                owning_broker, LeaseReport("", leases, {w.key: "taken" for w in wanted}, {}, []), self.now
            )
        for job, _ in waiting:
            self.selection.choose(job, matches, self.now)
        return wants

    def ends(self, job, outcome, **how):
        self.queue.hear(Ended(job.uri, job.dispatch_number, self.now, outcome, **how), self.now)


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path / "direct.db")
    yield broker
    broker.store.close()


def granted(want):
    return Lease(want.key, want.options[0], want.start_within)


def test_jobs_spread_by_priority_and_the_rest_wait_unbound(broker):
    jobs = [broker.submit(), broker.submit(), broker.submit(priority=1)]
    broker.round(offer("a", "b"))
    assert [(job.sites, job.code) for job in jobs] == [(("b",), ""), ((), "slots_busy"), (("a",), "")]
    broker.ends(jobs[0], Outcome.DONE)
    broker.round(offer("a", "b"))
    assert jobs[1].sites == ("b",)


def test_a_lesser_rank_will_do_only_once_patience_runs_out(broker):
    _, second = broker.submit(), broker.submit(rank_patience=60)
    broker.round(matches := offer("a", "b", ranks=(2, 1)))
    assert second.state == "waiting"
    broker.now += 60
    broker.round(matches)
    assert second.sites == ("b",)


def test_refusals_and_silence_lead_elsewhere_until_the_count_is_used_up(broker):
    job, matches = broker.submit(shallow_retry_count=2), offer("a", "b")
    broker.round(matches)
    broker.queue.answered(job, job.dispatch_number, False, "no node of alice.a.5 will do", broker.now)
    assert job.reason == "to be matched again: no node of a will do"
    broker.round(matches)
    assert job.sites == ("b",)
    broker.ends(job, Outcome.UNALLOCATED, reason="no pilot came")
    broker.round(matches)
    assert (job.state, job.retry_at) == ("waiting", broker.now + 60)
    broker.now += 60
    broker.round(matches)
    broker.ends(job, Outcome.UNALLOCATED, reason="no pilot came")
    assert (job.state, job.reason) == ("aborted", "no pilot came, and ShallowRetryCount = 2 is used up")


@pytest.mark.parametrize(
    ("fields", "outcome", "state"),
    [
        ({"retry_count": 0}, Outcome.LOST, "aborted"),
        ({"retry_count": 1}, Outcome.LOST, "waiting"),
        ({}, Outcome.FAILED, "failed"),
        ({"failure_retries": 1}, Outcome.FAILED, "waiting"),
    ],
)
def test_a_job_that_may_have_started_runs_again_only_if_it_allows(broker, fields, outcome, state):
    job = broker.submit(**fields)
    broker.round(offer("a"))
    broker.ends(job, outcome, started=True)
    assert (job.state, job.attempts) == (state, 1)


ENDS = {
    "fails": ({"code": 1}, {"outcome": Outcome.FAILED, "exit_code": 1}),
    "breaks": ({"cause": Cause.FAULT, "code": None}, {"outcome": Outcome.LOST}),
    "expires": ({"cause": Cause.EXPIRED, "code": None}, {"outcome": Outcome.LOST, "code": "pilot_expired"}),
}
"""Each as a pilot reports it, and as the JSS passes it on."""


@pytest.mark.parametrize(
    ("fields", "ends"),
    [
        ({"retry_count": 0}, "expires"),
        ({"retry_count": 1}, "breaks breaks"),
        ({"retry_count": 1, "shallow_retry_count": 1}, "expires breaks expires"),
        ({"retry_count": 1, "failure_retries": 2}, "fails breaks fails fails"),
    ],
)
def test_a_direct_job_and_an_agents_job_get_the_same_retries(broker, fields, ends):
    world = World(a=1)
    number, direct = world.submit(**fields), broker.submit(**fields)
    for end in ends.split():
        broker.round(offer("a", "b"))
        assert (world.status(number).state, direct.state) == ("running", "scheduled")
        report, notice = ENDS[end]
        world.finish(number, **report)
        broker.ends(direct, started=True, **notice)
    broker.restart()

    def decisions(events):
        return [each.details["result"] for each in events if each.event == "Resubmission"]

    assert decisions(broker.store.history(direct.uri)) == decisions(world.events(number)) != []
    # Only an agent can hold a job for its user to decide.
    assert (world.status(number).state, direct.state) in (("failed", "failed"), ("held", "aborted"))


def test_a_job_that_wants_whole_nodes_leases_all_their_cpus(broker):
    broker.submit(whole_nodes=True)
    broker.selection.sites = {"a": Site(16, 60, node_cpus=8)}
    (want,) = broker.round(offer("a", leased={"a": Place("ce")}))[""]
    assert want.options == ({"ce": 8},)


def test_a_job_that_ended_while_its_submission_was_in_doubt_is_not_sent_again(broker):
    broker.submit()
    broker.round(offer("a"))
    (job,) = broker.restart()
    broker.round(offer("a", "b"))
    assert (job.state, job.dispatch_number, job.confirmed) == ("scheduled", 1, False)
    broker.ends(job, Outcome.DONE, started=True, exit_code=0)
    broker.queue.answered(job, 1, True, "", broker.now)
    assert broker.restart() == []
    assert broker.store.find(ALICE.key, "1").state == "done"
    assert broker.store.find("another key", "1") is broker.store.find("another key", job.uri) is None


def test_a_lost_call_costs_no_retry_and_word_of_an_earlier_dispatch_is_stale(broker):
    job = broker.submit(shallow_retry_count=0)
    broker.round(offer("a"))
    broker.queue.answered(job, 1, False, "", broker.now)
    broker.round(offer("a"))
    for notice in (Ended(job.uri, 1, 0, Outcome.LOST), Running(job.uri, 2, 0, ()), Running(job.uri, 2, 0, ())):
        broker.queue.hear(notice, broker.now)
    assert (job.state, job.dispatch_number, job.attempts) == ("running", 2, 1)


def test_a_cancellation_outlasts_a_restart_and_is_no_cause_for_a_retry(broker):
    job = broker.submit()
    broker.round(offer("a"))
    broker.queue.stop(job, CANCELLED, broker.now)
    (job,) = broker.restart()
    broker.ends(job, Outcome.LOST)
    assert job.state == "cancelled"


def test_a_lease_is_wanted_under_one_key_held_while_the_job_lasts_and_then_left_out(broker):
    job = broker.submit(unique_resources={"scanner": 1})
    matches = offer("a", "b", leased={"a": Place("ce")}, unique={"scanner": Place("scanner")})
    (want,) = broker.round(matches)[""]
    assert want.options == ({"ce": 1, "scanner": 1}, {"scanner": 1})
    assert (job.state, job.reason) == ("waiting", "taken")
    broker.round(matches, lambda want: Lease(want.key, want.options[1], 5))
    (job,) = broker.restart()
    assert (job.sites, job.lease.start_by) == (("b",), broker.now + 5)
    assert [each.key for each in broker.selection.held("")] == [want.key]
    broker.ends(job, Outcome.WITHDRAWN)
    assert broker.selection.held("") == []
    assert broker.round(matches)[""][0].key != want.key


def test_a_site_that_needs_no_lease_serves_while_the_shared_one_is_taken(broker):
    job = broker.submit()
    broker.round(offer("a", "b", leased={"a": Place("ce")}))
    assert (job.sites, job.lease) == (("b",), None)


def test_a_void_lease_ends_its_job_and_is_not_given_back_on_silence(broker):
    job = broker.submit()
    broker.round(offer("a", leased={"a": Place("ce")}), granted)
    void = Lease(job.lease.key, job.lease.needs, 0, ended="its reservation was cancelled")
    broker.selection.hear("", LeaseReport("", [void], {}, {}, []), broker.now)
    broker.ends(job, Outcome.CANCELLED, reason="its pilot is out of touch")
    assert (job.state, job.reason) == ("aborted", "its reservation was cancelled; its pilot is out of touch")
    broker.restart()
    assert [(each.key, each.unheard) for each in broker.queue.accounts[ALICE.key].owning_brokers[""]] == [
        (void.key, True)
    ]


def test_needs_that_span_two_owning_brokers_are_refused(broker):
    job = broker.submit(unique_resources={"room": 1})
    broker.round(offer("a", leased={"a": Place("ce", "north")}, unique={"room": Place("room", "south")}), granted)
    assert job.state == "aborted" and "several brokers" in job.reason


def test_a_pilots_expiry_is_not_charged_to_a_job_that_may_run_again(broker):
    job, once = broker.submit(retry_count=1), broker.submit(retry_count=0)
    for _ in range(3):
        broker.round(offer("a", "b"))
        assert (job.state, job.sites) == ("scheduled", ("a",))
        for each in (job, once):
            broker.ends(each, Outcome.LOST, code="pilot_expired", started=True)
    assert (job.state, job.retries, once.state, once.attempts) == ("waiting", 0, "aborted", 1)
