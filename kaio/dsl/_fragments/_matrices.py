"""The methods that follow a fragment's own layout, for kernels that drive the tensor cores."""

from collections.abc import Sequence
from typing import Any

import attrs

from kaio._types._dtypes import i32
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import constant
from kaio.dsl._flow._state import current
from kaio.dsl._fragments import _accesses as accesses
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._elementwise import Call, applied, converted
from kaio.dsl._fragments._monoids import of_function
from kaio.dsl._fragments._numpy import counting
from kaio.dsl._fragments._operation import demanded, fixed
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._layout import Axis, Layout
from kaio.dsl._fragments._planning._tilings import LANES_PER_GROUP, column_lanes, matrix_layout
from kaio.dsl._fragments._reductions import reduced, tree
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._promote import describe, storable
from kaio.dsl._tensor_cores._requirements import small_index
from kaio.dsl._thread_arrays._array import grid_of
from kaio.ir._targets import WARP_SIZE


def of_one_team(operands: Sequence[Any]) -> list[Any]:
    """Take a warp's single row as that of its warpgroup, whose warps each have all columns."""
    threads = max(each.threads for each in operands if type(each) is Distributed)
    return [
        attrs.evolve(each, layout=each.layout._replace(threads=threads))
        if type(each) is Distributed and each.shape[0] == 1 and not current().fragments
        else each
        for each in operands
    ]


def indices(data: Distributed) -> list[Distributed]:
    found = []
    for at, axis in enumerate(data.layout.axes):
        shape = tuple(size if n == at else 1 for n, size in enumerate(data.shape))
        if current().fragments:
            found.append(converted(counting(data.threads, shape, at), i32))
        else:
            layout = data.layout.resized(shape)
            found.append(Distributed.of(layout, teams.along(layout, at, teams.indices(axis))))
    return found


def masked_columns(data: Distributed, limit: Any, fill: Any) -> Distributed:
    value = storable(fill, data.dtype)
    call = Call("mask_columns", of_one_team([data, limit]), is_uniform=False)
    if call.operation.survey:
        return call.surveyed(lambda x, end: (small_index(end, "a limit"), x)[1], is_exact=False)  # type: ignore[no-any-return]
    (elements, ends), columns = call.grids(), call.layout.axes[-1]
    # Counted from a thread's first column, its others are constants and take no registers.
    first = teams.first(columns)
    room = applied(lambda end: small_index(end, "a limit") - first, [ends], is_exact=False)
    offsets = grid_of((constant(each, i32) for each in columns.offsets), (len(columns.offsets),))
    grid = applied(lambda x, at, end: select(at < end, x, value), [elements, offsets, room], False)
    return call.finished(grid)  # type: ignore[no-any-return]


def reduced_rows(data: Distributed, function: Any, partly: bool) -> Distributed:
    if len(data.shape) != 2:
        raise Refusal(f"reduce_rows is for a matrix, not {describe(data)}\nUse .reduce.")
    monoid = of_function(function, [data.dtype], is_commutative=True)
    if not partly or data.shape[1] == 1:
        return reduced(monoid, [data], (1,), keeps=True)[0]
    rows, columns = data.layout.axes
    if [each.stride for each in columns.digits] != [1, 2] or current().fragments:
        run = 1 if data.shape[1] == LANES_PER_GROUP else 2
        data = demanded(data, matrix_layout(data.threads // WARP_SIZE, data.shape, run))
        rows, columns = data.layout.axes
    if data.layout.is_padded:
        raise Refusal(
            f"partly=True needs whole tiles of the tensor cores, and this is {describe(data)}"
        )
    totals = (tree(monoid.combine, [*map(monoid.enter, row)])[0] for row in data.elements())
    layout = Layout(data.threads, (rows, Axis(LANES_PER_GROUP, column_lanes(1))))
    return fixed(Distributed.of(layout, grid_of(totals, layout.counts)))


def loaded_like(data: Distributed, array: Any, at: Any) -> Distributed:
    rank = len(data.shape)
    steps = getattr(array, "steps", (1,) * rank)[-rank:]
    if len(steps) < rank:
        return accesses.load(data.threads, array, at, data.shape, 0)  # which refuses it
    repeats = [type(step) is int and step == 0 for step in steps]
    shape = tuple(1 if repeat else size for repeat, size in zip(repeats, data.shape, strict=True))
    if isinstance(at, tuple | list) and len(at) == array.ndim:
        at = (*at[:-rank], *(0 if e else n for e, n in zip(repeats, at[-rank:], strict=True)))
    return accesses.load(data.threads, array, at, shape, 0, like=data)
