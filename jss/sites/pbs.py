"""The `pbs` kind, for PBS Professional and OpenPBS."""

import math
import random
import re
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from jss.model import PilotRecord
from jss.pilot.messages import Ticket
from jss.sites.adaptor import Facts, Presence, Sighting, SiteError
from jss.sites.inventory import holds, with_nodes
from jss.sites.options import ME, Option, OptionSite, option, printing, tags
from jss.sites.pbs_layout import AMOUNTS, UNWRAP, Route, Server, amount, records
from jss.sites.shell import values

_OTHER_QSTAT = (
    "this site's qstat is not that of PBS Professional or OpenPBS. "
    'For Torque, set kind = "batch" with the commands in docs/user/batch-systems.md'
)
_STATES = {"Q": "queued", "R": "running", "E": "exiting", "H": "held", "F": "finished", "S": "suspended"}
_STATES |= {"W": "waiting", "T": "in transit", "M": "moved", "U": "suspended"}


class Layout(NamedTuple):
    routes: list[Route]
    waiting_jobs: int


class PBSSite(OptionSite[Layout]):
    """A pilot is named by its bare tag, since older versions allow 15 characters."""

    system, program, prefix = "PBS", "qsub", "#PBS"
    joined = "-[A-Za-z]"
    reserved = frozenset({"-N", "-o", "-e", "-j", "-r", "-C", "-z"})
    refused = r"-[IJ] |-W .*(?i:block=[ty1])"

    @cached_property
    def _resources(self) -> dict[str, str]:
        """A comma separates resources only where a name follows, as a string may hold one."""
        items = (re.split(r",(?=[\w-]+=)", each.text) for each in self.options if each.flag == "-l")
        return {name: value for item in items for name, _, value in (each.partition("=") for each in item)}

    @cached_property
    def _chunk(self) -> dict[str, str]:
        """What the directives ask of the pilot's node: by `select`, or in the older forms."""
        resources = self._resources
        parts = (resources.get("select") or resources.get("nodes") or "1").split(":")
        count = parts.pop(0) if parts[0].isdigit() else "1"
        if count != "1" or any("+" in part for part in parts):
            raise ValueError("a pilot has one node, so ask for one chunk, and set `nodes` for more pilots")
        chunk = {name: value for name, equals, value in (part.partition("=") for part in parts) if equals}
        older = {name: resources[name] for name in ("ncpus", "mem", "ngpus") if name in resources}
        return older | {"ncpus" if name == "ppn" else name: value for name, value in chunk.items()}

    def directed(self, facts: Facts) -> dict[str, Any]:
        given = self._chunk | {name: value for name, value in self._resources.items() if name == "walltime"}
        if bad := next((name for name in AMOUNTS if given.get(name, "0") != "0" and not amount(name, given[name])), ""):
            raise ValueError(f'cannot read {bad}={given[bad]}; write it as in "ncpus=4:mem=8gb" or "walltime=4:00:00"')
        settings = zip(("cpus", "memory", "gpus", "walltime"), AMOUNTS, strict=True)
        return {setting: amount(name, given.get(name, "")) for setting, name in settings}

    async def read_layout(self) -> Layout:
        output = await self.run(
            "command -v qstat >/dev/null || qstat || exit 1",
            "[[ $(qstat --version 2>&1) = *pbs_version* ]] || exit 0",
            printing("server", f"qstat -Bf | {UNWRAP}"),
            printing("queue", f"qstat -Qf | {UNWRAP}"),
            printing(
                "node", f"pbsnodes -av 2>/dev/null | {UNWRAP} | grep -vE '^ +(jobs|resv|comment|last_\\w+) =' || :"
            ),
            'echo "user=$(id -un)"; echo "group=$(id -Gn 2>/dev/null)"',
        )
        found = values(output)
        if not found["server"]:
            raise SiteError(_OTHER_QSTAT)
        identity = {kind: " ".join(found[kind]).split() for kind in ("user", "group")}
        attributes = next(iter(records(found["server"]).values()), defaultdict(str))
        server = Server(attributes, records(found["queue"]), records(found["node"]), identity)
        usable = [name for name, queue in server.queues.items() if queue["from_route_only"] != "True"]
        routes: list[Route] = []
        reached: set[str] = set()
        for label in self.queues or [""]:
            if (name := label or attributes["default_queue"]) not in usable:
                raise self.no_such_queue(label, usable)
            for chain in server.chains(name):
                reached.update(chain)
                routes += server.routes(chain, label, self._chunk, self._resources.get("place", ""))
        counts = " ".join(server.queues[name]["state_count"] for name in reached)
        return Layout(routes, sum(map(int, re.findall("Queued:([0-9]+)", counts))))

    async def discover(self) -> Facts:
        layout = await self.read_layout()
        facts, _ = await self.survey()
        return with_nodes(facts, [route.node for route in layout.routes], layout.waiting_jobs)

    def request(self, ticket: Ticket, layout: Layout, avoid: list[str]) -> list[Option]:
        """A queue refuses a job under its minimum, so the request is raised to that of the queue that asks least."""
        asked = {"ngpus": ticket.gpus, "ncpus": ticket.cpus, "mem": ticket.memory or 0}
        asked["walltime"] = math.ceil(ticket.walltime or 0)
        fitting = [route for route in layout.routes if holds(route.node.size, ticket)]
        best = min(fitting, key=lambda route: [max(route.least[name], asked[name]) for name in asked], default=None)
        if best:
            asked = {name: each and max(each, best.least[name]) for name, each in asked.items()}
        queue = (best and best.node.size.queue) or ticket.queue.partition(",")[0]
        walltime = asked.pop("walltime")
        chunk = {name: f"{asked[name]}{'mb' * (name == 'mem')}" for name in ("ncpus", "mem", "ngpus") if asked[name]}
        host = _other_host([route for route in fitting if route.node.size.queue == queue], asked["ncpus"], avoid)
        resources = {"walltime": str(walltime)} if walltime else {}
        resources |= {"place": "exclhost"} if ticket.exclusive else {}
        resources |= self._resources | self._node_request(chunk | ({"host": host} if host else {}))
        ours = {"-q": queue, "-A": self.config.account, "-m": "n"}
        return [
            *(option(flag, value) for flag, value in ours.items() if value and self.given(flag) is None),
            *(option("-l", f"{name}={value}") for name, value in resources.items()),
            *(each for each in self.options if each.flag != "-l"),
        ]

    def _node_request(self, ours: dict[str, str]) -> dict[str, str]:
        """The older forms cannot be mixed with `select`, and some centres accept only them."""
        added = {name: value for name, value in ours.items() if name not in self._chunk}
        if "select" not in self._resources and {"nodes", "ncpus", "mem", "ngpus"} & set(self._resources):
            if "nodes" not in self._resources:
                return added
            ppn = f":ppn={added.pop('ncpus')}" if "ncpus" in added else ""
            return {"nodes": self._resources["nodes"] + ppn} | {name: added[name] for name in added if name != "host"}
        chunk = added | self._chunk
        if "mpiprocs" in chunk:  # Or NCPUS, by which the pilot knows its size, would be one process's share.
            chunk.setdefault("ompthreads", chunk["ncpus"])
        return {"select": ":".join(["1", *(f"{name}={value}" for name, value in chunk.items())])}

    async def send(self, ticket: Ticket, options: str, layout: Layout) -> str:
        command = f"qsub -N {ticket.pilot} -C '' -r n -j oe -o /dev/null {options} {self.paper(ticket.pilot, 'sh')}"
        return self.printed_id(r"^([0-9]+(?:\.\S+)?)\s*$", await self.run(self.logging_script(ticket), command))

    def query(self, allocations: list[str]) -> str:
        """qstat's tables cut names short. Asking for finished jobs is an error where the server keeps no history."""
        select = " && ".join(f"qselect $history -u {ME} -N {tag}" for tag in allocations)
        shown = "^Job Id|^ +(Job_Name|job_state|comment|depend|Hold_Types|Exit_status|Resource_List.(select|host)) ="
        return f"""\
history=$(qstat -Bf | grep -i 'job_history_enable = true'); history=${{history:+-x}}
ids=$({select}) && {{ [ -z "$ids" ] || qstat $history -f $ids | {UNWRAP} | grep -E '{shown}'; }}"""

    def read(self, listing: list[str], pilot: PilotRecord) -> Sighting:
        for job, attributes in records(listing).items():
            if attributes["Job_Name"] == pilot.allocation:
                state, reason = attributes["job_state"], attributes["comment"]
                is_held = state == "H" and not (attributes["depend"] and attributes["Hold_Types"] == "s")
                never = state == "Q" and (reason.startswith("Can Never Run") or self._waits_for_one_host(attributes))
                presence = Presence.STUCK if is_held or never else Presence.PRESENT
                if state == "F":
                    presence, code = Presence.GONE, attributes["Exit_status"]
                    reason += f" (exit status {code})" if code else ""
                return self.sighting(presence, job, _STATES.get(state, state), reason.strip())
        return Sighting(Presence.UNLISTED)

    def _waits_for_one_host(self, job: defaultdict[str, str]) -> bool:
        """The host that was chosen to avoid another has been taken meanwhile, and may be for days."""
        is_bound = job["Resource_List.host"] or ":host=" in job["Resource_List.select"]
        return bool(is_bound) and "host" not in self._chunk | self._resources and "Not Running" in job["comment"]

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        # qdel also fails for a job that has just ended. The next poll tells which it was.
        step = 'ids=$(qselect -u {me} -N {tag}) || exit 1; [ -z "$ids" ] || qdel $ids &>/dev/null'
        await self.run(*(step.format(me=ME, tag=tag) for tag in tags(pilots)), "true")


def _other_host(routes: list[Route], cpus: int, avoid: list[str]) -> str:
    """PBS cannot exclude a host. So while a bad one has room, a pilot names another that has room now."""
    bad = {node.partition(".")[0] for node in avoid}
    with_room = [route.node.name for route in routes if route.node.free_cpus >= cpus]
    good = [name for name in with_room if name.partition(".")[0] not in bad]
    return random.choice(good) if good and good != with_room else ""
