"""How Hopper's tensor cores add up floating-point products.

Each element of the result is one sum, of the exact products and the accumulator. The terms are
aligned to the largest exponent among them, cut off a fixed number of places below it, and added
exactly. A product's exponent is the sum of its factors', so its significand may approach 4.
"""

import numpy as np

from kaio.sim._numerics._formats import F32, format_of
from kaio.sim._values import Array

#: Stands for the exponent of a zero: twice it is below that of any product, and fits in 16 bits.
_NO_EXPONENT = -1000
_LOWEST_EXPONENT = -133
#: How many sums are worked on at a time, so that they stay in the processor's cache.
_BATCH = 1 << 14
#: If all factors are within this many powers of two of 1, all products, scales and sums are normal
#: in f32, and the fast path applies.
_MODERATE = 48
#: `_weights` multiplies exponents by this. A sum of up to 32 powers of 2^6 stays below the next
#: power after its largest term, so the sum shows which that was.
_SPACING = 6
#: This many aligned products, each below 2^27, can be added up in an int32.
_TERMS_PER_WORD = 16


def multiply_add(
    a: Array, b: Array, c: Array, a_type: str, b_type: str, sum_type: str = "f32"
) -> Array:
    """Return `a @ b + c` as one instruction computes it, for stacks of float64 matrices.

    The types are PTX's names, and the result holds values of `sum_type`. tf32 values must have lost
    their low bits already. fp8 is summed as in wgmma, with fewer places.
    """
    places = 13 if a_type in ("e4m3", "e5m2") else 25
    shape = c.shape
    a, b = (np.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in (a, b))
    a, b, c = (x.reshape(-1, *x.shape[-2:]) for x in (a, b, c))
    if sum_type == "f32" and _is_moderate(a, 1) and _is_moderate(b, 1) and _is_moderate(c, 2):
        return _of_moderate(a, b, c, a_type, b_type, places).reshape(shape)
    a_exponents, b_exponents = _exponents(a, a_type), _exponents(b, b_type)
    total, top = np.empty(c.shape), np.maximum(_exponents(c, sum_type), _LOWEST_EXPONENT)
    step = max(_BATCH // (shape[-2] * shape[-1]), 1)
    for part in (slice(at, at + step) for at in range(0, len(c), step)):
        # The stack goes last, since NumPy is quick only along a long innermost axis.
        ours = [x[part] for x in (a, b, c, a_exponents, b_exponents, top)]
        if len(ours[0]) > shape[-1]:
            ours = [x.transpose(1, 2, 0).copy().transpose(2, 0, 1) for x in ours]
        total[part] = _aligned_sum(*ours, places=places)
    return _normalised(total, sum_type, places).reshape(shape)


def _is_moderate(x: Array, power: int) -> bool:
    sizes, limit = np.abs(x), 2.0 ** (_MODERATE * power)
    return bool(sizes.max() < limit) and not ((sizes < 1 / limit) & (sizes > 0)).any()


def _of_moderate(a: Array, b: Array, c: Array, a_type: str, b_type: str, places: int) -> Array:
    """The fast path: products are exact in f32, and once aligned they fit in integers."""
    top = _exponent_of(_weights(a, a_type) @ _weights(b, b_type)) // _SPACING
    top = np.maximum(np.maximum(top, _exponent_of(c)), -2 * _MODERATE)
    scale = _power_of_two(places - top)
    total, factors = np.trunc(c * scale), (a, b, scale)
    step = max(4 * _BATCH // c[0].size, 1)
    for part in (slice(at, at + step) for at in range(0, len(c), step)):
        # The longer of the stack and a row goes last, since NumPy is quick only along that axis.
        axes = (1, 2, 0) if len(c[part]) > c.shape[-1] else (1, 0, 2)
        left, right, scales = (x[part].transpose(axes).astype(np.float32, "C") for x in factors)
        left = left[:, :, None] if axes[2] == 0 else left.swapaxes(1, 2)[..., None]
        term, sums = np.empty_like(scales), total[part].transpose(axes)
        for start in range(0, len(right), _TERMS_PER_WORD):
            words = np.zeros(term.shape, np.int32)
            for k in range(start, min(start + _TERMS_PER_WORD, len(right))):
                np.multiply(left[:, k], right[k], out=term)
                term *= scales
                words += term.astype(np.int32)
            sums += words
    dropped = 53 - min(places + 1, F32.precision)
    result: Array = ((total / scale).view(np.int64) >> dropped << dropped).view(np.float64) + 0.0
    return result


def _exponent_of(x: Array) -> Array:
    return (x.view(np.int64) >> 52 & 0x7FF).astype(np.int32) - 1023


def _power_of_two(exponents: Array) -> Array:
    powers: Array = ((exponents + 1023).astype(np.int64) << 52).view(np.float64)
    return powers


def _normal_exponents(x: Array, type_name: str) -> Array:
    """Return each value's exponent, which for a subnormal is that of the smallest normal."""
    smallest = format_of("f32" if type_name == "tf32" else type_name).smallest_normal
    return _exponent_of(np.maximum(np.abs(x), smallest))


def _weights(x: Array, type_name: str) -> Array:
    """Return powers whose matrix product tells the largest exponent among each sum's products."""
    weights: Array = _power_of_two(_SPACING * _normal_exponents(x, type_name)) * (x != 0)
    return weights


def _exponents(x: Array, type_name: str) -> Array:
    return np.where(x == 0, _NO_EXPONENT, _normal_exponents(x, type_name)).astype(np.int16)


def _aligned_sum(*operands: Array, places: int) -> Array:
    a, b, c, a_exponents, b_exponents, top = operands
    for k in range(a.shape[-1]):
        np.maximum(top, a_exponents[:, :, k, None] + b_exponents[:, None, k], out=top)
    scale = np.ldexp(1.0, places - np.minimum(top, 512))
    total, term = np.trunc(c * scale), np.empty_like(scale)
    for k in range(a.shape[-1]):
        np.multiply(a[:, :, k, None], b[:, None, k], out=term)
        term *= scale
        total += np.trunc(term, out=term)
    result: Array = total / scale
    return result


def _normalised(total: Array, sum_type: str, places: int) -> Array:
    if sum_type == "f16":
        rounded = format_of("f16").round(total, "rn")
    else:
        format_ = F32._replace(precision=min(places + 1, F32.precision))
        overflows = np.abs(total) >= 2.0**128
        rounded = np.where(overflows, total * np.inf, format_.round(total, "rz"))
    result: Array = rounded + 0.0
    return result
