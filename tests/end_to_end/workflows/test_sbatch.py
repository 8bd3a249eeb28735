"""Batch scripts through real daemons, at the `local` site `here` and the ssh host `far`."""

import os
import socket

from muster.config.editor import editing
from tests.support.portal import running_portal


def script(user, directives, body):
    user.write("job.sh", f"#!/bin/bash\n#SBATCH -o out {directives}\n{body}\n")


def test_only_this_machine_gets_all_the_submitters_variables(roamer, monkeypatch):
    for name, value in {"N": "3", "UNREAD": "u", "MY_TOKEN": "t", "STORE": "/a $b"}.items():
        monkeypatch.setitem(roamer.environment, name, value)
    script(roamer, "", 'echo "$N,$STORE,$MY_TOKEN,$(env | grep -c ^UNREAD=)"')
    assert "MY_TOKEN may be a secret" in roamer.cli("run", "job.sh", "--site", "far").stderr
    assert roamer.lines("out") == ["3,/a $b,,0"]
    roamer.cli("run", "job.sh", "--site", "here")
    assert roamer.lines("out") == ["3,/a $b,t,1"]


def test_a_script_has_what_a_login_at_its_site_defines(user, tmp_path):
    (home := tmp_path / "account").mkdir()
    (home / ".bash_profile").write_text('module() { echo "$2 is loaded"; }; export STORE=/theirs N=1; echo Hello; cd /')
    user.configure({"local": {"cpus": 1, "setup": f"export HOME={home}"}})
    script(user, "--export=N=2", 'module load gcc; echo "$STORE $N"; ls job.sh')
    user.cli("run", "job.sh")
    assert user.lines("out") == ["gcc is loaded", "/theirs 2", "job.sh"]


def test_the_host_and_the_padded_id_name_a_stream(roamer):
    script(roamer, "-e %N-%4j.err", "echo $SLURM_JOB_ID $SLURMD_NODENAME >&2")
    job = roamer.finish(roamer.cli("submit", "job.sh").stdout.strip()).id
    host = socket.gethostname()
    assert roamer.lines(f"{host.partition('.')[0]}-{job:0>4}.err") == [f"{job} {host}"]


def test_options_change_the_variables_too(user):
    script(
        user,
        "-c 1 --mem-per-cpu=50 -J a",
        "echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_MEM_PER_CPU $SLURM_JOB_NAME",
    )
    user.cli("run", "job.sh", "-n", "2", "--memory", "300", "--name", "$b")
    assert user.lines("out") == ["2 300 $b"]


def test_a_partition_chooses_among_sites(user):
    user.configure({"a": {"cpus": 1}, "b": {"cpus": 1, "attributes": {"Partition": "long"}}})
    script(user, "-p long -A p1", "echo $MUSTER_SITE $SLURM_JOB_PARTITION")
    warnings = [line for line in user.cli("run", "job.sh").stderr.splitlines() if "is ignored" in line]
    assert user.lines("out") == ["b long"] and len(warnings) == 1 and "--account" in warnings[0]


def test_a_stream_beside_the_folder_and_the_way_back_from_chdir(user):
    (user.folder / "run").mkdir()
    script(user, "-D run -e ../errors", 'pwd; cd "$SLURM_SUBMIT_DIR"; pwd >&2')
    user.cli("run", "job.sh")
    folder = os.path.realpath(user.folder)
    assert (user.lines("run/out"), user.lines("errors")) == ([f"{folder}/run"], [folder])


def test_an_array_waits_for_a_job_and_reads_a_file_for_each_index(user):
    script(user, "--hold", "echo first > order")
    first = user.cli("submit", "job.sh").stdout.strip()
    for index in (3, 7):
        user.write(f"data/{index}.txt", f"input {index}\n")
    script(user, f"-d afterok:{first} -a 3,7 -i data/%a.txt -o %a.out", "cat order -")
    array = user.cli("submit", "job.sh").stdout.strip()
    user.cli("release", first)
    assert user.finish(array).state == user.client.status(f"{array}.7").state == "done"
    assert (user.lines("3.out"), user.lines("7.out")) == (["first", "input 3"], ["first", "input 7"])


def test_a_script_runs_under_another_scheduler(tmp_path):
    with running_portal(tmp_path, ["near", "far"], trusted=["near", "far"]) as portal:
        near, far = portal.users.values()
        site = {"kind": "bes", "url": f"{portal.url}/bes", "staging_address": "https://127.0.0.1", "username": "far"}
        with editing(near.home) as document:
            document["sites"] = {"far": site | {"password_file": str(far.write("password", far.password))}}
        script(near, "-J it's\\''", 'cd "$SLURM_SUBMIT_DIR"; echo "$SLURM_JOB_NAME $1"; echo made > new')
        near.cli("run", "job.sh", "--", "a b")
        assert (near.lines("out"), near.lines("new")) == (["its' a b"], ["made"])
