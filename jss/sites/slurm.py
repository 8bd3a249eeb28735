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
from jss.sites import slurm_partitions
from jss.sites.adaptor import Facts, Presence, Sighting
from jss.sites.queueing import QueueingSite
from jss.sites.shell import number
from jss.sites.slurm_partitions import Partitions, megabytes, requested_gpus, seconds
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
_LONG |= {"c": "cpus-per-task", "n": "ntasks", "N": "nodes"}
_MEMORY = "${!SBATCH_MEM_PER_@}"  # Its three forms exclude each other.
_IRREGULAR = {"time": "SBATCH_TIMELIMIT", "mem": _MEMORY, "mem-per-cpu": _MEMORY, "mem-per-gpu": _MEMORY}


class SlurmSite(QueueingSite):
    settings = QueueingSite.settings | {"nodes_per_job"}
    program = "sbatch"
    cancels_by_tag = True

    async def run(self, *steps: str) -> str:
        return await super().run(_environment_for_commands(self.config.directives), *steps)

    def _settings(self) -> SiteConfig:
        """The site's settings, with what its `directives` put in their place."""
        site, options = self.config, _options(self.config.directives)
        nodes = number(options.get("nodes", "")) or site.nodes_per_job
        tasks = number(options.get("ntasks-per-node", "")) or -(-number(options.get("ntasks", "")) // nodes)
        cpus = number(options.get("cpus-per-task", ""))
        return replace(
            site,
            queue=options.get("partition") or site.queue,
            walltime=seconds(options.get("time", "")) or site.walltime,
            cpus=(tasks or 1) * (cpus or 1) if tasks or cpus else site.cpus,
            memory=megabytes(options.get("mem", "")) or (None if _sets_memory(options) else site.memory),
            gpus=requested_gpus(options) or site.gpus,
            nodes_per_job=nodes,
        )

    async def discover(self) -> Facts:
        queues = self._settings().queues
        facts, found = await self.survey(*slurm_partitions.survey(queues))
        partitions = Partitions(found, _options(self.config.directives))
        nodes, types = {node.name: node for node in partitions.nodes}.values(), partitions.node_types(bool(queues))
        return replace(
            facts,
            node_cpus=max(each.cpus for each in types),
            node_memory=max(each.memory for each in types),
            longest=max(each.longest for each in types) if all(each.longest for each in types) else 0,
            nodes=len(nodes),
            cpus=sum(node.cpus for node in nodes),
            free_cpus=sum(node.free_cpus for node in nodes),
            waiting_jobs=partitions.waiting_jobs,
            attributes=facts.attributes | self._allocation(partitions),
            node_types=types,
        )

    def _allocation(self, partitions: Partitions) -> dict[str, str | list[str]]:
        """What every pilot here has, by which a batch script chooses among sites."""
        options = _options(self.config.directives)
        common = set.intersection(*(set(node.features) for node in partitions.nodes))
        if re.fullmatch(r"[\w.&,-]+", constraint := options.get("constraint", "")):
            common.update(re.split("[&,]", constraint))
        return {
            "Partition": ",".join(partitions.names),
            "Account": options.get("account") or self.config.account,
            "QOS": options.get("qos", ""),
            "Features": sorted(common),
        }

    def complete(self, facts: Facts) -> SiteConfig:
        return QueueingSite.complete(type(self)(self.name, self._settings(), self.home), facts)

    async def refusal(self) -> str:
        """Only what no size of pilot would mend counts."""
        options = {"account": self.config.account, "partition": ",".join(self.config.queues[:1])}
        lines = [*(f"--{name}={value}" for name, value in options.items() if value), *self.config.directives]
        header = [f"#SBATCH {each.removeprefix('#SBATCH').strip()}" for each in lines]
        script = shlex.quote("\n".join(["#!/bin/bash", *header, ":"]))
        said = await self.run(_environment_for_sbatch(header), f"sbatch --test-only <<<{script} 2>&1 || :")
        found = re.search(r"(?i)(invalid (account|qos|feature)|unrecognized option).*", said)
        return f"Slurm says: {found[0]}" if found else ""

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        return await self.submit_into("", tickets, avoid)

    async def submit_into(self, reservation: str, tickets: list[Ticket], avoid: list[str]) -> str:
        site, ticket, given = self.config, tickets[0], _options(self.config.directives)
        tag, shape = ticket.pilot, [f"--nodes={len(tickets)}", "--ntasks-per-node=1", f"--cpus-per-task={ticket.cpus}"]
        gres = given.get("gres"), f"gpu:{ticket.gpus}"
        options = {
            "propagate": "" if site.login else "NONE",  # Here sbatch has no login's limits to pass on.
            "time": math.ceil((ticket.walltime or 0) / 60),
            "partition": ticket.queue,
            "account": site.account,
            "gres": "" if requested_gpus(given) or not ticket.gpus else ",".join(filter(None, gres)),
            "mem": "" if _sets_memory(given) else ticket.memory,
            "reservation": reservation,
            "exclude": ",".join(avoid),
        }
        ours = ["--no-requeue", *(f"--{name}={value}" for name, value in options.items() if value)]
        ours += shape[:1] if given.keys() & {"ntasks", "ntasks-per-node"} else shape
        ours += ["--exclusive"] if ticket.exclusive else []
        # The last word counts. Ours is one of the directives' own partitions, and their generic resources with GPUs.
        last = [each for each in ours if each.startswith(("--partition=", "--gres="))]
        lines = [*(each for each in ours if each not in last), *site.directives, *last]
        header = [f"#SBATCH {each.removeprefix('#SBATCH').strip()}" for each in lines]
        body = self.pilot_script(tickets)
        if len(tickets) > 1:  # The script hands itself to every node, none of which need see this one's disk.
            manner = "--mpi=none --export=ALL --input=all --kill-on-bad-exit --wait=0"
            spread = f'exec srun --ntasks={len(tickets)} {" ".join(shape)} {manner} bash -s node < "$0"'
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


def _sets_memory(options: dict[str, str]) -> bool:
    return any(name in options for name in ("mem", "mem-per-cpu", "mem-per-gpu"))


def _options(directives: Iterable[str]) -> dict[str, str]:
    found = (option for line in directives for option in _OPTION.findall(re.split(r"\s#", line)[0]))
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
