"""The devices that jobs get when several pilots of a batch system share a node."""

import asyncio

import pytest

from jss.pilot.job.gpus import Devices
from jss.pilot.messages import Run


@pytest.mark.parametrize(
    ("variables", "files", "seen"),
    [
        ({}, [[], []], ["0", "1"]),
        ({}, [["nvidia0", "nvidia1", "nvidia2"]] * 3, ["0", "1", "2"]),
        ({}, [["nvidia0", "nvidiactl"], ["nvidia1", "nvidiactl"]], ["0", "0"]),
        ({}, [["kfd", "dri/renderD128"], ["kfd", "dri/renderD129"]], ["0", "0"]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, [[], []], ["0", "0"]),
    ],
    ids=["no files", "all visible", "hidden", "hidden of AMD", "named"],
)
def test_pilots_on_one_node_take_different_devices(tmp_path, variables, files, seen):
    jobs = []
    for pilot, names in enumerate(files):
        (dev := tmp_path / f"dev{pilot}").joinpath("dri").mkdir(parents=True)
        for name in names:
            (dev / name).touch()
        jobs.append(Devices(Run(1, 1, ["true"], gpus=1, gpu_pool=2), variables, f"{tmp_path}/{pilot}", str(dev)))
    try:
        for job in jobs:
            asyncio.run(job.take())
        assert [job.variables()["CUDA_VISIBLE_DEVICES"] for job in jobs] == seen
    finally:
        for job in jobs:
            job.release()
