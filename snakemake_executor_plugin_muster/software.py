"""The software of a job: the user's own, or an environment with the same releases of Snakemake and its plug-ins."""

import os
import re
import shlex
from importlib import metadata
from pathlib import Path

from snakemake_interface_common.exceptions import WorkflowError

_PINNED = re.compile(r"snakemake(-interface-.*|-storage-plugin-.*)?")
"""A job's command has the options of every storage plug-in that is installed here, used or not."""
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def search_paths() -> list[str]:
    """Shell lines that put the user's programs and libraries before the site's."""
    values = {name: os.environ.get(name) for name in _SEARCH_PATHS}
    return [f'export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"' for name, value in values.items() if value]


def write_requirements(path: Path, more: Path | None) -> None:
    versions = {re.sub("[-_.]+", "-", each.name or "").lower(): each for each in metadata.distributions()}
    lines = [f"{name}=={each.version}" for name, each in sorted(versions.items()) if _PINNED.fullmatch(name)]
    if more is not None:
        if not more.is_file():
            raise WorkflowError(f"--muster-python-requirements: {more} is not a file")
        lines.append(f"-r {more}")
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
