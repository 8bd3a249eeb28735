"""Finding a job's image on the submitter's machine, and telling what cannot run in a container."""

import os
import stat
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import jdl
from jdl import disk, images, urls
from jdl.slurm.commands import calls_srun
from muster.errors import InvalidJob, describe
from muster.files import manifest
from muster.files.manifest import decode, encode, shown
from muster.messages.work import IMAGE_FILE, IMAGE_FOLDER, InputFile

_AT_EVERY_SITE = "/cvmfs/"
_HEAD = 128
_SIGNATURES = (b"SIF_MAGIC", b"hsqs", b"run-singularity")
"""Of a SIF file, of a bare SquashFS, and of the line with which older images begin."""


def check(job: jdl.JobDescription) -> None:
    """Raises `InvalidJob` if a part of the job would have to run outside its container."""
    if job.python_requirements:
        raise InvalidJob("a job cannot have both an image and Python requirements; install the packages in the image")
    if job.mpi:
        raise InvalidJob(
            "a job in a container runs on one node, and Muster starts no MPI ranks there; "
            "give it several CPUs, and have it call the image's own mpiexec"
        )
    if calls_srun(job.script) or os.path.basename(job.executable) == "srun":
        raise InvalidJob(
            "srun would start its tasks outside the job's container; call the program itself, "
            "or leave out the image and write: srun apptainer exec IMAGE PROGRAM"
        )


class LocalImages:
    """The images of one submission, each of which is read once. Their contents are added to `sources`."""

    def __init__(self, sources: dict[str, tuple[Path, int]]) -> None:
        self._sources = sources
        self._described: dict[Path, InputFile] = {}

    def find(self, job: jdl.JobDescription, base: Path, sites: Callable[[], Mapping[str, jdl.ClassAd]]) -> Path | None:
        """The file or folder to send; None if the image is a registry's, a server's or the site's."""
        image = decode(job.container_image)
        if urls.is_url(image) or not job.transfers_container or image.startswith(_AT_EVERY_SITE):
            return None
        path = base / disk.with_home(image)
        if disk.exists(path):
            return Path(os.path.abspath(path))
        if image.startswith("/") and (disk.is_confined() or _has_other_machines(sites())):
            return None
        if disk.is_confined():
            raise InvalidJob(f'the image "{shown(image)}" is not among the files that were sent; upload it')
        is_a_name = not image.endswith((".sif", ".simg", ".img", "/")) and images.reference(f"docker://{image}")
        advice = f"; for a registry's image, write docker://{image}" if is_a_name else ""
        raise InvalidJob(f'the image "{shown(image)}" does not exist (looked for {path.absolute()}){advice}')

    def describe(self, path: Path) -> InputFile:
        if path not in self._described:
            try:
                name, content = (IMAGE_FOLDER, self._packed(path)) if path.is_dir() else (IMAGE_FILE, _checked(path))
                size = content.stat().st_size
                digest = manifest.sha256(str(content), size)
            except OSError as error:
                raise InvalidJob(f"cannot read the image {describe(error)}") from None
            self._sources[digest] = content, size
            self._described[path] = InputFile(name, digest, size, path="" if disk.is_confined() else encode(str(path)))
        return self._described[path]

    @cached_property
    def _archives(self) -> tempfile.TemporaryDirectory[str]:
        """It goes when this object does."""
        return tempfile.TemporaryDirectory(prefix="muster-image-")

    def _packed(self, folder: Path) -> Path:
        """A folder that has not changed gives the same archive, so no site is sent it twice."""
        if not os.path.lexists(folder / "bin/sh"):
            raise InvalidJob(f"the folder {folder} is not an image, as it has no bin/sh")
        archive, top = Path(self._archives.name, f"{len(self._described)}.tar"), os.path.realpath(folder)

        def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            # What its owner may not read here, such as etc/shadow, no job could read there.
            if entry.isdev() or not (entry.issym() or os.access(os.path.join(top, entry.name), os.R_OK)):
                return None
            entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", int(entry.mtime)
            entry.mode = entry.mode & 0o777 | (stat.S_IRWXU if entry.isdir() else stat.S_IRUSR)
            return entry

        with tarfile.open(archive, "w") as packed:
            packed.add(top, ".", filter=wanted)
        return archive


def _has_other_machines(sites: Mapping[str, jdl.ClassAd]) -> bool:
    return not sites or any(ad.evaluate("Kind") != "local" for ad in sites.values())


def _checked(path: Path) -> Path:
    if path.is_file():
        with path.open("rb") as file:
            if any(map(file.read(_HEAD).__contains__, _SIGNATURES)):
                return path
    raise InvalidJob(f"{path} is not a SIF file; `apptainer build` makes one of a definition or of an archive")
