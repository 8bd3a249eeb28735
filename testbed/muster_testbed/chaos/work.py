"""The work of a chaos run: a seeded mix of jobs, all of which run `job.sh`."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jdl
from muster import Command
from muster_testbed.chaos.tree_job import INPUTS, MADE, RESULT

UNIQUE = "microscope"
STDOUT = "stdout.txt"
_SHARES = {
    "sequential": 68,
    "dag": 5,
    "mpi": 3,
    "interactive": 5,
    "command": 10,
    "checkpoint": 4,
    "chain": 3,
    "sweep": 2,
    "pipeline": 2,
    "burst": 0.5,
}
_STATE, _AGAIN = "state", 85
"""The checkpoint of `job.sh`, and the code with which it asks to be started again."""
_WRITES_RESULT = ("sh", "-c", f'printf %s "$nonce" > {RESULT} || exit 28')
_DIAMOND = {"a": "", "b": "a", "c": "a", "d": "bc"}
"""The parents of each node of a DAG."""
# With 40 bytes a line, these ride in the pilot's report, take one chunk, and take three.
_SMALL, _MEDIUM, _LARGE = 4, 2_000, 60_000


@dataclass(frozen=True)
class Job:
    name: str
    """Ours, not Muster's, so a submission that was taken twice shows as one job that ran twice."""
    seconds: float = 0
    lines: int = _SMALL
    """Of each rank's output file."""
    ranks: int = 1
    cpus: int = 1
    memory: int = 0
    once: bool = False
    unique: bool = False
    input_lines: int = 0
    parents: tuple[str, ...] = ()
    attributes: str = ""
    program: tuple[str, ...] = ()
    """What `job.sh` runs besides."""
    sites: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Like `sites`, of a command."""
    steps: int = 0
    """Of a job that checkpoints."""
    fails: bool = False
    after_any: bool = False
    """Its parent need not succeed."""
    inputs: tuple[str, ...] = ()
    """Of a command."""
    sweep: tuple[str, ...] = ()
    """The names of all members of its sweep."""
    max_running: int | None = None
    only_prints: bool = False
    """It has no output sandbox, and nor have its parents. So a pilot can start it as soon as those end."""

    @property
    def arguments(self) -> list[str]:
        return [self.name, f"{self.seconds:.2f}", str(self.lines), str(int(self.unique)), *self.program]

    @property
    def input_name(self) -> str:
        return f"for-{self.name}.in"

    @property
    def steps_name(self) -> str:
        """The output to which each step adds its nonce."""
        return f"{self.name}.steps"

    @property
    def package(self) -> str:
        """What the members of a sweep import from its environment."""
        return f"chaos_{self.sweep[0]}"

    def command(self, script: Path) -> Command:
        """That of a sweep's first member stands for all."""
        command = Command([str(script), *self.arguments], sites=self.sites, inputs=self.inputs, outputs=self.outputs)
        if self.steps:
            settings = {"CheckpointExitCode": _AGAIN, "RetryCount": 0 if self.once else 5}
            return replace(command, checkpoint=_STATE, environment={"STEPS": str(self.steps)}, set=settings)
        if self.sweep:
            argv = [str(script), self.name.removesuffix("0") + "{}", *self.arguments[1:]]
            command = replace(command, argv=argv, environment={"PACKAGE": self.package})
            return replace(command, array=range(len(self.sweep)), max_running=self.max_running)
        return command

    def description(self, script: Path) -> str:
        inputs = [output_name(parent, 0) for parent in self.parents] + [self.input_name] * bool(self.input_lines)
        values = {
            "JobName": self.name,
            "Executable": str(script),
            "Arguments": self.arguments,
            "StdOutput": STDOUT,
            "OutputSandbox": [STDOUT, *(output_name(self.name, rank) for rank in range(self.ranks))],
            "InputSandbox": inputs,
            "UniqueResources": [UNIQUE] * self.unique,
            "RetryCount": 0 if self.once else 5,
            "Memory": self.memory or [],
        }
        if self.only_prints:
            del values["StdOutput"], values["OutputSandbox"], values["InputSandbox"]
        settings = [f"{name} = {jdl.literal(value)};" for name, value in values.items() if value != []]
        return " ".join([*settings, self.attributes])


@dataclass(frozen=True)
class Submission:
    kind: str
    name: str
    jobs: list[Job]
    cancel_after: float | None = None
    seed: int = 0
    """Of a command's folder, and the edits in it."""

    def id_of(self, job: Job, whole: str) -> str:
        if job.sweep:
            return f"{whole}.{job.sweep.index(job.name)}"
        if self.kind == "burst":
            return f"{whole}.{self.jobs.index(job)}"
        return f"{whole}.{job.name}" if self.kind in ("dag", "pipeline") else whole

    def description(self, script: Path) -> str:
        if self.kind == "burst":
            template = replace(self.jobs[0], name=f"{self.name}m_PARAM_")
            return f'JobType = "Parametric"; Parameters = {len(self.jobs)}; {template.description(script)}'
        if self.kind not in ("dag", "pipeline"):
            return self.jobs[0].description(script)
        nodes = " ".join(f"{job.name} = [ description = [ {job.description(script)} ] ];" for job in self.jobs)
        edges = ", ".join(f"{{{parent}, {job.name}}}" for job in self.jobs for parent in job.parents)
        return f'Type = "DAG"; Nodes = [ {nodes} ]; Dependencies = {{ {edges} }};'


def output_name(job: str, rank: int) -> str:
    return f"{job}.{rank}.out"


def content(word: str, lines: int) -> bytes:
    """What `job.sh` writes. The lines are numbered, so a chunk that is repeated or out of place shows."""
    return "".join(f"{word} {number}\n" for number in range(1, lines + 1)).encode()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Mix:
    sites: Sequence[str]
    """The first is a `local` one."""
    mpi_sites: Sequence[str]
    """Those that can reach each other. With none, there is no MPI work."""
    mpi_program: tuple[str, ...]
    tree_program: tuple[str, ...]

    def plan(self, jobs: int, dice: random.Random) -> Iterator[Submission]:
        """Exactly so many jobs. Each kind comes once at the start, so that a short run has them all."""
        kinds = [kind for kind in _SHARES if kind != "mpi" or self.mpi_sites]
        first, number = list(kinds), 0
        while jobs:
            kind = first.pop(0) if first else dice.choices(kinds, [_SHARES[kind] for kind in kinds])[0]
            name = f"{kind[0]}{(number := number + 1)}"
            if len(members := self._jobs(kind, name, dice)) > jobs:
                kind, members = "sequential", self._jobs("sequential", name, dice)
            cancel_after = dice.uniform(0, 1.5) if dice.random() < 0.04 else None
            yield Submission(kind, name, members, cancel_after, dice.getrandbits(32))
            jobs -= len(members)

    def _jobs(self, kind: str, name: str, dice: random.Random) -> list[Job]:
        def usual(name: str) -> Job:
            seconds = dice.uniform(3, 8) if dice.random() < 0.05 else dice.choice([0, dice.random()])
            lines = dice.choices([_SMALL, _MEDIUM, _LARGE], [88, 10, 2])[0]
            return Job(name, seconds, lines, once=dice.random() < (0.1 if kind == "dag" else 0.4))

        if kind == "dag":
            return [
                replace(usual(name + node), parents=tuple(name + up for up in parents))
                for node, parents in _DIAMOND.items()
            ]
        if kind == "pipeline":
            names = [f"{name}n{number}" for number in range(dice.randint(8, 12))]
            return [Job(each, 0.01, parents=tuple(names[n - 1 : n]), only_prints=True) for n, each in enumerate(names)]
        if kind == "burst":  # Enough quick members for pilots to be sent ranges of them ahead.
            return [Job(f"{name}m{number}", 0.01) for number in range(dice.randint(50, 70))]
        if kind == "mpi":  # Three ranks fit in no one site.
            place = f"Requirements = member(other.Name, {jdl.literal(list(self.mpi_sites))});"
            needs = f'JobType = "MPI"; SubJobType = "mpich"; CPUNumber = 3; HoldRetryInterval = 2; {place}'
            return [replace(usual(name), ranks=3, program=self.mpi_program, attributes=needs)]
        if kind == "interactive":  # It takes a whole pilot, so it displaces whatever runs there.
            place = f'Requirements = other.Name == "{dice.choice(self.sites)}";'
            return [replace(usual(name), seconds=0.3, cpus=2, attributes=f"Interactive = true; CPUNumber = 2; {place}")]
        if kind == "command":
            job, named = usual(name), (MADE, RESULT, output_name(name, 0))
            sites = dice.choice([(), (self.sites[0],), (dice.choice(self.sites),)])
            outputs = dice.choice([(), named, (*named, INPUTS), ("*",)])
            program = (*self.tree_program, name, f"{job.seconds:.2f}")
            job = replace(job, seconds=0, once=False, program=program)
            return [replace(job, sites=sites, inputs=(INPUTS,), outputs=outputs)]
        if make := {"checkpoint": _checkpointing, "chain": _chain, "sweep": _sweep}.get(kind):
            return make(replace(usual(name), sites=dice.choice([(), (), (self.sites[0],)])), dice)
        inputs = dice.choices([0, _MEDIUM, 5 * _LARGE], [88, 10, 2])[0]
        yields = 'Preemption = "requeue";' if dice.random() < 0.2 else ""
        job = replace(usual(name), memory=dice.choices([0, 300, 2500], [85, 10, 5])[0])
        return [replace(job, unique=dice.random() < 0.04, input_lines=inputs, attributes=yields)]


def _checkpointing(job: Job, dice: random.Random) -> list[Job]:
    outputs = dice.choice([(), (output_name(job.name, 0), job.steps_name)])
    return [replace(job, steps=dice.randint(2, 4), outputs=outputs)]


def _chain(job: Job, dice: random.Random) -> list[Job]:
    """Both are submitted from one folder. The child names its parent's output, unless that is meant to fail."""
    job, fails = replace(job, once=False), dice.random() < 0.3
    output = output_name(name := f"{job.name}a", 0)
    parent = replace(job, name=name, fails=fails, program=("false",) * fails, outputs=dice.choice([(), (output,)]))
    child = replace(job, name=f"{job.name}b", parents=(name,), after_any=dice.random() < 0.4, sites=())
    return [parent, replace(child, inputs=() if fails else (output,))]


def _sweep(job: Job, dice: random.Random) -> list[Job]:
    """Each member writes an output with a name of its own, and one that all have."""
    names = tuple(f"{job.name}m{number}" for number in range(dice.randint(3, 6)))
    outputs = dice.choice([(), (), (RESULT, output_name(job.name + "m{}", 0))])
    job = replace(job, seconds=0.1 + min(job.seconds, 1), once=False, program=_WRITES_RESULT, outputs=outputs)
    job = replace(job, sweep=names, max_running=dice.choice([None, 1, 2]))
    return [replace(job, name=name) for name in names]
