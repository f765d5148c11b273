"""`mma.sync`: a warp's matrix multiply and accumulate, rounded as Hopper does it."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from kaio.ir.isa import Form
from kaio.sim._numerics import _exact, _tensor_core
from kaio.sim._numerics._formats import F32
from kaio.sim._semantics._arithmetic._floating import double_arithmetic
from kaio.sim._semantics._matrix._fragments import (
    LANE,
    Fragments,
    elements_of,
    per_register,
    registers_for,
    tiled,
)
from kaio.sim._semantics._registry import Operation, handles
from kaio.sim._state._actions import Collective, Team
from kaio.sim._state._operands import Site
from kaio.sim._values import Array, Value


def _quad_pairs(form: Form, name: str) -> Fragments:
    """Volta's m8n8k4: product q belongs to lanes 4q to 4q+3 of each half of the warp."""
    matrix, upper = LANE % 16 // 4, LANE // 16 * 4
    if name in "AB":
        i = np.arange(4)
        along_k = form.modifiers[f"{name.lower()}layout"] == ("row" if name == "A" else "col")
        outer, k = (LANE % 4 + upper, i) if along_k else (i + upper, LANE % 4)
        fragments = Fragments((4, 8, 4), matrix, outer, k)
        return fragments if name == "A" else fragments.transposed()
    i = np.arange(8)
    if form.modifiers[name] == "f16":
        return Fragments((4, 8, 8), matrix, LANE % 4 + upper, i)
    return Fragments((4, 8, 8), matrix, (LANE & 1) + (i & 2) + upper, (i & 5) + (LANE & 2))


@cache
def _fragments(form: Form, name: str) -> Fragments:
    m, n, k = map(int, re.findall(r"\d+", form.modifiers["shape"]))
    if (form.modifiers["shape"], form.modifiers["A"]) == ("m8n8k4", "f16"):
        return _quad_pairs(form, name)
    run = per_register(form.modifiers[name])
    if name == "B":
        return tiled(n, k, run).transposed()
    return tiled(m, k, run) if name == "A" else tiled(m, n, 2)


def _in_turn(fma: Operation, a: Array, b: Array, total: Array) -> Array:
    """Accumulate a matrix product with one fma for each k, in order."""
    for k in range(a.shape[-1]):
        total = fma(a[..., k, None], b[..., None, k, :], total)
    return total


def _fma_f32(a: Array, b: Array, c: Array) -> Value:
    return F32.widen(F32.narrow(_exact.odd_sum(a * b, c)))


def _without_tensor_cores(a: Array, b: Array, c: Array, sums: str) -> Value:
    """Hopper does Volta's shape in ordinary f32, and for f16 sums takes two terms at a time."""
    terms, zero = (2, -0.0) if sums == "f16" else (4, 0.0)
    for k in range(0, 4, terms):
        factors = a[..., k : k + terms], b[..., k : k + terms, :]
        c = _fma_f32(_in_turn(_fma_f32, *factors, np.full_like(c, zero)), np.ones_like(c), c)
    return c


def _multiply_add(form: Form, a: Array, b: Array, c: Array) -> Value:
    modifiers = form.modifiers
    element, sums = modifiers["A"], modifiers["D"]
    if modifiers.get("combine") == "xor":
        return a @ (1 - b) + (1 - a) @ b + c
    if sums == "s32":
        return a @ b + c
    if sums == "f64":
        return _in_turn(double_arithmetic("fma", modifiers.get("rnd", "rn")), a, b, c)
    if modifiers["shape"] == "m8n8k4":
        return _without_tensor_cores(a, b, c, sums)
    if element in ("e4m3", "e5m2"):
        # Hopper has no fp8 `mma.sync`. ptxas uses two f16 ones, each on half of every register.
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
            elements = elements_of([next(remaining) for _ in readers], element)
            matrices.append(_fragments(form, name).assemble(elements))
        d = _multiply_add(form, *matrices)
        return registers_for(form, _fragments(form, "D").distribute(d))

    readers = [reader for readers in sources.values() for reader in readers]
    return Collective(None, readers, site.results(), multiply)
