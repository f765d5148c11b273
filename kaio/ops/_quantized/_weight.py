"""The packed form of a weight matrix, and the checks that arrays are in it."""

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
    """A K by N matrix whose element (k, n) is `scales[k // 128, n] * (u - zeros[k // 128, n])`.

    `u` is an unsigned field of `bits` bits in `values[n]`. Each chunk of four words has the next
    `128 // bits` rows: row `8 * j + 2 * t + h` of them is field j of half h of word t, counting
    from the low end. Without `zeros`, each is `2 ** (bits - 1)`. This is the same on every device.
    """

    #: i32, with a row for each column of the matrix, padded to whole groups.
    values: Any
    #: f16, bf16 or f32, with a row for each group.
    scales: Any
    #: u8, in the shape of `scales`, or None.
    zeros: Any
    bits: int
    #: K.
    rows: int
    #: That of the layout.
    version: int


#: What a weight's arrays don't tell: its bits and its rows.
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


def taken_apart(op: str, name: str, weight: Any) -> tuple[dict[str, Any], Format]:
    """Return a weight's arrays, named for messages, and its format."""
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
    """Return the N of a weight whose arrays go together."""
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
