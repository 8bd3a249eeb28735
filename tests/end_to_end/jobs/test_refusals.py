"""Bad input is refused with its cause, and leaves nothing queued."""

import pytest

import jdl
import muster
from muster.client.connection import Connection
from muster.messages.agent import Admission, Single, SubmitJobs
from muster.messages.work import Work

GOOD = 'Executable = "/bin/true";'


def test_bad_jobs_are_refused_whole(user):
    user.write("good.jdl", GOOD)
    for text, code, cause in [
        ('Executable = "/bin/true";\nArguments = = 3;', 2, "bad.jdl:2:13"),
        (GOOD + '\nInputSandbox = {"absent.dat"};', 2, 'bad.jdl:2:1: the input file "absent.dat"'),
        ("Executable = apl.exe; Application_type = MPI;", 2, '"apl.exe" does not exist'),
        (GOOD + 'StdInput = "in.txt";', 2, "not in InputSandbox"),
        (GOOD + "CPUNumber = 0;", 2, "CPUNumber"),
        (GOOD + "CPUNumber = 3;", 1, "3 CPUs on one node, and the largest known node has 2"),
        (GOOD + 'JobType = "MPI"; CPUNumber = 64;', 1, "64 CPUs, and the known sites have 2"),
    ]:
        user.write("bad.jdl", text)
        assert cause in user.cli("submit", "good.jdl", "bad.jdl", code=code).stderr
        assert cause in user.cli("run", "bad.jdl", code=125).stderr
    assert "absent.jdl" in user.cli("submit", "absent.jdl", code=2).stderr
    assert user.json("status") == []


def test_run_gives_up_on_a_job_that_submit_lets_wait(user):
    user.write("odd.jdl", GOOD + 'Requirements = other.TotalCPUs > 0 && other.OpSys == "Plan9";')
    assert 'other.OpSys == "Plan9"' in user.cli("run", "odd.jdl", code=125).stderr
    assert 'other.Name == "mars"' in user.cli("submit", "--site", "mars", "--", "true", code=1).stderr
    assert user.json("status") == []
    submitted = user.cli("submit", "odd.jdl")
    assert submitted.stdout == "1\n" and "warning: job 1: it will wait" in submitted.stderr
    why = user.json("why", "1")
    assert (why["state"], why["reason_code"]) == ("waiting", "no_match")
    assert [(each["text"], each["admits"]) for each in why["clauses"][:2]] == [
        ("other.TotalCPUs > 0", 1),
        ('other.OpSys == "Plan9"', 0),
    ]
    user.cli("wait", "1", "--timeout", "0", code=124)
    user.configure({"bell": {"cpus": 1, "attributes": {"OpSys": "Plan9"}}})
    assert user.finish("1").sites == ["bell"]


def test_a_missing_output_is_named_and_the_others_arrive(user):
    user.write("job.jdl", 'Executable = "/bin/touch"; Arguments = "here"; OutputSandbox = {"gone", "here"};')
    assert "lacks gone" in user.cli("run", "job.jdl", code=1).stderr
    assert (user.folder / "here").exists()
    (status,) = user.json("status", "1")
    assert (status["state"], status["reason_code"], status["exit_code"]) == ("failed", "output_missing", 0)
    fetched = user.cli("output", "1", "--dir", "again")
    assert fetched.stdout == "again/here\n" and "lacks gone" in fetched.stderr


def test_check_needs_no_daemon_and_only_warns_of_files(user):
    user.write("job.jdl", GOOD + '\nStdOuput = "o";\nInputSandbox = "absent";')
    answer = user.json("check", "job.jdl")
    assert (answer["type"], answer["jobs"]) == ("job", 1)
    assert [warning.split(": ")[0] for warning in answer["warnings"]] == ["job.jdl:2:1", "job.jdl:3:1"]
    assert user.json("ps") == []


def test_a_wrong_configuration_stops_submissions_but_not_the_queue(user):
    job = user.submit_script("true")
    user.finish(job)
    for text, cause in [
        ("[sites.a]\ncpu = 2", 'did you mean "cpus"'),
        ('[sites.a]\nkind = "cloud"', 'unknown kind "cloud"'),
        ('[sites.a]\nattributes = { Requirements = "1 +" }', "[sites.a] attributes"),
    ]:
        user.home.config_file.write_text(text)
        assert cause in user.cli("submit", "--", "true", code=1).stderr
        assert user.client.status(job).state == "done"
    user.cli("down")
    assert "[sites.a] attributes" in user.cli("up", code=1).stderr
    user.configure({"a": {"cpus": 1}})
    user.cli("run", "--", "true")


def test_unknown_ids(user):
    job = user.submit_script("true", hold=True)
    for command in ("status", "wait", "why", "logs", "output", "events", "cancel", "hold", "release"):
        assert "99" in user.cli(command, "99", code=1).stderr
    assert user.cli("cancel", "nonsense", job, code=1).stdout == f"{job} cancelled\n"


@pytest.mark.parametrize(
    "fields", [{"argv": ("a\0b",)}, {"output_sandbox": ("../up",)}, {"attributes": {"requirements": "1 +"}}]
)
def test_the_agent_checks_descriptions_that_no_reader_made(user, fields):
    connection = Connection(user.home)
    with pytest.raises(muster.InvalidJob):
        connection.call(
            SubmitJobs("k", "d", [Single(Work(jdl.JobDescription(executable="x", **fields)))], Admission.ANY)
        )
    connection.close()
    assert user.client.jobs() == []


def test_partitions_that_no_usable_site_lists_get_a_warning(user):
    def warning(*options):
        return user.cli("submit", "--set", "StartHeld=true", *options, "--", "true").stderr

    with user.home.config_file.open("a") as file:
        file.write('\n[sites.lab]\nkind = "local"\ncpus = 1\nattributes = {Partition = "long,GPU"}\n')
    assert "Partitions" not in warning("--set", "Partitions=none,gpu")
    assert "no site that it could use lists gpu" in warning("--set", "Partitions=gpu", "--site", "local")
