"""The command line of `srun`, and the variables that stand for its options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from jss.pilot.steps.job import Refusal

# A name ends in `=` if it takes a value, and in `?` if it may have one attached.
_HONOURED = (
    "chdir= cpus-per-task= distribution= error= exact exclude= exclusive? export= gpus= gpus-per-node= gpus-per-task="
    " gres= help immediate? input= job-name= jobid= kill-on-bad-exit? label mem= mem-per-cpu= mpi= nodelist= nodes="
    " ntasks= ntasks-per-node= open-mode= output= overcommit overlap pty relative= time= unbuffered usage version wait="
)
_IGNORED = (
    # Within a job, Slurm's srun ignores these too.
    "account= begin= comment= constraint= contiguous dependency= licenses= mail-type= mail-user= mincpus= nice?"
    " oversubscribe partition= qos= reservation= time-min= tmp= wckey="
    # These tune a step or report on it, and leave its result as it is.
    " accel-bind= acctg-freq= cores-per-socket= cpu-bind= cpu-freq= disable-status external-launcher gpu-bind="
    " gpu-freq= gres-flags= hint= mem-bind= no-kill? ntasks-per-core= ntasks-per-socket= preserve-env profile="
    " propagate? quiet quit-on-interrupt slurmd-debug= sockets-per-node= threads-per-core= tres-bind= verbose whole"
)
_TAKES = {word.rstrip("=?"): word[-1] for word in f"{_HONOURED} {_IGNORED}".split()}
_LETTERS = {
    pair[0]: pair[2:]
    for pair in (  # noqa: SIM905
        "A:account C:constraint c:cpus-per-task D:chdir d:dependency E:preserve-env e:error G:gpus h:help I:immediate"
        " i:input J:job-name K:kill-on-bad-exit k:no-kill L:licenses l:label m:distribution N:nodes n:ntasks"
        " O:overcommit o:output p:partition Q:quiet q:qos r:relative s:oversubscribe t:time u:unbuffered V:version"
        " v:verbose W:wait w:nodelist X:disable-status x:exclude"
    ).split()
}
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind", "mem_bind": "mem-bind"}
_VARIABLES = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXACT": "exact",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OVERLAP": "overlap",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SRUN_EXPORT_ENV": "export",
}
_SECONDS = {(False, 1): (60,), (False, 2): (60, 1), (False, 3): (3600, 60, 1)}
_DAY_FIRST = (86400, 3600, 60, 1)

HELP = f"""\
Usage: srun [OPTION...] PROGRAM [ARGUMENT...]
This is Muster's srun, which starts tasks on the slots of the job that calls it.
These options mean what they do in Slurm: {", ".join(f"--{word.rstrip('=?')}" for word in _HONOURED.split())}.
"""


class Options(dict[str, str]):
    """The options that were given, by their long names."""

    def __init__(self, words: list[str], environment: Mapping[str, str]) -> None:
        super().__init__({name: environment[each] for each, name in _VARIABLES.items() if environment.get(each)})
        self.argv = list(words)
        while self.argv and self.argv[0].startswith("-") and (word := self.argv.pop(0)) != "--":
            if word.startswith("--"):
                self._read_long(*word[2:].partition("="))
            else:
                self._read_letters(word[1:])
        if ":" in self.argv:
            raise Refusal("a step of Muster's has one program, so `:` cannot be used; start several with mpirun")

    def _read_long(self, spelling: str, equals: str, value: str) -> None:
        spelling = _ALIASES.get(spelling, spelling)
        names = [spelling] if spelling in _TAKES else [name for name in _TAKES if name.startswith(spelling)]
        if len(names) != 1:
            raise _unknown(f"--{spelling}")
        if equals and _TAKES[names[0]] not in "=?":
            raise Refusal(f"--{names[0]} takes no value")
        self._set(names[0], value if equals else None)

    def _read_letters(self, letters: str) -> None:
        if not (name := _LETTERS.get(letters[:1])):
            raise _unknown(f"-{letters[:1]}")
        takes_value = _TAKES[name] in "=?"
        self._set(name, letters[1:] or None if takes_value else None)
        if letters[1:] and not takes_value:
            self._read_letters(letters[1:])

    def _set(self, name: str, value: str | None) -> None:
        if value is None and _TAKES[name] == "=":
            if not self.argv:
                raise Refusal(f"--{name} needs a value")
            value = self.argv.pop(0)
        self[name] = value or ""

    def _match(self, name: str, pattern: str, example: str) -> re.Match[str] | None:
        found = re.fullmatch(pattern, self.get(name, ""))
        if name in self and not found:
            raise Refusal(f'--{name} cannot be "{self[name]}"; write {example}')
        return found if name in self else None

    def count(self, name: str) -> int:
        """0 if the option was not given."""
        found = self._match(name, r"\+?0*([1-9][0-9]{0,8})", "a number above 0")
        return int(found[1]) if found else 0

    def number(self, name: str) -> int:
        found = self._match(name, "[0-9]{0,9}", "a number")
        return int(found[0] or 1) if found else 0

    def nodes(self) -> tuple[int, int] | None:
        """The least and the most."""
        found = self._match("nodes", "([1-9][0-9]{0,8})(?:-([1-9][0-9]{0,8}))?", "a number above 0, or a range")
        return (int(found[1]), int(found[2] or found[1])) if found else None

    def gpus(self, name: str) -> int | None:
        pattern = (
            r"none|(?:gres[:/])?gpu(?::\D[^:,]*)?(?::([0-9]{1,9}))?" if name == "gres" else r"(?:.*:)?([0-9]{1,9})"
        )
        found = self._match(name, pattern, "gpu:NUMBER" if name == "gres" else "a number")
        return (0 if found[0] == "none" else int(found[1] or 1)) if found else None

    def megabytes(self, name: str) -> int:
        found = self._match(name, "(?i)([0-9]{1,15})(?:([KMGT])i?B?)?", "a size such as 500M or 2G")
        return math.ceil(int(found[1]) * 1024 ** ("KMGT".index((found[2] or "M").upper()) - 1)) if found else 0

    def time_limit(self) -> int:
        """In seconds; 0 for none."""
        pattern = r"(?i)(?:[0-9]{1,9}-)?[0-9]{1,9}(?::[0-9]{1,9}){0,2}|(-1|unlimited|infinite)"
        if not (found := self._match("time", pattern, "minutes, or DAYS-HOURS:MINUTES:SECONDS")) or found[1]:
            return 0
        numbers = [int(each) for each in re.split("[-:]", found[0])]
        units = _SECONDS.get(("-" in found[0], len(numbers)), _DAY_FIRST)
        return 60 * math.ceil(sum(number * unit for number, unit in zip(numbers, units)) / 60)

    def hosts(self, name: str) -> list[str]:
        """The names in a list such as `a,n[01-03,7]`, or in the file that the option names."""
        text = self.get(name, "")
        if "/" in text:
            with open(text, encoding="utf-8", errors="replace") as file:
                text = file.read()
        return [host for each in re.findall(r"(?:[^\s,\[]|\[[^\]]*\]?)+", text) for host in _expanded(each)]


def _unknown(option: str) -> Refusal:
    return Refusal(f"{option} cannot be used in a job of Muster's; `srun --help` lists the options that can")


def _expanded(name: str) -> list[str]:
    if not (found := re.fullmatch(r"(.*?)\[([0-9]{1,6}(?:[-,][0-9]{1,6})*)\](.*)", name)):
        return [name]
    ranges = (each.split("-") for each in found[2].split(","))
    numbers = (str(each).zfill(len(ends[0])) for ends in ranges for each in range(int(ends[0]), int(ends[-1]) + 1))
    return [f"{found[1]}{number}{rest}" for number in numbers for rest in _expanded(found[3])]
