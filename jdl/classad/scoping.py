"""Keeping the sense of a job's expressions when the job gains or loses attributes, as it does in another language.

A name with no scope is the job's if the job has it, and otherwise the site's. So `Memory >= 1000` is about the site
in a submit file, and would be about the job beside JDL's `Memory = 100`.
"""

from collections.abc import Callable, Container

from jdl.classad.syntax import OTHER_SCOPES, Expression, Literal, Record, Reference, rewrite, walk
from jdl.classad.values import UNDEFINED


def with_references(expression: Expression, change: Callable[[Reference], Expression | None]) -> Expression:
    """A copy with what `change` gives, if anything, in place of each reference that may be to the job's own ad."""
    local = {name for node in walk(expression) if isinstance(node, Record) for name in node.bindings}

    def changed(node: Expression) -> Expression | None:
        if not isinstance(node, Reference) or node.scope in OTHER_SCOPES:
            return None
        return None if node.name.lower() in local and node.scope in ("", "self") else change(node)

    return rewrite(expression, changed)


def scoped(expression: Expression, own: Container[str], coming: Container[str]) -> Expression:
    """A copy that means the same once a job with the attributes `own` has those of `coming` too."""

    def change(reference: Reference) -> Expression | None:
        if (key := reference.name.lower()) in own or key not in coming:
            return None
        return Literal(UNDEFINED) if reference.scope else Reference(reference.name, "other")

    return with_references(expression, change)
