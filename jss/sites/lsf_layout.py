"""Reading how an LSF is set up: its queues' limits, and the hosts that each queue has."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jss.sites.inventory import tightest
from jss.sites.shell import number
from muster import units

_LIMIT = re.compile(r"\s*([0-9.]+ (?:min(?: of \S+)?|[KMGTP]B?\b)|[0-9]+)")


class Queue(NamedTuple):
    name: str
    hosts: list[str]
    waiting_jobs: int
    fewest_slots: int
    most_slots: int
    memory: int
    longest: float
    reference: str
    """The host or the model on which `longest` is reckoned, unless run limits are absolute."""
    allows_exclusive: bool


class Host(NamedTuple):
    name: str
    model: str
    speed: float
    slots: int
    free_slots: int
    memory: int
    gpus: int


def megabytes(text: str, unit: str = "MB") -> int:
    """`unit` is that of a bare number. 0 if the text is no size."""
    text = text.strip().removesuffix("!")
    return units.megabytes(text + unit if text[-1:].isdigit() else text) or 0


def queues(lines: Iterable[str]) -> dict[str, Queue]:
    """From `bqueues -l`."""
    parts = re.split(r"(?m)^QUEUE: *(\S+)$", "\n".join(lines))
    return {name: _queue(name, text) for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def _queue(name: str, text: str) -> Queue:
    table = re.search(r"(?m)^(PRIO .*)\n(.*)", text)
    counts = defaultdict(str, zip(table[1].split(), table[2].split(), strict=False) if table else ())
    limits = defaultdict(str, _limits(text.rpartition("MAXIMUM LIMITS:")[2]))
    slots = [int(each) for each in (limits["TASKLIMIT"] or limits["PROCLIMIT"]).split()] or [0]
    minutes, _, reference = limits["RUNLIMIT"].partition(" min")
    hosts = re.search(r"(?m)^HOSTS: *(.*)", text)
    return Queue(
        name,
        hosts=hosts[1].split() if hosts else ["all"],
        waiting_jobs=number(counts["PJOBS"] or counts["PEND"]),
        fewest_slots=slots[0] if slots[1:] else 1,
        most_slots=tightest(slots[-1], *(number(counts[limit]) for limit in ("MAX", "JL/U", "JL/H"))),
        memory=megabytes(limits["MEMLIMIT"], "KB"),
        longest=number(minutes) * 60,
        reference=reference.removeprefix(" of "),
        allows_exclusive=bool(re.search(r"(?m)^SCHEDULING POLICIES:.* EXCLUSIVE\b", text)),
    )


def _limits(text: str) -> Iterator[tuple[str, str]]:
    """A line names some limits, and the next has their values. That on slots may be a least, a default and a most."""
    for names, line in re.findall(r"(?m)^((?:[A-Z]+LIMIT *)+)\n(.*)", text):
        for name in names.split():
            is_slots = name in ("TASKLIMIT", "PROCLIMIT")
            if found := re.match(r"\s*([0-9]+(?: [0-9]+){0,2})" if is_slots else _LIMIT, line):
                yield name, found[1]
                line = line[found.end() :]


def hosts(batch: Iterable[str], static: Iterable[str], gpu_listing: Iterable[str]) -> dict[str, Host]:
    """From `bhosts -w`, `lshosts -w` and `lshosts -gpu`, which names a host only beside its first GPU."""
    gpus: Counter[str] = Counter()
    host = ""
    for words in filter(None, map(str.split, gpu_listing)):
        if not words[0].isdigit():
            host = words.pop(0)
        gpus[host] += bool(words) and words[0].isdigit()
    described = {row[0]: row for row in map(str.split, static) if len(row) >= 6}
    found = {}
    for name, status, per_user, most, used, *_ in (row for row in map(str.split, batch) if len(row) >= 5):
        _, _, model, speed, cpus, memory, *_ = described.get(name, ["-"] * 6)
        if slots := number(cpus if most == "-" else most):
            free = slots - number(used) if status == "ok" else 0
            factor = float(speed) if re.fullmatch(r"[0-9]+\.[0-9]+", speed) else 0
            slots = tightest(slots, number(per_user))
            found[name] = Host(name, model, factor, slots, min(free, slots), megabytes(memory), gpus[name])
    return found


def members(names: list[str], groups: dict[str, list[str]], known: Iterable[str]) -> list[str]:
    """The hosts in a list such as `big/ node7+2 others ~node3`, where `groups` holds only hosts."""
    chosen: dict[bool, set[str]] = {False: set(), True: set()}
    for entry in names:
        name = entry.lstrip("~").partition("+")[0].rstrip("!").rstrip("/")
        hosts = groups.get(name, [name])
        chosen[entry.startswith("~")].update(known if {"all", "others"} & set(hosts) else hosts)
    return [name for name in known if name in chosen[False] and name not in chosen[True]]
