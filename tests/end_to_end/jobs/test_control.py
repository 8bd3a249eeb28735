"""Controlling jobs through the command line, with real daemons and processes."""

import pytest

from muster.messages.agent import Action, Control
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, stopped


def test_a_running_job_is_suspended_signalled_and_run_again(user):
    job = user.submit_script(f"trap 'echo got >> $SHARED/signals' USR1; echo $$ >> $SHARED/pids; {AWAIT_GATE}")
    pid = int(user.lines("pids", 1)[0])
    user.await_state(job, "running")
    assert user.cli("suspend", "--site", "local").stdout == f"{job} suspended\n"
    until(lambda: stopped(pid))
    assert f"muster resume {job}" in user.client.why(job).advice
    assert user.json("resume", "--all") == [{"id": job, "ok": True, "state": "running", "message": "resumed"}]
    assert "muster suspend" in user.cli("signal", job, "STOP", code=2).stderr
    for count, words in enumerate([(job, "usr1"), ("-SIGUSR1", job), (job, "10")], 1):
        assert user.cli("signal", *words).stdout == f"{job} sent SIGUSR1\n"
        user.lines("signals", count)

    # A request whose reply was lost comes again, perhaps to a new agent.
    requests = Control(Action.SIGNAL, [job], "a", signal=10), Control(Action.RESUBMIT, [job], "b", force=True)
    assert all(user.client.ask(request)[0].ok for request in requests)
    user.lines("pids", 2)
    user.kill_daemon("agent")
    assert all(user.client.ask(request)[0].ok for request in requests)
    user.open_gate()
    assert (user.finish(job).state, len(user.lines("pids"))) == ("done", 2)
    assert user.event_names(job).count("Signal") == 4


def test_jobs_are_modified_and_purged(user):
    user.write("big", "x" * 300_000)
    with pytest.warns(UserWarning, match="it will wait"):
        job = user.submit_script("cat $SHARED/big", 'Site = "nowhere"; JobName = "stray";')
    sweep = user.client.submit('Executable = "/bin/true"; JobType = "Parametric"; Parameters = 3;', hold=True)
    assert "can never run" in user.cli("modify", job, "Site=local", "CPUNumber=99", code=1).stderr
    assert "must be" in user.cli("modify", job, "Priority=high", code=2).stderr
    assert "no field 'nme'" in user.cli("cancel", "--where", 'nme == "x"', code=2).stderr
    assert "has not ended" in user.cli("purge", job, code=1).stderr
    assert user.cli("modify", "--name", "str*", "site=local", "Lifetime=1h", "StartTime=now").stdout == "1 modified\n"
    assert [each["id"] for each in user.json("cancel", sweep, "--where", 'id != "2.0"')] == ["2.1", "2.2"]
    user.client.release(sweep)
    statuses = user.client.wait([job, sweep], timeout=60)
    assert [each.state for each in statuses] == ["done", "failed"]
    uris, outputs = [statuses[0].uri, f"{statuses[1].uri}.0"], user.home.path / "jss" / "outputs"
    assert list(outputs.iterdir()) and all(map(user.client.events, uris))

    assert user.cli("purge", "--all").stdout == "1 purged\n2 purged\n"
    assert user.client.jobs() == [] and not list(outputs.iterdir())
    assert all("there is no job" in user.cli("events", uri, code=1).stderr for uri in uris)
    user.kill_daemon("agent")
    user.kill_daemon("jss")
    assert user.cli("submit", "--request-id", "k", "--", "true").stdout == "3\n"
    assert user.finish(3).state == "done" and user.client.purge(3)[0].ok
    again = user.cli("submit", "--request-id", "k", "--", "true")
    assert again.stdout == "3\n" and "purged" in again.stderr and user.client.jobs() == []
