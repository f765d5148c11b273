"""How the elements of a matrix are spread over the registers of a warp."""

from collections.abc import Sequence

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Form
from kaio.sim._numerics._formats import F32, FORMATS, TF32_BITS, format_of, pack, unpack
from kaio.sim._values import Array, Value, bits_of

LANE = np.arange(WARP_SIZE)[:, None]


class Fragments:
    """Where each lane's elements lie in a stack of matrices: indices of shape (32, elements)."""

    def __init__(
        self, shape: tuple[int, int, int], matrix: Value, row: Value, column: Value
    ) -> None:
        self._shape, self._indices = shape, (matrix, row, column)
        self._places = np.ravel_multi_index(np.broadcast_arrays(*self._indices), shape).T
        self._sources = self._places.ravel().argsort()

    def assemble(self, elements: Array) -> Array:
        """`elements` has a row for each of a lane's elements, and a column for each lane."""
        by_warp = elements.reshape(len(elements), -1, WARP_SIZE).swapaxes(0, 1)
        matrices: Array = by_warp.reshape(len(by_warp), -1).take(self._sources, axis=1)
        return matrices.astype(np.float64, copy=False).reshape(-1, *self._shape)

    def distribute(self, matrices: Array) -> Array:
        by_warp: Array = matrices.reshape(len(matrices), -1).take(self._places, axis=1)
        return by_warp.swapaxes(0, 1).reshape(len(self._places), -1)

    def transposed(self) -> "Fragments":
        (count, rows, columns), (matrix, row, column) = self._shape, self._indices
        return Fragments((count, columns, rows), matrix, column, row)


def tiled(rows: int, columns: int, run: int) -> Fragments:
    """Return the usual MMA layout: tiles of 8 rows, numbered downwards first.

    Four lanes share a tile's row, with `run` consecutive elements each.
    """
    tile, within = np.divmod(np.arange(rows * columns // WARP_SIZE), run)
    across, down = np.divmod(tile, rows // 8)
    row, column = LANE // 4 + 8 * down, (LANE % 4 + 4 * across) * run + within
    return Fragments((1, rows, columns), 0, row, column)


def per_register(element: str) -> int:
    if element in FORMATS:
        return max(4 // format_of(element).dtype.itemsize, 1)
    return 1 if element == "tf32" else 32 // int(element[1:])


def elements_in(register: Array, element: str) -> list[Array]:
    """Return the elements that a register holds, lowest first."""
    count = per_register(element)
    if element == "tf32":
        return [F32.widen(register & TF32_BITS)]
    if element in FORMATS:
        return [format_of(element).widen(part) for part in unpack(bits_of(register), count)]
    bits, word = 32 // count, register.view(np.int32 if element[0] == "s" else np.uint32)
    return [word << 32 - bits * (i + 1) >> 32 - bits for i in range(count)]


def elements_of(registers: Sequence[Array], element: str) -> Array:
    """Return a row for each element that some registers hold, in order."""
    parts = elements_in(np.array(registers), element)
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=1).reshape(-1, len(registers[0]))


def registers_for(form: Form, elements: Array) -> list[Array]:
    """Round a lane's result elements, and pack them into the registers of D."""
    element = form.modifiers["D"]
    if element == "s32":
        if "satfinite" in form.modifiers:
            elements = elements.clip(-(2**31), 2**31 - 1)
        return list(elements.astype(np.int64).astype(np.int32))
    format_ = format_of(element)
    held = format_.canonical(format_.narrow(elements))
    return list(pack(held[::2], held[1::2]) if element == "f16" else held)
