"""What Python's built-in functions mean in a kernel."""

import builtins
import functools
import math
import operator
from collections import deque
from types import BuiltinFunctionType, MethodWrapperType
from typing import Any

import numpy as np

from kaio._types._dtypes import NUMPY_OWN_TYPES, ScalarType, boolean, f32, f64, i64, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedObject, sequence_length
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._core._weak import DERIVED, FLOAT64, CountedInt, counted_from
from kaio.dsl._flow._identity import as_key, id_
from kaio.dsl._flow._ranges import make_range
from kaio.dsl._flow._state import current
from kaio.dsl._flow._steps import Steps
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._python import _attributes as attributes
from kaio.dsl._python import _hooks as hooks
from kaio.dsl._python import _iteration as iteration
from kaio.dsl._python import _library as library
from kaio.dsl._python import _operators as operators
from kaio.dsl._python import _text as text
from kaio.dsl._python._calls import call, has_traced_values
from kaio.dsl._python._comparisons import compare
from kaio.dsl._python._native import evaluate, native
from kaio.dsl._python._replacements import BY_TYPE, Function, register
from kaio.dsl._scalar._casts import to_integer
from kaio.dsl._scalar._integers import COMPARISONS
from kaio.dsl._scalar._operators import conversion, divide_with_remainder
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import SYMBOLS, Promoted, number, promote_all, typed, with_weakness
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._reports import check
from kaio.dsl._thread_arrays._operands import are_arrays, elementwise, is_operand

_STANDS_FOR: dict[type, type] = {CountedInt: int, Steps: range}


def _on_values(original: Function, special: str, on_value: Function) -> Function:
    """Extend a function of one number to run-time values, and to users' special methods."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if args and is_number(args[0]) and isinstance(value := number(args[0]), Value):
            return on_value(value, *args[1:], **kwargs)
        method = hooks.special(args[0], special) if args else None
        return call(method, *args, **kwargs) if method else original(*args, **kwargs)

    return replacement


def _integer(rounding: str, exact: Function, value: Value) -> Value:
    """An i64, unless the value is a u64 already, or is one of Python's own numbers."""
    if value.weak and not value.dtype.is_float:
        return as_python_int(value, value.weak)
    if not value.dtype.is_float:
        return conversion(value, u64 if value.dtype is u64 else i64)
    if value.is_constant:
        whole = conversion(float(exact(value.const)) if math.isfinite(value.const) else value, i64)
    else:
        whole = to_integer(convert(value, f64 if value.dtype is f64 else f32), i64, rounding)
    return whole if value.weak & DERIVED else with_weakness(whole, value)


def _round(value: Value, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _integer("rni", round, value)
    digits = operator.index(ndigits)
    if not value.dtype.is_float:
        if digits < 0:
            raise Refusal("round() of a run-time integer takes no negative number of digits")
        return value
    scale = 10.0 ** abs(digits)
    if digits < 0:
        return call(np.rint, value / scale) * scale
    return call(np.rint, value * scale) / scale


def _float(value: Value) -> Value:
    options = builder().options
    if value.dtype.is_float and value.dtype.bits >= (16 if options.numpy_types else 32):
        return value
    if value.dtype.is_float and value.dtype.bits == 16:
        return convert(value, f32)
    promoted = promote_all((value, 1.0)) if value.weak else Promoted(options.default_float)
    return promoted.finish(convert(value, promoted.dtype))


def _divmod(a: Any, b: Any) -> Any:
    if are_arrays(a, b):
        return elementwise(_divmod, a, b)
    if not operators.are_typed_numbers(a, b):
        return operators.dispatch("__divmod__", "__rdivmod__", a, b, divmod)
    return divide_with_remainder(number(a), number(b))


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.binary("pow", base, exp)
    if has_traced_values((base, exp, mod)):
        raise Refusal(
            "pow() with a modulus takes no run-time values\nSquare and multiply in a loop."
        )
    return native(pow, base, exp, mod)


def _len(items: Any) -> Any:
    if (length := sequence_length(items)) is not None:
        return length
    if type(items) is Steps:
        return items.length
    method = hooks.special(items, "__len__")
    return call(method, items) if method else len(items)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(hooks.iterate(items))
    if has_traced_values(items) or (key is not None and has_traced_values(key)):
        return library.sort(items, key, reverse)
    return native(sorted, items, key=key, reverse=reverse)


def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    for at, item in enumerate(_sorted(items, key=key, reverse=reverse)):
        hooks.set_item(items, at, item)


def _count(items: Any, needle: Any, /) -> Any:
    return library.sum_(items, element=lambda item: call(int, library.contains((item,), needle)))


def _index(items: Any, needle: Any, /) -> Any:
    at = library.position(items, needle)
    if isinstance(at, int) and at < 0:
        raise ValueError(f"the item is not in the {type(items).__name__}")
    check(typed(at) < 0, "fault", f"the item is not in the {type(items).__name__}")
    return at


def _python_type(item: Any) -> type:
    """A run-time scalar stands for a NumPy one, or for a Python one if it was made of those."""
    if isinstance(item, TracedObject):
        return item.python_type()
    if type(usable(item)) is not Value:
        return _STANDS_FOR.get(type(item), type(item))
    if item.weak:
        return float if item.dtype.is_float else bool if item.dtype is boolean else int
    return item.dtype.dtype.type  # type: ignore[no-any-return]


def _isinstance(item: Any, classes: Any) -> bool:
    if isinstance(classes, tuple):
        return any(_isinstance(item, each) for each in classes)
    classes = getattr(classes, "stands_for", classes)
    if isinstance(classes, ScalarType):
        return type(usable(item)) is Value and item.dtype is classes
    if isinstance(item, TracedObject):
        return item.is_instance(classes)
    if type(item) in (Value, Steps):
        return issubclass(_python_type(item), classes)
    return isinstance(usable(item), classes)


def _getattr(holder: Any, name: str, *default: Any) -> Any:
    # Code that asks what a number can do must hear the same whether or not its loop is unrolled.
    is_pythons = type(holder) is Value and holder.weak and not holder.weak & (DERIVED | FLOAT64)
    if default and is_pythons and not hasattr(float if holder.dtype.is_float else int, name):
        return default[0]
    try:
        return attributes.attribute(holder, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _of_the_caller(function: Function, needed: int, instead: Function) -> Function:
    """Refuse calls such as `locals()`, which would see the tracer's variables, not the kernel's."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        if len(args) < needed:
            raise Refusal(
                f"{function.__name__}() can't see the variables of a kernel\n"
                "Name the variables directly, or put them in a dict."
            )
        return instead(*args, **kwargs)

    return replacement


def _str(*args: Any, **kwargs: Any) -> Any:
    return text.formatted(*args, "s") if len(args) == 1 and not kwargs else str(*args, **kwargs)


def _collect(kind: type, *items: Any) -> Any:
    return kind(*map(hooks.unpackable, items))


def _collect_keys(kind: type, *items: Any) -> Any:
    return kind(*(map(as_key, hooks.unpackable(each)) for each in items))


def _numpy_type(original: type, scalar: ScalarType) -> Function:
    """`np.float32` and its like convert a number, or make an array."""
    of_number = _on_values(original, "__float__", f64) if scalar is f64 else scalar

    def replacement(*args: Any) -> Any:
        is_many = len(args) == 1 and is_operand(args[0]) and not is_number(args[0])
        is_many = is_many and getattr(args[0], "ndim", 1) > 0
        return call(np.asarray, args[0], original) if is_many else of_number(*args)

    return replacement


def _einsum(*args: Any, **kwargs: Any) -> Any:
    if not has_traced_values(args):
        return native(np.einsum, *args, **kwargs)
    from kaio.dsl._thread_arrays._linear_algebra import einsum  # few kernels need it

    return einsum(*args, **kwargs)


def _operator_functions() -> dict[Any, Function]:
    table: dict[Any, Function] = {}
    for op in SYMBOLS:
        table[getattr(operator, f"__{op}__")] = functools.partial(operators.binary, op)
    for op in COMPARISONS:
        table[getattr(operator, op)] = functools.partial(compare, op)
    for op in ("neg", "pos", "invert", "abs"):
        table[getattr(operator, op)] = functools.partial(operators.unary, op)
    table[operator.is_] = functools.partial(compare, "is")
    table[operator.is_not] = functools.partial(compare, "is not")
    table[operator.not_] = lambda item: hooks.negation(hooks.truth(item))
    table[operator.truth] = lambda item: call(bool, item)
    table[operator.index] = _on_values(operator.index, "__index__", _as_integer)
    table[operator.contains] = lambda items, needle: compare("in", needle, items)
    table[operator.getitem], table[operator.setitem] = hooks.item, hooks.set_item
    return table


def _as_integer(value: Value) -> Any:
    return call(int, as_index(value, "the argument of operator.index"))


def _rounder(function: Function, rounding: str) -> Function:
    on_value = functools.partial(_integer, rounding, function)
    return _whole(_on_values(function, f"__{function.__name__}__", on_value))


def _whole(rounder: Function) -> Function:
    """Mark an integer that was rounded from a float as counted, since a loop may have made that."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        result = rounder(*args, **kwargs)
        return counted_from(result) if args and isinstance(args[0], float) else result

    return replacement


_REPLACEMENTS: dict[Any, Function] = {
    **_operator_functions(),
    **{dtype.type: _numpy_type(dtype.type, scalar) for dtype, scalar in NUMPY_OWN_TYPES.items()},
    abs: functools.partial(operators.unary, "abs"),
    all: library.all_,
    any: library.any_,
    bool: lambda item=False: hooks.python_bool(hooks.truth(item)),
    divmod: _divmod,
    enumerate: iteration.enumerate_,
    float: _on_values(float, "__float__", _float),
    format: lambda item, spec="": text.formatted(item, "", spec),
    frozenset: functools.partial(_collect_keys, frozenset),
    getattr: _getattr,
    hash: lambda item: native(hash, as_key(item)),
    set: functools.partial(_collect_keys, set),
    hasattr: lambda holder, name: _getattr(holder, name, library.MISSING) is not library.MISSING,
    int: _rounder(int, "rzi"),
    isinstance: _isinstance,
    id: id_,
    iter: iteration.iter_,
    len: _len,
    list: functools.partial(_collect, list),
    map: iteration.map_,
    max: functools.partial(iteration.best_, "max"),
    min: functools.partial(iteration.best_, "min"),
    next: iteration.next_,
    pow: _pow,
    print: text.print_,
    range: make_range,
    repr: lambda item: text.formatted(item, "r"),
    reversed: iteration.reversed_,
    round: _whole(_on_values(round, "__round__", _round)),
    setattr: attributes.set_attribute,
    sorted: _sorted,
    str: _str,
    sum: lambda items, /, start=0: library.sum_(items, start=start),
    tuple: functools.partial(_collect, tuple),
    type: lambda *args: _python_type(*args) if len(args) == 1 else builtins.type(*args),
    vars: _of_the_caller(vars, 1, lambda holder: attributes.attribute(holder, "__dict__")),
    zip: iteration.zip_,
    **{function: _of_the_caller(function, 1, function) for function in (dir, globals, locals)},
    **{run: _of_the_caller(run, 2, functools.partial(evaluate, run)) for run in (eval, exec)},
    object.__getattribute__: attributes.default_attribute,
    object.__setattr__: attributes.default_set_attribute,
    functools.reduce: iteration.reduce_,
    np.einsum: _einsum,
    np.isscalar: lambda item: type(usable(item)) is Value or np.isscalar(item),
    np.round: _on_values(np.round, "__round__", lambda v, decimals=0: _round(v, decimals)),
    math.ceil: _rounder(math.ceil, "rpi"),
    math.floor: _rounder(math.floor, "rmi"),
    math.trunc: _rounder(math.trunc, "rzi"),
    math.prod: library.prod,
}

_STRING_METHODS: dict[str, Function] = {"format": text.format_string, "join": text.join_strings}
_SEQUENCE_METHODS: dict[str, Function] = {"sort": _sort, "count": _count, "index": _index}


def _replaced_method(method: Any) -> Function | None:
    """Return what a kernel runs in place of a bound method of a built-in type."""
    owner, name = method.__self__, method.__name__
    function: Function | None = None
    if type(owner) is str:
        function = _STRING_METHODS.get(name)
    elif getattr(method, "__objclass__", None) is object:
        function = _REPLACEMENTS.get(getattr(object, name))
    elif isinstance(owner, list | tuple) and name in _SEQUENCE_METHODS:
        function = functools.partial(_sequence_method, method)
    elif isinstance(owner, set | frozenset | dict) or name in ("remove", "index", "count"):
        function = functools.partial(_searching_method, method)
    return None if function is None else functools.partial(function, owner)


register(_REPLACEMENTS)
BY_TYPE[BuiltinFunctionType] = BY_TYPE[MethodWrapperType] = _replaced_method


def _searching_method(method: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    as_key((*args[:1], *(items if isinstance(items, list | deque) else ())))
    return native(method, *args, **kwargs)


def _sequence_method(method: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_chosen = not current().chosen.keys().isdisjoint(map(id, (*items, *args)))
    if len(args) <= 1 and (is_chosen or has_traced_values((items, args, kwargs))):
        return _SEQUENCE_METHODS[method.__name__](items, *args, **kwargs)
    return _searching_method(method, items, *args, **kwargs)


def fold(function: Any, items: Any, keep: Any, element: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function((element(x) for x in items if keep(x)), ...)`, as a loop where that can be."""
    for builtin, loop in ((sum, library.sum_), (any, library.any_), (all, library.all_)):
        if function is builtin:
            return loop(items, keep, element, *args, **kwargs)

    def whole(item: Any) -> Any:
        return operators.multiplied_out(element(item))

    if keep is None and any(function is each for each in (min, max, math.prod)):
        return call(function, iteration.map_(whole, items), *args, **kwargs)
    place = "the filter of a comprehension"
    kept = (x for x in hooks.iterate(items) if not keep or hooks.static_condition(keep(x), place))
    return call(function, map(whole, kept), *args, **kwargs)
