"""Conversions and queries of addresses, prefetches and cache policies."""

import numpy as np

from kaio.ir.isa import Form
from kaio.sim._memory import RANK_SHIFT, SLOT_BITS, WINDOWS
from kaio.sim._semantics._registry import Operation, apply, computes, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._state._special import SHARED_WINDOW
from kaio.sim._values import Value

_RANKS = 0xFF


def _rank(address: Value) -> Value:
    return (address >> RANK_SHIFT & _RANKS).astype(np.uint32)


@handles("cvta", "to space", "u64")
def _convert(site: Site) -> Step:
    assert site.form.space
    start = np.uint64(site.layout.windows[site.form.space])
    if not start:
        return apply(site, lambda a: a)
    return apply(
        site, (lambda a: a - start) if "to" in site.form.modifiers else lambda a: a + start
    )


@handles("isspacep", "space")
def _is_in_space(site: Site) -> Step:
    (write,), source, space = site.results(), site.source(1), site.form.space
    slots = {name: start >> SLOT_BITS for name, start in site.layout.windows.items() if start}
    own_block = site.form.modifiers["space"] in ("shared", "shared::cta")

    def test(group: Group) -> None:
        address = source(group).astype(np.uint64)
        slot = address >> SLOT_BITS
        if space == "global":  # const and param addresses count as global
            inside = (slot != slots["shared"]) & (slot != slots["local"])
        else:
            inside = slot == slots.get(space or "", -1)
        write(
            group, inside & (_rank(address) == _rank(group[SHARED_WINDOW])) if own_block else inside
        )

    return test


@computes("mapa", "space", "u32 u64")
def _map_to_block(form: Form) -> Operation:
    start = 0 if form.space else WINDOWS["shared"]

    def map_to(address: Value, rank: Value) -> Value:
        offset = address & (1 << RANK_SHIFT) - 1
        return (
            offset
            + ((rank & _RANKS).astype(address.dtype) << RANK_SHIFT)
            + start % (1 << 8 * address.itemsize)
        )

    return map_to


@computes("getctarank", "space", "u32 u64")
def _rank_of_block(form: Form) -> Operation:
    return _rank


@handles("prefetch prefetchu applypriority", "space level evict tensormap")
@handles("cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor", "dim level src mode hint")
def _prefetch(site: Site) -> Step:
    return lambda group: None


@handles("createpolicy.range createpolicy.fractional", "space primary secondary", "b64")
@handles("createpolicy.cvt", "level", "b64")
def _create_policy(site: Site) -> Step:
    """Give 0. A policy is opaque, and the simulator has no caches to apply it to."""
    (write,) = site.results()
    return lambda group: write(group, np.uint64(0))
