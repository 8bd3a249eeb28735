"""Debian's packages, unpacked in a folder, so that the machine's own are not changed."""

import os
import sysconfig
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from muster_testbed.cluster.tools import ClusterError, call

LIB = Path("usr/lib", sysconfig.get_config_var("MULTIARCH"))


def unpack(root: Path, release: str, *packages: str) -> None:
    """With all that they depend on, down to libc."""
    root.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as apt:
        for package in _download(Path(apt), release, packages):
            call("dpkg-deb", "--extract", package, root)


def relocate(root: Path, programs: Iterable[Path], *private: Path) -> None:
    """Have programs use the libraries under `root`, some of which lie in their package's `private` folders."""
    search = ":".join(str(root / folder) for folder in (LIB, LIB.parent, *private))
    loader = next((root / LIB).glob("ld-linux*"))
    for program in filter(_is_dynamic_program, programs):
        call("patchelf", "--set-interpreter", loader, program)
        # RPATH rather than LD_LIBRARY_PATH, so that jobs keep the machine's libraries.
        call("patchelf", "--force-rpath", "--set-rpath", search, program)


def _is_dynamic_program(path: Path) -> bool:
    with suppress(ClusterError):
        return not path.is_symlink() and bool(call("patchelf", "--print-interpreter", path))
    return False


def _download(apt: Path, release: str, packages: Iterable[str]) -> list[Path]:
    """Use the machine's own mirror, but a private state."""
    targets = call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
    mirrors = [line.split()[0] for line in targets.splitlines() if line.endswith((" bookworm", " trixie"))]
    if not mirrors:
        raise ClusterError("the batch systems come from Debian, and apt's sources name no mirror of Debian 12 or 13")
    for name in ("lists", "archives"):
        (apt / name / "partial").mkdir(parents=True)
    (apt / "status").touch()
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keys}] {mirrors[0]} {release} main\n")
    settings = [
        f"-oDir::Etc::SourceList={apt}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={apt}/lists",
        f"-oDir::State::status={apt}/status",
        f"-oDir::Cache={apt}",
    ]
    for step in (["update"], ["install", "--download-only", "--no-install-recommends", *packages]):
        call("apt-get", "-qq", *settings, *step, env=os.environ, timeout=900)
    return sorted(apt.glob("archives/*.deb"))
