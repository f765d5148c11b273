"""Sums of a few 32-bit numbers and a constant, which take no instructions until they are used."""

from typing import Any

import attrs

from kaio._types._dtypes import i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant
from kaio.dsl._memory._addressing import linear
from kaio.dsl._scalar._promote import typed


@attrs.frozen(eq=False)
class Linear:
    #: Each run-time number, with its factor.
    terms: tuple[tuple[Value, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, index: Value) -> "Linear":
        if index.is_constant:
            return cls((), index.const)
        core, scale, offset = linear(index)
        return cls(((typed(core, i32), scale),), offset)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Linear":
        return Linear(tuple((e, scale * factor) for e, scale in self.terms), self.offset * factor)

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1

    def varying(self, start: Value | None = None) -> Value:
        """Return the sum of the terms and any `start`, which a thread's elements mostly share."""
        first = constant(0, i32) if start is None else start
        key: Any = first.reg, first.const, *((each.reg, scale) for each, scale in self.terms)
        return builder().recall(key, lambda: sum((e * scale for e, scale in self.terms), first))
