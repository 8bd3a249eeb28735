"""Intel MPI, MVAPICH and Open MPI 5 as centres install them, at the testbed's sites."""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from muster_testbed.cluster import cache, conda_mpis
from muster_testbed.grid import until
from tests.support.harness import alive, require, require_mpi

BUILDS = {
    "intelmpi": "intelmpi 2021.17",
    "mvapich": "mvapich 4.1",
    "openmpi5-easybuild": "openmpi 5.0",
}
MAKES = ("intelmpi", "mvapich", "openmpi5-easybuild")
FOR_INFINIBAND = (
    "export OMPI_MCA_btl=^tcp OMPI_MCA_pml=ucx OMPI_MCA_mtl=psm2 OMPI_MCA_osc=ucx OMPI_MCA_coll=hcoll"
    " OMPI_MCA_btl_tcp_if_exclude=eth0 OMPI_MCA_oob_tcp_if_exclude=eth0 PRTE_MCA_prte_if_exclude=eth0"
    " UCX_TLS=rc UCX_NET_DEVICES=mlx5_0:1 FI_PROVIDER=verbs FI_TCP_IFACE=ib0 FI_OFI_RXM_BUFFER_SIZE=256"
    " I_MPI_FABRICS=shm I_MPI_OFI_PROVIDER=mlx I_MPI_HYDRA_IFACE=ib0 I_MPI_ADJUST_ALLREDUCE=4 HYDRA_IFACE=ib0"
    " MVP_CH4_NETMOD=ucx MV2_IBA_HCA=mlx5_0 MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_CH4_OFI_TAG_BITS=16"
)
FOR_BATCH_SYSTEMS = (
    "export I_MPI_HYDRA_BOOTSTRAP=slurm I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher I_MPI_PERHOST=1"
    " I_MPI_PMI_LIBRARY=/usr/lib64/libpmi2.so HYDRA_LAUNCHER=sge HYDRA_RMK=sge PRTE_MCA_plm=slurm PRTE_MCA_ras=slurm"
)
PINNING = "export I_MPI_PIN=on I_MPI_PIN_DOMAIN=core HYDRA_BINDING=core PRTE_MCA_hwloc_default_binding_policy=core"


def installed(name):
    require(not conda_mpis.missing(name), conda_mpis.missing(name))
    return conda_mpis.get(name)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Gives `world.c`, linked with an MPI. Only the program for plain MPICH does not know where its library is."""
    folder = tmp_path_factory.mktemp("programs")

    def build(name):
        command = ["mpicc.openmpi"] if name == "openmpi4" else ["cc"]
        command += [Path(__file__).with_name("world.c"), "-o", folder / name]
        if name != "openmpi4":
            prefix = cache.mpich() if name == "mpich" else installed(name).prefix
            command += [f"-I{cache.mpich() if name == 'intelmpi' else prefix}/include", f"-L{prefix}/lib", "-lmpi"]
            command += [] if name == "mpich" else [f"-Wl,-rpath,{prefix}/lib"]
        if not (folder / name).exists():
            subprocess.run(command, check=True)
        return folder / name

    return build


def site(cluster, where, name, *lines, **settings):
    """A site whose `setup` loads the MPI, as a module would."""
    table = {key: value for key, value in cluster.sites()[where].items() if key != "mpi"}
    modules = ["module load slurm"] if where == "campus" else []
    modules += [] if name == "openmpi4" else [installed(name).setup]
    return {where: table | {"setup": "; ".join([*modules, *lines])} | settings}


def submit(user, path, ranks, attributes="", shown=()):
    return user.client.submit(
        f'JobType = "MPI"; CPUNumber = {ranks}; Executable = "{path.name}"; InputSandbox = "{path}";'
        f'Arguments = "{" ".join(shown)}"; WallTime = 100; {attributes}'
    )


def world(user, *arguments, **options):
    """What each rank says of itself."""
    status = user.finish(submit(user, *arguments, **options))
    assert status.state == "done", (status.reason, user.client.logs(status.id, stderr=True).decode())
    return [line.split() for line in user.client.logs(status.id).decode().splitlines()]


def sites_of(ranks):
    return sorted(rank[0] for rank in ranks)


@pytest.mark.parametrize("name", BUILDS)
def test_a_site_names_its_mpi_and_runs_it_unpinned_on_one_pilot(cluster, user, program, name):
    user.configure(site(cluster, "alpha", name, PINNING, FOR_BATCH_SYSTEMS))
    (ad,) = user.json("resources")
    flavour = BUILDS[name].split()[0]
    assert (ad["MPIBuilds"], ad["MPI"][0]) == ([BUILDS[name]], flavour)
    assert world(user, program(name), 2, f'SubJobType = "{flavour}";') == [["alpha", str(os.cpu_count())]] * 2


@pytest.mark.parametrize("name", MAKES)
def test_one_world_has_ranks_under_slurm_and_grid_engine_whatever_their_modules_export(cluster, user, program, name):
    slurm = site(cluster, "campus", name, FOR_INFINIBAND, "export FI_TCP_PORT_LOW_RANGE=20000", nodes=1)
    user.configure(slurm | site(cluster, "gridengine", name, FOR_BATCH_SYSTEMS, nodes=1, memory=4000))
    ranks = world(user, program(name), 4, shown=["MV2_IBA_HCA", "FI_TCP_PORT_LOW_RANGE"])
    assert (
        sorted((rank[0], *rank[2:]) for rank in ranks)
        == [("campus", "-", "20000")] * 2 + [("gridengine", "-", "-")] * 2
    )


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("intelmpi", "I_MPI_FABRICS", "ofi"),
        ("mvapich", "UCX_TLS", "sm,self"),
        ("openmpi5-easybuild", "OMPI_MCA_coll_tuned_priority", "40"),
        ("openmpi4", "OMPI_MCA_btl_tcp_links", "1"),
    ],
)
def test_the_pilots_of_one_site_use_its_fabric(cluster, user, program, name, variable, value):
    own = f"export {variable}={value} OMPI_MCA_btl=self,sm,vader,tcp OMPI_MCA_osc=^ucx"
    if name.startswith("openmpi5"):  # The two nodes have one host name, with which it has no windows.
        own += " NO_WINDOW=1"
    user.configure(site(cluster, "campus", name, own, PINNING, nodes_per_job=2))
    ranks = world(user, program(name), 4, shown=[variable, "FI_PROVIDER", "OMPI_MCA_pml"])
    assert [rank[2:] for rank in ranks] == [[value, "-", "-"]] * 4
    assert len(user.client.pilots()) == 2


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_a_world_across_sites_overrules_parameter_files_and_the_jobs_own_modules(cluster, user, program, name):
    lines = (
        "pml = ucx\\nbtl = ^tcp\\nbtl_tcp_if_exclude = eth0\\noob_tcp_if_exclude = eth0\\nbtl_tcp_port_min_v4 = 2000"
    )
    files = f"export HOME=~/tuned; mkdir -p ~/.openmpi; printf '{lines}' > ~/.openmpi/mca-params.conf"
    user.configure(site(cluster, "alpha", name, files) | site(cluster, "beta", name, FOR_INFINIBAND))
    ranks = world(user, program(name), 4, f"Setup = {json.dumps(FOR_INFINIBAND)};", ["OMPI_MCA_btl_tcp_port_min_v4"])
    assert sites_of(ranks) == ["alpha", "alpha", "beta", "beta"]
    assert {rank[2] for rank in ranks if rank[0] == "alpha"} == {"2000"}


def test_a_job_for_mpich_runs_with_either_mpi_of_its_abi_but_never_with_both(cluster, user, program):
    intel = cluster.sites()["alpha"] | {"mpi": f"{installed('intelmpi').prefix}/bin", "setup": ""}
    user.configure({"alpha": intel} | site(cluster, "beta", "mvapich"))
    for where in "alpha", "beta":
        wishes = f'SubJobType = "mpich"; Requirements = other.Name == "{where}" && Member("mpich", other.MPI);'
        assert sites_of(world(user, program("mpich"), 2, wishes)) == [where] * 2
    with pytest.warns(UserWarning, match="alpha has x86_64 and intelmpi 2021.17, beta has x86_64 and mvapich 4.1"):
        submit(user, program("mpich"), 4)


def test_ranks_whose_libraries_differ_from_site_to_site_do_not_start(cluster, user, program):
    sites = {name: cluster.sites()[name] for name in ("alpha", "beta")}
    sites["beta"]["setup"] = f"export LD_LIBRARY_PATH={installed('intelmpi').prefix}/lib"
    user.configure(sites)
    status = user.finish(submit(user, program("mpich"), 4))
    assert status.state == "aborted" and "another MPI than at the job's first site" in status.reason
    assert "intelmpi 2021.17" in status.reason and "mpich 5.0" in status.reason


def test_a_program_of_intel_mpi_gets_its_own_launcher_at_sites_that_list_only_mpich(cluster, user, program):
    user.configure({name: cluster.sites()[name] | {"setup": ""} for name in ("alpha", "beta")})
    assert sites_of(world(user, program("intelmpi"), 4)) == ["alpha", "alpha", "beta", "beta"]


@pytest.mark.parametrize(("name", "vendor"), [("intelmpi", "Intel MPI"), ("mvapich", "MVAPICH")])
def test_mpi4py_uses_the_mpi_that_the_command_line_names(user, name, vendor):
    require_mpi()
    user.configure({"local": {"cpus": 2, "mpi": [sysconfig.get_path("scripts"), f"{installed(name).prefix}/bin"]}})
    script = "from mpi4py import MPI; MPI.COMM_WORLD.rank and print(MPI.COMM_WORLD.size, MPI.Get_library_version())"
    printed = user.cli("run", "-n", 2, f"--mpi={name}", "--", sys.executable, "-c", script).stdout
    assert printed.replace("(R)", "").startswith(f"2 {vendor}")
    assert "use one of: mpich, intelmpi" in user.cli("run", "--mpi=lam", "--", "true", code=125).stderr


def held_ranks(name):
    found = {}
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error):
            if process.info["name"] in (name, name[:15]):
                variables = process.environ()
                rank = int(variables.get("PMI_RANK") or variables["OMPI_COMM_WORLD_RANK"])
                if variables.get("HOLD") == str(os.getpid()) and os.path.exists(f"/proc/{process.pid}/cwd/held.{rank}"):
                    found[rank] = process
    return found if len(found) == 4 else None


@pytest.mark.parametrize("name", MAKES)
def test_a_rank_or_a_proxy_that_is_killed_is_named(cluster, user, program, name):
    user.configure(site(cluster, "alpha", name) | site(cluster, "beta", name))
    for victim in "rank 3", "the MPI proxy":
        job = submit(user, program(name), 4, f'Environment = "HOLD={os.getpid()}"; RetryCount = 0;')
        ranks = until(lambda: held_ranks(name))
        where = ranks[3].environ()["MUSTER_SITE"]
        proxy = next(each for each in ranks[3].parents() if each.name() in ("hydra_pmi_proxy", "prted"))
        (ranks[3] if victim == "rank 3" else proxy).kill()
        status = user.finish(job)
        assert (status.state, status.exit_code) == ("failed", 137)
        assert status.reason.startswith(f"at site {where}, {victim} was killed by SIGKILL")
        assert not any(alive(rank.pid) for rank in ranks.values())


def test_a_rank_that_leaves_intel_mpi_early_does_not_hang_the_rest(cluster, user):
    intel = installed("intelmpi")
    user.configure(site(cluster, "alpha", "intelmpi"))
    script = f'[ "$PMI_RANK" = 0 ] || exit 3; {intel.program}'
    assert "rank 1 exited with code 3" in user.cli("run", "-n", 2, "--mpi", "--", "sh", "-c", script, code=3).stderr
    assert user.cli("run", "-n", 2, "--mpi=intelmpi", "--", "echo", "no MPI").stdout == "no MPI\n" * 2
