"""The messages of the console connection: the JSS asks, for a job's user, and the pilot answers in any order."""

from __future__ import annotations

from dataclasses import dataclass, field

from jss.pilot.messages import Ping, by_name


@dataclass
class Write:
    """The payload is for the job's input. The answer's `size` is how far the sender has come."""

    call: int
    attempt: int
    sender: str
    offset: int
    end: bool
    patience: float


@dataclass
class Resize:
    call: int
    attempt: int
    rows: int
    columns: int


@dataclass
class Browse:
    """Both payloads are lists with a NUL after each item: patterns, and then the names that go with `sizes`."""

    call: int
    attempt: int


@dataclass
class Read:
    """The payload is a file's name, and the answer's payload is a chunk of the file."""

    call: int
    attempt: int
    offset: int


@dataclass
class Answer:
    call: int
    ready: bool = True
    """If not, the program has not started, or has just ended."""
    error: str = ""
    size: int = 0
    sizes: list[int] = field(default_factory=list)
    executable: bool = False
    inodes: tuple[int, int] = (0, 0)
    mode: int | None = None
    mtime: int | None = None


QUESTIONS = by_name(Write, Resize, Browse, Read, Ping)
ANSWERS = by_name(Answer, Ping)


def join(names: list[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)


def split(payload: bytes) -> list[bytes]:
    return payload.split(b"\0")[:-1]
