"""The ssh agents that the daemons may log in with: those of the user's shells, which come and go.

A command leaves a link to its shell's agent in the home. No request names an agent, so only the home's owner can.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from muster.home import Home

VARIABLE = "SSH_AUTH_SOCK"
_LIST_KEYS, _NO_KEYS = b"\0\0\0\1\x0b", b"\x0c\0\0\0\0"
_PATIENCE = 2.0
"""A forwarded agent whose connection has stalled accepts a question, and never answers."""
_MOST = 8


class Agent(NamedTuple):
    path: str
    keys: bytes
    """Its list of keys, which is good only for comparing."""


def offer(home: Home) -> None:
    """Let the daemons use this process's agent."""
    if not os.path.isabs(path := os.environ.get(VARIABLE, "")):
        return
    with suppress(OSError):  # With a full disk, the command itself may still work.
        if _is_ours(path) and _offered(home)[:1] != [path]:
            home.folder("ssh")
            (home.folder("ssh/agents") / os.urandom(8).hex()).symlink_to(path)
            seen: set[str] = set()
            for link in _links(home):
                if (target := os.readlink(link)) in seen or len(seen) >= _MOST or not link.exists():
                    link.unlink(missing_ok=True)
                else:
                    seen.add(target)


def known(home: Home) -> list[str]:
    """The sockets of the agents, the latest first, and last that of this process. Some may have gone."""
    return list(dict.fromkeys(filter(None, [*_offered(home), os.environ.get(VARIABLE)])))


def usable(home: Home) -> list[Agent]:
    """The agents that answer and hold keys, the latest first. Of those with the same keys, one is enough."""
    found: dict[bytes, Agent] = {}
    for path in known(home):
        with suppress(OSError):
            if _is_ours(path) and (keys := _keys(path)) not in (b"", _NO_KEYS):
                found.setdefault(keys, Agent(path, keys))
    return list(found.values())


def _links(home: Home) -> list[Path]:
    return sorted(home.path.glob("ssh/agents/*"), key=lambda link: -link.lstat().st_mtime_ns)


def _offered(home: Home) -> list[str]:
    try:
        return list(map(os.readlink, _links(home)))
    except FileNotFoundError:  # A command has just removed one.
        return _offered(home)


def _is_ours(path: str) -> bool:
    """Once an agent has gone, anyone can put a socket in its place under /tmp."""
    return os.stat(path).st_uid in (os.getuid(), 0)


def _keys(path: str) -> bytes:
    import socket  # Not at the top, as every command loads this module.

    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE)
        connection.connect(path)
        connection.sendall(_LIST_KEYS)
        with connection.makefile("rb") as answer:
            return answer.read(min(int.from_bytes(answer.read(4)), 1 << 18))
