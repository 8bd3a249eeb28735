"""The examples in the documentation work as printed. Those of the installation guide are in test_installation.py."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest

import jdl
from jss.sites import adaptor_for
from jss.sites.batch import BatchSettings
from jss.sites.gridengine_layout import GridEngineSettings
from jss.sites.lsf import LSFSettings
from muster.config.settings import COMMON_SITE_SETTINGS, load_config
from muster.home import Home
from muster.messages.delegation import BESSettings
from muster_testbed.grid import until
from tests.support.harness import require
from tests.support.manual import blocks, text
from tests.support.portal import running_portal

PBS = {
    "qsub": """
        for script; do :; done; name=$(sed -n 's/^#PBS -N //p' "$script")
        if [ -e "$HOME/hold" ]; then state=H; else state=R; fi
        echo "$$.server me workq $name 1 1 1 -- 04:00 $state 00:00" > "$HOME/queue/$$"
        [ $state = H ] || setsid -f bash -c 'bash "$0"; rm -f "$1"' "$script" "$HOME/queue/$$" &>/dev/null </dev/null
        rm -f "$HOME/hold"; echo $$.server""",
    "qstat": 'cat "$HOME"/queue/* 2>/dev/null; true',
    "qdel": 'rm "$HOME/queue/$1" && echo "$1" >> "$HOME/deleted"',
}


@pytest.fixture
def reader(user):
    """A user with the files that the guide speaks of."""
    user.write("job.jdl", blocks("docs/user/jobs.md", "jdl")[0])
    user.write("count.sh", '#!/bin/sh\nwc -w < "$1"')
    user.write("words.txt", "one two three")
    user.environment["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    return user


def run(user, *command):
    subprocess.run(command, cwd=user.folder, env=user.environment, check=True)


def test_the_user_guide(reader):
    run(reader, "bash", "-ec", "".join(blocks("docs/user/jobs.md", "sh")))
    assert (reader.lines("out.txt"), reader.lines("results/count.txt")) == (["hello"], ["3"])


def test_the_daemons_page(reader):
    (reader.folder / ".muster").symlink_to(reader.home.path)
    reader.environment["HOME"] = str(reader.folder)
    run(reader, "bash", "-ec", "".join(blocks("docs/admin/daemons.md", "sh")))
    assert reader.json("ps") == []


def test_the_system_guides_kind_of_site(tmp_path, monkeypatch, new_user):
    code, project = (blocks("docs/dev/extending.md", each, "Adding a kind of site")[0] for each in ("python", "toml"))
    ((group, entries),) = tomllib.loads(project)["project"]["entry-points"].items()
    for folder in ("queue", "bin", "plugin/muster_torque-1.dist-info"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "plugin/muster_torque.py").write_text(code)
    (tmp_path / "plugin/muster_torque-1.dist-info/entry_points.txt").write_text(
        f"[{group}]\ntorque = {entries['torque']}\n"
    )
    for name, script in PBS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugin"), prepend=":")
    (tmp_path / "hold").touch()  # The first pilot is held, so it must be removed and replaced.
    user = new_user()
    settings = ["--set", "poll_interval=0.2", "--set", 'addresses=["127.0.0.1"]']
    user.cli("site", "add", "old", "--kind", "torque", "--queue", "workq", *settings)
    assert user.cli("run", "--", "sh", "-c", "echo $MUSTER_SITE").stdout == "old\n"
    assert len((tmp_path / "deleted").read_text().split()) == 1
    user.stop()
    until(lambda: not os.listdir(tmp_path / "queue"))


def test_the_rest_page(tmp_path):
    require(shutil.which("curl"), "curl")
    with running_portal(tmp_path, ["ada"], sites={"local": {"cpus": 1}}) as portal:
        ada = portal.users["ada"]
        ada.write("job.jdl", 'Executable = "/bin/true";')
        ada.environment |= {"PORTAL": portal.url, "TOKEN": ada.token}
        define, plain, with_files, *rest = filter(None, blocks("docs/reference/rest.md", "sh")[0].splitlines())
        run(ada, "bash", "-ec", f"{define}\n{plain}")
        ada.write("job.jdl", 'Executable = "run.sh"; InputSandbox = {"run.sh", "input.dat"}; OutputSandbox = "*.dat";')
        ada.write("run.sh", "#!/bin/sh\ncp input.dat result.dat")
        ada.write("input.dat", "7")
        run(ada, "bash", "-ec", f"{define}\n{with_files}")
        ada.finish("2")
        run(ada, "bash", "-ec", "\n".join([define, *rest]).replace("/42/", "/2/"))
        assert ada.lines("result.dat") == ["7"]


def test_the_python_page(reader):
    run(reader, sys.executable, "-c", "".join(blocks("docs/reference/python.md", "python")))
    assert (reader.lines("results/count.txt"), os.listdir(reader.folder / "out")) == (["3"], ["f"])


def test_the_guide_to_functions(reader):
    run(reader, sys.executable, "-c", "".join(blocks("docs/user/functions.md", "python")))
    assert {"collatz", "scan-7: pow", "pow"} <= {job.name for job in reader.client.jobs()}


def test_the_sites_pages(tmp_path):
    home = Home(tmp_path)
    pages = ("docs/user/sites.md", "docs/user/batch-systems.md")
    home.config_file.write_text("".join(block for page in pages for block in blocks(page, "toml")))
    sites = load_config(home.config_file).sites
    kinds = [type(adaptor_for(name, site, home)).__name__ for name, site in sites.items()]
    assert {"SlurmSite", "PBSSite", "BatchSite"} == set(kinds)
    assert jdl.read_job(blocks("docs/user/sites.md", "jdl")[0]).warnings == ()


def test_the_configuration_page(tmp_path):
    (tmp_path / "muster.toml").write_text("".join(blocks("docs/reference/configuration.md", "toml")))
    settings = load_config(tmp_path / "muster.toml")
    assert (settings.sites["lab"].cpus, settings.jss.port) == (4, 8881)
    page = text("docs/reference/configuration.md")
    own = (BatchSettings, BESSettings, GridEngineSettings, LSFSettings)
    names = (*COMMON_SITE_SETTINGS, *(name for struct in own for name in struct.__struct_fields__))
    assert [name for name in names if f"| `{name}` |" not in page] == []
