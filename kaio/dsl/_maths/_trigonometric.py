"""Sine, cosine and tangent."""

from kaio.dsl._core._value import Value
from kaio.dsl._maths._constants import COS, SIN, TAN
from kaio.dsl._maths._quarter_turns import quarter_turns
from kaio.dsl._maths._toolkit import fma, polynomial, reciprocal
from kaio.dsl._scalar._operators import select


def _sine(k: Value, r: Value) -> Value:
    """`sin(k * pi / 2 + r)`."""
    square = r * r
    cube = fma(square, r, 0)  # never -0.0, so that the sum below keeps the sign of a zero
    sine = fma(cube, polynomial(square, SIN[r.dtype]), r)
    cosine = polynomial(square, (1.0, -0.5, *COS[r.dtype]))
    chosen = select(k & 1 != 0, cosine, sine)
    return select(k & 2 != 0, -chosen, chosen)


def sin(x: Value) -> Value:
    return _sine(*quarter_turns(x))


def cos(x: Value) -> Value:
    k, r = quarter_turns(x)
    return _sine(k + 1, r)


def sincos(x: Value) -> tuple[Value, Value]:
    return sin(x), cos(x)


def tan(x: Value) -> Value:
    k, r = quarter_turns(x)
    square = r * r
    excess = polynomial(square, TAN[x.dtype]) * square
    tangent = fma(excess, r, r)
    # The reciprocal would magnify the tangent's rounding, so one Newton step takes it back out.
    lost = fma(excess, r, r - tangent)
    inverse = reciprocal(-tangent)
    cotangent = fma(fma(inverse, lost, fma(inverse, tangent, 1)), inverse, inverse)
    return select(k & 1 != 0, cotangent, tangent)
