"""The kinds of work that the user submits, each with what is expected of its programs."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jdl
from muster.states import State
from muster.submission.command import Command
from muster_testbed.simulation.checkpointing import AGAIN, STATE
from muster_testbed.simulation.folders import INPUT, Folder
from muster_testbed.simulation.programs import HANDED, MADE, RESULT

SITES = ("east", "west")
_BURST = 40
"""So many quick members are enough for a pilot to be sent a range of them."""


@dataclass(frozen=True)
class Expected:
    """What was asked of one program."""

    code: int
    once: bool
    parents: tuple[str, ...] = ()
    outputs: tuple[str, ...] = (RESULT,)


@dataclass(eq=False)
class Submission:
    source: str | Command
    programs: dict[str, Expected]
    """By what follows the job's id in theirs."""
    folder: Folder = field(init=False)
    delivers: bool = False
    """Its outputs are to come to its folder by themselves."""
    parent: "Submission | None" = None
    """The job that it is chained to."""
    id: str = ""
    cancelled: bool = False
    forced: bool = False
    fetched: bool = False
    state: State | None = None
    """How it ended, which its child's checks need even once it has been purged."""

    @property
    def command(self) -> Command | None:
        return self.source if isinstance(self.source, Command) else None

    def __str__(self) -> str:
        if isinstance(self.source, str):
            return self.source
        usual = vars(Command())
        return ", ".join(f"{name}={value!r}" for name, value in vars(self.source).items() if value != usual[name])

    @property
    def is_dag(self) -> bool:
        return any(each.parents for each in self.programs.values())

    @property
    def is_quick(self) -> bool:
        """Whether it is a burst or a pipeline."""
        return len(self.programs) >= _BURST or not self.has_files

    @property
    def has_files(self) -> bool:
        return any(each.outputs for each in self.programs.values())


class Mix:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance

    def any(self) -> Submission:
        kinds: dict[Callable[[], Submission], float] = {
            self._single: 6,
            self._large: 3,
            self._parallel: 3,
            self._interactive: 2,
            self._exclusive: 3,
            self._command: 3,
            self._dag: 1.5,
            self._sweep: 1.5,
            self._pipeline: 3,
            self._burst: 1.5,
            self._checkpointing: 4,
            self._giving: 1.5,
            self._command_sweep: 2.5,
            self._failing_sweep: 1,
        }
        return self._chance.choices(list(kinds), list(kinds.values()))[0]()

    def child_of(self, parent: Submission) -> Submission | None:
        """A job that writes a file for a child always has one, and any other now and then."""
        chance, gives = self._chance, parent.command is not None and "gives" in parent.command.argv
        if not gives and chance.random() < 0.92:
            return None
        child = chance.choice([self._plain_command, self._plain_command, self._giving, self._command_sweep])()
        assert child.command
        command = replace(child.command, inputs=[HANDED] if gives and chance.random() < 0.8 else [])
        source = replace(command, after=parent.id) if chance.random() < 0.6 else replace(command, after_any=parent.id)
        return Submission(source, child.programs, parent=parent)

    # In JDL.

    def _program(
        self,
        seconds: float,
        more: str = "",
        *options: str,
        code: int = 0,
        outputs: tuple[str, ...] = (RESULT,),
        odds_once: float = 0.4,
    ) -> tuple[str, Expected]:
        chance = self._chance
        once = chance.random() < odds_once
        words = ", ".join(f'"{each}"' for each in self._words(seconds, code, *options)[1:])
        text = f'Executable = "work"; Arguments = {{{words}}}; HoldRetryInterval = 5;'
        text += f"OutputSandbox = {jdl.literal(list(outputs))};" if outputs else ""
        text += "RetryCount = 0;" * once + f'InputSandbox = "{INPUT}";' * (chance.random() < 0.3)
        return text + more, Expected(code, once, outputs=outputs)

    def _words(self, seconds: float, code: int, *options: str) -> list[str]:
        return ["work", f"{seconds:.2f}", str(code), self._chance.choice(["100", "100", "9000"]), *options]

    def _job(self, more: str, *options: str, longest: float = 6) -> Submission:
        code = 3 * (self._chance.random() < 0.1)
        text, expected = self._program(self._chance.uniform(0.01, longest), more, *options, code=code)
        return Submission(text, {"": expected})

    def _single(self) -> Submission:
        preemption = self._chance.choice(["suspend", "requeue", "never"])
        return self._job(f'Preemption = "{preemption}"; CPUNumber = {self._chance.choice([1, 1, 2])};', longest=10)

    def _large(self) -> Submission:
        """Two of these may be too much for one pilot's memory."""
        memory = self._chance.choice([400, 700, 1000])
        more = f"Memory = {memory};", f"memory={memory}"
        return self._job(*more) if self._chance.random() < 0.5 else self._sweep(2, 4, more[1], more=more[0])

    def _parallel(self) -> Submission:
        urgent = "Interactive = true;" * (self._chance.random() < 0.2)
        ranks = self._chance.randint(2, 5)
        return self._job(f'JobType = "Parallel"; SubJobType = "plain"; CPUNumber = {ranks}; SameSite = false;{urgent}')

    def _interactive(self) -> Submission:
        return self._job("Interactive = true;", longest=1)

    def _exclusive(self) -> Submission:
        return self._job('UniqueResources = {"scanner"};', "scanner")

    def _dag(self) -> Submission:
        """Its nodes pass files on."""
        first = self._program(self._chance.uniform(0.01, 2), "", "gives", outputs=(RESULT, HANDED))
        second, third = (self._program(self._chance.uniform(0.01, 2)) for _ in range(2))
        return _graph([first, second, third], [[], [0], [0, 1]])

    def _pipeline(self) -> Submission:
        """Mostly a chain of quick nodes with no outputs, which a pilot can work through by itself."""
        chance, nodes = self._chance, []
        for _ in range(chance.randint(4, 14)):
            seconds, code = 1 if chance.random() < 0.07 else chance.uniform(0.01, 0.04), 3 * (chance.random() < 0.05)
            nodes.append(self._program(seconds, code=code, outputs=(), odds_once=0.07))
        parents = [
            chance.sample(range(n), min(n, 2)) if chance.random() < 0.15 else [n - 1] for n in range(1, len(nodes))
        ]
        return _graph(nodes, [[], *parents])

    def _burst(self) -> Submission:
        """Enough short jobs for pilots to be sent ranges of them ahead."""
        count, outputs = self._chance.randint(_BURST, 60), self._chance.choice([(), (RESULT,)])
        return self._sweep(0.02, count, outputs=outputs, odds_once=0.1)

    def _sweep(self, seconds: float = 1, count: int = 3, *options: str, more: str = "", **how: Any) -> Submission:
        text, expected = self._program(seconds, more, *options, "member=_PARAM_", **how)
        text = f'JobType = "Parametric"; Parameters = {count}; JobName = "_PARAM_"; {text}'
        return Submission(text, {f".{number}": expected for number in range(count)})

    # Commands.

    def _command(self) -> Submission:
        chance = self._chance
        words = self._words(chance.uniform(0.01, 6), 0, "tree")
        command = Command(words, inputs=chance.choice([[], [INPUT]]), outputs=chance.choice([[], [RESULT, MADE]]))
        return Submission(command, {"": Expected(0, once=False)})

    def _plain_command(self, code: int = 0, *options: str, outputs: tuple[str, ...] = (RESULT,)) -> Submission:
        words = self._words(self._chance.uniform(0.01, 6), code, *options)
        return Submission(Command(words, outputs=self._chance.choice([(), outputs])), {"": Expected(code, once=False)})

    def _giving(self) -> Submission:
        return self._plain_command(3 * (self._chance.random() < 0.3), "gives", outputs=(RESULT, HANDED))

    def _command_sweep(self, count: int = 0, *options: str) -> Submission:
        """In a long one, a member may have a fault of its own, for which no site is to blame."""
        chance = self._chance
        codes = [3 * (count > 0 and chance.random() < 0.15) for _ in range(count or chance.randint(2, 5))]
        once, words = chance.random() < 0.3, self._words(chance.uniform(0.01, 2), 0, *options)
        command = Command(
            [*words[:2], "{}", *words[3:]] if any(codes) else words,
            each=codes if any(codes) else None,
            array=None if any(codes) else range(len(codes)),
            max_running=chance.choice([None, 4] if count else [None, 1, 2]),
            outputs=chance.choice([[], [], [RESULT]]),
            set={"RetryCount": 0} if once else {},
        )
        return Submission(command, {f".{number}": Expected(code, once) for number, code in enumerate(codes)})

    def _failing_sweep(self) -> Submission:
        chance = self._chance
        count, option = chance.randint(10, 16), f"fails={chance.choice(SITES)}"
        return self._sweep(2, count, option) if chance.random() < 0.3 else self._command_sweep(count, option)

    def _checkpointing(self) -> Submission:
        """Longer than some pilots, or in several steps, or both."""
        chance = self._chance
        saves, step = f"saves={chance.uniform(0.01, 2):.2f}", f"step={chance.uniform(2, 8):.2f}"
        options = chance.choice([[saves], [saves], [step], [saves, step]])
        seconds = chance.uniform(5, 20) if step in options else chance.uniform(20, 60)
        if chance.random() < 0.4:
            more = f'CheckpointFiles = "{STATE}";' + f"CheckpointExitCode = {AGAIN};" * (step in options)
            text, expected = self._program(seconds, more, *options)
            return Submission(text, {"": expected})
        command = Command(
            self._words(seconds, 0, "tree", *options),
            outputs=chance.choice([[], [RESULT, MADE]]),
            checkpoint=STATE,
            set={"CheckpointExitCode": AGAIN} if step in options else {},
        )
        return Submission(command, {"": Expected(0, once=False)})


def _graph(nodes: list[tuple[str, Expected]], parents: list[list[int]]) -> Submission:
    described = " ".join(f"n{place} = [description = [{text}]];" for place, (text, _) in enumerate(nodes))
    edges = ", ".join(f"{{n{parent}, n{child}}}" for child, some in enumerate(parents) for parent in some)
    programs = {
        f".n{place}": replace(expected, parents=tuple(f".n{parent}" for parent in parents[place]))
        for place, (_, expected) in enumerate(nodes)
    }
    return Submission(f'Type = "DAG"; Nodes = [{described}]; Dependencies = {{{edges}}};', programs)
