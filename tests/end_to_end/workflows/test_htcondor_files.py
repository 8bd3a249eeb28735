"""Submit descriptions and DAGMan files, run."""

import os
import platform

import pytest

import jdl
from muster.config.editor import editing
from tests.support.portal import running_portal

SCRIPT = "#!/bin/sh\n{}\n"


def submit_file(user, script, commands="", queue="queue"):
    user.write("job.sh", SCRIPT.format(script)).chmod(0o755)
    return user.write("job.sub", f"executable = job.sh\n{commands}\n{queue}\n")


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_job_has_htcondors_variables(user, transfer):
    script = 'env > "$1/env"; pwd > "$1/pwd"; cat "$_CONDOR_JOB_AD" > "$1/job"; cat "$_CONDOR_MACHINE_AD" > "$1/slot"'
    script += '\ncd "${_CONDOR_SCRATCH_DIR:?}" && mkdir made'
    commands = f"arguments = {user.folder}/seen\nshould_transfer_files = {transfer}\nrequest_cpus = 2\n"
    commands += 'request_memory = 50 * RequestCpus\nenvironment = MKL_NUM_THREADS=7\n+Project = "cells"'
    user.write("seen/.keep", "")
    user.cli("run", submit_file(user, script, commands))

    found = dict(line.split("=", 1) for line in user.lines("seen/env") if "=" in line)
    (folder,), scratch = user.lines("seen/pwd"), found["_CONDOR_SCRATCH_DIR"]
    assert folder == found["_CONDOR_JOB_IWD"] == (scratch if transfer == "YES" else str(user.folder))
    assert found["TMPDIR"] == scratch != str(user.folder)
    assert (found["OMP_NUM_THREADS"], found["MKL_NUM_THREADS"], found["BATCH_SYSTEM"]) == ("2", "7", "HTCondor")
    job, slot = (jdl.parse(";".join(user.lines(f"seen/{name}"))) for name in ("job", "slot"))
    assert [job.evaluate(name) for name in ("ClusterId", "ProcId", "Project", "RequestMemory")] == [1, 0, "cells", 100]
    assert [slot.evaluate(name) for name in ("Cpus", "Memory")] == [2, 100]
    assert sorted(os.listdir(user.folder)) == ["job.sh", "job.sub", "seen"]


def test_a_job_that_another_scheduler_runs_has_them_too(tmp_path):
    with running_portal(tmp_path, ["near", "far"], trusted=["near", "far"]) as portal:
        near, far = portal.users.values()
        site = {"kind": "bes", "url": f"{portal.url}/bes", "staging_address": "https://127.0.0.1", "username": "far"}
        with editing(near.home) as document:
            document["sites"] = {"far": site | {"password_file": str(far.write("password", far.password))}}
        script = '[ "$_CONDOR_SCRATCH_DIR" = "$PWD" ] && grep ProcId "$_CONDOR_JOB_AD"'
        assert near.cli("run", submit_file(near, script, "should_transfer_files = YES")).stdout == "ProcId = 0\n"
        assert sorted(os.listdir(near.folder)) == ["job.sh", "job.sub"]


def test_nothing_comes_back_if_the_ad_says_so(user):
    user.write("data", "mine\n")
    commands = 'transfer_input_files = data\n+TransferOutput = ""'
    user.cli("run", submit_file(user, "echo changed > data; echo new > new", commands))
    assert (user.lines("data"), (user.folder / "new").exists()) == (["mine"], False)


def test_a_failure_spares_the_old_result_if_outputs_come_only_on_success(user):
    user.write("result", "good\n")
    commands = "when_to_transfer_output = ON_SUCCESS\ntransfer_output_files = result\nerror = why\narguments = $(code)"
    script = "echo new > result; echo because >&2; exit $1"
    user.cli("run", submit_file(user, script, commands, "queue code in (3)"), code=3)
    assert (user.lines("result"), user.lines("why")) == (["good"], ["because"])
    user.cli("run", submit_file(user, script, commands, "queue code in (0)"))
    assert user.lines("result") == ["new"]


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_values_are_filled_in_from_the_site(user, transfer):
    user.configure({"plain": {"kind": "local"}, "local": {"cpus": 2, "attributes": {"Flags": "-a  -b", "Tag": "$x"}}})
    for system in ("LINUX", "OSX"):
        user.write(f"sim.{system}", SCRIPT.format(f'printf "[%s]" {system} "$@" "$TAG"')).chmod(0o755)
    text = f"""
        executable = sim.$$(OpSys)
        arguments = "$$(Arch) $$(Flags) 'with $$(Flags)' $$(Absent:none) $$(Absent:) $$([TARGET.Cpus * 10 + ProcId])"
        environment = TAG=$$(Tag)
        should_transfer_files = {transfer}
        request_cpus = 2
        queue
    """
    printed = user.cli("run", user.write("a.sub", text)).stdout
    assert printed == f"[LINUX][{platform.machine().upper()}][-a][-b][with -a  -b][none][20][$x]"


def test_a_job_never_runs_without_a_value_or_the_file_that_it_names(user):
    lacking = user.cli("submit", submit_file(user, "", "arguments = $$(Absent)"), code=None)
    assert "Absent" in lacking.stderr
    user.write("lib.OSX", "")
    job = user.client.submit(submit_file(user, f"touch {user.folder}/ran", "transfer_input_files = lib.$$(OpSys)"))
    assert user.finish(job).state == "held" and not (user.folder / "ran").exists()
    assert 'needs "lib.LINUX"' in user.cli("logs", job, "--stderr").stdout


@pytest.mark.parametrize(("end", "runs"), {"exit 3": 1, "exit 4": 3, "kill -9 $$": 1, "exit 137": 3}.items())
def test_retries_stop_at_a_final_failure(user, end, runs):
    commands = "max_retries = 2\nretry_until = ExitCode =?= 3 || ExitBySignal"
    job = user.client.submit(submit_file(user, f"echo >> runs; {end}", commands))
    assert (user.finish(job).state, len(user.lines("runs"))) == ("failed", runs)


def test_what_is_submitted_on_hold_waits_for_release(user):
    user.write("one.sub", "executable = /bin/true\nhold = true\nqueue")
    user.write("two.sub", "executable = /bin/true\nhold = true\nqueue 2")
    user.write("a.dag", "JOB A one.sub\nJOB B two.sub")
    jobs = [user.client.submit(user.folder / name) for name in ("one.sub", "two.sub", "a.dag")]
    for job in (*jobs, "3.A", "3.B"):
        assert user.await_state(job, "held").started_at is None
    user.cli("release", *jobs)
    assert [user.await_state(job, "done").state for job in jobs] == ["done"] * 3


def test_a_nodes_variables_and_ad(user):
    user.write("n.sub", "executable = /bin/echo\narguments = $(Run) $$([DAGParentNodeNames])\noutput = $(JOB)\nqueue")
    nodes = "".join(f"JOB {name} n.sub\n" for name in "abc")
    variables = 'VARS ALL_NODES Run="part.$(Job).txt"\nVARS a Job="7"'
    user.cli("run", user.write("a.dag", f"{nodes}{variables}\nPARENT a b CHILD c"))
    assert (user.lines("7"), user.lines("c")) == (["part.7.txt"], ["part.c.txt a,b"])


def test_a_node_that_turns_out_a_group_takes_no_other_nodes_id(user):
    user.write("one.sub", "executable = /bin/echo\narguments = mine\nqueue")
    user.write("write.sh", SCRIPT.format("printf 'executable = /bin/true\\nqueue 2' > late.sub")).chmod(0o755)
    user.cli("submit", user.write("a.dag", "JOB B late.sub\nSCRIPT PRE B write.sh\nJOB B.0 one.sub"))
    assert user.finish("1").state == "failed"
    assert 'rename "B.0"' in user.client.status("1.B").reason
    assert user.cli("logs", "1.B.0").stdout == "mine\n"


@pytest.mark.parametrize("language", ["jdl", "jsdl"])
def test_a_converted_file_matches_and_runs_where_the_original_does(user, language):
    user.write("bin/job.sh", SCRIPT.format('echo "$(cat) $1 $OMP_NUM_THREADS" > made')).chmod(0o755)
    user.write("run/data/in", "read")
    commands = "initialdir = run\ninput = data/in\narguments = $$(OpSys)\nrequest_memory = 100"
    user.write("a.sub", f"executable = bin/job.sh\n{commands}\nrequirements = Memory >= 101\nqueue")
    user.write("converted", user.cli("convert", "a.sub", "--to", language).stdout)
    user.cli("run", "converted")
    assert user.lines("run/made") == ["read LINUX 1"]
