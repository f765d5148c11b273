"""`wgmma`, a warpgroup's matrix product. It runs at once, and the checks enforce the wait."""

import re

import numpy as np

from kaio._errors import KernelError
from kaio.ir._targets import WARP_SIZE, WARPGROUP_SIZE
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._analysis._facts import registers_of
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._unwritten import Taints
from kaio.sim._memory import WIDEST_ACCESS
from kaio.sim._numerics import _tensor_core
from kaio.sim._ordering._stamps import Kind
from kaio.sim._semantics._async_copies._tensor_map import swizzled
from kaio.sim._semantics._matrix._fragments import (
    elements_in,
    elements_of,
    per_register,
    registers_for,
    tiled,
)
from kaio.sim._semantics._registry import handles
from kaio.sim._state._actions import Wait
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._operands import Site
from kaio.sim._sync._waits import all_of
from kaio.sim._values import UNSIGNED, Array, spread

_ROWS_PER_WARP, _CORE = 16, 8
#: The bytes of a row, for each of a descriptor's swizzle modes.
_SPANS = np.array([16, 128, 64, 32])


def _addresses(descriptors: Array, outer: Array, inner: Array, transposed: bool) -> Array:
    """Return where chunks of 16 bytes lie: a row for each descriptor.

    `inner` counts chunks along the axis that is contiguous, and `outer` elements along the other.
    """
    start, leading, stride = ((descriptors[:, None] >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    span, phase = _SPANS[descriptors[:, None] >> 62 & 3], descriptors[:, None] >> 49 & 7
    if transposed:
        plain = span == WIDEST_ACCESS
        leading, stride = np.where(plain, stride, leading), np.where(plain, leading, stride)
    boxes, across = np.divmod(inner * WIDEST_ACCESS, span)
    addresses = start + outer // _CORE * stride + outer % _CORE * span + boxes * leading + across
    return swizzled(addresses, span, phase)


class _SharedMatrix:
    """Operand A or B, when it is in shared memory and given by a descriptor."""

    def __init__(self, site: Site, name: str, rows: int, depth: int) -> None:
        self._descriptor = site.source(site.at(f"{name}_desc"))
        self._element = site.form.modifiers[name.upper()]
        self._transposed = bool(site.literal(f"trans_{name}"))
        access = Access(site, None, WIDEST_ACCESS)
        self._access = access.with_role(access.role._replace(proxied=True))
        per_chunk = 4 * per_register(self._element)
        self._shape = (depth, rows) if self._transposed else (rows, depth)
        chunks = np.arange(rows * depth // per_chunk)
        self._outer, self._inner = np.divmod(chunks, self._shape[1] // per_chunk)
        # Each warp reads its own rows of A, and all of B.
        row = self._inner * per_chunk if self._transposed else self._outer
        warp = row // _ROWS_PER_WARP if name == "a" else chunks % 4
        self._readers = warp * WARP_SIZE + chunks // 4 % WARP_SIZE

    def read(self, group: Group) -> tuple[Array, Taints]:
        """Return a matrix for each warpgroup, whose last axis is K."""
        descriptors = spread(self._descriptor(group), group.size).view(np.int64)
        by_warpgroup = descriptors.reshape(-1, WARPGROUP_SIZE)
        if (differs := by_warpgroup != by_warpgroup[:, :1]).any():
            text = "the threads of a warpgroup give wgmma different descriptors"
            raise group.fault(KernelError, int(differs.argmax()), text)
        addresses = _addresses(by_warpgroup[:, 0], self._outer, self._inner, self._transposed)
        readers = Subgroup(
            group, (np.arange(0, group.size, WARPGROUP_SIZE)[:, None] + self._readers).ravel()
        )
        checks, access = group.wave.find(Checks), self._access
        agents = checks.asynchrony.agents(readers.lane_array(), Kind.MMA) if checks else None
        pieces = access.locate_at(readers, addresses.ravel().astype(np.uint32))
        (chunks,), taints = _transfer.read(readers, pieces, access.role, UNSIGNED[128], agents)
        elements = np.stack(elements_in(chunks.view(np.uint32), self._element), axis=1)
        matrices = elements.astype(np.float64, copy=False).reshape(-1, *self._shape)
        return matrices.swapaxes(1, 2) if self._transposed else matrices, taints


@handles("wgmma.mma_async", "sync aligned shape D A B satfinite combine popc")
def _multiply(site: Site) -> Wait:
    form, modifiers = site.form, site.form.modifiers
    m, n, k = map(int, re.findall(r"\d+", modifiers["shape"]))
    held = site.position("a")
    shared_a = _SharedMatrix(site, "a", m, k) if held is None else None
    shared_b, keeps = _SharedMatrix(site, "b", n, k), site.source(site.at("scale_d"))
    negates = (site.literal("scale_a", 1) == 1) != (site.literal("scale_b", 1) == 1)
    inputs = [*site.items(0), *(() if held is None else site.items(held))]
    sums, writers = tiled(_ROWS_PER_WARP, n, 2), site.results()
    factors = tiled(_ROWS_PER_WARP, k, per_register(modifiers["A"]))
    registers = {at: site.sources(at) for at in (0, held) if at is not None}
    sum_names, factor_names = registers_of(site.instr)

    def in_registers(group: Group, position: int, name: str, columns: int) -> Array:
        values = [spread(read(group), group.size) for read in registers[position]]
        elements = elements_of(values, modifiers[name])
        return (sums if name == "D" else factors).assemble(elements).reshape(-1, m, columns)

    def multiply(group: Group) -> None:
        a, a_taints = shared_a.read(group) if shared_a else (in_registers(group, 1, "A", k), None)
        b, b_taints = shared_b.read(group)
        kept = spread(keeps(group), group.size)[::WARP_SIZE].repeat(_ROWS_PER_WARP)
        a, b = -a if negates else a, b.swapaxes(1, 2)
        c = np.where(kept.reshape(-1, m, 1), in_registers(group, 0, "D", n), 0.0)
        if modifiers["D"] == "s32":
            d = a @ b + c
        else:
            d = _tensor_core.multiply_add(a, b, c, modifiers["A"], modifiers["B"], modifiers["D"])
        results = registers_for(form, sums.distribute(d.reshape(-1, 1, _ROWS_PER_WARP, n)))
        for write, result in zip(writers, results, strict=True):
            write(group, result)
        if checks := group.wave.find(Checks):
            lanes = group.lane_array()
            checks.wgmma_fences.check(lanes, site.instr, sum_names + factor_names)
            checks.asynchrony.begin_multiplying(group, site.instr, sum_names, factor_names)
            taints = [*(a_taints or ()), *(b_taints or ())]
            taints += _transfer.taints_of(group, inputs) or ()
            checks.unwritten.taint_nans(site.items(0), lanes, results, taints)

    return Wait(all_of(WARPGROUP_SIZE, form), multiply)


@handles("wgmma.fence wgmma.commit_group wgmma.wait_group", "sync aligned")
def _groups(site: Site) -> Wait:
    opcode, newest = site.form.opcode, site.literal("pending")

    def run(group: Group) -> None:
        checks = group.wave.find(Checks)
        if checks and opcode == "wgmma.commit_group":
            checks.asynchrony.commit(group.lane_array(), Kind.MMA)
            checks.wgmma_fences.commit(group.lane_array())
        elif checks and opcode == "wgmma.fence":
            checks.wgmma_fences.fence(group.lane_array())
        elif checks and opcode == "wgmma.wait_group":
            checks.asynchrony.wait(group.lane_array(), Kind.MMA, newest)

    return Wait(all_of(WARPGROUP_SIZE, site.form), run)
