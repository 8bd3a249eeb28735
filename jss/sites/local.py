"""The `local` kind: an `ssh` site without the ssh, which has Muster's own Python and MPI and needs no relay."""

import os
import shlex
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from jss.model import SiteTraits
from jss.pilot.messages import Ticket
from jss.sites import scripts
from jss.sites.adaptor import Facts
from jss.sites.shell import values
from jss.sites.ssh import SshSite
from muster.config.settings import SiteConfig
from muster.home import Home


class LocalSite(SshSite):
    traits = SiteTraits(coallocation_timeout=10, submission_timeout=600, poll_interval=1, runs_in_place=True)
    settings = frozenset({"gpus", "memory", "lease"})

    def __init__(self, name: str, config: SiteConfig, home: Home) -> None:
        self._given = config
        super().__init__(name, replace(config, python=config.python or sys.executable, relay=False), home)

    @property
    def control_folder(self) -> str:
        return shlex.quote(str(self.home.path / "work"))

    @property
    def workdir(self) -> str:
        if self.config.workdir.startswith(("/", "~", "$")):
            return super().workdir
        return shlex.quote(str(self.home.path / Path(self.config.workdir or "work")))

    def objection(self) -> str:
        return ""

    def complete(self, facts: Facts) -> SiteConfig:
        cpus = self._given.cpus or facts.node_cpus or len(os.sched_getaffinity(0))
        return replace(self._given, nodes=self._given.nodes or 1, cpus=cpus)

    def pilot_script(self, tickets: list[Ticket]) -> str:
        script = super().pilot_script(tickets)
        if self.traits.delegates:
            return f"{scripts.unpack_proxy(f'{self.workdir}/pilot-{tickets[0].pilot}')}\n{script}"
        return script

    async def discover(self) -> Facts:
        return self.host_facts(
            values(await self.runner.run(scripts.survey(self.config, sysconfig.get_path("scripts"))))
        )

    async def open_way_home(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        return [f"127.0.0.1:{port}"]
