"""A throwaway home whose sites all lie on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import tomlkit

from jss import client as jss
from muster import Client
from muster.config import logins
from muster.files.atomic import replacing
from muster.home import JSS, SHARED_BROKER, SHARED_SUPERVISOR, SUPERVISOR, Home
from muster.messages.jss import Ended
from muster.runtime import launcher
from muster_broker.direct.store import Store

T = TypeVar("T")


def until(condition: Callable[[], T | None], timeout: float = 60) -> T:
    """The first true value of `condition`. The longer it takes, the less often it is asked."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"a condition did not come true in {timeout:g} s")
        time.sleep(min(0.02 + waited / 5, 0.15))
    return value


class Grid:
    def __init__(self, path: Path) -> None:
        self.home = Home(path)
        self.home.create()
        self.client = Client(path)
        self.environment = {**os.environ, "MUSTER_HOME": str(path)}

    def configure(self, sites: Mapping[str, Mapping[str, Any]], **tables: Mapping[str, Any]) -> None:
        """Write `muster.toml`. Sites are of kind `local` unless they say otherwise."""
        document = {"sites": {name: {"kind": "local", **site} for name, site in sites.items()}, **tables}
        with replacing(self.home.config_file) as file:
            file.write(tomlkit.dumps(document).encode())

    def command(self, *arguments: object) -> list[str]:
        """The `muster` command with these arguments; run it with `environment`."""
        return [sys.executable, "-P", "-m", "muster", *map(str, arguments)]

    def processes(self) -> dict[int, str]:
        """The daemons, supervisors, pilots and keepers of this home, with their command lines."""
        found, path = {}, str(self.home.path)
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
                if any(word == path or word.startswith(f"{path}/") for word in words):
                    found[int(pid)] = " ".join(words)
        return found

    def stop(self) -> None:
        """Cancel what is left, and return once every process has gone."""
        try:
            if logins.direct_folder(self.home).exists():
                self._end_direct_jobs()
            bystanders = launcher.running(self.home, [SHARED_BROKER, SHARED_SUPERVISOR, SUPERVISOR])
            if self.processes().keys() - set(bystanders.values()):
                self.client.cancel([job.id for job in self.client.jobs(active_only=True)])
                # Only a pilot that is in touch can be told to leave.
                until(lambda: all(pilot.state != "silent" for pilot in self.client.pilots()))
        finally:
            self.client.close()
            launcher.stop(self.home)
            launcher.stop(self.home, [SHARED_BROKER])
        until(lambda: not self.processes(), timeout=30)

    def halt(self) -> None:
        """Stop the daemons, cancelling nothing. No job may be running. The client's next call starts them again."""
        self.client.close()
        launcher.stop(self.home)
        until(lambda: not self.processes(), timeout=30)
        self.client = Client(self.home.path)

    def _end_direct_jobs(self) -> None:
        """Only their members could cancel them at the broker, so it is stopped, and its JSS is told."""
        launcher.stop(self.home, [SHARED_BROKER])
        paired = logins.paired_home(self.home)
        with closing(Store(logins.direct_folder(self.home) / "direct.db")) as store:
            going = {(job.uri, job.dispatch_number): job.confirmed for job in store.load()[0] if job.with_the_jss}
        if going:
            launcher.start(paired, [JSS])
            with jss.JSS.of(paired, "broker") as service:
                service.job_cancel([uri for uri, _ in going])
                awaited = {turn for turn, confirmed in going.items() if confirmed}

                def all_ended() -> bool:
                    awaited.difference_update(
                        (n.uri, n.dispatch_number) for n in service.notices(1) if isinstance(n, Ended)
                    )
                    return not awaited

                until(all_ended)
        launcher.stop(paired, [JSS])

    def run(self, *arguments: object, quiet: bool = False) -> int:
        """Run a command on the caller's terminal, and let it deal with Ctrl-C itself."""
        stdout = subprocess.DEVNULL if quiet else None
        with subprocess.Popen(self.command(*arguments), env=self.environment, stdout=stdout) as process:
            while True:
                with suppress(KeyboardInterrupt):
                    return process.wait()


@contextmanager
def temporary_grid(sites: Mapping[str, Mapping[str, Any]], parent: Path | None = None) -> Iterator[Grid]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the grid is taken down then too.
    with tempfile.TemporaryDirectory(prefix="muster-", dir=parent) as folder:
        grid = Grid(Path(folder).absolute())
        grid.configure(sites)
        try:
            yield grid
        finally:
            grid.stop()
