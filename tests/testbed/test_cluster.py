"""The testbed's cluster is what it claims to be, seen with plain ssh and the batch systems' own commands."""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from muster_testbed.cluster import ClusterError, conda_mpis, missing
from muster_testbed.cluster.host import ADDRESSES
from muster_testbed.grid import until
from tests.support.harness import alive, require, temporary_cluster

pytestmark = pytest.mark.xdist_group("testbed")


@pytest.fixture(scope="module")
def cluster():
    with temporary_cluster() as cluster:
        yield cluster


def cli(folder, *arguments):
    command = [sys.executable, "-m", "muster", "testbed", *arguments, "--dir", folder]
    return subprocess.run(command, capture_output=True, text=True)


def reaches(cluster, source, target):
    return cluster.run(source, f"nc -nz -w 1 {ADDRESSES[target]} 22", check=False).returncode == 0


def two_ranks(cluster, site, flavour):
    settings = cluster.sites()[site]
    launch = {
        "mpich": f"FI_PROVIDER=tcp FI_TCP_IFACE=lo {settings['mpi'][0]}/mpiexec -launcher fork -localhost 127.0.0.1",
        "openmpi": f"{settings['mpi'][1]}/mpiexec --oversubscribe --mca btl self,vader",
    }[flavour]
    return f"{settings['setup']}; MUSTER_SITE={site} {launch} -n 2 {cluster.program(flavour)}"


def test_up_prints_the_sites_of_a_running_cluster(cluster):
    assert tomllib.loads(cli(cluster.dir, "up").stdout) == {"sites": cluster.sites()}
    report = json.loads(cli(cluster.dir, "status", "--json").stdout)
    assert report["up"] and all(report["batch"].values()) and all(report["ssh"].values())
    assert cluster.user_processes() == {}


def test_slurm_runs_jobs_for_the_account_and_for_the_caller(cluster):
    assert cluster.run("login", "srun -p other -N 2 id -un").stdout.split() == ["muster"] * 2
    output = cluster.dir / "direct.out"
    subprocess.run(["sbatch", "-o", output, "--wrap", "id -u"], env=cluster.batch_environment(), check=True)
    until(lambda: output.exists() and output.read_text() == "0\n")


def test_slurm_kills_a_job_that_is_over_its_memory(cluster):
    hog = "python3 -c 'import time; held = b\"x\" * 200_000_000; time.sleep({})'"
    killed = cluster.run("login", f"srun {hog.format(60)}", check=False)
    assert killed.returncode and "Exceeded job memory limit" in killed.stderr
    cluster.run("login", f"srun --mem=300 {hog.format(2)}")


def test_slurm_charges_a_whole_node_of_an_exclusive_partition(cluster):
    script = "for p in main whole whole16; do srun -p $p -n 1 sh -c 'squeue -h -j $SLURM_JOB_ID -o %C'; done"
    assert cluster.run("login", script).stdout.split() == ["1", "128", "16"]


def test_slurm_names_only_the_gpus_that_a_job_asked_for(cluster):
    script = "for n in 0 1 2; do srun -p gpu --gres=gpu:$n sh -c 'echo ${CUDA_VISIBLE_DEVICES-none}'; done"
    assert cluster.run("login", script).stdout.split() == ["none", "0", "0,1"]


def test_a_job_whose_end_the_controller_forgot_is_not_counted(cluster):
    state = cluster.dir / "hosts/login/slurm/state/job_state"

    def listed():
        return cluster.run("login", "squeue -h -t running -n ends,stays -o %j", check=False).stdout.split()

    script = "until [ -e ~/$SLURM_JOB_NAME.go ]; do sleep 0.1; done"
    try:
        for name in ("ends", "stays"):
            cluster.run("login", f"sbatch -J {name} -o /dev/null --wrap '{script}'")
        until(lambda: len(listed()) == 2)
        cluster.run("login", "sbatch -J witness -o /dev/null --wrap true")
        until(lambda: b"witness" in state.read_bytes())  # So the state that was saved has both running.
        before = state.read_bytes()
        cluster.run("login", "touch ends.go")
        until(lambda: listed() == ["stays"])
        with cluster.slurm_controller_killed():
            state.write_bytes(before)
        until(lambda: len(listed()) == 2)
        counted = " ".join(cluster.batch_jobs())
        assert "(stays)" in counted and "(ends)" not in counted
        assert cluster.cancel_forgotten_jobs() == 1
        until(lambda: listed() == ["stays"])
    finally:
        cluster.run("login", "rm -f ends.go; for name in ends stays witness; do scancel -n $name; done")
        until(lambda: not cluster.run("login", "squeue -h").stdout)


def test_slurms_default_partition_is_short(cluster):
    assert cluster.run("login", "srun sh -c 'squeue -h -j $SLURM_JOB_ID -o \"%P %l\"'").stdout == "short 10:00\n"


@pytest.mark.parametrize(("flavour", "plugin"), [("mpich", "pmi2"), ("openmpi", "pmix")])
def test_srun_starts_one_world_on_two_nodes(cluster, flavour, plugin):
    script = f"{cluster.sites()['slurm']['setup']}; srun --mpi={plugin} -N 2 -n 4 {cluster.program(flavour)}"
    assert cluster.run("login", script).stdout.splitlines()[-1] == "sum 10"


def test_one_host_has_slurm_only_from_a_module_in_a_login_shell(cluster):
    assert cluster.run("campus", "command -v module ml sbatch", check=False).stdout == ""
    script = "command -v sbatch; ml GCC; module load slurm; srun printenv CC SLURM_JOB_PARTITION"
    assert cluster.run("campus", f"bash -lc '{script}'").stdout.split() == ["gcc", "batch"]


@pytest.mark.parametrize(("host", "refuses"), [("narrow", True), ("alpha", False)])
def test_one_host_refuses_a_second_session_on_a_connection(cluster, host, refuses):
    ssh = ["ssh", "-F", cluster.ssh_config, "-S", cluster.dir / "control"]
    with subprocess.Popen([*ssh, "-M", host, "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        second = subprocess.run([*ssh, host, "true"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ("Session open refused" in second.stderr) == refuses


def test_grid_engine_limits_memory_and_counts_gpus(cluster):
    def qsub(options, script):
        return cluster.run("gridengine", f"echo '{script}' | qsub -terse -S /bin/sh -j y {options}").stdout.strip()

    first = qsub("-o share -pe smp 2 -l h_vmem=500M,gpu=2", "echo $NSLOTS $(ulimit -v); exec sleep 600")
    second, third = qsub("-l gpu=1", "true"), qsub("-o /no/such/file", "true")
    states = {first: "r", second: "qw", third: "Eqw"}
    until(lambda: {line.split()[3]: line.split()[-1] for line in cluster.batch_jobs() if "Grid" in line} == states)
    assert until(lambda: cluster.run("gridengine", "cat share").stdout) == "2 1024000\n"
    cluster.run("gridengine", "qdel -u muster")
    until(lambda: not cluster.user_processes())


@pytest.mark.parametrize("name", conda_mpis.PACKAGES)
def test_the_account_can_use_each_mpi_of_the_cache(cluster, name):
    require(not conda_mpis.missing(name), conda_mpis.missing(name))
    mpi = conda_mpis.get(name)
    assert cluster.run("alpha", f"{mpi.setup}; mpiexec -n 2 {mpi.program}").stdout.splitlines()[-1] == "sum 3"
    assert (mpi.prefix / "bin/prted").exists() == (name == "openmpi5")


def test_htcondor_runs_two_jobs_of_two_cpus_at_once(cluster):
    job = "executable = /bin/sleep\narguments = 600\nrequest_cpus = 2\nqueue 2"
    cluster.run("login", f"echo '{job}' | condor_submit")
    until(lambda: sum(command.endswith(" 600") for command in cluster.user_processes().values()) == 2)
    cluster.run("login", "condor_rm -all")
    until(lambda: not cluster.user_processes())


def test_hosts_share_no_files_and_have_no_way_out(cluster):
    for host in ADDRESSES:
        script = "hostname; ip route show default; for d in ~ /tmp /var/tmp /dev/shm; do mkdir $d/mark || exit; done"
        assert cluster.run(host, script).stdout == f"{host}\n"
    assert cluster.run("alpha", f"ls {cluster.sites()['beta']['mpi'][0]}", check=False).returncode


def test_sftp_works(cluster):
    for host in ("login", "fortress"):
        command = ["sftp", "-F", cluster.ssh_config, "-b", "-", host]
        subprocess.run(command, input=f"put {__file__} sent", text=True, check=True)
        assert cluster.run(host, "cat sent").stdout == Path(__file__).read_text()


def test_the_fortress_has_a_firewall_and_a_bare_python(cluster):
    assert reaches(cluster, "alpha", "fortress") and not reaches(cluster, "fortress", "alpha")
    code = "import ctypes, importlib.util, ssl, sys, zlib; print(sys.version[:3], importlib.util.find_spec('pip'))"
    assert cluster.run("fortress", f'python3 -c "{code}"').stdout == "3.9 None\n"


@pytest.mark.parametrize(("site", "flavour"), [("alpha", "mpich"), ("beta", "mpich"), ("gamma", "openmpi")])
def test_the_mpi_programs_run(cluster, site, flavour):
    lines = cluster.run(site, two_ranks(cluster, site, flavour)).stdout.splitlines()
    assert lines == [f"rank 0 of 2 on {site} at {site}", f"rank 1 of 2 on {site} at {site}", "sum 3"]


def test_a_link_is_cut_and_restored(cluster):
    assert cli(cluster.dir, "cut", "alpha", "beta").returncode == 0
    assert not reaches(cluster, "beta", "alpha") and reaches(cluster, "beta", "gamma")
    assert cluster.status()["cut"] == [["alpha", "beta"]]
    cluster.restore()
    assert reaches(cluster, "beta", "alpha")


@pytest.mark.parametrize("host", ["login", "fortress"])
def test_cutting_ssh_spares_detached_processes(cluster, host):
    script = "setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!; exec cat"
    command = ["ssh", "-F", cluster.ssh_config, host, script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        pid = int(session.stdout.readline())
        cluster.cut_ssh(host)
        assert session.wait(30) == 255
    assert cluster.run(host, "true", check=False).returncode == 255
    assert pid in cluster.user_processes()
    cluster.restore()
    cluster.run(host, f"kill {pid}")


def test_a_folder_with_other_files_is_left_alone():
    require(not missing(), missing())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hosts").touch()
        result = cli(folder, "up")
        assert result.returncode == 1 and "is not a testbed's" in result.stderr
        assert cli(folder, "down").returncode == 0 and os.listdir(folder) == ["hosts"]


def test_down_leaves_no_process_and_no_mount(cluster):
    cluster.run("login", "sbatch --wrap 'exec sleep 601'")
    cluster.run("gamma", "setsid sleep 601 </dev/null >/dev/null 2>&1 &")
    until(lambda: list(cluster.user_processes().values()).count("sleep 601") == 2)
    pids = [*cluster.user_processes(), *(int(file.read_text()) for file in cluster.dir.rglob("*.pid"))]
    for _ in range(2):
        assert cli(cluster.dir, "down").returncode == 0
    until(lambda: not any(map(alive, pids)))
    assert str(cluster.dir) not in Path("/proc/mounts").read_text()
    assert not cluster.status()["up"]
    with pytest.raises(ClusterError, match="no testbed is up"):
        cluster.run("alpha", "true")
