"""The maths library. Each family of functions is imported when a kernel first uses it.

The functions are plain Python over `Value`s, so `a * b + c` rounds twice and only `fma` fuses:
their results don't depend on the kernel's options.
"""

from kaio.dsl._core._value import Value
from kaio.dsl._maths._arguments import apply
from kaio.dsl._maths._dispatch import call_maths

__all__ = ["call_maths", "float_divmod", "float_power"]


def float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """`divmod` of two floats of one type, with the same bits as NumPy's."""
    return apply("_remainder.floor_divmod", a, b)  # type: ignore[no-any-return]


def float_power(base: Value, exponent: Value) -> Value:
    """`base ** exponent` for two floats of one type."""
    return apply("_pow.power", base, exponent)  # type: ignore[no-any-return]
