"""The `htcondor` kind. Without a `workdir` it needs no shared disk: HTCondor brings the spool back."""

import dataclasses
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

import jdl
from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import scripts
from jss.sites.adaptor import Facts, NodeType, Presence, Sighting, SiteError
from jss.sites.inventory import Node, holds, node_types
from jss.sites.options import printing
from jss.sites.queueing import QueueingSite
from jss.sites.shell import number
from muster.config.settings import SiteConfig

_MEMORY_PER_CPU = 1024
_STATES = dict(
    zip("1234567", ("idle", "running", "removed", "completed", "held", "sending output", "suspended"), strict=True)
)
_UNSEEN_CPUS = (1, 8, 64)
"""Small pilots are tried first, as they match the most slots."""
_SIZING = re.compile(
    r"(?i)\s*(\+|my\.)?(request_?(cpus|memory|gpus|runtime|walltime)|allowed_\w+_duration|max(runtime|walltimemins)"
    r"|jobflavour)\s*="
)


class _Slot(NamedTuple):
    """Named as in a slot's ad. A partitionable slot's `Cpus` are only what is left of it."""

    Name: str
    State: str
    Cpus: str
    TotalSlotCpus: str
    TotalSlotMemory: str
    TotalSlotGPUs: str
    GLIDEIN_Site: str

    @property
    def node(self) -> Node:
        size = NodeType("", number(self.TotalSlotCpus), number(self.TotalSlotMemory), number(self.TotalSlotGPUs))
        return Node(self.Name, size, size.cpus, number(self.Cpus))


class HTCondorSite(QueueingSite):
    traits = dataclasses.replace(QueueingSite.traits, walltime=None)
    extends_path = False
    settings = QueueingSite.settings - {"queue"}
    program = "condor_submit"
    cancels_by_tag = True

    async def discover(self) -> Facts:
        facts, found = await self.survey(
            printing("slot", f"condor_status -constraint 'DynamicSlot =!= true' -af {' '.join(_Slot._fields)}"),
            "condor_q -allusers -totals | sed 's/^/totals=/'",
            'echo "flocks=$(condor_config_val FLOCK_TO 2>/dev/null)"',
        )
        rows = (line.split(None, len(_Slot._fields) - 1) for line in found["slot"])
        slots = [_Slot(*row) for row in rows if len(row) == len(_Slot._fields)]
        idle = re.findall(r"(\d+) idle", " ".join(found["totals"]))
        free = sum(number(slot.Cpus) for slot in slots if slot.State == "Unclaimed")
        types = node_types(slot.node for slot in slots if slot.node.cpus)
        is_open = any(found["flocks"]) or any(slot.GLIDEIN_Site != "undefined" for slot in slots)
        # A pool that flocks, or grows on demand, shows fewer slots than it can give. So their number sets no limit.
        types = [replace(each, count=0) for each in sorted(types, key=lambda each: (each.cpus, each.memory))]
        types += self._unseen(types, is_open)
        waiting = int(idle[-1]) if idle else 0
        return replace(facts, node_cpus=0, node_memory=0, free_cpus=free, waiting_jobs=waiting, node_types=types)

    def _unseen(self, seen: list[NodeType], is_open: bool) -> list[NodeType]:
        """The slots that may yet come. Settings that ask for more than the pool shows are taken on trust."""
        site = replace(self.config, **self._directed)
        wanted = Ticket("", "", [], "", site.cpus or 1, 0, memory=site.memory, gpus=site.gpus)
        if not is_open and any(holds(each, wanted) for each in seen):
            return []
        sizes = [site.cpus] if site.cpus else _UNSEEN_CPUS
        return [NodeType(cpus=cpus, gpus=gpus) for gpus in dict.fromkeys([0, site.gpus]) for cpus in sizes]

    @cached_property
    def _directed(self) -> dict[str, Any]:
        """The settings that the `directives` fix. What only HTCondor can work out is left for the pilot to measure."""
        lines = ["executable = /bin/true", f"request_cpus = {self.config.cpus or 1}"]
        settings = {}
        for line in filter(_SIZING.match, self.config.directives):
            with suppress(jdl.JDLError):
                job = next(jdl.read("\n".join([*lines, line, "queue"])).samples()).description
                lines.append(line)
                settings = {"memory": job.memory, "gpus": job.gpus, "walltime": job.wall_time}
                if re.search("(?i)request_?cpus", " ".join(lines[2:])):  # Also if only the memory depends on them.
                    settings["cpus"] = job.cpu_number
        return {name: value for name, value in settings.items() if value}

    def complete(self, facts: Facts) -> SiteConfig:
        site = replace(replace(super().complete(facts), walltime=self.config.walltime), **self._directed)
        return site if facts.node_types else replace(site, memory=site.memory or _MEMORY_PER_CPU * (site.cpus or 1))

    @property
    def shares_workdir(self) -> bool:
        return bool(self.config.workdir)

    def pilot_script(self, tickets: list[Ticket]) -> str:
        tickets = [dataclasses.replace(each, exclusive=False) for each in tickets]  # A slot is all that it can have.
        if self.shares_workdir:
            return super().pilot_script(tickets)
        return scripts.pilot(self.config, self.with_relay_note(tickets), '"$PWD"')

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        site, ticket, tag = self.config, tickets[0], tickets[0].pilot
        commands = {
            "executable": f"pilot-{tag}.sh",
            "output": f"pilot-{tag}.log",
            "error": f"pilot-{tag}.log",
            "log": f"pilot-{tag}.events",
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT",
            "transfer_output_files": '""' if site.workdir else f"pilot-{tag}",
            "request_cpus": ticket.cpus,
            "request_memory": ticket.memory,
            "request_gpus": ticket.gpus,
            "accounting_group": site.account,
            "batch_name": "muster",
            "notification": "never",
        }
        lines = [f"{name} = {value}" for name, value in commands.items() if value]
        # A pilot that was evicted must not run again. It could be matched before the next periodic check.
        needs = " && ".join(["NumJobStarts == 0", *(f'Machine =!= "{node}"' for node in avoid)])
        ours = [  # These add to the directives of the same names.
            f"requirements = ($(requirements:true)) && {needs}",
            "periodic_remove = ($(periodic_remove:false)) || (JobStatus == 1 && NumJobStarts > 0)",
        ]
        description = "\n".join([*lines, *site.directives, *ours, f'MY.MusterTag = "{tag}"', "queue"])
        output = await self.run(
            self.write_script(tag, (), self.pilot_script(tickets)),
            scripts.write(self.paper(tag, "sub"), description),
            f"condor_submit -terse pilot-{tag}.sub",
        )
        if not (job := re.search(r"^\d+\.\d+(?= - \d)", output, re.MULTILINE)):
            raise SiteError(f"condor_submit gave no id: {output.strip()}")
        return job[0]

    def has_ended(self, pilot: PilotRecord) -> str:
        """The events "terminated" and "aborted" are written once the spool is back."""
        return f"grep -qsE '^00[59] ' {self.paper(pilot.allocation, 'events')}"

    def query(self, allocations: list[str]) -> str:
        return f"condor_q {_constraint(allocations)} -af:j MusterTag JobStatus NumJobStarts HoldReason"

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        for job, tag, status, starts, reason in (row for line in listing if len(row := line.split(None, 4)) == 5):
            if tag == pilot.allocation:
                if status == "1" and number(starts):
                    return Sighting(Presence.STUCK, "HTCondor evicted it", job)
                note = f"HTCondor says {_STATES.get(status, status)}" + (f": {reason}" if status == "5" else "")
                return Sighting({"4": Presence.GONE, "5": Presence.STUCK}.get(status, Presence.PRESENT), note, job)
        return Sighting(Presence.UNLISTED)

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        # condor_rm also fails when there is nothing left to remove. The next poll tells which it was.
        await self.run(f"condor_rm {_constraint([pilot.allocation for pilot in pilots])} &>/dev/null", "true")


def _constraint(allocations: list[str]) -> str:
    return f"-constraint 'stringListMember(MusterTag, \"{','.join(allocations)}\")'"
