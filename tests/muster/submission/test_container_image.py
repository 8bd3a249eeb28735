"""Which image a submission sends, and what it refuses."""

import os
import tarfile

import pytest

import jdl
from jdl import disk
from jdl.groups import stated_jobs
from muster import Command
from muster.bes.definition import define, for_the_endpoint
from muster.errors import InvalidJob
from muster.submission.job_file import JobFile
from muster.submission.prepare import Preparation

SIF = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.sif").write_bytes(SIF)
    (tmp_path / "a.def").write_text("Bootstrap: docker\n")


def prepared(source, kind="slurm"):
    return Preparation(sites=lambda: {"site": jdl.ClassAd.from_values({"Kind": kind})}).work(source)


def test_the_submitters_file_is_no_input_of_the_job(tmp_path):
    work = prepared(Command(["true"], image="a.sif"))
    assert (work.image.size, work.image.path, work.inputs) == (len(SIF), str(tmp_path / "a.sif"), ())


def test_an_option_names_its_image_from_here_and_a_file_from_its_own_folder(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/a.sif").write_bytes(SIF + b"other")
    (path := tmp_path / "jobs/job.jdl").write_text('Executable = "true"; ContainerImage = "a.sif";')
    assert prepared(JobFile(path)).image.size == len(SIF) + 5
    assert prepared(JobFile(path, image="a.sif")).image.size == len(SIF)


def test_each_member_of_a_file_may_have_its_own_image(tmp_path):
    (tmp_path / "b.sif").write_bytes(SIF + b"other")
    sweep = prepared("executable = /bin/true\ncontainer_image = $(name).sif\nqueue name in a, b")
    assert [work.image.size for work in stated_jobs(sweep)] == [len(SIF), len(SIF) + 5]


@pytest.mark.parametrize("options", [{"image": "/cvmfs/a"}, {"image": "/scratch/a.sif"}, {"image": "docker://a"}])
def test_what_is_not_on_this_machine_is_not_sent(options):
    work = prepared(Command(["true"], **options))
    assert (work.image, work.description.container_image) == (None, options["image"])


def test_a_stranger_is_not_sent_an_image_of_this_machine(tmp_path):
    (uploads := tmp_path / "uploads").mkdir()
    with disk.confined(uploads):
        work = Preparation(uploads).work(f'Executable = "true"; ContainerImage = "{tmp_path}/a.sif";')
    assert work.image is None


def test_a_folder_is_packed_the_same_until_it_changes(tmp_path):
    (tmp_path / "root/bin").mkdir(parents=True)
    (tmp_path / "root/bin/sh").symlink_to("/bin/busybox")
    os.mkfifo(tmp_path / "root/pipe")
    preparation, command = Preparation(), Command(["true"], image="root")
    image = preparation.work(command).image
    with tarfile.open(preparation.sources[image.sha256][0]) as archive:
        assert {each.name: each.linkname for each in archive} == {".": "", "./bin": "", "./bin/sh": "/bin/busybox"}
    assert prepared(command).image == image
    (tmp_path / "root/bin/tool").touch()
    assert prepared(command).image != image


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (Command(["true"], image="b.sif"), 'the image "b.sif" does not exist'),
        (Command(["true"], image="/scratch/a.sif"), 'the image "/scratch/a.sif" does not exist'),
        (Command(["true"], image="ubuntu:24.04"), "write docker://ubuntu:24.04"),
        (Command(["true"], image="a.def"), "is not a SIF file"),
        (Command(["true"], image="."), "is not an image, as it has no bin/sh"),
        (Command(["true"], image=""), "the name of the image is empty"),
        (Command(["true"], image="a.sif", mpi=True), "runs on one node"),
        (Command(["true"], image="a.sif", requirements="a.def"), "both an image and Python requirements"),
        (Command(["srun", "true"], image="a.sif"), "srun would start its tasks outside"),
    ],
)
def test_refusals_say_what_to_do(command, message):
    with pytest.raises(InvalidJob, match=message):
        prepared(command, "local")


def test_a_script_may_speak_of_srun_but_not_call_it(tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -n 1\n# srun\necho srun\n")
    assert prepared(JobFile(script, image="a.sif")).image
    script.write_text("#!/bin/sh\n#SBATCH -n 1\ncd x && srun tool\n")
    with pytest.raises(InvalidJob, match="srun would start its tasks outside"):
        prepared(JobFile(script, image="a.sif"))


def test_no_endpoint_is_sent_a_job_without_its_container():
    job = for_the_endpoint(prepared(Command(["true"], image="docker://a")).description)
    with pytest.raises(InvalidJob, match="cannot be asked to run a job in a container"):
        define(job, label="", extended=True)
