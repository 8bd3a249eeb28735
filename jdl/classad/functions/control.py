"""Functions that decide what is evaluated, and where, or that look at an expression itself."""

from typing import Final

from jdl.classad import regex
from jdl.classad.functions.conversions import to_string
from jdl.classad.functions.definition import ANY, RECORD, Function, Scope
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import OTHER_SCOPES, Expression, Reference, reads_any_attribute, walk
from jdl.classad.values import ERROR, UNDEFINED, Special, Value, truth
from jdl.errors import JDLError


def _if_then_else(scope: Scope, condition: Expression, if_true: Expression, if_false: Expression) -> Value:
    holds = truth(scope.value(condition))
    return holds if isinstance(holds, Special) else scope.value(if_true if holds else if_false)


def _eval(scope: Scope, argument: Expression) -> Value:
    text = to_string(scope.budget, scope.value(argument))
    scope.budget.spend(50 + 8 * len(text))
    try:
        return scope.value(parse_expression(text))
    except JDLError:
        return ERROR


def _unparse(scope: Scope, reference: Expression) -> Value:
    if not isinstance(reference, Reference):
        return ERROR
    text = str(scope.definition(reference) or "")
    scope.budget.spend(len(text))
    return text


def _unresolved(scope: Scope, reference: Expression, pattern: Expression | None = None) -> Value:
    """The names that an attribute reads but neither ad has, or whether any of them matches a pattern."""
    if not isinstance(reference, Reference):
        return ERROR
    if (definition := scope.definition(reference)) is None:
        return UNDEFINED
    missing, followed, pending = dict[str, str](), set[str](), [definition]
    for expression in pending:
        for node in walk(expression):
            scope.budget.spend(2)
            if not isinstance(node, Reference) or reads_any_attribute(node):
                continue
            if (inner := scope.definition(node)) is None:
                missing.setdefault(node.name.lower(), node.name)
            elif node.name.lower() not in followed and node.scope not in OTHER_SCOPES:
                followed.add(node.name.lower())
                pending.append(inner)
    if pattern is None:
        return ",".join(missing[key] for key in sorted(missing))
    if not isinstance(text := scope.value(pattern), str):
        return ERROR
    compiled = regex.Pattern(text, "i", scope.budget)
    return any(compiled.search(name) for name in missing)


def _in_each_context(scope: Scope, expression: Expression, contexts: Expression) -> Value:
    """An attribute of the caller stands for its expression, so that a condition can be named."""
    if isinstance(expression, Reference):
        expression = scope.definition(expression) or expression
    records = scope.value(contexts)
    if not isinstance(records, list):
        return _not_a_record(records)
    return [
        scope.value_within(each, expression) if isinstance(each, RECORD) else _not_a_record(each) for each in records
    ]


def _not_a_record(value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else ERROR


def _count_matches(scope: Scope, expression: Expression, contexts: Expression) -> Value:
    values = _in_each_context(scope, expression, contexts)
    if isinstance(values, list):
        return sum(truth(value) is True for value in values)
    return 0 if values is UNDEFINED else ERROR


FUNCTIONS: Final = (
    Function("ifThenElse", _if_then_else, (ANY, ANY, ANY), lazy=True),
    Function("eval", _eval, lazy=True),
    Function("debug", lambda value: value),
    Function("unparse", _unparse, lazy=True),
    Function("unresolved", _unresolved, (ANY, ANY), optional=1, lazy=True),
    Function("evalInEachContext", _in_each_context, (ANY, ANY), lazy=True),
    Function("countMatches", _count_matches, (ANY, ANY), lazy=True),
)
