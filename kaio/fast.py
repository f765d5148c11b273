"""The hardware's approximations, which take a few instructions each.

They flush subnormal numbers to zero. The hardware has them for `f32`, so `f16` and `bf16` go
through that, and an `f64` gets the accurate function. On the host they are accurate too.
"""

from kaio.dsl._maths._approximate import (
    cos,
    divide,
    erf,
    exp,
    exp2,
    log,
    log2,
    rcp,
    rsqrt,
    sin,
    sqrt,
    tanh,
)

__all__ = [
    "cos",
    "divide",
    "erf",
    "exp",
    "exp2",
    "log",
    "log2",
    "rcp",
    "rsqrt",
    "sin",
    "sqrt",
    "tanh",
]
