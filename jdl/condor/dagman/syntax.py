"""The commands of a DAGMan file, as words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jdl.condor.lines import CURLY_QUOTES, Block, Line, Lines
from jdl.errors import JDLError, quoted

_WORD = re.compile(r'\s*+(?:"([^"]*+)"(?!\S)|([^\s#]\S*+))')
_OPENER = re.compile(r"(?<!\s)\s*+\{$|(?<!\s)\s++(?:\{(?=\s)|@=(\w++))")
_VARIABLE = re.compile(r'\s*+(\+?[\w.]++)\s*+=\s*+(?:"((?>(?:[^"\\]++|\\.)*))"|([^\s"]++)(?!\S))')
_DESCRIBED = ("JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER", "SUBMIT_DESCRIPTION")

USAGE = {
    "JOB": "name file [DIR folder] [NOOP] [DONE]",
    "NODE": "name file [DIR folder] [NOOP] [DONE]",
    "FINAL": "name file [DIR folder] [NOOP]",
    "SUBDAG": "EXTERNAL name file [DIR folder] [NOOP] [DONE]",
    "SPLICE": "name file [DIR folder]",
    "SUBMIT_DESCRIPTION": "name { ... }, with each brace ending a line",
    "INCLUDE": "file",
    "PARENT": "node... CHILD node...",
    "SCRIPT": "[DEFER code seconds] [DEBUG file STDOUT|STDERR|ALL] PRE|POST node program [argument...]",
    "RETRY": "node count [UNLESS-EXIT code]",
    "VARS": 'node [PREPEND|APPEND] name="value"...',
    "PRIORITY": "node number",
    "CATEGORY": "node category",
    "MAXJOBS": "category count",
    "ABORT_DAG_ON": "node code [RETURN code]",
    "PRE_SKIP": "node code",
    "DONE": "node",
    "ENV": "GET name..., or ENV SET name=value;name=value",
    "CONFIG": "file",
}


def keyword(word: str) -> str:
    return word.upper().replace("-", "_")


class Command(NamedTuple):
    keyword: str
    line: Line
    text: str
    """What follows the keyword."""
    inline: Block | None = None
    """The submit description that it holds."""


def commands(block: Block) -> Iterator[Command]:
    lines = Lines(block)
    for line in lines:
        first, text = [*line.text.split(None, 1), "", ""][:2]
        if keyword(first) in _DESCRIBED and (opener := _OPENER.search(text)):
            inline, after = lines.until(f"@{opener[1]}" if opener[1] else "}", line)
            yield Command(keyword(first), line, f"{text[: opener.start()]} {text[opener.end() :]} {after}", inline)
        elif first:
            yield Command(keyword(first), line, text)


class Words:
    """What is left to read of one command."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.line = command.line
        self._text = command.text
        self._at = 0

    def __bool__(self) -> bool:
        return _WORD.match(self._text, self._at) is not None

    def __iter__(self) -> Iterator[str]:
        while self:
            yield self.take("")

    def take(self, what: str) -> str:
        found = _WORD.match(self._text, self._at)
        if not found or found[1] == "":
            raise self.misuse(f"{what or 'a word'} is missing")
        self._at = found.end()
        word: str = found[1] or found[2]
        if CURLY_QUOTES.match(word):
            raise self._curly()
        return word

    def accept(self, *options: str) -> str:
        """Take the next word if it is one of these keywords."""
        found = _WORD.match(self._text, self._at)
        if not (found and found[2] and keyword(found[2]) in options):
            return ""
        self._at = found.end()
        return keyword(found[2])

    def integer(self, what: str, least: int, most: int) -> int:
        word = self.take(what)
        if not (re.fullmatch(r"[-+]?[0-9]{1,18}", word) and least <= int(word) <= most):
            raise self.misuse(f"{what} must be a whole number from {least:,} to {most:,}, not {quoted(word)}")
        return int(word)

    def rest(self) -> str:
        text, self._at = self._text[self._at :], len(self._text)
        return text.strip()

    def variables(self) -> Iterator[tuple[str, str]]:
        if not self:
            raise self.misuse("a variable is missing")
        while self:
            found = _VARIABLE.match(self._text, self._at)
            if not found:
                raise self.misuse(f"{quoted(self.rest())} sets no variable")
            if found[3] and CURLY_QUOTES.match(found[3]):
                raise self._curly()
            self._at = found.end()
            yield found[1], found[3] or re.sub(r'\\(["\\])', r"\1", found[2])

    def end(self) -> None:
        if self:
            raise self.misuse(f"{quoted(self.take(''))} is not expected here")

    def misuse(self, fault: str) -> JDLError:
        return self.line.error(f"{fault}; write {self.line.text.split()[0].upper()} {USAGE[self.command.keyword]}")

    def _curly(self) -> JDLError:
        return self.line.error('this line has curly quotes; use straight ones: "')
