"""A fault in a daemon's own code costs one request or one job. The faults are planted as the daemons load."""

import json
import subprocess

import pytest

from muster import MusterError
from muster.home import AGENT, JSS, SHARED_BROKER
from muster.runtime import launcher
from muster_testbed.grid import until
from tests.support.direct import broker_with_a_login
from tests.support.harness import AWAIT_GATE, COUNT_START

PLANT = """
import sys
if {module!r}.partition(".")[0] in sys.orig_argv:
    from {module} import {owner} as owner
    sound = owner.{method}
    def faulty(self, subject, *arguments, **options):
        result = sound(self, subject, *arguments, **options)
        if "poison" in repr((subject, arguments)):
            raise KeyError("planted")
        return result
    owner.{method} = faulty
"""


@pytest.fixture
def plant(user):
    """The method does its work on a job named poison, and then fails."""

    def plant(module, owner, method):
        user.patch_processes(PLANT.format(**locals()))

    yield plant
    for log in user.home.path.glob("*/log"):
        lines = log.read_text().splitlines(keepends=True)
        log.write_text("".join(line for line in lines if "planted" not in json.loads(line).get("traceback", "")))


@pytest.mark.parametrize(
    ("fault", "is_refused"),
    [
        (("muster_agent.queue_handler", "QueueHandler", "enter"), True),
        (("muster_agent.job_monitor", "JobMonitor", "_count_attempt"), False),
        (("jss.scheduling.job_queue", "JobQueue", "accept"), False),
        (("jss.scheduling.job_queue", "JobQueue", "_started"), False),
    ],
    ids=["request", "notice", "order", "report"],
)
def test_other_jobs_go_on_in_the_same_daemons(user, plant, fault, is_refused):
    plant(*fault)
    user.cli("up")
    daemons = launcher.running(user.home)
    bystander = user.submit_script(f"{COUNT_START}; {AWAIT_GATE}")
    user.await_state(bystander, "running")
    if is_refused:
        with pytest.raises(MusterError, match="internal error: KeyError"):
            user.submit_script(AWAIT_GATE, 'JobName = "poison";')
        assert [job.id for job in user.client.jobs()] == [bystander]
    else:
        status = user.finish(user.submit_script(AWAIT_GATE, 'JobName = "poison";'))
        assert status.state == "aborted" and "internal error: KeyError" in status.reason
    until(lambda: user.claimed() == 1)
    user.open_gate()
    assert [user.finish(job).state for job in (bystander, user.submit_script("true"))] == ["done"] * 2
    assert user.lines("starts") == [bystander] and launcher.running(user.home) == daemons


def test_a_fault_in_the_accounts_costs_no_job(user, plant):
    plant("jss.ledger", "Ledger", "_runs_of")
    user.cli("up")
    assert user.finish(user.submit_script("true", 'JobName = "poison";')).state == "done"
    log = user.home.log(JSS).read_text()
    assert "left out of the accounts: KeyError" in log and "starts again" not in log


def test_a_stored_group_that_cannot_be_loaded_does_not_keep_the_agent_down(user, plant):
    sweep = 'JobType = "Parametric"; Parameters = 3; Executable = "true"; JobName = "poison";'
    group, other = user.client.submit(sweep, hold=True), user.submit_script("true", hold=True)
    user.cli("down")
    plant("muster_agent.queue_handler", "QueueHandler", "group_spec")
    user.cli("release", other)
    assert user.finish(other).state == "done"
    assert user.client.status(group).counts == {"aborted": 3}

    user.cli("down")
    del user.environment["PYTHONPATH"]
    user.cli("resubmit", group)
    assert user.finish(group).counts == {"done": 3}


def test_one_members_job_does_not_end_the_broker(user, new_user, plant):
    plant("muster_broker.direct.selection", "Selection", "_options")
    broker_with_a_login(user, member := new_user("ann"))
    user.cli("broker", "serve", "--detach")
    broker = launcher.running(user.home, [SHARED_BROKER])
    for name in ("other", "poison"):
        member.cli("broker", "submit", member.write("job.jdl", f'Executable = "/bin/true"; JobName = "{name}";'))
    until(lambda: user.home.log(SHARED_BROKER).read_text().count("serves, as pid") == 2)
    (poisoned,) = member.json("broker", "wait", "2", "--timeout", "1m", code=1)
    assert poisoned["state"] == "aborted" and "internal error: KeyError" in poisoned["reason"]
    assert member.json("broker", "status")[0]["state"] in ("waiting", "scheduled")
    assert launcher.running(user.home, [SHARED_BROKER]) == broker


def test_a_daemon_in_the_foreground_outlasts_repeated_faults(user, plant):
    plant("muster_agent.queue_handler", "QueueHandler", "enter")
    with subprocess.Popen(launcher.command(user.home, AGENT), env=user.environment, stderr=subprocess.DEVNULL) as agent:
        until(lambda: launcher.running(user.home, [AGENT]))
        try:
            for _ in range(3):
                with pytest.raises(MusterError, match="internal error"):
                    user.submit_script("true", 'JobName = "poison";')
            assert user.finish(user.submit_script("true")).state == "done"
            assert launcher.running(user.home, [AGENT]) == {AGENT: agent.pid}
        finally:
            agent.terminate()
    assert agent.returncode == 0
