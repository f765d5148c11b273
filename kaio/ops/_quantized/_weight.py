"""The packed form of a weight matrix, and the checks on it.

Users' pickles name this module and list `QuantizedWeight`'s fields by position. So the class must
stay here, and keep its name and the order of its fields.
"""

import numbers
import operator
from typing import Any, NamedTuple

import kaio
from kaio import bf16, f16, f32, i32, u8
from kaio._operators._views import Result, View

#: The rows of a column that share a scale.
GROUP = 128
VERSION = 1
FLOATS = (f16, bf16, f32)


class QuantizedWeight(NamedTuple):
    """A K by N matrix packed to 4 or 8 bits, as `quantize` and `pack_weight` make it.

    It is a named tuple of plain arrays and integers, whose layout is the same on every device. Move
    or save its fields, or pickle it whole: later versions of kaio can open it.

    Element `(k, n)` is `scales[k // 128, n] * (u - zeros[k // 128, n])`, where `u` is an unsigned
    field of `bits` bits in `values[n]`. Each four words there hold the next `128 // bits` rows. Row
    `8 * j + 2 * t + h` of those is field `j` of half `h` of word `t`, counting from the low end.

    Attributes:
        values: `i32`, with a row for each column of the matrix, padded to whole groups of 128 rows.
        scales: `f16`, `bf16` or `f32`, with a row for each group and N columns.
        zeros: `u8` in the shape of `scales`. `None` stands for `2 ** (bits - 1)` everywhere.
        bits: 4 or 8.
        rows: K.
        version: The version of this layout, which is 1. Every op refuses another.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> weight = kaio.ops.quantize(np.ones((200, 3), np.float16), bits=4)
        >>> weight.values.shape, weight.scales.shape, weight.zeros, weight.rows
        ((3, 32), (2, 3), None, 200)
    """

    values: Any
    scales: Any
    zeros: Any
    bits: int
    rows: int
    version: int


#: A weight's bits and rows, which the shapes of its arrays don't determine.
Format = tuple[int, int]


def packed_arrays(form: Format, columns: int, scale_type: Any, has_zeros: bool) -> list[Result]:
    bits, groups = form[0], (form[1] + GROUP - 1) // GROUP
    return [
        Result(i32, (columns, groups * GROUP * bits // 32)),
        Result(scale_type, (groups, columns)),
        *[Result(u8, (groups, columns))] * has_zeros,
    ]


def checked_bits(op: str, bits: Any) -> int:
    if not isinstance(bits, numbers.Integral) or int(bits) not in (4, 8):
        raise kaio.ArgumentError(f"{op}: bits must be 4 or 8, not {bits!r}")
    return int(bits)


def split_weight(op: str, name: str, weight: Any) -> tuple[dict[str, Any], Format]:
    """Check a weight, and return its arrays under the names that errors use, and its format."""
    if not isinstance(weight, QuantizedWeight):
        raise kaio.ArgumentError(
            f"{op}: argument {name!r} must be a QuantizedWeight, not {type(weight).__name__}: "
            "make one with quantize or pack_weight"
        )
    try:
        bits, rows, version = [operator.index(each) for each in weight[3:]]
    except TypeError:
        raise kaio.ArgumentError(
            f"{op}: the bits, rows and version of {name!r} must be integers, not {weight[3:]}. "
            "Under jax.jit, pass only its arrays, and put it together inside"
        ) from None
    if version != VERSION:
        raise kaio.ArgumentError(
            f"{op}: argument {name!r} has version {version} of the packed layout, and this kaio "
            f"reads version {VERSION}: pack it again, or use the kaio that packed it"
        )
    arrays = {
        f"{name}.values": weight.values,
        f"{name}.scales": weight.scales,
        f"{name}.zeros": weight.zeros,
    }
    return arrays, (checked_bits(op, bits), rows)


def require_array(name: str, given: Any, dtypes: tuple[Any, ...], shape: tuple[int, ...]) -> None:
    if type(given) is not View or given.dtype not in dtypes or given.shape != shape:
        found = f"of {given.dtype} with {given.shape}" if type(given) is View else "no array"
        raise kaio.ArgumentError(
            f"argument {name!r} must be of {' or '.join(map(str, dtypes))} with the shape {shape}, "
            f"but is {found}"
        )


def checked_columns(name: str, arrays: tuple[Any, ...], form: Format) -> int:
    """Check the dtypes and shapes of a weight's arrays, and return its number of columns."""
    values, scales, zeros = arrays
    if form[1] < 0:
        raise kaio.ArgumentError(f"argument {name!r} can't have {form[1]} rows")
    columns = values.shape[0] if type(values) is View and values.shape else 0
    words, groups = (each.shape for each in packed_arrays(form, columns, f32, False))
    require_array(f"{name}.values", values, (i32,), words)
    require_array(f"{name}.scales", scales, FLOATS, groups)
    if zeros is not None:
        require_array(f"{name}.zeros", zeros, (u8,), groups)
    return columns
