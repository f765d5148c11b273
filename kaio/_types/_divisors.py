"""Divisors that are the same for a whole launch, so that the host can prepare their reciprocals.

With m and s from `reciprocal`, `a // d` is `(a * m // 2**bits + a) >> s` for every unsigned `a` of
that many bits. Granlund and Montgomery give the proof in "Division by Invariant Integers using
Multiplication".
"""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kaio._torch_hooks import unpatched

#: The operations that a divisor can be made of, by the names of their instructions.
OPERATIONS: dict[str, Callable[..., int]] = {
    "mov": int,
    "cvt": int,
    "add": operator.add,
    "sub": operator.sub,
    "mul.lo": operator.mul,
    "mul.wide": operator.mul,
    "shl": lambda a, count: a << min(count, 64) if count >= 0 else 0,
    "shr": lambda a, count: a >> (count if count >= 0 else 64),
    "min": unpatched(min),
    "max": unpatched(max),
    "abs": abs,
    "floordiv": lambda a, b: a // b if b else 0,
}


class Expression(NamedTuple):
    """An operation on integers, which reads its operands as `bits` wide and `signed` or not."""

    operation: str
    signed: bool
    bits: int
    #: A string is the name of a PTX parameter.
    operands: "tuple[Expression | str | int, ...]"

    def parameters(self) -> set[str]:
        inner = (each.parameters() for each in self.operands if isinstance(each, Expression))
        return {each for each in self.operands if isinstance(each, str)}.union(*inner)

    def evaluate(self, parameters: Mapping[str, int]) -> int:
        """Return the result. As on the device, only the low bits of it are meant."""
        bias = self.signed << self.bits - 1
        numbers = []
        for each in self.operands:
            if isinstance(each, Expression):
                each = each.evaluate(parameters)
            number = parameters[each] if isinstance(each, str) else each
            numbers.append((number + bias) % (1 << self.bits) - bias)
        return OPERATIONS[self.operation](*numbers)


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """Return the multiplier and the shift for an unsigned divisor. Those for 0 mean nothing."""
    if not divisor:
        return 0, 0
    shift = (divisor - 1).bit_length()
    return ((1 << shift) - divisor << bits) // divisor + 1, shift
