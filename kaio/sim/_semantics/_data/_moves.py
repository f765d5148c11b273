"""Moves, loads and stores.

Caches change nothing here. A multimem address is an ordinary one, as for a group of one device.
"""

import numpy as np

from kaio.ir import Type, Vec
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._numerics._formats import pack, unpack
from kaio.sim._semantics._registry import FLOATS, INTEGERS, apply, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._values import DTYPES, JUNK_BYTE, UNSIGNED, Value, spread

_ACCESS_SLOTS = "weak mmio order within space cache nc evict hint prefetch vec"
_DATA = f"b8 u8 s8 b128 {INTEGERS} {FLOATS}"


def _unchanged(value: Value) -> Value:
    return value


@handles("mov", types=f"pred {INTEGERS} f32 f64")
def _move(site: Site) -> Step:
    result, source = site.operands
    bits = site.specs[0].type.bits
    if type(source) is Vec:
        (write,), parts = site.results(), site.sources(1, Type(f"b{bits // len(source.items)}"))
        return lambda group: write(group, pack(*[part(group) for part in parts]))
    if type(result) is not Vec:
        return apply(site, _unchanged)
    whole, writers = site.source(1), site.results(Type(f"b{bits // len(result.items)}"))

    def split(group: Group) -> None:
        for write, part in zip(writers, unpack(whole(group), len(writers)), strict=True):
            write(group, part)

    return split


@handles("mov", types="b128")
def _move_wide(site: Site) -> Step:
    """NumPy has no arithmetic of this width, so parts are joined and split as bytes."""
    counts = len(site.items(0)), len(site.items(1))
    result, source = (Type(f"b{128 // count}") for count in counts)
    writers, parts = site.results(result), site.sources(1, source)

    def move(group: Group) -> None:
        rows = np.stack([spread(part(group), group.size) for part in parts], axis=1)
        for write, column in zip(writers, rows.view(UNSIGNED[result.bits]).T, strict=True):
            write(group, column.copy())

    return move


@handles("ld ldu multimem.ld_reduce", f"{_ACCESS_SLOTS} op acc", _DATA)
def _load(site: Site) -> Step:
    dtype, writers, results = DTYPES[site.form.modifiers["T"]], site.results(), site.items(0)
    access = Access(site, 1, len(writers) * dtype.itemsize)

    def load(group: Group) -> None:
        values, taints = _transfer.read(group, access.locate(group), access.role, dtype)
        _transfer.taint_results(group, results, None if site.seeds_cas else taints)
        for write, value in zip(writers, values, strict=True):
            write(group, value)

    return load


@handles("st multimem.st", _ACCESS_SLOTS, _DATA)
def _store(site: Site) -> Step:
    dtype, sources, operands = DTYPES[site.form.modifiers["T"]], site.sources(1), site.items(1)
    access = Access(site, 0, len(sources) * dtype.itemsize, writes=True)

    def store(group: Group) -> None:
        values, taints = [read(group) for read in sources], _transfer.taints_of(group, operands)
        _transfer.write(group, access.locate(group), access.role, values, taints)

    return store


@handles("discard", "space level")
def _discard(site: Site) -> Step:
    access = Access(site, 0, site.literal("size"), writes=True)
    count = access.role.nbytes
    junk = [np.uint8(JUNK_BYTE)] * count
    return lambda group: _transfer.write(group, access.locate(group), access.role, junk)
