"""Correctly rounded arithmetic in any direction, built from float64 that rounds to nearest.

A result for a narrower format is *rounded to odd*: if it is inexact, its last bit is set. Rounding
that again gives what rounding the exact result would have. A float64 result is computed as the
nearest float64 with the sign of what is left over, on operands scaled to stay in range.
"""

import numpy as np

from kaio.sim._values import Value, anywhere, where

_SPLITTER = 2.0**27 + 1
#: A term this many binary places below another affects only the direction of rounding.
_NEGLIGIBLE = 200
_HALF_OF_SMALLEST = -1075
_SMALLEST_NORMAL_F32 = np.float32(2.0**-126)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """Return the rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Value, b: Value) -> tuple[Value, Value]:
    """Return the rounded product and its exact error (Dekker)."""
    a_scaled, b_scaled = a * _SPLITTER, b * _SPLITTER
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def odd_sum(a: Value, b: Value, rounding: str = "rn") -> Value:
    """Return a + b rounded to odd. `rounding` decides only the sign of a zero."""
    if rounding == "rm":
        return -odd_sum(-a, -b)
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    if not anywhere(inexact):
        return total
    too_large = inexact & ((error < 0) != (total < 0))
    return (total.view(np.int64) - too_large | inexact).view(np.float64)


def fma_f32(a: Value, b: Value, c: Value) -> Value:
    """A quick float32 fma, rounded to nearest.

    Going through float64 rounds twice, which is harmless except at ties and for subnormal results.
    Only those take the slower way.
    """
    product = a.astype(np.float64) * b.astype(np.float64)
    total = product + c.astype(np.float64)
    result = total.astype(np.float32)
    doubtful = total.view(np.int64) & 0x1FFFFFFF == 0x10000000
    tiny = np.abs(result) <= _SMALLEST_NORMAL_F32
    if anywhere(doubtful) or (anywhere(tiny) and anywhere(tiny & (total != 0))):
        return odd_sum(product, c.astype(np.float64)).astype(np.float32)
    return result


def nudge(nearest: Value, excess: Value, rounding: str) -> Value:
    """Round in a direction, given the nearest float64 and the sign of (exact - nearest)."""
    if rounding == "rn":
        return nearest
    if rounding == "rz":
        wrong, goal = np.sign(excess) * np.sign(nearest) < 0, 0.0
    else:
        wrong, goal = (excess > 0, np.inf) if rounding == "rp" else (excess < 0, -np.inf)
    return where(wrong, np.nextafter(nearest, goal), nearest)


def _scale(nearest: Value, excess: Value, exponent: Value, rounding: str) -> Value:
    """Round (nearest + excess) * 2**exponent, which may overflow or be subnormal."""
    result = np.ldexp(nearest, exponent)
    lost = nearest - np.ldexp(result, -exponent)
    if not anywhere(lost != 0):
        return nudge(result, excess, rounding)
    if rounding != "rn":
        return nudge(result, where(lost != 0, lost, excess), rounding)
    false_tie = np.abs(lost) == np.ldexp(1.0, _HALF_OF_SMALLEST - exponent)
    false_tie &= np.sign(lost) * np.sign(excess) > 0
    return where(false_tie, np.nextafter(result, lost * np.inf), result)


def _is_ordinary(x: Value) -> Value:
    return np.isfinite(x) & (x != 0)


def fma_f64(a: Value, b: Value, c: Value, rounding: str) -> Value:
    """A correctly rounded fma by Boldo and Melquiond's method, on scaled significands."""
    if rounding == "rm":  # this also gets the sign of an exact zero right
        return -fma_f64(-a, b, -c, "rp")
    (a_digits, a_exponent), (b_digits, b_exponent) = np.frexp(a), np.frexp(b)
    c_digits, c_exponent = np.frexp(c)
    exponent = a_exponent + b_exponent
    gap = (c_exponent - exponent) * (c != 0)
    exponent = exponent + np.maximum(gap - _NEGLIGIBLE, 0)
    addend = np.ldexp(c_digits, np.maximum(np.minimum(gap, _NEGLIGIBLE), -_NEGLIGIBLE))
    product, product_error = _two_product(a_digits, b_digits)
    high, low = two_sum(addend, product)
    result = _scale(*two_sum(high, odd_sum(low, product_error)), exponent, rounding)
    return where(_is_ordinary(product) & np.isfinite(c), result, product + c)


def divide_f64(a: Value, b: Value, rounding: str) -> Value:
    (a_digits, a_exponent), (b_digits, b_exponent) = np.frexp(a), np.frexp(b)
    quotient = a_digits / b_digits
    product, error = _two_product(quotient, b_digits)
    excess = (a_digits - product - error) * b_digits
    result = _scale(quotient, excess, a_exponent - b_exponent, rounding)
    return where(_is_ordinary(quotient), result, quotient)


def sqrt_f64(a: Value, rounding: str) -> Value:
    digits, exponent = np.frexp(a)
    digits = np.ldexp(digits, exponent & 1)
    root = np.sqrt(digits)
    square, error = _two_product(root, root)
    return nudge(np.sqrt(a), digits - square - error, rounding)
