"""The operations that a value remembers having come from, so that later code can look through them.

For example, indexing with `i + 1` moves the 1 into the address's constant offset.
"""

from kaio.dsl._core._value import Origin


class Add(Origin):
    """The integer `a + b`."""


class Subtract(Origin):
    """The integer `a - b`."""


class Multiply(Origin):
    """The integer `a * b`. If one factor is a constant, it is `b`."""


class Quotient(Origin):
    """The integer `a // b`."""


class Remainder(Origin):
    """The integer `a % b`."""


class Minimum(Origin):
    """The integer `min(a, b)`."""


class Maximum(Origin):
    """The integer `max(a, b)`."""


class Widened(Origin):
    """The 32-bit integer `a`, extended to 64 bits. `b` is `a` again."""


class Inverted(Origin):
    """The boolean `not a`. `b` is `a` again."""


class NeverSubnormal(Origin):
    """The f32 sum `a`, whose constant term `b` is so large that it is zero or a normal number."""


class PendingAddress(Origin):
    """The address `a` plus the offset `b`. A merge emits the sum later, on the path it is for."""


class PendingEstimate(Origin):
    """The integer `a` as an f64. A merge emits the conversion later, on the path it is for."""
