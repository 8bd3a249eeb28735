"""The same scripts, given to Muster and to the testbed's real `sbatch`."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

import jdl
from jdl.groups import Sweep
from muster_testbed.cluster import slurm
from muster_testbed.cluster.host import LOGIN, Host
from muster_testbed.cluster.tools import PATH
from muster_testbed.grid import until


class Case(NamedTuple):
    script: str
    makes: set[str]
    """The files that sbatch is to leave, with ID for the job's id."""
    inputs: dict[str, str] = {}  # noqa: RUF012 - it is only read
    folders: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    fails: bool = False


SLURMS_OWN = re.compile(r"^slurmstepd.*\n", re.MULTILINE)
"""Slurm sometimes complains of a script that ends as soon as it is signalled."""
VARIABLES = {"SAMPLES": "4", "LABEL": "two words; $HOME"}
CASES = {
    "serial": Case(
        """\
        #!/bin/bash -l
        # A first job: one core for five minutes.
        #SBATCH -J first
        #SBATCH -N 1 -n 1
        #SBATCH -t 0-00:05      # D-HH:MM
        #SBATCH --mem=100MB
        ##SBATCH --qos=debug
        #SBATCH --no-requeue

        cd "$SLURM_SUBMIT_DIR" || exit
        echo "$SLURM_JOB_NAME has $SLURM_NTASKS task on $SLURM_JOB_NUM_NODES node, and $SLURM_MEM_PER_NODE MB"
        sort words.txt | tee sorted.txt
        echo "a warning" >&2
        """,
        {"slurm-ID.out", "sorted.txt"},
        {"words.txt": "pear\nfig\n"},
    ),
    "threads": Case(
        """\
        #!/usr/bin/env bash
        #SBATCH --job-name="two threads"
        #SBATCH --cpus-per-task 2
        #SBATCH --mem-per-cpu=64M
        #SBATCH --time=10
        #SBATCH --output=%x.%6j.out
        #SBATCH --mail-type=NONE
        export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
        echo "$OMP_NUM_THREADS threads of $SLURM_CPUS_ON_NODE, $SLURM_MEM_PER_CPU MB each, ${SLURM_NTASKS-no} tasks"
        """,
        {"two threads.ID.out"},
    ),
    "stepped-array": Case(
        """\
        #!/bin/bash
        #SBATCH --job-name=scan
        #SBATCH --array=2-10:4%2
        #SBATCH --output=logs/%x_%A_%3a.out
        #SBATCH --error=logs/%x_%A_%3a.err
        echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT: $SLURM_ARRAY_TASK_MIN-$SLURM_ARRAY_TASK_MAX"
        mkdir -p "runs/$SLURM_ARRAY_TASK_ID"
        seq "$SLURM_ARRAY_TASK_ID" $((SLURM_ARRAY_TASK_ID + SLURM_ARRAY_TASK_STEP - 1)) > "runs/$SLURM_ARRAY_TASK_ID/n"
        """,
        {f"logs/scan_ID_{n:03}.{end}" for n in (2, 6, 10) for end in ("out", "err")}
        | {f"runs/{n}/n" for n in (2, 6, 10)},
        folders=("logs",),
    ),
    "array-over-a-list": Case(
        """\
        #!/bin/sh
        #SBATCH -a 1,3-4
        name=$(sed -n "${SLURM_ARRAY_TASK_ID}p" data/samples.txt)
        echo "sample $name"
        echo "$name" | tr a-z A-Z > "$name.result"
        """,
        {"slurm-ID_1.out", "slurm-ID_3.out", "slurm-ID_4.out", "ant.result", "cat.result", "dog.result"},
        {"data/samples.txt": "ant\nbee\ncat\ndog\n"},
    ),
    "python": Case(
        """\
        #!/usr/bin/python3
        #SBATCH -c2
        #SBATCH -o pool-%j.txt
        import os
        import sys
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(workers := int(os.environ["SLURM_CPUS_PER_TASK"])) as pool:
            print(workers, list(pool.map(abs, range(-int(os.environ["SAMPLES"]), 0))), sys.argv[1:])
        """,
        {"pool-ID.txt"},
        arguments=("--seed", "a b", "$c"),
    ),
    "node-scratch": Case(
        """\
        #!/bin/bash
        #SBATCH --time=00:02:00
        #SBATCH --output=/dev/null
        set -euo pipefail
        work=$(mktemp -d "${TMPDIR:-/tmp}/$USER-$SLURM_JOB_ID-XXXX")
        trap 'rm -rf "$work"' EXIT
        cp "$SLURM_SUBMIT_DIR/model.in" "$work"
        cd "$work"
        rev model.in > model.out
        echo "unseen"
        mkdir "$SLURM_SUBMIT_DIR/results"
        cp model.out "$SLURM_SUBMIT_DIR/results/$SLURM_JOBID.out"
        """,
        {"results/ID.out"},
        {"model.in": "stressed\n"},
    ),
    "folder-and-stdin": Case(
        """\
        #!/bin/bash
        #SBATCH --chdir=case1
        #SBATCH --input=numbers.txt
        #SBATCH --output=total.txt
        total=0
        while read -r number; do total=$((total + number)); done
        echo "$total"
        touch finished
        """,
        {"case1/total.txt", "case1/finished"},
        {"case1/numbers.txt": "1\n2\n39\n"},
    ),
    "variables": Case(
        """\
        #!/bin/bash
        #SBATCH --export=ALL,METHOD=fast,SAMPLES=6
        #SBATCH --partition=main
        #SBATCH --account=physics
        #SBATCH -e complaints.txt
        echo "$METHOD, $SAMPLES, $LABEL, for $SLURM_JOB_ACCOUNT: $# arguments, $1"
        """,
        {"slurm-ID.out", "complaints.txt"},
        arguments=("in put", "2"),
    ),
    "clean-environment": Case(
        """\
        #!/bin/bash
        #SBATCH --export=NONE
        #SBATCH --dependency=singleton
        #SBATCH --job-name=clean
        echo "${SAMPLES-no samples} in $ENVIRONMENT"
        #SBATCH --output=too-late.txt
        """,
        {"slurm-ID.out"},
    ),
    "tasks-on-a-node": Case(
        """\
        #!/bin/bash
        #SBATCH --nodes=1
        #SBATCH --ntasks-per-node=2
        #SBATCH --output=%x.out
        for task in $(seq "$SLURM_NTASKS"); do
            echo "$task of $SLURM_TASKS_PER_NODE, $SLURM_NPROCS, $SLURM_JOB_CPUS_PER_NODE" > "part$task" &
        done
        wait
        cat part*
        """,
        {"job.sh.out", "part1", "part2"},
    ),
    "warned-of-the-time-limit": Case(
        """\
        #!/bin/bash
        #SBATCH --time=2
        #SBATCH --signal=B:SIGUSR1@115
        #SBATCH --requeue
        sleep 100 &
        trap 'kill -0 $! && echo "saved, restarts: ${SLURM_RESTART_COUNT:-0}" > state; kill $!; exit 0' USR1
        wait
        """,
        {"slurm-ID.out", "state"},
    ),
    "tidy": Case(
        """\
        #!/bin/bash
        #SBATCH --comment="keeps the folder clean"
        echo "finished"
        mkdir -p archive
        mv "slurm-$SLURM_JOB_ID.out" archive/log.txt
        """,
        {"archive/log.txt"},
    ),
    "failure": Case(
        """\
        #!/bin/bash -e
        #SBATCH -o run.out -e run.err
        echo "step 1" | tee partial.txt
        echo "no convergence" >&2
        (exit 3)
        echo "step 2"
        """,
        {"run.out", "run.err", "partial.txt"},
        fails=True,
    ),
}


class Account:
    """The testbed's account on the login host, with a folder that Slurm's nodes and the tests both have."""

    def __init__(self, cluster):
        self.login = Host(cluster.dir, LOGIN)
        self.folder = Path(tempfile.mkdtemp(dir=cluster.shared))

    def take(self):
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, self.login.uid, self.login.uid)

    def run(self, folder, *command):
        variables = {"PATH": f"{slurm.BIN}:{PATH}", "USER": "muster", "HOME": str(self.login.home)}
        variables |= slurm.environment(self.login)
        command = self.login.inside("env", "-C", folder, *command, as_account=True)
        return subprocess.run(command, env=variables | VARIABLES, capture_output=True, text=True, timeout=30)


@pytest.fixture
def account(cluster):
    account = Account(cluster)
    yield account
    account.run("/", "scancel", "--me")
    shutil.rmtree(account.folder)


def lay_out(folder, case):
    for name in case.folders:
        (folder / name).mkdir(parents=True)
    for name, text in {"job.sh": dedent(case.script), **case.inputs}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def made(folder, case, job):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    new = {name: path.read_text() for name, path in files.items() if name not in {"job.sh", *case.inputs}}
    with_id = re.compile(rf"(?:^|(?<=slurm-)|(?<=pool-)|(?<=scan_)|(?<=threads\.)|(?<=results/))0*{job}(?=[._])")
    return {with_id.sub("ID", name): SLURMS_OWN.sub("", text) for name, text in new.items()}


def submit(user, folder, case, site):
    user.folder = folder
    inputs = [word for name in case.inputs if "--input" not in case.script for word in ("--input", name)]
    arguments = ["--", *case.arguments] if case.arguments else []
    return user.cli("submit", "job.sh", "--site", site, *inputs, *arguments).stdout.strip()


def test_scripts_leave_the_same_files_under_sbatch_and_at_two_kinds_of_site(cluster, account, user, tmp_path):
    """Slurm's nodes have the folder of the submission, and the ssh host has not."""
    tops = {"sbatch": account.folder / "sbatch", "slurm": account.folder / "muster", "alpha": tmp_path / "laptop"}
    for name, case in CASES.items():
        for top in tops.values():
            lay_out(top / name, case)
    account.take()
    ids = {}
    for name, case in sorted(CASES.items(), key=lambda each: "signal" not in each[1].script):  # It takes longest.
        # Muster's pilots will fill `main`.
        partition = [] if "--partition" in case.script else ["--partition=other"]
        queued = account.run(tops["sbatch"] / name, "sbatch", "--parsable", *partition, "job.sh", *case.arguments)
        assert queued.returncode == 0, queued.stderr
        ids["sbatch", name] = queued.stdout.strip()

    user.configure({site: cluster.sites()[site] | {"attributes": {"Partition": "main"}} for site in ("slurm", "alpha")})
    user.environment |= VARIABLES
    for site in ("slurm", "alpha"):
        ids |= {(site, name): submit(user, tops[site] / name, case, site) for name, case in CASES.items()}
    ended = {(site, name): user.finish(job) for (site, name), job in ids.items() if site != "sbatch"}
    by_sbatch = ",".join(ids["sbatch", name] for name in CASES)
    until(lambda: not account.run("/", "squeue", "-h", "-j", by_sbatch).stdout, timeout=90)

    for name, case in CASES.items():
        expected = made(tops["sbatch"] / name, case, ids["sbatch", name])
        assert expected.keys() == case.makes, name
        for site in ("slurm", "alpha"):
            assert ended[site, name].state == ("failed" if case.fails else "done"), (
                site,
                name,
                ended[site, name].reason,
            )
            assert made(tops[site] / name, case, ids[site, name]) == expected, (site, name)
    owners = {site: (tops[site] / "serial/sorted.txt").stat().st_uid for site in ("slurm", "alpha")}
    assert owners == {"slurm": account.login.uid, "alpha": os.getuid()}  # Written in place, and delivered.


def test_a_script_for_two_nodes_has_the_variables_of_sbatch(cluster, account, user):
    names = "NNODES|JOB_NUM_NODES|NTASKS|NPROCS|[A-Z_]*_PER_[A-Z]*|CPUS_ON_NODE|NODEID|PROCID|JOB_PARTITION|JOB_USER"
    script = f"#!/bin/sh\n#SBATCH -N2 --ntasks-per-node=2 --mem=100 -o $1\nenv | grep -E '^SLURM_({names})=' | sort\n"
    script += 'scontrol show hostnames "$SLURM_JOB_NODELIST" | wc -l\n'
    for name in ("sbatch", "muster"):
        (account.folder / f"{name}.sh").write_text(script.replace("$1", name))
    account.take()
    assert account.run(account.folder, "sbatch", "--wait", "-p", "main", "sbatch.sh").returncode == 0
    user.configure({"slurm": cluster.sites()["slurm"]})
    user.folder = account.folder
    user.cli("run", "muster.sh")
    assert user.lines("muster") == user.lines("sbatch") and "SLURM_TASKS_PER_NODE=2(x2)" in user.lines("muster")


def test_a_script_that_ran_without_files_that_it_names_says_so(cluster, user):
    user.configure({"alpha": cluster.sites()["alpha"], "local": {"cpus": 1}})
    for name in ("list", "sent", "remark", "made", "old"):
        user.write(name, "a")
    (user.folder / "results").mkdir()
    user.write("job.sh", "#!/bin/sh\n#SBATCH -o log\n# remark\ncat list sent > results/r\ntouch made\necho b > old\n")

    def reason(site):
        return user.finish(user.cli("submit", "job.sh", "--site", site, "--input", "sent").stdout.strip()).reason

    assert "in a scratch folder at alpha, without list, results; send" in reason("alpha")
    assert "without" not in reason("local")


def test_the_sites_own_path_outranks_the_submitters(cluster, user):
    user.configure({"alpha": cluster.sites()["alpha"]})
    user.environment |= {"SCRATCH": "/mine", "N": "3"}
    user.write("job.sh", "#!/bin/sh\n#SBATCH -o seen\necho $SCRATCH $N\n")
    (profile := cluster.home("alpha") / ".bash_profile").write_text("export SCRATCH=/theirs N=1\n")
    try:
        user.cli("run", "job.sh")
    finally:
        profile.unlink()
    assert user.lines("seen") == ["/theirs 3"]


def test_a_slurm_site_says_what_its_pilots_have(cluster, user):
    plain = {name: value for name, value in cluster.sites()["slurm"].items() if name != "queue"}
    user.configure({"a": plain, "b": plain | {"queue": "other", "account": "p1", "directives": ["-q high"]}})
    user.write("job.sh", "#!/bin/sh\n#SBATCH -p short -o site\necho $MUSTER_SITE\n")
    assert "ignored" not in user.cli("run", "job.sh").stderr and user.lines("site") == ["a"]
    ads = {ad["Name"]: [ad.get(name) for name in ("Partition", "Account", "QOS")] for ad in user.json("resources")}
    assert ads == {"a": ["short", None, None], "b": ["other", "p1", "high"]}


@pytest.mark.parametrize("site", ["slurm", "alpha"])
def test_mpirun_starts_one_world_on_one_node(cluster, user, site):
    user.configure({site: cluster.sites()[site]})
    launchers = {"mpich": "mpiexec", "openmpi": "mpirun.openmpi"}
    lines = [f"{launcher} -n $SLURM_NTASKS {cluster.program(mpi)} 0 | tail -1" for mpi, launcher in launchers.items()]
    user.write("job.sh", "\n".join(["#!/bin/bash", "#SBATCH -n 2 -t 1 -o sums", *lines]))
    user.cli("run", "job.sh")
    assert user.lines("sums") == ["sum 3", "sum 3"]


DIRECTIVES = [
    *("-J a -t 5", "-Ja", "-J=a", "--job-name a", "--job-name = a", '--job-name="a b" # c', "-J a#b", '-J "a#b"'),
    *(r"-J a\#b", r"-J a\ b", r'-J "a\"b"', r"-J 'a\b'", '-J "a b', "-J a b", "--job=a", "--tim=5", "-J $USER"),
    *("-time=5", "--TIME=5", "-HJa", "--requeue=1", "--no-requeue --requeue", "--requeue --no-requeue", "--nice 5"),
    *(f"-t {each}" for each in ("0:30", "1:01", "1-2", "1-2:3", "1-2:3:4", "90:90:90", "0", "-1", "2h", "1.5", "1::")),
    *(f"--mem={each}" for each in ("1G", "1gb", "1GiB", "1.5G", "1500K", "100B", "0", "1G --mem-per-cpu=1G")),
    *(
        "-n 0",
        "-c 0",
        "-N 1-2",
        "-N 2",
        "-N 2 -n 1",
        "-N2 --ntasks-per-node=2",
        "--tasks-per-node=2",
        "-n +2",
        "-n 2.0",
    ),
    *("-a 1-5:2%2", "-a 5-1", "-a 1,1,2", "-a [1-3]", "-a 1-3%0", "-a 1,", "-a 1-3, 5", "--mail-type=bogus"),
    *("-J a\n  #SBATCH -J b", "-J a\n  # c\n\n#SBATCH-Jb", "-J a\n:\n#SBATCH -J b", "-J a\n#sbatch -J b", "--mpi=pmix"),
]


def test_directives_are_read_as_sbatch_reads_them(account):
    def of_slurm():
        queued = account.run(account.folder, "sbatch", "--hold", "--parsable", "-p", "main", "job.sh")
        if queued.returncode:
            return None
        job = queued.stdout.strip()
        shown = account.run("/", "scontrol", "show", "job", job).stdout
        stated = dict(re.findall(r"(\w+)=(\S*)", shown))
        limit = [int(each) for each in re.findall("[0-9]+", stated["TimeLimit"])]
        seconds = sum(each * unit for each, unit in zip(reversed(limit), (1, 60, 3600, 86400), strict=False))
        size = stated.get("MinMemoryNode", "0")
        memory = int(size.rstrip("MG")) << (10 * size.endswith("G"))
        tasks = account.run("/", "squeue", "-hr", "-j", job, "-o", "%K").stdout.replace("N/A", "").split()
        return (
            (re.search("JobName=(.*)", shown)[1], seconds, memory, stated["Requeue"] == "1"),
            (int(stated["NumNodes"].partition("-")[0]), int(stated["NumCPUs"])),
            (sorted(tasks), int(stated.get("ArrayTaskThrottle", 0))),
        )

    def of_muster():
        try:
            document = jdl.read_file(account.folder / "job.sh", jdl.Setting(environment={}))
        except jdl.JDLError:
            return None
        job, body = next(document.samples()).description, document.body
        return (
            (job.name, job.wall_time or 0, job.memory or 0, job.retry_count > 0),
            (job.hosts or 1, job.cpus),
            ([*map(body.key, range(body.size))], body.max_running) if isinstance(body, Sweep) else ([], 0),
        )

    ours, theirs = {}, {}
    for directive in DIRECTIVES:
        (account.folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {directive}\ntrue\n")
        account.take()
        ours[directive], theirs[directive] = of_muster(), of_slurm()
    assert ours == theirs
