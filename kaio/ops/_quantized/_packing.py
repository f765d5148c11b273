"""The ops that make a `QuantizedWeight`, and those that turn it back into a matrix."""

import math
from typing import Any

import numpy as np

import kaio
from kaio import cdiv, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from kaio._operators._options import as_flag, float_type
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._tracers import framework_for, is_spread_by_jax, is_traced_by_jax
from kaio._operators._views import Result, View
from kaio.ops._quantized import _conversions
from kaio.ops._quantized._conversions import THREADS, UNPACKED_COLUMNS, UNPACKED_ROWS
from kaio.ops._quantized._weight import (
    FLOATS,
    GROUP,
    VERSION,
    Format,
    QuantizedWeight,
    checked_bits,
    checked_columns,
    packed_arrays,
    require_array,
    split_weight,
)
from kaio.runtime._queue._libraries import is_compiling

_INTEGERS = (i8, i16, i32, i64, u8, u16, u32, u64)
_ARRAYS = ("weight.values", "weight.scales", "weight.zeros")


def quantize(matrix: Any, bits: int, *, symmetric: bool = True) -> QuantizedWeight:
    """Round a matrix of floats to the nearest integers of 4 or 8 bits, and pack them.

    Each group of 128 rows in a column gets its own scale. A NaN or an infinity makes its whole
    group meaningless.

    Args:
        matrix: A K by N matrix of `f16`, `bf16`, `f32` or `f64`. For a torch `Linear`, pass
            `weight.T`.
        bits: 4 or 8.
        symmetric: If true, a group's largest magnitude maps to 7 or 127. If false, each group also
            gets a zero point, and its range, widened to include 0, maps to 0 to 15 or 255.

    Returns:
        The packed weight. Its scales have the matrix's dtype, or `f32` for `f64`.

    Raises:
        ArgumentError: If `matrix` has another dtype or not two axes, or `bits` is not 4 or 8.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weight = kaio.ops.quantize(np.array([[14.0], [-4.3], [0.4]], np.float32), bits=4)
        >>> weight.scales.round(3).tolist(), kaio.ops.dequantize(weight).round(3).tolist()
        ([[2.0]], [[14.0], [-4.0], [0.0]])
    """
    bits, symmetric = checked_bits("quantize", bits), as_flag("quantize", "symmetric", symmetric)
    return _weight(QUANTIZE({"matrix": matrix}, None, bits, symmetric), bits, matrix)


def pack_weight(integers: Any, scales: Any, zeros: Any = None, *, bits: int) -> QuantizedWeight:
    """Pack a matrix that is already quantized, such as one from a checkpoint.

    The matrix is `scales * (integers - zeros)`, with a scale and a zero point for each group of 128
    rows in a column. The call waits for the device to check the integers' range, so it can't be
    compiled or captured in a graph.

    Args:
        integers: A K by N matrix of any integer dtype. With `zeros`, its elements are from 0 to
            `2**bits - 1`. Without, they are from `-2**(bits - 1)` to `2**(bits - 1) - 1`.
        scales: A matrix of `f16`, `bf16` or `f32`, with a row for each group and N columns.
        zeros: Zero points from 0 to `2**bits - 1` in the shape of `scales`, or `None`.
        bits: 4 or 8.

    Returns:
        The packed weight.

    Raises:
        ArgumentError: If a shape, a dtype or `bits` is not as above, an integer or zero point is
            out of range, or the call is under `torch.compile` or `jax.jit`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> integers, zeros = np.array([[0], [15]]), np.array([[5]])
        >>> weight = kaio.ops.pack_weight(integers, np.array([[0.5]], np.float16), zeros, bits=4)
        >>> kaio.ops.dequantize(weight).tolist()
        [[-2.5], [5.0]]
    """
    bits = checked_bits("pack_weight", bits)
    given = [integers, scales, zeros]
    if (
        is_compiling()
        or is_traced_by_jax(given)
        or (framework_for(given) and not is_spread_by_jax(given))
    ):
        raise kaio.ArgumentError(
            "pack_weight: it reads the integers to check them, so call it outside torch.compile "
            "and jax.jit"
        )
    arrays = PACK_WEIGHT({"integers": integers, "scales": scales, "zeros": zeros}, None, bits)
    least, side = (-(2 ** (bits - 1)), "without") if zeros is None else (0, "with")
    most = least + 2**bits - 1
    for name, matrix in (("integers", integers), ("zeros", zeros)):
        if matrix is not None and (at := _first_out_of_range(matrix, least, most)):
            raise kaio.ArgumentError(
                f"pack_weight: {name}{at} is out of range: {side} zeros, {bits} bits hold {least} "
                f"to {most}"
            )
    return _weight(arrays, bits, integers)


def dequantize(weight: QuantizedWeight, dtype: Any = None, *, out: Any = None) -> Any:
    """Turn a packed weight into the matrix of floats that it stands for.

    Args:
        weight: A packed K by N matrix.
        dtype: `f16`, `bf16` or `f32`. The default is the dtype of the weight's scales.
        out: The array for the result. It must not overlap the weight's arrays.

    Returns:
        A K by N matrix, of the same library as the weight's arrays.

    Raises:
        ArgumentError: If `weight` is not a valid `QuantizedWeight`, `dtype` is not one of those
            above, or `out` doesn't match the result or overlaps the weight.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weight = kaio.ops.quantize(np.array([[127], [-3.2]], np.float16), bits=8)
        >>> kaio.ops.dequantize(weight, kaio.f32).ravel()
        array([127.,  -3.], dtype=float32)
    """
    arrays, form = split_weight("dequantize", "weight", weight)
    return DEQUANTIZE(arrays, out, form, dtype)


def unpack_weight(weight: QuantizedWeight) -> tuple[Any, Any, Any]:
    """Return the integers, scales and zero points of a packed weight. It undoes `pack_weight`.

    Args:
        weight: A packed K by N matrix.

    Returns:
        The K by N integers, which are `u8` if the weight has zero points and `i8` if not, and then
        `weight.scales` and `weight.zeros` themselves.

    Raises:
        ArgumentError: If `weight` is not a valid `QuantizedWeight`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weight = kaio.ops.quantize(np.array([[14], [-4]], np.float16), bits=4)
        >>> integers, scales, zeros = kaio.ops.unpack_weight(weight)
        >>> integers.tolist(), scales.tolist(), zeros
        ([[7], [-2]], [[2.0]], None)
    """
    arrays, form = split_weight("unpack_weight", "weight", weight)
    integers = UNPACK_WEIGHT(arrays, None, form)
    return integers, weight.scales, weight.zeros


def _weight(arrays: tuple[Any, ...], bits: int, matrix: Any) -> QuantizedWeight:
    values, scales, zeros = (*arrays, None)[:3]
    return QuantizedWeight(values, scales, zeros, bits, int(matrix.shape[0]), VERSION)


def _first_out_of_range(matrix: Any, least: int, most: int) -> list[int] | None:
    """Return the index of the first element outside `least` to `most`, or None."""
    if is_spread_by_jax([matrix]):  # ops on sharded JAX arrays take no `out`
        matrix = np.asarray(matrix)
    size = math.prod(matrix.shape)
    firsts = np.empty(_searching_blocks(size), np.int64)
    _RANGE_CHECK({"matrix": matrix}, firsts, least, most)
    first = int(firsts.min(initial=size))
    return list(divmod(first, matrix.shape[1])) if first < size else None


def _searching_blocks(size: int) -> int:
    return int(min(cdiv(size, 16 * THREADS), 1024))


def _search_results(given: tuple[View], *_: int) -> list[Result]:
    return [Result(i64, (_searching_blocks(math.prod(given[0].shape)),))]


def _plan_search(plan: Plan, given: tuple[View], outputs: tuple[View], *limits: int) -> None:
    plan.launch(_conversions.find_misfits, outputs[0].shape[0], *given, *limits, *outputs)


def _matrix_shape(name: str, matrix: View, dtypes: tuple[Any, ...]) -> tuple[int, ...]:
    if len(matrix.shape) != 2:
        raise kaio.ArgumentError(
            f"argument {name!r} must have two axes, not the shape {matrix.shape}"
        )
    require_array(name, matrix, dtypes, matrix.shape)
    return matrix.shape


def _quantized_results(given: tuple[View], bits: int, symmetric: bool) -> list[Result]:
    (rows, columns), dtype = _matrix_shape("matrix", given[0], (*FLOATS, f64)), given[0].dtype
    return packed_arrays((bits, rows), columns, f32 if dtype is f64 else dtype, not symmetric)


def _plan_quantizing(plan: Plan, given: tuple[View], packed: Any, bits: int, _: bool) -> None:
    grid = cdiv(math.prod(packed[0].shape), THREADS)
    plan.launch(_conversions.quantize, grid, given[0].T, packed, bits)


def _packed_results(given: tuple[Any, ...], bits: int) -> list[Result]:
    integers, scales, zeros = given
    rows, columns = _matrix_shape("integers", integers, _INTEGERS)
    results = packed_arrays((bits, rows), columns, scales.dtype, zeros is not None)
    require_array("scales", scales, FLOATS, results[1].shape)
    if zeros is not None:
        require_array("zeros", zeros, _INTEGERS, results[1].shape)
    return results


def _plan_packing(plan: Plan, given: tuple[Any, ...], packed: Any, bits: int) -> None:
    grid = cdiv(math.prod(packed[0].shape), THREADS)
    plan.launch(_conversions.pack, grid, (given[0].T, *filter(None, given[1:])), packed, bits)


def _dequantized_results(given: tuple[Any, ...], form: Format, dtype: Any) -> list[Result]:
    shape = form[1], checked_columns("weight", given, form)
    return [Result(given[1].dtype if dtype is None else float_type(dtype), shape)]


def _unpacked_results(given: tuple[Any, ...], form: Format) -> list[Result]:
    shape = form[1], checked_columns("weight", given, form)
    return [Result(i8 if given[2] is None else u8, shape)]


def add_unpacking(plan: Plan, arrays: tuple[Any, ...], matrix: View, bits: int) -> None:
    """Add a launch that unpacks a weight to a K by N matrix, ideally one contiguous along K."""
    groups, columns = arrays[1].shape
    grid = cdiv(groups * GROUP // UNPACKED_ROWS * cdiv(columns, UNPACKED_COLUMNS), THREADS)
    plan.launch(_conversions.unpack, grid, tuple(filter(None, arrays)), matrix.T, bits)


def _plan_unpacking(plan: Plan, given: Any, outputs: tuple[View], form: Format, *_: Any) -> None:
    add_unpacking(plan, given, outputs[0], form[0])


_RANGE_CHECK = PlannedOperator("pack_weight", _search_results, _plan_search, arrays=("matrix",))
QUANTIZE = PlannedOperator("quantize", _quantized_results, _plan_quantizing, arrays=("matrix",))
PACK_WEIGHT = PlannedOperator(
    "pack_weight", _packed_results, _plan_packing, arrays=("integers", "scales")
)
DEQUANTIZE = PlannedOperator(
    "dequantize", _dequantized_results, _plan_unpacking, _ARRAYS[:2], no_overlap=_ARRAYS
)
UNPACK_WEIGHT = PlannedOperator("unpack_weight", _unpacked_results, _plan_unpacking, _ARRAYS[:2])
