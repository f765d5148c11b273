"""Operations that only move elements. Those that cross threads go through shared memory."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from kaio._types._dtypes import i64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments._conversions import (
    buffer,
    flat_index,
    in_registers,
    note_conversion,
    renamed,
    whole,
)
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._elementwise import converted
from kaio.dsl._fragments._operation import Operation, team_of
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._layout import AxisMap, Layout, Shape, inverse
from kaio.dsl._fragments._planning._survey import Link
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import describe, promote, typed
from kaio.dsl._tensor_cores._window import Place
from kaio.dsl._thread_arrays._array import Grid, grid_of

_LONGEST_RUN = 16


def _positions(data: Distributed, start: int = 0) -> Grid:
    return np.arange(start, start + math.prod(data.shape)).reshape(data.shape)


@contextmanager
def in_shared_memory(
    data: Distributed, pads: bool = True, box: Sequence[range] = ()
) -> Iterator[ArrayValue]:
    """Borrow an array that holds a fragment, or a box of it."""
    data, box = in_registers(data), box or [*map(range, data.shape)]
    starts = tuple(-each.start for each in box)
    with buffer(data.threads, data.dtype, tuple(map(len, box)), pads=pads) as memory:
        note_conversion(data)
        moves.write(Place(memory, starts, frozenset(at for at, e in enumerate(starts) if e)), data)
        teams.barrier(data.threads)
        yield memory


def _reindexed(
    operation: Operation, data: Distributed, find: Callable[[Sequence[Grid]], Sequence[Grid]]
) -> Distributed:
    """Rearrange a formula. `find` gives its indices from the result's."""
    assert data.formula
    old = data.formula
    formula = old._replace(evaluate=lambda at: old.evaluate(find(at)), cost=old.cost + 1)
    return operation.formula(data.dtype, formula)


def transposed(data: Distributed, order: tuple[int, ...]) -> Distributed:
    if order == tuple(range(len(order))):
        return data
    operation = Operation(data.threads, tuple(data.shape[at] for at in order), "transpose", order)
    if data.formula:
        return _reindexed(operation, data, lambda at: [at[order.index(n)] for n in range(len(at))])
    if operation.survey:
        operation.node.kind = "transpose"
        return operation.placeholder(data.dtype, [(data, inverse(order, len(order)))])
    if data.in_tile:
        in_tile = data.in_tile._replace(tile=data.in_tile.tile.T)
        return attrs.evolve(data, layout=data.layout.T, in_tile=in_tile)
    return operation.finish(data.transposed(order))


def _parts(data: Distributed, key: Any) -> list[Any]:
    """Return a key with None, a range or an integer for each of its places."""
    parts = list(key) if type(key) is tuple else [key]
    missing = len(data.shape) - sum(each is not None and each is not ... for each in parts)
    dots = [at for at, each in enumerate(parts) if each is ...] or [len(parts)]
    if missing < 0 or dots[1:]:
        raise Refusal(f"too many indices for {describe(data)}")
    parts[dots[0] : dots[0] + 1] = [slice(None)] * missing
    sizes = iter(data.shape)
    return [None if each is None else _part(each, next(sizes)) for each in parts]


def _part(key: Any, size: int) -> Any:
    if type(key) is not slice:
        index = as_index(key)
        if isinstance(index, int) and not -size <= index < size:
            raise Refusal(f"index {index} is out of bounds for a fragment's axis of size {size}")
        return index % size if isinstance(index, int) else index
    bounds = [
        e if e is None else as_index(e, "a slice's bound") for e in (key.start, key.stop, key.step)
    ]
    if Value in map(type, bounds):
        raise Refusal(
            "a slice of a fragment needs constant bounds\nLoad the part that is wanted, or use "
            "np.roll or np.take_along_axis, which take run-time places."
        )
    if not (found := range(size)[slice(*bounds)]):
        raise Refusal(f"this slice of an axis of size {size} is empty, and a fragment can't be")
    return found


def _as_slice(part: Any) -> Any:
    if type(part) is not range:
        return part
    return slice(part.start, None if part.stop < 0 else part.stop, part.step)


def indexed(data: Distributed, key: Any) -> tuple[Distributed, bool]:
    """Return a part, and whether the key names a single element. That has the shape (1,)."""
    parts = _parts(data, key)
    is_element = not any(each is None or type(each) is range for each in parts)
    parts += [None] * is_element
    kept = [at for at, each in enumerate(parts) if each is None or type(each) is range]
    shape = tuple(1 if parts[at] is None else len(parts[at]) for at in kept)
    taken = [(at, each) for at, each in enumerate(parts) if each is not None]
    axes: AxisMap = tuple(kept.index(at) if at in kept else None for at, _ in taken)
    is_constant = Value not in map(type, parts)
    operation = Operation(data.threads, shape, "index", data.shape, axes, scalars=parts)

    def find(indices: Sequence[Grid]) -> list[Grid]:
        return [
            grid_of([constant(each, i64)], (1,) * len(indices))
            if at is None
            else indices[at] * each.step + each.start
            for at, (_, each) in zip(axes, taken, strict=True)
        ]

    if data.formula and is_constant:
        return _reindexed(operation, data, find), is_element
    if operation.survey:
        return operation.placeholder(data.dtype, [(data, axes)]), is_element
    data, plain = in_registers(data), tuple(map(_as_slice, parts))
    layout = operation.layout(data.layout.picked(inverse(axes, len(shape)), shape))
    if is_constant and (found := renamed([data], _positions(data)[plain], layout)):
        return found, is_element
    box = [_box(each, size) for (_, each), size in zip(taken, data.shape, strict=True)]
    starts = iter(each.start for each in box)
    inside = tuple(
        each if each is None else _as_slice(_moved(each, -next(starts))) for each in parts
    )
    with in_shared_memory(data, box=box) as memory:
        return moves.read(whole(memory[inside]), layout), is_element


def _box(part: Any, size: int) -> range:
    """Return the part of an axis that an index or a slice lies in. Its start keeps runs aligned."""
    if type(part) is Value:
        return range(size)
    ends = (part[0], part[-1]) if type(part) is range else (part, part)
    return range(min(ends) & -_LONGEST_RUN, min(max(ends) + _LONGEST_RUN & -_LONGEST_RUN, size))


def _moved(part: Any, by: int) -> Any:
    return range(part.start + by, part.stop + by, part.step) if type(part) is range else part + by


def reshaped(data: Distributed, shape: Shape) -> Distributed:
    if shape == data.shape:
        return data
    operation = Operation(data.threads, shape, "reshape", data.shape)

    def find(indices: Sequence[Grid]) -> list[Grid]:
        flat = flat_index(indices, shape)
        inner = (math.prod(data.shape[at + 1 :]) for at in range(len(data.shape)))
        return [flat // step % size for step, size in zip(inner, data.shape, strict=True)]

    if data.formula:
        return _reindexed(operation, data, find)
    if operation.survey:
        derivations = (functools.partial(Layout.reshaped, shape=e) for e in (shape, data.shape))
        operation.node.links.append(Link(operation.use(data), *derivations))
        return operation.placeholder(data.dtype)
    data = in_registers(data)
    layout = operation.layout(data.layout.reshaped(shape))
    if found := renamed([data], _positions(data), layout):
        return found
    with in_shared_memory(data, pads=False) as memory:
        return moves.read(whole(memory.reshape(shape)), layout)


def _assembled(
    operation: Operation, pieces: Sequence[tuple[Distributed, Any]], axis: int, layout: Layout
) -> Distributed:
    """Write fragments to shared memory, each at its start along an axis, and read the whole."""
    dtype, rank = pieces[0][0].dtype, len(layout.shape)
    with buffer(operation.threads, dtype, layout.shape) as memory:
        note_conversion(Distributed(dtype, layout))
        for data, start in pieces:
            at = tuple(start if n == axis else 0 for n in range(rank))
            moves.write(Place(memory, at, frozenset([axis])), data)
        teams.barrier(operation.threads)
        return moves.read(whole(memory), layout)


def concatenated(parts: Sequence[Distributed], axis: int) -> Distributed:
    shapes = tuple(each.shape for each in parts)
    if len({(len(each), *each[:axis], *each[axis + 1 :]) for each in shapes}) > 1:
        raise Refusal(
            f"fragments with the shapes {' and '.join(map(str, shapes))} can't be joined along "
            f"axis {axis}\nTheir other sizes must be equal."
        )
    dtype = functools.reduce(promote, (each.dtype for each in parts))
    parts, shape = [converted(each, dtype) for each in parts], list(shapes[0])
    *starts, shape[axis] = np.cumsum([0, *(each[axis] for each in shapes)]).tolist()
    operation = Operation(team_of(parts), tuple(shape), "concatenate", shapes, axis)
    if operation.survey:
        return operation.placeholder(dtype, [(each, tuple(range(len(shape)))) for each in parts])
    parts = [*map(in_registers, parts)]
    layout = operation.layout(parts[0].layout.resized(tuple(shape)))
    operation.announce(layout, dtype)
    firsts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    found = renamed(parts, np.concatenate([*map(_positions, parts, firsts)], axis), layout)
    return found or _assembled(operation, [*zip(parts, starts, strict=True)], axis, layout)


def rolled(data: Distributed, shift: Any, axis: int) -> Distributed:
    size, shift = data.shape[axis], as_index(shift, "a shift")
    operation = Operation(data.threads, data.shape, "roll", axis, scalars=[shift])
    if operation.survey:
        return operation.placeholder(data.dtype, [(data, tuple(range(len(data.shape))))])
    data = in_registers(data)
    layout = operation.layout(data.layout)
    if isinstance(shift, int):
        found = renamed([data], np.roll(_positions(data), shift % size, axis), layout)
        if found:
            return found
    start = shift % size if isinstance(shift, int) else typed(shift % size, i64)
    return _assembled(operation, [(data, start), (data, start - size)], axis, layout)
