"""`is`, and whatever else goes by an object's identity, for objects chosen at run time."""

from typing import Any

from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._core._weak import PYTHON
from kaio.dsl._flow._state import current
from kaio.dsl._scalar._promote import describe

_KEEP_A_FLAG = "Keep a flag that says which one was chosen."


def identical(a: Any, b: Any) -> Value | bool:
    if Value in (type(a), type(b)) and is_number(a) and is_number(b):
        raise Refusal("`is` can't compare numbers in a kernel\nUse ==, or test the value itself.")
    if a is b or _python_type(a) is not _python_type(b):
        return a is b
    is_comparable = isinstance(a, TracedObject) and type(a) is type(b)
    if is_comparable and (same := a.is_same_object(b)) is not None:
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


def _python_type(item: Any) -> type:
    return item.python_type() if isinstance(item, TracedObject) else type(item)


def uses_default(item: Any, method: str) -> bool:
    return getattr(type(item), method) is getattr(object, method)


def as_key(item: Any) -> Any:
    """Return an object that is about to be hashed or searched for, if that has one outcome."""
    chosen, pending = current().chosen, [item]
    while pending and chosen:
        each = pending.pop()
        if isinstance(each, tuple):
            pending += each
        elif id(each) in chosen and uses_default(each, "__hash__"):
            raise Refusal(
                f"this is {describe(each)} that was chosen when the kernel runs, so it can't be a "
                f"key or be searched for\n{_KEEP_A_FLAG}"
            )
    return item


def id_(item: Any, /) -> int:
    has_run_time_id = isinstance(item, TracedObject) and item.is_same_object(item) is not None
    if type(item) is Value or has_run_time_id or id(item) in current().chosen:
        raise Refusal("id() of a run-time value is not known at compile time\nCompare with `is`.")
    return id(item)
