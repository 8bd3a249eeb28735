"""What a job requires, as it is read at submission and installed for each platform."""

import codecs
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from uv import find_uv_bin

from jdl import disk
from jdl.groups import stated_jobs
from jss.environments import build
from jss.environments.archives import outage_in
from jss.environments.request import Request
from jss.pilot.cache.layout import Version
from jss.pilot.messages import Provide
from jss.pilot.python import building
from muster import Command
from muster.bes.definition import define, for_the_endpoint
from muster.client import direct
from muster.environments.recipe import UvFailed
from muster.environments.snapshot import OWN_VERSION
from muster.errors import InvalidJob
from muster.submission.job_file import JobFile
from muster.submission.prepare import Preparation
from muster.submission.ranges import suits_ranges
from muster.submission.submitter import Submitter
from muster.submission.upload import digest_of
from tests.support.wheels import private_index, project, wheel

MINOR = sys.version_info.minor
BLOCK = '# /// script\n# requires-python = ">=3.9"\n# dependencies = ["alpha"]\n# ///\n'


class Desk:
    """A user's folder, and pip's settings for a folder of wheels in it."""

    def __init__(self, folder):
        self.folder, self.wheels = folder, folder / "index"
        wheel(self.wheels, "alpha", "1.0")
        wheel(self.wheels, "alpha", "2.0", requires=["beta; extra == 'more'"])
        wheel(self.wheels, "beta")
        self.variables = {"HOME": str(folder), "PIP_CONFIG_FILE": "/dev/null"}
        self.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "index"}

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def work(self, source):
        self.preparation = Preparation(self.folder, submitter=Submitter(self.variables, None, {}, 0))
        return self.preparation.work(source)

    def take(self, name):
        return self.work(Command(["true"], requirements=name)).python

    def install(self, environment, architecture="x86_64", glibc="2.28", python=f"{OWN_VERSION}.0"):
        """The text of each module that such a site would get."""
        files = {each.name: str(self.preparation.sources[each.sha256][0]) for each in environment.files}
        request = Request.of(environment, Provide(1, architecture, glibc, python), files)
        build.build(request, self.folder / "archives")
        with tarfile.open(self.folder / "archives" / request.name) as archive:
            place = Path(f"lib/python{python.rpartition('.')[0]}/site-packages")
            modules = (each for each in archive if Path(each.name).parent == place and each.name.endswith(".py"))
            texts = {Path(each.name).stem: archive.extractfile(each).read().decode() for each in modules}
        return {name: text for name, text in texts.items() if name != "_virtualenv"}

    def versions(self, environment, *platform):
        return {name: text.split("'")[1] for name, text in self.install(environment, *platform).items()}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_includes_and_constraints_count_as_they_were_at_submission(desk):
    desk.write("requirements.txt", "-r sub/base.txt  # shared\n\nBeta \\\n  >=1\n")
    desk.write("sub/base.txt", "--constraint=limits.txt\nalpha\n")
    desk.write("sub/limits.txt", "alpha<2\n")
    taken = desk.take("requirements.txt")
    shutil.rmtree(desk.folder / "sub")
    shutil.rmtree(desk.wheels)
    assert desk.versions(taken) == {"alpha": "1.0", "beta": "1.0"}


def test_a_file_saved_on_windows_or_submitted_again_is_the_same_environment(desk):
    desk.write("r.txt", "alpha\nbeta\n")
    clean = digest_of([desk.work(Command(["true"], requirements="r.txt"))])
    desk.variables["PATH"] = "/elsewhere"
    for data in (codecs.BOM_UTF8 + b"alpha \r\n\r\nbeta", "alpha\r\nbeta\r\n".encode("utf-16")):
        desk.write("r.txt", data)
        assert digest_of([desk.work(Command(["true"], requirements="r.txt"))]) == clean


def test_each_platform_gets_its_own_wheel_and_the_newest_that_it_can_run(desk):
    for version, tag in (("2.0", "2_28_x86_64"), ("2.0", "2_28_aarch64"), ("1.0", "2_17_x86_64")):
        wheel(desk.wheels, "native", version, tag=f"cp39-abi3-manylinux_{tag}")
    taken = desk.take(desk.write("r.txt", "native\n"))
    assert "'2.0', 'cp39-abi3-manylinux_2_28_aarch64'" in desk.install(taken, "aarch64", "2.34", "3.9.18")["native"]
    assert desk.versions(taken, "x86_64", "2.26") == {"native": "1.0"}
    with pytest.raises(UvFailed, match="native"):
        desk.install(taken, "aarch64", "2.17")


def test_a_package_that_exists_only_for_other_machines_is_accepted(desk):
    wheel(desk.wheels, "native", tag="py3-none-musllinux_1_1_aarch64")
    assert desk.versions(desk.take(desk.write("r.txt", "native\n")), "aarch64", "") == {"native": "1.0"}


def test_a_local_project_goes_as_it_is_now_and_an_edit_makes_another_environment(desk):
    own = project(desk.folder / "own", "own", ["beta"])
    desk.write("r.txt", "-e ./own\n./index/alpha-1.0-py3-none-any.whl\n")
    before = desk.take("r.txt").key
    (own / "code.txt").write_text("EDITED = True")
    taken = desk.take("r.txt")
    shutil.rmtree(own)
    modules = desk.install(taken)
    assert taken.key != before and modules.keys() == {"own", "alpha", "beta"}
    assert "EDITED" in modules["own"] and "'1.0'" in modules["alpha"]


def test_a_wheel_that_was_rebuilt_under_its_old_name_makes_another_environment(desk):
    before = desk.take(desk.write("r.txt", "beta\n")).key
    wheel(desk.wheels, "beta", code="REBUILT = True")
    assert (taken := desk.take("r.txt")).key != before and "REBUILT" in desk.install(taken)["beta"]


def test_a_branch_is_taken_at_the_commit_that_it_had_at_submission(desk):
    own = project(desk.folder / "own", "own")
    commit = "git add . && git -c user.name=me -c user.email=me@example.org commit -qm change"
    subprocess.run(f"git init -qb main && {commit}", shell=True, cwd=own, check=True)
    desk.variables["PATH"] = os.environ["PATH"]
    taken = desk.take(desk.write("r.txt", f"own @ git+{own.as_uri()}@main\n"))
    subprocess.run(f"echo LATER > code.txt && {commit}", shell=True, cwd=own, check=True)
    assert "LATER" not in desk.install(taken)["own"] and desk.take("r.txt").key != taken.key


def test_a_source_distribution_is_built_but_never_for_the_wrong_processor(desk):
    source = project(desk.folder / "compiled-1.0", "compiled", tag="py3-none-linux_x86_64")
    shutil.make_archive(str(desk.wheels / source.name), "gztar", desk.folder, source.name)
    taken = desk.take(desk.write("r.txt", "compiled\n"))
    assert desk.versions(taken) == {"compiled": "1.0"}
    with pytest.raises(UvFailed, match="not compatible"):
        desk.install(taken, "aarch64")


@pytest.mark.parametrize("name", ["pyproject.toml", "uv.lock"])
def test_a_project_brings_itself_and_the_packages_of_its_sources(desk, name):
    own, _ = project(desk.folder / "own", "own", ["alpha[more]", "lib"]), project(desk.folder / "lib", "lib")
    with (own / "pyproject.toml").open("a") as file:
        file.write('[tool.uv]\nno-index = true\nfind-links = ["../index"]\nsources.lib.path = "../lib"\n')
    if name == "uv.lock":
        subprocess.run([find_uv_bin(), "lock", "-q", "--python", sys.executable], cwd=own, check=True)
    taken = desk.take(f"own/{name}")
    shutil.rmtree(desk.folder / "lib")
    assert desk.versions(taken) == {"own": "1.0", "lib": "1.0", "alpha": "2.0", "beta": "1.0"}


def test_a_new_release_changes_nothing_and_the_password_of_an_index_is_never_shown(desk):
    wheel(desk.folder / "served/secret", "secret", "1.0")
    with private_index(desk.folder / "served", "hunter2") as index:
        desk.variables["UV_DEFAULT_INDEX"] = index.url
        first = desk.take(desk.write("r.txt", "secret\n"))
        wheel(desk.folder / "served/secret", "secret", "2.0")
        assert desk.take("r.txt").key == first.key
        assert desk.versions(first) == {"secret": "1.0"} and "hunter2" not in repr(first)
        with pytest.raises(InvalidJob, match="cannot be met") as refusal:
            desk.take(desk.write("r.txt", f"other @ {index.url}other-1-py3-none-any.whl?token=hunter2\n"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.txt", "alpha>=3\n", "r.txt: its requirements cannot be met: .*alpha"),
        ("r.txt", "beta\nnumpy=1.26=py311\n", "r.txt:2: 'numpy=1.26=py311' is not a requirement"),
        ("r.txt", "-r r.txt\n", "r.txt includes itself"),
        ("r.txt", "-r gone.txt\n", "r.txt:1: gone.txt is not a file"),
        ("r.txt", "-e ../gone\n", "r.txt:1: the package ../gone does not exist"),
        ("r.txt", "--user\n", "r.txt:1: the option --user is not supported"),
        ("environment.yml", "name: x\n", "Muster reads a requirements.txt"),
        ("pyproject.toml", "[project]\ndependencies = 'alpha'\n", "malformed"),
        ("pyproject.toml", "[project]\nrequires-python = '<3'\n", "no Python from 3.8 on"),
        ("a.py", "\n# /// script\n# dependencies = []\n", "a.py:2: this block has no end"),
        (
            "a.py",
            "\n# /// script\n# dependencies = [x]\n# ///\n",
            r'a.py: its "# /// script" block is not valid TOML: .*line 3',
        ),
    ],
)
def test_a_mistake_is_named_at_submission(desk, name, text, message):
    with pytest.raises(InvalidJob, match=message):
        desk.take(desk.write(name, text))


@pytest.mark.parametrize(
    ("source", "runs_program"),
    [
        (Command(["python", "-u", "-W", "error", "a.py", "b.py"]), False),
        (Command(["./a.py"], array="1-3"), True),
        ('Executable = "a.py"; InputSandbox = "a.py";', True),
        ('Executable = "python3"; Arguments = "a.py 3"; InputSandbox = "a.py";', False),
    ],
)
def test_a_script_has_the_environment_of_its_block_and_goes_with_the_job(desk, source, runs_program):
    desk.write("a.py", f"#!/usr/bin/env -S uv run --script\n{BLOCK}")
    work = body.runs[0].template if hasattr(body := desk.work(source), "runs") else body
    assert work.python.runs_program is runs_program and [each.name for each in work.inputs] == ["a.py"]
    assert work.python.versions[0] == (MINOR, 0, 99) and (9, 0, 99) in work.python.versions
    assert "alpha-2.0" in work.python.files[-1].name


@pytest.mark.parametrize("argv", [["/usr/bin/python3", "a.py"], ["python", "-m", "pdb", "a.py"], ["cat", "a.py"]])
def test_a_script_that_is_not_run_by_a_plain_python_has_none(desk, argv):
    desk.write("a.py", BLOCK)
    assert desk.work(Command(argv, inputs=["a.py"])).python is None


def test_a_sweep_with_an_environment_still_travels_in_ranges(desk):
    desk.write("a.py", BLOCK)
    (run,) = desk.work(Command(["python", "a.py", "{}"], array="1-500")).runs
    assert run.template.python and suits_ranges(run.template)


@pytest.fixture
def two_scripts(desk):
    for minor in (10, 12):
        desk.write(f"s{minor}.py", f'# /// script\n# requires-python = "==3.{minor}.*"\n# ///\n')
    for number in range(12):
        desk.write(f"data/{number}", "")
    return desk


EACH_SCRIPT = 'JobType = "Parametric"; Parameters = {10, 12}; Executable = "python"; Arguments = "s_PARAM_.py";'


@pytest.mark.parametrize(
    "inputs", ['"s_PARAM_.py"', '"s_PARAM_.py", "data"', '"s10.py", "s12.py", "data", "data/_PARAM_"']
)
def test_a_member_with_a_script_of_its_own_has_that_ones_environment(two_scripts, inputs):
    two_scripts.write("data/12", "")
    sweep = two_scripts.work(f"{EACH_SCRIPT} InputSandbox = {{{inputs}}};")
    assert [work.python.versions for work in stated_jobs(sweep)] == [((10, 0, 99),), ((12, 0, 99),)]


@pytest.mark.parametrize(
    "source",
    [
        Command(["./s{}.py"], array="10,12"),
        Command(["python", "s{}.py"], array="10,12", inputs=["s{}.py"]),
        Command(["python", "{}"], each=["s10.py", "s12.py"], inputs=["s*.py"]),
        EACH_SCRIPT + 'InputSandbox = {"s10.py", "s12.py"};',
    ],
)
def test_members_that_share_an_environment_do_not_run_without_their_scripts_blocks(two_scripts, source):
    with pytest.raises(InvalidJob, match=r"s10\.py has a .* block, but .* name that with --requirements"):
        two_scripts.work(source)


def test_such_members_may_be_given_one_environment(two_scripts):
    (work,) = stated_jobs(two_scripts.work(Command(["./s{}.py"], array="10,12", requirements="s12.py")))
    assert work.python.versions == ((12, 0, 99),)


def test_the_option_overrides_a_job_file_and_a_block(desk):
    desk.write("a.py", BLOCK)
    desk.write("r.txt", "beta\n")
    job = desk.write("a.jdl", 'Executable = "a.py"; InputSandbox = "a.py"; PythonRequirements = "gone.txt";')
    taken = desk.work(JobFile(job, requirements="r.txt")).python
    assert desk.versions(taken) == {"beta": "1.0"} and taken.runs_program and taken.versions == ((MINOR, 0, 99),)


def test_pickled_code_can_pin_the_version(desk):
    desk.write("a.py", BLOCK.replace(">=3.9", f">={OWN_VERSION}.2"))
    desk.work(Command(["true"]))
    snapshots = desk.preparation.pythons.snapshots
    assert snapshots.take(Path("a.py"), desk.folder, OWN_VERSION).versions == ((MINOR, 2, 99),)
    bare = snapshots.take(None, desk.folder, OWN_VERSION)
    assert (bare.key, bare.interpreter) == ("", sys.executable)
    with pytest.raises(InvalidJob, match=r"must run on Python 3\.9"):
        snapshots.take(Path("a.py"), desk.folder, "3.9")


@pytest.mark.parametrize("more", ['PythonRequirements = "a.py";', 'InputSandbox = "a.py";'])
def test_neither_the_portal_nor_a_broker_installs_packages(desk, more):
    desk.write("a.py", BLOCK)
    job = desk.write("a.jdl", f'Executable = "a.py"; {more}')
    with disk.confined(desk.folder), pytest.raises(InvalidJob, match="from the portal cannot have"):
        desk.work(job)
    with pytest.raises(InvalidJob, match="the broker installs no packages"):
        direct.prepare(desk.preparation, job)


def test_no_endpoint_is_sent_a_script_without_its_environment(desk):
    desk.write("a.py", BLOCK)
    job = for_the_endpoint(desk.work(Command(["python", "a.py"])).description)
    with pytest.raises(InvalidJob, match="cannot be given a Python environment"):
        define(job, label="", extended=True)


def test_an_executor_gets_the_versions_that_are_installed_here_or_a_warning(desk, monkeypatch):
    def take(text, **installed):
        for name, version in installed.items():
            desk.write(f"{name}-0.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
        desk.work(Command(["true"]))
        taken = desk.preparation.pythons.snapshots.take(desk.write("r.txt", text), desk.folder, like_ours=True)
        return desk.versions(taken), list(desk.preparation.warnings)

    monkeypatch.setattr(sys, "path", [str(desk.folder), *sys.path])
    wheel(desk.wheels, "beta", "2.0")
    assert take("alpha[more]", Beta="1.0+cpu", broken="?")[0] == {"alpha": "2.0", "beta": "1.0"}
    assert take("alpha\nbeta", alpha="1.0", Beta="1") == ({"alpha": "1.0", "beta": "1.0"}, [])
    assert take("alpha\nbeta", Beta="2.0") == ({"alpha": "1.0", "beta": "2.0"}, [])
    assert desk.versions(desk.take("r.txt")) == {"alpha": "2.0", "beta": "2.0"}
    versions, [warning] = take("alpha>1")
    assert versions == {"alpha": "2.0"} and warning.startswith("alpha is 1.0 here, but the calls get 2.0,")


@pytest.mark.parametrize(
    "source",
    [
        Command(["/usr/bin/python3", "a.py"], requirements="r.txt"),
        Command(["/opt/venv/bin/python3.12", "{}"], array="1-3", requirements="r.txt"),
        'Executable = "/usr/bin/python"; PythonRequirements = "r.txt";',
    ],
)
def test_an_interpreter_that_would_lack_the_packages_is_refused(desk, source):
    desk.write("r.txt", "beta\n")
    with pytest.raises(InvalidJob, match=r"would run without the packages of .*r\.txt; write python"):
        desk.work(source)


def test_a_script_at_the_site_runs_with_the_packages_whatever_its_first_line(desk):
    desk.write("r.txt", "")
    assert desk.work('Executable = "/site/a.py"; PythonRequirements = "r.txt";').python.runs_program


def test_a_package_in_the_place_of_a_file_is_told_so(desk):
    with pytest.raises(InvalidJob, match=r"there is no file .*/numpy; give the requirements as a file"):
        desk.take("numpy")
    with pytest.raises(InvalidJob, match="give a file that lists them"):
        desk.take(["numpy"])


def test_an_index_that_is_down_is_told_from_one_that_lacks_a_package(desk):
    def complaint():
        with pytest.raises(UvFailed) as failure:
            desk.install(taken)
        return str(failure.value)

    wheel(desk.folder / "served/secret", "secret")
    with private_index(desk.folder / "served", "hunter2") as index:
        desk.variables |= {"UV_DEFAULT_INDEX": index.url, "UV_NO_CACHE": "1", "UV_HTTP_RETRIES": "0"}
        taken = desk.take(desk.write("r.txt", "secret\n"))
        shutil.rmtree(desk.folder / "served/secret")
        assert not outage_in(complaint())
        index.RequestHandlerClass.func.send_head = lambda handler: handler.send_error(503)
        assert "503 Service Unavailable" in (outage := outage_in(complaint())) and "hunter2" not in outage
    assert outage_in(complaint()).startswith("error sending request")


def test_an_environment_is_read_only_but_for_compiled_code_and_can_be_removed(desk):
    outside, top = desk.write("outside", ""), desk.write("env/a.py", "").parent
    desk.write("env/package/b.py", "")
    (top / "link").symlink_to(outside)
    building.protect(str(top), threading.Event())
    writable = {str(path.relative_to(top)) for path in (top, *top.rglob("*")) if path.stat().st_mode & 0o222}
    assert writable == {"link", "__pycache__", "package/__pycache__"}
    Version.at(str(top)).erase()
    assert not top.exists()
