"""The shell that runs a job's `Setup` and `Arguments`, or its Prologue or Epilogue, and telling why it failed."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress

from jss.pilot.job import plain_words
from jss.pilot.job.scratch import Scratch
from jss.pilot.process.spawning import CALL, NODE_ERRORS, SHELL_NAME, shell

_LONGEST_WORD = (128 << 10) - 1
"""The kernel's limit for one argument, in bytes."""
_NO_FORK, _NO_EXEC = 254, 126
_TAIL, _LONGEST_LINE = 8192, 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\0")
_FORK_FAILED = re.compile(r"(.*): fork: (?!retry: )(.*)")
_RANK_NOT_FORKED = re.compile(
    r"(?:\.rank|^job): fork: (?!retry: )(.*)"  # The shells around a rank.
    r"|HYDU_create_process .*pipe error \((.*)\)"  # MPICH.
    r"|limit on number of children a process can have was reached"  # Open MPI.
    r"|unable to reliably start one or more daemons",
    re.MULTILINE,
)


class Shell:
    def __init__(self, scratch: Scratch, environment: dict[str, str]) -> None:
        self.texts: list[str] = []
        """What each shell was given with `-c`, by which it is known among the job's processes."""
        self.program = ""
        """The shell of the job's image, if it has one."""
        self._scratch = scratch
        self._environment = environment
        self._mark = ""
        """A file that the shell makes once the job's `Setup` is over."""
        self._arguments = ""

    def argv(self, script: str) -> list[str]:
        if len(text := os.fsencode(script)) > _LONGEST_WORD:
            path = self._scratch.private(f"script{len(self.texts)}")
            with open(path, "wb") as file:
                file.write(text)
            script = f". {shlex.quote(path)}"
        self.texts.append(script)
        argv = shell(script, self._environment)
        return [self.program, *argv[1:]] if self.program else argv

    def around(self, script: str, program: list[str]) -> list[str]:
        """The command that runs the job's script with its program as `"$@"`."""
        setup, call, self._arguments = script.rpartition(CALL)
        if setup.strip() and not setup.rstrip().endswith(("\\", "|", "&&")):  # Those lead into the program's line.
            self._mark = self._scratch.private("set-up")
            script = f"{setup}\n{{ >{shlex.quote(self._mark)}; }} 2>/dev/null || :{call}{self._arguments}"
        return self.argv(script) + program

    def without(self, script: str, program: list[str]) -> list[str] | None:
        """The command that the job's script comes to, if a shell would do no more than start it."""
        if (
            self.program
            or not script.startswith(CALL)
            or not plain_words.is_plain_program(program[0], self._environment)
        ):
            return None
        words = plain_words.split(script[len(CALL) :])
        return None if words is None else program + words

    def start_failure(self, exit_code: int | None, streams: list[str]) -> str:
        """The shell's complaint, if it is certain that the node kept it from starting the program."""
        if exit_code not in (_NO_FORK, _NO_EXEC):
            return ""
        for line in (tail.rstrip().rpartition("\n")[2] for tail in _tails(streams)):
            fork = _FORK_FAILED.fullmatch(line)
            if fork and self._mark and not os.path.exists(self._mark):
                return f"its Setup could not fork: {fork[2]}"
            # If its Arguments go on to another command, that may be the one that failed.
            if self._is_own(line) and not re.search(r"[;|\n]|(?<![<>])&(?!>)", self._arguments):
                if fork:
                    return f"its shell could not fork: {fork[2]}"
                if line.endswith(tuple(map(os.strerror, NODE_ERRORS))):
                    return f"its shell could not run it: {line.rpartition(': ')[2]}"
        return ""

    def _is_own(self, complaint: str) -> bool:
        return complaint.startswith((f"{SHELL_NAME}: ", f"{self._scratch.path}.script"))


def rank_not_forked(streams: list[str]) -> str:
    """The reason for an MPI world's failure, if its launcher complained that it could not start a rank."""
    for found in filter(None, map(_RANK_NOT_FORKED.search, _tails(streams))):
        return f"its ranks could not all be started: {found[1] or found[2] or found[0]}"
    return ""


def last_line(streams: list[str], longest: int = _LONGEST_LINE) -> str:
    """The last line of a job's standard error that has any text, as a terminal would show it."""
    lines = _COLOUR.sub("", "".join(_tails([streams[1] or streams[0]]))).strip().splitlines()
    return lines[-1].strip()[:longest] if lines else ""


def _tails(paths: list[str]) -> list[str]:
    tails = []
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - _TAIL, 0))
            tails.append(file.read(_TAIL).decode(errors="replace"))
    return tails
