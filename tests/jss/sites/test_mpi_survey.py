"""Naming a site's MPIs from what their commands print. The real ones are in `test_centre_mpis`."""

import subprocess

import pytest

from jss.pilot.mpi.installations import find_folder, proxy_of
from jss.sites import mpi_survey

HYDRA = {"hydra_pmi_proxy": "", "mpiexec.hydra": "HYDRA build details:\n    Version:      3.2.1"}


def install(folder, commands):
    folder.mkdir()
    for name, text in commands.items():
        (folder / name).write_text(
            f"#!/bin/sh\ncat <<'END'\n{text}\nEND" if text is not None else "#!/bin/sh\nexit 127"
        )
        (folder / name).chmod(0o755)
    return str(folder)


def survey(folder):
    printed = subprocess.run(["bash", "-c", mpi_survey.script([folder], "")], capture_output=True, text=True).stdout
    lines = printed.splitlines()
    builds = mpi_survey.builds([line.removeprefix("mpi=") for line in lines if line.startswith("mpi=")])
    return list(builds), "mpi_needs_setup=yes" in lines


@pytest.mark.parametrize(
    ("commands", "build"),
    [
        ({}, "mpich 3.2"),
        ({"mpichversion": "MVAPICH2 Version:  \t2.3.7\nMVAPICH2 Device:  \tch3:mrail"}, "mvapich 2.3 ch3:mrail"),
        ({"mpichversion": "MPICH Version: 4.2.1\nMPICH ABI: 16:1:4\nMPICH Device: ch4:ucx"}, "mpich 4.2 ch4:ucx"),
        ({"mpichversion": "MPICH Version: 4.0.2\nMPICH Device: ch4:ofi"}, "mpich 4.0"),
        ({"mpiexec.hydra": "Intel(R) MPI Library for Linux* OS, Version 2019 Update 9 Build 1"}, "intelmpi 2019.9"),
    ],
)
def test_a_build_is_named_by_its_make_version_and_device(tmp_path, commands, build):
    assert survey(install(tmp_path / "bin", HYDRA | commands)) == ([build], False)


def test_an_mpi_whose_commands_fail_asks_for_the_sites_setup(tmp_path):
    assert survey(install(tmp_path / "bin", {"mpiexec": "", "ompi_info": None})) == ([], True)


def test_prted_is_found_where_mpiexec_would_look_for_prterun(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    runtime, other = (install(tmp_path / name, {"prted": ""}) for name in ("prrte", "other"))
    folder = install(tmp_path / "openmpi", {"mpiexec": "", "ompi_info": ""})
    assert find_folder("openmpi", f"{other}:{folder}") == folder
    assert proxy_of(folder, "openmpi", {}) == ""
    assert proxy_of(folder, "openmpi", {"PATH": other}) == f"{other}/prted"
    (tmp_path / "openmpi/mpiexec").write_bytes(f"\0%s/prterun\0{runtime}/prterun\0".encode())
    assert proxy_of(folder, "openmpi", {"PATH": other}) == f"{runtime}/prted"
