"""What SAGA descriptions become, and what is refused before any daemon is asked."""

import subprocess

import pytest

import jdl
from muster import saga
from muster.saga.translation import Target, translate


def described(**attributes):
    jd = saga.job.Description()
    jd.from_dict({"executable": "prog", **attributes})
    return jd


def translated(**attributes):
    return jdl.read_job(translate(described(**attributes), Target()).text).description


@pytest.fixture
def js(tmp_path):
    with saga.job.Service(f"muster://{tmp_path}") as service:
        yield service


def test_spellings_are_one_attribute():
    jd = saga.job.Description()
    jd.total_cpu_count = "4"
    assert jd.TotalCPUCount == jd.get_attribute(saga.job.TOTAL_CPU_COUNT) == jd["total_cpu_count"] == 4
    assert (jd.queue, jd.attribute_exists("Queue"), jd.list_attributes()) == (None, False, ["TotalCPUCount"])
    assert jd.clone().as_dict() == {"TotalCPUCount": 4}


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ({"wall_time_limit": 2}, {"wall_time": 120, "retry_count": 0, "name": "prog"}),
        ({"total_cpu_count": 4, "spmd_variation": "OpenMP"}, {"mpi": False, "cpu_number": 4}),
        ({"total_cpu_count": 8, "processes_per_host": 4}, {"flavour": "plain", "cpus_per_host": 4}),
        ({"total_cpu_count": 4, "spmd_variation": "MPI", "executable": "mpirun"}, {"flavour": "plain"}),
        (
            {"spmd_variation": "MPI", "total_cpu_count": 8, "threads_per_process": 2, "total_physical_memory": 400},
            {"mpi": True, "cpu_number": 4, "cpus_per_rank": 2, "memory": 100},
        ),
        ({"total_gpu_count": 2, "job_start_time": 2e9}, {"gpus": 2, "start_time": 2e9}),
        ({"working_directory": "/no/such", "output": "o"}, {"stdout": "o", "output_sandbox": ()}),
        ({"working_directory": "/w", "file_transfer": "x < /w/y"}, {"output_sandbox": ("y",)}),
        ({"file_transfer": "std.out < std.out"}, {"stdout": None}),
    ],
)
def test_translation(attributes, fields):
    job = translated(**attributes)
    assert {name: getattr(job, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("value", "seen"),
    [("a  b", "a  b"), ("$HOME/x", "{}/x"), ("~/x", "{}/x"), ("'$HOME'", "$HOME"), ('i"t`s\\', 'i"t`s\\')],
)
def test_variables_and_streams_expand_at_the_site(value, seen, tmp_path):
    job = translated(executable='printf %s "$V"', environment={"V": value}, output="$HOME/o", error="$HOME/o")
    shell = ["bash", "-c", f'{job.setup}\n"$@"', "job", job.executable, *job.argv]
    subprocess.run(shell, env={"HOME": str(tmp_path)}, stdin=subprocess.DEVNULL, check=True)
    assert (tmp_path / "o").read_text() == seen.format(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ({"executable": None}, "no executable"),
        ({"wall_time_limt": 1}, 'did you mean "WallTimeLimit"'),
        ({"interactive": True}, "Interactive is not supported"),
        ({"total_cpu_count": "many"}, "TotalCPUCount cannot be"),
        ({"total_cpu_count": 10**9}, "CPUNumber"),
        ({"environment": {"A;B": 1}}, "no name for a variable"),
        ({"spmd_variation": "PVM"}, "PVM"),
        ({"file_transfer": "a <> b"}, "no file transfer"),
        ({"file_transfer": "a < *.txt"}, "pattern"),
        ({"file_transfer": "a >> b", "spmd_variation": "MPI"}, "MPI job's inputs"),
    ],
)
def test_bad_descriptions(js, attributes, complaint):
    with pytest.raises(saga.BadParameter, match=complaint) as caught:
        js.create_job(described(**attributes))
    assert caught.value.type == "BadParameter"
    assert "test_bad_descriptions" in caught.value.traceback


def test_harmless_attributes_draw_a_warning(js):
    with pytest.warns(UserWarning, match="Queue is ignored"):
        js.create_job(described(queue="batch"))


@pytest.mark.parametrize("method", ["wait", "cancel", "suspend", "resume", "get_stdout_string"])
def test_a_new_job_cannot_be_controlled(js, method):
    with pytest.raises(saga.IncorrectState, match="New"):
        getattr(js.create_job(described()), method)()


def test_a_closed_service_refuses(js):
    job = js.create_job(described())
    js.close()
    for call in (js.list, job.run, lambda: js.run_job("true")):
        with pytest.raises(saga.IncorrectState, match="closed"):
            call()


@pytest.mark.parametrize("url", ["slurm://localhost", "muster://localhost:1", "muster://?sight=a", "https://[::1"])
def test_bad_urls(url):
    with pytest.raises(saga.IncorrectURL):
        saga.job.Service(url)
