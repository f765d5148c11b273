"""Gives a fragment another layout: by renaming its registers, or else through shared memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, i64
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments._distributed import Distributed, InTile
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._arena import SMALL_BYTES
from kaio.dsl._fragments._planning._emission import emission, note
from kaio.dsl._fragments._planning._layout import Layout, Shape, axis_order, blocked
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores._window import Place
from kaio.dsl._thread_arrays._array import Grid

#: A conversion takes this much shared memory for each thread at a time, where it can be split.
_PIECE_BYTES = 64
#: Rows of a multiple of this many bytes would put a column into few banks.
_BANK_PERIOD = 64


def whole(array: Any) -> Place:
    return Place(array, (0,) * array.ndim)


def index_grids(layout: Layout) -> list[Grid]:
    """Return this thread's indices along each axis, shaped so as to broadcast."""
    return [
        teams.along(layout, at, [typed(each, i64) for each in teams.indices(axis)])
        for at, axis in enumerate(layout.axes)
    ]


def flat_index(indices: Sequence[Grid], shape: Sequence[int]) -> Grid:
    """Return positions in C order."""
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + index
    return flat


def elements_in(data: Distributed, layout: Layout) -> Grid:
    """Return this thread's elements in a layout. Axes that a formula ignores may have size 1."""
    if data.formula and not (data.held and data.layout == layout):
        return data.formula.elements(index_grids(layout))
    return in_layout(data, layout).elements()


def in_layout(data: Distributed, layout: Layout) -> Distributed:
    if data.held and data.layout == layout:
        return data
    if data.formula:
        return Distributed.of(layout, elements_in(data, layout))
    if data.in_tile:
        found = moves.read(whole(data.in_tile.tile), layout)
        finish_with(data.in_tile)
        return found
    positions = np.arange(math.prod(data.shape))
    return renamed([data], positions, layout) or _through_shared_memory(data, layout)


def in_registers(data: Distributed) -> Distributed:
    """Return a fragment in any layout that has its elements in registers."""
    return data if data.held else in_layout(data, blocked(data.threads, data.shape))


def finish_with(source: InTile) -> None:
    if source.single_use:
        source.single_use.freed = builder().block


def renamed(sources: Sequence[Distributed], picks: Grid, layout: Layout) -> Distributed | None:
    """Make a fragment of elements that each thread has already, or return None if it hasn't.

    `picks` has each element's position among all those of the sources, in C order.
    """
    tables, start = [], 0
    for each in sources:
        tables.append(np.where((table := each.layout.table()) < 0, -1, table + start))
        start += math.prod(each.shape)
    held, places = np.hstack(tables), layout.table()
    is_real, wanted = places >= 0, picks.ravel()[places]
    thread, register = is_real.argmax(0), np.arange(places.shape[1])
    chosen = (held[thread] == wanted[thread, register][:, None]).argmax(1)
    if (is_real & (held[:, chosen] != wanted)).any():
        return None
    elements = np.concatenate([each.elements().ravel() for each in sources])
    return Distributed.of(layout, elements[chosen].reshape(layout.counts))


@contextmanager
def buffer(
    threads: int, dtype: ScalarType, shape: Shape, fastest: int = -1, pads: bool = True
) -> Iterator[ArrayValue]:
    """Borrow an array in shared memory. If it `pads`, its rows start in different banks."""
    order = axis_order(len(shape), fastest)
    steps, size = [0] * len(shape), 1
    for at in order:
        steps[at], size = size, size * shape[at]
        if pads and at == order[0] and size * dtype.itemsize % _BANK_PERIOD == 0 and order[1:]:
            size += (VECTOR_BYTES << (dtype.itemsize >= 4)) // dtype.itemsize
    arena = emission().arena(
        threads, is_small=size * dtype.itemsize <= SMALL_BYTES * threads, use=dtype
    )
    with arena.borrowing(size * dtype.itemsize) as base:
        roots = frozenset([arena.variable])
        yield ArrayValue("the fragment", dtype, "shared", base, 0, shape, tuple(steps), roots)


def note_conversion(data: Distributed) -> None:
    note("conversion", f"{data.dtype} {data.shape} goes through shared memory")


def exchanged(data: Distributed, layout: Layout) -> Distributed:
    """Write a fragment to shared memory, and read it in another layout."""
    axes = range(len(layout.axes))
    fastest = max(axes, key=lambda at: (layout.axes[at].run * data.layout.axes[at].run, at))
    with buffer(data.threads, data.dtype, data.shape, fastest) as memory:
        moves.write(whole(memory), data)
        teams.barrier(data.threads)
        return moves.read(whole(memory), layout)


def _through_shared_memory(data: Distributed, layout: Layout) -> Distributed:
    emission()
    note_conversion(data)
    nbytes, most = math.prod(data.shape) * data.dtype.itemsize, _PIECE_BYTES * data.threads
    # A piece starts where both layouts repeat, so that it is some of every thread's registers.
    units = [
        math.lcm(a.period, b.period) for a, b in zip(data.layout.axes, layout.axes, strict=True)
    ]
    at = max(range(len(units)), key=lambda at: data.shape[at] / units[at])
    size, unit = data.shape[at], max(units[at], 2)
    length = max(size * most // nbytes // unit, 1) * unit
    if length >= size:
        return exchanged(data, layout)
    elements, offsets, pieces = data.elements(), np.array(data.layout.axes[at].offsets), []
    for start in range(0, size, length):
        end = min(start + length, size)
        own = elements.compress((start <= offsets) & (offsets < end), at)
        before, after = (_cut(each, at, end - start) for each in (data.layout, layout))
        pieces.append(exchanged(Distributed.of(before, own), after).elements())
    return Distributed.of(layout, np.concatenate(pieces, at))


def _cut(layout: Layout, at: int, size: int) -> Layout:
    axes = list(layout.axes)
    axes[at] = axes[at]._replace(size=size)
    return layout._replace(axes=tuple(axes))
