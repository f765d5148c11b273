"""Infers the types of an elementwise function's arguments and results.

The function is traced twice. The first trace uses the arrays' own types and NumPy's promotion
rules, only to find the results' dtypes. The second is the real kernel: it widens narrow floats to
f32, and rounds or wraps each result to its dtype once.
"""

import contextlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

import kaio
from kaio import f32, f64, i32, i64
from kaio._operators._functions import Frozen
from kaio._operators._views import Argument, Number, View
from kaio._types._annotations import element_hint
from kaio._types._dtypes import ScalarType, scalar_type
from kaio._types._signature import ConstSpec, ScalarSpec, StructSpec
from kaio.ops._elementwise._kernels import Work, dtype_of
from kaio.ops._elementwise._parameters import Slot
from kaio.runtime._launch._scalars import own_type

#: Type inference traces for the target with the most instructions, so that it refuses nothing.
_TARGET = "sm_90a"


class Form(NamedTuple):
    """A function with the slots and constants of a call, but not the types of its arrays."""

    function: Frozen
    slots: tuple[Slot, ...]
    #: For each slot, its value if that is known at compile time.
    constants: tuple[ConstSpec | None, ...]
    returned: tuple[Any, ...]

    @property
    def open_slots(self) -> list[Slot]:
        return [slot for slot, fixed in zip(self.slots, self.constants, strict=True) if not fixed]


class Typed(NamedTuple):
    work: Work
    results: tuple[ScalarType, ...]
    is_tuple: bool
    #: Returns whether the globals and closure variables that the function read are unchanged.
    is_current: Callable[[], bool]


def converted(value: Any, hint: Any) -> Any:
    """Convert a scalar to the type that it is annotated with."""
    return value if value is None or hint is None or type(hint) is TypeVar else hint(value)


def _call(form: Form, values: Sequence[Any]) -> Any:
    positional, named, rest, function = [], {}, list(values), form.function
    for slot, fixed in zip(form.slots, form.constants, strict=True):
        value = rest.pop(0) if fixed is None else fixed.value
        if type(value) is Frozen:  # pass the user's own function, which they may compare
            value, function = value.function, function.along_with(value)
        if slot.by_keyword:
            named[slot.name] = value
        else:
            positional.append(value)
    return function(*positional, **named)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _promoted(dtypes: set[Any], fallback: Any) -> Any:
    """Return the type that holds all of some floats, or all of some integers."""
    if len(dtypes) < 2:
        return next(iter(dtypes), fallback)
    if fallback.is_float:
        return fallback
    common = scalar_type(np.result_type(*(dtype.dtype for dtype in dtypes)))
    return common if common.is_integer else fallback


def _own_type(argument: View | Number) -> Any:
    """Return its dtype, or `int` or `float` for a Python number."""
    if isinstance(argument, View):
        return argument.dtype
    if issubclass(argument.type, float):
        return float
    if issubclass(argument.type, int):
        return kaio.boolean if argument.type is bool else int
    return element_hint(argument.type)


def _type_variables(slots: Sequence[Slot], own: Sequence[Any]) -> dict[Any, Any]:
    decided: dict[Any, tuple[Any, str]] = {}
    for slot, dtype in zip(slots, own, strict=True):
        if type(slot.hint) is TypeVar and type(dtype) is ScalarType:
            known, decider = decided.setdefault(slot.hint, (dtype, slot.name))
            allowed = [element_hint(each) for each in slot.hint.__constraints__]
            if known is not dtype:
                raise kaio.ArgumentError(
                    f"argument {slot.name!r} has the dtype {dtype}, but {decider!r} has {known}, "
                    f"and both are annotated with {slot.hint.__name__}: convert one of them"
                )
            if allowed and None not in allowed and dtype not in allowed:
                raise kaio.ArgumentError(
                    f"argument {slot.name!r} has the dtype {dtype}, but {slot.hint.__name__} "
                    f"must be one of {', '.join(map(str, allowed))}"
                )
    return {variable: dtype for variable, (dtype, _) in decided.items()}


def _check_fits(name: str, dtype: ScalarType, wanted: ScalarType) -> None:
    if not wanted.is_float and (dtype.is_float or dtype.min < wanted.min or dtype.max > wanted.max):
        raise kaio.ArgumentError(
            f"argument {name!r} is annotated {wanted}, which can't hold every {dtype}: "
            "convert it first, or do so in the function"
        )


def kinds_of(form: Form, arguments: Sequence[Argument]) -> tuple[tuple[Any, bool], ...]:
    """Return the key for type inference: each argument's type, and whether it is an array."""
    kinds = []
    for slot, argument in zip(form.open_slots, arguments, strict=True):
        assert argument is not None
        if (dtype := _own_type(argument)) is None:
            raise kaio.ArgumentError(
                f"argument {slot.name!r} must be an array, or an integer, float or bool of a type "
                "that kaio has"
            )
        kinds.append((dtype, type(argument) is View))
    return tuple(kinds)


def infer(form: Form, kinds: Sequence[tuple[Any, bool]]) -> Typed:
    try:
        return _typed(form, kinds)
    except kaio.CompileError:
        # Retry with Python integers as floats. In `x if x > low else low`, passing `low=0` should
        # work for a float `x`, as a literal 0 does.
        own = [dtype for dtype, _ in kinds]
        if int in own and any(getattr(dtype, "is_float", False) for dtype in own):
            with contextlib.suppress(kaio.CompileError):
                return _typed(form, [(float if x is int else x, is_array) for x, is_array in kinds])
        raise


def _typed(form: Form, kinds: Sequence[tuple[Any, bool]]) -> Typed:
    slots, own = form.open_slots, [dtype for dtype, _ in kinds]
    variables = _type_variables(slots, own)
    hints = [variables.get(slot.hint, slot.hint) for slot in slots]
    declared = [hint if type(hint) is ScalarType else None for hint in hints]
    arrays = {
        hint or dtype for hint, (dtype, is_array) in zip(declared, kinds, strict=True) if is_array
    }
    default: Any = f64 if f64 in (*declared, *arrays) else f32
    a_float = _promoted({x for x in arrays if x.is_float and x.bits > 8}, default)
    an_int = _promoted({x for x in arrays if x.is_integer}, i64)

    narrow, wide = [], []
    for slot, hint, (dtype, is_array) in zip(slots, declared, kinds, strict=True):
        if hint and is_array:
            _check_fits(slot.name, dtype, hint)
        # A Python float is passed as an f64, so that comparisons and maths see all its digits.
        is_python_float = dtype is float and not hint
        if dtype is float or (slot.hint is float and not getattr(dtype, "is_float", False)):
            dtype = default if is_array else a_float
        dtype = hint or (an_int if dtype is int else dtype)
        narrow.append(dtype)
        is_narrow = not hint and dtype.is_float and dtype.bits < 32
        wide.append(float if is_python_float else f32 if is_narrow else dtype)

    returned = tuple(variables.get(hint, hint) for hint in form.returned)
    # A float that comes from Python numbers alone, as `1 / n` does, must not widen the result
    # beyond the arrays' float type.
    literal_float = default if any(x.is_integer for x in arrays) else a_float
    results, is_tuple, is_current = _probe(form, narrow, returned, literal_float)
    from_arrays = tuple(is_array for _, is_array in kinds)
    passed = tuple(dtype for dtype, is_array in zip(wide, from_arrays, strict=True) if not is_array)
    widened: Any = _Widened(form, tuple(wide), from_arrays, results)
    return Typed(Work(widened, passed, default), results, is_tuple, is_current)


class _Widened(NamedTuple):
    """Calls the function in the kernel, with its arguments converted to their working types."""

    form: Form
    types: tuple[Any, ...]
    from_arrays: tuple[bool, ...]
    results: tuple[Any, ...]

    def __call__(self, elements: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        sources = list(numbers), list(elements)
        values = [
            dtype(sources[is_array].pop(0))
            for dtype, is_array in zip(self.types, self.from_arrays, strict=True)
        ]
        made = zip(_as_tuple(_call(self.form, values)), self.results, strict=True)
        return [value if dtype.is_float else dtype(value) for value, dtype in made]


def _probe(
    form: Form, types: Sequence[Any], returned: tuple[Any, ...], default_float: Any
) -> tuple[tuple[Any, ...], bool, Callable[[], bool]]:
    """Trace the function on scalars of these types, to see what it returns."""
    seen = SimpleNamespace()
    code = getattr(form.function.function, "__code__", None)
    place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""

    @kaio.kernel
    def elementwise(values: Any) -> None:
        result = _call(form, values)
        items, hints = _as_tuple(result), (*returned, *[None] * len(_as_tuple(result)))
        seen.is_tuple = isinstance(result, tuple | list)
        seen.items = [converted(item, hints[n]) for n, item in enumerate(items)]
        seen.dtypes = [dtype_of(item, None) for item in seen.items]

    spec = StructSpec(tuple, tuple((str(n), ScalarSpec(dtype)) for n, dtype in enumerate(types)))
    try:
        traced = elementwise._traced_for(
            (("values", spec),), default_float, lambda _: None, _TARGET, numpy_types=True
        )
    except kaio.CompileError as error:
        if not str(error).startswith(__file__):
            raise
        # The error points into this file if the result's type differs between branches, because the
        # probe is the first to use it. Point it at the user's function instead.
        problem = str(error).partition("\n")[0].removeprefix(__file__).partition(" ")[2]
        raise kaio.CompileError(f"{place}in what this function returns, {problem}") from None
    is_tuple, items = seen.is_tuple, seen.items
    results = tuple(
        _result_type(*each, default_float) for each in zip(items, seen.dtypes, strict=True)
    )
    if not results or None in results:
        what = repr(items[results.index(None)]) if items else "an empty tuple"
        raise kaio.CompileError(
            f"{place}an elementwise function must return a number or a tuple of numbers, not {what}"
        )
    return results, is_tuple, traced.unchanged


def _result_type(item: Any, dtype: Any, default_float: Any) -> Any:
    if type(item) is int:
        return i32 if -(2**31) <= item < 2**31 else i64 if item < 2**63 else kaio.u64
    if isinstance(item, int | float):
        return own_type(item) or default_float
    is_scalar = not getattr(item, "shape", ()) and not hasattr(item, "packed_bits")
    return element_hint(dtype) if is_scalar else None
