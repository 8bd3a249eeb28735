"""What the kinds with a batch system share. Each supplies its commands, and reads their output."""

import re
import shlex
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

from msgspec.structs import replace

from jss.model import PilotRecord, SiteTraits
from jss.pilot.messages import Ticket
from jss.pilot.spool import LEFT
from jss.sites import scripts
from jss.sites.adaptor import Facts, Presence, Sighting
from jss.sites.batch_commands import BatchCommands
from jss.sites.shell import ShellSite, values
from muster.config.settings import SiteConfig

__all__ = ["QueueingSite"]

_ENDED = "MUSTER-ENDED"
_FAILED = "MUSTER-QUERY-FAILED"
_WALLTIME = 4 * 3600.0

_LOGIN = "export MUSTER_PILOT_LOGIN_HOME=%q; muster_user=%q muster_submitted=%q muster_path=%q"
_FILL_GAPS = """\
export HOME=${HOME:-$MUSTER_PILOT_LOGIN_HOME} USER=${USER:-$muster_user}
[[ $(declare -p PATH) = "declare -x"* && $PATH != "$muster_submitted" ]] || export PATH=$muster_path"""
"""A `PATH` that is not exported is bash's own, and one that was copied from the submission is not the system's."""
_EXTEND_PATH = '[[ $PATH = *"$muster_path" ]] || PATH=$PATH:$muster_path'


class QueueingSite(ShellSite):
    traits = SiteTraits(coallocation_timeout=300, submission_timeout=7 * 86400, poll_interval=15, rate=30, queues=True)
    settings = ShellSite.settings | {"queue", "account", "gpus", "memory", "directives"}
    extends_path: ClassVar[bool] = True
    """The nodes share the login's programs, so its `PATH` follows one that the batch system sets."""

    @property
    @abstractmethod
    def program(self) -> str:
        """A command by which to tell whether the batch system is on the `PATH`."""

    @abstractmethod
    def query(self, allocations: list[str]) -> str:
        """The one command that lists these allocations."""

    @abstractmethod
    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting: ...

    def has_ended(self, pilot: PilotRecord) -> str:
        """A test that proves, without the batch system, that a pilot has ended."""
        return f"[ -e {self.workdir}/pilot-{pilot.id}/{LEFT} ]"

    def complete(self, facts: Facts) -> SiteConfig:
        site = super().complete(facts)
        if facts.node_types:
            return replace(site, nodes=site.nodes or max(16, site.nodes_per_job))
        walltime = site.walltime or min(facts.longest or _WALLTIME, _WALLTIME)
        return replace(site, nodes=site.nodes or max(8, site.nodes_per_job), cpus=site.cpus or 1, walltime=walltime)

    @cached_property
    def _commands(self) -> BatchCommands:
        return BatchCommands(self.runner, self.config, self.program)

    def try_again_now(self) -> None:
        super().try_again_now()
        self._commands.retries.reset()

    async def run(self, *steps: str) -> str:
        return await self._commands.run("\n".join(steps))

    async def refusal(self) -> str:
        """Why the batch system would refuse every pilot, if it can say so without being given one; else empty."""
        return ""

    async def survey(self, *steps: str) -> tuple[Facts, dict[str, list[str]]]:
        """The login host's facts, and the lines that `steps` print as `name=value`."""
        found = values(await self.run(*steps, self.survey_script()))
        return self.host_facts(found), found

    def take_pilots_path(self) -> str:
        """Also keeps the folder of the batch system's commands, which pilots and jobs may need."""
        folder = '[[ $found != /* || :$PATH: = *:"${found%/*}":* ]] || PATH=$PATH:${found%/*}'
        return f"found=$(command -v {shlex.quote(self.program)}); {super().take_pilots_path()}; {folder}"

    def write_script(self, allocation: str, header: Iterable[str], body: str) -> str:
        """The batch script. The login's variables stand in for those that the batch system does not set."""
        script = self.paper(allocation, "sh")
        return "\n".join(
            [
                self.begin_allocation(allocation),
                scripts.write(script, "\n".join(["#!/bin/bash", *header])),
                f"(submitted=$PATH; {self.take_pilots_path()}",
                f"printf '{_LOGIN}\\n' " + '"$HOME" "${USER:-$(id -un)}" "$submitted" "$PATH")' + f" >> {script}",
                scripts.write(script, f"{_FILL_GAPS}\n{_EXTEND_PATH if self.extends_path else ''}\n{body}", ">>"),
                f"chmod 700 {script}",
            ]
        )

    @staticmethod
    def on_node(place: str) -> str:
        """A place as the batch script must name it, where `HOME` may be another than the login's."""
        return re.sub(r"\$HOME\b|\$\{HOME\}", "${MUSTER_PILOT_LOGIN_HOME}", place)

    def pilot_script(self, tickets: list[Ticket]) -> str:
        return scripts.pilot(self.config, self.with_relay_note(tickets), self.on_node(self.workdir))

    async def poll(self, pilots: list[PilotRecord]) -> list[Sighting]:
        proofs = (f"{self.has_ended(pilot)} && echo {_ENDED} {pilot.id}" for pilot in pilots)
        query = self.query(list(dict.fromkeys(pilot.allocation for pilot in pilots)))
        steps = ["proofs=$(", *proofs, ")", f'{{ {query}\n}} || {{ [ -n "$proofs" ] && echo {_FAILED}; }} || exit']
        lines = (await self.run(*steps, 'echo; echo "$proofs"')).splitlines()
        listing = [line for line in lines if not line.startswith(_ENDED)]
        ended = {line.split()[1] for line in lines if line.startswith(_ENDED)}

        def sighting(pilot: PilotRecord) -> Sighting:
            if pilot.id in ended:
                return Sighting(Presence.GONE)
            return Sighting(Presence.UNKNOWN) if _FAILED in lines else self.read(listing, pilot)

        return list(map(sighting, pilots))
