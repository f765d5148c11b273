"""How register values are held.

A value is a NumPy array with an item per lane, or a NumPy scalar if all lanes agree. It has the
width of its register, and the dtype of the instruction that wrote it. Values are shared freely,
so nothing changes one in place.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from kaio.ir import Type

Value: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]

UNSIGNED: dict[int, DType] = {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
UNSIGNED[128] = np.dtype("V16")
SIGNED: dict[int, DType] = {bits: np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}


def _dtype(type_: Type) -> DType:
    if type_ is Type.pred:
        return np.dtype(bool)
    if type_ in (Type.f32, Type.f64):
        return np.dtype(f"f{type_.bits // 8}")
    return (SIGNED if type_.kind == "signed" else UNSIGNED)[type_.bits]


#: The dtype that instructions see each type as. Half-precision and packed types are plain bits.
DTYPES: dict[str, DType] = {type_: _dtype(type_) for type_ in Type}

#: The byte that fills undefined registers and memory. It makes a NaN in every float format.
JUNK_BYTE = 0xFF


def junk(dtype: DType) -> Value:
    """Return the value of a dtype that an undefined register holds."""
    if dtype.kind == "b":
        return np.True_
    return np.full(dtype.itemsize, JUNK_BYTE, np.uint8).view(dtype)[0]


def bits_of(value: Value) -> Value:
    return value.view(UNSIGNED[8 * value.itemsize])


def same_bits(a: Value, b: Value) -> bool:
    return a is b or bool((bits_of(a) == bits_of(b)).all())


def pick(value: Value, positions: Array | None) -> Value:
    """Return a value's items at some positions, or all of them for None. A scalar stays one."""
    return value.take(positions) if value.ndim and positions is not None else value


def spread(value: Value, size: int) -> Array:
    """Return a value as an array with an item per lane, even if it is a scalar."""
    array: Array = value if value.ndim else np.full(size, value)
    return array


def anywhere(condition: Value) -> bool:
    """Return `condition.any()`, without that method's cost on scalars."""
    return bool(condition.any() if condition.ndim else condition)


def where(condition: Value, a: Value, b: Value) -> Value:
    """`np.where` for two values of one dtype, which keeps uniform values uniform."""
    if condition.ndim:
        return np.where(condition, a, b)
    return a if condition else b


def group_by(*columns: Array) -> Iterator[tuple[list[int], Array]]:
    """Yield each distinct row of some columns, with the positions that have it."""
    size = len(columns[0])
    if size and all((column == column[0]).all() for column in columns):
        yield [int(column[0]) for column in columns], np.arange(size)
    elif size:
        order = np.lexsort(columns[::-1])
        rows = np.stack([column[order] for column in columns], axis=1)
        starts = [0, *((rows[1:] != rows[:-1]).any(axis=1).nonzero()[0] + 1).tolist()]
        for row, start, end in zip(rows[starts].tolist(), starts, [*starts[1:], size], strict=True):
            yield row, order[start:end]
