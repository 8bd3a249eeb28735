"""The `lsf` kind, for LSF 10.1."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import lsf_layout
from jss.sites.adaptor import Facts, NodeType, Presence, Sighting, SiteError
from jss.sites.inventory import FREE_WHEN_IDLE, Node, holds, tightest, with_nodes
from jss.sites.lsf_layout import Host, Queue, megabytes
from jss.sites.options import ME, Option, OptionSite, option, printing, tags
from jss.sites.shell import number, values

_PARAMETERS = "DEFAULT_QUEUE|RESOURCE_RESERVE_PER_(TASK|SLOT)|ABS_RUNLIMIT|LSF_UNIT_FOR_LIMITS"
_NEVER_STARTS = re.compile(r"(?i)never satisfied|requeue|pre-exec command exited|unable to|initialization failed")
_STATES = {"DONE": Presence.GONE, "EXIT": Presence.GONE, "PSUSP": Presence.STUCK, "UNKWN": Presence.UNKNOWN}


class LSFSettings(Struct, frozen=True, omit_defaults=True):
    memory_per_slot: bool | None = None
    """A site's submission filter, or its `lsb.resources`, can overrule what `bparams` says of this."""


class Offer(NamedTuple):
    node: Node
    queue: Queue
    reference: str
    """The host to reckon a run limit on. LSF shortens it on a faster one, unless run limits are absolute."""


class Layout(NamedTuple):
    offers: list[Offer]
    memory_per_slot: bool
    waiting_jobs: int


class LSFSite(OptionSite[Layout]):
    system, program, prefix = "LSF", "bsub", "#BSUB"
    joined = "-[nWM](?=[0-9])|-R(?=.)"
    reserved = frozenset({"-J", "-o", "-oo", "-e", "-eo", "-r", "-rn", "-Q"})
    refused = r"-(I\w*|K|nnodes|pack) "
    kind_settings_type = LSFSettings
    kind_settings: LSFSettings

    @cached_property
    def _requirements(self) -> str:
        return " ".join(each.text for each in self.options if each.flag == "-R")

    @cached_property
    def _reserved_memory(self) -> re.Match[str] | None:
        return re.search(r"rusage\[[^]]*?\bmem *= *([\w.]+)(?:/(\w+))?", self._requirements)

    def directed(self, facts: Facts) -> dict[str, Any]:
        """Only the site knows a memory directive's unit, and whether it is for each slot. Its node types tell."""
        time = re.fullmatch(r"(?:([0-9]{1,6}):)?([0-9]{1,6})(?:/\S+)?", self.given("-W") or "0")
        if not time or not re.fullmatch(r"[0-9]{1,6}(,[0-9]+)?", self.given("-n") or "1"):
            raise ValueError("write -W as MINUTES or HOURS:MINUTES, and -n as a number")
        cpus, tile = number(self.given("-n") or ""), re.search(r"ptile *= *([0-9]{1,9})", self._requirements)
        if tile and not 0 < cpus <= int(tile[1]):
            raise ValueError("a pilot has one host, so remove the `ptile`, and set `nodes` for more pilots")
        memory = 0
        if facts.node_types and (self._reserved_memory or self.given("-M")):
            size = facts.node_types[0]
            memory = size.memory
            if size.memory_per_cpu:
                memory = min(size.memory_per_cpu * (cpus or self.config.cpus or 0), facts.node_memory or 1 << 40)
        gpus = 0
        if (gpu := self.given("-gpu")) is not None:
            gpus = int(found[1]) if (found := re.search(r"num=([0-9]{1,3})", gpu)) else 1
        walltime = (int(time[1] or 0) * 60 + int(time[2])) * 60
        return {"cpus": cpus, "memory": memory, "gpus": gpus, "walltime": walltime}

    async def read_layout(self) -> Layout:
        settings = '{ bparams -a && cat "${LSF_ENVDIR:-/etc}/lsf.conf" 2>/dev/null; :; }'
        output = await self.run(
            printing("queue", "bqueues -l"),
            printing("parameter", f"{settings} | grep -E '^\\s*({_PARAMETERS}) *=' || :"),
            printing("batch", "bhosts -w -X"),
            printing("static", "lshosts -w"),
            printing("gpu", "lshosts -w -gpu 2>/dev/null || :"),
            printing("group", "bmgroup -w -r 2>/dev/null || :"),
            'echo "default=$LSB_DEFAULTQUEUE"',
        )
        found = values(output)
        pairs = (line.partition("#")[0].partition("=") for line in found["parameter"])
        parameters = defaultdict(str, {name.strip(): value.strip(' "') for name, _, value in pairs})
        queues = lsf_layout.queues(found["queue"])
        names = self.queues or ("".join(found["default"]) or parameters["DEFAULT_QUEUE"]).split() or [""]
        if missing := [name for name in names if name not in queues]:
            raise self.no_such_queue(missing[0], queues)
        hosts = lsf_layout.hosts(found["batch"], found["static"], found["gpu"])
        groups = {row[0]: row[1:] for row in map(str.split, found["group"]) if row}
        per_slot = self.kind_settings.memory_per_slot
        if per_slot is None:
            per_slot = "Y" in (parameters[f"RESOURCE_RESERVE_PER_{each}"].upper() for each in ("TASK", "SLOT"))
        allowed = lsf_layout.members((self.given("-m") or "all").split(), groups, hosts)
        offers: list[Offer] = []
        for queue in (queues[name] for name in names):
            own = [hosts[name] for name in lsf_layout.members(queue.hosts, groups, allowed)]
            longest, reference = queue.longest, ""
            if own and parameters["ABS_RUNLIMIT"].upper() != "Y":
                longest, reference = _normalised(queue, own, hosts)
            sizes = self._sizes(queue, own, longest, per_slot, parameters["LSF_UNIT_FOR_LIMITS"])
            offers += (Offer(node, queue, reference) for node in sizes)
        return Layout(offers, per_slot, sum(queues[name].waiting_jobs for name in names))

    def _sizes(self, queue: Queue, hosts: list[Host], longest: float, per_slot: bool, unit: str) -> Iterator[Node]:
        """Where no unit is set, a bare reservation is in MB, and a bare limit in KB."""
        reserved, limit = 0, megabytes(self.given("-M") or "", unit or "KB")
        if asked := self._reserved_memory:
            reserved, per_slot = megabytes(asked[1], unit or "MB"), asked[2] == "task" if asked[2] else per_slot
        each_slot = reserved if per_slot else 0
        if max(limit, reserved) > tightest(queue.memory, max((host.memory for host in hosts), default=0)) > 0:
            raise SiteError(f"the `directives` ask for {max(limit, reserved)} MB, which queue {queue.name} cannot give")
        for host in hosts:
            memory = tightest(int(host.memory * FREE_WHEN_IDLE), queue.memory, limit, reserved - each_slot)
            size = NodeType(
                queue=queue.name if self.queues else "",
                cpus=tightest(host.slots, queue.most_slots),
                memory=memory,
                gpus=host.gpus,
                longest=longest,
                exclusive=self.given("-x") is not None,
                memory_per_cpu=each_slot,
                most_memory_per_cpu=each_slot,
            )
            if host.slots >= queue.fewest_slots and not 0 < host.memory < reserved:
                yield Node(host.name, size, host.slots, host.free_slots)

    async def discover(self) -> Facts:
        layout = await self.read_layout()
        facts, _ = await self.survey()
        return with_nodes(facts, [offer.node for offer in layout.offers], layout.waiting_jobs)

    def can_exclude(self, ticket: Ticket, layout: Layout) -> bool:
        return any(offer.queue.allows_exclusive for offer in layout.offers if holds(offer.node.size, ticket))

    def request(self, ticket: Ticket, layout: Layout, avoid: list[str]) -> list[Option]:
        """Sizes carry their unit. `-M` is the whole pilot's, so that it is enough however the site enforces it."""
        fitting = (offer for offer in layout.offers if holds(offer.node.size, ticket))
        offer = min(fitting, key=lambda each: max(each.queue.fewest_slots, ticket.cpus), default=None)
        slots = number(self.given("-n") or "") or max(ticket.cpus, offer.queue.fewest_slots if offer else 1)
        reference = f"/{offer.reference}" if offer and offer.reference else ""
        ours = {
            "-q": ticket.queue.replace(",", " "),
            "-P": self.config.account,
            "-n": slots,
            "-W": ticket.walltime and f"{math.ceil(ticket.walltime / 60)}{reference}",
            "-M": ticket.memory and f"{ticket.memory}MB",
            "-gpu": ticket.gpus and f"num={ticket.gpus}:j_exclusive=yes",
        }
        options = [option(flag, value) for flag, value in ours.items() if value and self.given(flag) is None]
        sections = [] if "span[" in self._requirements else ["span[hosts=1]"]
        if ticket.memory and not self._reserved_memory:
            sections.append(f"rusage[mem={-(-ticket.memory // (slots if layout.memory_per_slot else 1))}MB]")
        bad = {node.partition(".")[0] for node in avoid}
        if names := sorted({each.node.name for each in layout.offers if each.node.name.partition(".")[0] in bad}):
            sections.insert(0, "select[" + " && ".join(f"hname!='{name}'" for name in names) + "]")
        options += [option("-R", " ".join(sections))] if sections else []
        options += [option("-x")] if ticket.exclusive and self.given("-x") is None else []
        return [*options, *self.options]

    async def send(self, ticket: Ticket, options: str, layout: Layout) -> str:
        """Without `-o`, LSF mails the output. With these variables, bsub would not return, or would print no id."""
        command = f"bsub -J muster-{ticket.pilot} -rn -o /dev/null {options} {self.paper(ticket.pilot, 'sh')}"
        steps = [self.logging_script(ticket), "unset BSUB_BLOCK BSUB_QUIET", f"{command} 2>&1 || exit 1"]
        return self.printed_id("Job <([0-9]+)>", await self.run(*steps))

    def query(self, allocations: list[str]) -> str:
        """Fields without a width are not cut short. bjobs may fail for the mere lack of jobs."""
        fields = "\"jobid stat job_name exit_reason pend_reason delimiter='|'\""
        listed = f"jobs=$(bjobs -a -u {ME} -J 'muster-*' -noheader -o {fields} 2>&1)"
        empty = "[[ $jobs =~ (is\\ not|No.*job)\\ found ]]"
        return f'if {listed} || {empty}; then echo "$jobs"; else echo "$jobs" >&2; false; fi'

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        for job, state, name, *reasons in (line.split("|", 4) for line in listing if line.count("|") >= 4):
            if name.strip() == f"muster-{pilot.allocation}":
                reason = " ".join(text for each in reasons if (text := each.strip(" ;")) != "-")
                never = state == "PEND" and _NEVER_STARTS.search(reason)
                presence = Presence.STUCK if never else _STATES.get(state, Presence.PRESENT)
                return self.sighting(presence, job.strip(), state, reason)
        return Sighting(Presence.UNLISTED)

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        # bkill also fails when there is nothing left to end. The next poll tells which it was.
        await self.run(*(f"bkill -u {ME} -J muster-{tag} &>/dev/null" for tag in tags(pilots)), "true")


def _normalised(queue: Queue, own: list[Host], hosts: dict[str, Host]) -> tuple[float, str]:
    """The queue's run limit on its fastest host, and that host."""
    fastest = max(own, key=lambda host: host.speed)
    speed = next((host.speed for host in hosts.values() if queue.reference in (host.name, host.model)), 0)
    scale = speed / fastest.speed if speed and fastest.speed else 1
    return queue.longest * scale // 60 * 60, fastest.name
