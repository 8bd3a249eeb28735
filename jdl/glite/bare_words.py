"""What a job's bare words mean: text, nothing at all, or another of its attributes."""

from collections.abc import Mapping, Sequence

from jdl.classad.evaluator import ClassAd
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import IDENTIFIER, OWN_SCOPES, Binding, Expression, List, Literal, Record, Reference, Word
from jdl.classad.values import UNDEFINED, Special, Value
from jdl.errors import JDLError
from jdl.glite.attributes import canonical


def is_null(expression: Expression) -> bool:
    """Whether a value is `NULL` or `undefined`, which is the same as leaving its attribute out."""
    match expression:
        case Word(name) | Reference(name, ""):
            return name.lower() in ("null", "undefined")
    return isinstance(expression, Literal) and expression.value is UNDEFINED


def resolve_words(bindings: Mapping[str, Binding], job: Record) -> dict[str, Binding]:
    """The bindings that hold bare words, with those that refer to an attribute made expressions."""
    ad = ClassAd(job)
    resolved = {}
    for key, binding in bindings.items():
        match binding.expression:
            case Word() as word:
                resolved[key] = binding._replace(expression=_resolve([word], key, ad)[0])
            case List(items) if any(isinstance(item, Word) for item in items):
                resolved[key] = binding._replace(expression=List(_resolve(items, key, ad)))
    return resolved


def _resolve(items: Sequence[Expression], key: str, ad: ClassAd) -> list[Expression]:
    """A word refers to an attribute if, read as an expression, it has a value that could stand for it.

    So after `Program = "a.out"` the word `Program` is a reference, but `Program.log` is text.
    """
    resolved = list(items)
    candidates = {
        index: expression
        for index, item in enumerate(items)
        if isinstance(item, Word) and (expression := _as_reference(item.value, key, ad))
    }
    if not candidates:
        return resolved
    # One evaluation for them all, so that one budget bounds it.
    values = ad.evaluate_expression(List(list(candidates.values())))
    for position, (index, expression) in enumerate(candidates.items()):
        # Past the budget nothing is known, and a reference then fails aloud where text would be a guess.
        if not isinstance(values, list) or _could_stand_for_word(values[position], key):
            resolved[index] = expression
    return resolved


def _could_stand_for_word(value: Value, key: str) -> bool:
    if isinstance(value, int | float):
        return key == "arguments"
    return not isinstance(value, Special)


def _as_reference(word: str, key: str, ad: ClassAd) -> Expression | None:
    """The word as an expression, if it begins with the name of some other attribute."""
    start = IDENTIFIER.match(word.lower())
    if not start or canonical(start[0]) == canonical(key) or not (start[0] in ad or start[0] in OWN_SCOPES):
        return None
    try:
        return parse_expression(word)
    except JDLError:
        return None
