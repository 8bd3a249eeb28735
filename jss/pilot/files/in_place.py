"""Whether a job can run in the folder of its submission, and whether its inputs there stay as they were."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from jss.pilot.files.names import is_cache
from jss.pilot.files.watch import fresh_status
from jss.pilot.messages import Input, Run
from muster.files import manifest
from muster.files.landing import Replaceable
from muster.files.manifest import decode, encode, shown

_LONGEST_SHEBANG = 256

Stamp = tuple[int, int, int]


def find_obstacle(order: Run, inputs: list[Input], folder: str) -> str | None:
    """Make a job ready to run in place, or say why it must run in a scratch folder. This blocks on the disk.

    Of its inputs only `inputs` are checked. At a site that does not have the folder, there is nothing to say.
    """
    return (_prepare(order, inputs, folder) or None) if _is_submitters(order, folder) else ""


def _is_submitters(order: Run, folder: str) -> bool:
    """Whether the folder is the very one of the submission, and not another machine's at the same path."""
    if not order.folder_id:
        return True
    try:
        status = fresh_status(folder, os.O_DIRECTORY)
    except OSError:
        return False
    return status.st_ino == order.folder_id[0] and status.st_ctime_ns >= order.folder_id[1]


def _prepare(order: Run, inputs: list[Input], folder: str) -> str:
    children = defaultdict(set)
    for each in inputs:
        if not each.fetched and each.name != "./":
            children[parent_of(each)].add(decode(posixpath.basename(each.name.rstrip("/"))))
    rule, by_name = order.replaceable or Replaceable(), {each.name: each for each in inputs}
    for each in inputs:
        path = path_of(order, each, folder)
        if each.fetched and _is_taken(path, each.name, manifest.identity(each)):
            return f"its input {shown(decode(each.name))} would have replaced a file"
        # The manifests of earlier releases say too little to tell.
        is_due = not each.fetched and each.source != "" and each.mtime is not None and not is_cache(each.name)
        is_ignored = partial(_is_ignored, by_name, each.name, path)
        if is_due and not _is_as_submitted(each, path, children[each.name], rule, is_ignored):
            return f"its folder did not have {shown(decode(each.name))} as it was submitted"
    for file in order.data:
        digest = file.sources[0].sha256 if file.sources else ""
        if _is_taken(os.path.join(folder, decode(file.name)), file.name, digest):
            return f"its input {shown(decode(file.name))} would have replaced a file"
    return _make_runnable(order, inputs, folder)


def parent_of(wanted: Input) -> str:
    """The name that the folder above it has, if that is an input too."""
    return f"{posixpath.dirname(wanted.name.rstrip('/')) or '.'}/"


def path_of(order: Run, wanted: Input, folder: str) -> str:
    return os.path.join(folder, decode((order.in_place and wanted.source) or wanted.name))


def _is_taken(path: str, name: str, identity: str) -> bool:
    try:
        if name.endswith("/"):
            return os.path.lexists(path.rstrip("/")) and not os.path.isdir(path)
        return os.path.lexists(path) and (not identity or manifest.identity_at(path, os.lstat(path)) != identity)
    except OSError:
        return True


def _is_as_submitted(
    wanted: Input, path: str, children: set[str], rule: Replaceable, is_ignored: Callable[[str], bool]
) -> bool:
    try:
        if wanted.link:
            return os.readlink(path) == decode(wanted.link)
        if manifest.is_folder(wanted):
            differing = children.symmetric_difference(os.listdir(path))
            return all(is_cache(name) or (name not in children and is_ignored(name)) for name in differing)
        status = os.stat(path)
        found = status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode)
        if found != (wanted.size, wanted.mtime, wanted.mode):
            return False
        return rule.is_unchanged(status) or manifest.identity_at(path, status) == wanted.sha256
    except OSError:
        return False


def _is_ignored(inputs: dict[str, Input], folder: str, path: str, child: str) -> bool:
    """Whether a `.musterignore` would keep out this child of an input folder, which lies at `path`."""
    name = (
        ("" if folder == "./" else folder) + encode(child) + ("/" if os.path.isdir(os.path.join(path, child)) else "")
    )
    for top in (*reversed(list(manifest.parents(name))), "./"):
        for above, pattern, excludes in reversed(inputs[top].ignore) if top in inputs else ():
            if re.search(pattern, above + name.removeprefix(top)):
                return bool(excludes)
    return False


def _make_runnable(order: Run, inputs: list[Input], folder: str) -> str:
    """A program that is sent is made executable, but the user's own file is left alone: its interpreter is called."""
    for each in inputs:
        path = path_of(order, each, folder)
        if each.executable and not (each.fetched or each.source == "" or os.access(path, os.X_OK)):
            with open(path, "rb") as file:
                line = file.readline(_LONGEST_SHEBANG)
            is_program = os.path.normpath(os.path.join(folder, order.argv[0])) == os.path.normpath(path)
            if not is_program or line.startswith(b"\x7fELF"):
                return f"{shown(decode(each.name))} is not executable"
            order.argv = [*interpreter(line), *order.argv]
    return ""


def interpreter(first_line: bytes) -> list[str]:
    """The command that runs a script, but for the script's own path."""
    words = first_line[2:].strip(b" \t\n").split(None, 1) if first_line.startswith(b"#!") else []
    return list(map(os.fsdecode, words)) or ["/bin/sh"]


def stamps(order: Run, inputs: list[Input], folder: str) -> dict[str, Stamp]:
    """The stamps of the inputs that are files, by name. An input that has gone is left out."""
    found = {}
    for each in inputs:
        if manifest.is_file(each) and not (order.in_place and each.source == ""):
            try:
                status = os.stat(path_of(order, each, folder))
            except OSError:
                continue
            found[each.name] = status.st_ino, status.st_size, status.st_mtime_ns
    return found
