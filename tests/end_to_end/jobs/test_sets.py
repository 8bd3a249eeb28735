"""Links and conditions on sets, from muster.toml and a job's file to where its ranks run."""

import itertools

from tests.support.harness import require_mpi

SITES = {name: {"cpus": 1} for name in "abc"}
JOB = """
JobType = "MPI"; CPUNumber = 2; Executable = "python"; Arguments = "-c 'from mpi4py import MPI'";
"""


def links(fast):
    pairs = itertools.combinations(SITES, 2)
    return [{"between": list(pair), "bandwidth": 1000 if pair == fast else 10} for pair in pairs]


def test_changing_only_a_bandwidth_changes_where_a_job_runs(user):
    require_mpi()
    slow, fast = ({"between": ["b", "c"], "bandwidth": bandwidth} for bandwidth in (1, 5000))
    for link, sites in ((slow, ["a", "c"]), (fast, ["b", "c"])):
        user.configure(SITES, links=[*links(("a", "c"))[:2], link])
        status = user.finish(user.client.submit(JOB))
        assert (status.state, sorted(status.sites)) == ("done", sites)


def test_match_and_run_say_what_stands_in_the_way(user):
    require_mpi()
    user.configure(SITES, links=links(("b", "c")))
    user.write("job.jdl", f"{JOB} MinBandwidth = 100; SetRank = set.MinBandwidth;")
    members = [{"resource": "b", "cpus": 1}, {"resource": "c", "cpus": 1}]
    assert user.json("match", "job.jdl")["sets"] == [{"rank": 1000, "members": members}]
    assert "2 of 3  a MinBandwidth of 100 Mbit/s" in user.cli("match", "job.jdl").stdout
    user.write("job.jdl", f"{JOB} SetRequirements = set.MinBandwidth > 2000;")
    suggestion = "the nearest value of set.MinBandwidth is 1000"
    assert suggestion in user.cli("match", "job.jdl").stdout
    assert suggestion in user.cli("run", "job.jdl", code=125).stderr
