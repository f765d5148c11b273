"""Comparisons, identity and membership, on scalars and on containers of them."""

import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Iterator, KeysView, ValuesView
from functools import partial
from typing import Any

import numpy as np

from kaio.dsl._core._refusal import usable
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._flow._frame import Frame
from kaio.dsl._flow._identity import as_key, identical, uses_default
from kaio.dsl._flow._ranges import as_steps
from kaio.dsl._flow._state import current
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._python import _library as library
from kaio.dsl._python._attributes import attribute
from kaio.dsl._python._calls import call
from kaio.dsl._python._hooks import negation, special, truth
from kaio.dsl._python._native import native
from kaio.dsl._python._operators import are_typed_numbers, dispatch
from kaio.dsl._python._short_circuit import short_circuit
from kaio.dsl._rewrite._user_code import is_generated
from kaio.dsl._scalar._floats import MIRRORED
from kaio.dsl._scalar._operators import operate
from kaio.dsl._thread_arrays._array import ThreadArray
from kaio.dsl._thread_arrays._operands import are_arrays, elementwise

_SEARCHED_BY_VALUE = set, frozenset, dict, bytes, deque, KeysView, ValuesView, Iterator


def compare(op: str, a: Any, b: Any) -> Any:
    """`op` is named as in the `operator` module, or is "is", "is not", "in" or "not in"."""
    if op not in MIRRORED:
        test = identical if op.startswith("is") else _contains
        found = test(usable(a), usable(b))
        return negation(truth(found)) if "not" in op else found
    if are_typed_numbers(a, b):
        return operate(op, a, b)
    if is_number(a) and is_number(b):
        return getattr(operator, op)(a, b)
    if are_arrays(a, b):
        return elementwise(partial(compare, op), a, b)
    by_identity = uses_default(a, "__eq__") and uses_default(b, "__eq__")
    if by_identity and (op == "eq" or (op == "ne" and not special(a, "__ne__"))):
        return compare("is" if op == "eq" else "is not", a, b)
    if op == "ne" and special(a, "__eq__") and not special(a, "__ne__"):
        return negation(truth(compare("eq", a, b)))
    if type(a) is type(b) and _has_generated(a, op):
        names = [field.name for field in dataclasses.fields(a) if field.compare]
        a, b = (tuple(attribute(each, name) for name in names) for each in (a, b))
    for sequence in (tuple, list):
        if isinstance(a, sequence) and isinstance(b, sequence) and not special(a, f"__{op}__"):
            return library.compare_sequences(op, a, b)
    return dispatch(f"__{op}__", f"__{MIRRORED[op]}__", a, b, getattr(operator, op))


def _has_generated(item: Any, op: str) -> bool:
    """Whether `dataclasses` wrote this comparison, which leaves no source to trace."""
    method = special(item, f"__{op}__")
    return bool(method) and dataclasses.is_dataclass(item) and is_generated(method)


def chain(frame: Frame, left: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    """`a < b < c`, with each operand evaluated at most once."""
    (op, operand), *rest = links
    right = operand()
    result = compare(op, left, right)
    return (
        short_circuit(frame, False, result, lambda: chain(frame, right, *rest)) if rest else result
    )


def _contains(needle: Any, items: Any) -> Any:
    if method := special(items, "__contains__"):
        return truth(call(method, items, needle))
    if type(items) is ThreadArray or (type(items) is ArrayValue and items.ndim > 1):
        return truth(call(np.any, compare("eq", items, needle)))
    if type(needle) is Value and isinstance(items, range):
        return library.in_range(needle, items if items.step > 0 else items[::-1])
    by_value = type(needle) is Value and isinstance(items, _SEARCHED_BY_VALUE)
    by_value |= id(needle) in current().chosen and isinstance(items, deque | ValuesView)
    if (
        by_value
        or isinstance(items, tuple | list)
        or (as_steps(items) is not None and not isinstance(items, range))
    ):
        return library.contains(items, needle)
    return native(operator.contains, items, as_key(needle))
