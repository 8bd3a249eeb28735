"""Bash that runs around a job at an endpoint, for all that staging does not carry: it moves only files' contents.

Each rank of a parallel job runs it, perhaps in one folder.
"""

import os
import re
import shlex
import stat
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from muster.files import manifest
from muster.files.manifest import decode
from muster.messages.work import InputFile

_WORDS_IN_A_LINE = 100
_FUNCTIONS = """\
aside() { if [ -e "$1" ] || [ -L "$1" ]; then mv "$1" "$1.muster-before-$tag"; fi; }
move() { cmp -s "$1" "$2" || aside "$2"; mv -f "$1" "$2"; }
link() { [ "$(readlink "$2")" = "$1" ] || { aside "$2"; ln -s -- "$1" "$2"; }; }"""


def restore_script(inputs: Sequence[InputFile], staged_names: Mapping[str, str], tag: str, persistent: bool) -> bytes:
    """A script that makes staged files into those inputs. In a `persistent` folder, it widens no permissions."""
    lines = [f"tag={tag}", _FUNCTIONS]
    lines += _commands("mkdir -p", [_path(each.name) for each in inputs if manifest.is_folder(each)])
    lines += [f"move {_path(staged)} {_path(name)}" for name, staged in staged_names.items()]
    lines += [f"link {shlex.quote(decode(each.link))} {_path(each.name)}" for each in inputs if each.link]
    paths: dict[str, list[str]] = defaultdict(list)
    ours = [each for each in inputs if each.name != "./" and not (persistent and manifest.is_folder(each))]
    for each in ours:
        if each.mtime is not None:
            paths[f"touch -h -d {_moment(each.mtime)}"].append(_path(each.name))
    for each in ours:
        if each.mode is not None:
            mode = _narrowing_mode(each.mode) if persistent else format(each.mode & 0o777, "o")
            paths[f"chmod {mode}"].append(_path(each.name))
    lines += [line for command, words in paths.items() for line in _commands(command, words)]
    return os.fsencode("\n".join(lines) + "\n")


def run_once(script: str) -> str:
    """Shell text that runs a script once, however many ranks reach it, and removes the script."""
    return (
        f"if mv {script} {script}.run 2>/dev/null; then\n"
        f'/bin/bash -e {script}.run >&2; muster_code=$?; rm {script}.run; [ "$muster_code" = 0 ] || exit 1\n'
        f"fi\nwhile [ -e {script}.run ]; do sleep 1; done"
    )


def exit_trap(stem: str, entries: Sequence[str], streams: Sequence[str], persistent: bool, parallel: bool) -> str:
    """At the end, packs those outputs in `STEM.tar`, and adds the exit codes of the job and of that to `STEM.code`."""
    start, pack = [], ["true"]
    if entries:
        written = f'[ -n "$(find -L "$each" -cnewer {stem}.start 2>/dev/null | head -n 1)" ]'
        # The target of a link is packed in its place, unless it is bound to be in the archive.
        words, follow = (["."], "") if "." in entries else (list(map(_path, entries)), "-h ")
        left_out = [f"{stem}.*", *("./" + _literal(decode(name)) for name in streams)]
        excluding = " ".join(f"--exclude={shlex.quote(each)}" for each in left_out)
        only_written = f" && {written}" if persistent else ""
        allow_changes = " || [ $? = 1 ]" if parallel else ""
        pack = [
            f"IFS=; shopt -s globstar 2>/dev/null; : > {stem}.tar",
            f"for entry in {' '.join(words)}; do",
            '[ -e "$entry" ] && set -- "$entry" || set -- $entry',
            f"""for each; do {{ [ -e "$each" ] || [ -L "$each" ]; }}{only_written} && printf '%s\\0' "$each"; done""",
            f"done | tar -c {follow}-f {stem}.tar --format=posix {excluding} --null -T -{allow_changes}",
        ]
        if persistent:  # Some filesystems keep only the second.
            start = [f"[ -e {stem}.start ] || : > {stem}.start; sleep 1"]
    end = ["muster_code=$?", *pack, f'echo "$muster_code $?" >> {stem}.code']
    if parallel:  # One rank at a time, so that the archive is made last when every rank has ended.
        end.insert(1, f"until mkdir {stem}.lock 2>/dev/null || [ ! -w . ]; do sleep 1; done")
        end.append(f"rmdir {stem}.lock")
    elif start:
        end.append(f"rm -f {stem}.start")
    return "\n".join(["muster_end() {", *end, 'exit "$muster_code"', "}", "trap muster_end EXIT", *start])


def _commands(command: str, words: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(words), _WORDS_IN_A_LINE):
        yield " ".join([command, *words[start : start + _WORDS_IN_A_LINE]])


def _path(name: str) -> str:
    return shlex.quote(f"./{decode(name)}")


def _literal(name: str) -> str:
    return re.sub(r"[*?[\\]", r"\\\g<0>", name)


def _moment(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{rest:09}Z"


def _narrowing_mode(mode: int) -> str:
    """A mode for chmod that gives the group and others nothing new, as the file may have been there already."""
    allowed = stat.filemode(mode & 0o777)[1:]
    group, others = ("".join(bit for bit in "rwx" if bit not in allowed[at : at + 3]) for at in (3, 6))
    return f"u={allowed[:3].replace('-', '')},g-{group},o-{others}"
