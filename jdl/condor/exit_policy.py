"""What a submit description says of a job's end: whether to run it again, and what counts as its last run."""

import signal
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jdl.classad.evaluator import ClassAd
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import Expression, references
from jdl.classad.values import Value
from jdl.condor.commands import Commands
from jdl.condor.functions import value_of
from jdl.condor.lines import refusal
from jdl.glite import converters

_DEFAULT_RETRIES = 2
"""HTCondor's default for a job that has `retry_until` and no `max_retries`."""
_FAILURES = (*range(1, 256), *(-number for number in range(1, signal.NSIG)))
_EXIT_ATTRIBUTES = {"exitcode", "exitbysignal", "exitsignal", "exitstatus"}
_AFTER_SUCCESS = {"on_exit_remove": True, "on_exit_hold": False}


def exit_policy(commands: Commands, attributes: Mapping[str, str]) -> dict[str, Any]:
    """The job's fields for retries. A job that exits with 0 is done, so a policy that may say otherwise is refused."""
    conditions = {name: text for name in ("retry_until", *_AFTER_SUCCESS) if (text := _condition(commands, name))}
    read = {name for text in conditions.values() for name in references(parse_expression(text))}
    own = () if read.isdisjoint(attributes) else tuple(attributes.items())
    for command, wanted in _AFTER_SUCCESS.items():
        if command in conditions and _value(conditions[command], own, 0) != wanted:
            given = commands.given[command]
            what = f"{given.name} that may not accept an exit code of 0"
            raise given.line.error(refusal(what, "have the program exit with 0 only when it has succeeded"))
    retries = commands.get("max_retries", lambda text: converters.retries(value_of(text)))
    if retries is None and "retry_until" in conditions:
        retries = _DEFAULT_RETRIES
    final: set[int] = set()
    for command, text in conditions.items():
        if retries and not references(parse_expression(text)) <= _EXIT_ATTRIBUTES.union(attributes):
            given = commands.given[command]
            what = f"{given.name} that reads more than the job's exit code or signal, in a job that has retries,"
            raise given.line.error(refusal(what, "limit the runs with max_retries alone"))
        if retries:
            final.update(_failures_that_meet(text, own))
        elif text.lower() not in ("true", "false"):
            commands.warn(command, "has no effect without max_retries: a job that fails is not run again, or held")
    if final.issuperset(_FAILURES):
        return {}
    return {"failure_retries": int(retries or 0), "final_exit_codes": tuple(sorted(final))}


def _condition(commands: Commands, command: str) -> str:
    value = commands.get(command, value_of)
    return f"ExitCode =?= {value}" if command == "retry_until" and type(value) is int else commands.text(command)


@lru_cache(maxsize=16)
def _failures_that_meet(condition: str, attributes: tuple[tuple[str, str], ...]) -> list[int]:
    return [code for code in _FAILURES if _value(condition, attributes, code) == 1]


def _value(condition: str, attributes: tuple[tuple[str, str], ...], code: int) -> Value:
    """`code` is the exit code, or minus the signal's number."""
    end = {"ExitSignal": -code} if code < 0 else {"ExitCode": code, "ExitStatus": code}
    expression, ad = _parsed(condition, attributes)
    return ad.with_values(end | {"ExitBySignal": code < 0}).evaluate_expression(expression)


@lru_cache(maxsize=16)
def _parsed(condition: str, attributes: tuple[tuple[str, str], ...]) -> tuple[Expression, ClassAd]:
    return parse_expression(condition), ClassAd.from_values({name: parse_expression(text) for name, text in attributes})
