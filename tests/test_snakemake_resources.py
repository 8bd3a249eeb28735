"""What the Snakemake plug-in asks Muster for."""

from types import SimpleNamespace

import pytest
from snakemake_interface_common.exceptions import WorkflowError

import jdl
from muster import Command
from muster.submission.command import description_of
from snakemake_executor_plugin_muster.resources import ignored, needs


@pytest.fixture
def described(tmp_path):
    def describe(threads=1, default_sites=None, **resources):
        job = SimpleNamespace(threads=threads, resources=resources)
        return description_of(Command(["true"], **needs(job, default_sites)), tmp_path)

    return describe


def accepted(job, *sites):
    ad = jdl.parse(f"Requirements = {job.attributes['requirements']}")
    return [name for name, cpus in sites if ad.accepts(jdl.ClassAd.from_values({"Name": name, "TotalCPUs": cpus}))]


def test_threads_memory_time_and_gpus(described):
    job = described(threads=4, mem_mb=1500.5, runtime=90, gpu=2)
    assert (job.cpus, job.memory, job.wall_time, job.gpus) == (4, 1701, 5400, 2)


def test_a_rule_that_states_nothing_has_no_limit(described):
    job = described(threads=0, mem_mb="<TBD>", runtime=0, tmpdir="/tmp", disk_mb=50000)
    assert (job.cpus, job.memory, job.wall_time, job.gpus) == (1, None, None, 0)


def test_a_rules_sites_replace_the_default_and_go_together_with_its_requirements(described):
    sites = ("a", 1), ("b", 8), ("c", 8)
    assert accepted(described(default_sites="c"), *sites) == ["c"]
    assert accepted(described(default_sites="c", muster_sites="a, b"), *sites) == ["a", "b"]
    assert accepted(described(muster_sites="a,b", muster_requirements="other.TotalCPUs > 4"), *sites) == ["b"]


def test_any_attribute_can_be_set(described):
    job = described(muster_retry_count=7, muster_partitions="gpu,main")
    assert (job.retry_count, job.partitions) == (7, ("gpu", "main"))


@pytest.mark.parametrize("value", ["a100:2", -1, float("nan")])
def test_an_amount_that_is_no_number_is_named(described, value):
    with pytest.raises(WorkflowError, match="its resource gpu is"):
        described(gpu=value)


def test_a_slurm_partition_is_passed_on_and_the_other_resources_for_slurm_are_named(described):
    assert described(slurm_partition="gpu,main").partitions == ("gpu", "main")
    assert described(slurm_partition="gpu", muster_partitions="own").partitions == ("own",)
    given = {"slurm_partition": "a", "slurm_account": "b", "slurm_extra": None, "constraint": "c", "disk_mb": 1}
    assert ignored(SimpleNamespace(resources=given)) == ["slurm_account", "constraint"]
