"""File transfer directives: `local > remote` before the job, `local < remote` after it, and doubled to append."""

import os
import posixpath
import re
import shlex
from urllib.parse import unquote

import jdl
from muster.files.delivery import Delivery
from muster.files.manifest import encode
from muster.saga.exceptions import BadParameter

_DIRECTIVE = re.compile(r"([^<>]+)(>>?|<<?)([^<>]+)")
_FILE_URL = re.compile(r"file://(?:localhost)?(/.*)")


class Transfers:
    """A job's sandboxes. What they cannot say, such as appending, the job does itself with shell commands."""

    def __init__(self, working_directory: str | None) -> None:
        self._working_directory = working_directory
        self.inputs: dict[str, str] = {}
        """For a path or a URL, its name in the job's folder."""
        self.outputs: dict[str, str] = {}
        """For a name in the job's folder, the URL to which it is sent, if any."""
        self.deliveries: list[Delivery] = []
        self.before: list[str] = []
        self.after: list[str] = []
        self.temporaries: list[str] = []
        """Inputs that are only there to be copied by `before`."""

    def add(self, directive: str) -> None:
        found = _DIRECTIVE.fullmatch(directive)
        if not found or not all(part.strip() for part in found.groups()):
            raise BadParameter(f'{directive!r} is no file transfer; write "local > remote", with >, >>, < or <<')
        local, operator, remote = (_without_scheme(part.strip()) for part in found.groups())
        if jdl.is_url(remote):
            raise BadParameter(f"in {directive!r}, the right side must be a path, as the job sees it")
        if self._working_directory:
            remote = remote.removeprefix(f"{self._working_directory.rstrip('/')}/")
        (self.send if ">" in operator else self.bring)(local, remote, append=len(operator) == 2)

    def send(self, local: str, remote: str, append: bool = False) -> None:
        source = local if jdl.is_url(local) else _absolute(local)
        if posixpath.basename(remote) in ("", "."):
            remote = posixpath.join(remote, jdl.file_name(source))
        if is_plain(remote) and not append and source not in self.inputs:
            self.inputs[source] = posixpath.normpath(remote)
            return
        if source not in self.inputs:
            self.inputs[source] = _temporary_name()
            self.temporaries.append(self.inputs[source])
        if (
            name := self.inputs[source]
        ) not in self.temporaries:  # The input arrives once, and may be appended to meanwhile.
            self.temporaries.append(name := _temporary_name())
            self.before.insert(0, f"cp -RpH -- {shlex.quote(self.inputs[source])} {name}")
        target = shell_word(remote)
        copy = f"cat {name} >> {target}" if append else f"cp -RpH {name} {target}"
        self.before.append(f'mkdir -p "$(dirname {target})" && {copy}')

    def bring(self, local: str, remote: str, append: bool = False, overwrite: bool = True) -> None:
        if set(remote) & set("*?["):
            raise BadParameter(f"the pattern {remote!r} cannot be transferred; name each file, or their folder")
        name = posixpath.normpath(remote)
        if not is_plain(remote):
            name = _temporary_name()
            self.after.append(f"cp -RpH {shell_word(remote)} {name}")
        if not jdl.is_url(local):
            into = posixpath.basename(local) in ("", ".")
            path = _absolute(posixpath.join(local, jdl.file_name(remote)) if into else local)
            self.outputs.setdefault(name, "")
            self.deliveries.append(Delivery(name, encode(path), append, overwrite))
        elif append or self.outputs.get(name):
            raise BadParameter(f"{remote} can be sent to one URL only, and cannot be appended to it")
        else:
            self.outputs[name] = local


def expands(path: str) -> bool:
    return "$" in path or path.startswith("~")


def is_plain(path: str) -> bool:
    """Whether a sandbox can name this path."""
    return not (path.startswith("/") or ".." in path.split("/") or expands(path))


def shell_word(text: str) -> str:
    """One word, in which variables expand, as does a leading `~`. Quotes around the whole of it are the shell's."""
    if re.fullmatch(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""", text):
        return text
    escaped = re.sub(r'["`]|\\(?!\$)', r"\\\g<0>", text)
    return '"' + re.sub(r"\A~(?=/|\Z)", "$HOME", escaped) + '"'


def _without_scheme(side: str) -> str:
    found = _FILE_URL.fullmatch(side)
    return unquote(found[1], errors="surrogateescape") if found else side


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def _temporary_name() -> str:
    """A random name, as jobs may share a working directory."""
    return f".saga-{os.urandom(6).hex()}"
