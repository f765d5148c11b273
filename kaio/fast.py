"""The hardware's approximations: a few instructions each, which take subnormals for zero."""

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
