"""The command that runs a program in a job's container: which folders it sees there, and which variables it has."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from string import Template

from jss.pilot.job.share import THREAD_VARIABLES
from jss.pilot.messages import Run
from jss.pilot.process.spawning import SHELL_NAME, which
from jss.pilot.steps.tools import write_private
from muster.files.manifest import decode

_PILOTS = frozenset(("MUSTER_CPUS", "MUSTER_MEMORY", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"))
"""The pilot has the last word on these."""
_PASSED_ON = frozenset(("HOME", "USER", "LOGNAME", "TERM", "TZ", "ROCR_VISIBLE_DEVICES", *_PILOTS, *THREAD_VARIABLES))
"""The site's variables that a container gets. The others are about the site's software, not the image's."""
_FOR_THE_RUNTIME = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "HOME", "TMPDIR")
"""What a job sets these to is meant for the inside."""
_NAME = re.compile(r"(?!(BASHOPTS|BASH_VERSINFO|EUID|PPID|SHELLOPTS|UID)$)[A-Za-z_][A-Za-z0-9_]*")
"""The names that a shell can export."""
_MOST_BINDS = 64

_INSIDE = """\
{exports}
export PYTHONUSERBASE="${{PYTHONUSERBASE-${{TMPDIR:-/tmp}}/.local}}"
echo $$ >{note} || exit 255
case $1 in */*) (
    [ -f "$1" ] && [ -r "$1" ] && read -r line <"$1" && [ "${{line#'#!'}}" != "$line" ] || exit 0
    set -f; set -- "$1" ${{line#??}}
    [ -z "$2" ] || [ -e "$2" ] && exit
    printf 'muster: %s: its interpreter, %s, is missing in the image; change its first line, or the image\\n' "$1" "$2"
    exit 1
) >&2 || exit 127 ;; esac
exec {odd}"$@"
"""
"""The home is bound, and what pip has installed there for the site's Python would hide the image's packages.

Of a script whose interpreter is missing, a shell would say that the script is not found.
"""


class Container:
    """`private` names the job's private files, and `site` has the variables that the pilot was started with."""

    def __init__(
        self, order: Run, runtime: str, site: dict[str, str], folders: list[str], private: Callable[[str], str]
    ) -> None:
        assert order.image
        self.image = ""
        """The file or folder that the runtime is given."""
        self.script, self.note = private("container"), private("inside")
        """The note holds the id of the first process inside, once there is one."""
        self._order = order
        self._runtime = runtime
        self._site = site
        self._target = decode(order.image.folder)
        self._folders = folders

    @property
    def has_started(self) -> bool:
        """Whether the runtime got as far as the last command. If not, the exit code is its own."""
        return os.path.exists(self.note)

    def around(self, argv: list[str], environment: dict[str, str], folder: str, scratch: str) -> list[str]:
        """The command to start in `folder` with that `environment`, in order to have `argv` run inside."""
        site, order = self._site, self._order
        given = (name for name, value in environment.items() if name in _PASSED_ON or value != site.get(name))
        values = {name: shlex.quote(environment[name]) for name in given if name not in ("PATH", *order.environment)}
        places = {"PWD": self._target or folder, "MUSTER_SCRATCH": scratch}
        for name in filter(environment.__contains__, order.environment):
            text = decode(order.environment[name])
            is_plain = "$" not in text or name in _PILOTS
            values[name] = shlex.quote(environment[name]) if is_plain else _expanded_inside(text, places, site)
        self._write_script(values)
        outside = [word for name in _FOR_THE_RUNTIME for word in ("-u", name)]
        outside += [f"{name}={site[name]}" for name in _FOR_THE_RUNTIME if name in site]
        inside = ["/bin/sh", "-c", f". {shlex.quote(self.script)}", SHELL_NAME, *argv]
        return [which("env", site) or "/usr/bin/env", *outside, *self._start(folder), *inside]

    def _write_script(self, values: dict[str, str]) -> None:
        """The runtime's own ways to pass variables either evaluate them, or let the image's win."""
        values = {"SINGULARITY_NO_EVAL": "1"} | values  # Else an image's entry point evaluates its arguments.
        exports = [f"{name}={value}; export {name}" for name, value in values.items() if _NAME.fullmatch(name)]
        odd = [f"{shlex.quote(name)}={value} " for name, value in values.items() if not _NAME.fullmatch(name)]
        env = f"env -- {''.join(odd)}" if odd else ""
        write_private(self.script, _INSIDE.format(exports="\n".join(exports), note=shlex.quote(self.note), odd=env))
        with suppress(FileNotFoundError):
            os.unlink(self.note)

    def _start(self, folder: str) -> list[str]:
        binds = [(path, path) for path in self._folders] + [(folder, self._target)] * bool(self._target)
        gpus = ["--rocm" if os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl") else "--nv"]
        options = [word for bind in binds for word in _bind(*bind)] + (gpus if self._order.gpus else [])
        start = ["--pwd", self._target or folder, self.image]
        return [self._runtime, "--silent", "exec", "--cleanenv", "--disable-cache", *options, *start]


def _bind(source: str, target: str) -> tuple[str, str]:
    """Only --mount takes any path, and only --bind is known to every version."""
    if not re.search(r'[,:"\\\n]', source + target):
        return "--bind", f"{source}:{target}"
    fields = (f"source={source}", f"destination={target}")
    return "--mount", ",".join(["type=bind", *('"{}"'.format(field.replace('"', '""')) for field in fields)])


def _expanded_inside(template: str, places: dict[str, str], site: dict[str, str]) -> str:
    """`Template` text as one shell word. A variable that it reads is the container's, or failing that the site's."""
    word, end = "", 0
    for found in Template.pattern.finditer(template):
        name = found["named"] or found["braced"]
        word += shlex.quote(template[end : found.start()] + (places.get(name, "") if name else "$"))
        if name and name not in places:
            word += f"${{{name}-{shlex.quote(site.get(name, ''))}}}"
        end = found.end()
    return word + shlex.quote(template[end:])


def to_bind(folders: Iterable[str], inputs: Iterable[str]) -> list[str]:
    """The fewest paths through which those that exist can be seen, both as they are spelt and as they really are."""
    wanted = _outermost(_with_targets(folders))
    others = [path for path in _outermost([*wanted, *_with_targets(inputs)]) if path not in wanted]
    if len(others) > _MOST_BINDS:
        others = [path if os.path.isdir(path) else os.path.dirname(path) for path in others]
    return _outermost([*wanted, *others])


def _with_targets(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        yield from (os.path.abspath(path), os.path.realpath(path))


def _outermost(paths: Iterable[str]) -> list[str]:
    """The root is left out, as it would hide the whole image."""
    found: list[str] = []
    for path in sorted({f"{path}/" for path in paths if path != "/"}):
        if not (found and path.startswith(found[-1])) and os.path.exists(path[:-1]):
            found.append(path)
    return [path[:-1] for path in found]
