"""A submit description's macros. Every command is one, and is expanded only when a job is queued."""

import re
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from jdl.condor import derived_columns, functions, site_values
from jdl.condor.lines import NOT_TEXT, Line
from jdl.errors import JDLError, quoted, suggestion
from jdl.glite.converters import InvalidValue

MAX_DEPTH: Final = 50
MAX_EXPANSION: Final = 2**22
"""The characters that expanding the macros of one job may go through."""
MAX_FILE_EXPANSION: Final = 2**29

_REFERENCE_COST = 100
_LOOKUP_COST = 10
_OPENING = re.compile(r"\$(\$|[A-Za-z_]*+)\(")
_PARENTHESIS = re.compile(r"[()]")
_NAME = re.compile(r"\+?[\w.]+")


class Definition(NamedTuple):
    name: str
    value: str
    line: Line | None = None
    """None if the macro does not come from the file."""


def key_of(name: str) -> str:
    return f"my.{name[1:].lower()}" if name.startswith("+") else name.lower()


class Macros:
    def __init__(self, defaults: Mapping[str, str], overrides: Mapping[str, str], scope: functions.Scope) -> None:
        self.scope = scope
        self.used: set[str] = set()
        self.warnings: dict[str, None] = {}
        self._defined: dict[str, Definition] = {}
        self._overrides = {key_of(name): Definition(name, value) for name, value in overrides.items()}
        self._live: dict[str, Definition] = {}
        self._is_shell_text = False
        self._spent = self._spent_before_job = 0
        for name, value in defaults.items():
            self.define(Definition(name, value))

    def define(self, definition: Definition) -> None:
        self._defined[key_of(definition.name)] = self._with_earlier_value(definition)

    def begin_job(self, variables: Mapping[str, str]) -> None:
        """Set what a `queue` statement varies."""
        self._live = {key_of(name): Definition(name, value) for name, value in variables.items()}
        self._spent += _LOOKUP_COST * len(self._defined)  # Each is looked at, in case it is a command.
        self._spent_before_job = self._spent

    def get(self, key: str) -> Definition | None:
        if key in self._live:
            return self._live[key]
        return self._with_earlier_value(self._overrides[key]) if key in self._overrides else self._defined.get(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._defined | self._overrides | self._live)

    def expand(self, text: str, line: Line, is_shell_text: bool = False) -> str:
        """The text with its macros expanded. Errors and warnings name `line`."""
        self._is_shell_text = is_shell_text
        expanded = self._expand(text, line, ())
        if NOT_TEXT.search(expanded):
            raise line.error("a macro here gives something that is not valid text; use UTF-8")
        return expanded

    def _with_earlier_value(self, definition: Definition) -> Definition:
        """A macro's own name in its value means the value that it had before."""
        if "$(" not in definition.value:
            return definition
        key, line, done = key_of(definition.name), definition.line or self.scope.start, 0
        parts: list[str] = []
        earlier = self._defined[key].value if key in self._defined else ""
        for found in re.finditer(r"(?<!\$)\$\(([\w.+]++)(?::([^()]*+))?\)", definition.value):
            if key_of(found[1]) == key:
                parts += definition.value[done : found.start()], earlier or found[2] or ""
                done = found.end()
                self._spend(len(earlier) // 64, line)  # Copying is cheap, beside expanding.
                if len(parts) // 2 * len(earlier) > MAX_EXPANSION:
                    raise self._too_much(line)
        return definition._replace(value="".join(parts) + definition.value[done:])

    def _expand(self, text: str, line: Line, under_way: tuple[str, ...]) -> str:
        self._spend(len(text) + _REFERENCE_COST, line)
        if "$" not in text:
            return text
        if len(under_way) > MAX_DEPTH:
            raise line.error(f"macros may be nested {MAX_DEPTH} deep; write some of them out")
        parts: list[str] = []
        done = 0
        while opening := _OPENING.search(text, done):
            end = _closing(text, opening.end())
            kind, body, value = opening[1], text[opening.end() : end - 1], None
            if end:
                value = self._call(kind, body, line, under_way) if kind else self._reference(body, line, under_way)
            if value is None:  # It only looks like a macro, as a shell's $(ls -l) does.
                end, value = opening.end(), opening[0]
            self._spend(len(body) + len(value) + _REFERENCE_COST, line)
            parts += text[done : opening.start()], value
            done = end
        return "".join(parts) + text[done:]

    def _reference(self, body: str, line: Line, under_way: tuple[str, ...]) -> str | None:
        name, has_default, default = body.partition(":")
        if "$" in name:
            name = self._expand(name, line, (*under_way, ""))
        if not _NAME.fullmatch(name):
            return None
        value = self._value(name, line, under_way)
        if has_default and not value:
            return self._expand(default, line, (*under_way, ""))
        if value is None and (self._is_shell_text or not self._live.keys().isdisjoint(under_way)):
            # HTCondor would drop it, and run `cd $(pwd)/x` as `cd /x`.
            place = "this shell text" if self._is_shell_text else "an item of the queue statement"
            advice = f"for a shell's command write $(DOLLAR)({name}), and for a macro that may be empty $({name}:)"
            raise line.error(f"{place} has {quoted(f'$({name})')}, and no macro has that name; {advice}")
        if name == "hostname" and self._is_shell_text:
            message = "$(hostname) is the submitter's host; for the job's own write $(DOLLAR)(hostname)"
            self.warnings[line.warning(message)] = None
        if value is None and len(self.warnings) < 100:
            self.warnings[line.warning(f"the macro {quoted(name)} is not defined, and so is empty")] = None
        return value or ""

    def _value(self, name: str, line: Line, under_way: tuple[str, ...]) -> str | None:
        key = key_of(name)
        self.used.add(key)
        if key in under_way:
            cycle = " -> ".join(filter(None, (*under_way[under_way.index(key) :], key)))
            raise line.error(f"macros refer to each other without end: {cycle}; write one of them out")
        definition = self.get(key)
        return self._expand(definition.value, line, (*under_way, key)) if definition else None

    def _call(self, kind: str, body: str, line: Line, under_way: tuple[str, ...]) -> str | None:
        function = functions.find(kind)
        if not function:
            if advice := kind.isupper() and suggestion(kind, functions.NAMES):
                self.warnings[line.warning(f"${kind}() is no function, and is left as it is{advice}")] = None
            return None
        inner = (*under_way, "")
        text = self._expand(body, line, inner)
        self._spend(10 * (len(text) + _REFERENCE_COST), line)
        try:
            call = functions.Call(kind, text, lambda name: self._value(name, line, inner), self.scope)
            value = derived_columns.apply(function, call)
        except functions.NeedsMachine:
            return site_values.placeholder(text, self.scope.site_values, line)
        except InvalidValue as unfit:
            raise line.error(f"{quoted(f'${kind}({body})')} {unfit}") from None
        if kind.upper() == "ENV" and value == functions.UNSET and len(self.warnings) < 100:
            self.warnings[line.warning(f"your variable {quoted(text)} is not set, and so is {quoted(value)}")] = None
        return value

    def _spend(self, amount: int, line: Line) -> None:
        self._spent += amount
        if self._spent - self._spent_before_job > MAX_EXPANSION or self._spent > MAX_FILE_EXPANSION:
            raise self._too_much(line)

    @staticmethod
    def _too_much(line: Line) -> JDLError:
        limits = f"{MAX_EXPANSION:,} characters for a job and {MAX_FILE_EXPANSION:,} for a file"
        return line.error(f"the macros expand too far: the limits are {limits}; put long data in an input file")


def _closing(text: str, start: int) -> int:
    """The offset after the parenthesis that closes the one before `start`; 0 if none does."""
    depth = 1
    for found in _PARENTHESIS.finditer(text, start):
        depth += 1 if found[0] == "(" else -1
        if not depth:
            return found.end()
    return 0
