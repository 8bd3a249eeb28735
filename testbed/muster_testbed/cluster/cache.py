"""Software that is fetched or copied once a machine, to where an unprivileged account can read it."""

import fcntl
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from muster_testbed.cluster import debian
from muster_testbed.cluster.tools import call, readable_files

FOLDER = Path("/var/cache/muster-testbed")
HTCONDOR = FOLDER / "htcondor"
SLURM = FOLDER / "slurm-24.11"
GRIDENGINE = FOLDER / "gridengine"
LMOD = FOLDER / "lmod"
PYTHON = FOLDER / "python3.9"


def absent_sources() -> list[str]:
    absent = []
    if not any(metadata.distributions(name="mpich")):
        absent.append("Muster's mpi extra")
    if not (complete(PYTHON) or _pyenv_python() or shutil.which("micromamba")):
        absent.append("pyenv's Python 3.9 or micromamba")
    return absent


def mpich() -> Path:
    make(folder := FOLDER / f"mpich-{metadata.version('mpich')}", _mpich)
    return folder


def fill() -> None:
    """Fetch all that a cluster needs."""
    makers = {HTCONDOR: _htcondor, SLURM: _slurm, GRIDENGINE: _gridengine, LMOD: _lmod, PYTHON: _python}
    with readable_files(), ThreadPoolExecutor() as pool:
        list(pool.map(make, makers, makers.values()))
    mpich()


def make(folder: Path, maker: Callable[[Path], None]) -> None:
    """Have `maker` create the folder, unless it is complete already."""
    if complete(folder):
        return
    with readable_files():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with open(FOLDER / f"{folder.name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete(folder):
                shutil.rmtree(folder, ignore_errors=True)
                maker(folder)
                (folder / ".complete").touch()


def complete(folder: Path) -> bool:
    return (folder / ".complete").exists()


def conda(prefix: Path, package: str) -> None:
    create = ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", package]
    call("micromamba", *create, env=os.environ, timeout=900)


def _htcondor(folder: Path) -> None:
    """Debian 12 has no HTCondor, and PyPI and conda-forge only its clients."""
    root = folder / "root"
    debian.unpack(root, "trixie", "condor")
    commands = [*root.glob("usr/bin/condor_*"), *root.glob("usr/sbin/condor_*")]
    private = debian.LIB / "condor", Path("usr/lib/condor")
    debian.relocate(root, [*commands, *root.glob("usr/libexec/condor/*")], *private)
    _offer(folder, commands)


def _slurm(folder: Path) -> None:
    root = folder / "root"
    debian.unpack(root, "trixie", "slurmctld", "slurmd", "slurm-client", "libpmix2t64", "libpmi2-0t64")
    daemons = [daemon.rename(str(daemon).removesuffix("-wlm")) for daemon in list(root.glob("usr/sbin/slurm*-wlm"))]
    names = "sacct sacctmgr salloc sattach sbatch sbcast scancel scontrol sdiag sinfo sprio squeue srun sshare sstat"
    commands = [root / "usr/bin" / name for name in names.split()]
    debian.relocate(root, [*commands, *daemons, root / "usr/sbin/munged"], debian.LIB / "slurm-wlm")
    _offer(folder, commands)
    # No setting moves the folder from which this plugin loads PMIx, and the machine's PMIx is too old for it.
    plugin, fixed = root / debian.LIB / "slurm-wlm/mpi_pmix_v5.so", f"/{debian.LIB}/pmix2/lib".encode()
    plugin.write_bytes(plugin.read_bytes().replace(fixed, b"$ORIGIN/../pmix2/lib".ljust(len(fixed), b"/")))


def _gridengine(folder: Path) -> None:
    debian.unpack(folder, "bookworm", "gridengine-master", "gridengine-exec", "tcsh")


def _lmod(folder: Path) -> None:
    debian.unpack(folder, "bookworm", "lmod")


def _offer(folder: Path, commands: Iterable[Path]) -> None:
    (folder / "bin").mkdir()
    for name, program in {program.name: program for program in commands}.items():
        (folder / "bin" / name).symlink_to(program)


def _pyenv_python() -> Path | None:
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return next((program.parent.parent for program in root.glob("versions/3.9*/bin/python3.9")), None)


def _python(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if not (source := _pyenv_python()):
            conda(source := Path(scratch, "python"), "python=3.9")
        unwanted = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
        shutil.copytree(source / "lib", folder / "lib", symlinks=True, ignore=unwanted)
        (folder / "bin").mkdir()
        shutil.copy(source / "bin/python3.9", folder / "bin/python3")
    call("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", folder / "bin/python3")


def _mpich(folder: Path) -> None:
    """The wheel's files find each other by relative paths, so a copy works anywhere."""
    prefix = Path(sysconfig.get_path("data")).resolve()
    for file in metadata.files("mpich") or ():
        if file.parts[0] == "..":
            source = Path(os.path.normpath(Path(file.locate()).parent.resolve() / file.name))
            target = folder / source.relative_to(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
