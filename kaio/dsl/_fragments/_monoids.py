"""The operations that fragments are reduced and scanned with: NumPy's, and users' own."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, boolean, f32, i32, i64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant
from kaio.dsl._fragments._elementwise import probe
from kaio.dsl._fragments._reductions import Monoid
from kaio.dsl._intrinsics._combiners import Terms
from kaio.dsl._python._calls import call
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, promote
from kaio.dsl._thread_arrays._reductions import total_type

_FUNCTIONS: dict[str, Any] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": partial(call, np.maximum),
    "min": partial(call, np.minimum),
}
_FUNCTIONS |= {"any": operator.or_, "all": operator.and_}
#: A user's function may widen its operands' types this often.
_MOST_WIDENINGS = 4


def _compared_as(dtype: ScalarType) -> ScalarType:
    return dtype if dtype.bits >= 32 else f32 if dtype.is_float else i32


def _worst(name: str, dtype: ScalarType) -> Value:
    ends = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
    return constant(ends[name.endswith("min")], dtype)


def builtin(name: str, dtype: ScalarType, stated: ScalarType | None = None) -> Monoid:
    """Return NumPy's "sum", "prod", "max", "min", "any" or "all", for elements of `dtype`."""
    function, given = _FUNCTIONS[name], stated or dtype
    if name in ("max", "min"):
        wide, result = _compared_as(dtype), dtype
        neutral = _worst(name, wide)
    elif name in ("any", "all"):
        wide = result = given = boolean
        neutral = constant(name == "all", boolean)
    else:
        wide = total_type(given)
        result = given if stated or (given.is_float and given.bits > 8) else wide
        if result.is_integer and (result.bits <= 32 or given is boolean):
            wide = i32  # the result wraps as well, or is a count
        neutral = constant(-0.0 if name == "sum" else 1, wide)
    return Monoid(
        lambda value: (conversion(conversion(value, given), wide),),
        lambda a, b: (function(*a, *b),),
        lambda terms: (conversion(terms[0], result),),
        (result,),
        (neutral,),
    )


def position_of(name: str, dtype: ScalarType) -> Monoid:
    """Return "argmax" or "argmin". As in NumPy the first of equals wins, and so does a NaN."""
    wide, beats = _compared_as(dtype), operator.lt if name == "argmin" else operator.gt

    def combine(a: Terms, b: Terms) -> Terms:
        wins, ties = beats(b[0], a[0]), a[0] == b[0]
        if wide.is_float:
            a_is_nan, b_is_nan = a[0] != a[0], b[0] != b[0]
            wins, ties = wins | (b_is_nan & ~a_is_nan), ties | (a_is_nan & b_is_nan)
        wins |= ties & (b[1] < a[1])
        return select(wins, b[0], a[0]), select(wins, b[1], a[1])

    return Monoid(
        lambda value, position: (conversion(value, wide), conversion(position, i32)),
        combine,
        lambda terms: (conversion(terms[1].but(lo=max(terms[1].lo, 0)), i64),),
        (i64,),
        (_worst(name, wide), constant(i32.max, i32)),
        is_indexed=True,
    )


def of_function(
    function: Any, dtypes: Sequence[ScalarType], is_commutative: bool = False
) -> Monoid:
    """Return a user's operation. With several `dtypes`, it takes and returns tuples."""
    count = len(dtypes)

    def raw(*values: Value) -> Any:
        result = call(function, *(values if count == 1 else (values[:count], values[count:])))
        if (len(result) if isinstance(result, tuple) else None) != (count if count > 1 else None):
            wanted = f"a tuple of {count} numbers" if count > 1 else "a number"
            raise Refusal(f"the function must return {wanted}, not {describe(result)}")
        return tuple(result) if count > 1 else (result,)

    for _ in range(_MOST_WIDENINGS):
        found = probe(raw, [*dtypes, *dtypes])
        wider = [promote(a, b.dtype) for a, b in zip(dtypes, found.zero, strict=True)]
        if wider == list(dtypes):
            break
        dtypes = wider

    def enter(*values: Any) -> Terms:
        return tuple(map(conversion, values, dtypes))

    return Monoid(
        enter,
        lambda a, b: enter(*raw(*a, *b)),
        lambda terms: terms,
        tuple(dtypes),
        is_commutative=is_commutative,
        is_harmless=found.is_harmless,
    )
