"""Keeps the run-time start of an `arange` apart from its elements, so that masks are cheap.

In `start + arange(n) < limit` the numbers may need 64 bits, but only `limit - start` does. That is
worked out once, and each element then takes one 32-bit comparison with a constant.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kaio._types._dtypes import boolean, i32, i64, u64
from kaio.dsl._core._value import Value, constant
from kaio.dsl._fragments._distributed import Distributed, Formula
from kaio.dsl._fragments._elementwise import Call
from kaio.dsl._fragments._linear import Linear
from kaio.dsl._scalar._integers import COMPARISONS, compare, fits, select
from kaio.dsl._scalar._operators import extremum, operate
from kaio.dsl._scalar._promote import interval, is_boolean, is_float, typed
from kaio.dsl._tensor_cores._window import exact
from kaio.dsl._thread_arrays._array import Grid, grid_of

#: The most that an element may differ from its start. Padding may go some times as far.
_FARTHEST = 1 << 22
_COSTLIEST = 16
_CLAMP = 1 << 29


def _as_formula(item: Any) -> Formula | None:
    if type(item) is Distributed:
        return item.formula if item.formula and item.formula.reach is not None else None
    is_unsigned = type(item) is Value and item.dtype is u64
    if is_float(item) or is_boolean(item) or is_unsigned or not fits(*interval(item), i64):
        return None
    start = exact(item) if type(item) is Value else item
    return Formula(lambda at: grid_of([Linear()], ()), 0, typed(start, i64), 0)


def operated(op: str, a: Any, b: Any) -> Distributed | None:
    """Apply an operator to index arithmetic and integers, or return None if this can't."""
    left, right = _as_formula(a), _as_formula(b)
    if not (left and right):
        return None
    factor = next((each for each in (a, b) if isinstance(each, int)), None)
    assert left.reach is not None and right.reach is not None
    reach = (left.reach + right.reach) * (abs(factor or 0) if op == "mul" else 1)
    is_linear = op in ("add", "sub") or (op == "mul" and factor is not None)
    if reach > _FARTHEST or not (is_linear or op in COMPARISONS):
        return None
    call, cost = Call("operator", [a, b]), left.cost + right.cost + 1
    starts = [typed(each.start) for each in (left, right)]

    def parts(indices: Sequence[Grid]) -> list[Grid]:
        pairs = (a, left), (b, right)
        return [formula.evaluate(call.indices_of(each, indices)) for each, formula in pairs]

    if op in COMPARISONS:

        def compared(indices: Sequence[Grid]) -> Grid:
            room, (x, y) = _difference(*starts[::-1]), parts(indices)
            gaps = np.asarray(y - x)
            tests = (compare(op, constant(-e.offset, i32), e.varying(room)) for e in gaps.flat)
            return grid_of(tests, gaps.shape)

        return call.operation.formula(boolean, Formula(compared, cost))
    if cost > _COSTLIEST:
        return None

    def combined(indices: Sequence[Grid]) -> Grid:
        x, y = parts(indices)
        return np.asarray((x + y) * factor if op == "mul" else getattr(operator, op)(x, y))

    return call.operation.formula(i64, Formula(combined, cost, operate(op, *starts), reach))


def _difference(a: Value, b: Value) -> Value:
    """Return `a - b` as an i32, clamped where no element could make up for it."""
    wrapped = a - b
    if not fits(a.lo - b.hi, a.hi - b.lo, i64):
        far = select(a < b, constant(-_CLAMP, i64), constant(_CLAMP, i64))
        wrapped = select((a < b) != (wrapped < 0), far, wrapped)
    return typed(extremum("max", extremum("min", wrapped, _CLAMP), -_CLAMP), i32)
