"""All that it takes to resolve a job's requirements for any platform, and running uv on that.

A recipe may hold an index's credentials. So it is a file in the JSS's store, which no job, pilot or client can read.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from jdl.urls import HIDDEN, scrubbed
from muster.errors import MusterError

RECIPE, WHEELS = "recipe.json", "wheels"
REQUIREMENTS, CONSTRAINTS, PROJECT, LOCK = "requirements.txt", "constraints.txt", "pyproject.toml", "pylock.toml"
_FIXED = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
_FIXED |= {"GIT_TERMINAL_PROMPT": "0", "SOURCE_DATE_EPOCH": "315532800"}
"""With that date, the same sources give the same wheel."""
_ERROR = re.compile(r"^\s*(?:error:|\N{MULTIPLICATION SIGN}) *", re.MULTILINE)
_NOISE = re.compile(r'^( *)File ".*(?:\n\1 +\S.*)*|^ *(?:Traceback \(|\[std...]|hint: Build failures).*', re.MULTILINE)
"""A build's traceback is left to the log, but for its last line."""
_MOST_LINES, _LONGEST_LINE = 12, 600


class Recipe(Struct, frozen=True, omit_defaults=True):
    variables: dict[str, str]
    """Those of the submitter's that say where packages come from."""
    files: dict[str, str] = {}
    """What uv is to read, by name. The submitter's own packages lie beside them, in `WHEELS`."""
    options: tuple[str, ...] = ()
    versions: dict[str, str] = {}
    """Those that were chosen at submission. Each platform gets the same, if it can."""
    binary: tuple[str, ...] = ()
    """The packages that had a wheel then. These are built from their sources for no platform."""

    def write(self, folder: Path) -> list[str]:
        """Returns the arguments that have `uv pip` read the files there."""
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        return [*self.options, *(["--constraints", CONSTRAINTS] if CONSTRAINTS in self.files else [])]


class UvFailed(MusterError):
    """Its text is the gist of uv's complaint."""

    def __init__(self, log: str) -> None:
        self.log = log
        complaint = _NOISE.sub("", _ERROR.split(log, maxsplit=1)[-1])
        lines = [line.strip()[:_LONGEST_LINE] for line in complaint.splitlines() if line.strip()] or ["uv failed"]
        if len(lines) > _MOST_LINES:
            lines[2:-_MOST_LINES] = ["..."]
        super().__init__("\n  ".join(lines).replace("\n  cause: ", ": ").replace("\n  Caused by: ", ": "))


def run_uv(arguments: list[str], folder: Path, variables: Mapping[str, str], python: str = sys.executable) -> None:
    """Raises `UvFailed`, whose text and log have no credential."""
    from uv import find_uv_bin

    ended = subprocess.run(
        [find_uv_bin(), *arguments, "--python", python],
        cwd=folder,
        env={"PATH": os.defpath, **variables, **_FIXED},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        umask=0o022,
    )
    if ended.returncode:
        raise UvFailed(without_secrets(ended.stderr.decode(errors="replace"), variables))


def without_secrets(text: str, variables: Mapping[str, str]) -> str:
    for name, value in variables.items():
        if value and name.endswith("_PASSWORD"):
            text = text.replace(value, HIDDEN)
    return scrubbed(text)
