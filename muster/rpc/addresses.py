"""What a listener's `tcp://HOST:PORT` means to the machine that binds it, and to those that call it."""

import os
import socket

from muster.errors import ConfigError


def is_loopback(address: str) -> bool:
    host, _ = _split(address)
    return host in ("localhost", "[::1]") or host.startswith("127.")


def public(address: str, machine: str = "") -> str:
    """Where callers find a listener that runs on `machine`: by default, this one."""
    host, port = _split(address)
    return f"tcp://{machine or os.uname().nodename}:{port}" if host in ("*", "0.0.0.0", "[::]") else address


def bindable(address: str) -> str:
    """ZeroMQ connects to host names, but listens only on addresses."""
    host, port = _split(address)
    try:
        return address if host == "*" or host.startswith("[") else f"tcp://{socket.gethostbyname(host)}:{port}"
    except OSError as error:
        raise ConfigError(f"cannot listen on {address}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"cannot listen on {address}: that is not a host's name") from None


def _split(address: str) -> tuple[str, str]:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host, port
