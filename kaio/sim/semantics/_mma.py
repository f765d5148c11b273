"""Warp-wide matrix multiply and accumulate, with the sums that Hopper gives."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from kaio.ir.isa import Form
from kaio.sim._actions import Collective, Team
from kaio.sim._operands import Site
from kaio.sim._values import Array, Value, bits_of
from kaio.sim._wave import WARP
from kaio.sim.semantics import _exact, _tensor_core
from kaio.sim.semantics._convert import TF32_BITS
from kaio.sim.semantics._formats import F32, FORMATS, format_of, pack, unpack
from kaio.sim.semantics._registry import handles

_LANE = np.arange(WARP)[:, None]


class _Fragments(NamedTuple):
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

    def transposed(self) -> "_Fragments":
        count, rows, columns = self.shape
        return _Fragments((count, columns, rows), self.matrix, self.column, self.row)


def _tiled(rows: int, columns: int, run: int) -> _Fragments:
    """Tiles of 8 rows, taken downwards first. Four lanes share a row, with `run` elements each."""
    tile, within = np.divmod(np.arange(rows * columns // WARP), run)
    across, down = np.divmod(tile, rows // 8)
    row, column = _LANE // 4 + 8 * down, (_LANE % 4 + 4 * across) * run + within
    return _Fragments((1, rows, columns), 0, row, column)


def _quad_pairs(form: Form, name: str) -> _Fragments:
    """Volta's m8n8k4: product q belongs to lanes 4q to 4q+3 of each half of the warp."""
    matrix, upper = _LANE % 16 // 4, _LANE // 16 * 4
    if name in "AB":
        i = np.arange(4)
        along_k = (
            form.modifiers["alayout"] == "row"
            if name == "A"
            else form.modifiers["blayout"] == "col"
        )
        outer, k = (_LANE % 4 + upper, i) if along_k else (i + upper, _LANE % 4)
        fragments = _Fragments((4, 8, 4), matrix, outer, k)
        return fragments if name == "A" else fragments.transposed()
    i = np.arange(8)
    if form.modifiers[name] == "f16":
        return _Fragments((4, 8, 8), matrix, _LANE % 4 + upper, i)
    return _Fragments((4, 8, 8), matrix, (_LANE & 1) + (i & 2) + upper, (i & 5) + (_LANE & 2))


def _per_register(element: str) -> int:
    if element in FORMATS:
        return max(4 // format_of(element).dtype.itemsize, 1)
    return 1 if element == "tf32" else 32 // int(element[1:])


@cache
def _fragments(form: Form, name: str) -> _Fragments:
    m, n, k = map(int, re.findall(r"\d+", form.modifiers["shape"]))
    if (form.modifiers["shape"], form.modifiers["A"]) == ("m8n8k4", "f16"):
        return _quad_pairs(form, name)
    run = _per_register(form.modifiers[name])
    if name == "B":
        return _tiled(n, k, run).transposed()
    return _tiled(m, k, run) if name == "A" else _tiled(m, n, 2)


def _elements(register: Array, element: str) -> list[Array]:
    """Return the elements that a register holds, lowest first."""
    count = _per_register(element)
    if element == "tf32":
        return [F32.widen(register & TF32_BITS)]
    if element in FORMATS:
        return [format_of(element).widen(part) for part in unpack(bits_of(register), count)]
    bits, word = 32 // count, register.view(np.int32 if element[0] == "s" else np.uint32)
    return [word << 32 - bits * (i + 1) >> 32 - bits for i in range(count)]


def _registers(form: Form, elements: list[Array]) -> list[Array]:
    element = form.modifiers["D"]
    if element == "s32":
        if "satfinite" in form.modifiers:
            elements = [x.clip(-(2**31), 2**31 - 1) for x in elements]
        return [x.astype(np.int64).astype(np.int32) for x in elements]
    format_ = format_of(element)
    held = [format_.canonical(format_.narrow(x)) for x in elements]
    return list(map(pack, held[::2], held[1::2])) if element == "f16" else held


def _multiply_add(form: Form, a: Array, b: Array, c: Array) -> Value:
    modifiers = form.modifiers
    element, sums = modifiers["A"], modifiers["D"]
    if modifiers.get("combine") == "xor":
        return a @ (1 - b) + (1 - a) @ b + c
    if sums == "s32":
        return a @ b + c
    if sums == "f64":
        for k in range(a.shape[-1]):
            c = _exact.fma_f64(a[..., k, None], b[..., None, k, :], c, modifiers.get("rnd", "rn"))
        return c
    if element in ("e4m3", "e5m2"):
        # Hopper has no such instruction. The halves of each register go through an f16 one in turn.
        total, upper = np.zeros_like(c), np.arange(a.shape[-1]) % 4 >= 2
        for half in (~upper, upper):
            factors = a[..., half], b[..., half, :]
            total = _tensor_core.multiply_add(*factors, total, "f16", "f16", sums)
        return _exact.odd_sum(total, c)
    return _tensor_core.multiply_add(a, b, c, element, element, sums)


@handles("mma", "sync aligned shape alayout blayout satfinite rnd combine popc D A B C")
def _mma(site: Site) -> Collective:
    form = site.form
    sources = {name: site.sources(position) for position, name in enumerate("ABC", 1)}

    def multiply(team: Team, *registers: Array) -> Sequence[Array]:
        remaining, matrices = iter(registers), []
        for name, readers in sources.items():
            element = form.modifiers[name]
            elements = [x for _ in readers for x in _elements(next(remaining), element)]
            matrices.append(_fragments(form, name).assemble(elements))
        d = _multiply_add(form, *matrices)
        return _registers(form, _fragments(form, "D").distribute(d))

    readers = [reader for readers in sources.values() for reader in readers]
    return Collective(None, readers, site.results(), multiply)
