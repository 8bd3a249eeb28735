"""A keeper's hold on an interpreter that stays warm from one call of an executor to the next.

The interpreter is the client's `muster_worker`, which may be of another release, so this exchange must not
change. It has a socket as its descriptor `CHANNEL`, and sends `("ready",)`. It is then sent
`(folder, variables, *Profile.call[1])` for each call, and answers with the fields of an `Answer`.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from jss.pilot.process import tree
from jss.pilot.process.channel import pack, receive
from jss.pilot.process.meter import Meter

CHANNEL = 41
"""Well above those that a job's `Setup` may use."""


class Answer(NamedTuple):
    complaint: str
    """Empty unless a call raised."""
    cpu_time: float
    """Since the interpreter started."""
    peak_memory: float
    can_go_on: bool
    value: bytes
    """Empty if it is in its file."""


class Interpreter:
    def __init__(self, profile: tree.Profile, environment: dict[str, str]) -> None:
        self.profile = profile
        """Of its latest call."""
        self.answer: Answer | None = None
        self.cpu_time = 0.0
        """What its earlier calls have used."""
        self._ours, self._theirs = socket.socketpair()
        self.descriptors = [self._ours.fileno()]
        """What to wait for."""
        self._environment = environment
        self._unsent = b""
        self._is_ready = False
        self._family: object = None
        self._container_note = ""

    @property
    def action(self) -> tuple[int, int, int]:
        """For `posix_spawn`."""
        return os.POSIX_SPAWN_DUP2, self._theirs.fileno(), CHANNEL

    def suits(self, profile: tree.Profile) -> bool:
        return bool(profile.call and self.profile.call and profile.call[0] == self.profile.call[0])

    def call(self, profile: tree.Profile, environment: dict[str, str], folder: str) -> tree.Profile:
        """Only the variables that differ from the last call's are set, so what a `Setup` did to the others stands.

        Returns the profile with the shells that the interpreter was really started by.
        """
        assert profile.call
        self._theirs.close()
        if profile.cpus != self.profile.cpus:
            tree.move(self.profile.cpus, profile.cpus)
        before, self._environment = self._environment, environment
        changed: dict[str, Any] = {name: text for name, text in environment.items() if before.get(name) != text}
        if before.keys() != environment.keys():
            changed.update(dict.fromkeys(before.keys() - environment.keys()))
        self.profile, self.answer = profile._replace(wrappers=self.profile.wrappers), None
        self._unsent = pack((folder, changed, *profile.call[1]))
        if self._is_ready and profile.container:
            with suppress(OSError), open(profile.container, "w") as note:
                note.write(self._container_note)
        if self._is_ready:
            self._send()
        return self.profile

    def read(self, ready: list[int]) -> bool:
        """Returns whether it has answered."""
        if self._ours.fileno() not in ready:
            return False
        message, _ = receive(self._ours)
        if not message:
            self.descriptors = []
        elif not self._is_ready:  # Until now, sending a long message could have blocked.
            self._is_ready, self._family = True, _children()
            self._container_note = tree.read(self.profile.container)
            self._send()
        else:
            self.answer = Answer(*message)
        return self.answer is not None

    def _send(self) -> None:
        with suppress(OSError):  # Its end will show.
            self._ours.sendall(self._unsent)

    @property
    def can_go_on(self) -> bool:
        """It has answered, and the call has left no process behind, not even one that detached."""
        is_wanted = bool(self.profile.call and self.profile.call[0])
        return is_wanted and bool(self.answer and self.answer.can_go_on) and _children() == self._family

    def conclude(self, meter: Meter, exit_code: int | None) -> tuple[int, str]:
        """Count only what this call has used. Returns its result; `exit_code` is the interpreter's, if it has ended."""
        if answer := self.answer:
            meter.replace(answer.cpu_time - self.cpu_time, answer.peak_memory)
            self.cpu_time = answer.cpu_time
            return int(bool(answer.complaint)), answer.complaint
        meter.cpu_time = max(meter.cpu_time - self.cpu_time, 0)
        if exit_code and exit_code < 0:
            return exit_code, ""
        when = "in the middle of the call" if self._is_ready else "before it could make the call"
        return exit_code or 1, f"its interpreter exited with code {exit_code} {when}"

    def close(self) -> None:
        self._theirs.close()
        self._ours.close()


@cache
def _list_of_children() -> int:
    """A descriptor; -1 if the kernel keeps no such list."""
    try:
        return os.open("/proc/thread-self/children", os.O_RDONLY)
    except OSError:
        return -1


def _children() -> object:
    if _list_of_children() < 0:
        return [each.pid for each in tree.tree() if each.parent == os.getpid()]
    return os.pread(_list_of_children(), 4096, 0)
