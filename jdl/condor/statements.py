"""Steps through a submit description: its assignments, conditionals and includes, up to each `queue`."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from jdl import disk
from jdl.classad.parser import MAX_CHARACTERS
from jdl.condor.commands import command_of
from jdl.condor.functions import value_of
from jdl.condor.lines import Block, Line, Lines, descend, load, refusal
from jdl.condor.macros import Definition, Macros, key_of
from jdl.condor.queues import Queue, read_queue
from jdl.errors import quoted, suggestion
from jdl.glite.converters import InvalidValue

MAX_INCLUDES: Final = 1000
VERSION: Final = (25, 0, 0)
"""The release of HTCondor that `if version` compares with."""

_ASSIGNMENT = re.compile(r"(\+?[\w.]++)\s*+(@?)=\s*+(.*)")
_STATEMENT = re.compile(r"([A-Za-z]*+)\s*+(.*)")
_VERSION = re.compile(r"version\s*+([<>=!]=|[<>])\s*+([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_FREE_TEXT = ("arguments", "environment", "shell", "batch_name", "description")
_BEFORE_COMMENT = re.compile(r"""(?>(?:[^"'#]++|"[^"]*+"|'[^']*+'|(?<=\S)#)*)(?=#)""")
_WORDS = {"yes": True, "no": False, "": False}


@dataclass(slots=True)
class _Branch:
    opening: Line
    taken: bool
    settled: bool
    """No later branch of this `if` can be taken."""
    is_last: bool = False


class Statements:
    def __init__(self, macros: Macros, folder: Path) -> None:
        self.unqueued: list[Line] = []
        """The assignments since the last `queue`."""
        self._macros = macros
        self._folder = folder
        self._includes = self._included_characters = 0

    def queues(self, block: Block, within: tuple[Path, ...]) -> Iterator[tuple[Queue, Line]]:
        """Each `queue` statement, given while the macros are as it finds them."""
        branches: list[_Branch] = []
        lines = Lines(block)
        for line in lines:
            active = not branches or branches[-1].taken
            if assignment := _ASSIGNMENT.fullmatch(line.text):
                name, is_block, value = assignment.groups()
                if is_block:
                    body = lines.until(f"@{value}", line)[0].text.strip()
                    value = "\n".join(each for each in map(str.strip, body.split("\n")) if not each.startswith("#"))
                if active:
                    self._macros.define(
                        Definition(name, value if is_block else self._without_comment(name, value, line), line)
                    )
                    self.unqueued.append(line)
                continue
            word, rest = _STATEMENT.findall(line.text)[0]
            word = word.lower()
            if word in ("if", "elif", "else", "endif"):
                self._branch(word, rest, line, branches)
            elif word == "queue":
                rest = _uncommented(rest)
                listed, after = lines.until(")", line) if rest.count("(") > rest.count(")") else (None, "")
                if after and not after.startswith("#"):
                    raise line.error(f"{quoted(after)} follows the end of this list; remove it")
                if active:
                    self.unqueued.clear()
                    yield read_queue(self._macros.expand(rest, line), listed, line, self._folder), line
            elif active and word == "include" and ":" in rest:
                yield from self._include(rest, line, within)
            elif active:
                self._other(word, rest, line)
        if branches:
            raise branches[-1].opening.error('this "if" is never closed; add "endif"')

    def _without_comment(self, name: str, value: str, line: Line) -> str:
        """HTCondor has no comments after a value, but people write them. Only free text could be meant to hold one."""
        key, short = key_of(name), _uncommented(value)
        command = command_of(key)
        if key.startswith("my.") or (command and command not in _FREE_TEXT):
            return short
        if short and short != value and command != "shell":
            message = f'{name} keeps what follows "#", as in HTCondor; put a comment on a line of its own'
            self._macros.warnings[line.warning(message)] = None
        return value

    def _branch(self, word: str, condition: str, line: Line, branches: list[_Branch]) -> None:
        if word == "else" and (further := re.match(r"if\b\s*", condition, re.IGNORECASE)):
            word, condition = "elif", condition[further.end() :]
        if word == "if":
            branches.append(_Branch(line, False, settled=bool(branches) and not branches[-1].taken))
        elif not branches or (branches[-1].is_last and word != "endif"):
            raise line.error(f'this "{word}" belongs to no "if"; remove it')
        if word in ("else", "endif") and condition and not condition.startswith("#"):
            raise line.error(f'nothing may follow "{word}" on its line; begin a new one')
        if word == "endif":
            branches.pop()
            return
        branch = branches[-1]
        branch.is_last = word == "else"
        branch.taken = not branch.settled and (branch.is_last or self._holds(condition, line))
        branch.settled |= branch.taken

    def _holds(self, condition: str, line: Line) -> bool:
        negated = re.match(r"!\s*+(?=defined|version|\$|\w+$)", condition, re.IGNORECASE)
        condition = condition[negated.end() :] if negated else condition
        if defined := re.match(r"defined(?:\s+|$)", condition, re.IGNORECASE):
            subject = condition[defined.end() :]
            if "$" in subject:
                return bool(self._macros.expand(subject, line)) != bool(negated)
            self._macros.used.add(key_of(subject))
            definition = self._macros.get(key_of(subject))
            return bool(definition and definition.value) != bool(negated)
        text = self._macros.expand(condition, line).strip()
        if version := _VERSION.fullmatch(text):
            wanted = tuple(map(int, version[2].split(".")))
            return bool(_COMPARISONS[version[1]](VERSION[: len(wanted)], wanted)) != bool(negated)
        try:
            value = _WORDS[text.lower()] if text.lower() in _WORDS else value_of(text)
        except InvalidValue:
            value = text
        if not isinstance(value, int | float):
            raise line.error(f'the condition {quoted(text)} is neither true nor false; write one such as "defined X"')
        return bool(value) != bool(negated)

    def _include(self, rest: str, line: Line, within: tuple[Path, ...]) -> Iterator[tuple[Queue, Line]]:
        options, _, name = rest.partition(":")
        options, name = options.strip().lower(), self._macros.expand(name, line).strip()
        if "command" in options or name.endswith("|"):
            raise line.error(refusal("including the output of a command", "write it to a file, and include that"))
        if options not in ("", "ifexist"):
            raise line.error(f'include has no option {quoted(options)}; write "include : FILE"')
        path = self._folder / name
        if options and not disk.exists(path):
            return
        block = load(path, line)
        self._includes += 1
        self._included_characters += block.end
        if self._includes > MAX_INCLUDES or self._included_characters > MAX_CHARACTERS:
            raise line.error(
                f"a description may include {MAX_INCLUDES:,} files, of {MAX_CHARACTERS:,} characters in all"
            )
        yield from self.queues(block, descend(within, path, line))

    def _other(self, word: str, rest: str, line: Line) -> None:
        if word in ("error", "warning") and rest.startswith(":"):
            message = f"the description says: {quoted(self._macros.expand(rest[1:], line).strip())}"
            if word == "error":
                raise line.error(message)
            self._macros.warnings[line.warning(message)] = None
        elif word == "use" and ":" in rest:
            raise line.error(refusal('a template of a pool ("use")', "write out the commands that it stands for"))
        else:
            advice = suggestion(word, ("queue", "include", "endif")) or '; write "name = value", or "queue"'
            raise line.error(f"{quoted(line.text)} is not a submit command{advice}")


def _uncommented(text: str) -> str:
    return found[0].rstrip() if (found := _BEFORE_COMMENT.match(text)) else text
