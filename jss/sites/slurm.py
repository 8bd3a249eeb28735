"""The `slurm` kind."""

import math
import re
import shlex

from msgspec.structs import replace

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import slurm_variables
from jss.sites.adaptor import Facts, Presence, Sighting, SiteError
from jss.sites.queueing import QueueingSite
from jss.sites.shell import number
from muster import units
from muster.config.settings import SiteConfig

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_HELD = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
# Slurm accepts such a job, and then lets it wait for ever. PartitionNodeLimit may only mean that nodes are down.
_HOPELESS = re.compile(
    r"Partition(Config|TimeLimit)|BadConstraints|Invalid(Account|QOS)|NotAllowed|NeverSatisfied|ReservationDeleted"
    r"|Max\w+Per(Job|Node|Limit)|QOSMin|JobH[eo]ld|[ _]held$"
)


class SlurmSite(QueueingSite):
    settings = QueueingSite.settings | {"nodes_per_job"}
    program = "sbatch"
    cancels_by_tag = True

    async def run(self, *steps: str) -> str:
        return await super().run(slurm_variables.for_every_command(self.config.directives), *steps)

    async def discover(self) -> Facts:
        queue = f"-p {shlex.quote(self.config.queue)}" if self.config.queue else ""
        facts, found = await self.survey(
            f"nodes=$(sinfo -h -N {queue} -o 'node=%P|%c|%m|%l|%C') || exit; echo \"$nodes\"",
            f"squeue -h -t PD {queue} -o 'waiting=%P' | sort | uniq -c | sed -E 's/ *([0-9]+) waiting=/waiting=\\1 /'",
        )
        rows = [line.split("|") for line in found["node"]]
        rows = [row for row in rows if len(row) == 5 and (queue or row[0].endswith("*"))]
        if not rows:
            which = f'partition "{self.config.queue}"' if queue else "default partition"
            raise SiteError(f"Slurm has no {which}; set the site's `queue` to one that `sinfo` lists")
        names = {row[0].rstrip("*") for row in rows}
        waiting = (line.partition(" ") for line in found["waiting"])
        return replace(
            facts,
            node_cpus=max(number(row[1]) for row in rows),
            node_memory=max(number(row[2]) for row in rows),
            longest=max(_seconds(row[3]) for row in rows),
            nodes=len(rows),
            cpus=sum(number(row[1]) for row in rows),
            free_cpus=sum(number(row[4].partition("/")[2]) for row in rows),
            waiting_jobs=sum(number(count) for count, _, asked in waiting if names & set(asked.split(","))),
        )

    def complete(self, facts: Facts) -> SiteConfig:
        # A few CPUs are given sooner than a whole large node, and waste less while they idle.
        return replace(super().complete(facts), cpus=self.config.cpus or min(facts.node_cpus or 1, 8))

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        return await self.submit_into("", tickets, avoid)

    async def submit_into(self, reservation: str, tickets: list[Ticket], avoid: list[str]) -> str:
        site, tag = self.config, tickets[0].pilot
        shape = [f"--nodes={len(tickets)}", "--ntasks-per-node=1", f"--cpus-per-task={site.cpus}"]
        options = {
            "propagate": "" if site.login else "NONE",  # Here sbatch has no login's limits to pass on.
            "time": math.ceil((site.walltime or 0) / 60),
            "partition": site.queue,
            "account": site.account,
            "gres": site.gpus and f"gpu:{site.gpus}",
            "mem": site.memory,
            "reservation": reservation,
            "exclude": ",".join(avoid),
        }
        ours = [*shape, "--no-requeue", *(f"--{name}={value}" for name, value in options.items() if value)]
        header = [f"#SBATCH {each.removeprefix('#SBATCH').strip()}" for each in (*ours, *site.directives)]
        body = self.pilot_script(tickets)
        if len(tickets) > 1:  # The script hands itself to every node, none of which need see this one's disk.
            manner = "--mpi=none --export=ALL --input=all --kill-on-bad-exit --wait=0"
            spread = f'exec srun {" ".join(shape)} {manner} bash -s node < "$0"'
            body = f'[ "$1" = node ] || {spread}\nexport MUSTER_PILOT_NODE=$SLURM_NODEID\n{body}'
        log = f'--output="$PWD/pilot-{tag}.log"'
        command = f"sbatch --parsable --job-name=muster-{tag} {log} --chdir=/ {self.paper(tag, 'sh')}"
        output = await self.run(self.write_script(tag, header, body), slurm_variables.for_sbatch(header), command)
        return "".join(output.split()[-1:]).partition(";")[0]

    def query(self, allocations: list[str]) -> str:
        names = ",".join(f"muster-{tag}" for tag in allocations)
        return f"squeue -h -a -t all -u \"$(id -un)\" -n {names} -o '%j|%i|%T|%r'"

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        """In a federation each cluster may list it, and one that says it has ended does not speak for the rest."""
        rows = (line.strip().split("|", 3) for line in listing if line.count("|") >= 3)
        sightings = [_sighting(*row) for name, *row in rows if name == f"muster-{pilot.allocation}"]
        order = [Presence.PRESENT, Presence.STUCK, Presence.GONE]
        return min(sightings, key=lambda each: order.index(each.presence), default=Sighting(Presence.UNLISTED))

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        tags = dict.fromkeys(pilot.allocation for pilot in pilots)
        await self.run(*(f'scancel -u "$(id -un)" --name=muster-{tag} || exit' for tag in tags))


def _sighting(job: str, state: str, reason: str) -> Sighting:
    note = f"Slurm says {state}" + (f" ({reason})" if reason not in ("", "None") else "")
    if state in _ENDED:
        return Sighting(Presence.GONE, note, job)
    stuck = state in _HELD or (state == "PENDING" and _HOPELESS.search(reason))
    return Sighting(Presence.STUCK if stuck else Presence.PRESENT, note, job)


def _seconds(limit: str) -> float:
    """Slurm's `days-hours:minutes:seconds`, of which the first two may be left out; 0 for no limit."""
    return units.seconds(f"0:{limit.strip()}" if limit.count(":") == 1 else limit) or 0
