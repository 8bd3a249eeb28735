"""A submit description's files: its program, its streams, and what is sent and brought back."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jdl import disk, urls
from jdl.condor.commands import Commands, file_list
from jdl.condor.functions import value_of
from jdl.condor.site_values import PLACEHOLDER
from jdl.condor.words import unquoted
from jdl.description import ExitCode
from jdl.errors import quoted
from jdl.glite import converters
from jdl.glite.converters import InvalidValue

_INPUT_COMMANDS = ("transfer_input_files", "public_input_files", "transfer_common_input")
_OUTPUT_COMMANDS = ("output", "error", "transfer_output_remaps", "transfer_output_files")
_TRANSFER_COMMANDS = (
    "should_transfer_files",
    "when_to_transfer_output",
    *_INPUT_COMMANDS,
    "transfer_output_files",
    "transfer_output_remaps",
    "output_destination",
    "checkpoint_exit_code",
    "transfer_checkpoint_files",
)
_TRANSFER_TIMES = ("on_exit", "on_exit_or_evict", "on_success", "never", "onexit")
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/", "/cvmfs/", "/dev/")
_REMAP = re.compile(r"((?>(?:\\.|[^=\\])+))=(.+)", re.DOTALL)

_exit_code = converters.number(ExitCode)


class Transfer:
    """`submitted_in` is where the executable is looked for; all other paths start at `initial` within it."""

    def __init__(self, commands: Commands, submitted_in: Path, initial: str) -> None:
        self._commands = commands
        self._submitted_in = submitted_in
        self._initial = initial
        self._keeps_paths = commands.flag("preserve_relative_paths", False)
        self._outputs: dict[str, str] = {}
        """Where each file of the job's folder goes: a path, or a URL."""
        self.chosen_at_site: list[str] = []
        """The names of the inputs that hold a `$$()`. Every file that one could name is sent."""

    def fields(self, executable: str, runs_here: bool) -> dict[str, Any]:
        commands = self._commands
        mode = commands.choice("should_transfer_files", "yes", "no", "if_needed", "true", "false")
        when = commands.choice("when_to_transfer_output", *_TRANSFER_TIMES)
        in_place = runs_here or mode in ("no", "false") or not any(map(commands.text, _TRANSFER_COMMANDS))
        fields = {"in_place": in_place, "collects_new_files": not commands.text("transfer_output_files")}
        program = self._program(executable)
        sent = [program["executable"]] if program.get("ships_executable") and PLACEHOLDER.search(executable) else []
        if sent:
            program["ships_executable"] = False
        fields["outputs_on_success"] = when == "on_success"
        return (
            fields | program | self._inputs(self._candidates("executable", sent)) | self._results() | self._checkpoint()
        )

    def _checkpoint(self) -> dict[str, Any]:
        """With no list, HTCondor saves what it would bring back."""
        code = self._commands.get("checkpoint_exit_code", lambda text: _exit_code(value_of(text)))
        listed = self._commands.get(
            "transfer_checkpoint_files", lambda text: converters.output_files([*file_list(text)])
        )
        if code is None and not listed:
            return {}
        return {"checkpoint_exit_code": code, "checkpoint_files": tuple(map(posixpath.normpath, listed or ["."]))}

    def _candidates(self, command: str, entries: list[str]) -> list[str]:
        """The entries, with a glob in place of each that the site completes."""
        for entry in filter(PLACEHOLDER.search, entries):
            folder, name = posixpath.split(entry)
            if PLACEHOLDER.search(folder) or urls.is_url(entry) or (self._keeps_paths and folder not in ("", ".")):
                advice = "have it choose among the files of one folder, which are all sent, as in sim.$$(Arch)"
                raise self._commands.error(command, f"cannot have $$() in a URL, or in a path that matters; {advice}")
            self.chosen_at_site.append(name)
        return [PLACEHOLDER.sub("*", entry) for entry in entries]

    def _program(self, path: str) -> dict[str, Any]:
        if urls.is_url(path):
            raise self._commands.error("executable", "cannot be a URL; list it in transfer_input_files, and name it")
        is_in_image = self._commands.has_image and path.startswith("/")
        if not self._commands.flag("transfer_executable", not is_in_image):
            return {"executable": path}
        if self._initial and not path.startswith("/"):
            path = self._from_initial(self._submitted_in / path)
        path = self._sendable(path, is_asked_for=bool(self._commands.text("transfer_executable")))
        # HTCondor never searches the PATH.
        return {
            "executable": path if path.startswith(("/", "./", "../")) else f"./{path}",
            "ships_executable": path[0] != "/",
        }

    def _sendable(self, path: str, is_asked_for: bool = False) -> str:
        """Only relative paths are sent along, so one of the user's own files is named by one."""
        if path.startswith("/") and (is_asked_for or not path.startswith(_SYSTEM_FOLDERS)) and disk.is_file(path):
            return self._from_initial(Path(path))
        return path

    def _from_initial(self, path: Path) -> str:
        parent = disk.real(path.parent)
        return os.path.relpath(os.path.join(parent, path.name), disk.real(self._submitted_in / self._initial))

    def _inputs(self, programs: list[str]) -> dict[str, Any]:
        commands = self._commands
        listed = dict.fromkeys(each for name in _INPUT_COMMANDS for each in commands.get(name, _input_entries) or ())
        entries = self._candidates("transfer_input_files", [*listed])
        names = {}
        for entry in entries:
            if self._keeps_paths and _is_inside(entry) and not urls.is_url(entry) and entry in listed:
                names[entry] = entry.removeprefix("./").rstrip("/") or "."
            elif entry.endswith("/"):  # What the folder holds, and not the folder.
                names[entry] = "."
        stdin = commands.get("input", lambda text: converters.input_entry(unquoted(text)))
        if not stdin or stdin == os.devnull:
            stdin = ""
        elif urls.is_url(stdin):
            entries, stdin = [*entries, stdin], urls.file_name(stdin)
        elif commands.flag("transfer_input", True) and not (stdin := self._sendable(stdin)).startswith("/"):
            entries.append(stdin)
        return {"stdin": stdin or None, "input_sandbox": tuple(dict.fromkeys(entries + programs)), "input_names": names}

    def _results(self) -> dict[str, Any]:
        commands = self._commands
        commands.get("transfer_output_files", self._list_outputs)
        fields: dict[str, Any] = {"stdout": self._stream("output"), "stderr": self._stream("error")}
        commands.get("transfer_output_remaps", self._remap)
        commands.get("output_destination", self._send_all)
        names, destinations = {}, {}
        for entry, target in self._outputs.items():
            if urls.is_url(target):
                destinations[entry] = target
            elif not _is_inside(target):
                if disk.is_confined() and not posixpath.join(self._initial, target).startswith("/"):
                    given = filter(commands.text, _OUTPUT_COMMANDS)
                    culprit = max(given, key=lambda command: target in commands.text(command))
                    raise commands.error(culprit, f"leads out of the job's folder; give {quoted(target)} a plain name")
                path = os.path.abspath(self._submitted_in / self._initial / target)
                destinations[entry] = f"file://{quote(path, errors='replace')}"
            elif target != entry:
                names[entry] = target
        return fields | {
            "output_sandbox": (*self._outputs,),
            "output_names": names,
            "output_destinations": destinations,
        }

    def _list_outputs(self, text: str) -> None:
        for written in converters.output_files([*file_list(text)]):
            entry = posixpath.normpath(written)
            flattened = "." if written.endswith("/") else posixpath.basename(entry)
            self._outputs[entry] = entry if self._keeps_paths else flattened

    def _stream(self, command: str) -> str | None:
        path = self._commands.get(command, _target)
        if not path or path == os.devnull:
            return None
        if path.endswith("/") or path == ".":
            raise self._commands.error(command, f"names the folder {quoted(path)}; name a file")
        if not self._commands.flag(f"transfer_{command}", True):
            return path
        # The name in the job's folder is unique if the path is, since jobs that run in place share that folder.
        name = path
        if urls.is_url(path) or not _is_inside(path):
            name = "_" + re.sub(r"[^\w.-]", "_", urls.redacted(path))[-200:]
        self._outputs[name] = path
        return name

    def _remap(self, text: str) -> None:
        arriving = {target: entry for entry, target in self._outputs.items()}
        for rule in filter(None, map(str.strip, re.split(r"(?<!\\);", unquoted(text)))):
            if not (found := _REMAP.fullmatch(rule)):
                raise InvalidValue(f'has {quoted(rule)}; write "name = new name; other = its new name"')
            name, target = (re.sub(r"\\([=;])", r"\1", part.strip()) for part in found.groups())
            entry = arriving.get(name, posixpath.normpath(name))
            if entry not in self._outputs and self._commands.text("transfer_output_files"):
                self._commands.warn("transfer_output_remaps", "names a file that is not in transfer_output_files")
                continue
            converters.output_files(entry)
            self._outputs[entry] = _target(target + posixpath.basename(entry) if target.endswith("/") else target)

    def _send_all(self, text: str) -> None:
        if not urls.is_url(folder := unquoted(text)):
            raise InvalidValue(f"must be a URL, not {quoted(folder)}; for a folder of this machine write file:///path")
        if not self._commands.text("transfer_output_files"):
            raise InvalidValue("needs to know the files in advance; list them in transfer_output_files")
        for entry, target in self._outputs.items():
            if not urls.is_url(target):
                name = target if _is_inside(target) else posixpath.basename(target)
                self._outputs[entry] = converters.url(f"{folder.rstrip('/')}/{'' if name == '.' else quote(name)}")


def _input_entries(text: str) -> list[str]:
    return [converters.input_entry(name) for name in file_list(text)]


def _target(text: str) -> str:
    text = unquoted(text)
    if urls.is_url(text):
        return converters.url(text)
    return text if not text or text.endswith("/") else posixpath.normpath(text)


def _is_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/")
