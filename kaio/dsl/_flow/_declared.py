"""Variables that keep one type: annotated ones, and those that start as `u8(...)` or the like."""

import typing
from collections.abc import Callable
from types import CellType, FunctionType, UnionType
from typing import Any, NamedTuple

import numpy as np

from kaio._types._annotations import element_hint
from kaio._types._dtypes import SCALAR_TYPES, ScalarType, i32
from kaio.dsl._core._refusal import UNSET, Poison
from kaio.dsl._core._traced_object import TracedArray
from kaio.dsl._core._value import is_number
from kaio.dsl._flow._state import current
from kaio.dsl._host._containers import VARIABLES
from kaio.dsl._scalar._integers import fits
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import is_boolean, is_float, number, weakness

_BY_NAME = {dtype.name: dtype for dtype in SCALAR_TYPES}

#: A scalar type, a tuple of hints that may end in an ellipsis, or None for anything else.
Hint = Any


class Declared(NamedTuple):
    #: Kept so that its id can't come to mean another variable.
    cell: CellType
    hint: Hint
    #: Convert every number assigned. Otherwise only Python's integers are, so that a `u8` wraps.
    is_strict: bool = False


def _as_hint(annotation: Any) -> Hint:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        return tuple(part if part is ... else _as_hint(part) for part in parts)
    if origin in (typing.Union, UnionType):
        kept = [part for part in parts if part is not type(None)]
        return _as_hint(kept[0]) if len(kept) == 1 else None
    if origin in (typing.Annotated, typing.Final):
        return _as_hint(parts[0])
    dtype = None if annotation is int or annotation is bool else element_hint(annotation)
    return dtype if isinstance(dtype, ScalarType) else None


def hint(evaluate: Callable[[], Any]) -> Hint:
    """Read an annotation that Python leaves unevaluated, and that may exist only for checkers."""
    try:
        return _as_hint(evaluate())
    except NameError as error:
        return _BY_NAME.get(error.name or "")
    except (AttributeError, TypeError):
        return None


def hint_of(function: FunctionType, name: str) -> Hint:
    """Read the annotation of a parameter, or of "return"."""

    def evaluate() -> Any:
        annotation = function.__annotations__.get(name)
        cells = map(VARIABLES.read, function.__closure__ or ())
        names = dict(zip(function.__code__.co_freevars, (v for _, (v,) in cells), strict=True))
        for _ in range(2):  # a quoted annotation is quoted again by the __future__ import
            if isinstance(annotation, str):
                annotation = eval(annotation, function.__globals__, names)
        return annotation

    try:
        return hint(evaluate)
    except SyntaxError:  # a string that is prose
        return None


def converted(value: Any, wanted: Hint) -> Any:
    """Convert the numbers in a value as an annotation says. Anything else is left as it is."""
    if isinstance(wanted, ScalarType):
        return conversion(value, wanted) if is_number(value) else value
    if wanted is None or type(value) is not tuple:
        return value
    hints = wanted[:1] * len(value) if ... in wanted else wanted
    return tuple(map(converted, value, hints)) if len(hints) == len(value) else value


def declare(variable: FunctionType, wanted: Hint, is_parameter: bool = False) -> None:
    """Give a variable its annotation. `variable` is `lambda: name`."""
    if wanted is not None:
        trace, (cell,) = current(), variable.__closure__ or ()
        # A kernel's own annotations are there to check the arguments of a launch.
        is_strict = not (is_parameter and len(trace.frames) == 1)
        if is_strict or (isinstance(wanted, ScalarType) and wanted.bits < 32):
            trace.declared[id(cell)] = Declared(cell, wanted, is_strict)
        if is_parameter and is_strict:
            cell.cell_contents = converted(cell.cell_contents, wanted)
            trace.frames[-1].variables.assigning(*variable.__code__.co_freevars)


def kept(variable: FunctionType, value: Any, callee: Any = None) -> Any:
    """Return what a variable holds once it is assigned `value`, which `callee` may have made."""
    known, (cell,) = current().declared, variable.__closure__ or ()
    declared, (old,) = known.get(id(cell)), VARIABLES.read(cell)[1]
    if declared and declared.is_strict:
        return converted(value, declared.hint)
    if old is UNSET or type(old) is Poison:
        is_conversion = isinstance(callee, ScalarType) or callee is ScalarType
        is_conversion |= isinstance(callee, type) and issubclass(callee, np.integer)
        is_typed = is_number(value) or isinstance(value, TracedArray)
        dtype = getattr(value, "dtype", None) if is_conversion and is_typed else None
        is_narrow = isinstance(dtype, ScalarType) and dtype.is_integer and dtype.max <= i32.max
        # It keeps the type only if it starts that way on every path.
        agreed = is_narrow and (declared is None or declared.hint is dtype)
        known[id(cell)] = Declared(cell, dtype if agreed else None)
        return value
    dtype = declared and declared.hint
    if dtype and isinstance(value, TracedArray):
        return value.kept_as(dtype)
    if not dtype or not dtype.is_integer or not is_number(value):
        return value
    new = number(value)
    if not weakness(new) or is_float(new) or is_boolean(new):
        return value
    return value if type(new) is int and not fits(new, new, dtype) else conversion(new, dtype)
