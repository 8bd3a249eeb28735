"""Software that is fetched or copied once a machine, to where an unprivileged account can read it."""

import fcntl
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from muster_testbed.cluster.tools import ClusterError, call

FOLDER = Path("/var/cache/muster-testbed")
HTCONDOR = FOLDER / "htcondor"
PYTHON = FOLDER / "python3.9"


def absent_sources() -> list[str]:
    absent = []
    if not any(metadata.distributions(name="mpich")):
        absent.append("Muster's mpi extra")
    if not (_complete(PYTHON) or _pyenv_python() or shutil.which("micromamba")):
        absent.append("pyenv's Python 3.9 or micromamba")
    return absent


def mpich() -> Path:
    return FOLDER / f"mpich-{metadata.version('mpich')}"


def fill() -> None:
    makers: dict[Path, Callable[[Path], None]] = {HTCONDOR: _htcondor, PYTHON: _python, mpich(): _mpich}
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for folder, make in makers.items():
            if not _complete(folder):
                shutil.rmtree(folder, ignore_errors=True)
                (folder / "bin").mkdir(parents=True)
                make(folder)
                (folder / ".complete").touch()


def _complete(folder: Path) -> bool:
    return (folder / ".complete").exists()


def _htcondor(folder: Path) -> None:
    """Debian 12 has no HTCondor, and PyPI and conda-forge only its clients: unpack Debian 13's, with its libc."""
    root = folder / "root"
    with tempfile.TemporaryDirectory() as apt:
        for package in _download_htcondor(Path(apt)):
            call("dpkg-deb", "--extract", package, root)
    lib = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    loader = next(lib.glob("ld-linux*"))
    commands = [*root.glob("usr/bin/condor_*"), *root.glob("usr/sbin/condor_*")]
    for program in [*commands, *root.glob("usr/libexec/condor/*")]:
        if _is_dynamic_program(program):
            call("patchelf", "--set-interpreter", loader, program)
            # RPATH rather than LD_LIBRARY_PATH, so that jobs keep the machine's libraries.
            search = f"{lib}:{lib}/condor:{root}/usr/lib:{root}/usr/lib/condor"
            call("patchelf", "--force-rpath", "--set-rpath", search, program)
    for name, program in {program.name: program for program in commands}.items():
        (folder / "bin" / name).symlink_to(program)


def _is_dynamic_program(path: Path) -> bool:
    with suppress(ClusterError):
        return not path.is_symlink() and bool(call("patchelf", "--print-interpreter", path))
    return False


def _download_htcondor(apt: Path) -> list[Path]:
    """Use the machine's own mirror, but a private state, so that its sources and packages are not changed."""
    targets = call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
    mirrors = [line.split()[0] for line in targets.splitlines() if line.endswith((" bookworm", " trixie"))]
    if not mirrors:
        raise ClusterError("HTCondor comes from Debian, and apt's sources name no mirror of Debian 12 or 13")
    for name in ("lists", "archives"):
        (apt / name / "partial").mkdir(parents=True)
    (apt / "status").touch()
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keys}] {mirrors[0]} trixie main\n")
    settings = [
        f"-oDir::Etc::SourceList={apt}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={apt}/lists",
        f"-oDir::State::status={apt}/status",
        f"-oDir::Cache={apt}",
    ]
    for step in (["update"], ["install", "--download-only", "--no-install-recommends", "condor"]):
        call("apt-get", "-qq", *settings, *step, env=os.environ, timeout=900)
    return sorted(apt.glob("archives/*.deb"))


def _pyenv_python() -> Path | None:
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return next((program.parent.parent for program in root.glob("versions/3.9*/bin/python3.9")), None)


def _python(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if not (source := _pyenv_python()):
            source = Path(scratch, "python")
            create = ["create", "--yes", "--quiet", "--prefix", source, "--channel", "conda-forge", "python=3.9"]
            call("micromamba", *create, env=os.environ, timeout=900)
        unwanted = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
        shutil.copytree(source / "lib", folder / "lib", symlinks=True, ignore=unwanted)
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
