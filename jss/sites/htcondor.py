"""The `htcondor` kind. Without a `workdir` it needs no shared disk: HTCondor brings the spool back."""

import re

from msgspec.structs import replace

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import scripts
from jss.sites.adaptor import Facts, Presence, Sighting, SiteError
from jss.sites.queueing import QueueingSite
from jss.sites.shell import number
from muster.config.settings import SiteConfig

_MEMORY_PER_CPU = 1024
_STATES = dict(
    zip("1234567", ("idle", "running", "removed", "completed", "held", "sending output", "suspended"), strict=True)
)


class HTCondorSite(QueueingSite):
    settings = QueueingSite.settings - {"queue"}
    program = "condor_submit"
    cancels_by_tag = True

    async def discover(self) -> Facts:
        facts, found = await self.survey(
            "slots=$(condor_status -af Cpus State TotalSlotCpus) || exit; sed 's/^/slot=/' <<<\"$slots\"",
            "condor_q -allusers -totals | sed 's/^/totals=/'",
        )
        rows = [row for row in map(str.split, found["slot"]) if len(row) == 3]
        idle = re.findall(r"(\d+) idle", " ".join(found["totals"]))
        # A pool that flocks, or grows on demand, shows fewer slots than it can give. So they set no limit.
        free = sum(number(cpus) for cpus, state, _ in rows if state == "Unclaimed")
        return replace(facts, node_cpus=0, node_memory=0, free_cpus=free, waiting_jobs=int(idle[-1]) if idle else 0)

    def complete(self, facts: Facts) -> SiteConfig:
        site = super().complete(facts)
        return replace(site, walltime=self.config.walltime, memory=site.memory or _MEMORY_PER_CPU * (site.cpus or 1))

    def pilot_script(self, tickets: list[Ticket]) -> str:
        # These hold the pilot's number of CPUs, which is wrong for each of its jobs.
        script = "unset $(compgen -e | grep -E '_NUM_THREADS$|_THREAD_LIMIT$|^GOMAXPROCS$')\n"
        if self.config.workdir:
            return script + super().pilot_script(tickets)
        return script + scripts.pilot(self.config, self.with_relay_note(tickets), '"$PWD"')

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        site, tag = self.config, tickets[0].pilot
        commands = {
            "executable": f"pilot-{tag}.sh",
            "output": f"pilot-{tag}.log",
            "error": f"pilot-{tag}.log",
            "log": f"pilot-{tag}.events",
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT",
            "transfer_output_files": '""' if site.workdir else f"pilot-{tag}",
            "request_cpus": site.cpus,
            "request_memory": site.memory,
            "request_gpus": site.gpus,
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
