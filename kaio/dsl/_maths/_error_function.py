"""The error function and its complement."""

from kaio._types._dtypes import f32, f64
from kaio.dsl._core._value import Value
from kaio.dsl._maths._constants import ERF, ERF_TAIL, ERFC, EXP2
from kaio.dsl._maths._exponential import exp_extended
from kaio.dsl._maths._pairs import exact_product
from kaio.dsl._maths._toolkit import (
    at_most,
    copysign,
    fma,
    nearest_multiple,
    polynomial,
    power_of_two,
    reciprocal,
    scaled,
)
from kaio.dsl._scalar._operators import select

#: From here on, erf rounds to 1 and erfc to 0. The polynomials are fitted up to these points.
_ERF_END, _ERFC_END = {f32: 4.0, f64: 6.0}, {f32: 10.1, f64: 27.3}
_ERFC_CENTRE = {f32: 2.0, f64: 4.0}


def erf(x: Value) -> Value:
    dtype, a = x.dtype, abs(x)
    near = fma(polynomial(x * x, ERF[dtype]), x, x)
    exponent = polynomial(at_most(a, _ERF_END[dtype]) - 1, ERF_TAIL[dtype])
    multiple, k = nearest_multiple(exponent, 1.0)
    far = fma(-polynomial(exponent - multiple, (1.0, *EXP2[dtype])), power_of_two(k, dtype), 1)
    return select(a < 1, near, copysign(far, x))


def erfc(x: Value) -> Value:
    a, centre = at_most(abs(x), _ERFC_END[x.dtype]), _ERFC_CENTRE[x.dtype]
    # Each quotient is corrected by its residual, which takes out the rounding of its divisor.
    inverse = reciprocal(a + centre)
    v = (a - centre) * inverse
    v = fma(fma(-v, a, fma(v + 1, -centre, a)), inverse, v)
    gaussian, k = exp_extended(*exact_product(-a, a))
    numerator = gaussian.head + fma(gaussian.head, polynomial(v, ERFC[x.dtype]), gaussian.tail)
    inverse = reciprocal(fma(a, 2, 1))
    quotient = numerator * inverse
    residual = fma(quotient * -2, a, numerator) - quotient
    result = scaled(fma(residual, inverse, quotient), k)
    return select(x < 0, 2 - result, select(x == 0, 1, result))
