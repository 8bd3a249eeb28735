"""What a built-in function is: the arguments that it takes, and what it is given besides."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Protocol

from jdl.classad.budget import Budget
from jdl.classad.syntax import Expression, Reference
from jdl.classad.values import ERROR, UNDEFINED, Special, Value

if TYPE_CHECKING:
    from jdl.classad.evaluator import ClassAd

ANY: Final = object
RECORD: Final = Mapping
UNDEFINED_FIRST: Final = (UNDEFINED, ERROR)


class Scope(Protocol):
    """The place where a function was called, for those that evaluate their arguments themselves."""

    @property
    def budget(self) -> Budget: ...

    def value(self, expression: Expression) -> Value: ...

    def value_within(self, record: "ClassAd", expression: Expression) -> Value:
        """The value that an expression would have as an attribute of the record."""

    def value_against(self, record: "ClassAd", expression: Expression) -> Value:
        """The value of an expression when `other` and `target` mean the record."""

    def definition(self, reference: Reference) -> Expression | None:
        """The expression that a reference names, if there is one."""


@dataclass(frozen=True, slots=True)
class Function:
    """`apply` gets arguments of the types in `parameters`. If it raises `ValueError`, the result is `error`."""

    name: str
    apply: Callable[..., Value]
    parameters: tuple[Any, ...] = (ANY,)
    optional: int = 0
    """How many of the last parameters may be left out."""
    variadic: bool = False
    """Any number of arguments of any type may follow."""
    propagates: tuple[Special, ...] = (ERROR, UNDEFINED)
    """The first of these that is among the arguments is the result, and `apply` is not called."""
    metered: bool = False
    """`apply` may work harder than the size of its arguments shows, and gets the budget before them."""
    lazy: bool = False
    """`apply` gets a `Scope`, and then its arguments as expressions."""

    @property
    def least(self) -> int:
        return len(self.parameters) - self.optional

    @property
    def most(self) -> float:
        return math.inf if self.variadic else len(self.parameters)

    def takes(self, count: int) -> bool:
        spare = len(self.parameters) - count
        return spare <= self.optional if spare >= 0 else self.variadic

    def call(self, budget: Budget, arguments: list[Value]) -> Value:
        for special in self.propagates:
            if special in arguments:
                return special
        if not all(map(isinstance, arguments, self.parameters)):
            return ERROR
        try:
            return self.apply(budget, *arguments) if self.metered else self.apply(*arguments)
        except ValueError:
            return ERROR
