"""Loads, stores and transposes of 8 by 8 matrices, which are spread over a warp."""

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._access import _transfer
from kaio.sim._access._addressing import Access
from kaio.sim._checks._taint import from_bytes
from kaio.sim._semantics._registry import handles
from kaio.sim._state._actions import Collective, Wait
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._sync._waits import all_of, leading_lanes
from kaio.sim._values import Array, spread

_SLOTS = "sync aligned shape num trans space"
_ROWS, _ROW_BYTES = 8, 16
_WORD = np.dtype(np.uint32)


def _transpose(words: Array) -> Array:
    """Transpose each matrix, which is 32 consecutive words."""
    halves = np.ascontiguousarray(words).view(np.uint16).reshape(-1, _ROWS, _ROWS)
    return halves.swapaxes(1, 2).copy().view(_WORD).reshape(words.shape)


def _transpose_taints(taints: Array) -> Array:
    flat = taints.ravel()
    reads = flat["read"].repeat(2).reshape(-1, _ROWS, _ROWS).swapaxes(1, 2).reshape(-1, 2)
    masks = _transpose(flat["low"].astype(_WORD)).view(np.uint8).reshape(-1, _WORD.itemsize)
    return from_bytes(reads.repeat(2, axis=1), masks).reshape(taints.shape)


@handles("ldmatrix", _SLOTS, "b16")
def _load(site: Site) -> Wait:
    access, writers, results = Access(site, 1, _ROW_BYTES), site.results(), site.items(0)
    count, transposes = len(writers), "trans" in site.form.modifiers

    def by_register(matrices: Array) -> list[Array]:
        return list(matrices.reshape(-1, count, WARP_SIZE).swapaxes(0, 1).reshape(count, -1))

    def load(group: Group) -> None:
        rows = leading_lanes(group, count * _ROWS)
        words, taints = _transfer.read(rows, access.locate(rows), access.role, _WORD)
        matrices = np.stack([spread(word, rows.size) for word in words], axis=1)
        values = by_register(_transpose(matrices) if transposes else matrices)
        for write, value in zip(writers, values, strict=True):
            write(group, value)
        if taints:
            found = np.stack(taints, axis=1)
            found = _transpose_taints(found) if transposes else found
            _transfer.taint_results(group, results, by_register(found))
        leading_lanes(group, 0)  # the warp is synchronised afterwards too

    return Wait(all_of(WARP_SIZE, site.form), load)


@handles("stmatrix", _SLOTS, "b16")
def _store(site: Site) -> Wait:
    access, sources = Access(site, 0, _ROW_BYTES, writes=True), site.sources(1)
    operands, transposes = site.items(1), "trans" in site.form.modifiers

    def by_row(registers: list[Array]) -> Array:
        return np.stack([each.reshape(-1, WARP_SIZE) for each in registers], axis=1).reshape(-1, 4)

    def store(group: Group) -> None:
        rows = leading_lanes(group, len(sources) * _ROWS)
        matrices = by_row([spread(read(group), group.size) for read in sources])
        if taints := _transfer.taints_of(group, operands):
            found = by_row(taints)
            taints = list((_transpose_taints(found) if transposes else found).T)
        words = list((_transpose(matrices) if transposes else matrices).T)
        _transfer.write(rows, access.locate(rows), access.role, words, taints)
        leading_lanes(group, 0)  # the warp is synchronised afterwards too

    return Wait(all_of(WARP_SIZE, site.form), store)


@handles("movmatrix", _SLOTS, "b16")
def _move(site: Site) -> Collective:
    return Collective(None, [site.source(1)], site.results(), lambda _, words: [_transpose(words)])
