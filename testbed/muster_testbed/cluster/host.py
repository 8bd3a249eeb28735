"""One host of the cluster: its namespaces, its view of the files, and its processes."""

import os
import pwd
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from muster_testbed.cluster.tools import PATH, ClusterError, call
from muster_testbed.grid import until

ACCOUNT = "muster"
LOGIN = "login"
HUB_ADDRESS = "10.213.0.1"
NARROW = "narrow"
CAMPUS = "campus"
GRIDENGINE = "gridengine"
SSH_HOSTS = ("alpha", "beta", "gamma", "fortress", NARROW)
ADDRESSES = {name: f"10.213.0.{number}" for number, name in enumerate((*SSH_HOSTS, CAMPUS, GRIDENGINE), 11)}

# Runs in the cluster's folder. Relative paths still lead there once mounts have hidden it.
SETTINGS = """
for file in passwd group hosts nsswitch.conf resolv.conf profile.d; do
    [ ! -e /etc/$file ] || mount --bind hosts/$NAME/etc/$file /etc/$file
done
# The host's /usr gains the packages of its own, and loses a Slurm that the machine may have.
if [ -n "$PACKAGES" ] || [ -e /usr/bin/sbatch ]; then
    mkdir -p hosts/$NAME/deleted/bin
    for command in sacct salloc sbatch scancel scontrol sinfo squeue srun; do
        mknod hosts/$NAME/deleted/bin/$command c 0 0
    done
    mount -t overlay -o lowerdir=hosts/$NAME/deleted:/usr${PACKAGES:+:$PACKAGES/usr} overlay /usr
fi
# Its own Python is to be its only one.
[ $NAME != fortress ] || for python in /usr/bin/python3.*[0-9]; do
    [ ! -f $python ] || mount --bind /dev/null $python
done
"""
ISOLATION = """
echo $NAME > /proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
for folder in /dev/shm /var/tmp /run/lock; do
    [ ! -d $folder ] || mount -t tmpfs tmpfs $folder
done
mount --no-canonicalize --bind hosts/$NAME/tmp /tmp
mkdir -p $PWD
mount -t tmpfs -o mode=755 tmpfs $PWD
for folder in hosts/$NAME programs shared; do
    mkdir -p $PWD/$folder
    mount --no-canonicalize --bind $folder $PWD/$folder
done
"""
HOLD = """
echo $$ > hosts/$NAME/holder.pid
exec sleep infinity
"""


@dataclass(frozen=True)
class Process:
    uid: int
    program: Path
    command: str


def unpin(file: Path) -> None:
    """Let go of the namespace that is mounted on a file."""
    if file.exists():
        if file.stat().st_dev != file.parent.stat().st_dev:
            call("umount", "--lazy", file)
        file.unlink()


class Host:
    """Whatever runs in the host's UTS namespace is the host's. A file pins it, so its number is never reused."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name = root, name
        self.folder = root / "hosts" / name
        self.home = self.folder / "home"
        self.uts, self.net = root / "namespaces" / f"{name}.uts", root / "namespaces" / f"{name}.net"
        self.isolated = name != LOGIN
        self.hostname = name if self.isolated else socket.gethostname()
        self.address = ADDRESSES.get(name, "127.0.0.1")

    @property
    def uid(self) -> int:
        return self.home.stat().st_uid

    def start(self, packages: Path | None = None) -> None:
        """`packages` is a folder of unpacked packages that only this host has."""
        self._write_files()
        pins = {"uts": self.uts, "net": self.net} if self.isolated else {"uts": self.uts}
        for pin in pins.values():
            pin.touch()
        call("unshare", *(f"--{kind}={pin}" for kind, pin in pins.items()), "true")
        script = f"cd {self.root}; NAME={self.name}{SETTINGS}{ISOLATION if self.isolated else ''}{HOLD}"
        enter = ["nsenter", *(f"--{kind}={pin}" for kind, pin in pins.items()), "unshare", "--mount"]
        self._detach("holder", [*enter, "sh", "-ec", script], {"PACKAGES": str(packages or "")})
        self.await_server("holder", self.holder)

    def _write_files(self) -> None:
        """The account exists only in the host's own /etc, and no name is ever looked up on the network."""
        for name in ("etc/profile.d", "home", "log", "tmp"):
            (self.folder / name).mkdir(parents=True)
        uid = min(set(range(60000, 61000)) - {user.pw_uid for user in pwd.getpwall()})
        os.chown(self.home, uid, uid)
        (self.folder / "tmp").chmod(0o1777)
        names = ADDRESSES if self.isolated else {self.hostname: self.address}
        files = {
            "passwd": f"{ACCOUNT}:*:{uid}:{uid}::{self.home}:/bin/bash\n{Path('/etc/passwd').read_text()}",
            "group": f"{ACCOUNT}:x:{uid}:\n{Path('/etc/group').read_text()}",
            "hosts": "".join(f"{ip} {name} {name.split('.')[0]}\n" for name, ip in names.items())
            + "127.0.0.1 localhost\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "resolv.conf": "nameserver 127.0.0.1\n",
        }
        for name, text in files.items():
            (self.folder / "etc" / name).write_text(text)

    def add_to_profile(self, script: str) -> None:
        """Shell text for the host's login shells."""
        with open(self.folder / "etc/profile.d/testbed.sh", "a") as file:
            print(script, file=file)

    def holder(self) -> int | None:
        """The process that keeps the host's mounts while no server runs."""
        with suppress(OSError, ValueError):
            pid = int((self.folder / "holder.pid").read_text())
            if os.path.samefile(f"/proc/{pid}/ns/uts", self.uts):
                return pid
        return None

    def inside(self, *command: object, as_account: bool = False) -> list[str]:
        """A command line that runs `command` on this host."""
        if not (holder := self.holder()):
            raise ClusterError(f"{self.name} is not up in {self.root}")
        identity = [f"--setuid={self.uid}", f"--setgid={self.uid}"] if as_account else []
        return ["nsenter", f"--target={holder}", "--mount", "--uts", "--net", *identity, *map(str, command)]

    def serve(self, log: str, *command: object, env: Mapping[str, str] | None = None, as_account: bool = False) -> None:
        self._detach(log, self.inside(*command, as_account=as_account), env or {})

    def _detach(self, log: str, command: list[str], env: Mapping[str, str]) -> None:
        with open(self.folder / "log" / f"{log}.log", "a") as file:
            subprocess.run(
                ["setsid", "--fork", *command],
                env={"PATH": PATH, **env},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                check=True,
            )

    def await_server(self, name: str, ready: Callable[[], object]) -> None:
        try:
            until(ready)
        except TimeoutError:
            raise ClusterError(f"{name} did not start on {self.name}; see {self.folder / 'log'}") from None

    def processes(self) -> dict[int, Process]:
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/ns/uts", self.uts):
                    folder = Path("/proc", pid)
                    command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ").strip()
                    found[int(pid)] = Process(folder.stat().st_uid, (folder / "exe").readlink(), command)
        return found

    def kill(self, chosen: Callable[[Process], bool] = lambda process: True) -> None:
        """Return once none of the chosen processes is left, even if they were forking."""

        def sweep() -> bool:
            pids = [pid for pid, process in self.processes().items() if chosen(process)]
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        until(sweep)

    def stop(self) -> None:
        self.kill()
        unpin(self.net)
        unpin(self.uts)
