"""Python's operators in a kernel, on scalars, on arrays and on users' own classes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

from kaio._types._dtypes import f32, f64
from kaio.dsl._core._refusal import usable
from kaio.dsl._core._traced_object import TracedArray, TracedObject, traced_array
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._flow import _mutation as mutation
from kaio.dsl._flow._made_arrays import holds_only_constants
from kaio.dsl._flow._state import current
from kaio.dsl._host._buffers import is_buffer
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._python._calls import approximated, call, has_traced_values
from kaio.dsl._python._hooks import NUMBERS, PYTHON_NUMBERS, class_attribute, special
from kaio.dsl._python._native import native as run_natively
from kaio.dsl._python._replacements import is_replaced
from kaio.dsl._scalar._fusing import (
    Product,
    add_fused,
    rounded,
    unrounded_product,
    unrounded_square,
)
from kaio.dsl._scalar._operators import operate, operate_unary
from kaio.dsl._scalar._promote import as_python_floats, is_float, is_typed, number
from kaio.dsl._scalar._totals import as_total
from kaio.dsl._thread_arrays._array import Grid, ThreadArray, grid_of
from kaio.dsl._thread_arrays._made import made_by
from kaio.dsl._thread_arrays._operands import (
    applied,
    are_arrays,
    as_array,
    elements,
    elementwise,
    is_array,
    is_operand,
)
from kaio.dsl._thread_arrays._stores import store, update


@attrs.frozen(eq=False)
class _Products(TracedObject):
    """A product of arrays that is an operand of + or -, and is not rounded yet."""

    terms: Grid


@attrs.frozen(eq=False)
class _Deferred(TracedObject):
    """A "mul" or "matmul" of fragments that is an operand of + or -, and may be fused with it."""

    op: str
    a: Any
    b: Any


_PRODUCTS = {Product, _Products}
_ARRAYS = {ThreadArray, ArrayValue, _Products, np.ndarray}


def are_typed_numbers(a: Any, b: Any) -> bool:
    """Whether both are scalars, and at least one has a type of its own."""
    if type(a) in NUMBERS and type(b) in NUMBERS:
        return type(a) is Value or type(b) is Value
    return is_number(a) and is_number(b) and Value in (type(number(a)), type(number(b)))


def dispatch(forward: str, backward: str, a: Any, b: Any, native: Callable[..., Any]) -> Any:
    """Apply a binary operator by Python's protocol."""
    if not special(a, forward) and not special(b, backward):
        return native(a, b)
    attempts = [(a, forward, b), (b, backward, a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        attempts.reverse()
    for this, name, other in attempts:
        method = class_attribute(type(this), name)
        result = NotImplemented if method is None else call(method, this, other)
        if result is not NotImplemented:
            return result
    return native(a, b)


def binary(op: str, a: Any, b: Any) -> Any:
    if are_typed_numbers(a, b):
        return approximated(operate(op, a, b)) if op == "pow" else operate(op, a, b)
    native = getattr(operator, f"__{op}__")
    if type(a) in PYTHON_NUMBERS and type(b) in PYTHON_NUMBERS:
        return native(a, b)
    if are_arrays(a, b):
        return call(np.matmul, a, b) if op == "matmul" else elementwise(partial(binary, op), a, b)
    result = dispatch(f"__{op}__", f"__r{op}__", usable(a), usable(b), native)
    return made_by(op, result, (a, b)) if type(result) is np.ndarray else result


def _updates_an_array(a: Any, b: Any) -> bool:
    """Whether an augmented assignment to `a` changes run-time elements."""
    if type(a) is np.ndarray and (type(b) in _PRODUCTS or has_traced_values(b)):
        mutation.before_store(current(), a, None)
        raise holds_only_constants(a)
    return is_array(a) and (type(b) in _PRODUCTS or is_operand(b))


def in_place(op: str, a: Any, b: Any) -> Any:
    name = f"__i{op}__"
    if _updates_an_array(a, b):
        if op == "matmul":
            store(a, ..., binary(op, a, b))
        else:
            update(a, partial(binary, op), elements(b))
        return a
    if type(a) not in NUMBERS and hasattr(type(a), name):
        method = special(a, name)
        if is_buffer(a):
            mutation.before_store(current(), a, b)
        if method is None:
            return run_natively(getattr(operator, name), a, b)
        if (result := call(method, a, b)) is not NotImplemented:
            return result
    return binary(op, a, b)


def product(a: Any, b: Any) -> Any:
    """`a * b` as an operand of + or -."""
    if isinstance(a, TracedArray) or isinstance(b, TracedArray):
        return _Deferred("mul", a, b) if _are_for_fragments(a, b) else binary("mul", a, b)
    if are_arrays(a, b):
        return _Products(applied(product, elements(a), elements(b)))
    return unrounded_product(a, b) or binary("mul", a, b)


def matrix_product(a: Any, b: Any) -> Any:
    """`a @ b` as an operand of + or -."""
    are_fragments = isinstance(a, TracedArray) and isinstance(b, TracedArray)
    return _Deferred("matmul", a, b) if are_fragments else binary("matmul", a, b)


def _are_for_fragments(*items: Any) -> bool:
    return all(isinstance(each, TracedArray) or is_number(each) for each in items)


def _may_fuse(*terms: tuple[Any, ...]) -> bool:
    """Whether one of these is a product of floats."""
    factors = (each for term in terms if term[1:] for each in term)
    return any(
        e.dtype.is_float if hasattr(e, "describe_in_kernel") else is_float(number(e))
        for e in factors
    )


def _fused_fragments(op: str, a: Any, b: Any) -> Any:
    """Fuse a sum that has a `_Deferred`, or a fragment and a product of scalars."""
    for term, other in (b, a), (a, b):
        if type(term) is _Deferred and term.op == "matmul":
            is_sum = op == "add" and isinstance(other := multiplied_out(other), TracedArray)
            if is_sum:
                return other.add_product(term.a, term.b)
            sides = multiplied_out(term), other
            return fused(op, *(sides if term is a else sides[::-1]))
    left, right = ((e.a, e.b) if type(e) in (_Deferred, Product) else (e,) for e in (a, b))
    owner = traced_array((*left, *right))
    if owner is None or not _are_for_fragments(*left, *right) or not _may_fuse(left, right):
        return binary(op, multiplied_out(a), multiplied_out(b))

    def of_scalars(*scalars: Any) -> Any:
        terms = scalars[: len(left)], scalars[len(left) :]
        return fused(op, *(product(*each) if each[1:] else each[0] for each in terms))

    return owner.elementwise(of_scalars, *left, *right)


def multiplied_out(item: Any) -> Any:
    """Round what `product` gave, and leave anything else as it is."""
    if type(item) is _Deferred:
        return binary(item.op, item.a, item.b)
    return as_array(applied(rounded, item.terms)) if type(item) is _Products else rounded(item)


def _terms(item: Any) -> Grid:
    if type(item) is _Products:
        return item.terms
    return grid_of([item], ()) if type(item) is Product else elements(item)


def square(a: Any, is_before_rounding: bool = False) -> Any:
    """`a ** 2` as an operand of +."""
    if isinstance(a, TracedArray) and a.dtype in (f32, f64):  # type: ignore[attr-defined]
        return product(a, a)
    return unrounded_square(a) or (before_rounding if is_before_rounding else binary)("pow", a, 2)


def fused(op: str, a: Any, b: Any, augmented: bool = False) -> Any:
    """`a + b` or `a - b`, where at least one is written as a product."""
    if isinstance(a, _Deferred | TracedArray) or isinstance(b, _Deferred | TracedArray):
        return _fused_fragments(op, a, b)
    if not _ARRAYS.isdisjoint((type(a), type(b))):
        if augmented and _updates_an_array(a, b):
            update(a, partial(fused, op), _terms(b))
            return a
        are_operands = all(type(each) in _PRODUCTS or is_operand(each) for each in (a, b))
        if are_operands and has_traced_values((a, b)) and not (augmented and type(a) is list):
            return as_array(applied(partial(fused, op), _terms(a), _terms(b)))
    elif (total := add_fused(op, a, b)) is not None:
        return total
    a, b = multiplied_out(a), multiplied_out(b)
    return in_place(op, a, b) if augmented else binary(op, a, b)


def _with_wide_total(total_is_left: bool, a: Any, b: Any) -> tuple[Any, Any]:
    return (as_total(a, b), b) if total_is_left else (a, as_total(b, a))


def accumulate(op: str, total_is_left: bool, augmented: bool, a: Any, b: Any) -> Any:
    """`a + b` or `a - b`, where one is a total that the statement is about to replace."""
    return fused(op, *_with_wide_total(total_is_left, a, b), augmented)


def before_rounding(op: str, a: Any, b: Any) -> Any:
    """Apply an operator, or make a "product", in f64, as the result becomes an integer."""
    numbers = [number(each) for each in (a, b) if is_number(each)]
    if (op == "truediv" or any(map(is_float, numbers))) and any(map(is_typed, numbers)):
        a, b = as_python_floats(a, b)
    if op == "product":
        return product(a, b)
    return fused(op, a, b) if op in ("add", "sub") else binary(op, a, b)


def accumulate_before_rounding(op: str, total_is_left: bool, a: Any, b: Any) -> Any:
    """Both `accumulate` and `before_rounding`, as in `x = round(x + 0.5 * step)`."""
    return before_rounding(op, *_with_wide_total(total_is_left, a, b))


def call_before_rounding(function: Any, item: Any) -> Any:
    """As `before_rounding`, for a function such as `math.sqrt`."""
    return call(function, *(as_python_floats(item) if is_replaced(function) else (item,)))


def unary(op: str, a: Any) -> Any:
    if is_number(a) and isinstance(value := number(a), Value):
        return operate_unary(op, value)
    if is_array(a):
        return elementwise(partial(unary, op), a)
    method = special(a, f"__{op}__")
    result = call(method, a) if method else getattr(operator, op)(a)
    return made_by(op, result, [a]) if type(result) is np.ndarray else result
