"""Pilots' sizes and variables in the testbed's real HTCondor pool."""

import re

SHOW = 'echo "$HOME $USER $PATH"'


def variables(user, *options):
    """Less the folders of Muster's `srun` and `mpiexec`, which lead every job's `PATH`."""
    return re.sub(r"[^\s:]*/(steps/bin|mpi-\w+):", "", user.cli("run", *options, "--", "sh", "-c", SHOW).stdout)


def default_site(cluster, **settings):
    return {name: value for name, value in cluster.sites()["htcondor"].items() if name != "cpus"} | settings


def test_a_default_site_runs_jobs_of_several_cpus_and_gigabytes(cluster, user):
    user.configure({"pool": default_site(cluster)})
    seen = variables(user, "-n", "2", "--memory", "2G")
    cpus, memory = map(int, cluster.run("login", "condor_q -af RequestCpus RequestMemory").stdout.split())
    assert cpus == 2 and 2048 <= memory < 3000
    assert seen == cluster.run("login", SHOW).stdout  # This pool sets none of them.
    assert "can never run" in user.cli("run", "-n", "5", "--", "true", code=125).stderr


def test_what_the_pool_sets_for_its_jobs_is_kept(cluster, user):
    given = 'environment = "HOME=/tmp/pool USER=slot1 PATH=/opt/pool:/usr/bin:/bin"'
    user.configure({"pool": default_site(cluster, directives=[given])})
    assert variables(user) == "/tmp/pool slot1 /opt/pool:/usr/bin:/bin\n"
