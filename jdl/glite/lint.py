"""Finds the faults in a job's expressions that would otherwise show only as a job that never matches."""

from collections.abc import Mapping

from jdl.classad import regex
from jdl.classad.budget import Budget, Exhausted
from jdl.classad.functions import FUNCTIONS
from jdl.classad.functions.regular_expressions import PATTERN_OPTIONS
from jdl.classad.syntax import OTHER_SCOPES, Binding, Call, Literal, Reference, reads_any_attribute, walk
from jdl.errors import Source, quoted, suggestion
from jdl.glite.attributes import BY_NAME, Support


def check_expressions(bindings: Mapping[str, Binding], source: Source) -> set[str]:
    """Check the attributes that Muster evaluates and those that they read, and give the names of them all."""
    evaluated = (Support.HONOURED, Support.MATCHED)
    pending = [key for key in bindings if key in BY_NAME and BY_NAME[key].support in evaluated]
    reached, reads_all = set(pending), False
    budget = Budget()
    for key in pending:
        if isinstance(bindings[key].expression, Literal):
            continue
        for node in walk(bindings[key].expression):
            if isinstance(node, Call) and (fault := _fault(node, budget)):
                raise source.error(node.offset, fault)
            reads_all |= reads_any_attribute(node)
            if isinstance(node, Reference) and node.scope not in OTHER_SCOPES:
                name = node.name.lower()
                if name in bindings and name not in reached:
                    reached.add(name)
                    pending.append(name)
    return set(bindings) if reads_all else reached


def _fault(call: Call, budget: Budget) -> str | None:
    function = FUNCTIONS.get(call.name.lower())
    if function is None:
        advice = suggestion(call.name, (function.name for function in FUNCTIONS.values()))
        return f"unknown function {quoted(call.name)}{advice or '; this version of Muster does not have it'}"
    if not function.takes(len(call.arguments)):
        count = function.least if function.least == function.most else f"{function.least} to {function.most}"
        return f"{function.name} takes {count} {'argument' if count == 1 else 'arguments'}, not {len(call.arguments)}"
    options_at = PATTERN_OPTIONS.get(function.name)
    match call.arguments, call.arguments[options_at:] or [Literal("")]:
        case [Literal(str(pattern)), *_], [Literal(str(options))] if options_at:
            try:
                regex.Pattern(pattern, options, budget)
            except Exhausted:
                pass  # A daemon may be reading this job, so further patterns are left for their evaluation to check.
            except regex.PatternError as error:
                return f"the regular expression {quoted(pattern)} cannot be used: {error}"
    return None
