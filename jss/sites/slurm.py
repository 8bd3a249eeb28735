"""The `slurm` kind.

The variables of a user's login outrank a batch script's directives, and add filters to a query, so they are unset.
Those that only supply what the site's settings leave open, such as `SBATCH_ACCOUNT`, are left in force.
"""

import math
import re
import shlex
from collections.abc import Iterable

from msgspec.structs import replace

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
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
_NEVER_STARTS = re.compile(
    r"Partition(Config|TimeLimit)|BadConstraints|Invalid(Account|QOS)|NotAllowed|NeverSatisfied|ReservationDeleted"
    r"|Max\w+Per(Job|Node|Limit)|QOSMin|JobH[eo]ld|[ _]held$"
)

_FILTERS = "${!SQUEUE_@} ${!SCANCEL_@} ${!SINFO_@}"
_NEVER_SET = (
    *("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_REQUEUE", "SBATCH_EXPORT", "SBATCH_GET_USER_ENV", "SBATCH_SIGNAL"),
    *("SBATCH_INPUT", "SBATCH_ERROR", "SBATCH_CPUS_PER_GPU", "${!SLURM_MEM_PER_@}"),
)
"""With any of these sbatch would not return, or would queue something other than one pilot with one log."""

_OPTION = re.compile(r"(?<!\S)(?:--([a-z-]+)|-([A-Za-z]))(?:=|\s+(?!-))?(\S*)")
_LONG = {"A": "account", "C": "constraint", "G": "gpus", "M": "clusters", "p": "partition", "q": "qos", "t": "time"}
_MEMORY = "${!SBATCH_MEM_PER_@}"  # Its three forms exclude each other.
_IRREGULAR = {"time": "SBATCH_TIMELIMIT", "mem": _MEMORY, "mem-per-cpu": _MEMORY, "mem-per-gpu": _MEMORY}


class SlurmSite(QueueingSite):
    settings = QueueingSite.settings | {"nodes_per_job"}
    program = "sbatch"
    cancels_by_tag = True

    async def run(self, *steps: str) -> str:
        return await super().run(_environment_for_commands(self.config.directives), *steps)

    async def discover(self) -> Facts:
        queue = f"-p {shlex.quote(','.join(self.config.queues))}" if self.config.queue else ""
        facts, found = await self.survey(
            f"nodes=$(sinfo -h -N {queue} -o 'node=%P|%c|%m|%l|%C|%f') || exit; echo \"$nodes\"",
            f"squeue -h -t PD {queue} -o 'waiting=%P' | sort | uniq -c | sed -E 's/ *([0-9]+) waiting=/waiting=\\1 /'",
        )
        rows = [line.split("|", 5) for line in found["node"]]
        rows = [row for row in rows if len(row) >= 5 and (queue or row[0].endswith("*"))]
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
            attributes=facts.attributes | self._allocation(names, ["".join(row[5:]) for row in rows]),
        )

    def _allocation(self, partitions: set[str], features: list[str]) -> dict[str, str | list[str]]:
        """What every pilot here has, by which a batch script chooses among sites. `features` has each node's."""
        options = _options(self.config.directives)
        common = set.intersection(*(set(each.strip().split(",")) for each in features))
        if re.fullmatch(r"[\w.&,-]+", constraint := options.get("constraint", "")):
            common.update(re.split("[&,]", constraint))
        return {
            "Partition": options.get("partition") or ",".join(sorted(partitions)),
            "Account": options.get("account") or self.config.account,
            "QOS": options.get("qos", ""),
            "Features": sorted(common - {"", "(null)"}),
        }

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
            "partition": ",".join(site.queues),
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
        output = await self.run(self.write_script(tag, header, body), _environment_for_sbatch(header), command)
        return "".join(output.split()[-1:]).partition(";")[0]

    def query(self, allocations: list[str]) -> str:
        names = ",".join(f"muster-{tag}" for tag in allocations)
        return f"squeue -h -a -t all -u \"$(id -un)\" -n {names} -o '%j|%i|%T|%r'"

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        """In a federation each cluster may list the pilot, and it has ended only if all of them say so."""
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
    stuck = state in _HELD or (state == "PENDING" and _NEVER_STARTS.search(reason))
    return Sighting(Presence.STUCK if stuck else Presence.PRESENT, note, job)


def _seconds(limit: str) -> float:
    """Slurm's `days-hours:minutes:seconds`, of which the first two may be left out; 0 for no limit."""
    return units.seconds(f"0:{limit.strip()}" if limit.count(":") == 1 else limit) or 0


def _options(directives: Iterable[str]) -> dict[str, str]:
    found = (option for line in directives for option in _OPTION.findall(line))
    return {long or _LONG.get(short, short): value.strip("\"'") for long, short, value in found}


def _environment_for_commands(directives: Iterable[str]) -> str:
    """Pilots are looked for, and cancelled, in the cluster to which sbatch sends them."""
    options = _options(directives)
    named = options.get("clusters") or options.get("cluster")
    cluster = shlex.quote(named) if named else '"${SBATCH_CLUSTERS:-$SLURM_CLUSTERS}"'
    return f'unset {_FILTERS}\ncluster={cluster}; [ -z "$cluster" ] || export SLURM_CLUSTERS=$cluster'


def _environment_for_sbatch(directives: Iterable[str]) -> str:
    names = (_IRREGULAR.get(name, f"SBATCH_{name.upper().replace('-', '_')}") for name in _options(directives))
    return f"unset {' '.join([*_NEVER_SET, *names])}"
