"""Kernels that pack and unpack weights. They see the unpacked matrix transposed, as N by K."""

import math
from typing import Any

import numpy as np

import kaio
from kaio import Const, f32, i32, u16, u32, u64
from kaio.ops._quantized._weight import GROUP

THREADS = 256
#: A thread of `unpack` takes enough rows for a vector store, and enough columns to overlap loads.
UNPACKED_ROWS, UNPACKED_COLUMNS = 8, 4
_LARGEST = {"f16": 65504.0, "bf16": 2.0**128 - 2.0**120, "f32": 2.0**128 - 2.0**104}


def _own_word(values: Any, bits: int) -> tuple[Any, Any, list[Any]]:
    """Return this thread's column, its word in that column, and the row of each field in it."""
    column, word = divmod(kaio.global_idx.x, values.shape[1])
    first = word // 4 * (128 // bits) + word % 4 * 2
    return (
        column,
        word,
        [first + 8 * field + half for half in (0, 1) for field in range(16 // bits)],
    )


def _word_of(fields: list[Any], bits: int) -> Any:
    return i32(sum(u32(field) << n * bits for n, field in enumerate(fields)))


def _largest(dtype: Any) -> float:
    """Return the largest finite number of a type, among those that f32 arithmetic can give."""
    return _LARGEST.get(dtype.name, _LARGEST["f32"])


def _rounded_up(scale: Any, dtype: Any) -> Any:
    """Round a scale up to `dtype`. Rounding down could clip the group's extremes, or give 0."""
    stored = dtype(scale)
    if dtype is not f32 and f32(stored) < scale:
        stored = kaio.bitcast(u16(kaio.bitcast(stored, u16) + 1), dtype)
    return stored


def _scale_that_fits(level: Any, dtype: Any) -> Any:
    """Return the largest scale, or nearly, whose product with `level` is finite in `dtype`."""
    stored, unsigned = dtype(_largest(dtype) / f32(level)), u32 if dtype is f32 else u16
    if f32(stored) * level > _largest(dtype):
        stored = kaio.bitcast(unsigned(kaio.bitcast(stored, unsigned) - 1), dtype)
    return stored


@kaio.kernel(block=THREADS, any_size=True)
def quantize(matrix: Any, packed: Any, bits: Const[int]) -> None:
    """Each thread packs a word. Threads past the end repeat a column, to take part in shuffles."""
    values, scales, *zeros = packed
    column, word, rows = _own_word(values, bits)
    source = matrix[min(column, len(matrix) - 1)]
    own = [f32(source[k]) if k < len(source) else f32(0) for k in rows]
    low, high = f32(0), f32(0)
    for x in own:
        low, high = np.minimum(low, x), np.maximum(high, x)
    for distance in (1, 2, 4, 8, 16)[: 4 if bits == 4 else 5]:
        low = np.minimum(low, kaio.warp.shuffle_xor(low, distance))
        high = np.maximum(high, kaio.warp.shuffle_xor(high, distance))
    most, middle = 2**bits - 1, 2 ** (bits - 1)
    scale = high / most - low / most if zeros else np.maximum(high, -low) / (middle - 1)
    scale = _rounded_up(scale, scales.dtype)
    # Near the dtype's limit, the level nearest to a weight may overflow when it is dequantized.
    # Then change the scale to put the furthest level at the limit. With zero points, use one level
    # fewer and a larger scale, so that the levels still cover the range.
    furthest = i32(round(np.maximum(high, -low) / f32(scale)))
    if furthest * f32(scale) > _largest(scales.dtype):
        furthest -= len(zeros)
        scale = _scale_that_fits(furthest, scales.dtype)
    zero = min(i32(round(-low / f32(scale))), furthest, most) if zeros else middle
    if column < len(values):
        least, greatest = max(zero - furthest, 0), min(zero + furthest, most)
        fields = [min(max(i32(round(x / f32(scale))) + zero, least), greatest) for x in own]
        values[column, word] = _word_of(fields, bits)
        if rows[0] % GROUP == 0:
            scales[rows[0] // GROUP, column] = scale
            if zeros:
                zeros[0][rows[0] // GROUP, column] = zero


@kaio.kernel(block=THREADS, any_size=True)
def pack(given: Any, packed: Any, bits: Const[int]) -> None:
    """Each thread packs a word from given integers, which are signed if there are no zeros."""
    (integers, *per_group), values = given, packed[0]
    column, word, rows = _own_word(values, bits)
    if column >= len(values):
        return
    least = 0 if len(per_group) > 1 else -(2 ** (bits - 1))
    fields = []
    for k in rows:
        integer = integers[column, k] if k < integers.shape[1] else integers.dtype(0)
        fields.append(i32(integer) - least)
    values[column, word] = _word_of(fields, bits)
    if rows[0] % GROUP == 0:
        group = rows[0] // GROUP
        packed[1][group, column] = per_group[0][group, column]
        if len(per_group) > 1:
            packed[2][group, column] = per_group[1][group, column]


@kaio.kernel(block=THREADS, any_size=True)
def find_misfits(matrix: Any, least: i32, most: i32, firsts: Any) -> None:
    """Each block writes the flat index of its first element out of range, or else the size."""
    first = matrix.size
    for number in range(kaio.global_idx.x, matrix.size, kaio.global_dim.x):
        if not least <= matrix[divmod(number, matrix.shape[1])] <= most:
            first = min(first, number)
    first = kaio.block.min(first)
    if kaio.thread_idx.x == 0:
        firsts[kaio.block_idx.x] = first


@kaio.kernel(block=THREADS, any_size=True)
def normalise(scales: Any, normalised: Any, factors: Any) -> None:
    """Divide each column's scales by a power of two, so that its weights fit the range of f16.

    A warp takes a column. Its largest scale ends up from 128 to 256, and no level exceeds 255, so
    every weight is below f16's limit. `factors` gets the powers of two.
    """
    column = kaio.global_idx.x // kaio.warp.size
    if column >= len(factors):
        return
    own, largest = range(kaio.warp.lane(), len(scales), kaio.warp.size), f32(2.0**-100)
    for group in own:
        if math.isfinite(scale := f32(scales[group, column])):
            largest = max(largest, abs(scale))
    factor = kaio.bitcast(kaio.bitcast(kaio.warp.max(largest), u32) & 0x7F800000, f32) / 128
    for group in own:
        normalised[group, column] = f32(scales[group, column]) / factor
    if kaio.warp.lane() == 0:
        factors[column] = factor


def _weights(levels: list[Any], scale: Any, dtype: Any) -> list[Any]:
    """Multiply levels by their scale. A product within half a step of the limit is clamped."""
    weights, largest = [level * scale for level in levels], _largest(dtype)
    if abs(scale) > largest / 256:
        for n, level in enumerate(levels):
            if abs(weights[n]) > largest >= (abs(level) - 0.501) * abs(scale):
                weights[n] = math.copysign(f32(largest), weights[n])
    return [dtype(each) for each in weights]


@kaio.kernel(block=THREADS, any_size=True)
def unpack(packed: Any, matrix: Any, bits: Const[int]) -> None:
    """Unpack to a matrix. One of floats gets the weights, and one of integers gets the levels."""
    values, scales, *zeros = packed
    number, run = divmod(kaio.global_idx.x, len(scales) * (GROUP // UNPACKED_ROWS))
    first, (chunk, field) = run * UNPACKED_ROWS, divmod(run, 16 // bits)
    columns = [number * UNPACKED_COLUMNS + n for n in range(UNPACKED_COLUMNS)]
    loaded, middle = [], 2 ** (bits - 1)
    for column in columns:
        at = first // GROUP, u64(min(column, len(values) - 1))
        words = values.load((at[1], 4 * chunk), 4)
        loaded.append((words, scales[at], zeros[0][at] if zeros else middle))
    for column, (words, scale, zero) in zip(columns, loaded, strict=True):
        moved = [u32(word) >> u32(field) * bits for word in words]
        fields = [word >> half & 2**bits - 1 for word in moved for half in (0, 16)]
        if matrix.dtype.is_integer:
            own = [matrix.dtype(i32(field) - (0 if zeros else middle)) for field in fields]
        else:
            # `field | 0x4B000000` is the f32 2**23 + field, which is quicker than a conversion.
            exact = [
                kaio.bitcast(field | 0x4B000000, f32) - (f32(zero) + 2**23) for field in fields
            ]
            own = _weights(exact, f32(scale), matrix.dtype)
        if column < len(matrix):
            if first + len(own) <= matrix.shape[1]:
                matrix.store((column, first), own)
            else:
                for n, each in enumerate(own):
                    if first + n < matrix.shape[1]:
                        matrix[column, first + n] = each
