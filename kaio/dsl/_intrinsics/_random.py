"""`kaio.random`: random numbers as a pure function of a seed and a counter.

The generator is Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
easy as 1, 2, 3" (2011). The same code runs in a kernel, on typed values, and on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, overload

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType, bf16, f16, f32, f64, i64, scalar_type, u32, u64
from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedArray
from kaio.dsl._core._value import Value
from kaio.dsl._intrinsics._bits import mul_high
from kaio.dsl._python._calls import call
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._scalar._reports import check

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 0xFFFFFFFF
_SIGNIFICANT_BITS = {f16: 11, bf16: 8, f32: 24, f64: 53}


def _in_kernel() -> bool:
    return active_builder.get() is not None


def _refuse(problem: str, advice: str) -> NoReturn:
    raise (
        Refusal(f"{problem}\n{advice}") if _in_kernel() else ArgumentError(f"{problem}. {advice}")
    )


def _integer(item: Any, what: str) -> Any:
    """Return a run-time integer as it is, and any other as a Python int."""
    if type(usable(item)) is Value and item.dtype.is_integer:
        return item if item.reg else item.const
    if not isinstance(item, int | np.integer):
        advice = "Use .map." if isinstance(item, TracedArray) else "Convert it with int(...)."
        _refuse(f"{what} must be an integer, not {describe(item)}", advice)
    if not i64.min <= int(item) <= u64.max:
        _refuse(f"{what} does not fit in 64 bits: {item}", "Take it modulo 2**64.")
    return int(item)


def _wrap(item: Any, dtype: ScalarType) -> Any:
    """On the host, integers stay Python's: NumPy's scalars warn when they overflow."""
    return dtype(item) if _in_kernel() else dtype.cast(item)


def _mul_high(a: Any, b: Any, dtype: ScalarType) -> Any:
    return mul_high(a, b) if _in_kernel() else a * b >> dtype.bits


def _apply(function: Callable[[float], float], x: Any, dtype: ScalarType) -> Any:
    return dtype(call(function, x) if _in_kernel() else function(x))


def _rounds(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    a, b, c, d = counter
    for done in range(_ROUNDS):
        k0, k1 = (k + (done * step & _WORD) for k, step in zip(key, _KEY_STEPS, strict=True))
        a, b, c, d = (
            _wrap(word, u32)
            for word in (
                _mul_high(c, _MULTIPLIERS[1], u32) ^ b ^ k0,
                c * _MULTIPLIERS[1],
                _mul_high(a, _MULTIPLIERS[0], u32) ^ d ^ k1,
                a * _MULTIPLIERS[0],
            )
        )
    return [a, b, c, d]


def _words(items: Any, count: int, what: str) -> list[Any]:
    advice = "For a seed and a counter of 64 bits, use kaio.random.bits(seed, counter, size=4)."
    if not isinstance(usable(items), tuple | list) or len(items) != count:
        _refuse(f"the {what} must be a tuple of {count} words, not {describe(items)}", advice)
    words = [_integer(item, f"a word of the {what}") for item in items]
    if any(type(word) is int and not 0 <= word <= _WORD for word in words):
        _refuse(f"each word of the {what} must be from 0 to 2**32 - 1", advice)
    return [_wrap(word, u32) for word in words]


def philox(counter: Sequence[int], key: Sequence[int]) -> tuple[int, ...]:
    """Run the generator itself, Philox4x32-10.

    Args:
        counter: Four words, each from 0 to `2**32 - 1`.
        key: Two such words.

    Returns:
        Four `u32`.

    Raises:
        CompileError: In a kernel, if there are more or fewer words, or a constant one is out of
            range.
        ArgumentError: The same, on the host.
    """
    return tuple(map(u32, _rounds(_words(counter, 4, "counter"), _words(key, 2, "key"))))


def _halves(item: Any, what: str) -> list[Any]:
    wide = _wrap(_integer(item, what), u64)
    return [_wrap(wide, u32), _wrap(wide >> 32, u32)]


def _draw(seed: Any, counter: Any, unit: ScalarType) -> list[Any]:
    """Return one block of output, as four u32 or two u64."""
    parts = counter if isinstance(counter, tuple) and len(counter) == 2 else (counter, 0)
    position = [word for part in parts for word in _halves(part, "a counter")]
    words = _rounds(position, _halves(seed, "the seed"))
    if unit is u32:
        return words
    return [_wrap(words[at + 1], u64) << 32 | _wrap(words[at], u64) for at in (0, 2)]


def _take(size: Any, available: int, make: Callable[[int], Any]) -> Any:
    if size is None:
        return make(0)
    count = _integer(size, "the size")
    if type(count) is not int or not 1 <= count <= available:
        _refuse(
            f"the size must be a constant from 1 to {available} here, as a counter gives 128 bits",
            "Draw more with other counters.",
        )
    return tuple(map(make, range(count)))


def _float_type(dtype: Any) -> ScalarType:
    found = scalar_type(dtype)
    if found not in _SIGNIFICANT_BITS:
        _refuse(f"this draws f16, bf16, f32 or f64, not {found}", "Use kaio.random.integers.")
    return found


def _fraction(word: Any, unit: ScalarType, digits: int) -> Any:
    """Return the top `digits` bits of a word as a float in [0, 1), exactly."""
    dtype = f64 if unit is u64 else f32
    return dtype(word >> unit.bits - digits) * dtype(2.0**-digits)


@overload
def bits(seed: Any, counter: Any, dtype: Any = ..., *, size: None = None) -> int: ...
@overload
def bits(seed: Any, counter: Any, dtype: Any = ..., *, size: int) -> tuple[int, ...]: ...
def bits(seed: Any, counter: Any, dtype: Any = u32, *, size: int | None = None) -> Any:
    """Draw an integer with every bit random.

    Args:
        seed: An integer of up to 64 bits.
        counter: Such an integer, or a pair of them. Each draw needs a counter of its own.
        dtype: An integer type.
        size: If given, a constant number of draws from the one counter: up to 4, or up to 2 for a
            64-bit type.

    Returns:
        An integer of `dtype`, or a tuple of `size` of them.

    Raises:
        CompileError: In a kernel, if the seed, counter, type or size is not as described.
        ArgumentError: The same, on the host.
    """
    wanted = scalar_type(dtype)
    if not wanted.is_integer:
        _refuse(f"this draws integers, not {wanted}", "Use kaio.random.uniform.")
    words = _draw(seed, counter, u64 if wanted.bits == 64 else u32)
    return _take(size, len(words), lambda at: wanted(words[at]))


@overload
def integers(seed: Any, counter: Any, low: int, high: int, *, size: None = None) -> int: ...
@overload
def integers(seed: Any, counter: Any, low: int, high: int, *, size: int) -> tuple[int, ...]: ...
def integers(seed: Any, counter: Any, low: Any, high: Any, *, size: int | None = None) -> Any:
    """Draw an integer from a range, each with the same probability to within `2**-64`.

    Args:
        seed: An integer of up to 64 bits.
        counter: Such an integer, or a pair of them. Each draw needs a counter of its own.
        low: The least result.
        high: One more than the greatest result.
        size: If given, a constant number of draws from the one counter: 1 or 2.

    Returns:
        An `i64` with `low <= n < high`, or a tuple of `size` of them.

    Raises:
        CompileError: In a kernel, if an argument is not as described, or a constant range is empty
            or not within `i64`.
        ArgumentError: The same, on the host.
    """
    low, high = _integer(low, "low"), _integer(high, "high")
    if any(type(end) is int and end > i64.max + (end is high) for end in (low, high)):
        _refuse("the range must lie within i64", "For any u64, use kaio.random.bits.")
    if type(low) is int and type(high) is int:
        if not 0 < high - low <= u64.max:
            _refuse(
                f"can't draw from {low} up to {high}", "Give a range of 1 to 2**64 - 1 numbers."
            )
    else:
        check(low >= high, "fault", "no integer is from ", typed(low), " up to ", typed(high))
    start = _wrap(low, u64)
    span, words = _wrap(_wrap(high, u64) - start, u64), _draw(seed, counter, u64)
    return _take(size, len(words), lambda at: i64(start + _mul_high(words[at], span, u64)))


@overload
def uniform(seed: Any, counter: Any, dtype: Any = ..., *, size: None = None) -> float: ...
@overload
def uniform(seed: Any, counter: Any, dtype: Any = ..., *, size: int) -> tuple[float, ...]: ...
def uniform(seed: Any, counter: Any, dtype: Any = f32, *, size: int | None = None) -> Any:
    """Draw a float from [0, 1).

    Args:
        seed: An integer of up to 64 bits.
        counter: Such an integer, or a pair of them. Each draw needs a counter of its own.
        dtype: `f16`, `bf16`, `f32` or `f64`.
        size: If given, a constant number of draws from the one counter: up to 4, or up to 2 for a
            64-bit type.

    Returns:
        A float of `dtype`, or a tuple of `size` of them. It is a multiple of `2**-p`, where the
        type has `p` significant bits.

    Raises:
        CompileError: In a kernel, if the seed, counter, type or size is not as described.
        ArgumentError: The same, on the host.
    """
    wanted = _float_type(dtype)
    unit, digits = u64 if wanted is f64 else u32, _SIGNIFICANT_BITS[wanted]
    words = _draw(seed, counter, unit)
    return _take(size, len(words), lambda at: wanted(_fraction(words[at], unit, digits)))


@overload
def normal(seed: Any, counter: Any, dtype: Any = ..., *, size: None = None) -> float: ...
@overload
def normal(seed: Any, counter: Any, dtype: Any = ..., *, size: int) -> tuple[float, ...]: ...
def normal(seed: Any, counter: Any, dtype: Any = f32, *, size: int | None = None) -> Any:
    """Draw a float with mean 0 and standard deviation 1, by the Box-Muller transform.

    Args:
        seed: An integer of up to 64 bits.
        counter: Such an integer, or a pair of them. Each draw needs a counter of its own.
        dtype: `f16`, `bf16`, `f32` or `f64`.
        size: If given, a constant number of draws from the one counter: up to 4, or up to 2 for a
            64-bit type.

    Returns:
        A float of `dtype`, or a tuple of `size` of them. Its last few bits can differ between a
        kernel and the host.

    Raises:
        CompileError: In a kernel, if the seed, counter, type or size is not as described.
        ArgumentError: The same, on the host.
    """
    wanted = _float_type(dtype)
    unit, real = (u64, f64) if wanted is f64 else (u32, f32)
    words = _draw(seed, counter, unit)
    points: dict[int, tuple[Any, Any]] = {}

    def coordinate(at: int) -> Any:
        """Box and Muller's transform: each two words make a point, and so two numbers."""
        first = at & ~1
        if first not in points:
            # Adding 0.5 avoids log(0). Using the whole word keeps the tails accurate.
            level = (real(words[first]) + real(0.5)) * real(2.0**-unit.bits)
            radius = _apply(math.sqrt, real(-2) * _apply(math.log, level, real), real)
            turn = _fraction(words[first + 1], unit, _SIGNIFICANT_BITS[real])
            points[first] = radius, turn * real(math.tau)
        radius, angle = points[first]
        return wanted(radius * _apply(math.sin if at & 1 else math.cos, angle, real))

    return _take(size, len(words), coordinate)
