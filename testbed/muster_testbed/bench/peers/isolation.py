"""A network namespace with only loopback, for the peers that listen on every interface and run what they are sent."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from muster_testbed.bench.harness.interleave import Unavailable

_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def command() -> list[str]:
    """The words to put before a command, which must then call `furnish`."""
    unshare = ["unshare", "--net", "--uts", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    try:
        subprocess.run([*unshare, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"`{' '.join(unshare)}` fails here; allow user namespaces, or run this as root") from None
    return unshare


def furnish() -> None:
    with socket.socket() as handle:
        _, flags = _IFREQ.unpack(fcntl.ioctl(handle, _SIOCGIFFLAGS, _IFREQ.pack(b"lo", 0)))
        if flags & _IFF_UP:
            sys.exit("this is not a new network namespace; use `muster testbed bench`")
        fcntl.ioctl(handle, _SIOCSIFFLAGS, _IFREQ.pack(b"lo", flags | _IFF_UP))
    socket.sethostname("localhost")  # A peer's parts find each other by the host's name.
