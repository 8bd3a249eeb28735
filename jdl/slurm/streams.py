"""The folder in which a script runs, and the files of its three streams."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jdl import disk
from jdl.errors import quoted
from jdl.slurm.directives import Directives
from jdl.slurm.identity import Identity
from jdl.templates import OWN_ID, as_glob

_IS_LATE = re.compile("mstr0(?:node|pad)")
_UNIQUE = re.compile(r"%[0-9]*[AJj]")


class Files:
    """A path that this machine has is the submitter's, wherever the job runs. Any other is taken for the site's."""

    def __init__(self, directives: Directives, identity: Identity, submitted_in: Path) -> None:
        self.folder = directives.text("chdir")
        """As `Reading.folder`."""
        self._directives = directives
        self._identity = identity
        self._site_folder = ""
        self._destinations: dict[str, str] = {}
        if self.folder.startswith("/") and not disk.is_folder(self.folder):
            directives.warn("chdir", "names no folder of this machine, so the job's files stay there at its site")
            self.folder, self._site_folder = "", self.folder
        self._base = os.path.abspath(submitted_in / self.folder)

    def fields(self) -> dict[str, Any]:
        usual = "slurm-%A_%a.out" if "array" in self._directives else "slurm-%j.out"
        patterns = {"output": self._directives.text("output") or usual}
        patterns["error"] = self._directives.text("error") or patterns["output"]
        self._check_open_mode(patterns)
        stdout = self._stream("output", patterns["output"])
        stderr = stdout if patterns["error"] == patterns["output"] else self._stream("error", patterns["error"])
        fields: dict[str, Any] = {"stdout": stdout, "stderr": stderr, **self._input()}
        if self._site_folder:
            return fields | {"working_directory": self._site_folder.replace("$", "$$")}
        fields |= {"output_sandbox": tuple(self._destinations), "output_destinations": self._destinations}
        return fields | {"in_place": True, "collects_new_files": True}

    def _path(self, option: str, pattern: str) -> str:
        """Relative, if it lies in the job's folder. Empty for no file."""
        if pattern.lower() in ("", "none", os.devnull):
            return ""
        if option in self._directives and re.search(r"\A~|\$[\w{(]", pattern):
            self._directives.warn(option, "is taken as it stands: as under sbatch, $ and ~ are not expanded")
        path = self._identity.file_name(pattern)
        if path.endswith("/") or ("\0" not in path and disk.is_folder(Path(self._base, path))):
            raise self._directives.error(option, f"names the folder {quoted(pattern)}; name a file in it")
        if self._site_folder:
            return path
        whole = posixpath.normpath(posixpath.join(self._base, path))
        for base in (self._base, disk.real(self._base)):
            if Path(whole).is_relative_to(base):
                return posixpath.relpath(whole, base)
        if disk.is_confined() and not path.startswith("/"):
            raise self._directives.error(option, "leads out of the job's folder; give it a plain name")
        return whole

    def _stream(self, option: str, pattern: str) -> str | None:
        """The name of no file still leaves the stream for `muster logs`."""
        path = self._path(option, pattern)
        if not path.startswith("/") or self._site_folder or path.startswith("/dev/"):
            return path or None
        if _IS_LATE.search(path) or not disk.is_folder(posixpath.dirname(path)):
            if option in self._directives:
                self._directives.warn(option, "lies outside the job's folder, so the file stays at the job's site")
            return path
        name = "_" + re.sub(r"[^\w.-]", "_", path)[-200:]
        self._destinations[name] = f"file://{quote(path, errors='replace')}"
        return name

    def _input(self) -> dict[str, Any]:
        if not (path := self._path("input", self._directives.text("input"))):
            return {}
        if OWN_ID in path or _IS_LATE.search(path):
            raise self._directives.error("input", "must exist before the job has an id or a host; leave those out")
        is_ours = not path.startswith("/") or disk.is_file(path) or disk.glob(as_glob(path), Path("/"))
        if self._site_folder or not is_ours:
            return {"stdin": path}
        name = posixpath.basename(path) if path.startswith("/") else path
        return {"stdin": name, "input_sandbox": (path,), "input_names": {path: name} if "/" in name else {}}

    def _check_open_mode(self, patterns: dict[str, str]) -> None:
        mode = self._directives.text("open-mode").lower()
        if "open-mode" not in self._directives or mode.startswith("t"):
            return
        if not mode.startswith("a"):
            raise self._directives.error("open-mode", f"cannot be {quoted(mode)}: write append or truncate")
        if not all(_UNIQUE.search(each) or each.lower() in ("none", os.devnull) for each in patterns.values()):
            advice = "put %j in the names of the output files, or use >> in the script"
            raise self._directives.error("open-mode", f"cannot append to the files of other jobs; {advice}")
        self._directives.warn("open-mode", "has no effect: a job that runs again begins its output anew")
