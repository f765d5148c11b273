"""What rewritten expressions call for truth, items and iteration, with special methods traced."""

import operator
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, repeat
from types import FunctionType
from typing import Any

import numpy as np

from kaio._types._dtypes import boolean
from kaio.dsl._core._refusal import NeedsConstant, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject, sequence_length
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import PYTHON, CountedInt
from kaio.dsl._flow import _mutation as mutation
from kaio.dsl._flow._declared import kept
from kaio.dsl._flow._forecast import Forecast
from kaio.dsl._flow._identity import as_key
from kaio.dsl._flow._made_arrays import check_views, holds_only_constants, note_view
from kaio.dsl._flow._reading import after_item, before_use, captured_table, read_buffers
from kaio.dsl._flow._state import MAX_STEPS, Trace, current
from kaio.dsl._flow._steps import Steps
from kaio.dsl._flow._untracked import advance
from kaio.dsl._flow._variable_names import named
from kaio.dsl._host._containers import DICT, LIST, kind_of
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._python._calls import call
from kaio.dsl._python._native import native as run_natively
from kaio.dsl._rewrite._user_code import is_derived_comparison, is_traceable, is_untraced
from kaio.dsl._scalar._integers import invert
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe
from kaio.dsl._scalar._reports import check
from kaio.dsl._scalar._totals import as_counter
from kaio.dsl._thread_arrays._array import ThreadArray
from kaio.dsl._thread_arrays._made import made_by
from kaio.dsl._thread_arrays._operands import is_array
from kaio.dsl._thread_arrays._picking import gather, picks, scatter
from kaio.dsl._thread_arrays._stores import holds_arrays, store

PYTHON_NUMBERS = {int, float, bool, CountedInt}
NUMBERS = {Value, *PYTHON_NUMBERS}


def class_attribute(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return None


def special(item: Any, name: str) -> Any:
    """Return a special method of a user's class, which has to be traced like any other."""
    before_use(item, name)
    cls = type(item)
    if is_untraced(cls.__module__):
        return None
    method = class_attribute(cls, name)
    if not is_traceable(method) and not is_derived_comparison(method):
        return None
    current().captures.attribute(cls, name, method)
    return method


def stored(value: Any, name: str) -> Any:
    """Return what a variable is about to be assigned, with its registers named after it."""
    frames = current().frames
    if frames:
        frames[-1].variables.assigning(name)
        if any(name in loop.counters for loop in frames[-1].loops):
            value = as_counter(value)
    return named(value, name)


def carried(item: Any) -> Any:
    """Read the item or attribute that a statement reassigns. In a loop, an integer is a counter."""
    return as_counter(item) if any(frame.loops for frame in current().frames) else item


def truth(item: Any) -> Value | bool:
    """`bool(item)`: a Python bool if it is known, else a run-time boolean."""
    if type(item) is Value:
        condition = convert(item, boolean)
        return truth(condition.const) if condition.is_constant else condition
    if type(item) is Steps:
        return truth(item.length)
    if method := special(item, "__bool__") or special(item, "__len__"):
        return truth(call(method, item))
    current().decisions += 1
    return bool(item)


def python_bool(condition: Value | bool) -> Value | bool:
    """Mark a run-time truth as standing for Python's bool, not NumPy's."""
    return condition.but(weak=PYTHON) if isinstance(condition, Value) else condition


def negation(condition: Value | bool) -> Value | bool:
    return python_bool(invert(condition)) if isinstance(condition, Value) else not condition


def assign(variable: FunctionType, value: Any) -> Any:
    """`name := value`, where `variable` is `lambda: name`."""
    (cell,) = variable.__closure__ or ()
    cell.cell_contents = value = kept(variable, value)
    return value


def _is_runtime(key: Any) -> bool:
    if isinstance(key, slice | tuple):
        parts = (key.start, key.stop, key.step) if isinstance(key, slice) else key
        return any(map(_is_runtime, parts))
    return type(key) is Value and not key.is_constant


def _has_run_time_part(item: Any) -> bool:
    if isinstance(item, tuple | list):
        return any(map(_has_run_time_part, item))
    return is_array(item) or _is_runtime(item)


def _python_key(holder: Any, key: Any) -> Any:
    if _is_runtime(key) and (
        isinstance(holder, tuple | str | range) or kind_of(type(holder)) in (LIST, DICT)
    ):
        raise NeedsConstant(
            f"a Python {type(holder).__name__} can't be indexed by a value that is known only when "
            "the kernel runs\nUse a kaio.local(...) array, or a NumPy array for a read-only table, "
            "or unroll the loop with kaio.unroll(...)."
        )
    return key.const if type(key) is Value and key.is_constant else as_key(key)


def _array_key(key: Any) -> Any:
    if type(key) in NUMBERS:
        return key
    if type(key) is tuple:
        return tuple(map(_array_key, key))
    method = special(key, "__index__")
    return call(method, key) if method else key


def _refuse_foreign_array(holder: Any) -> None:
    cls = type(holder)
    if not isinstance(holder, np.ndarray) and (
        hasattr(cls, "__dlpack__") or hasattr(cls, "to_host")
    ):
        raise Refusal(
            f"this {cls.__name__} was captured by the kernel, which can't reach its memory\n"
            "Pass it as an argument."
        )


def item(holder: Any, key: Any) -> Any:
    if type(key) not in NUMBERS and picks(holder, key, _has_run_time_part):
        return gather(holder, key, item)
    if isinstance(holder, TracedObject):
        return holder[_array_key(key)]
    if _is_runtime(key):
        if isinstance(holder, np.ndarray):
            if type(found := captured_table(holder)[key]) is ArrayValue:
                note_view(holder)
            return found
        _refuse_foreign_array(holder)
    if method := special(holder, "__getitem__"):
        return call(method, holder, key)
    value = usable(holder[_python_key(holder, key)])
    after_item(current(), holder, key, value)
    is_copy = type(value) is type(holder) is np.ndarray
    return made_by("item", value, [holder]) if is_copy else value


def set_item(holder: Any, key: Any, value: Any) -> None:
    if type(key) not in NUMBERS and picks(holder, key, _has_run_time_part):
        return scatter(holder, key, value, set_item)
    if isinstance(usable(holder), TracedObject):
        read_buffers(current(), (value,))
        if type(holder) is ThreadArray or (type(holder) is ArrayValue and holds_arrays(value)):
            store(holder, _array_key(key), value)
        else:
            holder[_array_key(key)] = value
        return
    _refuse_foreign_array(holder)
    if method := special(holder, "__setitem__"):
        call(method, holder, key, value)
    elif isinstance(holder, tuple | str | Value):
        raise TypeError(
            f"a {type(holder).__name__.replace('Value', 'scalar')} can't be changed in place"
        )
    else:
        trace, key = current(), _python_key(holder, key)
        mutation.before_store(trace, holder, value)
        if isinstance(holder, np.ndarray) and _has_run_time_part((key, value)):
            raise holds_only_constants(holder)
        holder[key] = value
        check_views(trace)
        mutation.after_store(trace, holder, key)


def delete(holder: Any, key: Any, is_attribute: bool) -> None:
    call(delattr if is_attribute else operator.delitem, holder, key)


def iterate(items: Any) -> Iterator[Any]:
    """Take the items of a sequence whose length is known, one by one."""
    trace = current()
    if method := special(items, "__iter__"):
        items = call(method, items)
    elif not hasattr(type(items), "__iter__") and (method := special(items, "__getitem__")):
        items = _until(IndexError, map(partial(call, method, items), count()))
    if special(items, "__next__"):
        items = map(partial(run_natively, next), repeat(items))
    if type(items) is range and items[MAX_STEPS:]:
        trace.step(MAX_STEPS + 1)
    if type(items) is range:
        return _counting(trace, map(CountedInt, items), is_shared=False)
    return _counting(trace, iter(items), is_shared=isinstance(items, Iterator))


def collected(items: Any) -> Iterator[Any]:
    """Like `iterate`, for a comprehension that will take all the items."""
    forecast = Forecast(current(), len(items) if type(items) in (range, list, tuple) else 0)
    return forecast.following(iterate(items))


def _until(end: type[Exception], items: Iterator[Any]) -> Iterator[Any]:
    with suppress(end):
        yield from items


def _counting(trace: Trace, iterator: Iterator[Any], is_shared: bool) -> Iterator[Any]:
    while True:
        if is_shared:
            advance(trace, iterator)
        trace.step()
        try:
            yield next(iterator)
        except StopIteration:
            return


def unpackable(items: Any, count: int | None = None) -> Any:
    """Prepare the operand of `*`, or the right side of an assignment to `count` targets."""
    if type(items) in (tuple, list):
        return items
    if count is not None and type(length := sequence_length(items)) is Value:
        name = getattr(items, "name", None) or describe(items)
        check(length != count, "fault", f"can't unpack {name} into {count} values")
        return [items[at] for at in range(count)]
    return iterate(items)


def static_condition(condition: Value | bool, place: str) -> bool:
    current().step()
    if isinstance(condition, Value):
        raise Refusal(
            f"{place} can't depend on a value that is known only when the kernel runs\n"
            "Write it as a `for` statement with an `if`, in an ordinary function."
        )
    return condition


def raising() -> None:
    if current().under_runtime_control():
        raise Refusal("a kernel can't raise when it runs\nUse `assert condition, message`.")


def unsupported(what: str) -> None:
    raise Refusal(f"{what} is not supported in a kernel")


def caught() -> None:
    """Start an `except` clause, which must not swallow the tracer's own signals."""
    error = sys.exception()
    if error is not None and not isinstance(error, Exception):
        raise error
