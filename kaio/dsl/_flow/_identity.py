"""`is`, and whatever else goes by an object's identity, for objects chosen at run time."""

import functools
import operator
from typing import Any

from kaio._types._dtypes import boolean, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._core._weak import PYTHON
from kaio.dsl._flow._state import current
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import describe, typed

_KEEP_A_FLAG = "Keep a flag that says which one was chosen."


def identical(a: Any, b: Any) -> Value | bool:
    if Value in (type(a), type(b)) and is_number(a) and is_number(b):
        raise Refusal("`is` can't compare numbers in a kernel\nUse ==, or test the value itself.")
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is ArrayValue and a.identity and b.identity:
        same = _same_array(a, b)
        return bool(same.const) if same.is_constant else same.but(weak=PYTHON)
    trace = current()
    is_mutable = id(a) in trace.aliases or id(b) in trace.aliases
    if id(b) in trace.aliases.get(id(a), ()) or (
        not is_mutable and (id(a) in trace.chosen or id(b) in trace.chosen)
    ):
        raise Refusal(
            "whether these are the same object depends on what happens when the kernel runs\n"
            + _KEEP_A_FLAG
        )
    return False


def _same_array(a: ArrayValue, b: ArrayValue) -> Value:
    assert a.identity and b.identity
    first, second = typed(a.identity.number, u32), typed(b.identity.number, u32)
    same = first == second
    # A launch may pass one array for two parameters, which only their addresses can show.
    arguments: list[Any] = builder().arguments
    for p in (each for each in arguments if each.roots <= a.roots):
        for q in (each for each in arguments if each.roots <= b.roots and each is not p):
            are_those = (first == p.identity.number) & (second == q.identity.number)
            same |= are_those & _same_view(p, q)
    return same


def _same_view(a: ArrayValue, b: ArrayValue) -> Value:
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return constant(False, boolean)
    pairs = zip((*a.shape, *a.steps), (*b.shape, *b.steps), strict=True)
    return functools.reduce(operator.and_, (x == y for x, y in pairs), a.base == b.base)


def goes_by_identity(item: Any, method: str) -> bool:
    return getattr(type(item), method) is getattr(object, method)


def as_key(item: Any) -> Any:
    """Return an object that is about to be hashed or searched for, if that has one outcome."""
    chosen, pending = current().chosen, [item]
    while pending and chosen:
        each = pending.pop()
        if isinstance(each, tuple):
            pending += each
        elif id(each) in chosen and goes_by_identity(each, "__hash__"):
            raise Refusal(
                f"this is {describe(each)} that was chosen when the kernel runs, so it can't be a "
                f"key or be searched for\n{_KEEP_A_FLAG}"
            )
    return item


def id_(item: Any, /) -> int:
    if type(item) in (Value, ArrayValue) or id(item) in current().chosen:
        raise Refusal("id() of a run-time value is not known at compile time\nCompare with `is`.")
    return id(item)
