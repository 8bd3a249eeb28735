"""The JSS's client API, against a real daemon."""

import pytest

from jss import JSS, JSS_CONNECTION_ERROR, JSS_OK, JSS_REQUEST_REFUSED
from muster.messages.jss import Ended, Running
from muster_testbed.grid import until
from tests.support.harness import free_port, require_mpi

COPY = 'Executable = "/bin/cp"; Arguments = "in out"; InputSandbox = "/far/away/in"; OutputSandbox = "out";'


@pytest.fixture
def service(user):
    user.cli("up")
    user.write("inputs/in", "payload")
    with JSS(home=user.home.path) as service:
        yield service


def submit(service, user, text):
    return service.job_submit(text, user.folder / "inputs", user.folder / "outputs")


def next_notice(service, kind):
    return until(lambda: next((each for each in service.notices(1) if isinstance(each, kind)), None))


def test_a_job_runs_and_its_output_is_there_when_the_notice_comes(service, user):
    job = submit(service, user, COPY + 'GlobusResourceContactString = "local";')
    assert (service.status, service.error_message()) == (JSS_OK, "")
    ended = next_notice(service, Ended)
    assert (ended.uri, ended.outcome, ended.exit_code) == (job, "done", 0)
    assert user.lines("outputs/out") == ["payload"]
    assert [event.event for event in service.events(job)] == user.event_names(job) == ["Accepted", "Transfer"]
    assert user.client.jobs() == []


def test_a_parallel_job_is_co_allocated_without_an_agent(service, user):
    require_mpi()
    user.configure({"a": {"cpus": 1}, "b": {"cpus": 1}})
    submit(service, user, 'JobType = "MPI"; CPUNumber = 2; Executable = "/bin/true";')
    ended = next_notice(service, Ended)
    assert (ended.outcome, ended.sites) == ("done", ("a", "b"))


def test_cancellation_is_confirmed_by_a_notice_that_survives_a_crash(service, user):
    job = submit(service, user, 'Executable = "/bin/sleep"; Arguments = "600";')
    next_notice(service, Running)
    service.job_cancel([job, "https://nowhere/x"])
    assert (service.status, service.error_message()) == (
        JSS_REQUEST_REFUSED,
        "the JSS has no job https://nowhere/x",
    )
    user.kill_daemon("jss")
    user.cli("up")
    assert next_notice(service, Ended).outcome == "cancelled"
    assert service.events(job)[-1].event == "Abort"


def test_a_refusal_is_told_and_logged(service, user):
    for number, (text, cause) in enumerate(
        [
            (COPY + 'GlobusResourceContactString = "mars";', "there is no site mars"),
            ('Executable = "x"; InputSandbox = "absent";', "absent is not in"),
            ('Executable = "x"; Requirements = false;', "no site meets"),
        ]
    ):
        assert submit(service, user, f'{text} dg_jobId = "https://rb/{number}";') == ""
        assert service.status == JSS_REQUEST_REFUSED and cause in service.error_message()
        assert [event.event for event in service.events(f"https://rb/{number}")] == ["Refused"]
    service.job_submit(COPY, user.folder / "inputs", "nul\0")
    assert "output_dir" in service.error_message()
    submit(service, user, "Executable = ;")
    assert "JDL:1:" in service.error_message()


def test_a_job_whose_site_stays_silent_is_aborted_at_its_timeout(service, user):
    user.configure({"mute": {"cpus": 1, "setup": "sleep 600"}})
    submit(service, user, 'Executable = "/bin/true"; SubmissionTimeout = 0.3;')
    ended = next_notice(service, Ended)
    assert (ended.outcome, ended.silent) == ("unallocated", ("mute",))


def test_an_output_folder_that_cannot_be_written_is_not_called_done(service, user):
    user.write("outputs", "a file")
    submit(service, user, COPY)
    ended = next_notice(service, Ended)
    assert (ended.outcome, ended.code) == ("aborted", "output_undelivered")


def test_ports_and_keys(new_user, monkeypatch):
    owner, stranger, port = new_user("owner"), new_user("stranger"), free_port()
    with JSS(port, owner.home.path) as service:
        service.job_cancel([])
        assert service.status == JSS_CONNECTION_ERROR and str(port) in service.error_message()
        owner.configure({"local": {"cpus": 1}}, jss={"port": port})
        owner.cli("up")
        service.job_cancel([])
        assert (service.status, service.error_message()) == (JSS_OK, "")
    monkeypatch.setenv("JSSPort", str(port))
    with JSS(home=stranger.home.path) as service:
        assert submit(service, stranger, COPY) == ""
        assert service.status == JSS_CONNECTION_ERROR and str(port) in service.error_message()
