"""How the elements of a matrix are spread over the registers of a warp."""

from typing import NamedTuple

import numpy as np

from kaio.ir.isa import Form
from kaio.sim._values import Array, Value, bits_of
from kaio.sim._wave import WARP
from kaio.sim.semantics._convert import TF32_BITS
from kaio.sim.semantics._formats import F32, FORMATS, format_of, pack, unpack

LANE = np.arange(WARP)[:, None]


class Fragments(NamedTuple):
    """Where each lane's elements lie in a stack of matrices: indices of shape (32, elements)."""

    shape: tuple[int, int, int]
    matrix: Value
    row: Value
    column: Value

    def assemble(self, elements: list[Array]) -> Array:
        by_lane = np.stack(elements, axis=1).reshape(-1, WARP, len(elements))
        matrices = np.empty((len(by_lane), *self.shape))
        matrices[:, self.matrix, self.row, self.column] = by_lane
        return matrices

    def distribute(self, matrices: Array) -> list[Array]:
        by_lane = matrices[:, self.matrix, self.row, self.column]
        return list(by_lane.reshape(-1, by_lane.shape[-1]).T.copy())

    def transposed(self) -> "Fragments":
        count, rows, columns = self.shape
        return Fragments((count, columns, rows), self.matrix, self.column, self.row)


def tiled(rows: int, columns: int, run: int) -> Fragments:
    """Tiles of 8 rows, taken downwards first. Four lanes share a row, with `run` elements each."""
    tile, within = np.divmod(np.arange(rows * columns // WARP), run)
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


def registers_for(form: Form, elements: list[Array]) -> list[Array]:
    element = form.modifiers["D"]
    if element == "s32":
        if "satfinite" in form.modifiers:
            elements = [x.clip(-(2**31), 2**31 - 1) for x in elements]
        return [x.astype(np.int64).astype(np.int32) for x in elements]
    format_ = format_of(element)
    held = [format_.canonical(format_.narrow(x)) for x in elements]
    return list(map(pack, held[::2], held[1::2])) if element == "f16" else held
