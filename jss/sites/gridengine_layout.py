"""Reading how a Grid Engine is set up: its queues on each host, and what memory, GPUs and threads are called there.

Grid Engine leaves all three to the administrator. Memory and GPUs are *complexes* of any name, which a parallel job
is mostly charged for once in each slot, and several slots on one host need a *parallel environment*.
"""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jss.sites.adaptor import NodeType, SiteError
from jss.sites.inventory import FREE_WHEN_IDLE, Node, tightest
from jss.sites.options import ME, printing
from jss.sites.shell import values
from muster.config.parsing import Word

LIMITS = ("h_vmem", "s_vmem", "h_data", "h_rss")
"""A queue's limits on memory. Each is multiplied by the job's slots."""
LOADS = ("m_mem_free", "mem_free", "virtual_free")
"""A host reports these, so a job cannot have more than its system leaves free."""
MEMORY = (*LIMITS, *LOADS, "mem_req", "mem_requested", "mem", "memory", "rmem", "ram_free", "mfree", "vf", "mf")
GPUS = ("gpu", "gpus", "ngpus", "num_gpu", "num_gpus", "gpu_card", "cuda")
_QUEUE_KEYS = "qname|hostname|qtype|pe_list|slots|projects|complex_values|[hs]_(rt|vmem|data|rss)"
_LOAD_TAGS = "<(name>|slots_used>|state>|resource |/queue_info>)"
_DEFAULTS = '"${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common/sge_request" ~/.sge_request'
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class GridEngineSettings(Struct, frozen=True, omit_defaults=True):
    parallel_environment: Word = ""
    memory_resource: Word = ""
    gpu_resource: Word = ""


class Complex(NamedTuple):
    """A line of `qconf -sc`."""

    name: str
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str

    @property
    def is_per_slot(self) -> bool:
        return self.consumable == "YES" or (self.consumable == "NO" and self.name in LIMITS)

    @property
    def takes_whole_slots(self) -> bool:
        return self.is_per_slot and self.type != "DOUBLE"


class Instance(NamedTuple):
    """A queue on one host, and the words in which a job asks for it."""

    node: Node
    environment: str = ""
    is_parallel_only: bool = False
    memory: tuple[Complex, ...] = ()
    gpu: Complex | None = None


class Layout(NamedTuple):
    complexes: dict[str, Complex]
    instances: list[Instance]
    unseen: Instance
    """Stands for them where none is listed, as in a cluster that grows on demand."""
    queues: list[str]
    missing_queue: str
    is_verifiable: bool
    """Grid Engine can tell whether a pilot could ever run. It ignores hosts' loads, and so fails one that names any."""


def gpu_names(settings: GridEngineSettings) -> tuple[str, ...]:
    return (settings.gpu_resource,) if settings.gpu_resource else GPUS


def asked_memory(resources: dict[str, str], settings: GridEngineSettings) -> int:
    """The least that directives give a job under any name."""
    return tightest(*(megabytes(resources.get(name, "")) for name in (settings.memory_resource, *MEMORY)))


def _complexes(lines: Iterable[str]) -> dict[str, Complex]:
    """Those that a job may ask for, by name and by shortcut."""
    rows = (Complex(*words[:6]) for words in map(str.split, lines) if len(words) >= 6 and words[0][0] != "#")
    return {name: each for each in rows if each.requestable != "NO" for name in (each.shortcut, each.name)}


def _records(lines: Iterable[str], first: str) -> list[defaultdict[str, str]]:
    """What `qconf` shows of several objects, each of which begins with the key `first`."""
    found: list[defaultdict[str, str]] = []
    for line in re.sub(r"\\\n", "", "\n".join(lines)).splitlines():
        key, _, value = line.partition(" ")
        if key == first:
            found.append(defaultdict(str))
        if found and value.strip() != "NONE":
            found[-1][key] = value.strip()
    return found


def pairs(text: str) -> dict[str, str]:
    """A list such as `h_rt=60,gpu`, in which a name alone stands for true."""
    items = (item.partition("=") for item in re.split(r"[,\s]+", text) if item)
    return {name: value if equals else "true" for name, equals, value in items}


def amount(text: str) -> float:
    """0 for no limit, or for no number. Small letters are powers of 1000, and capitals of 1024."""
    found = re.match(r"([0-9]{1,20}(?:\.[0-9]*)?)([kmgtKMGT]?)(?![\w.:])", text)
    return float(found[1]) * _UNITS[found[2]] if found else 0


def megabytes(text: str) -> int:
    return int(amount(text)) >> 20


def seconds(text: str) -> float:
    """`hours:minutes:seconds`, any of which may be empty, or seconds alone; else 0."""
    if found := re.fullmatch(r"([0-9]{0,9}):([0-9]{0,9}):([0-9]{0,9})", text):
        return float(sum(int(part or 0) * unit for part, unit in zip(found.groups(), (3600, 60, 1), strict=True)))
    return amount(text)


def _one_host_environments(lines: Iterable[str]) -> dict[str, int]:
    """The parallel environments that keep a job on one host, with their slots. The likeliest come first."""
    found = [each for each in _records(lines, "pe_name") if each["allocation_rule"] == "$pe_slots"]
    found.sort(key=lambda each: (bool(each["user_lists"]), not re.search("smp|share|thread|omp", each["pe_name"])))
    return {each["pe_name"]: slots for each in found if (slots := int(amount(each["slots"])))}


class LayoutReader:
    """`resources`, `environment` and `project` are what the site's settings ask for themselves."""

    def __init__(
        self,
        run: Callable[..., Awaitable[str]],
        settings: GridEngineSettings,
        resources: dict[str, str],
        environment: str,
        project: str | None,
    ) -> None:
        self._run, self._settings, self._resources = run, settings, resources
        self._named_environment, self._project = environment, project
        self._only_reported: set[str] = set()

    async def _ask(self, *steps: str) -> defaultdict[str, list[str]]:
        return values(await self._run("export SGE_SINGLE_LINE=1", *steps))

    async def read(self, queues: tuple[str, ...]) -> Layout:
        found = await self._ask(
            printing("complex", "qconf -sc"),
            printing("name", "qconf -sql 2>/dev/null || :"),
            printing("environment", 'for each in $(qconf -spl 2>/dev/null); do qconf -sp "$each"; done'),
            printing("default", f"grep -hsv '^ *#' {_DEFAULTS} || :"),
            printing("queue", f"qconf -sq '*@*' 2>/dev/null | grep -E '^({_QUEUE_KEYS}) ' || :"),
        )
        defaults = " ".join(found["default"])
        self._complexes = _complexes(found["complex"])
        self._environments = _one_host_environments(found["environment"])
        self._all_environments = {each["pe_name"] for each in _records(found["environment"], "pe_name")}
        self._defaults = self._by_name(pairs(",".join(re.findall(r"(?<!\S)-l +(\S+)", defaults))))
        self._resources = self._by_name(self._resources)
        for setting in ("memory_resource", "gpu_resource"):
            if (name := getattr(self._settings, setting)) and name not in self._complexes:
                raise SiteError(
                    f'`{setting}` is "{name}", but `qconf -sc` lists no such resource that jobs may ask for'
                )
        missing = (queue for queue in queues if not any(fnmatchcase(n, queue.partition("@")[0]) for n in found["name"]))
        usual = ",".join(re.findall(r"(?<!\S)-q +(\S+)", defaults))
        missing_queue = next(missing, "")
        configured = {f"{each['qname']}@{each['hostname']}": each for each in _records(found["queue"], "qname")}
        instances = [] if missing_queue else await self._instances(queues, usual, configured)
        everywhere = {each.name: "" for each in self._complexes.values()}
        environment = self._named_environment or next(iter(self._environments), "")
        unseen = Instance(
            Node("", NodeType(), 0, 0), environment, False, self._memory(everywhere), self._gpu(everywhere)
        )
        asked = {*self._resources, *self._defaults, *(each.name for instance in instances for each in instance.memory)}
        is_verifiable = bool(instances) and not asked & self._only_reported
        return Layout(self._complexes, instances, unseen, found["name"], missing_queue, is_verifiable)

    def _by_name(self, resources: dict[str, str]) -> dict[str, str]:
        return {self._complexes[key].name: value for key, value in resources.items() if key in self._complexes}

    async def _instances(
        self, queues: tuple[str, ...], usual: str, configured: dict[str, defaultdict[str, str]]
    ) -> list[Instance]:
        """Grid Engine itself says which of them the user may have, with the features that the directives name."""
        features = [f"{name}={value}" for name, value in self._resources.items() if self._is_feature(name)]
        select = shlex.join(["-l", ",".join(features)] if features else [])
        wanted = {queue: queue for queue in queues} or {"": usual or "*"}
        shown = shlex.quote(",".join(["mem_total", *self._scarce()]))
        found = await self._ask(
            *(
                printing(f"in{index}", f"qselect -U {ME} -q {shlex.quote(pattern)} {select} 2>/dev/null || :")
                for index, pattern in enumerate(wanted.values())
            ),
            printing("load", f"qstat -f -F {shown} -u {ME} -s p -xml | grep -E '{_LOAD_TAGS}'"),
        )
        listed = "".join(found["load"]).partition("</queue_info>")[0].split("<name>")
        loads = {name: load for name, _, load in (each.partition("</name>") for each in listed)}
        chosen = [(queue, name) for index, queue in enumerate(wanted) for name in found[f"in{index}"]]
        chosen = [(queue, name) for queue, name in chosen if name in configured]
        if not chosen and any(amount(each["slots"]) for each in configured.values()):
            where = ", ".join(queues) or usual or "any queue"
            raise SiteError(f"no host in {where} is open to you{' with ' + select if select else ''}")
        hosts = await self._hosts({name: (configured[name], loads.get(name, "")) for _, name in chosen})
        used: defaultdict[str, int] = defaultdict(int)
        for name, load in loads.items():
            used[name.partition("@")[2]] += sum(map(int, re.findall("<slots_used>([0-9]+)", load)))
        instances: list[Instance] = []
        for queue, name in chosen:
            host = name.partition("@")[2]
            busy = math.inf if "<state>" in loads.get(name, "") else used[host]
            instances += self._offers(queue, configured[name], hosts[host], busy)
        return instances

    def _is_feature(self, name: str) -> bool:
        each = self._complexes[name]
        return each.consumable == "NO" and each.type in ("BOOL", "HOST", "STRING", "CSTRING", "RESTRING")

    def _scarce(self) -> list[str]:
        """The resources that only some hosts have."""
        names = (each.name for each in self._complexes.values() if each.requestable == "FORCED")
        return list(dict.fromkeys([*names, *(name for name in gpu_names(self._settings) if name in self._complexes)]))

    async def _hosts(self, instances: dict[str, tuple[defaultdict[str, str], str]]) -> dict[str, dict[str, str]]:
        """Each host's resources. Only `qconf -se` has their totals, so it is asked about one host of each sort."""
        sorts: dict[object, str] = {}
        samples = {}
        for name, (queue, load) in instances.items():
            resources = dict(re.findall(r'<resource name="(\w+)"[^>]*>([^<]*)', load))
            memory, host = round(megabytes(resources.pop("mem_total", "")) / 1024), name.partition("@")[2]
            has_gpus = self._gpu(resources) and host
            samples[host] = sorts.setdefault((queue["qname"], queue["slots"], memory, has_gpus, *resources), host)
        names = shlex.join({"global", *samples.values()})
        found = await self._ask(printing("host", f'for each in {names}; do qconf -se "$each"; done'))
        totals = {}
        for each in _records(found["host"], "hostname"):
            reported, configured = pairs(each["load_values"]), pairs(each["complex_values"])
            self._only_reported |= reported.keys() - configured.keys()
            totals[each["hostname"]] = {"mem_total": reported.get("mem_total", "")} | configured
        return {host: totals.get("global", {}) | totals.get(sample, {}) for host, sample in samples.items()}

    def _memory(self, offered: dict[str, str]) -> tuple[Complex, ...]:
        """The names under which memory is booked or enforced. Failing those, a job asks for a host with enough free."""
        if self._settings.memory_resource:
            return (self._complexes[self._settings.memory_resource],)
        known = [each for name in MEMORY if (each := self._complexes.get(name)) and each.name == name]
        counted = tuple(
            each
            for each in known
            if each.type == "MEMORY" and (each.name in offered or each.name in (*LIMITS, *LOADS))
            if each.consumable != "NO" or each.requestable == "FORCED" or each.name in self._defaults
        )
        return counted or tuple(each for each in known if each.name == "mem_free")

    def _gpu(self, offered: dict[str, str]) -> Complex | None:
        known = (self._complexes[name] for name in gpu_names(self._settings) if name in self._complexes)
        return next((each for each in known if each.consumable != "NO" and each.name in offered), None)

    def _environment(self, queue: defaultdict[str, str]) -> str:
        """One that the user names may be a pattern, or exist only in a script that rewrites submissions."""
        listed = pairs(queue["pe_list"])
        if named := self._named_environment:
            return named if named in listed or named not in self._all_environments else ""
        return next((name for name in self._environments if name in listed), "")

    def _offers(self, name: str, queue: defaultdict[str, str], host: dict[str, str], busy: float) -> Iterator[Instance]:
        """Nothing if no pilot could run here. A host's GPUs are offered apart if they cost a slot each."""
        own = pairs(queue["complex_values"])
        offered, environment = host | own, self._environment(queue)
        memory, gpu, is_batch = self._memory(offered), self._gpu(offered), "BATCH" in queue["qtype"]
        asked = {"h_rt", "slots", *self._resources, *self._defaults, *(each.name for each in (*memory, gpu) if each)}
        forced = {each.name for each in self._complexes.values() if each.requestable == "FORCED"}
        is_open = is_batch or (environment and (name or not queue["qtype"]))
        if not is_open or forced & set(offered) - asked or not self._admits(queue["projects"]):
            return

        def total(resource: str) -> float:
            return tightest(amount(host.get(resource, "")), amount(own.get(resource, "")))

        if not (slots := int(min(amount(queue["slots"]), total("slots") or math.inf))):
            return
        cpus = tightest(slots, self._environments.get(environment, 0)) if environment else 1
        physical = total("mem_total") * FREE_WHEN_IDLE
        booked = tightest(0.0, *(total(each.name) for each in memory if each.consumable != "NO"))
        most = tightest(booked, physical) if not booked or any(each.name in LOADS for each in memory) else booked
        given = [self._complexes[key] for key in self._resources if key in (self._settings.memory_resource, *MEMORY)]
        per_slot = asked_memory(self._resources, self._settings) if any(each.is_per_slot for each in given) else 0
        size = NodeType(
            queue=name,
            cpus=cpus,
            memory=int(most) >> 20,
            gpus=int(total(gpu.name)) if gpu else 0,
            longest=tightest(seconds(queue["h_rt"]), seconds(queue["s_rt"])),
            memory_per_cpu=per_slot,
            most_memory_per_cpu=tightest(per_slot, *(megabytes(queue[limit]) for limit in LIMITS)),
        )
        sizes = [size]
        if gpu and gpu.takes_whole_slots and 0 < size.gpus < cpus:
            sizes = [replace(size, cpus=size.gpus), *([] if gpu.name in forced else [replace(size, gpus=0)])]
        for each in sizes:
            node = Node(queue["hostname"], each, slots, int(max(slots - busy, 0)))
            yield Instance(node, environment, not is_batch, memory, gpu)

    def _admits(self, projects: str) -> bool:
        """A user's default project is not known here, so without `-P` every queue counts."""
        return not (projects and self._project) or self._project in pairs(projects)
