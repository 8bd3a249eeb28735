"""The same files, given to Muster and to the testbed's real `condor_submit` and `condor_dagman`."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

import jdl
from jdl.condor import read_submit, words
from jdl.templates import OWN_ID, member
from muster_testbed.cluster import htcondor
from muster_testbed.cluster.host import LOGIN, Host
from muster_testbed.cluster.tools import PATH, call
from muster_testbed.grid import until


class Pool:
    """A folder of the pool's account, and HTCondor's commands run in it."""

    def __init__(self, cluster):
        self.login = Host(cluster.dir, LOGIN)
        self.folder = Path(tempfile.mkdtemp(dir=self.login.home))
        os.chown(self.folder, self.login.uid, self.login.uid)

    def run(self, *command):
        variables = {"PATH": f"{htcondor.BIN}:{PATH}", **htcondor.environment(self.login)}
        return call(*self.login.inside("env", "-C", self.folder, *command, as_account=True), env=variables)

    def ads(self, text):
        """Those of a description's jobs. Each after the first of its cluster lists only what differs from that."""
        (self.folder / "job.sub").write_text(text)
        self.run("condor_submit", "-dry-run", "ads", "job.sub")
        ads, first = [], {}
        for block in (self.folder / "ads").read_text().strip().split("\n\n"):
            stated = dict(line.split("=", 1) for line in block.splitlines())
            first = stated if stated["ProcId"] == "0" else first
            ads.append(jdl.parse(";".join(map("=".join, (first | stated).items()))))
        return ads


@pytest.fixture
def pool(cluster):
    pool = Pool(cluster)
    yield pool
    shutil.rmtree(pool.folder)


DESCRIPTIONS = [
    "queue 2\nexecutable = /bin/true\nqueue 2\nexecutable = /bin/true\nqueue",
    "x = echo\nexecutable = /bin/$(x)\nqueue\nx = true\nqueue",
    "Process = 5\nstep = 0.1\narguments = $(Process) $(Row) $(Step)\nqueue 2 x in (a, b)",
    "ItemIndex = 5\nProcId = 6\narguments = $(ItemIndex) $(ProcId) $(Step)\nqueue 2 x in (a, b)",
    "request_cpus = 3\nrequest_memory = 1000 * RequestCpus\nqueue",
    "request_cpus = 2\n+RequestCpus = 4\npriority = 1\n+JobPrio = 2\nqueue",
    'transfer_output_files = a\n+TransferOutput = ""\nqueue',
    '+TransferOutput = "a,b"\nenvironment = "B=2"\n+Environment = "A=\'1 2\'"\nqueue',
    'arguments = "x"\n+Arguments = "\'a b\' c"\nqueue',
    "arguments = \"'$(a)' '$(b)'\"\nqueue a,b from (\nx, 1 2\ny\t3\nz,make; ls\n)",
    "retry_until = 3\nhold = true\nqueue",
]


def test_jobs_are_as_condor_submit_makes_them(pool):
    def of_htcondor(ad):
        def text(name):
            return found if isinstance(found := ad.evaluate(name), str) else None

        outputs = text("TransferOutput")
        return (
            (ad.evaluate("ClusterId") == 1, ad.evaluate("ProcId"), text("Cmd")),
            (text("Args") or "").split() or words.arguments(f'"{text("Arguments")}"'),
            words.environment(f'"{text("Environment")}"'),
            (
                ad.evaluate("RequestCpus"),
                ad.evaluate("RequestMemory") if "RequestCpus" in str(ad["RequestMemory"]) else None,
            ),
            (
                ad.evaluate("JobPrio"),
                ad.evaluate("JobStatus") == 5,
                ad.evaluate_expression(jdl.parse_expression("JobMaxRetries ?: 0")),
            ),
            None if outputs is None else re.findall("[^,]+", outputs),
        )

    def of_muster(job):
        return (
            (job.htcondor_ad.get("ClusterId", OWN_ID) == OWN_ID, int(job.htcondor_ad["ProcId"]), job.executable),
            list(job.argv),
            job.environment,
            (job.cpu_number, job.memory),
            (job.priority, job.starts_held, job.failure_retries),
            None if job.collects_new_files else list(job.output_sandbox),
        )

    for description in DESCRIPTIONS:
        text = f"executable = /bin/echo\n{description}\n"
        body = jdl.read(text).body
        jobs = [member(run, n) for run in body.runs for n in range(run.count)] if hasattr(body, "runs") else [body]
        assert [of_muster(job.description) for job in jobs] == list(map(of_htcondor, pool.ads(text))), text


MANY_COMMANDS = """
    executable = /bin/echo
    arguments = a
    environment = A=1
    input = /etc/hosts
    output = o
    error = e
    log = l
    transfer_executable = false
    transfer_input_files = /etc/hosts
    transfer_output_files = a
    transfer_output_remaps = "a=b"
    transfer_checkpoint_files = a
    preserve_relative_paths = true
    remote_initialdir = /tmp
    max_transfer_output_mb = 1
    request_gpus = 1
    require_gpus = Capability > 1
    gpus_minimum_memory = 1
    allowed_execute_duration = 1
    allowed_job_duration = 1
    notify_user = a@example.org
    notification = always
    batch_name = b
    description = d
    max_retries = 1
    success_exit_code = 1
    checkpoint_exit_code = 2
    checkpoint_destination = file:///tmp
    periodic_hold = NumJobStarts > 1
    periodic_release = true
    periodic_remove = NumJobStarts > 2
    deferral_time = 2000000000
    deferral_window = 5
    cron_minute = 5
    concurrency_limits = a
    noop_job = true
    skip_if_dataflow = true
    kill_sig = 2
    stack_size = 1
    want_io_proxy = true
    encrypt_input_files = a
    encrypt_execute_directory = true
    transfer_plugins = a=/bin/true
    manifest = true
    container_image = docker://a
    queue
"""
OF_THE_POOL = re.compile(
    r"Condor.*|Cumulative.*|Committed.*|Num.*|Remote(Sys|User|Wall).*|.*Size(MB)?|.*Suspension.*|Stream.*|Exit.*|.*Type"
    r"|ClusterId|ProcId|Owner|QDate|CurrentHosts|DiskUsage|EnteredCurrentStatus|FileSystemDomain|JobLeaseDuration"
    r"|JobSubmit.*|LeaveJobInQueue|ScheddInterval|HoldReason.*"
)
"""Its accounts and its own workings. They change nothing that a job does."""


def test_no_attribute_that_a_command_sets_is_taken_for_a_label(pool):
    (ad,) = pool.ads(MANY_COMMANDS)
    names = [name for name in ad if not OF_THE_POOL.fullmatch(name) or name == "StackSize"]
    labels = []
    for name in names:
        try:
            job = read_submit(f"executable = x\n+{name} = 12345678901", "job.sub", jdl.Setting()).body.description
        except jdl.JDLError as error:
            assert f"+{name}" in error.message
        else:
            labels += [name] if job.attributes.get(name.lower()) and name not in ("Requirements", "Rank") else []
    assert len(names) > 50 and labels == []


NODE = """
    executable = report.sh
    Mine = file
    arguments = "$(Run:) $(JOB) $(Mine) $$([DAGNodeName]) $$(OpSys) $$(Cpus) $$(Absent:none) $$([ProcId + 1])"
    environment = "TMPDIR=/elsewhere TF_NUM_THREADS=7"
    should_transfer_files = YES
    output = $(DAG_NODE_NAME).txt
    queue
"""
REPORT = """#!/bin/sh
echo "$@"
env | grep -E '^(.*(THREAD|CORES|PROCS|CPU_COUNT|ITERATIONS|_CACHEDIR)|TE?MP|BATCH|_CONDOR_(SCR|JOB_[AI]|MACH))' |
    sed "s,$PWD,.," | sort
grep -E '^(ProcId|DAGNodeName|RequestCpus|NumJobStarts) ' .job.ad | sort
grep -E '^(Cpus|OpSys) ' .machine.ad | sort
"""
DAG = """
    CONFIG dag.config
    JOB a node.sub
    VARS a Job="7" Run="part.$(Job).txt"
    JOB b node.sub
    VARS b Job="x$(JOB)" Run="$(job).$(Mine)" Mine="early"
    JOB c node.sub
    VARS c APPEND Run="$(JOB)" Mine="$(Mine)+"
    JOB d own.sub
    VARS d Run="$(JOB)"
"""


def test_a_dags_jobs_see_what_they_do_under_dagman(pool, user):
    files = {"node.sub": NODE, "own.sub": f"Job = own{NODE}", "report.sh": REPORT, "a.dag": DAG}
    files["dag.config"] = "DAGMAN_USE_STRICT = 0\nDAGMAN_USER_LOG_SCAN_INTERVAL = 1\n"
    for name, text in files.items():
        for folder in (pool.folder, user.folder):
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
    pool.run("condor_submit_dag", "a.dag")
    user.cli("run", "a.dag")
    until(lambda: not htcondor.jobs(pool.login), timeout=120)
    for node in "abcd":
        assert user.lines(f"{node}.txt") == (pool.folder / f"{node}.txt").read_text().splitlines()
    assert user.lines("a.txt")[0] == "part.7.txt 7 file a LINUX 1 none 1"
