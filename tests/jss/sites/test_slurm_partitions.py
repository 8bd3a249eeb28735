"""The node types that Muster reads from Slurms that are set up unlike the testbed's."""

import subprocess

import pytest

from jss.sites import slurm_partitions
from jss.sites.shell import values
from jss.sites.slurm import _options

DAY = 86400
NODE = "p|64|256000|1-00:00:00|0/64/0/64|(null)|n1|avx"
COMMAND = """#!/bin/bash
case "${0##*/} $*" in
    "sinfo -h -N"*) sed 's/^/node=/' <<<"$nodes" ;;
    *partitions) echo "PartitionName=p $partition" ;;
    *config) printf '%s\\n' "SelectType = select/cons_tres" "SelectTypeParameters = $selection" "$config" ;;
    *nodes) echo "NodeName=n1 Arch=x86_64 CPUAlloc=0 $details" ;;
    sacctmgr*) echo "$qos" ;;
esac
"""


@pytest.fixture
def node_types(tmp_path):
    for name in ("sinfo", "squeue", "scontrol", "sacctmgr"):
        (tmp_path / name).write_text(COMMAND)
        (tmp_path / name).chmod(0o755)

    def read(*directives, **answers):
        variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "nodes": NODE, "selection": "CR_CORE_MEMORY"} | answers
        printed = subprocess.check_output(["bash", "-c", "\n".join(slurm_partitions.survey(["p"]))], env=variables)
        return slurm_partitions.Partitions(values(printed.decode()), _options(directives)).node_types(True)

    return read


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"details": "CPUEfctv=62 CPUTot=64 Gres=x RealMemory=256000 Boards=1 MemSpecLimit=6000"}, (62, 250_000)),
        ({"details": "CPUTot=64 Gres=x RealMemory=256000 Boards=1 MemSpecLimit=6000"}, (64, 250_000)),
        ({"config": "MaxMemPerCPU = 2000"}, (64, 128_000)),
        ({"config": "MaxMemPerCPU = 2000", "partition": "MaxMemPerNode=200000"}, (64, 200_000)),
        ({"partition": "MaxCPUsPerNode=16 MaxMemPerNode=UNLIMITED"}, (16, 256_000)),
    ],
)
def test_what_a_job_can_have_of_a_node(node_types, answers, expected):
    assert [(each.cpus, each.memory) for each in node_types(**answers)] == [expected]


@pytest.mark.parametrize(
    ("qos", "days"),
    [
        ("long|7-00:00:00|", 0.5),
        ("long|7-00:00:00|OverPartQOS", 1),
        ("long|7-00:00:00|OverPartQOS,PartitionTimeLimit", 7),
    ],
)
def test_time_limits_of_a_qos(node_types, qos, days):
    (found,) = node_types("--qos=long # --qos=old", partition="QoS=part", qos=f"part|12:00:00|\n{qos}")
    assert found.longest == days * DAY


@pytest.mark.parametrize("answers", [{"selection": "CR_CORE"}, {"nodes": NODE.replace("256000", "1")}])
def test_memory_is_not_asked_for_where_slurm_does_not_allocate_it(node_types, answers):
    assert [each.allocates_memory for each in node_types(**answers) + node_types()] == [False, True]


def test_nodes_of_one_model_are_one_type_and_a_constraint_chooses(node_types):
    gpus = "p|32|512000|1-00:00:00|0/32/0/32|gpu:a100:3(S:0-1),gpu:t4:1,shard:8|g1|big"
    nodes = "\n".join([NODE, NODE.replace("256000", "255100"), gpus])
    found = [(each.memory, each.gpus, each.count) for each in node_types(nodes=nodes)]
    assert found == [(255_100, 0, 2), (512_000, 4, 1)]
    assert [each.gpus for each in node_types("-C big", nodes=nodes)] == [4]
