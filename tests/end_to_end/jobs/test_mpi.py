"""One MPI world across sites, and the timed co-allocation that comes before it."""

import base64
import os
import re
import shutil
import signal
import subprocess
import sysconfig

import psutil
import pytest

from jss.pilot.mpi.linkage import Search
from muster.errors import InvalidJob
from muster_testbed.grid import until
from tests.support.corpora import specification
from tests.support.harness import AWAIT_GATE, alive, require, require_mpi

SITES = ["a", "b", "c", "d", "e"]
RED_HAT = {"OpSys": "RH 6.2", "Arch": "INTEL"}
OWN_EXAMPLE = """
Executable = apl.exe; Application_type = MPI; CPUcount = 4;
stdin = NULL; stdout = output.txt; stderr = error.txt; input_files = dat1; output_file = out1;
requirements = other.Arch == "INTEL";
"""
PROGRAM = """#!/usr/bin/env python
import base64
import os
from mpi4py import MPI
open({starts!r}, "a").write("started\\n")
world = MPI.COMM_WORLD
total = world.reduce(int(open("dat1").read()) * (world.rank + 1))
sites = world.gather(os.environ["MUSTER_SITE"])
if world.rank == 0:
    print(*sites)
    open("out1", "w").write(str(total))
"""
WAITER = """
import os, sys, time
from mpi4py import MPI
world = MPI.COMM_WORLD
world.barrier()
open(sys.argv[1] + "/ranks", "a").write(f"{world.rank} {os.getpid()}\\n")
while not os.path.exists(sys.argv[1] + "/gate"):
    time.sleep(0.02)
total = world.allreduce(1)
if world.rank == 3:
    open("last", "w").write(str(total))
"""


@pytest.fixture(autouse=True)
def mpi():
    require_mpi()


def five_sites(user, silent=()):
    setups = {name: {"setup": "sleep 600"} for name in silent}
    user.configure({name: {"cpus": 1, "attributes": RED_HAT, **setups.get(name, {})} for name in SITES})
    user.write("apl.exe", PROGRAM.format(starts=str(user.folder / "starts")))
    user.write("dat1", "10")


def start_world(user, attributes=""):
    """A four-rank job over two sites. Returns its id, and each rank's process once all are in the world."""
    user.configure({"north": {"cpus": 3}, "south": {"cpus": 1}})
    script = user.write("waiter.py", WAITER)
    job = user.client.submit(
        f'JobType = "MPI"; CPUNumber = 4; Executable = "python"; Arguments = "waiter.py {user.folder}";'
        f'InputSandbox = "{script}"; OutputSandbox = "last"; {attributes}'
    )
    return job, [int(pid) for _, pid in sorted(map(str.split, user.lines("ranks", 4)))]


def test_the_specifications_example_runs_as_printed(user):
    text = specification()
    five_sites(user)
    user.write("example.jdl", re.search(r"```\n(Executable = apl\.exe.*?)```", text, re.S)[1])
    user.cli("run", "example.jdl", "--dir", "got")
    got = {path.name: path.read_text() for path in (user.folder / "got").iterdir()}
    assert got == {"out1": "100", "output.txt": "a b c d\n", "error.txt": ""}


def test_the_fifth_site_takes_the_place_of_a_silent_one(user):
    five_sites(user, silent="b")
    user.write("example.jdl", OWN_EXAMPLE)
    assert user.cli("run", "example.jdl").stdout == "a c d e\n"
    assert user.lines("out1") == ["100"] and len(user.lines("starts")) == 4
    assert "Hold" not in user.event_names("1")
    until(lambda: "b" not in [pilot.site for pilot in user.client.pilots()])


def test_with_two_silent_sites_the_job_is_held_and_retried_and_runs_once_they_are_mended(user):
    five_sites(user, silent="bd")
    for site in "ace":  # Warm pilots, so that on a busy machine no other site is taken for silent.
        user.cli("run", "--site", site, "--", "true")
    user.write("job.jdl", OWN_EXAMPLE + "CoallocationTimeout = 2; AllocationTrials = 2; HoldRetryInterval = 0.5;")
    job = user.cli("submit", "job.jdl").stdout.strip()
    status = user.finish(job)
    assert (status.state, status.reason_code, status.retry_at, status.attempts) == (
        "held",
        "trials_exhausted",
        None,
        0,
    )
    assert user.lines("starts") == [] and user.claimed() == 0
    assert user.event_names(job).count("Hold") == 2
    why = user.json("why", job)
    assert [each["site"] for each in why["sites"] if "silent" in each["note"]] == ["b", "d"]
    assert "no pilot came from b, d" in why["reason"] and f"muster release {job}" in why["advice"]
    five_sites(user, silent="b")
    user.cli("release", job)
    assert user.finish(job).sites == ["a", "c", "d", "e"]


def test_a_world_spans_the_nodes_of_a_site_and_rank_0_reads_stdin(user):
    user.configure({"lab": {"nodes": 2, "cpus": 2}})
    user.write("in.txt", "x" * 300_000)
    user.write("count.sh", 'echo "$PMI_RANK $PMI_SIZE $(wc -c) $1"')
    user.write(
        "job.jdl",
        'JobType = "mpich"; CPUNumber = 2; CPUsPerRank = 2; Executable = "count.sh"; Arguments = {":"};'
        'StdInput = "in.txt"; InputSandbox = {"in.txt", "count.sh"};',
    )
    assert sorted(user.cli("run", "job.jdl").stdout.splitlines()) == ["0 2 300000 :", "1 2 0 :"]
    assert len(user.client.pilots()) == 2


def test_an_output_of_any_rank_arrives_and_the_world_outlives_the_jss(user):
    job, _ = start_world(user)
    user.kill_daemon("jss")
    user.open_gate()
    status = user.finish(job)
    assert (status.state, status.attempts, status.sites) == ("done", 1, ["north", "south"])
    assert user.client.output(job, user.folder)[0].read_text() == "4"


@pytest.mark.parametrize(
    ("rank", "victim", "reason"),
    [
        (3, "rank", "at site south, rank 3 was killed by SIGKILL"),
        (0, "rank", "at site north, rank 0 was killed by SIGKILL"),
        (3, "hydra_pmi_proxy", "at site south, the MPI proxy was killed by SIGKILL"),
        (0, "hydra_pmi_proxy", "at site north, the MPI proxy was killed by SIGKILL"),
    ],
)
@pytest.mark.scenario("misplaced-ranks")
def test_killing_one_process_ends_the_world_and_frees_its_slots(user, rank, victim, reason):
    job, ranks = start_world(user)
    process = psutil.Process(ranks[rank])
    (process if victim == "rank" else next(each for each in process.parents() if each.name() == victim)).kill()
    status = user.finish(job)
    assert (status.state, status.exit_code, status.attempts) == ("failed", 137, 1)
    assert status.reason.startswith(reason)
    assert not any(map(alive, ranks)) and user.claimed() == 0


@pytest.mark.parametrize("launcher", ["mpiexec", "hydra_pmi_proxy"])
def test_a_keeper_that_stalls_as_the_world_ends_does_not_fail_it(user, launcher):
    job, _ = start_world(user)
    pilot = psutil.Process(next(each.pid for each in user.client.pilots() if each.site == "north"))
    (keeper,) = (each for each in pilot.children() if any(c.name().startswith(launcher) for c in each.children()))
    keeper.suspend()
    try:
        user.open_gate()
        with pytest.raises(TimeoutError):  # For longer than a launcher may outlast the rest of its world.
            user.client.wait([job], timeout=14)
    finally:
        keeper.resume()
    status = user.finish(job)
    assert (status.state, status.attempts) == ("done", 1), status.reason


def test_a_rank_that_fails_before_mpi_starts_does_not_hang_the_rest(user):
    script = "import os, sys; os.environ['PMI_RANK'] == '1' and sys.exit(3); from mpi4py import MPI"
    result = user.cli("run", "-n", "2", "--mpi", "--", "python", "-c", script, code=3)
    assert "rank 1 exited with code 3" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_ending_a_pilot_runs_the_world_again(user, number):
    job, ranks = start_world(user)
    os.kill(next(pilot.pid for pilot in user.client.pilots() if pilot.site == "south"), number)
    user.lines("ranks", 8)
    assert not any(map(alive, ranks))
    user.open_gate()
    status = user.finish(job)
    assert (status.state, status.attempts) == ("done", 2)


def test_cancelling_a_world(user):
    job, ranks = start_world(user)
    assert user.client.cancel(job)[0].state == "cancelled"
    assert not any(map(alive, ranks)) and user.claimed() == 0


def test_parallel_jobs_that_compete_for_the_same_slots_all_finish(user):
    user.configure({name: {"cpus": 1} for name in "abc"})
    texts = [f'JobType = "MPI"; CPUNumber = {2 + n % 2}; Executable = "/bin/true";' for n in range(6)]
    ids = user.client.submit_many([*texts, 'Executable = "/bin/true";'] * 2)
    assert {(job.state, job.attempts) for job in user.client.wait(ids, timeout=120)} == {("done", 1)}


def test_a_rank_that_leaves_without_finalizing_ends_the_world_and_is_named(user):
    user.configure({"north": {"cpus": 2}, "south": {"cpus": 2}})
    script = "import os; from mpi4py import MPI; MPI.COMM_WORLD.rank == 2 and os._exit(0); MPI.COMM_WORLD.barrier()"
    for _ in range(3):
        stderr = user.cli("run", "-n", "4", "--mpi", "--", "python", "-c", script, code=1).stderr
        assert "at site south, rank 2 exited without MPI_Finalize" in stderr


def test_a_missing_program_is_named(user):
    result = user.cli("run", "-n", "2", "--mpi", "-q", "--", "no-such-program", code=127)
    assert result.stderr == "muster: job 1: failed: at site local, cannot run no-such-program: it was not found\n"


@pytest.mark.scenario("misplaced-ranks")
def test_ranks_land_where_they_were_put_whatever_an_outer_allocation_says(user):
    outer = "export SLURM_JOBID=1 SLURM_JOB_ID=1 SLURM_NODELIST=x SLURM_TASKS_PER_NODE=1 SLURM_NTASKS=1 PMI_SIZE=1"
    user.configure({"north": {"cpus": 3, "setup": outer}, "south": {"cpus": 1, "setup": outer}})
    script = "import os; from mpi4py import MPI; "
    script += "sites = MPI.COMM_WORLD.gather(os.environ['MUSTER_SITE']); sites and print(*sites)"
    assert user.cli("run", "-n", "4", "--mpi", "--", "python", "-c", script).stdout == "north north north south\n"


@pytest.mark.scenario("misplaced-ranks")
def test_open_mpi_places_ranks_as_told_whatever_the_sites_defaults(user):
    require(shutil.which("orted", path="/usr/bin"), "Open MPI 4")
    defaults = "export SLURM_JOBID=1 SLURM_NODELIST=x OMPI_MCA_plm=slurm OMPI_MCA_rmaps_base_mapping_policy=node"
    site = {"mpi": "/usr/bin", "setup": f"{defaults} OMPI_MCA_rmaps_base_ranking_policy=node"}
    user.configure({"north": site | {"cpus": 3}, "south": site | {"cpus": 1}})
    script = "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE@$MUSTER_SITE"
    printed = user.cli("run", "-n", "4", "--mpi", "--", "sh", "-c", script).stdout
    assert sorted(printed.split()) == ["0/4@north", "1/4@north", "2/4@north", "3/4@south"]


def test_a_site_that_has_just_come_free_counts_as_free(user):
    user.configure({"best": {"cpus": 2, "attributes": {"Speed": 2}}, "other": {"cpus": 2, "attributes": {"Speed": 1}}})
    world = 'JobType = "MPI"; CPUNumber = 2; Rank = other.Speed;'
    first = user.submit_script(AWAIT_GATE, world)
    until(lambda: user.client.resources()["best"].evaluate("FreeCPUs") == 0)
    user.open_gate()
    assert user.finish(first).sites == user.finish(user.submit_script("true", world)).sites == ["best"]


# Two MPIs at one site: Muster's MPICH, which is the default, and the system's Open MPI.

HELLO = """#include <mpi.h>
#include <stdio.h>
int main(void) {
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d/%d\\n", rank, size);
    return MPI_Finalize();
}"""
OWN_MPI = sysconfig.get_path("scripts")
ONE_WORLD = ["0/2", "1/2"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the same program as `with-mpich` and `with-openmpi`."""
    require_mpi()
    folder = tmp_path_factory.mktemp("programs")
    (folder / "hello.c").write_text(HELLO)
    for name, mpicc in ("mpich", f"{OWN_MPI}/mpicc"), ("openmpi", require(shutil.which("mpicc.openmpi"), "Open MPI")):
        subprocess.run([mpicc, "hello.c", "-o", f"with-{name}"], cwd=folder, check=True)
    return folder


def world(user, *command, code=0):
    result = user.cli("run", "-q", "-n", "2", "--mpi", "--", *command, code=code)
    return result.stderr if code else sorted(result.stdout.split())


def unseen(program):
    """Shell text that starts a program without naming it."""
    return f"$(echo {base64.b64encode(bytes(program)).decode()} | base64 -d)"


def test_an_ordinary_job_compiles_for_the_mpi_that_worlds_run_under(user, built):
    user.environment["PATH"] = f"{user.folder}:/usr/bin:/bin"
    user.write("python", "#!/bin/sh\necho mine").chmod(0o755)
    user.write("hello.c", HELLO)
    user.cli("run", "--", "mpicc", "hello.c", "-o", "hello")
    assert b"libmpi.so.12" in (user.folder / "hello").read_bytes()
    assert world(user, "./hello") == ONE_WORLD
    assert (
        world(user, "sh", "-c", "command -v mpicc")
        == user.cli("run", "--", "sh", "-c", "command -v mpicc").stdout.split() * 2
    )
    assert user.cli("run", "--", "python").stdout == "mine\n"
    # A job that calls mpiexec itself gets that of its program.
    script = f"mpiexec -n 2 ./hello && mpiexec --allow-run-as-root --oversubscribe -n 2 {built}/with-openmpi"
    assert sorted(user.cli("run", "-n", "2", "--", "sh", "-c", script).stdout.split()) == sorted(ONE_WORLD * 2)


def test_the_mpi_is_that_of_the_program_however_it_is_named(user, built):
    user.environment["PATH"] += f":{built}"
    shutil.copy(built / "with-openmpi", user.folder / "sent")
    user.write("wrapper.sh", '#!/bin/sh\n# Not with-mpich.\nhere=$(dirname "$0")\n"$here/sent"').chmod(0o755)
    for command in ["./sent"], [built / "with-openmpi"], ["with-openmpi"], ["./wrapper.sh"], ["env", "A=1", "./sent"]:
        assert world(user, *command) == ONE_WORLD, command
    assert world(user, "with-mpich") == ONE_WORLD


def test_a_program_that_is_sent_goes_to_a_site_with_its_mpi(user, built):
    user.configure({"a": {"cpus": 2, "mpi": OWN_MPI}, "b": {"cpus": 2, "mpi": "/usr/bin"}})
    for name, site in ("with-openmpi", "b"), ("with-mpich", "a"):
        text = f'JobType = "MPI"; CPUNumber = 2; Executable = "{name}"; InputSandbox = "{built / name}";'
        status = user.finish(user.client.submit(text))
        assert (status.sites, sorted(user.client.logs(status.id).decode().split())) == ([site], ONE_WORLD)
    with pytest.raises(InvalidJob, match="with-mpich is linked with MPICH, but the job asks for Open MPI"):
        user.client.submit(text + 'SubJobType = "openmpi";')


@pytest.mark.parametrize(("folder", "other"), [(OWN_MPI, "with-openmpi"), ("/usr/bin", "with-mpich")])
def test_a_program_of_an_mpi_that_the_site_lacks_is_never_done(user, built, folder, other):
    user.configure({"local": {"cpus": 2, "mpi": folder}})
    assert f"{other} is linked with" in world(user, built / other, code=125)
    assert user.client.status("1").state == "aborted" and user.client.logs("1") == b""
    assert "did not join the job's MPI world" in world(user, "sh", "-c", f"{built / other}; sleep 600", code=1)
    assert "did not join the job's MPI world" in world(user, "sh", "-c", f"{unseen(built / other)}; true", code=1)


def test_ranks_that_each_call_mpiexec_are_not_one_world(user, built):
    assert "name the program itself" in world(user, "mpiexec", built / "with-mpich", code=125)
    assert "rank 1 did not join" in world(user, "sh", "-c", f"mpiexec -n 1 {built}/with-mpich", code=1)


def test_a_rank_of_the_world_may_run_a_program_of_another_mpi(user, built):
    script = f"import os; from mpi4py import MPI; os.system('{built}/with-openmpi'); print(MPI.COMM_WORLD.size)"
    assert world(user, "python", "-c", script) == ["0/1", "0/1", "2", "2"]


def test_mpi4py_uses_the_mpi_that_the_job_asks_for(user, built):
    user.write("size.py", "from mpi4py import MPI; print(f'{MPI.COMM_WORLD.size}:{MPI.get_vendor()[0]}\\n', end='')")
    text = 'SubJobType = "openmpi"; CPUNumber = 2; Executable = "python"; Arguments = "size.py";'
    user.write("job.jdl", text + 'InputSandbox = "size.py";')
    assert user.cli("run", "job.jdl").stdout == "2:Open MPI\n" * 2
    chosen = user.cli("run", "-n", "2", "--mpi", "--env", "MPI4PY_LIBMPI=libmpi.so.40", "--", "python", "size.py")
    assert chosen.stdout == "2:Open MPI\n" * 2


def test_an_mpich_for_pmix_that_ignores_its_launcher_is_not_done(user, built):
    user.write("hello.c", "#include <stdlib.h>\n" + HELLO.replace("int rank,", 'unsetenv("PMI_FD"); int rank,'))
    link = [f"{OWN_MPI}/mpicc", "hello.c", "-o", "hello", "-Wl,--no-as-needed", "-l:libpmix.so.2"]
    subprocess.run(link, cwd=user.folder, check=True)
    assert "built for PMIx" in world(user, "./hello", code=1)


@pytest.mark.parametrize("program", ["with-mpich", "with-openmpi"])
def test_a_wrapper_that_clears_the_launchers_variables_is_not_done(user, built, program):
    assert "are cleared before it starts" in world(user, "env", "-i", "PATH=/usr/bin", built / program, code=1)
    assert world(user, "sh", "-c", f"env -i true; {built / program}") == ONE_WORLD


def test_parts_whose_programs_differ_in_their_mpi_do_not_start(user, built):
    user.configure({name: {"cpus": 1, "setup": f"PATH={user.folder}/{name}:$PATH"} for name in ("mpich", "openmpi")})
    for name in "mpich", "openmpi":
        (user.folder / name).mkdir()
        shutil.copy(built / f"with-{name}", user.folder / name / "solver")
    status = user.finish(user.client.submit('JobType = "MPI"; CPUNumber = 2; Executable = "solver";'))
    assert status.state == "aborted" and "linked with another MPI than at the job's first site" in status.reason


def test_an_mpi_that_is_linked_statically_is_known_by_its_code(built):
    search = Search(str(built), dict(os.environ))
    for name in "mpich", "openmpi":  # The library stands for a program that holds its code.
        assert search.in_program(search.in_program(f"./with-{name}").library)[1:3] == (name, "")
