"""`srun` and `mpirun` in jobs, at the `local` site `here` and the ssh host `far`, which have two CPUs each."""

import json
import socket
import ssl
import sys
from contextlib import suppress

import pytest

from muster.security.self_signed import job_key
from muster_testbed.cluster.mpi import SOURCE
from muster_testbed.grid import until
from tests.support.harness import alive, require_mpi, stopped

HOST = socket.gethostname()


def run(user, directives, body, *options, code=0):
    user.write("job.sh", f"#!/bin/bash\n#SBATCH -o out -t 2 {directives}\n{body}\n")
    user.cli("run", "job.sh", *options, code=code)
    return user.lines("out")


def test_steps_use_the_slots_of_every_part(roamer):
    body = """
        greet() { echo "$WORD $SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID.$SLURM_LOCALID step $SLURM_STEP_ID"; }
        export -f greet; export WORD=$'caf\\xc3\\xa9'
        srun -l bash -c greet | sort
        srun --ntasks-per-node=1 printenv MUSTER_SITE | sort
        srun -n2 -N1 --export=WORD=other -o 'logs/%s-%2t' sh -c 'echo $WORD $(env | grep -c greet) $MUSTER_CPUS'
        cat logs/2-0[01]
        seq 200000 | srun sh -c '[ $SLURM_PROCID = 1 ] || wc -l'
        echo only | srun -l -i 3 cat
        srun -n3 sh -c 'exit $((SLURM_PROCID == 1 ? 7 : 0))'; echo "code $?"
        srun -K sh -c '[ $SLURM_PROCID != 2 ] || kill -9 $$; sleep 100'; echo "code $?"
        srun -n5 true
    """
    assert run(roamer, "-n4", body, code=1) == [
        *(f"{rank}: café {rank}/4 {rank // 2}.{rank % 2} step 0" for rank in range(4)),
        *("far", "here", "other 0 1", "other 0 1", "200000", "200000", "200000", "3: only"),
        *(f"srun: error: {HOST}: task 1: Exited with exit code 7", "code 7"),
        *(f"srun: error: {HOST}: task 2: Killed", "code 137"),
        "srun: error: the step asks for 5 tasks of 1 CPU, and the job has 4 CPUs on 2 nodes; ask for less",
    ]


def test_steps_at_once_share_the_slots(roamer):
    body = """
        mkfifo $MARKS.gate; : > $MARKS
        for each in 1 2 3 4 5 6; do
            srun -n1 --exclusive sh -c "echo \\$MUSTER_SITE >> $MARKS; read go < $MARKS.gate" &
        done
        until [ "$(cat $MARKS | wc -l)" = 4 ]; do sleep 0.05; done
        srun -n1 --immediate=0 true
        srun -n4 --overlap true && sort $MARKS
        exec 9<>$MARKS.gate; seq 6 >&9; wait; wc -l < $MARKS
        srun sh -c "echo >> $MARKS; exec sleep 1000" &
        until [ "$(cat $MARKS | wc -l)" = 10 ]; do sleep 0.05; done
        disown; kill -9 $!; srun true && echo free again
    """
    busy = "srun: error: the job's other steps have the slots; wait for them, or add --overlap"
    lines = run(roamer, f"-n4 --export=MARKS={roamer.folder}/marks", body)
    assert lines == [busy, "far", "far", "here", "here", "6", "free again"]


@pytest.mark.parametrize("site", ["here", "far"])
def test_any_job_has_an_srun(roamer, site):
    code = "import subprocess; subprocess.run('srun -n2 -l printenv SLURM_PROCID'.split(), check=True)"
    printed = roamer.cli("run", "-n", "2", "--site", site, "--", sys.executable, "-c", code).stdout
    assert sorted(printed.splitlines()) == ["0: 0", "1: 1"]
    alone = roamer.cli("run", "-n", "2", "--site", site, "--", "/usr/bin/srun", "printenv", "MUSTER_CPUS").stdout
    assert alone == "2\n"


def test_another_srun_on_the_path_is_not_the_one_that_runs(roamer):
    roamer.write("steps.sh", "srun echo from a file\n")
    roamer.write("module/srun", "#!/bin/sh\necho queued\n").chmod(0o755)
    body = "PATH=$PWD/module:$PATH; bash steps.sh; /opt/slurm/23.02/bin/srun echo by its path"
    assert run(roamer, "", body, "--site", "here") == ["from a file", "by its path"]


@pytest.mark.parametrize("suffix", ["", ".openmpi"])
def test_a_program_that_the_script_builds_is_one_world(roamer, suffix):
    require_mpi()
    roamer.write("sum.c", SOURCE.read_text())
    body = f"""
        mpicc{suffix} sum.c -o sum
        for launcher in srun "srun -n1" mpirun{suffix} "mpiexec{suffix} -n 3"; do $launcher ./sum 2>&1 | grep ^sum; done
        rm sum
    """
    assert run(roamer, "-n4", body, "--input", "sum.c") == ["sum 10", "sum 1", "sum 10", "sum 6"]
    assert not (roamer.folder / "sum").exists()


def test_a_world_ends_when_a_rank_fails(roamer):
    require_mpi()
    roamer.write(
        "ranks.py",
        "from mpi4py import MPI\nMPI.COMM_WORLD.rank == 3 and MPI.COMM_WORLD.Abort(5)\nMPI.COMM_WORLD.barrier()",
    )
    body = f"""
        srun {sys.executable} ranks.py 2>/dev/null; echo $?
        srun sh -c '[ $SLURM_PROCID = 2 ] || exec {sys.executable} ranks.py'
    """
    lines = run(roamer, "-n4", body, "--input", "ranks.py", code=1)
    assert lines == ["5", "srun: error: task 2 has ended, and the others wait for it in MPI"]


def test_signals_reach_the_tasks(roamer):
    """One is the script's own, for an srun in the background. The other is the warning of the time limit."""
    body = f"""
        cd {roamer.folder}; : > ready
        srun sh -c 'trap "echo told; exit 4" USR1; echo >> ready; sleep 100 & wait' 2>/dev/null &
        until [ $(wc -l < ready) = 4 ]; do sleep 0.05; done
        kill -USR1 $!; wait $!; echo $?
        srun sh -c 'trap "echo warned; exit" USR2; echo >> ready; sleep 100 & wait' 2>/dev/null
        echo the script goes on
    """
    roamer.write("job.sh", f"#!/bin/bash -l\n#SBATCH -n4 -o out -t 10 --signal=USR2@120\n{body}")
    job = roamer.cli("submit", "job.sh").stdout.strip()
    roamer.lines("ready", 8)
    roamer.cli("modify", job, "WallTime=121")
    roamer.finish(job)
    assert roamer.lines("out") == [*["told"] * 4, "4", *["warned"] * 4, "the script goes on"]


def test_tasks_are_suspended_and_cancelled_with_the_job_and_closed_to_others(roamer):
    body = f"cp $MUSTER_SLOTS {roamer.folder}/slots\nsrun sh -c 'echo $$ >> {roamer.folder}/pids; exec sleep 100'"
    roamer.write("job.sh", f"#!/bin/sh\n#SBATCH -n4\n{body}")
    job = roamer.cli("submit", "job.sh").stdout.strip()
    tasks = list(map(int, roamer.lines("pids", 4)))

    other = json.loads((roamer.folder / "slots").read_text())["shares"][1]
    for key in ("", job_key()):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if key:
            context.load_cert_chain(roamer.write("key.pem", key))
        plain = socket.create_connection((other["address"], other["port"]), timeout=30)
        with plain, suppress(ssl.SSLError, ConnectionError), context.wrap_socket(plain) as caller:
            assert caller.recv(1) == b""

    roamer.cli("suspend", job)
    until(lambda: all(map(stopped, tasks)))
    roamer.cli("resume", job)
    until(lambda: not any(map(stopped, tasks)))
    roamer.cli("cancel", job)
    until(lambda: not any(map(alive, tasks)))


def test_a_task_on_another_part_is_held_to_the_jobs_memory(roamer):
    hog = f"{sys.executable} -c 'import time; kept = b\"x\" * 300_000_000; time.sleep(100)'"
    roamer.write("job.sh", f"#!/bin/sh\n#SBATCH -n4 --mem-per-cpu=50\nsrun -n1 -r1 {hog}")
    assert "over its Memory of 100 MB" in roamer.finish(roamer.cli("submit", "job.sh").stdout.strip()).reason
