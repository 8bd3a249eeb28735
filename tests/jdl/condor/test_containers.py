"""HTCondor's ways to ask for a container."""

import pytest

import jdl
from jdl import JDLError, images
from jdl.condor import read_submit
from jdl.glite.writer import write_jdl
from jdl.jsdl import write_jsdl


def read(text):
    return read_submit(f"{text}\nqueue", "job.sub", jdl.Setting())


def job(text, executable="executable = run.sh"):
    return read(f"{executable}\n{text}").body.description


@pytest.mark.parametrize(
    ("text", "image", "uses_entry_point"),
    [
        ("container_image = a.sif", "a.sif", False),
        ('universe = Container\ncontainer_image = "oras://r.example/a:1"', "oras://r.example/a:1", False),
        ("container_image = file:///staging/a.sif", "/staging/a.sif", False),
        ("container_image = osdf:///lab/a.sif", "osdf:///lab/a.sif", False),
        ("universe = docker\ndocker_image = lab/a:1", "docker://lab/a:1", True),
        ("universe = docker\ndocker_image = a\ndocker_override_entrypoint = true", "docker://a", False),
        ("universe = container\ndocker_image = docker://a", "docker://a", False),
        ('+SingularityImage = "/cvmfs/a:1"', "/cvmfs/a:1", False),
        ('MY.ApptainerImage = "x.sif"\n+WantOS = "el9"', "x.sif", False),
        ('container_image = a.sif\n+MySingularityImage = "b.sif"', "b.sif", False),
        ('+DockerImage = "a"\n+WantDocker = true', "docker://a", True),
        ("+SingularityImage = undefined", "", False),
    ],
)
def test_each_way_to_name_an_image_is_honoured(text, image, uses_entry_point):
    found = job(text)
    assert (found.container_image, found.uses_entry_point) == (image, uses_entry_point)


@pytest.mark.parametrize(
    ("executable", "program", "is_sent"),
    [
        (f"executable = {__file__}", __file__, False),
        ("executable = run.sh", "./run.sh", True),
        ("executable = python3\ntransfer_executable = false", "python3", False),
        ("", images.ENTRY_POINT, False),
    ],
)
def test_an_absolute_executable_is_the_images(executable, program, is_sent):
    found = job("container_image = a.sif", executable)
    assert (found.executable, found.ships_executable) == (program, is_sent)


def test_an_image_among_the_inputs_is_not_copied_for_each_job():
    found = job('+SingularityImage = "./a.sif"\ntransfer_input_files = data, osdf:///lab/a.sif')
    assert (found.container_image, found.input_sandbox) == ("osdf:///lab/a.sif", ("data",))


@pytest.mark.parametrize("clause", ["HasSingularity", "HAS_SINGULARITY == true", "TARGET.HasDocker && HasSIF"])
def test_a_job_with_an_image_need_not_ask_for_a_runtime(clause):
    document = read(f"executable = x\ncontainer_image = a.sif\nrequirements = {clause}")
    attributes = {name: jdl.parse_expression(text) for name, text in document.body.description.attributes.items()}
    assert not document.warnings and jdl.ClassAd.from_values(attributes).accepts(jdl.parse("[]"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("universe = container", "needs an image; add container_image"),
        ("docker_image = a\ncontainer_image = b.sif", "names a second image"),
        ("docker_image = Lab/A", "with its name in lower case"),
        ("container_target_dir = srv\ncontainer_image = a.sif", "must be the absolute path of a folder"),
        ("container_image = a.$$(Arch).sif", "$$() in container_image"),
    ],
)
def test_what_names_no_single_image_is_refused(text, message):
    with pytest.raises(JDLError) as caught:
        job(text)
    assert str(caught.value).startswith("job.sub:2:1: ") and message in caught.value.message


@pytest.mark.parametrize("write", [write_jdl, write_jsdl])
def test_conversion_keeps_the_container(write):
    text, warnings = write(read("docker_image = a:1\ncontainer_target_dir = /srv\ntransfer_container = false"))
    back = jdl.read(text).body.description
    assert (back.container_image, back.container_folder, back.transfers_container) == ("docker://a:1", "/srv", False)
    assert back.executable == images.ENTRY_POINT
    assert any("ContainerImage" in each for each in warnings) == (write is write_jsdl)


def test_jsdl_asks_no_bash_of_an_image():
    text, _ = write_jsdl(jdl.read('Executable = "tool"; Arguments = "$HOME"; ContainerImage = "docker://a";'))
    assert jdl.read(text).body.description.executable == "/bin/sh"
