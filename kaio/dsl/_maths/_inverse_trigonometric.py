"""Inverse sine, cosine and tangent."""

from kaio.dsl._core._value import Value, constant
from kaio.dsl._maths._constants import ASIN, ATAN, HALF_PI
from kaio.dsl._maths._toolkit import (
    copysign,
    fma,
    odd_series,
    polynomial,
    reciprocal,
    sqrt,
    top_word,
)
from kaio.dsl._scalar._operators import select


def _subtracted_from(quarter_turns: int, angle: Value) -> Value:
    high, low = (quarter_turns * constant(piece, angle.dtype) for piece in HALF_PI[angle.dtype])
    return high - (angle - low)


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Return whether `abs(x)` is over a half. If so also acos(abs(x)), and else asin(abs(x))."""
    a = abs(x)
    steep = a > 0.5
    square = select(steep, fma(a, -0.5, 0.5), a * a)
    sine = select(steep, sqrt(square) * 2, a)
    return steep, fma(polynomial(square, ASIN[x.dtype]) * square, sine, sine)


def asin(x: Value) -> Value:
    steep, angle = _arcsine(x)
    high, low = HALF_PI[x.dtype]
    return copysign(select(steep, (high - angle) + low, angle), x)


def acos(x: Value) -> Value:
    steep, angle = _arcsine(x)
    near_end = select(x < 0, _subtracted_from(2, angle), angle)
    return select(steep, near_end, _subtracted_from(1, copysign(angle, x)))


def atan(x: Value) -> Value:
    a = abs(x)
    steep = a > 1
    angle = odd_series(select(steep, reciprocal(a), a), ATAN[x.dtype])
    return copysign(select(steep, _subtracted_from(1, angle), angle), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    ratio = select(rise == run, select(rise == 0, rise, 1), ratio)  # two zeros, or two infinities
    angle = odd_series(ratio, ATAN[x.dtype])
    backwards = top_word(x) < 0
    from_vertical = _subtracted_from(1, select(backwards, -angle, angle))
    from_horizontal = select(backwards, _subtracted_from(2, angle), angle)
    return copysign(select(steep, from_vertical, from_horizontal), y)
