"""The `gridengine` kind, for Sun's Grid Engine and its descendants."""

import math
import re
import shlex
from functools import cached_property
from typing import Any

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites import gridengine_layout as ge
from jss.sites.adaptor import Facts, Presence, Sighting, SiteError
from jss.sites.gridengine_layout import Complex, GridEngineSettings, Instance, Layout, LayoutReader
from jss.sites.inventory import holds, tightest, with_nodes
from jss.sites.options import ME, Option, OptionSite, command_line, option, printing, tags
from jss.sites.shell import number

_ADDRESS_SPACE = 512
"""The MB added to a limit on virtual memory, for what the pilot maps and never uses."""
_PREAMBLE = """\
[ "${RESTARTED:-0}" = 0 ] || exit 0
[[ $(ulimit -s) = unlimited || $(ulimit -s) != "$(ulimit -v)" ]] || ulimit -S -s 8192
"""
"""`-r n` does not stop all reruns. And with a stack as large as `h_vmem`, as some versions set, no thread can start."""


class GridEngineSite(OptionSite[Layout]):
    system, program, prefix = "Grid Engine", "qsub", "#$"
    reserved = frozenset({"-N", "-o", "-e", "-j", "-r", "-S", "-b", "-C", "-terse", "-clear"})
    refused = r"-(t |sync y|now y|verify|w [vp])"
    kind_settings_type = GridEngineSettings
    kind_settings: GridEngineSettings

    @cached_property
    def _hard(self) -> list[Option]:
        """The directives less the mere wishes, which follow `-soft`."""
        kept, is_soft = [], False
        for each in self.options:
            is_soft = each.flag == "-soft" or (is_soft and each.flag != "-hard")
            if not (is_soft and each.flag in ("-l", "-q")):
                kept.append(each)
        return kept

    @cached_property
    def _resources(self) -> dict[str, str]:
        return ge.pairs(",".join(each.text for each in self._hard if each.flag == "-l"))

    def given(self, flag: str) -> str | None:
        """Queues add up."""
        if flag == "-q":
            return ",".join(each.text for each in self._hard if each.flag == flag) or None
        return super().given(flag)

    @property
    def _slots(self) -> int:
        """What a `-pe` directive fixes. Of a range, only the lower end is certain."""
        if (environment := self.given("-pe")) is None:
            return 0
        if not (found := re.fullmatch(r"\S+ (?=[0-9-])([0-9]*)[0-9,-]*", environment)):
            raise ValueError("write -pe NAME SLOTS, or set `parallel_environment` to name only the environment")
        return number(found[1]) or 1

    def directed(self, facts: Facts) -> dict[str, Any]:
        resources, cpus = self._resources, self._slots or self.config.cpus or 0
        memory = ge.asked_memory(resources, self.kind_settings)
        if memory and any(each.memory_per_cpu for each in facts.node_types):
            memory *= cpus
        gpus = max(ge.amount(resources.get(name, "")) for name in ge.gpu_names(self.kind_settings))
        walltime = tightest(*(ge.seconds(resources.get(name, "")) for name in ("h_rt", "s_rt")))
        return {"cpus": self._slots, "memory": memory, "gpus": math.ceil(gpus), "walltime": walltime}

    async def read_layout(self) -> Layout:
        named = (self.given("-pe") or "").partition(" ")[0] or self.kind_settings.parallel_environment
        reader = LayoutReader(self.run, self.kind_settings, self._resources, named, self.given("-P"))
        layout = await reader.read(self.queues)
        if layout.missing_queue:
            raise self.no_such_queue(layout.missing_queue, layout.queues)
        return layout

    async def discover(self) -> Facts:
        layout = await self.read_layout()
        queues = f"-q {shlex.quote(','.join(self.queues))}" if self.queues else ""
        facts, found = await self.survey(
            printing("waiting", f"qstat -u '*' -s p {queues} | {{ grep -c ' qw ' || :; }}")
        )
        return with_nodes(facts, [each.node for each in layout.instances], number("".join(found["waiting"])))

    def can_exclude(self, ticket: Ticket, layout: Layout) -> bool:
        return any(each.relation == "EXCL" for each in layout.complexes.values())

    def request(self, ticket: Ticket, layout: Layout, avoid: list[str]) -> list[Option]:
        fitting = [each for each in layout.instances if holds(each.node.size, ticket)] or layout.instances
        instance = min(fitting, key=lambda each: each.node.size.gpus > 0, default=layout.unseen)
        slots = self._slots or _slots_for(ticket, instance.gpu)
        options = [option("-A", self.config.account)] if self.config.account else []
        if ticket.queue and not self.given("-q"):  # They would add up.
            options.append(option("-q", ticket.queue))
        if not self._slots and (slots > 1 or instance.is_parallel_only):
            if not instance.environment:
                raise SiteError("no parallel environment here keeps a job on one host; set `parallel_environment`")
            options.append(option("-pe", instance.environment, slots))
        theirs = {layout.complexes[name].name if name in layout.complexes else name for name in self._resources}
        resources = self._sized(ticket, instance, slots)
        if ticket.walltime and "h_rt" in layout.complexes:
            resources["h_rt"] = str(math.ceil(ticket.walltime))
        if ticket.exclusive:
            resources |= {each.name: "true" for each in layout.complexes.values() if each.relation == "EXCL"}
        options += [option("-l", f"{name}={value}") for name, value in resources.items() if name not in theirs]
        return [*options, *self.options, option("-hard"), *self._avoiding(avoid)]

    def _sized(self, ticket: Ticket, instance: Instance, slots: int) -> dict[str, str]:
        """Memory is asked for under each name that counts: one that is left out would have its default."""
        resources, size = {}, instance.node.size
        for each in instance.memory if ticket.memory else ():
            memory, shares = ticket.memory or 0, slots if each.is_per_slot else 1
            if each.name in ("h_vmem", "s_vmem", "h_data"):
                # Within its slots' part of the host if it fitted that, or the host's other slots could not be filled.
                part = size.memory * slots // (size.cpus or slots)
                room = part if memory <= part else size.memory
                memory = max(memory, tightest(memory + _ADDRESS_SPACE, room, slots * size.most_memory_per_cpu))
            share = -(-memory // shares)
            resources[each.name] = f"{share - (0 < size.memory < share * shares)}M"
        if ticket.gpus:
            if not instance.gpu:
                raise SiteError("no resource here is known to stand for GPUs; set `gpu_resource`")
            share_of_gpus = ticket.gpus / slots if instance.gpu.is_per_slot else ticket.gpus
            whole = instance.gpu.type != "DOUBLE"
            resources[instance.gpu.name] = (
                f"{math.ceil(share_of_gpus) if whole else math.floor(share_of_gpus * 1e4) / 1e4}"
            )
        return resources

    def _avoiding(self, nodes: list[str]) -> list[Option]:
        """A host may know itself by a longer or a shorter name than Grid Engine does."""
        if not nodes:
            return []
        bad = "|".join(f"{short}|{short}.*" for short in (node.partition(".")[0] for node in nodes))
        theirs = self._resources.get("hostname") or self._resources.get("h") or "*"
        return [option("-l", f"hostname=({theirs})&!({bad})")]

    async def send(self, ticket: Ticket, options: str, layout: Layout) -> str:
        """A job that no queue could ever run would wait in silence, so `-w e` has it refused, and `-w v` says why."""
        tag = ticket.pilot
        ours = f"-terse -N muster-{tag} -C '' -b n -S /bin/bash -r n -sync n -j y -o \"$PWD/pilot-{tag}.log\""
        check = "-w e" if layout.is_verifiable else ""
        script = self.paper(tag, "sh")
        why = f"qsub {ours} {options} -w v {script} 2>&1 | grep -o -m 3 '[^:]*cannot run.*' >&2"
        steps = [
            f'said=$(qsub {ours} {check} {options} {script} 2>&1) && echo "$said" && exit',
            f"[[ $said != *'no suitable queues'* ]] || {why}",
            'grep -v ^Exiting <<<"$said" >&2; exit 1',
        ]
        output = await self.run(self.write_script(tag, (), _PREAMBLE + self.pilot_script([ticket])), *steps)
        return self.printed_id(r"^([0-9]+)\s*$", output)

    async def refusal(self) -> str:
        """A dry run of the smallest pilot that the settings allow."""
        layout, site = await self.read_layout(), self.config
        smallest = Ticket("", "", [], "", site.cpus or 1, 0, queue=",".join(self.queues), memory=site.memory)
        smallest.walltime = site.walltime or 60
        options = command_line(self.request(smallest, layout, []))
        said = await self.run(f'said=$(qsub {options} -w v -b y true 2>&1) || grep -v ^Exiting <<<"$said"')
        is_inconclusive = "no suitable queues" in said and not layout.is_verifiable
        return "" if is_inconclusive else "; ".join(said.splitlines()[-3:])

    def query(self, allocations: list[str]) -> str:
        """The plain listing cuts names short. Only `qstat -j` has the reason for an error."""
        names = ",".join(f"muster-{tag}" for tag in allocations)
        listed = (
            f"jobs=$(qstat -u {ME} -s a -xml) && grep -E '<(JB_job_number|JB_name|state)>|</job_info>' <<<\"$jobs\""
        )
        reasons = f"qstat -j {names} 2>/dev/null | grep -E '^(job_name|error reason)'"
        return f"{listed} && {{ [[ $jobs != *'<state>E'* ]] || {reasons} || :; }}"

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        text, name = "\n".join(listing), re.escape(f"muster-{pilot.allocation}")
        if not (found := re.search(rf"([0-9]+)</JB_job_number>\s*<JB_name>{name}</JB_name>\s*<state>(\w*)", text)):
            return Sighting(Presence.UNLISTED)
        job, state = found.groups()
        if "E" in state:
            error = re.search(rf"^job_name: +{name}\nerror reason *[0-9]*: *(?:.*?\]: )?(.*)", text, re.MULTILINE)
            return self.sighting(Presence.STUCK, job, state, error[1] if error else "it is in error")
        if "R" in state:
            return self.sighting(Presence.STUCK, job, state, "it was rescheduled")
        if "h" in state and "q" in state and not self.given("-hold_jid"):
            return self.sighting(Presence.STUCK, job, state, "it is held")
        return self.sighting(Presence.PRESENT, job, state)

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        # A name selects only the caller's own jobs. qdel also fails when there is none, and the next poll tells.
        await self.run(*(f"qdel muster-{tag} &>/dev/null" for tag in tags(pilots)), "true")


def _slots_for(ticket: Ticket, gpu: Complex | None) -> int:
    """Where each slot takes a whole number of GPUs, the slots must divide them."""
    if gpu and gpu.takes_whole_slots and ticket.gpus % ticket.cpus:
        return max(ticket.cpus, ticket.gpus)
    return ticket.cpus
