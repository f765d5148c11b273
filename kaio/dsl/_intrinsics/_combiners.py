"""What a reduction or a scan combines, and how. Warps and blocks move the terms for any of them."""

from typing import Any, NamedTuple, Protocol

from kaio.dsl._core._value import Value
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._reductions import Reduction

#: The typed numbers that stand for the values of one thread, or of several consecutive ones.
Terms = tuple[Value, ...]


class Combiner(Protocol):
    """An associative operation, with this thread's operand."""

    def own(self) -> Terms:
        """Return the terms of this thread's value."""

    def combine(self, a: Terms, b: Terms) -> Terms:
        """Combine the terms of some threads with those of the threads that follow them."""

    def combine_if(self, condition: Value, a: Terms, b: Terms, otherwise: Terms) -> Terms:
        """`combine(a, b) if condition else otherwise`."""

    def result(self, terms: Terms) -> Any:
        """Return terms as the kernel gets them."""


class Builtin(NamedTuple):
    """A sum, minimum or maximum of one number.

    It is commutative, has a neutral term, and is harmless on any operands, all of which allow
    shorter code than a user's function gets.
    """

    reduction: Reduction
    value: Value

    @classmethod
    def of(cls, op: str, item: Any, caller: str) -> "Builtin":
        value = collectives.scalar(item, caller)
        return cls(Reduction.of(op, value), value)

    def own(self) -> Terms:
        return (self.reduction.term(self.value),)

    def combine(self, a: Terms, b: Terms) -> Terms:
        return (self.reduction.combine(*a, *b),)

    def combine_if(self, condition: Value, a: Terms, b: Terms, otherwise: Terms) -> Terms:
        return (integers.select(condition, *self.combine(a, b), *otherwise),)

    def result(self, terms: Terms) -> Value:
        return self.reduction.result(*terms)
