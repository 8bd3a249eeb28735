"""A DAGMan node while its file is being read, and the commands that set its properties."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from jdl.condor.dagman.syntax import Words
from jdl.condor.lines import Block, Line, refusal
from jdl.condor.macros import key_of
from jdl.groups import Script

_CODES = -(2**31), 2**31 - 1
_UNFILLED = ("$EXIT_CODES", "$EXIT_CODE_COUNTS", "$QUEUED_COUNT", "$FUTILE_COUNT")
_OWN_NAME = re.compile(r"\$\(DAG_NODE_NAME\)", re.IGNORECASE)
_JOB = re.compile(r"\$\(JOB\)", re.IGNORECASE)


class Variable(NamedTuple):
    name: str
    value: str
    overrides: bool
    """The variable wins over what the node's description says."""


@dataclass(slots=True)
class NodeDraft:
    key: str
    line: Line
    folder: str
    file: str = ""
    inline: Block | None = None
    noop: bool = False
    fields: dict[str, Any] = field(default_factory=dict)
    """The fields of its `Node`."""
    variables: dict[str, Variable] = field(default_factory=dict)

    def macros(self, overriding: bool, sets_job: bool) -> dict[str, str]:
        """`$(JOB)` is the node's name, unless a variable or its description (`sets_job`) gives that name a value."""
        job = _JOB.sub(lambda _: self.key, self.variables["job"].value) if "job" in self.variables else self.key
        values = {
            name: job if key == "job" else value if sets_job else _JOB.sub(lambda _: job, value)
            for key, (name, value, overrides) in self.variables.items()
            if overrides == overriding
        }
        return {name: _OWN_NAME.sub(lambda _: self.key, value) for name, value in values.items()}


class Change(NamedTuple):
    """What one command does to the node that it names."""

    node: str
    fields: dict[str, Any] = {}  # noqa: RUF012
    variables: dict[str, Variable] = {}  # noqa: RUF012
    warning: str = ""


def _script(words: Words) -> Change:
    options: dict[str, Any] = {}
    while option := words.accept("DEFER", "DEBUG"):
        if option == "DEFER":
            options["defer_code"] = words.integer("the exit code", *_CODES)
            options["defer_seconds"] = float(words.integer("the pause", 0, 10**9))
        else:
            options["log"] = words.take("the file")
            if not words.accept("STDOUT", "STDERR", "ALL"):
                raise words.misuse("DEBUG must say which output to keep")
    if not (kind := words.accept("PRE", "POST", "HOLD")):
        raise words.misuse("PRE or POST is missing")
    node, program, arguments = words.take("the node"), words.take("the program"), words.rest()
    if kind == "HOLD":
        return Change(node, warning="SCRIPT HOLD is not honoured by this version of Muster; the script never runs")
    for word in arguments.split():
        if word.upper() in _UNFILLED:
            raise words.line.error(refusal(f"the script argument {word}", "use $RETURN, $DONE_COUNT or $FAILED_COUNT"))
    warning = "a script's arguments are split at every space, and keep their quotes" if '"' in arguments else ""
    return Change(node, {kind.lower(): Script((program, *arguments.split()), **options)}, warning=warning)


def _retry(words: Words) -> Change:
    node, count = words.take("the node"), words.integer("the count", 0, _CODES[1])
    code = words.integer("the exit code", *_CODES) if words.accept("UNLESS_EXIT") else None
    return Change(node, {"retries": count, "unless_exit": code})


def _abort(words: Words) -> Change:
    node, code = words.take("the node"), words.integer("the exit code", *_CODES)
    result = words.integer("the code to return", 0, 255) if words.accept("RETURN") else None
    return Change(node, {"abort_on": code, "abort_return": result})


def _variables(words: Words) -> Change:
    node, overrides = words.take("the node"), words.accept("PREPEND", "APPEND") == "APPEND"
    variables = {key_of(name): Variable(name, value, overrides) for name, value in words.variables()}
    # The likes of RETRY="$(RETRY)" say nothing, and would hide the value that they ask for.
    return Change(node, variables={k: v for k, v in variables.items() if v.value.lower() != f"$({k})" or k == "job"})


def _priority(words: Words) -> Change:
    node, priority = words.take("the node"), words.integer("the priority", *_CODES)
    kept = max(-1_000_000, min(priority, 1_000_000))
    return Change(node, {"priority": kept}, warning=f"this priority counts as {kept:,}" if kept != priority else "")


CHANGES: Final[dict[str, Callable[[Words], Change]]] = {
    "SCRIPT": _script,
    "RETRY": _retry,
    "ABORT_DAG_ON": _abort,
    "VARS": _variables,
    "PRIORITY": _priority,
    "CATEGORY": lambda words: Change(words.take("the node"), {"category": words.take("the category")}),
    "PRE_SKIP": lambda words: Change(words.take("the node"), {"pre_skip": words.integer("the exit code", 1, 255)}),
    "DONE": lambda words: Change(words.take("the node"), {"done": True}),
}
