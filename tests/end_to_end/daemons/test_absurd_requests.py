"""Real daemons, asked for things that are well typed and make no sense. `SEEDS=N` tries more."""

import os
import random
from contextlib import closing, suppress

import pytest
from msgspec import inspect as types
from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from jdl.groups import Deferred, Script
from muster import MusterError
from muster.errors import Refused
from muster.home import AGENT, JSS, SHARED_BROKER
from muster.messages import accounting, agent, console, direct, jss, outputs, queries, retention, watch
from muster.rpc.blocking import BlockingChannel
from muster.rpc.link import Peer
from muster.runtime import launcher
from muster_testbed.grid import until
from tests.support.absurd import INTEGERS, absurd
from tests.support.direct import broker_with_a_login

every_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
IDS = ["1", "2", "3", "5", "8", "2.a", "3.b", "3.0", "4.1", "1.", "9" * 30, ""]
OF_THE_AGENT = [
    *[agent.SubmitJobs] * 12,
    *[agent.Control] * 6,
    *(agent.Admit, agent.Status, agent.ListJobs, agent.ListMembers, agent.Wait, agent.Follow, agent.JobOutputs),
    *(agent.JobEvents, agent.Why, agent.MatchJob, watch.WatchJobs, retention.Fetched, retention.Warned),
    *(queries.SearchJobs, queries.JobGraph, queries.JobBody, queries.PastLoad, console.DescribeConsole),
    *(agent.StatedJobs, agent.FetchTerms, agent.NoteFetch, outputs.PageOfOutputs, *accounting.FOR_THE_JSS),
]
OF_THE_JSS = [
    *[jss.Deliver] * 20,
    *(jss.JobSubmit, direct.JobSubmitOnce, direct.ConfirmTurn, direct.WithdrawTurn, jss.JobCancel, jss.History),
    *(jss.ListOutputs, jss.ShareOutputs, jss.ReadFile, jss.ReadStreams, jss.Upload, jss.PurgeJobs, jss.ListInputs),
    *(watch.ReadFeed, retention.ListResults, console.MeasureStreams, *accounting.FOR_THE_JSS),
    *(jss.FindReplaceable, jss.NoteCopies, outputs.ListManyOutputs, outputs.NoteManyCopies),
]
OF_THE_BROKER = [
    *[direct.DirectSubmit] * 8,
    *(direct.DirectUpload, direct.DirectStatus, direct.DirectCancel, direct.DirectEvents, direct.DirectOutputs),
    *(direct.DirectRead, direct.DirectLogs, retention.Fetched, retention.Warned),
]


def choices(folder):
    """Whatever could run a program, write a file or call a host is kept to what is harmless."""
    return {
        **dict.fromkeys(("setup", "arguments", "prologue_arguments", "epilogue_arguments", "myproxy_server"), ("",)),
        **dict.fromkeys(("executable", "prologue", "epilogue"), ("true", "true", "false", "./absent")),
        **dict.fromkeys(("deliver_to", "working_directory", "input_dir", "output_dir"), (str(folder), f"{folder}/a")),
        **dict.fromkeys(("pre", "post"), (None, Script(("true",)), Script(("false", "$RETURN"), log="log"))),
        "folder": (".", "a", str(folder), str(folder)),
        "deferred": (None, Deferred("absent"), Deferred("a.dag", text="executable = /bin/true\nqueue 2")),
        "notify": ((), ("true",)),
        "output_destinations": ({},),
        "limits": ({},),
        "jdl": ('Executable = "true";', 'Executable = "true"; JobType = "MPI"; CPUNumber = 2;', "["),
        "patience": (0,),
        "id": IDS,
        "ids": [[each] for each in IDS] + [IDS],
        "sha256": ("a" * 64,),
        "transfer": ("a" * 32,),
        "retries": (0, 1),
        "failure_retries": (0, 1),
        "count": (1, 3),
        "most": (1, 50),
    }


def ask_all(user, peer, daemon, requests):
    """Returns how many were granted. A traceback in a log fails the test as it ends."""
    pid, granted = launcher.running(user.home, [daemon]), 0
    with closing(BlockingChannel(peer)) as channel:
        for request in requests:
            try:
                channel.call(request, 60)
                granted += 1
            except MusterError as error:
                assert "internal error" not in str(error) and "closed the connection" not in str(error), request
    assert launcher.running(user.home, [daemon]) == pid
    launcher.stop(user.home, [daemon])
    launcher.start(user.home, [daemon])  # It can read all that it has stored.
    return granted


@every_seed
def test_the_agent(user, seed):
    chance = random.Random(seed)
    by_name = choices(user.folder) | {"admission": ["any", "plausible"], "signal": [0, 15, -1, 1 << 40]}
    by_name["settings"] = [{}, {"Priority": "3"}, {"WallTime": "1e400"}, {"CPUNumber": "2"}, {"Rank": '"\\ud800"'}]

    def requests():
        for number in range(400):
            request = absurd(types.type_info(chance.choice(OF_THE_AGENT)), chance, by_name)
            keyed = isinstance(request, agent.SubmitJobs | agent.Control)
            yield replace(request, key=str(number)) if keyed else request

    user.cli("up")
    assert ask_all(user, Peer("the agent", user.home.socket(AGENT)), AGENT, requests()) > 100
    assert len(user.client.jobs()) > 5


@every_seed
def test_the_jss(user, seed):
    chance, orders = random.Random(seed), types.type_info(list[jss.Order])
    by_name = choices(user.folder) | {
        "client": ["other"],
        "uri": list("abcd"),
        "dispatch_number": [1, 1, 2, -1, (1 << 64) - 1],
    }
    by_name |= {"sites": [["local"], ["local"], ["x"], []], "resource": ["local", "x"], "site": ["local", "x"]}

    def requests():
        for number in range(1, 400):
            if (kind := chance.choice(OF_THE_JSS)) is jss.Deliver:
                yield kind("other", [jss.Batch(number, encode(absurd(orders, chance, by_name)))])
            else:
                yield absurd(types.type_info(kind), chance, by_name)
        yield from (jss.Deliver("another", [jss.Batch(number, encode([]))]) for number in INTEGERS)

    user.cli("run", "--", "true")
    assert ask_all(user, Peer("the JSS", user.home.socket(JSS)), JSS, requests()) > 100
    with closing(BlockingChannel(Peer("the JSS", user.home.socket(JSS)))) as channel, suppress(MusterError):
        channel.call(jss.JobCancel(list("abcd")), 60)
    user.cli("run", "--", "true")


@every_seed
def test_jobs_that_the_jss_runs_to_their_end(user, seed):
    """Above, most jobs are taken back before they start, and never reach the code that records an end."""
    chance = random.Random(seed)
    by_name = choices(user.folder) | {"dispatch_number": [1, 2], "interactive": [False]}
    orders = [absurd(types.type_info(jss.Submit), chance, by_name | {"uri": [f"job-{each}"]}) for each in range(200)]
    user.cli("up")
    with closing(BlockingChannel(Peer("the JSS", user.home.socket(JSS)))) as channel:

        def ended():
            batches = channel.call(jss.FetchNotices("other", jss.Cursor(), 0), 60).batches
            notices = (each for batch in batches for each in decode(batch.items, type=list[jss.AnyNotice]))
            return {each.uri: each for each in notices if isinstance(each, jss.Ended)}

        channel.call(jss.FetchSites(), 60)
        delivered = set()
        for number, order in enumerate(orders, 1):
            with suppress(Refused):
                channel.call(jss.Deliver("other", [jss.Batch(number, encode([replace(order, sites=("local",))]))]), 60)
                delivered.add(order.uri)
        until(lambda: ended().keys() == delivered)
        started = {uri for uri, ending in ended().items() if ending.started}
        assert len(started) > 10
        assert {row.uri for row in channel.call(accounting.ListAttempts(), 60).rows} == started


@every_seed
def test_the_brokers_direct_jobs(new_user, seed):
    chance, admin, member = random.Random(seed), new_user("admin"), new_user("ann")
    peer = broker_with_a_login(admin, member)
    launcher.start(admin.home, [SHARED_BROKER])
    by_name = choices(member.folder) | {"request": list(map(str, range(100))), "inputs": [()]}
    requests = (absurd(types.type_info(chance.choice(OF_THE_BROKER)), chance, by_name) for _ in range(300))
    assert ask_all(admin, peer, SHARED_BROKER, requests) > 50
