"""A file of commands as lines of shell text, each of which must be able to run as a job of its own."""

import re
from collections.abc import Iterable, Iterator, Sequence

from muster.errors import InvalidJob
from muster.submission.table_text import excerpt

_DIRECTIVE = re.compile(r"#(SBATCH|PBS|BSUB|\$)\s+-")
_QUOTED = re.compile(
    r"""\\.|\$'[^'\\\n]*(?:\\.[^'\\\n]*)*'|'[^'\n]*'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|\#(?<=\s\#).*|\(\([^()\n]*\)\)"""
)
_SPANS_LINES = "is part of a command of several lines, but each line is a job; put it on one line, or in a script"
_SETS_UP = "would be a job of its own, and would not affect the other lines; give it with --setup"
_DETACHES = "would end at once, and what it started would be stopped; remove the &, since the lines run side by side"
# These see the lines without their quoted parts and comments, each after a newline. Every pattern begins with a
# fixed character, which `re` finds many times faster than it tries each place.
_FAULTS = [
    (re.compile(pattern), problem)
    for pattern, problem in (
        (r"\n(?:(?:for|while|until) (?!.*\bdone\b)|if (?!.*\bfi\b)|case (?!.*\besac\b))", _SPANS_LINES),
        (r"\n(?:(?:do|done|then|else|elif|fi|esac)[\s;]|[})|]|&&)", _SPANS_LINES),
        (r"\n(?<=[|({]\n)|\n(?<=&&\n)", _SPANS_LINES),
        (r"<<(?<!<<<)(?!<)(?!.*\)\))", _SPANS_LINES),
        (r"\n(?<=[^&]&\n)", _DETACHES),
        (r"\n(?:cd|export|set|(?:conda|mamba) activate|module (?:load|add|purge|use)) [^;&|\n]*;?\n", _SETS_UP),
        (r"\n(?:(?:source|\.) \S*(?:activate|rc|profile)|\w+=[^\s;&|`(]*);?\n", _SETS_UP),
    )
]


def commands(lines: Iterable[str], name: str) -> Iterator[tuple[int, str]]:
    """Each command, with the number of its first line."""
    begun, parts = 0, list[str]()
    for number, line in enumerate(lines, 1):
        command = line.strip()
        if not parts and (not command or command[0] == "#"):
            _refuse_directive(command, f"{name}:{number}")
        elif command.endswith("\\") and (len(command) - len(command.rstrip("\\"))) % 2:
            if line[-1] == "\\" or not command[-2:-1].strip():
                begun = begun if parts else number
                parts.append(line.rstrip()[:-1])
                continue
            yield begun if parts else number, "".join([*parts, line.rstrip(), " "]).lstrip()  # An escaped space.
            parts = []
        elif parts:
            if command := "".join([*parts, line]).strip():
                yield begun, command
            parts = []
        else:
            yield number, command
    if parts:
        raise InvalidJob(f"{name}:{begun}: the last command ends in a backslash; is the file complete?")


def _refuse_directive(comment: str, where: str) -> None:
    if found := _DIRECTIVE.match(comment):
        advice = "submit it without --commands" if found[1] == "SBATCH" else "give its needs as options instead"
        raise InvalidJob(f"{where}: #{found[1]} makes this a batch script, not a list of commands; {advice}")


def check(lines: Sequence[str], numbers: Sequence[int], name: str) -> None:
    """Refuse the first line that plainly cannot work by itself. This is no parser: the job's shell finds the rest."""
    whole = "\n".join(["", *lines, ""])
    bare = _QUOTED.sub("_", whole)
    faults = [
        (bare.count("\n", 0, found.start() + (found[0] != "\n")) - 1, problem)
        for pattern, problem in _FAULTS
        if (found := pattern.search(bare))
    ]
    if "'" in bare or '"' in bare:
        unclosed = (place for place, line in enumerate(bare.split("\n")[1:]) if "'" in line or '"' in line)
        # Quotes nest within a substitution, where they cannot be counted.
        plain = (place for place in unclosed if "$(" not in lines[place] and "`" not in lines[place])
        faults += [(place, "has a quote that is not closed; each command must be on one line") for place in plain]
    if faults:
        place, problem = min(faults)
        raise InvalidJob(f"{name}:{numbers[place]}: {excerpt(lines[place])} {problem}")
