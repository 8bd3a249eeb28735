"""What is forgotten as it grows old, and what a restore does to the queue. The databases are real files."""

import asyncio
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from jdl import JobDescription
from jss import store as jss_store
from jss.api import purge
from jss.model import Delivery
from jss.pilot import messages as p
from jss.staging.sandboxes import Sandboxes
from muster.config.settings import RetentionConfig
from muster.messages import jss as m
from muster.messages.agent import Follow, Progress
from muster.messages.federation import Identity
from muster.messages.retention import Fetched, ListResults, Results
from muster.messages.work import Work
from muster.runtime.group_commit import Committer
from muster.storage import database, retention
from muster.storage.retention import DAY
from muster_agent.storage import store as agent_store
from muster_agent.storage.purge import Purger
from muster_agent.storage.retention import Retention as AgentRetention
from muster_broker.direct.queue import DirectQueue
from muster_broker.direct.retention import Retention
from muster_broker.direct.sandboxes import Sandboxes as DirectSandboxes
from muster_broker.direct.store import Store as DirectStore
from muster_portal.bes.store import ActivityStore
from tests.agent.workflows.test_groups import WORK, dag, drain, sweep
from tests.support.world import World

SETTINGS = RetentionConfig(days=30, grace_days=7)
BY_DEFAULT = RetentionConfig()


class Home(World):
    def __init__(self, folder, **sites):
        super().__init__(**sites)
        self.folder, self.sandboxes = folder, Sandboxes(folder)
        self.reopen()

    def reopen(self, meanwhile=lambda: None):
        self.close()
        meanwhile()
        self.agent_store = agent_store.Store(self.folder / "agent.db")
        self.jss_store = jss_store.Store(self.folder / "jss.db")
        for store in (self.agent_store, self.jss_store):
            store.sql.execute("pragma synchronous = off")
        self.restart_jss()
        self.restart_agent()

    def close(self):
        self.agent_store.sql.close()
        self.jss_store.sql.close()

    def size(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def in_shells(self, work):
        """Run something of the real purger and retention, joined to the JSS's side without a socket."""

        async def main():
            committer = Committer(self.settle, pytest.fail)
            handlers = purge.Purge(self.jss, self.jss_store, committer, self.sandboxes).handlers()
            jss = SimpleNamespace(request=lambda request: handlers[type(request)](request))
            purger = Purger(jss, self.agent_store.purge_tables, committer.settled)
            settings = self.folder / "muster.toml"
            agent_retention = AgentRetention(settings, self.agent, self.agent_store, committer, jss, purger)
            await work(agent_retention)
            await agent_retention.store_notes()
            await purger.clear()

        asyncio.run(main())

    def left_after(self, days, settings=SETTINGS):
        self.in_shells(lambda agent_retention: agent_retention.round(settings, self.now.wall + days * DAY))
        return [job.id for job in self.agent_store.page(0, 1000, False)]

    def leaves(self, job, code=0, file="", stdout="", stderr="", undelivered=""):
        """End a job with these contents."""
        texts = [("", stdout), ("", stderr), *([("file", file)] if file else [])]
        outputs = [p.Output(name, n, len(text), text.ljust(64, "0")) for n, (name, text) in enumerate(texts)]
        attempt = self.jss.queue.by_uri[self.status(job).uri]
        pilot = self.pilots[attempt.parts[0].pilot]
        pilot.say(p.Finished(attempt.id, p.Cause.EXIT, code, time=self.now.wall, outputs=outputs))
        if attempt.exporting:
            self.jss.exported(attempt, Delivery(errors=[undelivered] if undelivered else []), self.now)
        self.settle()

    def fetch(self, job, **how):
        self.in_shells(lambda agent_retention: agent_retention.handlers()[Fetched](Fetched(str(job), **how)))

    def read(self, job, offset, data, stderr=False):
        run = self.job(job).dispatch.last_started
        request = Follow(str(job), run, (None, offset) if stderr else (offset, None), None, 0)

        async def tell(agent_retention):
            agent_retention.note_read(request, Progress(self.status(job), run, data * (not stderr), data * stderr))

        self.in_shells(tell)


@pytest.fixture
def home(tmp_path):
    with closing(Home(tmp_path, a=50)) as home:
        yield home


def test_output_goes_only_once_it_was_fetched_or_its_user_has_been_warned_for_long_enough(home):
    fetched, unfetched, rerun = (home.submit() for _ in range(3))
    for job in (fetched, unfetched, rerun):
        home.leaves(job, int(job == rerun), file="x")
    never_ran, held = home.add([WORK], hold=True), home.add([WORK], hold=True)
    home.control("cancel", never_ran)
    expiry, start = home.agent_store.expiry, home.now.wall
    home.fetch(fetched)
    home.fetch(rerun)
    home.advance(1)
    home.control("resubmit", rerun)
    home.leaves(rerun, file="x")

    assert home.left_after(29) == [fetched, unfetched, rerun, never_ran, held]
    assert not expiry.expiring("", start, SETTINGS)
    assert home.left_after(31) == home.left_after(1000) == [unfetched, rerun, held]
    late = home.add([sweep(1)])
    home.leaves(f"{late}.0", file="x")
    shown = expiry.expiring("", start + 1000 * DAY, SETTINGS)
    assert (shown.ids, shown.earliest) == ([str(unfetched), str(rerun)], start + 1007 * DAY)
    home.left_after(1000)
    expiry.warned("", shown.mark, start + 1000 * DAY)
    assert home.left_after(1006) == [unfetched, rerun, held, late]
    assert home.left_after(1008) == [held, late]
    assert expiry.expiring("", start, SETTINGS).ids == [str(late)]
    assert not home.jss_store.log.history(f"{home.agent_store.uri_prefix}{unfetched:010}")


def test_by_default_a_job_stays_until_its_files_and_both_streams_have_been_had(home):
    side_file, printed, filed, silent, waived = (home.submit() for _ in range(5))
    home.leaves(side_file, file="x", stdout="result")
    home.leaves(printed, stdout="result", stderr="warning")
    home.leaves(filed, file="result", stdout="result")
    home.leaves(silent)
    home.leaves(waived, file="x", stdout="result")
    for job in (side_file, filed):
        home.fetch(job)
    home.fetch(waived, streams=True)
    home.read(printed, 0, b"result")
    assert home.left_after(100, BY_DEFAULT) == [side_file, printed]

    home.read(side_file, 0, b"re")
    home.read(side_file, 3, b"ult")
    home.agent_store.expiry.warned("", 100, 0)  # As under an earlier default.
    assert home.left_after(10_000, BY_DEFAULT) == home.left_after(10_000) == [side_file, printed]
    assert not home.agent_store.expiry.expiring("", 0, BY_DEFAULT)

    home.reopen()
    home.read(side_file, 2, b"sult")
    home.read(printed, 0, b"warning", stderr=True)
    assert home.left_after(100, BY_DEFAULT) == []


def test_a_delivered_job_stays_for_a_stream_that_went_to_no_file(home):
    printed, quiet, failed = (home.add([Work(WORK.description, deliver_to="/folder")]) for _ in range(3))
    home.leaves(printed, file="x", stdout="result")
    home.leaves(quiet, file="x")
    home.leaves(failed, file="x", undelivered="the disk is full")
    assert home.left_after(100, BY_DEFAULT) == [printed, failed]


def test_a_group_stays_for_any_one_member(home):
    group = home.add([dag("A B", {"B": {"job": None, "group": sweep(2)}})])
    home.leaves(f"{group}.A", file="x")
    home.leaves(f"{group}.B.0", file="x")
    home.leaves(f"{group}.B.1", stdout="result")
    for step in (lambda: home.fetch(f"{group}.A"), lambda: home.fetch(f"{group}.B"), home.reopen):
        assert home.left_after(100, BY_DEFAULT) == [group]
        step()
    home.read(f"{group}.B.1", 0, b"result")
    assert home.left_after(100, BY_DEFAULT) == []
    assert not home.agent_store.sql.execute("select * from fetched").fetchall()


def test_a_clock_that_jumps_ages_little_and_an_absence_is_caught_up_with():
    sql = agent_store.Store(":memory:").sql
    start = retention.advance_clock(
        sql, float(sql.execute("select value from facts where name = 'aged_to'").fetchone()[0])
    )
    assert retention.advance_clock(sql, start + 3650 * DAY) == start + DAY / 4
    assert retention.advance_clock(sql, 0) == 0
    assert [retention.advance_clock(sql, start + DAY) - start for _ in range(4)] == [DAY / 2, DAY * 3 / 4, DAY, DAY]


def test_receipts_and_inputs_go_when_no_job_has_them(home, monkeypatch):
    used, stray = (home.sandboxes.import_input(name, lambda path, text=name: path.write_text(text)) for name in "ab")
    home.add([Work(WORK.description, (used,))], hold=True)
    gone = home.add([WORK], hold=True)
    home.control("cancel", gone)
    home.control("purge", gone)
    store = home.agent_store
    assert store.purge_tables.forget_receipts(0, 0, 10) is None and store.receipt("1")
    store.purge_tables.forget_receipts(0, float("inf"), 10)
    assert store.receipt("0") and not store.receipt("1")
    for grace, missing in ((60, []), (-60, [stray.sha256])):
        monkeypatch.setattr(purge, "_INPUT_GRACE", grace)
        home.left_after(0)
        assert home.sandboxes.missing([used.sha256, stray.sha256]) == missing


@pytest.mark.scenario("history-eats-the-quota")
def test_disk_use_levels_off_over_rounds_of_running_and_purging(home):
    running, held, sizes = home.submit(), home.add([WORK], hold=True), []
    for _ in range(3):
        first = home.add([WORK] * 500)
        while len(home.agent.queue.active) > 2:
            for pilot in home.pilots.values():
                for order in pilot.running():
                    if order.environment["MUSTER_JOB_ID"] != str(running):
                        pilot.finish(order.attempt)
            home.settle()
        home.reopen()
        full = home.size()
        for job in range(first, first + 500):
            assert home.agent.commands.purge(home.job(job)) == ""
        home.settle()
        home.left_after(0)
        sizes.append(home.size())
        assert sizes[-1] < full / 4
    assert sizes[2] <= sizes[0] + 4 * 4096
    home.reopen()
    assert home.states(running, held) == ["running", "held"] and home.submit() == 1503


def restore(home, backup, *names):
    for name in names:
        (home.folder / name).rename(replaced := backup / f"replaced-{name}")
        shutil.copy(backup / name, home.folder)
        database.restore_marker(home.folder / name).write_text(str(replaced))
    home.pilots.clear()


def test_nothing_runs_again_after_a_restore_until_it_is_released(home, tmp_path_factory):
    backup = tmp_path_factory.mktemp("backup")
    done = home.submit()
    drain(home)
    once, graph, cancelled = home.submit("RetryCount = 0;"), home.add([dag("A>B")]), home.submit()
    home.away.add("jss")
    unsent = home.submit("RetryCount = 0;")
    home.control("cancel", cancelled)
    home.reopen(lambda: shutil.copy(home.folder / "agent.db", backup))
    home.away.clear()
    home.settle()
    home.finish(once)
    home.reopen(lambda: shutil.copy(home.folder / "jss.db", backup))  # It is copied later than the agent's.
    home.settle()
    last = home.submit()
    drain(home)
    starts, last_attempt = home.starts.copy(), home.jss_store.load().last_id

    home.reopen(lambda: restore(home, backup, "agent.db", "jss.db"))
    home.settle()
    home.advance(3600)
    assert home.starts == starts and home.states(done, cancelled) == ["done", "cancelled"] and not home.claimed()
    for job in (once, unsent, graph, f"{graph}.A"):
        assert (home.status(job).state, home.status(job).reason_code) == ("held", "restored")
    assert [event.event for event in home.events(unsent)].count("RegJob") == 1
    assert home.submit() == last + 1 and min(home.jss.queue.dispatches) > last_attempt

    for job in (once, unsent, graph):
        assert home.control("release", job) == ""
    drain(home)
    assert home.states(once, unsent, graph) == ["done"] * 3
    assert home.jss_store.ended(home.status(once).uri, home.job(once).dispatch.last_started)[0] > last_attempt


def test_a_direct_job_goes_with_its_files_once_its_own_member_was_warned(tmp_path):
    alice, sandboxes, purged = Identity("key", "alice"), DirectSandboxes(tmp_path), []

    async def request(request):
        purged.extend(getattr(request, "uris", ()))
        if isinstance(request, ListResults):
            return [Results(True, (5, 0), (False, False))]
        return isinstance(request, m.PurgeJobs) or []

    with closing(DirectStore(tmp_path / "direct.db")) as store:
        queue = DirectQueue("rb", *store.load())
        waiting, job = (queue.submit(alice, name, "", JobDescription(executable="x"), 0, 1) for name in "ab")
        queue.assign(job, ("a",), None, 1)
        queue.hear(m.Ended(job.uri, 1, 2, m.Outcome.DONE, started=True), 2)
        store.commit(queue.take())
        (outputs := sandboxes.outputs("key", "b", 1)).mkdir()
        store.expiry.fetched(job.number, 2)  # Its file, but not what it printed.
        rounds = [("key", BY_DEFAULT, False)] * 2 + [("another", SETTINGS, False), ("key", SETTINGS, True)]
        for member, settings, gone in rounds:
            store.expiry.warned(member, 100, 3)
            asyncio.run(Retention(store, sandboxes, SimpleNamespace(request=request)).round(settings, 100 * DAY))
            assert (not outputs.exists(), not store.history(job.uri), purged == [job.uri]) == (gone,) * 3
        assert store.load() == ([waiting], [], 2)
    database.restore_marker(tmp_path / "direct.db").touch()
    with closing(DirectStore(tmp_path / "direct.db")) as store:
        assert [(job.state, job.reason_code) for job in store.latest("key", 5)] == [("aborted", "restored")]


def test_the_portal_forgets_old_activities_that_have_ended_or_have_no_account():
    activities = ActivityStore(":memory:")
    for account, uri in (("a", "ended"), ("a", "underway"), ("gone", "underway")):
        activities.add(account, uri, "1", None, b"")
    activities._database.execute("update activities set ended = 1 where uri = 'ended'")
    assert not activities.forget_old(0, ["a"]) and activities.forget_old(float("inf"), ["a"])
    assert (activities.latest("a", 5), activities.count("gone")) == (["underway"], 0)
    assert activities.stale("a", float("inf")) == ["underway"]
