"""`/` on Python's own integers, which rounds once even where an f64 can't hold them."""

from typing import Any

from kaio._types._dtypes import f64, u64
from kaio.dsl._core._device_function import device_function

#: An f64 holds every integer up to this size.
_WHOLE = 2**53


@device_function
def true_quotient(a: Any, b: Any) -> Any:
    quotient = f64(a) / f64(b)
    if not (_is_whole(a) and _is_whole(b)) and a != 0 and b != 0:
        size = _long_division(_magnitude(a), _magnitude(b))
        quotient = -size if quotient < 0 else size
    return quotient


@device_function
def _is_whole(number: Any) -> Any:
    return -_WHOLE <= number <= _WHOLE


@device_function
def _magnitude(number: Any) -> Any:
    return -u64(number) if number < 0 else u64(number)


@device_function
def _long_division(top: Any, bottom: Any) -> Any:
    """Find two more bits than an f64 has, and set the last if anything is left over."""
    quotient, rest, scale = u64(0), u64(0), f64(2.0**64)
    while scale > 1 or quotient < 4 * _WHOLE:
        # Doubling the rest could overflow, so it is compared with what it lacks.
        gain, lack = rest + (top >> 63), bottom - rest
        fits = gain >= lack
        quotient, rest = 2 * quotient + u64(fits), gain - lack if fits else gain + rest
        top, scale = top << 1, scale / 2
    return f64(quotient | u64(rest != 0)) * scale
